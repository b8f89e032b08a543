"""MACE's graphs: `mace.data.atomic_data.get_neighborhood = get_neighborhood`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import vicinal

__all__ = ["get_neighborhood"]

# As in MACE: a unit vector with less than this outside a span counts as lying in it.
_LEAST_RESIDUAL = 1e-8


def get_neighborhood(
    positions: ArrayLike,
    cutoff: float,
    pbc: ArrayLike | None = None,
    cell: ArrayLike | None = None,
    true_self_interaction: bool = False,
) -> tuple[NDArray[np.int32], NDArray[np.float64], NDArray[np.int32], NDArray[np.float64]]:
    """The edges of one structure, in place of `mace.data.get_neighborhood`.

    Args:
        positions: `(N, 3)`, wrapped or not.
        cutoff: a length.
        pbc: three flags. By default no axis is periodic, even if there is a cell.
        cell: `(3, 3)`, with the cell vectors as rows. No cell, or zeros, means the identity.
        true_self_interaction: has no effect, as in MACE, which never lists an unshifted `(i, i)`.

    Returns:
        The `(2, P)` senders and receivers; the `(P, 3)` shifts of the receivers, as lengths and
        in cells; and the cell for the model. That is a new array, in which a box around the atoms
        replaces a molecule's cell and any zero row of an open axis.
    """
    pbc = False if pbc is None else pbc
    lattice = np.array(cell, np.float64) if cell is not None and np.any(cell) else np.eye(3)
    pairs = vicinal.neighbor_list(positions, cutoff, lattice, pbc)

    periodic = np.broadcast_to(np.asarray(pbc, bool), 3)
    shifts = pairs.shifts[:, periodic] @ lattice[periodic]
    boxed = ~periodic & ~lattice.any(axis=1) if periodic.any() else ~periodic
    if boxed.any():
        directions = _open_directions(lattice, periodic)[boxed]
        heights = directions @ np.transpose(positions)
        extents = np.ptp(heights, axis=1, keepdims=True) if heights.size else 0.0
        lattice[boxed] = (extents + 2 * cutoff + 1) * directions
    return np.stack([pairs.i, pairs.j]), shifts, pairs.shifts, lattice


def _open_directions(lattice: NDArray[np.float64], periodic: NDArray[np.bool_]) -> NDArray[Any]:
    """For each open axis a unit row, normal to the periodic vectors and to the other such rows.

    Long-range models use the box, so these are MACE's choice: what is left of the axis's own
    Cartesian direction, or else of the first of x, y and z of which something is left.
    """
    directions = np.eye(3)
    if periodic.any():
        span, _ = np.linalg.qr(lattice[periodic].T)
        residuals = np.eye(3) - span @ span.T
        for axis in np.flatnonzero(~periodic):
            lengths = np.linalg.norm(residuals, axis=1)
            chosen = next(row for row in (axis, 0, 1, 2) if lengths[row] > _LEAST_RESIDUAL)
            directions[axis] = residuals[chosen] / lengths[chosen]
            residuals -= np.outer(residuals @ directions[axis], directions[axis])
    return directions
