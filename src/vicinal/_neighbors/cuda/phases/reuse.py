"""Checking a result's segments, and the rows of `out` that a selective rebuild should keep."""

from ...._runtime.cuda.intrinsics import int64, strided, thread_count, thread_index
from ..access import (
    flag_bad_input,
    grouped_atom,
    is_rebuilt,
    read_integer,
    record_first,
    row_atom,
    row_system,
)
from ..records import (
    FIRST_LOST,
    FIRST_MALFORMED,
    LOST,
    NEGATIVE_SEGMENT,
    OTHER_BATCH,
    OTHER_SEGMENTS,
    OTHER_TARGETS,
    PACKED,
    SEGMENTED,
    SYSTEM_STATUS_SIZE,
    UNUSABLE,
    CudaJob,
    Output,
)

_LARGEST_SEGMENT = 2**40  # more than any memory holds


def read_segments(job: CudaJob) -> None:
    """Fill `bounds` with the segments of `out`, or else with sizes that are summed later."""
    out = job.out
    for system in strided(thread_index(), job.batch.systems + 1, thread_count()):
        if out.reused:
            out.bounds[system] = read_integer(out.row_metadata.segment_ptr, system)
        if system == job.batch.systems:
            continue
        size = read_integer(out.segments, system * out.segments_stride) if out.segments.width else 0
        if size < 0:
            flag_bad_input(job.status, NEGATIVE_SEGMENT, system)
        if not out.reused:
            out.bounds[system] = min(max(size, 0), _LARGEST_SEGMENT)
            continue
        begin, end = out.bounds[system], read_integer(out.row_metadata.segment_ptr, system + 1)
        if out.segments.width and (end - begin != size or (system == 0 and begin != 0)):
            flag_bad_input(job.status, OTHER_SEGMENTS, 0)
        if not 0 <= begin <= end <= out.size:
            record_first(out.status, FIRST_MALFORMED, system)


def _is_usable(out: Output, systems: int, system: int) -> bool:
    """Whether a segment is in bounds and overlaps no other. Called only if one is malformed."""
    begin, end = out.bounds[system], out.bounds[system + 1]
    if not 0 <= begin <= end <= out.size:
        return False
    for other in range(systems if begin < end else 0):
        first, last = out.bounds[other], out.bounds[other + 1]
        if other != system and 0 <= first < last <= out.size and first < end and begin < last:
            return False
    return True


def _flag_lost(out: Output, system: int) -> None:
    out.system_status[SYSTEM_STATUS_SIZE * system + LOST] = 1
    record_first(out.status, FIRST_LOST, system)


def _segment_was_changed(out: Output, system: int) -> bool:
    begin, end, row_metadata = out.bounds[system], out.bounds[system + 1], out.row_metadata
    count = read_integer(row_metadata.written_segment_counts, system)
    moved = count > 0 and begin != read_integer(row_metadata.written_segment_ptr, system)
    return (
        moved or end - begin < count or read_integer(row_metadata.segment_counts, system) != count
    )


def _row_was_changed(out: Output, row: int) -> bool:
    count = read_integer(out.row_metadata.counts, row)
    if out.layout == PACKED:
        begin, end = (
            read_integer(out.row_metadata.ptr, row),
            read_integer(out.row_metadata.ptr, row + 1),
        )
        return not 0 <= begin <= end <= out.size or end - begin != count
    if count < 0 or count != read_integer(out.row_metadata.written_counts, row):
        return True
    if out.layout != SEGMENTED:
        return False
    return read_integer(out.row_metadata.ptr, row) != read_integer(
        out.row_metadata.written_ptr, row
    )


def check_previous(job: CudaJob) -> None:
    """Flag the systems whose rows in `out` were changed, and any other batch or targets."""
    batch, out, row_metadata = job.batch, job.out, job.out.row_metadata
    if out.layout == SEGMENTED:
        for system in strided(thread_index(), batch.systems, thread_count()):
            unusable = out.status[FIRST_MALFORMED] and not _is_usable(out, batch.systems, system)
            out.system_status[SYSTEM_STATUS_SIZE * system + UNUSABLE] = int64(unusable)
            if not is_rebuilt(batch, system) and (unusable or _segment_was_changed(out, system)):
                _flag_lost(out, system)
    if not batch.rebuild.width:
        return
    for row in strided(thread_index(), batch.rows, thread_count()):
        if not is_rebuilt(batch, row_system(batch, row)) and _row_was_changed(out, row):
            _flag_lost(out, row_system(batch, row))
        if batch.targets.width and read_integer(row_metadata.targets, row) != row_atom(batch, row):
            flag_bad_input(job.status, OTHER_TARGETS, 0)
    for k in strided(
        thread_index(), batch.systems + 1 if row_metadata.offsets.width else 0, thread_count()
    ):
        if read_integer(row_metadata.offsets, k) != job.systems.offsets[k]:
            flag_bad_input(job.status, OTHER_BATCH, 0)
    for k in strided(
        thread_index(), batch.atoms if row_metadata.labels.width else 0, thread_count()
    ):
        if read_integer(row_metadata.labels, k) != grouped_atom(job, k):
            flag_bad_input(job.status, OTHER_BATCH, 0)
