"""The last phase: turn the codes that a scan left into a result."""

import math

import numpy as np

from ..._runtime.cuda.intrinsics import (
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
from ..geometry import Vector, displacement, distance
from .access import (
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
from .codes import Frame, decode, frame_of, given_shift, precedes
from .placement import is_kept, segment_count, segment_range
from .records import (
    BROKEN,
    CELL,
    FIRST_BROKEN,
    LARGEST_CUTOFF,
    MARKS,
    MATRIX,
    PACKED,
    SEGMENTED,
    SHORT_BY,
    WRITTEN,
    Job,
    Output,
    Pairs,
)
from .rows import first_row, row_start

_LONGEST_SINGLE, _LONGEST_DOUBLE = float(np.finfo(np.float32).max), float(np.finfo(float).max)


def copy_repeats(job: Job) -> None:
    """A target's first row has at least as much room as its later ones."""
    batch, out = job.batch, job.out
    for row in range(warp_index(), batch.rows, warp_count()):
        first = first_row(batch, row_atom(batch, row))
        if first != row and is_rebuilt(batch, row_system(batch, row)):
            for k in range(lane(), out.counts[row], WARP):
                out.pairs.j[row_start(out, row) + k] = out.pairs.j[row_start(out, first) + k]


def _exchange(frame: Frame, codes: Pointer[np.int32], start: int, count: int, mask: int) -> None:
    for k in range(lane(), count, WARP):
        if k < k ^ mask < count:
            low, high = int64(codes[start + k]), int64(codes[start + (k ^ mask)])
            if precedes(frame, high, low):
                codes[start + k], codes[start + (k ^ mask)] = high, low
    sync_warp()


def sort_rows(job: Job) -> None:
    """A bitonic network whose exchanges all go one way, so that a row may have any length."""
    batch, out = job.batch, job.out
    for row in range(warp_index(), batch.rows, warp_count()):
        system, start = row_system(batch, row), row_start(out, row)
        frame = frame_of(job.systems, job.lookup, system)
        count, run = int64(out.counts[row]) if is_rebuilt(batch, system) else 0, 1
        while run < count:
            mask, step = 2 * run - 1, run
            while step:
                _exchange(frame, out.pairs.j, start, count, mask)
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


def _padding_length(job: Job) -> float:
    out = job.out
    length = read_real(out.cutoff, 0) if out.cutoff.width else float_of(job.status[LARGEST_CUTOFF])
    longest = _LONGEST_SINGLE if out.books.padding.width == 4 else _LONGEST_DOUBLE
    return min(length, longest) if length > 0.0 else 1.0


def _pad(out: Output, slot: int, length: float) -> None:
    _write_slot(out, slot, 0, out.fill_value, (0.0, 0.0, 0.0))
    _write_measures(out.pairs, slot, (length, 0.0, 0.0), length)
    _write_values(out.pairs, slot, 0.0)


def _restore(out: Output, slot: int, atom: int, source: int) -> None:
    kept, k = out.kept, 3 * source
    shift = float(kept.shifts[k]), float(kept.shifts[k + 1]), float(kept.shifts[k + 2])
    _write_slot(out, slot, atom, int64(kept.j[source]), shift)
    vector = read_vector(kept.vectors, source) if kept.vectors.width else (0.0, 0.0, 0.0)
    length = read_real(kept.distances, source) if kept.distances.width else 0.0
    _write_measures(out.pairs, slot, vector, length)
    if kept.energies.width:
        write_real(out.pairs.energies, slot, read_real(kept.energies, source))
        write_vector(out.pairs.forces, slot, read_vector(kept.forces, source))


def fill_rows(job: Job) -> None:
    batch, out, pairs = job.batch, job.out, job.out.pairs
    for row in range(warp_index(), batch.rows, warp_count()):
        atom, system, start = row_atom(batch, row), row_system(batch, row), row_start(out, row)
        end, frame = start + out.counts[row], frame_of(job.systems, job.lookup, system)
        if is_kept(job, system):
            if out.layout == PACKED:
                for slot in range(start + lane(), end, WARP):
                    _restore(out, slot, atom, out.sources[row] + slot - start)
            continue
        for slot in range(start + lane(), end, WARP):
            neighbor, image = decode(frame, int64(pairs.j[slot]))
            shift = given_shift(frame, atom, neighbor, image)
            _write_slot(out, slot, atom, neighbor, shift)
            if out.books.padding.width:
                origin, point = (
                    read_vector(batch.positions, atom),
                    read_vector(batch.positions, neighbor),
                )
                vector = displacement(origin, point, shift, matrix(job.systems, system, CELL))
                _write_measures(pairs, slot, vector, distance(vector))
                _write_values(pairs, slot, math.nan)  # until the pair function has returned
        if out.layout == MATRIX:
            for slot in range(end + lane(), start + out.size, WARP):
                _pad(out, slot, _padding_length(job))


def _finish_range(out: Output, slots: tuple[int, int, int], step: int, length: float) -> None:
    """From `begin`, the first slot that is this thread's, to `end`: pad those from `padded` on.

    A NaN for `length` also spoils the floats before that.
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


def finish(job: Job) -> None:
    """Pad a list, spoil what is incomplete, and write the books."""
    out, systems, length = job.out, job.batch.systems, _padding_length(job)
    has_floats = out.books.padding.width != 0
    spoils_all = has_floats and out.layout != SEGMENTED and out.status[FIRST_BROKEN] != 0
    if out.layout == SEGMENTED:
        shares = max(warp_count() // max(systems, 1), 1)
        for task in range(warp_index(), systems * shares, warp_count()):
            system = task // shares
            begin, end = segment_range(out, system)
            padded = end if is_kept(job, system) else begin + segment_count(job, system)
            spoiled = has_floats and out.marks[MARKS * system + BROKEN] != 0
            slots = begin + task % shares * WARP + lane(), padded, end
            _finish_range(out, slots, shares * WARP, math.nan if spoiled else length)
    else:
        end = out.size * job.batch.rows if out.layout == MATRIX else out.size
        slots = thread_index(), end if out.layout == MATRIX else out.status[WRITTEN], end
        _finish_range(out, slots, thread_count(), math.nan if spoils_all else length)
    _write_books(job, spoils_all, length)


def _write_books(job: Job, spoils_all: bool, length: float) -> None:
    batch, out, books = job.batch, job.out, job.out.books
    for row in range(thread_index(), batch.rows + 1, thread_count()):
        start = out.size if out.layout == SEGMENTED else out.status[WRITTEN]
        if row < batch.rows:
            start = out.starts[row]
            write_integer(books.counts, row, int64(out.counts[row]))
            write_integer(books.written_counts, row, int64(out.counts[row]))
            write_integer(books.needed, row, int64(out.needed[row]))
            write_integer(books.targets, row, row_atom(batch, row))
        write_integer(books.ptr, row, start)
        write_integer(books.written_ptr, row, start)
    for system in range(thread_index(), batch.systems + 1, thread_count()):
        write_integer(books.offsets, system, job.systems.offsets[system])
        if out.layout == SEGMENTED:
            write_integer(books.segment_ptr, system, out.bounds[system])
            write_integer(books.written_segment_ptr, system, out.bounds[system])
    for system in range(thread_index(), batch.systems, thread_count()):
        books.intact.bytes[system] = not (spoils_all or out.marks[MARKS * system + BROKEN])
        if out.layout == SEGMENTED:
            count, short = segment_count(job, system), out.marks[MARKS * system + SHORT_BY]
            write_integer(books.segment_counts, system, count)
            write_integer(books.written_segment_counts, system, count)
            write_integer(books.segments_needed, system, count + short)
    for k in range(thread_index(), batch.atoms if books.labels.width else 0, thread_count()):
        write_integer(books.labels, k, int64(job.lookup.labels[k]))
    if thread_index() == 0:
        write_real(books.padding, 0, length)
