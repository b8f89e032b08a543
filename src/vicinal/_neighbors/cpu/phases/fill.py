"""The last phase: turn each row's hits into its part of the result."""

from typing import Any

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import call, helper, kernel
from ...._runtime.numba.native import Span, span_at, window
from ...._runtime.numba.simd import LANES, Lanes, splat
from ...core.geometry import distance
from ...core.methods import NAIVE
from ..access import tasks
from ..codes import pair_vector
from ..records import CpuJob, Hits, Output, SystemRecord, Worker

_ROWS_AHEAD = 12
_CODES_AHEAD = 64  # how many codes of a later row to prefetch: at most five cache lines


@helper
def _row_atom(row_atoms: Span[np.int64], row: int) -> int:
    return row_atoms[row] if row_atoms.size else row


@kernel
def count_rows(
    job: CpuJob,
    cutoff_index: int,
    row_atoms: Span[np.int64],
    counts: Span[np.int32],
    ptr: Span[np.int64],
    add: bool,
) -> int:
    """Set each row's count, or add to it, and write `ptr`. Returns the total."""
    hits, total = window(job.hits, cutoff_index * job.atom_count, job.atom_count), 0
    for row in range(counts.size):
        count = hits[_row_atom(row_atoms, row)].count + (counts[row] if add else 0)
        ptr[row], counts[row] = total, count
        total += count
    ptr[counts.size] = total
    return total


@kernel
def bind_output(
    job: CpuJob,
    cutoff_index: int,
    labels: Span[np.int64],
    row_atoms: Span[np.int64],
    starts: Span[np.int64],
    counts: Span[np.int32],
    i: Span[np.int32],
    j: Span[np.int32],
    shifts: Span[np.int32],
    vectors_kernel: int,
) -> None:
    output = job.output
    output.first_hits, output.labels, output.row_atoms = (
        cutoff_index * job.atom_count,
        labels,
        row_atoms,
    )
    output.starts, output.counts, output.i, output.j, output.shifts = starts, counts, i, j, shifts
    output.vectors_kernel = vectors_kernel


@kernel
def fill(job: CpuJob, worker: Worker) -> None:
    """Write each row, or as much of it as its slots hold."""
    output = job.output
    hits, row_atoms = window(job.hits, output.first_hits, job.atom_count), output.row_atoms
    for begin, end in tasks(job, worker):
        for row in range(begin, end):
            atom = _row_atom(row_atoms, row)
            count = min(output.counts[row], hits[atom].count)
            if count > 0:
                # The naive method's hits are in row order, so they need no prefetch.
                if job.systems[hits[atom].system].method != NAIVE:
                    _prefetch_codes(hits[_row_atom(row_atoms, min(row + _ROWS_AHEAD, end - 1))])
                _write_hits(job, atom, count, output.starts[row])


@helper
def _write_hits(job: CpuJob, atom: int, count: int, start: int) -> None:
    output = job.output
    hits = job.hits[output.first_hits + atom]
    system, codes = job.systems[hits.system], span_at(job.sites.codes, hits.address, count)
    _write_row(job, system, atom, codes, start, hits.unshifted)
    if output.vectors_kernel:
        call(output.vectors_kernel, (job, system, atom, codes, start))
    if output.pair_values_kernel:
        call(output.pair_values_kernel, (job, system, atom, codes, start))


@helper
def _prefetch_codes(hits: Hits) -> None:
    length = 4 * min(int(hits.count), _CODES_AHEAD)
    for quarter in range(5):
        simd.prefetch(hits.address + (quarter * length >> 2))


@helper
def _write_row(
    job: CpuJob,
    system: SystemRecord,
    atom: int,
    codes: Span[np.uint32],
    start: int,
    unshifted: bool,
) -> None:
    """Write `i`, `j` and the shifts of one row.

    No store goes past the row's slots, because the next ones may belong to another thread or
    segment.
    """
    count, output, labels = codes.size, job.output, job.output.labels
    i, j = window(output.i, start, count), window(output.j, start, count)
    shifts = window(output.shifts, 3 * start, 3 * count)
    images = window(job.images, 4 * system.images_begin, 4 * system.image_count)
    begin, bits, mask = system.begin, system.image_bits, (1 << system.image_bits) - 1

    wraps, unwrapped = job.wraps, system.unwrapped
    own_wrap = simd.load_quad(wraps, 4 * atom) if unwrapped else splat(0)
    if count >= LANES and not labels.size:
        k = 0  # the last vector of a row overlaps the one before
        while k < count:
            k = min(k, count - LANES)
            simd.store(i, k, splat(atom))
            simd.store(j, k, (simd.load(codes, k) >> splat(bits)) + splat(begin))
            if unshifted:
                for third in range(3):
                    simd.store(shifts, 3 * k + third * LANES, splat(0))
            elif unwrapped:
                _write_shifts(shifts, k, codes, images, mask, True, (wraps, own_wrap, j))
            else:
                _write_shifts(shifts, k, codes, images, mask, False, (wraps, own_wrap, j))
            k += LANES
        return

    own_label = labels[atom] if labels.size else atom
    for k in range(count):
        neighbor = begin + (codes[k] >> bits)
        shift = simd.load_quad(images, 4 * (codes[k] & mask))
        if unwrapped:
            shift = shift + own_wrap - simd.load_quad(wraps, 4 * neighbor)
        i[k], j[k] = own_label, labels[neighbor] if labels.size else neighbor
        simd.store_first(shifts, 3 * k, shift, 3)


@helper
def _write_shifts(
    shifts: Span[np.int32],
    k: int,
    codes: Span[np.uint32],
    images: Span[np.int32],
    mask: int,
    unwrapped: bool,
    wrapping: tuple[Span[np.int32], Lanes, Span[np.int32]],
) -> None:
    """Write eight shifts. Storing four numbers is faster; the next shift overwrites the fourth."""
    wraps, own_wrap, j = wrapping
    for lane in range(LANES):
        shift = simd.load_quad(images, 4 * (codes[k + lane] & mask))
        if unwrapped:
            shift = shift + own_wrap - simd.load_quad(wraps, 4 * j[k + lane])
        if lane < LANES - 1:
            simd.store_first(shifts, 3 * (k + lane), shift, 4)
        else:
            simd.store_first(shifts, 3 * (k + lane), shift, 3)


@kernel
def _bind_vectors(
    job: CpuJob,
    vectors32: Span[np.float32],
    distances32: Span[np.float32],
    vectors64: Span[np.float64],
    distances64: Span[np.float64],
) -> None:
    output = job.output
    output.vectors32, output.distances32 = vectors32, distances32
    output.vectors64, output.distances64 = vectors64, distances64


def bind_vectors(job: int, vectors: np.ndarray | None, distances: np.ndarray | None) -> int:
    """Set where a job's vectors and distances go. Returns `vectors_kernel` for `bind_output`."""
    either = distances if vectors is None else vectors
    if either is None:
        return 0
    if either.itemsize == 4:
        _bind_vectors.run(job, vectors, distances, None, None)
    else:
        _bind_vectors.run(job, None, None, vectors, distances)
    return write_vectors.address


@helper
def _write_vectors(
    job: CpuJob,
    system: SystemRecord,
    atom: int,
    codes: Span[np.uint32],
    start: int,
    vectors: Span[np.floating],
    distances: Span[np.floating],
) -> None:
    for k in range(codes.size):
        vector, slot = pair_vector(job, system, atom, codes[k]), start + k
        if vectors.size:
            vectors[3 * slot], vectors[3 * slot + 1], vectors[3 * slot + 2] = vector
        if distances.size:
            distances[slot] = distance(vector)


@kernel
def write_vectors(
    job: CpuJob, system: SystemRecord, atom: int, codes: Span[np.uint32], start: int
) -> int:
    """Write a row's vectors and distances: those of the exact test, rounded once for float32."""
    output = job.output
    if job.positions32.size:
        _write_vectors(job, system, atom, codes, start, output.vectors32, output.distances32)
    else:
        _write_vectors(job, system, atom, codes, start, output.vectors64, output.distances64)
    return 0


@kernel
def bind_padding(
    job: CpuJob, begins: Span[np.int64], ends: Span[np.int64], index: int, length: float
) -> None:
    output = job.output
    output.padding_begins, output.padding_ends = begins, ends
    output.padding_index, output.padding_length = index, length


@helper
def _repeat(values: Span[Any], begin: int, end: int, value: float) -> None:
    if values.size:
        for k in range(begin, end):
            values[k] = value


@helper
def _pad_vectors(
    vectors: Span[np.floating], distances: Span[np.floating], begin: int, end: int, length: float
) -> None:
    _repeat(distances, begin, end, length)
    if vectors.size:
        for slot in range(begin, end):
            vectors[3 * slot], vectors[3 * slot + 1], vectors[3 * slot + 2] = length, 0.0, 0.0


@helper
def pad_slots(output: Output, begin: int, end: int, index: int, length: float) -> None:
    _repeat(output.i, begin, end, index)
    _repeat(output.j, begin, end, index)
    _repeat(output.shifts, 3 * begin, 3 * end, 0)
    if output.vectors_kernel:
        _pad_vectors(output.vectors32, output.distances32, begin, end, length)
        _pad_vectors(output.vectors64, output.distances64, begin, end, length)
    if output.pair_values_kernel:
        _pad_vectors(output.forces32, output.energies32, begin, end, 0.0)
        _pad_vectors(output.forces64, output.energies64, begin, end, 0.0)


@kernel
def pad(job: CpuJob, worker: Worker) -> None:
    output = job.output
    for first, last in tasks(job, worker):
        for item in range(first, last):
            begin, end = output.padding_begins[item], output.padding_ends[item]
            pad_slots(output, begin, end, output.padding_index, output.padding_length)
