"""Checking whether a Verlet list is still valid. For a potential, this replaces the survey."""

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import fetch_max, helper, kernel
from ...core.geometry import combine
from ...core.search_cell import NO_FAULT, NOT_FINITE, bit_length
from ...core.verlet_criterion import (
    MOTION_SIZE,
    NEEDS_REBUILD,
    NEW_ERROR_BOUND,
    VALID,
    cell_motion,
    check_atom,
    check_cell,
    matrix_at,
    vector_at,
)
from ...core.verlet_state import (
    BASIS_TO_CELL,
    ENTRY_FORMAT,
    IMAGES,
    SEARCH_CELL_SIZE,
    TILES,
    UNIT,
)
from ..access import position, system_parts
from ..phases.index import list_images
from ..records import SKIPPED, STORED_TILES, CpuJob, SystemRecord, Worker


@kernel
def check_cells(job: CpuJob) -> bool:
    """Check each system's new cell, and fill in its record from the stored search cell.

    A system that has no valid candidates is marked as having a fault. Returns whether all the
    others have tiles.
    """
    state, all_have_tiles = job.verlet, True
    job.image_total, job.expected_pairs, job.expected_cost = 0, 0.0, 0.0
    for index in range(job.system_count):
        system = job.systems[index]
        system.fault, status = NO_FAULT if state.valid[index] else NOT_FINITE, VALID
        if system.fault:
            system.method, status = SKIPPED, NEEDS_REBUILD
        if system.method != SKIPPED:
            first_reference = vector_at(state.reference_positions, 3 * system.begin)
            status = check_cell(
                state.search_cells,
                state.motions,
                index,
                system.cell,
                system.periodic,
                first_reference,
            )
            _load_search_cell(job, system, index)
            system.images_begin = job.image_total
            job.image_total += system.image_count
            job.expected_pairs += state.needed[index]
            all_have_tiles &= state.search_cells[SEARCH_CELL_SIZE * index + ENTRY_FORMAT] == TILES
        state.statuses[index] = status
    return all_have_tiles


@helper
def _load_search_cell(job: CpuJob, system: SystemRecord, index: int) -> None:
    search_cells, k = job.verlet.search_cells, SEARCH_CELL_SIZE * index
    system.basis_to_cell = matrix_at(search_cells, k + BASIS_TO_CELL)
    system.method, system.unwrapped, system.largest_shift = STORED_TILES, False, 0.0
    system.unit, system.image_count = search_cells[k + UNIT], 1
    system.error_bound = job.verlet.motions[MOTION_SIZE * index + NEW_ERROR_BOUND]
    for axis in range(3):
        system.axes[axis].images = int(search_cells[k + IMAGES + axis])
        system.image_count *= 2 * system.axes[axis].images + 1
    system.image_bits = bit_length(system.image_count - 1)


@kernel
def check_displacements(job: CpuJob, worker: Worker) -> None:
    """Update each system's status from its atoms' drifts.

    For a potential, also list the images, and the cells that each atom has crossed as its wraps.
    """
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method != SKIPPED:
            if job.verlet.prepares_scan and begin == system.begin:
                list_images(job, system)
            _check_atoms(job, system, index, begin, end)


@helper
def _check_atoms(job: CpuJob, system: SystemRecord, index: int, begin: int, end: int) -> None:
    state, wraps, worst, has_wraps = job.verlet, job.wraps, VALID, False
    reference_positions, motions = state.reference_positions, state.motions
    motion, prepares_scan = cell_motion(motions, index), state.prepares_scan
    for atom in range(begin, end):
        point, reference = position(job, atom), vector_at(reference_positions, 3 * atom)
        status, cells, _, _ = check_atom(motions, index, motion, point, reference)
        worst = max(worst, status)
        if prepares_scan:
            simd.store_first(wraps, 4 * atom, simd.splat(0), 4)
            if status == VALID and (cells[0] != 0.0 or cells[1] != 0.0 or cells[2] != 0.0):
                (x, y, z), has_wraps = combine(cells, system.basis_to_cell), True
                wraps[4 * atom], wraps[4 * atom + 1], wraps[4 * atom + 2] = int(x), int(y), int(z)
    if has_wraps:
        system.unwrapped = True
    fetch_max(state.statuses, index, worst)
