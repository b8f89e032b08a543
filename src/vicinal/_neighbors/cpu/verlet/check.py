"""Checking whether a Verlet list is still valid. This replaces the survey and the index."""

import math

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import bits_of, fetch_add, fetch_max, helper, kernel
from ...core.geometry import combine
from ...core.search_cell import NO_FAULT, NOT_FINITE, bit_length
from ...core.verlet_criterion import (
    MOTION_SIZE,
    NEEDS_REBUILD,
    NEW_ERROR_BOUND,
    NEW_FILTER_ERROR_BOUND,
    OFFSETS,
    VALID,
    cell_motion,
    check_atom,
    check_cell,
    matrix_at,
    put_vector,
    vector_at,
)
from ...core.verlet_state import (
    BASIS_TO_CELL,
    BY_SHELL,
    CLUSTER_BITS,
    ERROR_BOUND,
    IMAGES,
    ROW_ORDER,
    SEARCH_CELL_SIZE,
    SORTED,
    UNIT,
)
from ..access import position, system_parts
from ..phases.index import list_images
from ..phases.row_filter import FAR_AWAY
from ..records import SKIPPED, VERLET_SCAN, CpuJob, SystemRecord, Worker
from .scan import entries_of

# If more than one in this many atoms has wraps, nearly every row has some, so stop flagging rows.
_ATOMS_PER_WRAPPED_ATOM = 12


@kernel
def check_cells(job: CpuJob, needs_sorted_rows: bool, all_rows: bool) -> None:
    """Check each system's new cell, and fill in its record from the stored search cell.

    A system that has no valid candidates is marked as having a fault.
    """
    state = job.verlet
    job.image_total = job.searched_atoms = 0
    job.expected_pairs, job.any_reduced = 0.0, False
    for index in range(job.system_count):
        system, k = job.systems[index], SEARCH_CELL_SIZE * index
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
            if needs_sorted_rows and state.search_cells[k + ROW_ORDER] != SORTED:
                status = NEEDS_REBUILD
            _load_search_cell(job, system, index)
            system.tracks_row_wraps = all_rows and not system.cluster_bits
            system.images_begin = job.image_total
            job.image_total += system.image_count
            job.searched_atoms += system.end - system.begin
            job.expected_pairs += state.needed[index] << system.cluster_bits
            job.any_reduced |= system.reduced
        state.statuses[index] = status


@helper
def _load_search_cell(job: CpuJob, system: SystemRecord, index: int) -> None:
    search_cells = job.verlet.search_cells
    motions = job.verlet.motions
    k = SEARCH_CELL_SIZE * index
    m = MOTION_SIZE * index
    unreduced, system.basis_to_cell = (
        system.basis_to_cell,
        matrix_at(search_cells, k + BASIS_TO_CELL),
    )
    system.method, system.reduced, system.unwrapped = (
        VERLET_SCAN,
        unreduced != system.basis_to_cell,
        False,
    )
    system.unit, system.rotated_cell = search_cells[k + UNIT], matrix_at(motions, m + OFFSETS)
    system.error_bound, system.filter_error_bound = (
        motions[m + NEW_ERROR_BOUND],
        motions[m + NEW_FILTER_ERROR_BOUND],
    )
    system.largest_shift = (
        0.0 if search_cells[k + ERROR_BOUND] < 1.0 else search_cells[k + ERROR_BOUND]
    )
    system.cluster_bits, system.entries_begin = (
        int(search_cells[k + CLUSTER_BITS]),
        job.verlet.begins[index],
    )
    system.image_count, system.by_shell = (
        1,
        search_cells[k + ROW_ORDER] == BY_SHELL and search_cells[k + ERROR_BOUND] < 1.0,
    )
    for axis in range(3):
        system.axes[axis].images = int(search_cells[k + IMAGES + axis])
        system.image_count *= 2 * system.axes[axis].images + 1
    system.image_bits = bit_length(system.image_count - 1)


@kernel
def check_displacements(job: CpuJob, worker: Worker, prepares_scan: bool) -> None:
    """Update each system's status from its atoms' drifts. With `prepares_scan`, make the sites."""
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if prepares_scan:
            _queue_rows(job, system, begin, end)
        if system.method != SKIPPED:
            if prepares_scan and begin == system.begin:
                list_images(job, system)
            _check_atoms(job, system, index, begin, end, prepares_scan)


@helper
def _queue_rows(job: CpuJob, system: SystemRecord, begin: int, end: int) -> None:
    queue = job.queue
    for sorted_index in range(begin, end):
        queue[sorted_index] = sorted_index
    for atom in range(begin, end if job.stores_sorted_indices else begin):
        job.sorted_indices[atom] = (
            atom if system.method == SKIPPED else job.verlet.sorted_indices[atom]
        )


@helper
def _check_atoms(
    job: CpuJob, system: SystemRecord, index: int, begin: int, end: int, prepares_scan: bool
) -> None:
    state, sites, worst, farthest = job.verlet, job.sites, VALID, 0.0
    reference_positions = state.reference_positions
    motions = state.motions
    motion = cell_motion(state.motions, index)
    records, wraps, clustered = job.site_records, job.wraps, system.cluster_bits > 0
    for atom in range(begin, end):
        point, reference = position(job, atom), vector_at(reference_positions, 3 * atom)
        status, cells, point, square = check_atom(motions, index, motion, point, reference)
        worst = max(worst, status)
        if prepares_scan and status != NEEDS_REBUILD:
            farthest = max(farthest, square)
            simd.store_first(wraps, 4 * atom, simd.splat(0), 4)
            if cells[0] != 0.0 or cells[1] != 0.0 or cells[2] != 0.0:
                x, y, z = combine(cells, system.basis_to_cell)
                wraps[4 * atom], wraps[4 * atom + 1], wraps[4 * atom + 2] = int(x), int(y), int(z)
                _flag_rows_with_wraps(job, system, index, state.sorted_indices[atom])
            if clustered:
                sorted_index = state.sorted_indices[atom]
                sites.x[sorted_index], sites.y[sorted_index], sites.z[sorted_index] = point
                sites.codes[sorted_index] = (atom - system.begin) << system.image_bits
            else:
                put_vector(records, 4 * atom, point)
                records[4 * atom + 3] = math.sqrt(square)
    fetch_max(state.statuses, index, worst)
    fetch_max(state.drift_bits, index, bits_of(math.sqrt(farthest)))


@helper
def _flag_rows_with_wraps(job: CpuJob, system: SystemRecord, index: int, sorted_index: int) -> None:
    """Flag the rows in which an atom with wraps takes part.

    Candidates are symmetric, so those are its own row and the rows of its candidates.
    """
    if not system.unwrapped:
        system.unwrapped = True
    if system.tracks_row_wraps:
        state, (begin, end) = job.verlet, entries_of(job, system, sorted_index)
        if (
            _ATOMS_PER_WRAPPED_ATOM * fetch_add(state.wrapped_atoms, index, 1)
            > system.end - system.begin
        ):
            system.tracks_row_wraps = False
        state.row_has_wraps[state.order[sorted_index]] = True
        for k in range(begin, end):
            state.row_has_wraps[system.begin + (state.entries[k] >> system.image_bits)] = True


@kernel
def place_images(job: CpuJob) -> None:
    """Write each image's offset and number, and the far-away site that pads a row's entries."""
    put_vector(job.site_records, 4 * job.atom_count, (FAR_AWAY, 0.0, 0.0))
    for index in range(job.system_count):
        system = job.systems[index]
        if system.method != SKIPPED:
            axes, place = system.axes, 4 * system.images_begin
            for a in range(-axes[0].images, axes[0].images + 1):
                for b in range(-axes[1].images, axes[1].images + 1):
                    for c in range(-axes[2].images, axes[2].images + 1):
                        offset = combine((float(a), float(b), float(c)), system.rotated_cell)
                        put_vector(job.image_records, place, offset)
                        job.image_numbers[place + 3] = job.images[place + 3]
                        place += 4
