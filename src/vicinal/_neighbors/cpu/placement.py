"""Which slots each row gets in a fixed layout, and which systems that leaves whole."""

from typing import NamedTuple

import numpy as np

from ..._runtime.compiler import kernel
from ..._runtime.native import Span
from ...errors import CapacityError, InputError
from ..layout import Layout
from ..request import Request


class Placement(NamedTuple):
    size: int  # slots of a list, or width of a matrix
    ptr: np.ndarray  # (rows + 1,) first flat slots
    counts: np.ndarray  # by row: slots that get, or keep, a pair
    needed: np.ndarray  # by row: slots that would hold all
    intact: np.ndarray  # by system
    kept_rows: np.ndarray | None  # flags of the rows that keep their earlier pairs
    padding: tuple[np.ndarray, np.ndarray]  # the begins and ends of the slots to pad
    segment_counts: np.ndarray | None
    required: int | np.ndarray


@kernel
def _pack_segments(
    available: Span[np.int32],
    row_systems: Span[np.int64],
    cursors: Span[np.int64],
    ends: Span[np.int64],
    ptr: Span[np.int64],
    counts: Span[np.int32],
) -> None:
    for row in range(available.size):
        system = row_systems[row]
        ptr[row] = cursors[system]
        counts[row] = min(available[row], ends[system] - cursors[system])
        cursors[system] += counts[row]


def place(request: Request, layout: Layout, found: np.ndarray, sound: np.ndarray) -> Placement:
    """Place rows with `found` pairs each; `sound` flags the systems that had no fault."""
    out, searched = layout.out, request.searched_systems
    row_systems, intact = request.row_systems(), sound.copy()
    if layout.usable_segments is not None:
        intact &= layout.usable_segments
    if searched is None:
        return _place(layout, found, found, row_systems, intact, None, None)

    if out._intact is not None and len(out._intact) == len(intact):
        intact &= out._intact | searched
    kept_rows = ~searched[row_systems]
    needed = np.where(kept_rows, out._needed_by_row(), found)
    available = np.where(kept_rows, np.maximum(out.counts, 0), found)
    placement = _place(layout, available, needed, row_systems, intact.copy(), searched, kept_rows)
    damaged = _damaged_systems(layout, placement, row_systems, searched)
    if damaged.size:
        if request.check:
            raise InputError(
                f"out cannot keep the pairs of system {damaged[0]}: its ptr and counts do not fit "
                "its segment or buffers; rebuild that system too"
            )
        intact[damaged], searched = False, searched.copy()
        searched[damaged] = True  # nothing was found for them, so they become padding
        kept_rows = ~searched[row_systems]
        available = np.where(kept_rows, available, found)
        placement = _place(layout, available, needed, row_systems, intact, searched, kept_rows)
    return placement


def _place(
    layout: Layout,
    available: np.ndarray,
    needed: np.ndarray,
    row_systems: np.ndarray,
    intact: np.ndarray,
    searched: np.ndarray | None,
    kept_rows: np.ndarray | None,
) -> Placement:
    rows, size, segment_counts = len(needed), layout.size, None
    required: int | np.ndarray
    if layout.matrix:
        required = int(needed.max(initial=0))
        size = required if size is None else size
        ptr, counts = np.arange(rows + 1) * size, np.minimum(available, size)
        padding = ptr[:-1] + counts, ptr[1:]
        if kept_rows is not None:
            padding = padding[0][~kept_rows], padding[1][~kept_rows]
    elif layout.segment_ptr is None:
        required = int(needed.sum(dtype=np.int64))
        size = required if size is None else size
        ptr = np.minimum(np.concatenate([[0], available.cumsum(dtype=np.int64)]), size)
        counts, padding = np.diff(ptr).astype(np.int32), (ptr[-1:], np.array([size]))
    else:
        assert size is not None
        begins, ends = layout.segment_ptr[:-1], layout.segment_ptr[1:]
        if layout.usable_segments is not None:
            begins, ends = begins * layout.usable_segments, ends * layout.usable_segments
        ptr, counts, cursors = np.empty(rows + 1, np.int64), np.empty(rows, np.int32), begins.copy()
        _pack_segments.run(available, row_systems, cursors, ends, ptr, counts)
        ptr[-1], segment_counts = size, cursors - begins
        padding = (cursors, ends) if searched is None else (cursors[searched], ends[searched])
        required = segment_counts.copy()

    short = np.flatnonzero(counts < needed)
    intact[row_systems[short]] = False
    if short.size and isinstance(required, np.ndarray):
        np.add.at(required, row_systems[short], (needed - counts)[short])
    return Placement(
        size, ptr, counts, needed, intact, kept_rows, padding, segment_counts, required
    )


def _damaged_systems(
    layout: Layout, placement: Placement, row_systems: np.ndarray, searched: np.ndarray
) -> np.ndarray:
    """The kept systems whose bookkeeping in `out` points at slots that are not theirs."""
    out = layout.out
    wrong = out.counts != placement.counts
    if layout.segment_ptr is not None:
        wrong |= out.ptr[:-1] != placement.ptr[:-1]
    elif not layout.matrix:  # these rows move, and may be cut short by the rows before them
        begins, ends = out.ptr[:-1], out.ptr[1:]
        wrong = (
            (begins < 0)
            | (out.counts < 0)
            | (ends - begins != out.counts)
            | (ends > placement.size)
        )
    damaged = row_systems[wrong & placement.kept_rows]
    if layout.segment_ptr is not None:
        miscounted = (out.segment_counts != placement.segment_counts) & ~searched
        damaged = np.concatenate([damaged, np.flatnonzero(miscounted)])
    return np.asarray(damaged)


def raise_unless_intact(
    request: Request, layouts: list[Layout], placements: list[Placement]
) -> None:
    required = [placement.required for placement in placements]
    for layout, placement, cutoff in zip(layouts, placements, request.cutoffs, strict=True):
        if placement.intact.all():
            continue
        need, have = placement.required, placement.size
        name = "width" if layout.matrix else "capacity"
        shortage = f"{name} is {have}, but {need} slots are required" if np.any(need > have) else ""
        if layout.segment_ptr is not None and isinstance(need, np.ndarray):
            name, sizes = "segments", np.diff(layout.segment_ptr)
            system = (need - sizes).argmax()
            shortage = f"the segment of system {system} has {sizes[system]} slots, but {need[system]} are required"
            shortage *= bool(need[system] > sizes[system])
        if not shortage:
            raise InputError(
                f"out is not ok for system {placement.intact.argmin()}, so its pairs cannot be "
                "kept; rebuild that system too"
            )
        raise CapacityError(
            f"{shortage}{f' for cutoff {cutoff:g}' * request.several}; "
            f"pass {name}=error.required or more{', without out' * (layout.out is not None)}",
            tuple(required) if request.several else need,
        )
