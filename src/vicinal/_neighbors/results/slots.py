"""Where a result's pairs lie, worked out in the operations of its own framework.

Shapes never depend on values here, so all of this can be traced.
"""

from typing import Any

from ..._arrays.framework import Array, Framework
from ...errors import InputError


def require_unstacked(result: Any) -> None:
    if result.counts.ndim != 1:
        raise InputError(
            "this result holds several, as vmap and scan return them",
            "ask for this inside vmap, or take one of them with a tree map",
        )


def gather(framework: Framework, array: Array, indices: Array) -> Array:
    """`array[indices]`, where the index one past the end gives zeros."""
    xp, tail = framework.xp, tuple(array.shape[1:])
    extra = framework.full((1, *tail), 0, array.dtype, array)
    flat = xp.take(xp.concat([array, extra]), xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(flat, (*indices.shape, *tail))


def largest(framework: Framework, counts: Array) -> Array:
    """The maximum along the last axis, or 0 if that axis is empty."""
    xp = framework.xp
    zero = framework.full((*counts.shape[:-1], 1), 0, counts.dtype, counts)
    return xp.max(xp.concat([counts, zero], axis=-1), axis=-1)


def atom_systems(framework: Framework, result: Any) -> Array:
    xp, labels = framework.xp, result._labels
    atoms = result._atom_count() if labels is None else labels.shape[-1]
    if result._offsets is None:
        return framework.arange(atoms, result.counts) * 0
    systems = framework.searchsorted(result._offsets[1:], atoms)
    return systems if labels is None else xp.take(systems, xp.argsort(labels))


def row_systems(framework: Framework, result: Any) -> Array:
    if result._offsets is None:
        return framework.arange(result.counts.shape[-1], result.counts) * 0
    systems = atom_systems(framework, result)
    return systems if result._targets is None else gather(framework, systems, result._targets)


def in_segments(framework: Framework, begins: Array, counts: Array, size: int) -> Array:
    """Flags the slots in ranges that do not overlap. They may come in any order."""
    xp = framework.xp
    begins = xp.where(counts > 0, begins, size)
    order = xp.argsort(begins, axis=-1)
    slots = framework.arange(size, begins)
    if begins.ndim > 1:  # the results of vmap, for which there is no `searchsorted` by row
        ends, slots = begins + counts, slots[(None,) * begins.ndim + (...,)]
        return xp.any((begins[..., None] <= slots) & (slots < ends[..., None]), axis=-2)
    begun = framework.searchsorted(xp.take(begins, order), size)
    ends = xp.concat(
        [framework.full((1,), 0, begins.dtype, begins), xp.take(begins + counts, order)]
    )
    return slots < xp.take(ends, begun)


def packed_segments(framework: Framework, pairs: Any) -> tuple[Array, Array]:
    """The running sum of each system's pairs, and whether the rows are in the systems' order."""
    require_unstacked(pairs)
    xp, systems = framework.xp, row_systems(framework, pairs)
    order = xp.argsort(systems, stable=True)
    count = 1 if pairs._offsets is None else pairs._offsets.shape[0] - 1
    first_rows = framework.searchsorted(xp.take(systems, order) + 1, count + 1)
    bounds = xp.take(framework.cumsum(xp.take(pairs.counts, order)), first_rows)
    return bounds, xp.all(systems == xp.take(systems, order))
