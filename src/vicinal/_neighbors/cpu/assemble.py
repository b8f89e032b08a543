"""From the hits of finished scans to result objects. Nothing is written before all is checked."""

import copy
import math
from typing import Any

import numpy as np

from ..._arrays.host import INT32, INT64
from ..._runtime import memory
from ..cutoffs import NO_CUTOFF
from ..layout import EXACT_LIST, Layout
from ..request import Request
from ..results import NeighborList, NeighborMatrix, Origin, slots_of, spoil_all
from . import faults, fill
from .placement import Placement, Slots, place, raise_unless_intact
from .search import Search
from .state import SOUND

# Rough nanoseconds, which only decide whether filling is worth more threads.
_PER_ROW, _PER_BYTE = 4, 0.07
_TAIL_PIECES = 32
_LONGEST = {4: float(np.finfo(np.float32).max), 8: math.inf}  # of padding, by item size
_LIST_ARRAYS = ("i", "j", "shifts", "vectors", "distances")
_MATRIX_ARRAYS = ("indices", "shifts", "vectors", "distances")


def assemble(request: Request, layouts: list[Layout], searches: list[Search]) -> Any:
    cutoffs = request.cutoffs
    falling = sorted(cutoffs, reverse=True)
    channels = [falling.index(cutoff) for cutoff in cutoffs]
    if layouts[0] is EXACT_LIST:
        lists = [
            _exact_list(request, searches, *each) for each in zip(channels, cutoffs, strict=True)
        ]
        return tuple(lists) if request.several else lists[0]

    sound = np.ones(request.batch.num_systems, bool)
    for search in searches:
        if search.any_faulty:
            sound &= search.systems()["fault"] == SOUND
    counted = [count_rows(request, searches, channel) for channel in channels]
    placements = [
        place(request, layout, found, sound)
        for layout, (found, _, _) in zip(layouts, counted, strict=True)
    ]
    if request.check:
        raise_unless_intact(request, layouts, placements)
    results = [
        _fixed(request, searches, channels[k], cutoffs[k], layouts[k], placements[k], counted[k][2])
        for k in range(len(cutoffs))
    ]
    return tuple(results) if request.several else results[0]


def count_rows(
    request: Request, searches: list[Search], channel: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The pairs of each searched row, their running sum from 0, and their total."""
    rows, total = request.searched_count, 0
    empty = np.empty if 8 * rows < memory.SMALL_BYTES else memory.empty
    counts, ptr = empty((rows,), INT32), empty((rows + 1,), INT64)
    for search in searches:
        total = fill.count_rows.run(
            search.address, channel, request.searched_atoms, counts, ptr, total > 0
        )
    return counts, ptr, total


def origin_of(request: Request, cutoff: float) -> Origin:
    batch = request.batch
    length = 1.0 if cutoff == NO_CUTOFF else min(cutoff, _LONGEST[batch.positions.itemsize])
    return Origin(len(batch.positions), length, request.targets, batch.offsets, batch.labels)


def _exact_list(
    request: Request, searches: list[Search], channel: int, cutoff: float
) -> NeighborList:
    counts, ptr, total = count_rows(request, searches, channel)
    faults.check_fits(request, total, total)
    arrays = _allocate(request, (total,), False)
    _fill(request, searches, channel, ptr, counts, total, arrays)
    return NeighborList(**arrays, ptr=ptr, counts=counts, _origin=origin_of(request, cutoff))


def _allocate(request: Request, shape: tuple[int, ...], matrix: bool) -> dict[str, Any]:
    empty, dtype = np.empty, request.batch.positions.dtype
    if 24 * math.prod(shape) >= memory.SMALL_BYTES:
        empty = memory.empty  # type: ignore[assignment]
    arrays = {
        "shifts": empty((*shape, 3), INT32),
        "vectors": empty((*shape, 3), dtype) if request.vectors else None,
        "distances": empty(shape, dtype) if request.distances else None,
    }
    if matrix:
        arrays["indices"] = empty(shape, INT32)
    else:
        arrays["i"], arrays["j"] = empty(shape, INT32), empty(shape, INT32)
    return arrays


def _fill(
    request: Request,
    searches: list[Search],
    channel: int,
    ptr: np.ndarray,
    counts: np.ndarray,
    pairs: int,
    arrays: dict[str, Any],
) -> None:
    # A matrix has no `i`: the kernel writes that into the slots of `j`, just before `j`.
    i, j = (arrays["i"], arrays["j"]) if "i" in arrays else (arrays["indices"],) * 2
    cost = _PER_ROW * len(counts) + _PER_BYTE * pairs * request.bytes_per_pair
    for search in searches:
        job = search.address
        measurer = fill.aim_measures(job, arrays["vectors"], arrays["distances"])
        rows = request.batch.labels, request.searched_atoms, ptr, counts
        fill.bind_output.run(job, channel, *rows, i, j, arrays["shifts"], measurer)
        search.run(fill.fill, search.share_out(len(counts), cost))


def _fixed(
    request: Request,
    searches: list[Search],
    channel: int,
    cutoff: float,
    layout: Layout,
    placement: Placement,
    found: int,
) -> Any:
    out, slots, origin = layout.out, placement.slots, origin_of(request, cutoff)
    if out is None:
        shape = (request.rows, slots.size) if layout.matrix else (slots.size,)
        memory.require(
            math.prod(shape) * request.bytes_per_pair, f"{layout.size_name} of {slots.size} slots"
        )
        arrays = _allocate(request, shape, layout.matrix)
    else:
        names = _MATRIX_ARRAYS if layout.matrix else _LIST_ARRAYS
        arrays = {name: getattr(out, name) for name in names}

    if request.searched_systems is not None and not layout.matrix and layout.segment_ptr is None:
        _move_kept_rows(out, arrays, slots, request.by_row(~request.searched_systems))
    _fill(request, searches, channel, slots.starts, slots.written, found, arrays)
    _pad(request, searches[0], *slots.padding, layout.fill_value, origin.cutoff)
    if not placement.intact.all():
        _poison(layout, arrays, placement.intact)

    books = {
        "counts": slots.counts,
        "ptr": slots.ptr,
        "segment_ptr": layout.segment_ptr,
        "segment_counts": slots.segment_counts,
    }
    record = {
        "_origin": origin,
        "_needed": placement.needed,
        "_intact": placement.intact,
        "_bookkeeping": tuple(map(copy.copy, books.values())),
    }
    if layout.matrix:
        record["fill_value"] = layout.fill_value
    elif layout.segment_ptr is not None:
        record["_segments_needed"] = placement.required
    written = {name: array for name, array in books.items() if array is not None}
    if out is None:
        return (NeighborMatrix if layout.matrix else NeighborList)(**arrays, **written, **record)
    for name, array in written.items():
        getattr(out, name)[:] = array
    vars(out).update(record)
    for name in books.keys() - written.keys():  # `dataclasses.replace` may have pinned them
        vars(out).pop(name, None)
    return out


def _move_kept_rows(
    out: NeighborList, arrays: dict[str, Any], slots: Slots, kept: np.ndarray
) -> None:
    """A list without segments stays packed, so kept rows make way for the rebuilt ones."""
    assert slots.ptr is not None
    counts = slots.counts[kept]
    source, target = slots_of(out.ptr[:-1][kept], counts), slots_of(slots.ptr[:-1][kept], counts)
    for array in arrays.values():
        if array is not None:
            array[target] = array.take(source, axis=0)


def _pad(
    request: Request,
    search: Search,
    begins: np.ndarray,
    ends: np.ndarray,
    index: int,
    cutoff: float,
) -> None:
    """Pad ranges of the arrays that were just filled."""
    if len(begins) == 1:  # a list's tail, which threads can share
        cuts = np.arange(_TAIL_PIECES + 1) * (ends[0] - begins[0]) // _TAIL_PIECES + begins[0]
        begins, ends = cuts[:-1], cuts[1:]
    fill.bind_padding.run(search.address, begins, ends, index, cutoff)
    cost = (
        _PER_ROW * len(begins) + _PER_BYTE * int(ends.sum() - begins.sum()) * request.bytes_per_pair
    )
    search.run(fill.pad, search.share_out(len(begins), cost))


def _poison(layout: Layout, arrays: dict[str, Any], intact: np.ndarray) -> None:
    if layout.segment_ptr is None:
        spoil_all(arrays, intact)
        return
    systems = ~intact if layout.usable_segments is None else ~intact & layout.usable_segments
    spoiled = slots_of(layout.segment_ptr[:-1][systems], np.diff(layout.segment_ptr)[systems])
    for name in ("vectors", "distances"):
        if arrays[name] is not None:
            arrays[name][spoiled] = np.nan
