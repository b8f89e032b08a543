"""Which slots each row gets in a layout of fixed size, and which systems fit completely."""

from typing import Any, NamedTuple

import numpy as np

from ...._runtime.numba.compiler import kernel
from ...._runtime.numba.native import Span
from ...inputs import messages
from ...inputs.layout import Layout
from ...inputs.request import Request


class Slots(NamedTuple):
    size: int  # of a list, or the width of a matrix
    ptr: np.ndarray | None  # of a list
    counts: np.ndarray  # by row: how many slots hold a pair, new or reused
    starts: np.ndarray  # by searched row: its first flat slot
    written: np.ndarray  # by searched row: its count
    padding: tuple[np.ndarray, np.ndarray]  # the begins and ends of the slots to pad
    segment_counts: np.ndarray | None = None


class Placement(NamedTuple):
    slots: Slots
    needed: np.ndarray  # by row: how many slots all its pairs would need
    required: Any  # the size, or the segment sizes, that would hold all pairs
    intact: np.ndarray  # by system: whether the result holds all its pairs


@kernel
def _pack_segments(
    found: Span[np.int32],
    row_systems: Span[np.int64],
    cursors: Span[np.int64],
    ends: Span[np.int64],
    starts: Span[np.int64],
    written: Span[np.int32],
) -> None:
    """Give each row the next free slots of its system's segment, as many as still fit."""
    for row in range(found.size):
        system = row_systems[row]
        start = starts[row] = cursors[system]
        count = written[row] = min(found[row], ends[system] - start)
        cursors[system] = start + count


def place(request: Request, layout: Layout, found: np.ndarray, usable: np.ndarray) -> Placement:
    """Place the searched rows, which have `found` pairs each.

    `usable` flags the systems that have no fault.
    """
    out, searched = layout.out, request.searched_systems
    intact = usable.copy() if layout.usable_segments is None else usable & layout.usable_segments
    needed, reused_counts, rewritten = found, None, np.ones_like(usable)
    if searched is not None:
        reused_counts, lost = _reused_counts(request, layout, searched)
        needed, rewritten = _merged(request, found, out._needed_by_row()), searched | lost
        intact &= ~lost if out._intact is None else ~lost & (out._intact | searched)

    required: Any
    if layout.segment_ptr is not None:
        slots = _segment_slots(request, layout, found, reused_counts, rewritten)
        required = np.array(slots.segment_counts)
    else:
        required = int(needed.max(initial=0) if layout.matrix else needed.sum(dtype=np.int64))
        size = required if layout.size is None else layout.size
        slots = (_matrix_slots if layout.matrix else _list_slots)(
            request, size, found, reused_counts
        )

    if not np.array_equal(slots.counts, needed):
        truncated = np.flatnonzero(slots.counts < needed)
        systems = request.by_row(np.arange(len(intact)))[truncated]
        intact[systems] = False
        if layout.segment_ptr is not None:
            np.add.at(required, systems, (needed - slots.counts)[truncated])
    return Placement(slots, needed, required, intact)


def _merged(request: Request, new: np.ndarray, reused: np.ndarray | None) -> np.ndarray:
    """By row: `new` for the searched rows, and `reused` for the others."""
    if reused is None:
        return new
    merged = reused.copy()
    merged[request.searched_rows] = new
    return merged


def _matrix_slots(
    request: Request, width: int, found: np.ndarray, reused: np.ndarray | None
) -> Slots:
    rows = request.searched_rows
    starts = (np.arange(request.rows) if rows is None else rows) * width
    written = np.minimum(found, width)
    padding = starts + written, starts + width
    return Slots(width, None, _merged(request, written, reused), starts, written, padding)


def _list_slots(request: Request, size: int, found: np.ndarray, reused: np.ndarray | None) -> Slots:
    rows, ptr = request.searched_rows, np.zeros(request.rows + 1, np.int64)
    np.minimum(_merged(request, found, reused).cumsum(dtype=np.int64), size, out=ptr[1:])
    counts = (ptr[1:] - ptr[:-1]).astype(np.int32)
    starts, written = (ptr, counts) if rows is None else (ptr[rows], counts[rows])
    return Slots(size, ptr, counts, starts, written, (ptr[-1:], np.array([size])))


def _segment_slots(
    request: Request,
    layout: Layout,
    found: np.ndarray,
    reused: np.ndarray | None,
    rewritten: np.ndarray,
) -> Slots:
    assert layout.size is not None and layout.segment_ptr is not None
    begins, ends = layout.segment_ptr[:-1], layout.segment_ptr[1:]
    if layout.usable_segments is not None:
        begins, ends = begins * layout.usable_segments, ends * layout.usable_segments
    starts, written, cursors = np.empty(len(found), np.int64), np.empty_like(found), begins.copy()
    _pack_segments.run(found, _searched_row_systems(request), cursors, ends, starts, written)
    segment_counts, padding = cursors - begins, (cursors[rewritten], ends[rewritten])
    if reused is None:
        ptr = np.append(starts, layout.size)
    else:
        ptr = _merged(request, starts, layout.out.ptr)
        segment_counts += layout.out.segment_counts * ~rewritten
    counts = _merged(request, written, reused)
    return Slots(layout.size, ptr, counts, starts, written, padding, segment_counts)


def _searched_row_systems(request: Request) -> np.ndarray:
    sizes, atoms = request.batch.sizes(), request.searched_atoms
    if request.row_atoms is not None and atoms is not None:
        return np.arange(len(sizes)).repeat(sizes)[atoms]
    return np.arange(len(sizes)).repeat(
        sizes if atoms is None else sizes * request.searched_systems
    )


def _reused_counts(
    request: Request, layout: Layout, searched: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For a partial rebuild: the counts of `out` to reuse, and the systems that lost their pairs.

    A system that is not searched has lost them if its counts or its slots were changed since the
    last call wrote them.
    """
    out, lost = layout.out, np.zeros(len(searched), bool)
    counts = out.counts if out._written_counts is None else out._written_counts
    segment_ptr, segment_counts = out._written_segment_ptr, out._written_segment_counts
    wrong = out.counts != counts
    if segment_ptr is not None:
        wrong |= out.ptr[:-1] != out._written_ptr[:-1]
        begins, ends = out.segment_ptr[:-1], out.segment_ptr[1:]
        lost = (begins != segment_ptr[:-1]) & (segment_counts > 0) | (
            ends - begins < segment_counts
        )
        lost |= out.segment_counts != segment_counts
        if layout.usable_segments is not None:
            lost |= ~layout.usable_segments
    elif not layout.matrix:  # these rows will be moved, so their ranges must be valid
        begins, ends = out.ptr[:-1], out.ptr[1:]
        wrong |= (counts < 0) | (begins < 0) | (ends - begins != counts) | (ends > layout.size)
    if wrong.any():
        lost[request.by_row(np.arange(len(lost)))[wrong]] = True
    lost &= ~searched
    if not lost.any():
        return out.counts, lost
    if request.check:
        raise messages.lost_pairs(int(lost.argmax()))
    return np.where(request.by_row(lost), 0, out.counts), lost


def raise_unless_intact(
    request: Request, layouts: list[Layout], placements: list[Placement]
) -> None:
    """Raise for the first result in which a system is incomplete."""
    for layout, placement, cutoff in zip(layouts, placements, request.cutoffs, strict=True):
        if not placement.intact.all():
            bounds = layout.segment_ptr
            raise messages.incomplete(
                layout,
                placement.slots.size if bounds is None else np.diff(bounds),
                placement.required,
                int(placement.intact.argmin()),
                cutoff if request.has_many_cutoffs else None,
                tuple(p.required for p in placements)
                if request.has_many_cutoffs
                else placement.required,
            )
