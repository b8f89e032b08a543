"""One pass over the atoms that checks their displacements, and lists those with new wraps."""

from typing import Annotated, Any

import numpy as np

from ...._runtime.numba.compiler import fetch_add, floor, helper, kernel
from ...._runtime.numba.native import Span, struct
from ...._runtime.numba.ranges import ranges
from ...core.bisection import lower_bound
from ...core.geometry import Vector, minus, project
from ...core.verlet_criterion import (
    VALID,
    cell_motion,
    check_atom,
    check_cell,
    matrix_at,
    vector_at,
)
from ...core.verlet_state import BASIS_TO_CELL, INVERSE_CELL, SEARCH_CELL_SIZE
from ...core.wraps import as_wraps, is_nonzero

# What is to be done for a system, and afterwards STALE if its check has failed.
CHECKED, STALE, JUST_REBUILT = range(3)
CHANGE_SIZE = 4  # an atom, and its new wraps
CLAIMED, CHANGES = 0, 8  # counters, each in a cache line of its own
_ATOMS_PER_TASK = 2048
_ZERO = 0.0, 0.0, 0.0


@struct
class WrapJob:
    positions32: Span[np.float32]
    positions64: Span[np.float64]
    offsets: Span[np.int64]
    original_indices: Span[np.int64]
    search_cells: Span[np.float64]
    reference_positions: Span[np.float64]
    motions: Span[np.float64]
    actions: Span[np.uint8]
    wraps: Span[np.int32]
    changes: Span[np.int32]
    counters: Annotated[Span[np.int64], 2 * CHANGES]


@kernel
def begin_wraps(
    job: WrapJob,
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    offsets: Span[np.int64],
    original_indices: Span[np.int64],
    cells: Span[np.float64],
    pbc: Span[np.bool_],
    search_cells: Span[np.float64],
    reference_positions: Span[np.float64],
    motions: Span[np.float64],
    actions: Span[np.uint8],
    wraps: Span[np.int32],
    changes: Span[np.int32],
) -> None:
    """Bind the arrays, and check each system's cell."""
    job.positions32, job.positions64 = positions32, positions64
    job.offsets, job.original_indices = offsets, original_indices
    job.search_cells, job.reference_positions = search_cells, reference_positions
    job.motions, job.actions, job.wraps, job.changes = motions, actions, wraps, changes
    for system in range(actions.size):
        if actions[system] == CHECKED and offsets[system] < offsets[system + 1]:
            k, (a, b, c) = 3 * system if pbc.size > 3 else 0, matrix_at(cells, 9 * system)
            cell = a if pbc[k] else _ZERO, b if pbc[k + 1] else _ZERO, c if pbc[k + 2] else _ZERO
            periodic = int(pbc[k]) + int(pbc[k + 1]) + int(pbc[k + 2])
            first = vector_at(reference_positions, 3 * offsets[system])
            if check_cell(search_cells, motions, system, cell, periodic, first) != VALID:
                actions[system] = STALE


@helper
def _note_wraps(job: WrapJob, system: int, atom: int, cells: Vector) -> None:
    to_cell = matrix_at(job.search_cells, SEARCH_CELL_SIZE * system + BASIS_TO_CELL)
    a, b, c = as_wraps(cells, to_cell)
    old = vector_at(job.wraps, 3 * atom)
    if a != old[0] or b != old[1] or c != old[2]:
        changes, k = job.changes, CHANGE_SIZE * fetch_add(job.counters, CHANGES, 1)
        changes[k], changes[k + 1], changes[k + 2], changes[k + 3] = atom, a, b, c


@helper
def _check_atoms(job: WrapJob, positions: Any, system: int, begin: int, end: int) -> None:
    motions, references, wraps = job.motions, job.reference_positions, job.wraps
    motion, originals = cell_motion(motions, system), job.original_indices
    for index in range(begin, end):
        point, reference = vector_at(positions, 3 * index), vector_at(references, 3 * index)
        status, cells, _, _ = check_atom(motions, system, motion, point, reference)
        if status != VALID:
            job.actions[system] = STALE
            return
        atom = originals[index] if originals.size else index
        if cells[0] != 0.0 or cells[1] != 0.0 or cells[2] != 0.0 or is_nonzero(wraps, atom):
            _note_wraps(job, system, atom, cells)


@helper
def _measure_wraps(job: WrapJob, positions: Any, system: int, begin: int, end: int) -> None:
    """The check cannot supply these: in a cell thinner than the skin, several wraps pass it."""
    inverse_cell = matrix_at(job.search_cells, SEARCH_CELL_SIZE * system + INVERSE_CELL)
    references, originals = job.reference_positions, job.original_indices
    for index in range(begin, end):
        point, reference = vector_at(positions, 3 * index), vector_at(references, 3 * index)
        a, b, c = project(minus(point, reference), inverse_cell)
        cells = floor(a + 0.5), floor(b + 0.5), floor(c + 0.5)
        _note_wraps(job, system, originals[index] if originals.size else index, cells)


@ranges
def _tasks(job: WrapJob, atoms: int, _last: tuple[int, int]) -> tuple[int, int]:
    begin = fetch_add(job.counters, CLAIMED, _ATOMS_PER_TASK)
    return begin, min(begin + _ATOMS_PER_TASK, atoms)


@helper
def _find_wraps(job: WrapJob, positions: Any) -> None:
    offsets = job.offsets
    for begin, task_end in _tasks(job, offsets[offsets.size - 1]):
        system = lower_bound(offsets, 0, offsets.size, begin + 1) - 1
        while begin < task_end:
            end = min(task_end, offsets[system + 1])
            if job.actions[system] == CHECKED:
                _check_atoms(job, positions, system, begin, end)
            elif job.actions[system] == JUST_REBUILT:
                _measure_wraps(job, positions, system, begin, end)
            begin, system = end, system + 1


@kernel
def find_wraps(job: WrapJob, _thread: int) -> None:
    if job.positions32.size:
        _find_wraps(job, job.positions32)
    else:
        _find_wraps(job, job.positions64)
