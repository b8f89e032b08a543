"""Whole datasets, streamed from files to a folder of Parquet shards. It needs the `datasets` extra.

A job that was interrupted is finished by calling it again with the same inputs and settings.
"""

from ._datasets.api import load, neighbors, pairwise, validate
from ._datasets.files import BadRecord
from ._datasets.loader import Dataset

for _class in (BadRecord, Dataset):
    _class.__module__ = __name__

__all__ = ["BadRecord", "Dataset", "load", "neighbors", "pairwise", "validate"]
