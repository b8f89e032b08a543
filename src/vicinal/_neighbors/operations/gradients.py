"""Derivatives in a framework's own operations: of distances, and of vectors without kernels.

Adding `x - stop_gradient(x)`, which is zero, to what the search wrote keeps those exact values and
gives every order of derivative under every transform.
"""

import math
from typing import Any

from ..._arrays.framework import Array, Framework
from ..results.slots import atom_systems, gather


def has_direction(distances: Array) -> Array:
    """False for coincident atoms, and for padding if the cutoff is infinite. A NaN stays one."""
    return (distances != 0) & (distances != math.inf)


def differentiable_distances(framework: Framework, distances: Array, vectors: Array) -> Array:
    """The distances that the search wrote, with the derivatives of the lengths of `vectors`."""
    xp, apart = framework.xp, has_direction(distances)
    # Dividing by the known length keeps the squares in range, whatever the unit.
    scale = xp.where(apart & (distances > 0), distances, 1.0)
    usable = apart[..., None] & _is_usable(xp, vectors, distances)
    directions = xp.where(usable, vectors, 0.0) / scale[..., None]
    squares = xp.sum(directions * directions, axis=-1)
    lengths = xp.sqrt(xp.where(squares != 0, squares, 1.0)) * scale
    return distances + (lengths - framework.stop_gradient(lengths))


def _is_usable(xp: Any, vectors: Array, written: Array) -> Array:
    """A system that `rebuild=` skips may have NaN positions. A faulty one must keep its NaN."""
    return xp.isfinite(vectors) | xp.isnan(written)[..., None]


def composed_vectors(framework: Framework, result: Any, positions: Array, cell: Array) -> Array:
    """The result's vectors as a function of `positions` and of any `cell`, without our kernels."""
    xp, mask, atoms = framework.xp, result.mask, result._atom_count()
    written = result.vectors[..., 0] if result.distances is None else result.distances
    if hasattr(result, "indices"):
        i, j = result.row_atoms[:, None], xp.where(mask, result.indices, 0)
    else:
        i, j = result.i, result.j
    if positions.shape[0] > atoms:  # the queries follow the atoms
        i = i + atoms

    # A system that is not ok is multiplied by NaN, so that every one of its forces shows it.
    dtype = written.dtype
    nan_if_faulty = xp.where(result._intact, framework.full((1,), 1.0, dtype, mask), math.nan)
    systems = None if result._offsets is None else atom_systems(framework, result)
    by_atom = nan_if_faulty if systems is None else gather(framework, nan_if_faulty, systems)
    positions = xp.astype(positions, dtype) * by_atom[:, None]
    vectors = gather(framework, positions, j) - gather(framework, positions, i)
    if cell is not None:
        cell = xp.astype(cell, dtype)
        cell = xp.where(xp.isfinite(cell), cell, 0.0)  # the row of an open axis may hold anything
        cells = xp.reshape(cell, (-1, 3, 3)) * nan_if_faulty[:, None, None]
        if systems is not None:
            cells = gather(framework, cells, gather(framework, systems, i))
        shifts = xp.astype(result.shifts, dtype)
        for axis in range(3):  # no matrix product, which a GPU may round to ten bits
            vectors = vectors + shifts[..., axis : axis + 1] * cells[..., axis, :]

    vectors = xp.where(mask[..., None] & _is_usable(xp, vectors, written), vectors, 0.0)
    if result.vectors is None:
        return vectors
    return result.vectors + (vectors - framework.stop_gradient(vectors))
