"""The last phase: turn the codes that a scan wrote into a result."""

import math

import numpy as np

from ...._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    float_of,
    int32,
    int64,
    lane,
    sync_warp,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ...core.geometry import Vector, displacement, distance
from ..access import (
    is_rebuilt,
    matrix,
    read_real,
    read_vector,
    row_atom,
    row_system,
    write_integer,
    write_real,
    write_vector,
)
from ..codes import Codec, codec_of, decode, given_shift, precedes
from ..records import (
    CELL,
    FIRST_INCOMPLETE,
    INCOMPLETE,
    LARGEST_CUTOFF,
    MATRIX,
    MISSING_SLOTS,
    PACKED,
    SEGMENTED,
    SYSTEM_STATUS_SIZE,
    WRITTEN,
    CudaJob,
    Output,
    Pairs,
)
from .placement import keeps_pairs, segment_count, segment_range
from .row_filter import first_row, row_start

_LONGEST_SINGLE, _LONGEST_DOUBLE = float(np.finfo(np.float32).max), float(np.finfo(float).max)


def copy_repeated_targets(job: CudaJob) -> None:
    """Copy a target's codes from its first row, which has at least as many slots as the others."""
    batch, out = job.batch, job.out
    for row in range(warp_index(), batch.rows, warp_count()):
        first = first_row(batch, row_atom(batch, row))
        if first != row and is_rebuilt(batch, row_system(batch, row)):
            for k in range(lane(), out.counts[row], WARP):
                out.pairs.j[row_start(out, row) + k] = out.pairs.j[row_start(out, first) + k]


def _exchange(codec: Codec, codes: Pointer[np.int32], start: int, count: int, mask: int) -> None:
    for k in range(lane(), count, WARP):
        if k < k ^ mask < count:
            low, high = int64(codes[start + k]), int64(codes[start + (k ^ mask)])
            if precedes(codec, high, low):
                codes[start + k], codes[start + (k ^ mask)] = high, low
    sync_warp()


def sort_rows(job: CudaJob) -> None:
    """A warp sorts a row with a bitonic network. All exchanges go one way, so any length works."""
    batch, out = job.batch, job.out
    for row in range(warp_index(), batch.rows, warp_count()):
        system, start = row_system(batch, row), row_start(out, row)
        codec = codec_of(job.systems, job.lookup, system)
        count, run = int64(out.counts[row]) if is_rebuilt(batch, system) else 0, 1
        while run < count:
            mask, step = 2 * run - 1, run
            while step:
                _exchange(codec, out.pairs.j, start, count, mask)
                mask = step = step >> 1
            run *= 2


def _write_slot(out: Output, slot: int, i: int, j: int, shift: Vector) -> None:
    if out.layout != MATRIX:
        out.pairs.i[slot] = i
    out.pairs.j[slot] = j
    for k in range(3):
        out.pairs.shifts[3 * slot + k] = int32(shift[k])


def _write_measures(pairs: Pairs, slot: int, vector: Vector, length: float) -> None:
    write_vector(pairs.vectors, slot, vector)
    write_real(pairs.distances, slot, length)


def _write_values(pairs: Pairs, slot: int, value: float) -> None:
    write_real(pairs.energies, slot, value)
    write_vector(pairs.forces, slot, (value, value, value))


def _padding_length(job: CudaJob) -> float:
    out = job.out
    length = read_real(out.cutoff, 0) if out.cutoff.width else float_of(job.status[LARGEST_CUTOFF])
    longest = _LONGEST_SINGLE if out.row_metadata.padding.width == 4 else _LONGEST_DOUBLE
    return min(length, longest) if length > 0.0 else 1.0


def _pad(out: Output, slot: int, length: float) -> None:
    _write_slot(out, slot, 0, out.fill_value, (0.0, 0.0, 0.0))
    _write_measures(out.pairs, slot, (length, 0.0, 0.0), length)
    _write_values(out.pairs, slot, 0.0)


def _copy_previous(out: Output, slot: int, atom: int, source: int) -> None:
    previous, k = out.previous, 3 * source
    shift = float(previous.shifts[k]), float(previous.shifts[k + 1]), float(previous.shifts[k + 2])
    _write_slot(out, slot, atom, int64(previous.j[source]), shift)
    vector = read_vector(previous.vectors, source) if previous.vectors.width else (0.0, 0.0, 0.0)
    length = read_real(previous.distances, source) if previous.distances.width else 0.0
    _write_measures(out.pairs, slot, vector, length)
    if previous.energies.width:
        write_real(out.pairs.energies, slot, read_real(previous.energies, source))
        write_vector(out.pairs.forces, slot, read_vector(previous.forces, source))


def fill_rows(job: CudaJob) -> None:
    """A warp decodes a row, or copies it if it was not rebuilt. It also pads a matrix's row."""
    batch, out, pairs = job.batch, job.out, job.out.pairs
    for row in range(warp_index(), batch.rows, warp_count()):
        atom, system, start = row_atom(batch, row), row_system(batch, row), row_start(out, row)
        end, codec = start + out.counts[row], codec_of(job.systems, job.lookup, system)
        if keeps_pairs(job, system):
            if out.layout == PACKED:
                for slot in range(start + lane(), end, WARP):
                    _copy_previous(out, slot, atom, out.sources[row] + slot - start)
            continue
        for slot in range(start + lane(), end, WARP):
            neighbor, image = decode(codec, int64(pairs.j[slot]))
            shift = given_shift(codec, atom, neighbor, image)
            _write_slot(out, slot, atom, neighbor, shift)
            if out.row_metadata.padding.width:
                origin, point = (
                    read_vector(batch.positions, atom),
                    read_vector(batch.positions, neighbor),
                )
                vector = displacement(origin, point, shift, matrix(job.systems, system, CELL))
                _write_measures(pairs, slot, vector, distance(vector))
        if out.layout == MATRIX:
            for slot in range(end + lane(), start + out.size, WARP):
                _pad(out, slot, _padding_length(job))


def _pad_range(out: Output, slots: tuple[int, int, int], step: int, length: float) -> None:
    """Pad this thread's slots. `slots` has its first slot, the first to pad, and the end.

    If `length` is NaN, the floats of the pairs before the padding also become NaN.
    """
    begin, padded, end = slots
    if length == length and begin < padded:
        begin += (padded - begin + step - 1) // step * step
    for slot in range(begin, end, step):
        if slot >= padded:
            _pad(out, slot, length)
        if length != length:
            _write_measures(out.pairs, slot, (length, length, length), length)
            _write_values(out.pairs, slot, length)


def finish_result(job: CudaJob) -> None:
    """Pad a list, set the floats of incomplete results to NaN, and write the row metadata."""
    out, systems, length = job.out, job.batch.systems, _padding_length(job)
    has_floats = out.row_metadata.padding.width != 0
    all_incomplete = has_floats and out.layout != SEGMENTED and out.status[FIRST_INCOMPLETE] != 0
    if out.layout == SEGMENTED:
        system_warps = max(warp_count() // max(systems, 1), 1)
        for task in range(warp_index(), systems * system_warps, warp_count()):
            system = task // system_warps
            begin, end = segment_range(out, system)
            padded = end if keeps_pairs(job, system) else begin + segment_count(job, system)
            incomplete = (
                has_floats and out.system_status[SYSTEM_STATUS_SIZE * system + INCOMPLETE] != 0
            )
            slots = begin + task % system_warps * WARP + lane(), padded, end
            _pad_range(out, slots, system_warps * WARP, math.nan if incomplete else length)
    else:
        end = out.size * job.batch.rows if out.layout == MATRIX else out.size
        slots = thread_index(), end if out.layout == MATRIX else out.status[WRITTEN], end
        _pad_range(out, slots, thread_count(), math.nan if all_incomplete else length)
    _write_row_metadata(job, all_incomplete, length)


def _write_row_metadata(job: CudaJob, all_incomplete: bool, length: float) -> None:
    batch, out, row_metadata = job.batch, job.out, job.out.row_metadata
    for row in range(thread_index(), batch.rows + 1, thread_count()):
        start = out.size if out.layout == SEGMENTED else out.status[WRITTEN]
        if row < batch.rows:
            start = out.starts[row]
            write_integer(row_metadata.counts, row, int64(out.counts[row]))
            write_integer(row_metadata.written_counts, row, int64(out.counts[row]))
            write_integer(row_metadata.needed, row, int64(out.needed[row]))
            write_integer(row_metadata.targets, row, row_atom(batch, row))
        write_integer(row_metadata.ptr, row, start)
        write_integer(row_metadata.written_ptr, row, start)
    for system in range(thread_index(), batch.systems + 1, thread_count()):
        write_integer(row_metadata.offsets, system, job.systems.offsets[system])
        if out.layout == SEGMENTED:
            write_integer(row_metadata.segment_ptr, system, out.bounds[system])
            write_integer(row_metadata.written_segment_ptr, system, out.bounds[system])
    for system in range(thread_index(), batch.systems, thread_count()):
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
    for k in range(thread_index(), batch.atoms if row_metadata.labels.width else 0, thread_count()):
        write_integer(row_metadata.labels, k, int64(job.lookup.labels[k]))
    if thread_index() == 0:
        write_real(row_metadata.padding, 0, length)
