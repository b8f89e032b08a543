"""MACE's graphs: `mace.data.atomic_data.get_neighborhood = get_neighborhood`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import vicinal

__all__ = ["get_neighborhood"]

# As in MACE, a unit vector lies in a span if its component outside the span is shorter than this.
_MIN_RESIDUAL = 1e-8


def get_neighborhood(
    positions: ArrayLike,
    cutoff: float,
    pbc: ArrayLike | None = None,
    cell: ArrayLike | None = None,
    true_self_interaction: bool = False,
) -> tuple[NDArray[np.int32], NDArray[np.float64], NDArray[np.int32], NDArray[np.float64]]:
    """The edges of one structure, in place of `mace.data.get_neighborhood`.

    To make MACE use it, assign it to `mace.data.atomic_data.get_neighborhood`. Do that at the top
    level of your script, so that the workers of a `DataLoader` do it too. The cutoff must be the
    model's `r_max`.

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

    Examples:
        >>> import numpy as np
        >>> from vicinal.integrations.mace import get_neighborhood
        >>> edge_index, shifts, unit_shifts, cell = get_neighborhood(
        ...     np.zeros((1, 3)), 4.0, pbc=(True, True, True), cell=3.35 * np.eye(3)
        ... )
        >>> edge_index.shape
        (2, 6)
    """
    pbc = False if pbc is None else pbc
    lattice = np.array(cell, np.float64) if cell is not None and np.any(cell) else np.eye(3)
    pairs = vicinal.neighbor_list(positions, cutoff, lattice, pbc)

    periodic = np.broadcast_to(np.asarray(pbc, bool), 3)
    shifts = pairs.shifts[:, periodic] @ lattice[periodic]
    needs_box = ~periodic & ~lattice.any(axis=1) if periodic.any() else ~periodic
    if needs_box.any():
        directions = _open_directions(lattice, periodic)[needs_box]
        heights = directions @ np.transpose(positions)
        extents = np.ptp(heights, axis=1, keepdims=True) if heights.size else 0.0
        lattice[needs_box] = (extents + 2 * cutoff + 1) * directions
    return np.stack([pairs.i, pairs.j]), shifts, pairs.shifts, lattice


def _open_directions(lattice: NDArray[np.float64], periodic: NDArray[np.bool_]) -> NDArray[Any]:
    """For each open axis, a unit vector normal to the periodic vectors and to the other such axes.

    Long-range models use the box, so the choice must be MACE's. It projects the axis's own
    Cartesian direction. If nothing remains of that, it tries x, y and z in turn.
    """
    directions = np.eye(3)
    if periodic.any():
        span, _ = np.linalg.qr(lattice[periodic].T)
        residuals = np.eye(3) - span @ span.T
        for axis in np.flatnonzero(~periodic):
            lengths = np.linalg.norm(residuals, axis=1)
            chosen = next(row for row in (axis, 0, 1, 2) if lengths[row] > _MIN_RESIDUAL)
            directions[axis] = residuals[chosen] / lengths[chosen]
            residuals -= np.outer(residuals @ directions[axis], directions[axis])
    return directions
