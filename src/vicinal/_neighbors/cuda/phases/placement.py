"""Giving each row its slots, and finding the systems that do not fit. No result is written yet."""

from ...._runtime.cuda.intrinsics import (
    WARP,
    atomic_add,
    atomic_max,
    int64,
    lane,
    strided,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
    warp_max,
    warp_sum,
)
from ...core.bisection import lower_bound
from ..access import (
    has_fault,
    integer,
    is_rebuilt,
    read_flag,
    read_integer,
    record_first,
    row_atom,
    row_system,
)
from ..records import (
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
from .cumsum import next_sums, total_of


def keeps_pairs(job: CudaJob, system: int) -> bool:
    """Whether a selective rebuild leaves this system's earlier pairs in `out`."""
    lost = job.status[FIRST_BAD_INPUT] or job.out.system_status[SYSTEM_STATUS_SIZE * system + LOST]
    return not (lost or is_rebuilt(job.batch, system))


def is_incomplete(out: Output, system: int) -> bool:
    """Whether the floats of a system's slots become NaN. Without segments, all systems' do."""
    if out.layout == SEGMENTED:
        return out.system_status[SYSTEM_STATUS_SIZE * system + INCOMPLETE] != 0
    return out.status[FIRST_INCOMPLETE] != 0


def row_start(out: Output, row: int) -> int:
    return row * out.size if out.layout == MATRIX else out.starts[row]


def _row_at(job: CudaJob, place: int) -> int:
    in_order = job.out.layout == SEGMENTED and job.lookup.rows_sorted
    return int64(job.lookup.row_order[place]) if in_order else place


def pairs_of(job: CudaJob, row: int) -> tuple[int, int]:
    """How many pairs a row has, and how many of those the scan or `out` can supply."""
    batch, out = job.batch, job.out
    system = row_system(batch, row)
    if not is_rebuilt(batch, system):
        available = read_integer(out.row_metadata.counts, row) if keeps_pairs(job, system) else 0
        return read_integer(out.row_metadata.needed, row), available
    count = 0
    if integer(job.systems, system, SEARCHED) and not job.status[FIRST_BAD_INPUT]:
        count = int64(out.atom_counts[row_atom(batch, row)])
    return count, count


def total_rows(job: CudaJob) -> None:
    """Add up each chunk's pairs, if the rows are not simply the atoms that the scan counted."""
    bits = job.lookup.chunk_bits
    for first in strided(thread_index() - lane(), job.batch.rows, thread_count()):
        place = first + lane()
        total = warp_sum(pairs_of(job, _row_at(job, place))[1] if place < job.batch.rows else 0)
        if lane() == 0:
            atomic_add(job.out.totals, first >> bits, total)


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


def _place_row(job: CudaJob, row: int, first: int, last: int, needed: int) -> None:
    """Set a row's start and the number of its pairs that fit, from the sums before and after it."""
    out, system = job.out, row_system(job.batch, row)
    begin, end = 0, out.size
    if out.layout == MATRIX:
        first, last = 0, last - first
    elif out.layout == SEGMENTED:
        begin, end = segment_range(out, system)
        before = _pairs_before(job, system)
        first, last = first - before, last - before
    start = min(begin + first, end)
    count = min(begin + last, end) - start
    out.starts[row], out.counts[row] = start, count
    if count < needed:
        _flag_incomplete(out, system)
        atomic_add(out.system_status, SYSTEM_STATUS_SIZE * system + MISSING_SLOTS, needed - count)
        atomic_add(out.status, MISSING, needed - count)


def _sum_chunk(job: CudaJob, chunk: int) -> None:
    rows, out, bits = job.batch.rows, job.out, job.lookup.chunk_bits
    before, widest = total_of(out.totals, 0, chunk), 0
    for first in strided(chunk << bits, min(chunk + 1 << bits, rows + 1), WARP):
        place = first + lane()
        row, needed, available = 0, 0, 0
        if place < rows:
            row = _row_at(job, place)
            needed, available = pairs_of(job, row)
        own, before = next_sums(before, available)
        if place < rows:
            out.sums[place], out.needed[row], widest = own, needed, max(widest, needed)
            if out.layout != SEGMENTED:
                _place_row(job, row, own, own + available, needed)
            if out.layout == PACKED and job.batch.rebuild.width:
                out.sources[row] = read_integer(out.row_metadata.ptr, row)
        elif place == rows:
            out.sums[place], out.status[WRITTEN] = own, min(own, out.size)
    widest = warp_max(widest)
    if lane() == 0 and widest > out.status[WIDEST]:
        atomic_max(out.status, WIDEST, widest)


def place_rows(job: CudaJob) -> None:
    """Sum the counts, and place the rows unless they lie in segments."""
    batch, out = job.batch, job.out
    for chunk in strided(warp_index(), (batch.rows >> job.lookup.chunk_bits) + 1, warp_count()):
        _sum_chunk(job, chunk)
    for system in strided(thread_index(), batch.systems, thread_count()):
        if is_rebuilt(batch, system):
            complete = not has_fault(job, system)
        else:
            complete = keeps_pairs(job, system) and read_flag(out.row_metadata.intact, system)
        if not complete or out.system_status[SYSTEM_STATUS_SIZE * system + UNUSABLE]:
            _flag_incomplete(out, system)


def place_rows_in_segments(job: CudaJob) -> None:
    """This needs the sum before each system, which another warp of `place_rows` may write."""
    out = job.out
    for place in strided(thread_index(), job.batch.rows, thread_count()):
        row = _row_at(job, place)
        _place_row(job, row, out.sums[place], out.sums[place + 1], int64(out.needed[row]))
    if thread_index() == 0:
        out.status[SLOTS] = out.bounds[job.batch.systems]


def measure_segments(job: CudaJob) -> None:
    """For an error message: replace each system's MISSING_SLOTS by all the slots that it needs."""
    for system in strided(thread_index(), job.batch.systems, thread_count()):
        job.out.system_status[SYSTEM_STATUS_SIZE * system + MISSING_SLOTS] += segment_count(
            job, system
        )
