"""Making result objects from the hits of finished scans.

All checks come before the first write, so that an error leaves `out` unchanged.
"""

import math
from typing import Any

import numpy as np

from ..._arrays.host import INT32, INT64
from ..._runtime import memory, pool
from ..._runtime.numba.compiler import Kernel
from ..core.search_cell import NO_FAULT
from ..inputs.cutoffs import padding_length
from ..inputs.layout import EXACT_LIST, Layout
from ..inputs.request import Request
from ..results.fields import FLOATS, PAIR_VALUES
from ..results.lists import NeighborList, NeighborMatrix
from . import faults
from .phases import fill, measures, padding
from .phases.placement import Placement, Slots, place, raise_unless_intact
from .potential import pair_values
from .records import NO_QUERIES
from .search import CpuSearch

# Rough nanoseconds, which only decide whether filling is worth more threads.
_PER_ROW, _PER_BYTE = 4, 0.07
_TAIL_PIECES = 32
LIST_ARRAYS = ("i", "j", "shifts", "vectors", "distances")
_MATRIX_ARRAYS = ("indices", "shifts", "vectors", "distances")


def assemble(request: Request, layouts: list[Layout], searches: list[CpuSearch]) -> Any:
    """One result for each cutoff. There are several searches only for the rounds of `nearest`."""
    cutoffs = request.cutoffs
    if request.params is not None:  # compile first, because that may raise
        pair_values.kernel_of(request)
    descending = sorted(cutoffs, reverse=True)
    cutoff_indices = [descending.index(cutoff) for cutoff in cutoffs]
    if layouts[0] is EXACT_LIST:
        lists = [
            _exact_list(request, searches, *each)
            for each in zip(cutoff_indices, cutoffs, strict=True)
        ]
        return tuple(lists) if request.has_many_cutoffs else lists[0]

    usable = usable_systems(searches)
    counted = [count_rows(request, searches, cutoff_index) for cutoff_index in cutoff_indices]
    placements = [
        place(request, layout, found, usable)
        for layout, (found, _, _) in zip(layouts, counted, strict=True)
    ]
    if request.check:
        raise_unless_intact(request, layouts, placements)
    results = [
        _fixed_size_result(
            request,
            searches,
            cutoff_indices[k],
            cutoffs[k],
            layouts[k],
            placements[k],
            counted[k][2],
        )
        for k in range(len(cutoffs))
    ]
    return tuple(results) if request.has_many_cutoffs else results[0]


def usable_systems(searches: list[CpuSearch]) -> np.ndarray:
    """Flags the systems in which none of these searches found a fault."""
    usable = np.ones(searches[0].job.system_count, bool)
    for search in searches:
        if search.any_faulty:
            usable &= search.systems()["fault"] == NO_FAULT
    return usable


def count_rows(
    request: Request, searches: list[CpuSearch], cutoff_index: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The number of pairs in each searched row, their cumulative sum from 0, and their total."""
    rows, total = request.searched_count, 0
    empty = np.empty if 8 * rows < pool.SMALL_BYTES else pool.empty
    counts, ptr = empty((rows,), INT32), empty((rows + 1,), INT64)
    for search in searches:
        total = fill.count_rows.run(
            search.address, cutoff_index, request.searched_atoms, counts, ptr, total > 0
        )
    return counts, ptr, total


def call_record(request: Request, cutoff: float) -> dict[str, Any]:
    """The private fields in which a result stores facts about its call."""
    batch, targets = request.batch, request.targets
    return {
        "_padding": padding_length(cutoff, batch.positions.itemsize),
        "_num_atoms": None if targets is None else batch.num_atoms,
        "_targets": targets,
        "_offsets": batch.offsets,
        "_labels": batch.original_indices,
    }


def _exact_list(
    request: Request, searches: list[CpuSearch], cutoff_index: int, cutoff: float
) -> NeighborList:
    counts, ptr, total = count_rows(request, searches, cutoff_index)
    faults.check_fits(request, total, total)
    arrays = allocate(request, (total,), False)
    fill_rows(request, searches, cutoff_index, cutoff, ptr, counts, total, arrays)
    return NeighborList(**arrays, ptr=ptr, counts=counts, **call_record(request, cutoff))


def allocate(request: Request, shape: tuple[int, ...], matrix: bool) -> dict[str, Any]:
    empty, dtype = np.empty, request.batch.positions.dtype
    if 24 * math.prod(shape) >= pool.SMALL_BYTES:
        empty = pool.empty  # type: ignore[assignment]
    arrays = {
        "shifts": empty((*shape, 3), INT32),
        "vectors": empty((*shape, 3), dtype) if request.vectors else None,
        "distances": empty(shape, dtype) if request.distances else None,
    }
    if request.pair_fn is not None:
        arrays |= {"pair_energies": empty(shape, dtype), "pair_forces": empty((*shape, 3), dtype)}
    if matrix:
        arrays["indices"] = empty(shape, request.index_dtype)
    else:
        arrays["i"], arrays["j"] = empty_indices(empty, shape[0], request.index_dtype)
    return arrays


def empty_indices(empty: Any, size: int, dtype: np.dtype) -> Any:
    """A list's `i` and `j`. In int64 they are the rows of its `edge_index`."""
    return (
        empty((2, size), dtype)
        if dtype is INT64
        else (empty((size,), dtype), empty((size,), dtype))
    )


def fill_rows(
    request: Request,
    searches: list[CpuSearch],
    cutoff_index: int,
    cutoff: float,
    ptr: np.ndarray,
    counts: np.ndarray,
    pairs: int,
    arrays: dict[str, Any],
) -> None:
    cost = _PER_ROW * len(counts) + _PER_BYTE * pairs * request.bytes_per_pair
    for search in searches:
        kernel = _bind_output(request, search, cutoff_index, cutoff, ptr, counts, arrays)
        search.run(kernel, search.split_into_tasks(len(counts), cost))


def _bind_output(
    request: Request,
    search: CpuSearch,
    cutoff_index: int,
    cutoff: float,
    ptr: np.ndarray,
    counts: np.ndarray,
    arrays: dict[str, Any],
) -> Kernel:
    """Tell the kernels where a result goes. Returns the one that fills it."""
    # A matrix has no `i`. The kernel writes `i` into the slots of `j`, and then overwrites it.
    i, j = (arrays["i"], arrays["j"]) if "i" in arrays else (arrays["indices"],) * 2
    indices = fill.by_width(i, j)
    kernel = measures.bind(search.address, arrays["vectors"], arrays["distances"])
    rows = request.batch.original_indices, request.searched_atoms, ptr, counts
    fill.bind_output.run(
        search.address, cutoff_index, *rows, *indices, arrays["shifts"], kernel is not fill.fill
    )
    output, batch = search.job.output, request.batch
    output.pair_values_kernel, output.scattered = 0, batch.interleaved
    output.first_query = NO_QUERIES if batch.first_query is None else batch.first_query
    if request.params is not None:
        pair_values.bind_values(search.job, request, cutoff, *map(arrays.get, PAIR_VALUES))
    return kernel


def _arrays_for(request: Request, layout: Layout, size: int) -> dict[str, Any]:
    """The arrays that have one element per slot: those of `out`, given buffers, or new ones."""
    names: tuple[str, ...] = _MATRIX_ARRAYS if layout.matrix else LIST_ARRAYS
    names += PAIR_VALUES * (request.pair_fn is not None)
    if layout.out is not None:
        return {name: getattr(layout.out, name) for name in names}
    if layout.buffers is not None:
        return {name: layout.buffers.get(name) for name in names}
    shape = (request.rows, size) if layout.matrix else (size,)
    memory.require(math.prod(shape) * request.bytes_per_pair, f"{layout.size_name} of {size} slots")
    return allocate(request, shape, layout.matrix)


def _fixed_size_result(
    request: Request,
    searches: list[CpuSearch],
    cutoff_index: int,
    cutoff: float,
    layout: Layout,
    placement: Placement,
    found: int,
) -> Any:
    """Write a matrix, or a list with a capacity, with its padding and its row metadata."""
    out, slots, record = layout.out, placement.slots, call_record(request, cutoff)
    arrays = _arrays_for(request, layout, slots.size)
    if request.searched_systems is not None and not layout.matrix and layout.segment_ptr is None:
        _move_reused_rows(out, arrays, slots, request.by_row(~request.searched_systems))
    fill_rows(request, searches, cutoff_index, cutoff, slots.starts, slots.written, found, arrays)
    index = layout.padding_index(request.batch.num_atoms)
    _pad(request, searches[0], *slots.padding, index, record["_padding"])
    if not placement.intact.all():
        _fill_with_nan(layout, arrays, placement.intact)

    row_metadata = (
        {"counts": slots.counts} if layout.matrix else {"counts": slots.counts, "ptr": slots.ptr}
    )
    record["_needed"], record["_intact"] = placement.needed, placement.intact
    if layout.matrix:
        record["_fill_value"], record["_written_counts"] = layout.fill_value, slots.counts.copy()
    if layout.segment_ptr is not None:
        row_metadata |= {"segment_ptr": layout.segment_ptr, "segment_counts": slots.segment_counts}
        record |= {f"_written_{name}": np.array(array) for name, array in row_metadata.items()}
        record["_segments_needed"] = placement.required
    if out is None:
        return (NeighborMatrix if layout.matrix else NeighborList)(
            **arrays, **row_metadata, **record
        )
    for name, array in row_metadata.items():
        getattr(out, name)[:] = array
    return with_call_record(out, record)


def with_call_record(out: Any, record: dict[str, Any]) -> Any:
    """Replace the call record of `out`, and return `out`."""
    fields = vars(out)
    fields["_needed"] = fields["_intact"] = None
    fields.update(record)
    if out._segments_needed is None:
        for name in ("segment_ptr", "segment_counts"):  # `dataclasses.replace` may have set them
            fields.pop(name, None)
    return out


def _slots_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The slots of these rows, one row after the other."""
    packed_starts = counts.cumsum(dtype=np.int64) - counts
    slots: np.ndarray = np.repeat(starts - packed_starts, counts)
    slots += np.arange(len(slots))
    return slots


def _move_reused_rows(
    out: NeighborList, arrays: dict[str, Any], slots: Slots, reused: np.ndarray
) -> None:
    """Move the rows that are not rebuilt, because a list without segments has no gaps."""
    assert slots.ptr is not None
    counts = slots.counts[reused]
    source = _slots_of(out.ptr[:-1][reused], counts)
    target = _slots_of(slots.ptr[:-1][reused], counts)
    for array in arrays.values():
        if array is not None:
            array[target] = array.take(source, axis=0)


def _pad(
    request: Request,
    search: CpuSearch,
    begins: np.ndarray,
    ends: np.ndarray,
    index: int,
    length: float,
) -> None:
    """Pad ranges of the arrays that were just filled."""
    if len(begins) == 1:  # split the padding at the end of a list, so that threads can share it
        cuts = np.arange(_TAIL_PIECES + 1) * (ends[0] - begins[0]) // _TAIL_PIECES + begins[0]
        begins, ends = cuts[:-1], cuts[1:]
    padding.bind_padding.run(search.address, begins, ends, index, length)
    cost = (
        _PER_ROW * len(begins) + _PER_BYTE * int(ends.sum() - begins.sum()) * request.bytes_per_pair
    )
    search.run(padding.pad, search.split_into_tasks(len(begins), cost))


def _fill_with_nan(layout: Layout, arrays: dict[str, Any], intact: np.ndarray) -> None:
    """Set the floats of an incomplete result to NaN, so that it cannot be used unnoticed."""
    incomplete: Any = ...
    if layout.segment_ptr is not None:
        systems = ~intact if layout.usable_segments is None else ~intact & layout.usable_segments
        incomplete = _slots_of(
            layout.segment_ptr[:-1][systems], np.diff(layout.segment_ptr)[systems]
        )
    for name in FLOATS:
        if arrays.get(name) is not None:
            arrays[name][incomplete] = np.nan
            if layout.segment_ptr is None:
                intact[:] = False  # a later partial rebuild cannot reuse any system
