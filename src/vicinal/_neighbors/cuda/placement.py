"""Which slots each row gets, and which systems that leaves whole. No result is written yet."""

from ..._runtime.cuda.intrinsics import (
    atomic_add,
    atomic_max,
    int64,
    lane,
    thread_count,
    thread_index,
    warp_max,
)
from ..searching import first_at_least
from .access import integer, is_rebuilt, note_first, read_flag, read_integer, row_atom, row_system
from .records import (
    BROKEN,
    FAULT,
    FIRST_BROKEN,
    FIRST_REFUSAL,
    LOST,
    MARKS,
    MATRIX,
    MISSING,
    PACKED,
    SEARCHED,
    SEGMENTED,
    SHORT_BY,
    SLOTS,
    UNUSABLE,
    WIDEST,
    WRITTEN,
    Job,
    Output,
)


def is_kept(job: Job, system: int) -> bool:
    lost = job.status[FIRST_REFUSAL] or job.out.marks[MARKS * system + LOST]
    return not (lost or is_rebuilt(job.batch, system))


def _row_at(job: Job, place: int) -> int:
    in_order = job.out.layout == SEGMENTED and job.lookup.rows_sorted
    return int64(job.lookup.row_order[place]) if in_order else place


def count_rows(job: Job) -> None:
    batch, out = job.batch, job.out
    for place in range(thread_index(), batch.rows, thread_count()):
        row = _row_at(job, place)
        system, needed, amount = row_system(batch, row), 0, 0
        if not is_rebuilt(batch, system):
            needed = read_integer(out.books.needed, row)
            amount = read_integer(out.books.counts, row) if is_kept(job, system) else 0
            if out.layout == PACKED:
                out.sources[row] = read_integer(out.books.ptr, row)
        elif integer(job.systems, system, SEARCHED) and not job.status[FIRST_REFUSAL]:
            needed = amount = int64(out.atom_counts[row_atom(batch, row)])
        out.needed[row], out.sums[place] = needed, amount


def segment_range(out: Output, system: int) -> tuple[int, int]:
    if out.marks[MARKS * system + UNUSABLE]:
        return 0, 0
    return out.bounds[system], out.bounds[system + 1]


def _pairs_before(job: Job, system: int) -> int:
    if job.lookup.rows_sorted:
        return job.out.sums[first_at_least(job.lookup.row_keys, 0, job.batch.rows, system)]
    return job.out.sums[job.systems.offsets[system]]


def segment_count(job: Job, system: int) -> int:
    begin, end = segment_range(job.out, system)
    return min(_pairs_before(job, system + 1) - _pairs_before(job, system), end - begin)


def _mark_broken(out: Output, system: int) -> None:
    out.marks[MARKS * system + BROKEN] = 1
    note_first(out.status, FIRST_BROKEN, system)


def _place_row(job: Job, place: int) -> int:
    """Returns the slots that it needs."""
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
        _mark_broken(out, system)
        atomic_add(out.marks, MARKS * system + SHORT_BY, needed - count)
        atomic_add(out.status, MISSING, needed - count)
    return needed


def place_rows(job: Job) -> None:
    batch, out = job.batch, job.out
    for first in range(thread_index() - lane(), batch.rows, thread_count()):
        widest = warp_max(_place_row(job, first + lane()) if first + lane() < batch.rows else 0)
        if lane() == 0 and widest > out.status[WIDEST]:
            atomic_max(out.status, WIDEST, widest)
    for system in range(thread_index(), batch.systems, thread_count()):
        if is_rebuilt(batch, system):
            whole = not (job.status[FIRST_REFUSAL] or integer(job.systems, system, FAULT))
        else:
            whole = is_kept(job, system) and read_flag(out.books.intact, system)
        if not whole or out.marks[MARKS * system + UNUSABLE]:
            _mark_broken(out, system)
    if thread_index() == 0:
        out.status[WRITTEN] = min(out.sums[batch.rows], out.size)
        out.status[SLOTS] = out.bounds[batch.systems] if out.layout == SEGMENTED else 0


def measure_segments(job: Job) -> None:
    """For an error: leaves each system's needed slots in place of its shortfall."""
    for system in range(thread_index(), job.batch.systems, thread_count()):
        job.out.marks[MARKS * system + SHORT_BY] += segment_count(job, system)
