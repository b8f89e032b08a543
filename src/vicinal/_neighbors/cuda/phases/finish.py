"""The parts of a result that no scanned row writes: padding, kept rows and the row metadata."""

import math

import numpy as np

from ...._runtime.cuda.intrinsics import (
    WARP,
    int64,
    lane,
    strided,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ..access import (
    first_query,
    grouped_atom,
    longest_cutoff,
    read_integer,
    read_real,
    row_atom,
    row_system,
    write_integer,
    write_real,
)
from ..lanes import Group, group_items
from ..records import (
    INCOMPLETE,
    MATRIX,
    MISSING_SLOTS,
    PACKED,
    SEGMENTED,
    SYSTEM_STATUS_SIZE,
    WRITTEN,
    CudaJob,
    Output,
    Reals,
)
from .placement import is_incomplete, keeps_pairs, row_start, segment_count, segment_range

_LONGEST_SINGLE, _LONGEST_DOUBLE = float(np.finfo(np.float32).max), float(np.finfo(float).max)


def _padding_length(job: CudaJob) -> float:
    longest = _LONGEST_SINGLE if job.out.row_metadata.padding.width == 4 else _LONGEST_DOUBLE
    return min(longest_cutoff(job), longest)


def _pad(
    out: Output, slots: tuple[int, int, int], thread: int, threads: int, length: float
) -> None:
    """Some threads pad a range. `slots` has its beginning, the first slot to pad, and its end.

    If `length` is NaN, so become all floats of the range. The scan has left those alone.
    """
    pairs, (begin, padded, end) = out.pairs, slots
    for slot in strided(padded + thread, end, threads):
        write_integer(pairs.i, slot, 0)
        write_integer(pairs.j, slot, out.fill_value)
    for k in strided(3 * padded + thread, 3 * end, threads):
        pairs.shifts[k] = 0
    if out.row_metadata.padding.width:
        first, zero = (padded, 0.0) if length == length else (begin, length)
        for slot in strided(first + thread, end, threads):
            write_real(pairs.distances, slot, length)
            write_real(pairs.energies, slot, zero)
        for k in strided(3 * first + thread, 3 * end, threads):
            write_real(pairs.vectors, k, zero if np.uint64(k) % np.uint64(3) else length)
            write_real(pairs.forces, k, zero)


def _copy_real(target: Reals, k: int, source: Reals, source_k: int) -> None:
    if target.width:
        write_real(target, k, read_real(source, source_k))


def _copy_kept_row(job: CudaJob, group: Group, row: int, has_floats: bool) -> None:
    """In a packed list, a row that is not rebuilt may have to move."""
    out, pairs, previous = job.out, job.out.pairs, job.out.previous
    start, source, count = out.starts[row], out.sources[row], int64(out.counts[row])
    for k in strided(group.member, count, group.size):
        write_integer(pairs.i, start + k, row_atom(job.batch, row) - first_query(job.batch))
        write_integer(pairs.j, start + k, read_integer(previous.j, source + k))
        if has_floats:
            _copy_real(pairs.distances, start + k, previous.distances, source + k)
            _copy_real(pairs.energies, start + k, previous.energies, source + k)
    for k in strided(group.member, 3 * count, group.size):
        pairs.shifts[3 * start + k] = previous.shifts[3 * source + k]
        if has_floats:
            _copy_real(pairs.vectors, 3 * start + k, previous.vectors, 3 * source + k)
            _copy_real(pairs.forces, 3 * start + k, previous.forces, 3 * source + k)


def _pad_segments(job: CudaJob, length: float) -> None:
    out, systems = job.out, job.batch.systems
    system_warps = max(warp_count() // max(systems, 1), 1)
    for task in strided(warp_index(), systems * system_warps, warp_count()):
        system = task // system_warps
        begin, end = segment_range(out, system)
        padded = end if keeps_pairs(job, system) else begin + segment_count(job, system)
        thread = task % system_warps * WARP + lane()
        own_length = math.nan if is_incomplete(out, system) else length
        _pad(out, (begin, padded, end), thread, system_warps * WARP, own_length)


def finish_result(job: CudaJob, group: Group) -> None:
    """Pad, move the rows that are kept, set the floats of incomplete results to NaN, and so on."""
    out, rows, length = job.out, job.batch.rows, _padding_length(job)
    all_incomplete = out.layout != SEGMENTED and is_incomplete(out, 0)
    padding = math.nan if all_incomplete else length
    first, step, offset = group_items(group)
    if out.layout == SEGMENTED:
        _pad_segments(job, length)
    elif out.layout == MATRIX:
        for row in strided(warp_index(), rows, warp_count()):
            start, is_kept = row_start(out, row), keeps_pairs(job, row_system(job.batch, row))
            slots = start, start + (out.size if is_kept else out.counts[row]), start + out.size
            _pad(out, slots, lane(), WARP, padding)
    else:
        _pad(out, (0, out.status[WRITTEN], out.size), thread_index(), thread_count(), padding)
    if out.layout == PACKED and job.batch.rebuild.width:
        for row in strided(first + offset, rows, step):
            if keeps_pairs(job, row_system(job.batch, row)):
                _copy_kept_row(job, group, row, not all_incomplete)
    _write_row_metadata(job, all_incomplete and out.row_metadata.padding.width != 0, length)


def _write_row_metadata(job: CudaJob, all_incomplete: bool, length: float) -> None:
    batch, out, row_metadata = job.batch, job.out, job.out.row_metadata
    for row in strided(thread_index(), batch.rows + 1, thread_count()):
        start = out.size if out.layout == SEGMENTED else out.status[WRITTEN]
        if row < batch.rows:
            start = out.starts[row]
            write_integer(row_metadata.counts, row, int64(out.counts[row]))
            write_integer(row_metadata.written_counts, row, int64(out.counts[row]))
            write_integer(row_metadata.needed, row, int64(out.needed[row]))
            write_integer(row_metadata.targets, row, row_atom(batch, row))
        write_integer(row_metadata.ptr, row, start)
        write_integer(row_metadata.written_ptr, row, start)
    for system in strided(thread_index(), batch.systems + 1, thread_count()):
        write_integer(row_metadata.offsets, system, job.systems.offsets[system])
        if out.layout == SEGMENTED:
            write_integer(row_metadata.segment_ptr, system, out.bounds[system])
            write_integer(row_metadata.written_segment_ptr, system, out.bounds[system])
    for system in strided(thread_index(), batch.systems, thread_count()):
        row_metadata.intact.bytes[system] = not (
            all_incomplete or out.system_status[SYSTEM_STATUS_SIZE * system + INCOMPLETE]
        )
        if out.layout == SEGMENTED:
            count, missing = (
                segment_count(job, system),
                out.system_status[SYSTEM_STATUS_SIZE * system + MISSING_SLOTS],
            )
            write_integer(row_metadata.segment_counts, system, count)
            write_integer(row_metadata.written_segment_counts, system, count)
            write_integer(row_metadata.segments_needed, system, count + missing)
    for k in strided(
        thread_index(), batch.atoms if row_metadata.labels.width else 0, thread_count()
    ):
        write_integer(row_metadata.labels, k, int64(grouped_atom(job, k)))
    if thread_index() == 0:
        write_real(row_metadata.padding, 0, length)
