"""The last phase: turn each row's hits into its part of the result."""

from typing import Any

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import call, helper, kernel
from ...._runtime.numba.native import Span, span_at, window
from ...._runtime.numba.simd import LANES, splat
from ...core.methods import NAIVE
from ...core.verlet_criterion import put_vector
from ..access import tasks
from ..codes import decode, eight_shifts, shift_tables
from ..records import CpuJob, Hits, Output, SystemRecord, Worker

RowPairs = tuple[int, Span[np.uint32], int]  # a row's atom, the codes of its hits, its first slot
_ROWS_AHEAD, _SLOTS_AHEAD, _LINE_BYTES = 12, 96, 64
_CODES_AHEAD = 64  # how many codes of a later row to prefetch: at most five cache lines


@helper
def _row_atom(row_atoms: Span[np.int64], row: int) -> int:
    return row_atoms[row] if row_atoms.size else row


@helper
def _label(output: Output, atom: int) -> int:
    return output.labels[atom] if output.labels.size else output.first_atom + atom


@helper
def _row_label(output: Output, atom: int) -> int:
    """What `i` holds: the caller's number for the atom, or for the query."""
    label = _label(output, atom)
    return label if label < output.first_query else label - output.first_query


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
    wide_i: Span[np.int64],
    wide_j: Span[np.int64],
    shifts: Span[np.int32],
    measures: bool,
) -> None:
    output = job.output
    output.first_hits, output.measures = cutoff_index * job.atom_count, measures
    output.labels, output.row_atoms, output.starts, output.counts = (
        labels,
        row_atoms,
        starts,
        counts,
    )
    output.i, output.j, output.wide_i, output.wide_j, output.shifts = i, j, wide_i, wide_j, shifts


def by_width(i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray | None, ...]:
    """The four arguments of `bind_output` that stand for these two arrays."""
    return (i, j, None, None) if j.itemsize == 4 else (None, None, i, j)


@helper
def _no_measures(_first: Any, _second: Any, _third: Any, _fourth: Any) -> bool:
    return False


@kernel
def fill(job: CpuJob, worker: Worker) -> None:
    write_rows(job, worker, False, _no_measures, _no_measures, _no_measures)


@helper
def write_rows(
    job: CpuJob, worker: Worker, arrays: Any, begin_row: Any, measure_eight: Any, measure_one: Any
) -> None:
    """Write each row, or as much of it as its slots hold.

    The last four arguments add the vectors and distances, as in `measures.py`.
    """
    output = job.output
    hits, row_atoms = window(job.hits, output.first_hits, job.atom_count), output.row_atoms
    for begin, end in tasks(job, worker):
        for row in range(begin, end):
            atom = _row_atom(row_atoms, row)
            own, start = hits[atom], output.starts[row]
            count = min(output.counts[row], own.count)
            if count > 0:
                system = job.systems[own.system]
                codes = span_at(job.sites.codes, own.address, count)
                # The naive method's hits are in row order, so they need no prefetch.
                if system.method != NAIVE:
                    _prefetch_codes(hits[_row_atom(row_atoms, min(row + _ROWS_AHEAD, end - 1))])
                measures = begin_row(arrays, system, atom, start)
                pairs = atom, codes, start
                if count < LANES or output.scattered:
                    _write_by_one(job, system, pairs, measures, measure_one)
                elif system.unwrapped and not own.unshifted:  # a loop of its own is a tenth faster
                    _write_by_eight(job, system, pairs, False, True, measures, measure_eight)
                else:
                    _write_by_eight(
                        job, system, pairs, own.unshifted, False, measures, measure_eight
                    )
                if output.pair_values_kernel:
                    call(output.pair_values_kernel, (job, system, atom, codes, start))


@helper
def _prefetch_codes(hits: Hits) -> None:
    length = 4 * min(hits.count, _CODES_AHEAD)
    for quarter in range(5):
        simd.prefetch(hits.address + (quarter * length >> 2))


@helper
def prefetch_slots(values: Span[Any], slot: int, slot_bytes: int) -> None:
    """Fetch the memory of eight later slots. In a large result they are in no cache."""
    for offset in range(0, LANES * slot_bytes, _LINE_BYTES):
        simd.prefetch(values.address + (slot + _SLOTS_AHEAD) * slot_bytes + offset)


@helper
def _write_by_eight(
    job: CpuJob,
    system: SystemRecord,
    pairs: RowPairs,
    unshifted: bool,
    unwrapped: bool,
    measures: Any,
    measure: Any,
) -> None:
    """No store passes the row's slots, since the next may belong to another thread or segment."""
    atom, codes, start = pairs
    count, output = codes.size, job.output
    i, j, shifts = output.i, output.j, window(output.shifts, 3 * start, 3 * count)
    tables, bits = shift_tables(job, system, atom, unwrapped), system.image_bits
    own_label, first_label, k = _row_label(output, atom), _label(output, system.begin), 0
    while k < count:
        k = min(k, count - LANES)  # the last eight overlap those before
        slot, neighbors, cells = start + k, (k, bits, -1), simd.repeat_quad(splat(0))
        if not unshifted:
            cells = eight_shifts(tables, codes, k, unwrapped)
        measure(measures, codes, neighbors, cells)
        found = (simd.load(codes, k) >> splat(bits)) + splat(first_label)
        if j.size:
            simd.store(i, slot, splat(own_label))
            simd.store(j, slot, found)
        else:
            simd.store(output.wide_i, slot, splat(own_label))
            simd.store(output.wide_j, slot, found)
        simd.store_triples(shifts, 3 * k, cells)
        prefetch_slots(shifts, k, 12)
        k += LANES


@helper
def _write_by_one(
    job: CpuJob,
    system: SystemRecord,
    pairs: RowPairs,
    measures: Any,
    measure: Any,
) -> None:
    (atom, codes, start), output = pairs, job.output
    own_label = _row_label(output, atom)
    for k in range(codes.size):
        slot, (neighbor, shift) = start + k, decode(job, system, atom, codes[k])
        label = _label(output, neighbor)
        if output.j.size:
            output.i[slot], output.j[slot] = own_label, label
        else:
            output.wide_i[slot], output.wide_j[slot] = own_label, label
        put_vector(output.shifts, 3 * slot, shift)
        measure(measures, k, neighbor, shift)
