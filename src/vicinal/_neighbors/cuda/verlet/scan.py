"""Scanning a Verlet list: compute the atoms' current sites, then test each row's candidates."""

import numpy as np

from ...._runtime.cuda.intrinsics import int64, lane, thread_count, thread_index
from ...core.bisection import lower_bound
from ...core.geometry import Vector, combine, minus
from ...core.search_cell import NOT_FINITE, TOO_MANY_IMAGES, bit_length
from ...core.verlet_criterion import (
    MOTION_SIZE,
    NEEDS_REBUILD,
    NEW_ERROR_BOUND,
    NEW_FILTER_ERROR_BOUND,
    OFFSETS,
    cell_motion,
    check_atom,
    check_cell,
    entry_range,
    matrix_at,
    vector_at,
)
from ...core.verlet_state import BASIS_TO_CELL as STORED_TO_GIVEN
from ...core.verlet_state import CLUSTER_BITS, SEARCH_CELL_SIZE
from ...core.verlet_state import IMAGES as STORED_IMAGES
from ...core.verlet_state import UNIT as STORED_UNIT
from ...inputs.messages import CODE_BITS
from ..access import integer, matrix, read_vector, record_first, set_integer, set_matrix, set_real
from ..codes import image_at, image_count
from ..phases.row_filter import Row, no_pairs, scan_around, search_row
from ..phases.survey import given_cell
from ..records import (
    BASIS_TO_CELL,
    ERROR_BOUND,
    FAULT,
    FILTER_ERROR_BOUND,
    FIRST_INVALID_LIST,
    IMAGE_BITS,
    IMAGES,
    ROTATED_CELL,
    SEARCHED,
    UNIT,
    UNWRAPPED,
    CudaJob,
)


def system_at(job: CudaJob, sorted_index: int) -> int:
    """The system at a sorted or grouped index."""
    return lower_bound(job.systems.offsets, 1, job.batch.systems, sorted_index + 1) - 1


def cell_status(job: CudaJob, system: int) -> int:
    """Store the cell's motion and return its status. The system must have atoms and candidates."""
    state, (cell, _, periodic) = job.verlet, given_cell(job.batch, system)
    first_reference = vector_at(state.reference_positions, 3 * job.systems.offsets[system])
    return check_cell(state.search_cells, state.motions, system, cell, periodic, first_reference)


def grouped_atom(job: CudaJob, grouped_index: int) -> int:
    """The atom that has this index when the atoms are counted system by system."""
    return int64(job.lookup.labels[grouped_index]) if job.batch.batch_idx.width else grouped_index


def atom_status(job: CudaJob, system: int, grouped_index: int) -> tuple[int, Vector, Vector, float]:
    state, point = job.verlet, read_vector(job.batch.positions, grouped_atom(job, grouped_index))
    motion = cell_motion(state.motions, system)
    return check_atom(
        state.motions,
        system,
        motion,
        point,
        vector_at(state.reference_positions, 3 * grouped_index),
    )


def _flag_invalid(job: CudaJob, system: int) -> None:
    set_integer(job.systems, system, FAULT, NOT_FINITE)
    record_first(job.status, FIRST_INVALID_LIST, system)


def load_search_cells(job: CudaJob) -> None:
    """Replace the survey's search cells by those in which the candidates were found."""
    systems, state = job.systems, job.verlet
    for system in range(thread_index(), job.batch.systems, thread_count()):
        if not state.ranges.valid[system]:
            set_integer(systems, system, SEARCHED, 0)
            _flag_invalid(job, system)
        if not integer(systems, system, SEARCHED):
            continue
        if cell_status(job, system) == NEEDS_REBUILD:
            _flag_invalid(job, system)
        k, m = SEARCH_CELL_SIZE * system, MOTION_SIZE * system
        set_matrix(
            systems, system, BASIS_TO_CELL, matrix_at(state.search_cells, k + STORED_TO_GIVEN)
        )
        set_matrix(systems, system, ROTATED_CELL, matrix_at(state.motions, m + OFFSETS))
        set_real(systems, system, UNIT, state.search_cells[k + STORED_UNIT])
        set_real(systems, system, ERROR_BOUND, state.motions[m + NEW_ERROR_BOUND])
        set_real(systems, system, FILTER_ERROR_BOUND, state.motions[m + NEW_FILTER_ERROR_BOUND])
        bits = bit_length(systems.offsets[system + 1] - systems.offsets[system])
        for axis in range(3):
            images = int64(state.search_cells[k + STORED_IMAGES + axis])
            set_integer(systems, system, IMAGES + axis, images)
            set_integer(systems, system, IMAGE_BITS + axis, bit_length(2 * images))
            bits += bit_length(2 * images)
        if bits > CODE_BITS:  # the list was built on the CPU, whose codes need fewer bits
            set_integer(systems, system, SEARCHED, 0)
            set_integer(systems, system, FAULT, TOO_MANY_IMAGES)
            record_first(job.status, FIRST_INVALID_LIST, system)


def place_verlet_sites(job: CudaJob) -> None:
    """Store the sites in the order of the last rebuild, and check that the list is still valid."""
    lookup, systems = job.lookup, job.systems
    for grouped_index in range(thread_index(), job.batch.atoms, thread_count()):
        system, atom = system_at(job, grouped_index), grouped_atom(job, grouped_index)
        if not integer(systems, system, SEARCHED):
            lookup.order[grouped_index] = atom
            continue
        sorted_index, (status, cells, site, _) = (
            int64(job.verlet.sorted_indices[grouped_index]),
            atom_status(job, system, grouped_index),
        )
        if status == NEEDS_REBUILD:
            _flag_invalid(job, system)
        shift = combine(cells, matrix(systems, system, BASIS_TO_CELL))
        for k in range(3):
            lookup.wraps[3 * atom + k] = int64(shift[k])
        if cells[0] != 0.0 or cells[1] != 0.0 or cells[2] != 0.0:
            set_integer(systems, system, UNWRAPPED, 1)
        lookup.order[sorted_index] = atom
        lookup.sites.x[sorted_index], lookup.sites.y[sorted_index], lookup.sites.z[sorted_index] = (
            site
        )


def _entries(job: CudaJob, row: Row) -> int:
    found = no_pairs(job, row)
    if not row.active:
        return found
    systems, system, state, sites = job.systems, row.system, job.verlet, job.lookup.sites
    atoms = systems.offsets[system], systems.offsets[system + 1]
    cluster_bits = int64(state.search_cells[SEARCH_CELL_SIZE * system + CLUSTER_BITS])
    bits = bit_length(image_count(systems, system) - 1)
    begin, end = entry_range(state.ends, atoms, row.sorted_index, cluster_bits)
    own = (
        np.float64(sites.x[row.sorted_index]),
        np.float64(sites.y[row.sorted_index]),
        np.float64(sites.z[row.sorted_index]),
    )
    for k in range(begin, end):
        entry = int64(state.entries[state.ranges.begins[system] + k]) & 0xFFFFFFFF
        a, b, c = image = image_at(systems, system, entry & (1 << bits) - 1)
        offset = combine((float(a), float(b), float(c)), matrix(systems, system, ROTATED_CELL))
        first = atoms[0] + (entry >> bits << cluster_bits)
        first = first if cluster_bits else int64(state.sorted_indices[first])
        run = sites, int64(0), first, min(first + (1 << cluster_bits), atoms[1])
        found = scan_around(job, row, image, minus(own, offset), run, found)
    return found


def verlet_scan(job: CudaJob) -> None:
    for first in range(thread_index() - lane(), job.batch.atoms, thread_count()):
        search_row(job, first + lane(), first + lane() < job.batch.atoms, _entries)
