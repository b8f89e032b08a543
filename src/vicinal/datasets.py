"""Whole datasets, streamed from files to a folder of Parquet shards. It needs the `datasets` extra.

Use it for data that does not fit in memory. To finish an interrupted job, call the same function
again with the same inputs and settings: it writes only the shards that are missing.
"""

from ._datasets.api import load, neighbors, pairwise, validate
from ._datasets.files import BadRecord, Doubt
from ._datasets.storage.dataset import Dataset
from ._runtime.pickles import publish as _publish

_publish(__name__, BadRecord, Dataset, Doubt)

__all__ = ["BadRecord", "Dataset", "Doubt", "load", "neighbors", "pairwise", "validate"]
