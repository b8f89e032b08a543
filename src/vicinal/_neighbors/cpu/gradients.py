"""The map from positions and cells to the vectors of given pairs, and its transpose.

The transpose adds to the atoms at both ends of each pair. So that no sum depends on the threads,
the rows are cut into chunks by their pairs alone. Each chunk has its own partial sums for the atoms
and cells that it can reach, and these are added in the order of the chunks.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.host import FLOAT64
from ..._runtime import floats, pool
from ..._runtime.numba import quads, triples
from ..._runtime.numba.compiler import Kernel, fetch_add, helper, kernel
from ..._runtime.numba.native import Span, address_of, struct, window
from ..._runtime.numba.quads import QUAD
from ..._runtime.numba.ranges import ranges
from ..._runtime.numba.triples import Triple, product_or_zero, splat
from ..._runtime.threads import NativeWork, get_num_threads, share_work
from ...errors import InputError
from ..results.pair_rows import CHANGED_INDICES, MapSizes, PairRows, checked_sizes

_FAULTY = -1  # in place of an atom's system
_MAX_CHUNKS = 256
_LEAST_CHUNK_PAIRS = 8192
_PAIRS_PER_PARTIAL_SUM = 4  # with fewer, clearing and adding the sums would outweigh the threads
_ATOMS_PER_TASK = 1024
_ITEMS_PER_THREAD = 20_000  # pairs, which take about as long as waking a thread
# `_Job.chunks` has these fields for each chunk. Its sums for atoms come before those for cells.
_ROW_END, _LOW_ATOM, _HIGH_ATOM, _LOW_CELL, _HIGH_CELL, _FIRST_SUM, _CHUNK_SIZE = range(7)


@struct
class _Job:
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
def _label_atoms(job: _Job, offsets: Span[np.int64], labels: Span[np.int64]) -> None:
    """After a fault the offsets and labels may hold anything. An atom they miss stays faulty."""
    atom_systems, atoms = job.atom_systems, job.atoms
    for atom in range(atoms):
        atom_systems[atom] = _FAULTY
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
def _row(job: _Job, row: int) -> tuple[int, int, int, int]:
    """Its first slot, the end of its pairs, its atom and its system. A bad row has no pairs."""
    count = job.counts[row]
    begin = job.ptr[row] if job.ptr.size else row * job.width
    atom = job.targets[row] if job.targets.size else row
    if count > 0 and 0 <= begin <= job.slots - count and 0 <= atom < job.atoms:
        return begin, begin + count, atom, job.atom_systems[atom]
    if count:
        _flag_bad_index(job)
    return 0, 0, 0, _FAULTY


@helper
def _flag_bad_index(job: _Job) -> None:
    fetch_add(job.counters, 1, 1)


@ranges
def _tasks(job: _Job, count: int, _last: tuple[int, int]) -> tuple[int, int]:
    """Iterate over the tasks that this thread claims, as `(index, index + 1)`."""
    index = fetch_add(job.counters, 0, 1)
    return index, min(index + 1, max(index, count))


@helper
def _cell_index(job: _Job, system: int) -> int:
    return system if job.cell_count > 1 else 0


@helper
def _cut_into_chunks(job: _Job) -> None:
    pairs, widest, rows, bounds = 0, 0, job.counts.size, job.system_ranges
    for row in range(rows):
        pairs += job.counts[row]
    for system in range(job.intact.size):
        widest = max(widest, bounds[2 * system + 1] - bounds[2 * system])
    least, parts = max(_LEAST_CHUNK_PAIRS, _PAIRS_PER_PARTIAL_SUM * widest), 1
    while parts < _MAX_CHUNKS and 2 * parts * least <= pairs:
        parts *= 2  # a power of two divides evenly among most numbers of threads

    share, row, job.chunk_count, job.sum_count = max(pairs, 0) // parts + 1, 0, 0, 0
    packed_end = 0
    while row < rows:
        low, high, low_cell, high_cell = job.atoms, 0, job.cell_count, 0
        taken, last_system, is_last = 0, _FAULTY, job.chunk_count == _MAX_CHUNKS - 1
        # If the systems interleave, a chunk reaches many atoms, and must be longer to pay for them.
        while row < rows and (
            is_last or taken < max(share, high - low, 3 * (high_cell - low_cell))
        ):
            begin, end, _, system = _row(job, row)
            taken, row = taken + end - begin, row + 1
            packed_end = end if begin == packed_end else packed_end
            if system != last_system and system != _FAULTY:
                last_system, cell = system, _cell_index(job, system)
                low, high = min(low, bounds[2 * system]), max(high, bounds[2 * system + 1])
                low_cell, high_cell = min(low_cell, cell), max(high_cell, cell + 1)
        high, high_cell = max(low, high), max(low_cell, min(high_cell, job.cell_count))
        chunk = _chunk(job, job.chunk_count)
        chunk[_ROW_END], chunk[_LOW_ATOM], chunk[_HIGH_ATOM] = row, low, high
        chunk[_LOW_CELL], chunk[_HIGH_CELL], chunk[_FIRST_SUM] = low_cell, high_cell, job.sum_count
        job.chunk_count += 1
        job.sum_count += high - low + 3 * (high_cell - low_cell)
    job.packed_end = packed_end if packed_end == pairs else 0


@helper
def _chunk(job: _Job, index: int) -> Span[np.int64]:
    fields: Span[np.int64] = window(job.chunks, _CHUNK_SIZE * index, _CHUNK_SIZE)
    return fields


@helper
def _chunk_rows(job: _Job, index: int) -> tuple[int, int]:
    return _chunk(job, index - 1)[_ROW_END] if index else 0, _chunk(job, index)[_ROW_END]


@kernel
def _prepare(
    job: _Job,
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
    job.chunks = window(scratch, job.atoms + 2 * intact.size, _CHUNK_SIZE * _MAX_CHUNKS)
    _label_atoms(job, offsets, labels)
    _cut_into_chunks(job)


@helper
def _cell(cells: Span[np.float64], system: int) -> tuple[Triple, Triple, Triple]:
    if not cells.size:
        return splat(0.0), splat(0.0), splat(0.0)
    k = 9 * system if cells.size > 9 else 0
    return triples.load(cells, k), triples.load(cells, k + 3), triples.load(cells, k + 6)


@helper
def _image_offset(shift: Triple, cell: tuple[Triple, Triple, Triple]) -> Triple:
    """`shift @ cell`, where the row of an open axis may hold anything."""
    a, b, c = triples.components(shift)
    return (product_or_zero(a, cell[0]) + product_or_zero(b, cell[1])) + product_or_zero(c, cell[2])


@helper
def _fill(values: Any, begin: int, end: int, value: float) -> None:
    for k in range(begin, end):
        values[k] = value


@helper
def _clear_gaps(job: _Job, vectors: Any) -> None:
    """If the rows are not in the order of their slots, this clears some pairs too."""
    cleared = job.packed_end
    for row in range(0 if cleared else job.counts.size):
        begin, end, _, _ = _row(job, row)
        _fill(vectors, 3 * cleared, 3 * begin, 0.0)
        cleared = max(cleared, end)
    _fill(vectors, 3 * cleared, vectors.size, 0.0)


@kernel
def _begin_map(
    job: _Job,
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    cells: Span[np.float64],
    vectors32: Span[np.float32],
    vectors64: Span[np.float64],
) -> None:
    job.positions32, job.positions64, job.cells = positions32, positions64, cells
    job.vectors32, job.vectors64 = vectors32, vectors64
    if job.is_single:
        _clear_gaps(job, vectors32)
    else:
        _clear_gaps(job, vectors64)


@helper
def _write_chunk(
    job: _Job, index: int, neighbors: Any, positions: Any, cells: Span[np.float64], vectors: Any
) -> None:
    shifts, (first_row, row_end) = job.shifts, _chunk_rows(job, index)
    for row in range(first_row, row_end):
        begin, end, atom, system = _row(job, row)
        if system == _FAULTY:
            _fill(vectors, 3 * begin, 3 * end, math.nan)
            continue
        low, high = job.system_ranges[2 * system], job.system_ranges[2 * system + 1]
        origin, cell = triples.load(positions, 3 * atom), _cell(cells, system)
        for slot in range(begin, end):
            j = neighbors[slot]
            if not low <= j < high:
                _flag_bad_index(job)
                return
            vector = triples.load(positions, 3 * j) - origin
            if cells.size:
                vector = vector + _image_offset(triples.load(shifts, 3 * slot), cell)
            triples.store(vectors, 3 * slot, vector)


@helper
def _write_chunks(job: _Job, positions: Any, cells: Span[np.float64], vectors: Any) -> None:
    for index, _ in _tasks(job, job.chunk_count):
        if job.neighbors32.size:
            _write_chunk(job, index, job.neighbors32, positions, cells, vectors)
        else:
            _write_chunk(job, index, job.neighbors64, positions, cells, vectors)


@kernel
def _write_vectors(job: _Job, _thread: int) -> None:
    if job.is_single:
        _write_chunks(job, job.positions32, job.cells, job.vectors32)
    else:
        _write_chunks(job, job.positions64, job.cells, job.vectors64)


@kernel
def _begin_transpose(
    job: _Job,
    vectors32: Span[np.float32],
    vectors64: Span[np.float64],
    atom_totals32: Span[np.float32],
    atom_totals64: Span[np.float64],
    cell_totals32: Span[np.float32],
    cell_totals64: Span[np.float64],
    sums: Span[np.float64],
) -> None:
    job.vectors32, job.vectors64, job.sums = vectors32, vectors64, sums
    job.atom_totals32, job.atom_totals64 = atom_totals32, atom_totals64
    job.cell_totals32, job.cell_totals64 = cell_totals32, cell_totals64


@kernel
def _bind_distances(
    job: _Job,
    weights32: Span[np.float32],
    weights64: Span[np.float64],
    distances32: Span[np.float32],
    distances64: Span[np.float64],
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    cells: Span[np.float64],
) -> None:
    job.weights32, job.weights64 = weights32, weights64
    job.distances32, job.distances64 = distances32, distances64
    job.positions32, job.positions64, job.cells = positions32, positions64, cells


@helper
def _add(sums: Span[np.float64], index: int, term: Triple) -> None:
    quads.store(sums, QUAD * index, quads.load(sums, QUAD * index) + term)


@helper
def _sum_origins(chunk: Span[np.int64]) -> tuple[int, int, int]:
    """The indices that the chunk's sums for atom 0 and for cell 0 would have, and their end."""
    cells = chunk[_FIRST_SUM] + chunk[_HIGH_ATOM] - chunk[_LOW_ATOM] - 3 * chunk[_LOW_CELL]
    return chunk[_FIRST_SUM] - chunk[_LOW_ATOM], cells, cells + 3 * chunk[_HIGH_CELL]


@helper
def _sum_chunk(
    job: _Job, index: int, neighbors: Any, given: Any, cells: Span[np.float64], sums: Any
) -> None:
    vectors, weights, distances, positions = given
    shifts, has_cells, chunk = job.shifts, job.cell_count > 0, _chunk(job, index)
    (first_row, row_end), zero = _chunk_rows(job, index), splat(0.0)
    atom_sums, cell_sums, sums_end = _sum_origins(chunk)
    _fill(sums, QUAD * chunk[_FIRST_SUM], QUAD * sums_end, 0.0)
    for row in range(first_row, row_end):
        begin, end, atom, system = _row(job, row)
        if system == _FAULTY:
            continue
        low, high = job.system_ranges[2 * system], job.system_ranges[2 * system + 1]
        origin = triples.load(positions, 3 * atom) if weights.size else zero
        cell = _cell(cells, system)
        row_sum, a_sum, b_sum, c_sum = zero, zero, zero, zero
        for slot in range(begin, end):
            j = neighbors[slot]
            if not low <= j < high:
                _flag_bad_index(job)
                return
            term = triples.load(vectors, 3 * slot) if vectors.size else zero
            shift = triples.load(shifts, 3 * slot) if has_cells or cells.size else zero
            if weights.size and distances[slot] > 0.0:
                vector = triples.load(positions, 3 * j) - origin + _image_offset(shift, cell)
                term = term + vector * splat(weights[slot] / distances[slot])
            _add(sums, atom_sums + j, term)
            row_sum = row_sum - term
            if has_cells:
                a, b, c = triples.components(shift)
                a_sum, b_sum, c_sum = a_sum + a * term, b_sum + b * term, c_sum + c * term
        _add(sums, atom_sums + atom, row_sum)
        if has_cells:
            first = cell_sums + 3 * _cell_index(job, system)
            _add(sums, first, a_sum)
            _add(sums, first + 1, b_sum)
            _add(sums, first + 2, c_sum)


@helper
def _sum_chunks(job: _Job, given: Any, cells: Span[np.float64], sums: Span[np.float64]) -> None:
    for index, _ in _tasks(job, job.chunk_count):
        if job.neighbors32.size:
            _sum_chunk(job, index, job.neighbors32, given, cells, sums)
        else:
            _sum_chunk(job, index, job.neighbors64, given, cells, sums)


@kernel
def _sum_pairs(job: _Job, _thread: int) -> None:
    if job.is_single:
        single = job.vectors32, job.weights32, job.distances32, job.positions32
        _sum_chunks(job, single, job.cells, job.sums)
    else:
        double = job.vectors64, job.weights64, job.distances64, job.positions64
        _sum_chunks(job, double, job.cells, job.sums)


@helper
def _total_range(
    job: _Job, sums: Span[np.float64], begin: int, end: int, of_cells: bool, totals: Any
) -> None:
    """Add up the partial sums for a range of atoms, or of the rows of the cells."""
    low, high, rows = (_LOW_CELL, _HIGH_CELL, 3) if of_cells else (_LOW_ATOM, _HIGH_ATOM, 1)
    first, last = job.chunk_count, 0
    for index in range(job.chunk_count):
        if rows * _chunk(job, index)[low] < end and begin < rows * _chunk(job, index)[high]:
            first, last = min(first, index), index + 1
    for k in range(begin, end):
        total = splat(0.0)
        for index in range(first, last):
            chunk = _chunk(job, index)
            if rows * chunk[low] <= k < rows * chunk[high]:
                atom_sums, cell_sums, _ = _sum_origins(chunk)
                place = k + (cell_sums if of_cells else atom_sums)
                total = total + quads.load(sums, QUAD * place)
        triples.store(totals, 3 * k, total)


@helper
def _total_tasks(job: _Job, sums: Span[np.float64], positions: Any, cells: Any) -> None:
    """A task takes a range of the atoms and, if there are that many, of the cells."""
    for index, _ in _tasks(job, max(job.atoms, job.cell_count) // _ATOMS_PER_TASK + 1):
        begin = _ATOMS_PER_TASK * index
        end = min(begin + _ATOMS_PER_TASK, job.atoms)
        _total_range(job, sums, begin, end, False, positions)
        for atom in range(begin, end):
            if job.atom_systems[atom] == _FAULTY:
                _fill(positions, 3 * atom, 3 * atom + 3, math.nan)

        end = min(begin + _ATOMS_PER_TASK, job.cell_count)
        _total_range(job, sums, 3 * begin, 3 * end, True, cells)
        has_shared_cell = begin == 0 and job.cell_count == 1
        for system in range(begin, job.intact.size if has_shared_cell else end):
            if not job.intact[system]:
                first = 9 * _cell_index(job, system)
                _fill(cells, first, first + 9, math.nan)


@kernel
def _total_sums(job: _Job, _thread: int) -> None:
    if job.is_single:
        _total_tasks(job, job.sums, job.atom_totals32, job.cell_totals32)
    else:
        _total_tasks(job, job.sums, job.atom_totals64, job.cell_totals64)


class _Runner:
    """Runs the phases of a job, and keeps alive the indices that it points to."""

    def __init__(self, rows: PairRows, sizes: MapSizes, real: np.dtype) -> None:
        self.job = job = _Job()
        job.is_single = real != FLOAT64
        job.slots, job.width = sizes.slots, sizes.width
        job.atoms, job.cell_count = sizes.atoms, sizes.cells
        self.address, self._counters = address_of(job), np.zeros(2, np.int64)
        is_narrow = rows.neighbors.dtype == np.int32
        self._arrays = (
            _dense(rows.neighbors, np.int32) if is_narrow else None,
            None if is_narrow else _dense(rows.neighbors, np.int64),
            _dense(rows.shifts, np.int32),
            _dense(rows.counts, np.int32),
            *[_dense(a, np.int64) for a in (rows.ptr, rows.targets, rows.offsets, rows.labels)],
            _dense(rows.intact, np.bool_),
            self._counters,
            np.empty(sizes.atoms + 2 * sizes.systems + _CHUNK_SIZE * _MAX_CHUNKS, np.int64),
        )
        _prepare.run(self.address, *self._arrays)

    def run(self, phase: Kernel, items: int) -> None:
        run, counters, threads = phase.run, self._counters, items // _ITEMS_PER_THREAD
        counters[0], chunks = 0, self.job.chunk_count
        before = floats.use_default()  # as the other threads do
        try:
            if threads > 1 and (threads := min(threads, chunks, get_num_threads())) > 1:
                native = NativeWork(phase.address, self.address, range(threads))
                share_work(lambda index: run(self.address, index), threads, self._stop, native)
            else:
                run(self.address, 0)
        finally:
            floats.restore(before)
        if counters[1]:
            raise InputError(CHANGED_INDICES)

    def _stop(self) -> None:
        self._counters[0] = 2**40


def _dense(array: np.ndarray | None, dtype: Any) -> Any:
    if array is None or (array.dtype == dtype and array.flags.c_contiguous):
        return array
    dense = pool.empty(array.shape, np.dtype(dtype))  # the gradient of a sum is one number
    dense[...] = array
    return dense


def _by_dtype(array: np.ndarray | None, dtype: np.dtype) -> tuple[Any, Any]:
    """The two arguments of a kernel that stand for one array."""
    return (None, _dense(array, dtype)) if dtype == FLOAT64 else (_dense(array, dtype), None)


def _frames(positions: np.ndarray, *others: np.ndarray | None) -> list[Any]:
    """The arrays of each frame."""
    if positions.ndim == 2:
        return [(positions, *others)]
    return [
        [None if array is None else array[index] for array in (positions, *others)]
        for index in np.ndindex(positions.shape[:-2])
    ]


def write_vectors(
    rows: PairRows, positions: np.ndarray, cells: np.ndarray | None, vectors: np.ndarray
) -> None:
    """Fill `vectors`, which is contiguous."""
    sizes, real = checked_sizes(rows, positions, cells, vectors), vectors.dtype
    runner = _Runner(rows, sizes, real)
    for points, frame_cells, written in _frames(positions, cells, vectors):
        given = *_by_dtype(points, real), _dense(frame_cells, FLOAT64)
        _begin_map.run(runner.address, *given, *_by_dtype(written, real))
        runner.run(_write_vectors, sizes.slots)


class DistanceGradient(NamedTuple):
    """With this, `write_transposed` adds `weights * D / distances` to each vector as it goes."""

    weights: np.ndarray
    distances: np.ndarray
    positions: np.ndarray
    cells: np.ndarray | None


def write_transposed(
    rows: PairRows,
    vectors: np.ndarray | None,
    positions: np.ndarray,
    cells: np.ndarray | None,
    of_distances: DistanceGradient | None = None,
) -> None:
    """Fill `positions` and any `cells`, which are contiguous and of one dtype."""
    sizes, real = checked_sizes(rows, positions, cells, vectors), positions.dtype
    runner = _Runner(rows, sizes, real)
    sums = pool.empty((runner.job.sum_count, QUAD), FLOAT64)
    if of_distances is not None:
        reals = [each for array in of_distances[:3] for each in _by_dtype(array, real)]
        reals.append(_dense(of_distances.cells, FLOAT64))
        _bind_distances.run(runner.address, *reals)
    for by_atom, by_cell, frame_vectors in _frames(positions, cells, vectors):
        given = (
            *_by_dtype(frame_vectors, real),
            *_by_dtype(by_atom, real),
            *_by_dtype(by_cell, real),
        )
        _begin_transpose.run(runner.address, *given, sums)
        runner.run(_sum_pairs, sizes.slots)
        runner.run(_total_sums, _PAIRS_PER_PARTIAL_SUM * len(sums))
