"""What a screen is given, and what it gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays.framework import Array
from .screen import DOUBLES, FLAGS, NARROW, SINGLES, WIDE

KINDS = {
    np.dtype(np.float64): DOUBLES,
    np.dtype(np.float32): SINGLES,
    np.dtype(np.bool_): FLAGS,
    np.dtype(np.int32): NARROW,
    np.dtype(np.int64): WIDE,
}


class Subject(NamedTuple):
    positions: Array
    cells: Array
    pbc: Array
    offsets: Array  # or None
    systems: int
    to_angstrom: float  # 0 if densities are of no interest

    def arrays(self) -> list[tuple[str, Array, int]]:
        """Each with its number of axes when there is a row for each system."""
        named = ("positions", 2), ("cells", 3), ("pbc", 2), ("offsets", 1)
        return [(n, array, rank) for n, rank in named if (array := getattr(self, n)) is not None]


class Screened(NamedTuple):
    status: list[Any]
    notes: Callable[[], np.ndarray]  # fetches a row for each system


def table_steps(steps: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """Three of them. An array that serves all systems stays in place from one to the next."""
    return (0,) * (rank - len(steps)) + steps + (0,) * (3 - rank)
