"""Derivatives of vectors and distances, in a framework's own operations.

The pairs are constant, so each vector is linear in the positions and the cell. Adding
`D - stop_gradient(D)`, which is zero, to what the search wrote keeps those exact values and gives
every order of derivative under every transform.
"""

import math
from typing import Any

from ..._arrays.framework import Array, Framework
from ..results.slots import atom_systems, gather


def differentiable(
    framework: Framework, result: Any, positions: Array, cell: Array, checked: bool
) -> dict[str, Array]:
    """The result's vectors and distances, as functions of `positions` and of any `cell`."""
    xp, mask = framework.xp, result.mask
    written = result.vectors[..., 0] if result.distances is None else result.distances
    dtype = written.dtype
    vectors = pair_vectors(framework, result, mask, positions, cell, dtype, checked)
    # A system that `rebuild=` skips may have NaN positions, so those are masked.
    vectors = xp.where(
        mask[..., None] & (xp.isfinite(vectors) | xp.isnan(written)[..., None]), vectors, 0.0
    )
    measures = {}
    if result.vectors is not None:
        vectors = measures["vectors"] = result.vectors + (
            vectors - framework.stop_gradient(vectors)
        )
    if result.distances is not None:
        # The root would have a NaN derivative for padding and coincident atoms, so they skip it.
        # Dividing by the known length keeps the squares in range, whatever the unit.
        apart = mask & (result.distances != 0)
        scale = xp.where(apart & (result.distances > 0), result.distances, 1.0)
        directions = xp.where(apart[..., None], vectors, 0.0) / scale[..., None]
        squares = xp.sum(directions * directions, axis=-1)
        lengths = xp.sqrt(xp.where(squares != 0, squares, 1.0)) * scale
        measures["distances"] = result.distances + (lengths - framework.stop_gradient(lengths))
    return measures


def pair_vectors(
    framework: Framework,
    result: Any,
    mask: Array,
    positions: Array,
    cell: Array,
    dtype: Any,
    checked: bool,
) -> Array:
    xp, batched = framework.xp, result._offsets is not None
    systems = atom_systems(framework, result)
    if hasattr(result, "indices"):
        i, j = result.row_atoms[:, None], xp.where(mask, result.indices, 0)
    else:
        i, j = result.i, result.j

    # A system that is not ok is multiplied by NaN, so that every one of its forces shows it.
    nan_if_faulty = framework.full((1,), 1.0, dtype, mask)
    positions = xp.astype(positions, dtype, copy=False)
    if not checked:
        nan_if_faulty = xp.where(result._intact, nan_if_faulty, math.nan)
        positions = positions * gather(framework, nan_if_faulty, systems)[:, None]
    vectors = gather(framework, positions, j) - gather(framework, positions, i)
    if cell is None:
        return vectors

    cell = xp.astype(cell, dtype, copy=False)
    cell = xp.where(xp.isfinite(cell), cell, 0.0)  # the row of an open axis may hold anything
    cells = (cell if cell.ndim == 3 else cell[None, ...]) * nan_if_faulty[:, None, None]
    if batched and (cell.ndim == 3 or not checked):
        cells = gather(framework, cells, gather(framework, systems, i))
    elif mask.ndim == 2:
        cells = cells[None, ...]
    shifts = xp.astype(result.shifts, dtype)
    for axis in range(3):  # no matrix product, which a GPU may round to ten bits
        vectors = vectors + shifts[..., axis : axis + 1] * cells[..., axis, :]
    return vectors
