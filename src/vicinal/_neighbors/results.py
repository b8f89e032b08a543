"""What a search returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class NeighborList:
    """Pairs `(i, j, S)` with `D = positions[j] - positions[i] + S @ cell`, ordered by `i`.

    Attributes:
        i, j: `(P,)` int32 atom indices, counted through the whole batch.
        shifts: `(P, 3)` int32 cell shifts `S`, for the positions as they were given.
        ptr: `(rows + 1,)` int64; row `r` occupies `ptr[r] : ptr[r] + counts[r]`.
        counts: `(rows,)` int32 neighbors of each row.
        vectors: `(P, 3)` vectors `D` in the dtype of the positions, or `None`.
        distances: `(P,)` their lengths, or `None`.
    """

    i: np.ndarray
    j: np.ndarray
    shifts: np.ndarray
    ptr: np.ndarray
    counts: np.ndarray
    vectors: np.ndarray | None
    distances: np.ndarray | None

    @property
    def num_pairs(self) -> int:
        """How many pairs the list holds."""
        return len(self.i)

    @property
    def edge_index(self) -> np.ndarray:
        """A new `(2, P)` int64 array with rows `i` and `j`."""
        return np.stack([self.i, self.j], dtype=np.int64)

    def __repr__(self) -> str:
        return f"NeighborList(rows={len(self.counts)}, num_pairs={self.num_pairs})"
