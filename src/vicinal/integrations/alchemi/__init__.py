"""The neighbor functions of nvalchemi-toolkit-ops. Call `install`, or import `.torch` or `.jax`."""

from ._errors import NeighborOverflowError, TileBufferOverflow
from ._estimates import (
    DEFAULT_BATCH_MAX_NBINS,
    DEFAULT_SINGLE_MAX_NBINS,
    TILE_GROUP_SIZE,
    compute_batch_pair_centric_n_outer,
    estimate_max_neighbors,
)
from ._install import install
from ._methods import NEIGHBOR_LIST_STRATEGIES, neighbor_list_strategy_run_args

__all__ = [
    "DEFAULT_BATCH_MAX_NBINS",
    "DEFAULT_SINGLE_MAX_NBINS",
    "NEIGHBOR_LIST_STRATEGIES",
    "TILE_GROUP_SIZE",
    "NeighborOverflowError",
    "TileBufferOverflow",
    "compute_batch_pair_centric_n_outer",
    "estimate_max_neighbors",
    "install",
    "neighbor_list_strategy_run_args",
]
