"""Storing the state of an inclusive Verlet list, which keeps no candidates."""

from ...._runtime.cuda.intrinsics import strided, thread_count, thread_index
from ...core.verlet_criterion import VALID, matrix_at, put_vector, vector_at
from ...core.verlet_state import BASIS_TO_CELL as STORED_TO_GIVEN
from ...core.verlet_state import SEARCH_CELL_SIZE
from ...core.wraps import as_wraps, is_nonzero
from ..access import grouped_atom, has_fault, integer, matrix, system_at
from ..records import BASIS_TO_CELL, SEARCHED, CudaJob
from .build import store_last_update, store_reference_position, store_search_cell
from .scan import atom_status


def _store_atom(job: CudaJob, grouped_index: int) -> None:
    state, atom = job.verlet, grouped_atom(job, grouped_index)
    system, k = system_at(job, grouped_index), 3 * atom
    state.atom_systems[atom] = system
    put_vector(state.jumps, k, (0, 0, 0))
    if state.statuses[system] == VALID:
        to_cell = matrix_at(state.search_cells, SEARCH_CELL_SIZE * system + STORED_TO_GIVEN)
        a, b, c = as_wraps(atom_status(job, system, grouped_index)[1], to_cell)
        earlier = vector_at(state.wraps, k)
        put_vector(state.jumps, k, (a - earlier[0], b - earlier[1], c - earlier[2]))
        put_vector(state.wraps, k, (a, b, c))
        if is_nonzero(state.jumps, atom):
            state.jumped[0] = 1
    elif integer(job.systems, system, SEARCHED):
        cells = store_reference_position(job, system, grouped_index)
        put_vector(state.wraps, k, as_wraps(cells, matrix(job.systems, system, BASIS_TO_CELL)))


def store_wraps_and_references(job: CudaJob) -> None:
    """`jumped` must start as zero."""
    state = job.verlet
    for system in strided(thread_index(), job.batch.systems, thread_count()):
        store_last_update(job, system)
        state.ranges.valid[system] = not has_fault(job, system)
        if integer(job.systems, system, SEARCHED):
            store_search_cell(job, system)
    for grouped_index in strided(thread_index(), job.batch.atoms, thread_count()):
        _store_atom(job, grouped_index)
