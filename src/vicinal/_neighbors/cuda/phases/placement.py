"""Giving each row its slots, and finding the systems that do not fit. No result is written yet."""

from ...._runtime.cuda.intrinsics import (
    atomic_add,
    atomic_max,
    int64,
    lane,
    thread_count,
    thread_index,
    warp_max,
)
from ...core.bisection import lower_bound
from ..access import (
    integer,
    is_rebuilt,
    read_flag,
    read_integer,
    record_first,
    row_atom,
    row_system,
)
from ..records import (
    FAULT,
    FIRST_BAD_INPUT,
    FIRST_INCOMPLETE,
    INCOMPLETE,
    LOST,
    MATRIX,
    MISSING,
    MISSING_SLOTS,
    PACKED,
    SEARCHED,
    SEGMENTED,
    SLOTS,
    SYSTEM_STATUS_SIZE,
    UNUSABLE,
    WIDEST,
    WRITTEN,
    CudaJob,
    Output,
)


def keeps_pairs(job: CudaJob, system: int) -> bool:
    """Whether a selective rebuild leaves this system's earlier pairs in `out`."""
    lost = job.status[FIRST_BAD_INPUT] or job.out.system_status[SYSTEM_STATUS_SIZE * system + LOST]
    return not (lost or is_rebuilt(job.batch, system))


def _row_at(job: CudaJob, place: int) -> int:
    in_order = job.out.layout == SEGMENTED and job.lookup.rows_sorted
    return int64(job.lookup.row_order[place]) if in_order else place


def count_rows(job: CudaJob) -> None:
    """Store each row's number of pairs, from the scan or from `out`, for the cumulative sum."""
    batch, out = job.batch, job.out
    for place in range(thread_index(), batch.rows, thread_count()):
        row = _row_at(job, place)
        system, needed, available = row_system(batch, row), 0, 0
        if not is_rebuilt(batch, system):
            needed = read_integer(out.row_metadata.needed, row)
            available = (
                read_integer(out.row_metadata.counts, row) if keeps_pairs(job, system) else 0
            )
            if out.layout == PACKED:
                out.sources[row] = read_integer(out.row_metadata.ptr, row)
        elif integer(job.systems, system, SEARCHED) and not job.status[FIRST_BAD_INPUT]:
            needed = available = int64(out.atom_counts[row_atom(batch, row)])
        out.needed[row], out.sums[place] = needed, available


def segment_range(out: Output, system: int) -> tuple[int, int]:
    if out.system_status[SYSTEM_STATUS_SIZE * system + UNUSABLE]:
        return 0, 0
    return out.bounds[system], out.bounds[system + 1]


def _pairs_before(job: CudaJob, system: int) -> int:
    if job.lookup.rows_sorted:
        return job.out.sums[lower_bound(job.lookup.row_keys, 0, job.batch.rows, system)]
    return job.out.sums[job.systems.offsets[system]]


def segment_count(job: CudaJob, system: int) -> int:
    begin, end = segment_range(job.out, system)
    return min(_pairs_before(job, system + 1) - _pairs_before(job, system), end - begin)


def _flag_incomplete(out: Output, system: int) -> None:
    out.system_status[SYSTEM_STATUS_SIZE * system + INCOMPLETE] = 1
    record_first(out.status, FIRST_INCOMPLETE, system)


def _place_row(job: CudaJob, place: int) -> int:
    """Set a row's start and the number of its pairs that fit. Returns the slots that it needs."""
    out, row = job.out, _row_at(job, place)
    system, first, last = row_system(job.batch, row), out.sums[place], out.sums[place + 1]
    begin, end = 0, out.size
    if out.layout == MATRIX:
        first, last = 0, last - first
    elif out.layout == SEGMENTED:
        begin, end = segment_range(out, system)
        before = _pairs_before(job, system)
        first, last = first - before, last - before
    start = min(begin + first, end)
    count, needed = min(begin + last, end) - start, int64(out.needed[row])
    out.starts[row], out.counts[row] = start, count
    if count < needed:
        _flag_incomplete(out, system)
        atomic_add(out.system_status, SYSTEM_STATUS_SIZE * system + MISSING_SLOTS, needed - count)
        atomic_add(out.status, MISSING, needed - count)
    return needed


def place_rows(job: CudaJob) -> None:
    batch, out = job.batch, job.out
    for first in range(thread_index() - lane(), batch.rows, thread_count()):
        widest = warp_max(_place_row(job, first + lane()) if first + lane() < batch.rows else 0)
        if lane() == 0 and widest > out.status[WIDEST]:
            atomic_max(out.status, WIDEST, widest)
    for system in range(thread_index(), batch.systems, thread_count()):
        if is_rebuilt(batch, system):
            complete = not (job.status[FIRST_BAD_INPUT] or integer(job.systems, system, FAULT))
        else:
            complete = keeps_pairs(job, system) and read_flag(out.row_metadata.intact, system)
        if not complete or out.system_status[SYSTEM_STATUS_SIZE * system + UNUSABLE]:
            _flag_incomplete(out, system)
    if thread_index() == 0:
        out.status[WRITTEN] = min(out.sums[batch.rows], out.size)
        out.status[SLOTS] = out.bounds[batch.systems] if out.layout == SEGMENTED else 0


def measure_segments(job: CudaJob) -> None:
    """For an error message: replace each system's MISSING_SLOTS by all the slots that it needs."""
    for system in range(thread_index(), job.batch.systems, thread_count()):
        job.out.system_status[SYSTEM_STATUS_SIZE * system + MISSING_SLOTS] += segment_count(
            job, system
        )
