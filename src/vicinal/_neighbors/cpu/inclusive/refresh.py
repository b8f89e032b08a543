"""The kernels that correct a result's shifts, and compute its vectors and distances anew."""

from typing import Any

import numpy as np

from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, struct, window
from ...core.geometry import Vector, displacement, distance
from ...core.verlet_criterion import put_vector, vector_at
from ...core.wraps import correct_shift, finite_cell, is_nonzero, shift_at
from ..graphs.rows import Rows, slots_of, tasks

# The bits of `RefreshJob.marks`.
_JUMPED, _HAS_JUMPED_NEIGHBOR = 1, 2
_WORDS_PER_TASK = 2**16


@struct
class RefreshJob:
    """Of two spans that differ only in their dtype, at least one is empty."""

    rows: Rows
    neighbors32: Span[np.int32]
    neighbors64: Span[np.int64]
    targets: Span[np.int64]
    atoms: int
    has_bad_index: bool

    source: Span[np.int32]
    target: Span[np.int32]

    shifts: Span[np.int32]
    jumps: Span[np.int32]
    marks: Span[np.uint8]  # by atom
    reads_all_rows: bool

    atom_systems: Span[np.int32]
    intact: Span[np.bool_]
    cells: Span[np.float64]
    positions32: Span[np.float32]
    positions64: Span[np.float64]
    vectors32: Span[np.float32]
    vectors64: Span[np.float64]
    distances32: Span[np.float32]
    distances64: Span[np.float64]


@kernel
def bind_pairs(
    job: RefreshJob,
    neighbors32: Span[np.int32],
    neighbors64: Span[np.int64],
    targets: Span[np.int64],
) -> None:
    job.neighbors32, job.neighbors64, job.targets = neighbors32, neighbors64, targets


@helper
def _valid_atom(job: RefreshJob, atom: int) -> int:
    """The caller may have changed the result's indices."""
    if 0 <= atom < job.atoms:
        return atom
    job.has_bad_index = True
    return 0


@helper
def _row_atom(job: RefreshJob, row: int) -> int:
    return _valid_atom(job, job.targets[row] if job.targets.size else row)


@helper
def _neighbor(job: RefreshJob, slot: int) -> int:
    narrow = job.neighbors32
    return _valid_atom(job, narrow[slot] if narrow.size else job.neighbors64[slot])


@kernel
def bind_copy(job: RefreshJob, source: Span[np.int32], target: Span[np.int32]) -> None:
    job.source, job.target = source, target


@kernel
def copy_words(job: RefreshJob, _thread: int) -> None:
    for begin, end in tasks(job.rows, (job.source.size, _WORDS_PER_TASK)):
        source, target = (
            window(job.source, begin, end - begin),
            window(job.target, begin, end - begin),
        )
        for k in range(source.size):
            target[k] = source[k]


@kernel
def mark_atoms(
    job: RefreshJob,
    shifts: Span[np.int32],
    jumps: Span[np.int32],
    marks: Span[np.uint8],
    is_symmetric: bool,
) -> int:
    """Returns about how many pairs must be read.

    In a symmetric result, the rows that hold an atom are those of its neighbors.
    """
    job.shifts, job.jumps, job.marks, pairs = shifts, jumps, marks, 0
    for atom in range(job.atoms):
        marks[atom] = _JUMPED * is_nonzero(jumps, atom)
    job.reads_all_rows = not (is_symmetric and job.rows.counts.size == job.atoms)
    for atom in range(0 if job.reads_all_rows else job.atoms):
        if marks[atom] & _JUMPED:
            begin, end = slots_of(job.rows, atom)
            for slot in range(begin, end):
                marks[_neighbor(job, slot)] |= _HAS_JUMPED_NEIGHBOR
            pairs += (end - begin) * (end - begin + 1)
            if pairs > 4 * job.rows.pairs:  # nearly all rows are marked by now
                job.reads_all_rows = True
                break
    return job.rows.pairs if job.reads_all_rows else min(pairs, job.rows.pairs)


@helper
def _correct_rows(job: RefreshJob, neighbors: Any) -> None:
    rows, marks, atoms, reads_all = job.rows, job.marks, job.atoms, job.reads_all_rows
    for first, last in tasks(rows, (rows.counts.size, rows.task_rows)):
        for row in range(first, last):
            if reads_all or marks[row]:
                atom, (begin, end) = _row_atom(job, row), slots_of(rows, row)
                own = marks[atom]
                for slot in range(begin, end):
                    neighbor = neighbors[slot]
                    if not 0 <= neighbor < atoms:
                        job.has_bad_index = True
                    elif (own | marks[neighbor]) & _JUMPED:
                        correct_shift(job.shifts, slot, job.jumps, atom, neighbor)


@kernel
def correct_shifts(job: RefreshJob, _thread: int) -> None:
    if job.neighbors32.size:
        _correct_rows(job, job.neighbors32)
    else:
        _correct_rows(job, job.neighbors64)


@kernel
def bind_measures(
    job: RefreshJob,
    shifts: Span[np.int32],
    atom_systems: Span[np.int32],
    intact: Span[np.bool_],
    cells: Span[np.float64],
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    vectors32: Span[np.float32],
    vectors64: Span[np.float64],
    distances32: Span[np.float32],
    distances64: Span[np.float64],
) -> None:
    job.shifts, job.atom_systems, job.intact, job.cells = shifts, atom_systems, intact, cells
    job.positions32, job.positions64 = positions32, positions64
    job.vectors32, job.vectors64 = vectors32, vectors64
    job.distances32, job.distances64 = distances32, distances64


@helper
def _position(positions: Any, atom: int) -> Vector:
    single, double = positions
    return vector_at(single, 3 * atom) if single.size else vector_at(double, 3 * atom)


@helper
def _measure_rows(job: RefreshJob, vectors: Any, distances: Any) -> None:
    rows, shifts, positions = job.rows, job.shifts, (job.positions32, job.positions64)
    for first, last in tasks(rows, (rows.counts.size, rows.task_rows)):
        for row in range(first, last):
            atom, (begin, end) = _row_atom(job, row), slots_of(rows, row)
            system = job.atom_systems[atom]
            if job.intact.size and not job.intact[system]:
                continue  # the search has written NaN
            origin, cell = _position(positions, atom), finite_cell(job.cells, system)
            for slot in range(begin, end):
                point, shift = _position(positions, _neighbor(job, slot)), shift_at(shifts, slot)
                vector = displacement(origin, point, shift, cell)
                if vectors.size:
                    put_vector(vectors, 3 * slot, vector)
                if distances.size:
                    distances[slot] = distance(vector)


@kernel
def measure_pairs(job: RefreshJob, _thread: int) -> None:
    if job.vectors32.size or job.distances32.size:
        _measure_rows(job, job.vectors32, job.distances32)
    else:
        _measure_rows(job, job.vectors64, job.distances64)
