"""What can be trusted of a result's segments, and of the rows that a rebuild is to keep."""

from ..._runtime.cuda.intrinsics import int64, thread_count, thread_index
from .access import is_rebuilt, note_first, read_integer, refuse, row_atom, row_system
from .records import (
    FIRST_LOST,
    FIRST_MALFORMED,
    LOST,
    MARKS,
    NEGATIVE_SEGMENT,
    OTHER_BATCH,
    OTHER_SEGMENTS,
    OTHER_TARGETS,
    PACKED,
    SEGMENTED,
    UNUSABLE,
    Job,
    Output,
)

_LARGEST_SEGMENT = 2**40  # more than any memory holds


def read_segments(job: Job) -> None:
    """Leaves `bounds` with the segments of `out`, or else with sizes that are yet to be summed."""
    out = job.out
    for system in range(thread_index(), job.batch.systems + 1, thread_count()):
        if out.reused:
            out.bounds[system] = read_integer(out.books.segment_ptr, system)
        if system == job.batch.systems:
            continue
        size = read_integer(out.segments, system * out.segments_stride) if out.segments.width else 0
        if size < 0:
            refuse(job.status, NEGATIVE_SEGMENT, system)
        if not out.reused:
            out.bounds[system] = min(max(size, 0), _LARGEST_SEGMENT)
            continue
        begin, end = out.bounds[system], read_integer(out.books.segment_ptr, system + 1)
        if out.segments.width and (end - begin != size or (system == 0 and begin != 0)):
            refuse(job.status, OTHER_SEGMENTS, 0)
        if not 0 <= begin <= end <= out.size:
            note_first(out.status, FIRST_MALFORMED, system)


def _is_usable(out: Output, systems: int, system: int) -> bool:
    """Segments can overlap only where another one is malformed, so this search is rare."""
    begin, end = out.bounds[system], out.bounds[system + 1]
    if not 0 <= begin <= end <= out.size:
        return False
    for other in range(systems if begin < end else 0):
        first, last = out.bounds[other], out.bounds[other + 1]
        if other != system and 0 <= first < last <= out.size and first < end and begin < last:
            return False
    return True


def _lose(out: Output, system: int) -> None:
    out.marks[MARKS * system + LOST] = 1
    note_first(out.status, FIRST_LOST, system)


def _segment_was_changed(out: Output, system: int) -> bool:
    begin, end, books = out.bounds[system], out.bounds[system + 1], out.books
    count = read_integer(books.written_segment_counts, system)
    moved = count > 0 and begin != read_integer(books.written_segment_ptr, system)
    return moved or end - begin < count or read_integer(books.segment_counts, system) != count


def _row_was_changed(out: Output, row: int) -> bool:
    count = read_integer(out.books.counts, row)
    if out.layout == PACKED:
        begin, end = read_integer(out.books.ptr, row), read_integer(out.books.ptr, row + 1)
        return not 0 <= begin <= end <= out.size or end - begin != count
    if count < 0 or count != read_integer(out.books.written_counts, row):
        return True
    if out.layout != SEGMENTED:
        return False
    return read_integer(out.books.ptr, row) != read_integer(out.books.written_ptr, row)


def check_kept(job: Job) -> None:
    batch, out, books = job.batch, job.out, job.out.books
    if out.layout == SEGMENTED:
        for system in range(thread_index(), batch.systems, thread_count()):
            unusable = out.status[FIRST_MALFORMED] and not _is_usable(out, batch.systems, system)
            out.marks[MARKS * system + UNUSABLE] = int64(unusable)
            if not is_rebuilt(batch, system) and (unusable or _segment_was_changed(out, system)):
                _lose(out, system)
    if not batch.rebuild.width:
        return
    for row in range(thread_index(), batch.rows, thread_count()):
        if not is_rebuilt(batch, row_system(batch, row)) and _row_was_changed(out, row):
            _lose(out, row_system(batch, row))
        if batch.targets.width and read_integer(books.targets, row) != row_atom(batch, row):
            refuse(job.status, OTHER_TARGETS, 0)
    for k in range(thread_index(), batch.systems + 1 if books.offsets.width else 0, thread_count()):
        if read_integer(books.offsets, k) != job.systems.offsets[k]:
            refuse(job.status, OTHER_BATCH, 0)
    for k in range(thread_index(), batch.atoms if books.labels.width else 0, thread_count()):
        if read_integer(books.labels, k) != job.lookup.labels[k]:
            refuse(job.status, OTHER_BATCH, 0)
