"""The input and the result of a value scan, which are the same on every device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.framework import Array
from .value_scan import BOOL, FLOAT32, FLOAT64, INT32, INT64

DTYPE_CODES = {
    np.dtype(np.float64): FLOAT64,
    np.dtype(np.float32): FLOAT32,
    np.dtype(np.bool_): BOOL,
    np.dtype(np.int32): INT32,
    np.dtype(np.int64): INT64,
}


class ScanInput(NamedTuple):
    positions: Array
    cells: Array
    pbc: Array
    offsets: Array  # None if there is no batch.
    num_systems: int
    to_angstrom: float  # 0 leaves out the check of the densities.

    def named_arrays(self) -> list[tuple[str, Array, int]]:
        """List each array with its name and the number of axes by which a kernel indexes it."""
        ranks = ("positions", 2), ("cells", 3), ("pbc", 2), ("offsets", 1)
        return [(n, array, rank) for n, rank in ranks if (array := getattr(self, n)) is not None]


class ScanResult(NamedTuple):
    status: list[Any]  # Indexed by the `HAS_*` constants of `value_scan.py`.
    fetch_per_system: Callable[[], np.ndarray]  # Copies the `(B, 2)` findings to the host.


def padded_strides(strides: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """Pad an array's strides to three with zeros.

    A cell or a pbc that all systems share lacks the first axis. Its stride there is 0, so every
    system reads the same values.
    """
    return (0,) * (rank - len(strides)) + strides + (0,) * (3 - rank)
