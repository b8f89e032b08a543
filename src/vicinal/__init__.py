"""Exact, batched neighbor lists for atomistic systems."""

from ._neighbors.api import neighbor_list
from ._neighbors.results import NeighborList
from ._runtime.threads import get_num_threads, set_num_threads
from .errors import InputError, VicinalError

__version__ = "0.1.0"

__all__ = [
    "InputError",
    "NeighborList",
    "VicinalError",
    "get_num_threads",
    "neighbor_list",
    "set_num_threads",
]
