"""The job that the map and its transpose share: its checked rows, and their chunks.

The transpose adds to the atoms at both ends of each pair. So that no sum depends on the threads,
the rows are cut into chunks by their pairs alone.
"""

from typing import Any

import numpy as np

from ...._runtime.numba import triples
from ...._runtime.numba.compiler import fetch_add, helper, kernel
from ...._runtime.numba.native import Span, struct, window
from ...._runtime.numba.ranges import ranges
from ...._runtime.numba.triples import Triple, product_or_zero, splat

FAULTY = -1  # in place of an atom's system
MAX_CHUNKS = 256
_LEAST_CHUNK_PAIRS = 8192
PAIRS_PER_PARTIAL_SUM = 4  # with fewer, clearing and adding the sums would outweigh the threads
# `MapJob.chunks` has these fields for each chunk. Its sums for atoms come before those for cells.
ROW_END, LOW_ATOM, HIGH_ATOM, LOW_CELL, HIGH_CELL, FIRST_SUM, CHUNK_SIZE = range(7)


@struct
class MapJob:
    """Of two spans that differ only in their dtype, at least one is empty.

    Kernels fill in the spans, which Python would take ten times as long to do.
    """

    neighbors32: Span[np.int32]
    neighbors64: Span[np.int64]
    shifts: Span[np.int32]
    counts: Span[np.int32]
    ptr: Span[np.int64]
    targets: Span[np.int64]
    intact: Span[np.bool_]
    slots: int
    width: int
    atoms: int
    cell_count: int

    atom_systems: Span[np.int64]
    system_ranges: Span[np.int64]  # each system's lowest atom, and one past its highest
    chunks: Span[np.int64]
    chunk_count: int
    sum_count: int
    packed_end: int  # where the padding begins if the rows leave no gap, and else 0
    counters: Span[np.int64]  # the next task, and how many indices were out of range

    # One frame. The map reads the positions and the cells, and the transpose writes the totals.
    is_single: bool  # whether the spans of float32 are used
    vectors32: Span[np.float32]
    vectors64: Span[np.float64]
    positions32: Span[np.float32]
    positions64: Span[np.float64]
    cells: Span[np.float64]
    weights32: Span[np.float32]
    weights64: Span[np.float64]
    distances32: Span[np.float32]
    distances64: Span[np.float64]
    sums: Span[np.float64]
    atom_totals32: Span[np.float32]
    atom_totals64: Span[np.float64]
    cell_totals32: Span[np.float32]
    cell_totals64: Span[np.float64]


@helper
def _label_atoms(job: MapJob, offsets: Span[np.int64], labels: Span[np.int64]) -> None:
    """After a fault the offsets and labels may hold anything. An atom they miss stays faulty."""
    atom_systems, atoms = job.atom_systems, job.atoms
    for atom in range(atoms):
        atom_systems[atom] = FAULTY
    for system in range(job.intact.size):
        begin = max(offsets[system], 0) if offsets.size else 0
        end = min(offsets[system + 1], atoms) if offsets.size else atoms
        low, high = atoms, 0
        for k in range(begin, end if job.intact[system] else begin):
            atom = labels[k] if labels.size else k
            if 0 <= atom < atoms:
                atom_systems[atom], low, high = system, min(low, atom), max(high, atom + 1)
        job.system_ranges[2 * system], job.system_ranges[2 * system + 1] = low, high


@helper
def row_at(job: MapJob, row: int) -> tuple[int, int, int, int]:
    """Its first slot, the end of its pairs, its atom and its system. A bad row has no pairs."""
    count = job.counts[row]
    begin = job.ptr[row] if job.ptr.size else row * job.width
    atom = job.targets[row] if job.targets.size else row
    if count > 0 and 0 <= begin <= job.slots - count and 0 <= atom < job.atoms:
        return begin, begin + count, atom, job.atom_systems[atom]
    if count:
        flag_bad_index(job)
    return 0, 0, 0, FAULTY


@helper
def flag_bad_index(job: MapJob) -> None:
    fetch_add(job.counters, 1, 1)


@ranges
def claimed_tasks(job: MapJob, count: int, _last: tuple[int, int]) -> tuple[int, int]:
    """Iterate over the tasks that this thread claims, as `(index, index + 1)`."""
    index = fetch_add(job.counters, 0, 1)
    return index, min(index + 1, max(index, count))


@helper
def cell_index(job: MapJob, system: int) -> int:
    return system if job.cell_count > 1 else 0


@helper
def _cut_into_chunks(job: MapJob) -> None:
    pairs, widest, rows, bounds = 0, 0, job.counts.size, job.system_ranges
    for row in range(rows):
        pairs += job.counts[row]
    for system in range(job.intact.size):
        widest = max(widest, bounds[2 * system + 1] - bounds[2 * system])
    least, parts = max(_LEAST_CHUNK_PAIRS, PAIRS_PER_PARTIAL_SUM * widest), 1
    while parts < MAX_CHUNKS and 2 * parts * least <= pairs:
        parts *= 2  # a power of two divides evenly among most numbers of threads

    share, row, job.chunk_count, job.sum_count = max(pairs, 0) // parts + 1, 0, 0, 0
    packed_end = 0
    while row < rows:
        low, high, low_cell, high_cell = job.atoms, 0, job.cell_count, 0
        taken, last_system, is_last = 0, FAULTY, job.chunk_count == MAX_CHUNKS - 1
        # If the systems interleave, a chunk reaches many atoms, and must be longer to pay for them.
        while row < rows and (
            is_last or taken < max(share, high - low, 3 * (high_cell - low_cell))
        ):
            begin, end, _, system = row_at(job, row)
            taken, row = taken + end - begin, row + 1
            packed_end = end if begin == packed_end else packed_end
            if system != last_system and system != FAULTY:
                last_system, cell = system, cell_index(job, system)
                low, high = min(low, bounds[2 * system]), max(high, bounds[2 * system + 1])
                low_cell, high_cell = min(low_cell, cell), max(high_cell, cell + 1)
        high, high_cell = max(low, high), max(low_cell, min(high_cell, job.cell_count))
        chunk = chunk_at(job, job.chunk_count)
        chunk[ROW_END], chunk[LOW_ATOM], chunk[HIGH_ATOM] = row, low, high
        chunk[LOW_CELL], chunk[HIGH_CELL], chunk[FIRST_SUM] = low_cell, high_cell, job.sum_count
        job.chunk_count += 1
        job.sum_count += high - low + 3 * (high_cell - low_cell)
    job.packed_end = packed_end if packed_end == pairs else 0


@helper
def chunk_at(job: MapJob, index: int) -> Span[np.int64]:
    fields: Span[np.int64] = window(job.chunks, CHUNK_SIZE * index, CHUNK_SIZE)
    return fields


@helper
def chunk_rows(job: MapJob, index: int) -> tuple[int, int]:
    return chunk_at(job, index - 1)[ROW_END] if index else 0, chunk_at(job, index)[ROW_END]


@kernel
def prepare(
    job: MapJob,
    neighbors32: Span[np.int32],
    neighbors64: Span[np.int64],
    shifts: Span[np.int32],
    counts: Span[np.int32],
    ptr: Span[np.int64],
    targets: Span[np.int64],
    offsets: Span[np.int64],
    labels: Span[np.int64],
    intact: Span[np.bool_],
    counters: Span[np.int64],
    scratch: Span[np.int64],
) -> None:
    job.neighbors32, job.neighbors64, job.shifts = neighbors32, neighbors64, shifts
    job.counts, job.ptr, job.targets, job.intact = counts, ptr, targets, intact
    job.counters, job.atom_systems = counters, window(scratch, 0, job.atoms)
    job.system_ranges = window(scratch, job.atoms, 2 * intact.size)
    job.chunks = window(scratch, job.atoms + 2 * intact.size, CHUNK_SIZE * MAX_CHUNKS)
    _label_atoms(job, offsets, labels)
    _cut_into_chunks(job)


@helper
def cell_of(cells: Span[np.float64], system: int) -> tuple[Triple, Triple, Triple]:
    if not cells.size:
        return splat(0.0), splat(0.0), splat(0.0)
    k = 9 * system if cells.size > 9 else 0
    return triples.load(cells, k), triples.load(cells, k + 3), triples.load(cells, k + 6)


@helper
def image_offset(shift: Triple, cell: tuple[Triple, Triple, Triple]) -> Triple:
    """`shift @ cell`, where the row of an open axis may hold anything."""
    a, b, c = triples.components(shift)
    return (product_or_zero(a, cell[0]) + product_or_zero(b, cell[1])) + product_or_zero(c, cell[2])


@helper
def fill_range(values: Any, begin: int, end: int, value: float) -> None:
    for k in range(begin, end):
        values[k] = value
