"""The arrays of a result that say which pair each slot holds.

Given these, the vectors are a linear function of the positions and the cells. Each device has a
kernel for that map and one for its transpose. The two are each other's derivative, so they give
every order in both modes. Both leave out the padding, and give NaN for a system that is not `ok`.
"""

import math
from typing import Any, NamedTuple

from ..._arrays.framework import Array
from ...errors import InputError

CHANGED_INDICES = "the result's indices were changed before its gradient was taken"


class PairRows(NamedTuple):
    """`fields.py` describes the arrays. Exported programs store these names, in this order."""

    neighbors: Array  # a list's `j`, or a matrix's `indices`
    shifts: Array
    counts: Array
    ptr: Array  # `None` for a matrix
    targets: Array
    offsets: Array
    labels: Array
    intact: Array


def pair_rows(result: Any) -> PairRows:
    is_matrix = hasattr(result, "indices")
    return PairRows(
        result.indices if is_matrix else result.j,
        result.shifts,
        result.counts,
        None if is_matrix else result.ptr,
        result._targets,
        result._offsets,
        result._labels,
        result._intact,
    )


class MapSizes(NamedTuple):
    slots: int
    rows: int
    width: int  # of a matrix
    atoms: int
    systems: int
    cells: int  # 0 if the cells are left out, or 1 if all systems share one


def checked_sizes(rows: PairRows, positions: Array, cells: Array, vectors: Array) -> MapSizes:
    """The kernels check the values of the indices, but rely on these shapes.

    The last three arrays may have leading axes, which vmap adds. Each index in those is a frame.
    """
    slots, (count,), (systems,) = rows.neighbors.shape, rows.counts.shape, rows.intact.shape
    *frames, atoms, _ = positions.shape
    cell_count = 0 if cells is None else cells.shape[-3]
    expected = (
        (rows.neighbors, (count, slots[-1]) if rows.ptr is None else slots[:1]),
        (rows.shifts, (*slots, 3)),
        (rows.ptr, (count + 1,)),
        (rows.targets, (count,)),
        (rows.offsets, (systems + 1,)),
        (rows.labels, (atoms,)),
        (positions, (*frames, atoms, 3)),
        (cells, (*frames, cell_count if cell_count < 2 else systems, 3, 3)),
        (vectors, (*frames, *slots, 3)),
    )
    for array, shape in expected:
        if array is not None and array.shape != shape:
            raise InputError(CHANGED_INDICES)
    return MapSizes(math.prod(slots), count, slots[-1], atoms, systems, cell_count)
