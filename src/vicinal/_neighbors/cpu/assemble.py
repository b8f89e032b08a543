"""From the hits of finished scans to result objects. Nothing is written before all is checked."""

from typing import Any

import numpy as np

from ..._arrays.host import FLOAT32, INT32, INT64
from ..._runtime import memory
from ..cutoffs import NO_CUTOFF
from ..layout import EXACT_LIST, Layout
from ..request import Request
from ..results import NeighborList, NeighborMatrix, Origin, slots_of
from . import faults, fill
from .placement import Placement, place, raise_unless_intact
from .search import Search
from .state import SOUND

# Rough nanoseconds, which only decide whether filling is worth more threads.
_PER_ROW, _PER_BYTE = 4, 0.07
_LIST_ARRAYS = ("i", "j", "shifts", "vectors", "distances")
_MATRIX_ARRAYS = ("indices", "shifts", "vectors", "distances")


def assemble(request: Request, layouts: list[Layout], searches: list[Search]) -> Any:
    cutoffs = request.cutoffs
    if layouts[0] is EXACT_LIST and not request.several:
        return _exact_list(request, searches, 0, cutoffs[0])
    falling = sorted(cutoffs, reverse=True)
    channels = [falling.index(cutoff) for cutoff in cutoffs]
    if layouts[0] is EXACT_LIST:
        return tuple(
            _exact_list(request, searches, *each) for each in zip(channels, cutoffs, strict=True)
        )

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
    """The pairs of each row, their running sum from 0, and their total."""
    rows, total = request.rows, 0
    empty = np.empty if 8 * rows < memory.SMALL_BYTES else memory.empty
    counts, ptr = empty((rows,), INT32), empty((rows + 1,), INT64)
    for search in searches:
        total = fill.count_rows.run(
            search.address, channel, request.row_atoms, counts, ptr, total > 0
        )
    return counts, ptr, total


def _origin(request: Request, cutoff: float) -> Origin:
    batch = request.batch
    return Origin(
        len(batch.positions),
        1.0 if cutoff == NO_CUTOFF else cutoff,
        request.targets,
        batch.offsets,
        batch.labels,
    )


def _exact_list(
    request: Request, searches: list[Search], channel: int, cutoff: float
) -> NeighborList:
    counts, ptr, total = count_rows(request, searches, channel)
    arrays = _allocate(request, (total,), total, False)
    _fill(request, searches, channel, ptr, counts, total, arrays)
    return NeighborList(**arrays, ptr=ptr, counts=counts, _origin=_origin(request, cutoff))


def _allocate(request: Request, shape: tuple[int, ...], slots: int, matrix: bool) -> dict[str, Any]:
    empty, dtype = np.empty, request.batch.positions.dtype
    if 24 * slots >= memory.SMALL_BYTES:
        faults.check_fits(request, slots, slots)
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
    cost = _PER_ROW * request.rows + _PER_BYTE * pairs * request.bytes_per_pair
    for search in searches:
        job = search.address
        fill.bind_output.run(
            job,
            channel,
            request.batch.labels,
            request.row_atoms,
            ptr,
            counts,
            i,
            j,
            arrays["shifts"],
        )
        if request.vectors or request.distances:
            measures = arrays["vectors"], arrays["distances"]
            single = request.batch.positions.dtype == FLOAT32
            spans = (*measures, None, None) if single else (None, None, *measures)
            fill.bind_measures.run(job, fill.measure_row.address, *spans)
        search.run(fill.fill, search.share_out(request.rows, cost))


def _fixed(
    request: Request,
    searches: list[Search],
    channel: int,
    cutoff: float,
    layout: Layout,
    placement: Placement,
    found: int,
) -> Any:
    out, ptr, counts, intact = layout.out, placement.ptr, placement.counts, placement.intact
    names = _MATRIX_ARRAYS if layout.matrix else _LIST_ARRAYS
    if out is not None:
        arrays = {name: getattr(out, name) for name in names}
    elif layout.matrix:
        arrays = _allocate(
            request, (request.rows, placement.size), request.rows * placement.size, True
        )
    else:
        arrays = _allocate(request, (placement.size,), placement.size, False)

    if placement.kept_rows is not None and not layout.matrix and layout.segment_ptr is None:
        kept = placement.kept_rows
        source, target = (
            slots_of(out.ptr[:-1][kept], counts[kept]),
            slots_of(ptr[:-1][kept], counts[kept]),
        )
        for array in arrays.values():
            if array is not None:
                array[target] = array.take(source, axis=0)
    _fill(request, searches, channel, ptr, counts, found, arrays)
    origin = _origin(request, cutoff)
    _pad(request, searches[0], *placement.padding, layout.fill_value, origin.cutoff)
    if not intact.all():
        _poison(layout, arrays, intact)

    fields = {"counts": counts}
    if not layout.matrix:
        fields["ptr"] = ptr
    remembered = {"_origin": origin, "_needed": placement.needed, "_intact": intact}
    if placement.segment_counts is not None:
        fields["segment_counts"] = placement.segment_counts
        remembered |= {"segment_ptr": layout.segment_ptr, "_segments_needed": placement.required}
    if layout.matrix:
        remembered["fill_value"] = layout.fill_value
    if out is None:
        return (NeighborMatrix if layout.matrix else NeighborList)(**arrays, **fields, **remembered)
    for name, array in fields.items():
        getattr(out, name)[:] = array
    vars(out).update(remembered)
    return out


def _pad(
    request: Request,
    search: Search,
    begins: np.ndarray,
    ends: np.ndarray,
    index: int,
    cutoff: float,
) -> None:
    """Pad ranges of the arrays that were just filled."""
    fill.bind_padding.run(search.address, begins, ends, index, cutoff)
    cost = (
        _PER_ROW * len(begins) + _PER_BYTE * int(ends.sum() - begins.sum()) * request.bytes_per_pair
    )
    search.run(fill.pad, search.share_out(len(begins), cost))


def _poison(layout: Layout, arrays: dict[str, Any], intact: np.ndarray) -> None:
    """Turn the floats of an incomplete result into NaN, so that nothing can run on them unawares."""
    spoiled: Any = slice(None)
    if layout.segment_ptr is not None:
        systems = ~intact if layout.usable_segments is None else ~intact & layout.usable_segments
        spoiled = slots_of(layout.segment_ptr[:-1][systems], np.diff(layout.segment_ptr)[systems])
    for name in ("vectors", "distances"):
        if arrays[name] is not None:
            arrays[name][spoiled] = np.nan
            if layout.segment_ptr is None:
                intact[:] = False  # no system can be kept by a later rebuild
