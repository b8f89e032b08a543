"""Scanning a Verlet list: compute the atoms' current sites, then test each row's candidates."""

import numpy as np

from ...._runtime.cuda.intrinsics import (
    BLOCK,
    SharedArray,
    any_lane,
    int32,
    int64,
    lane,
    load_quad,
    reload_quad,
    single_of,
    store_quad,
    strided,
    thread_count,
    thread_in_block,
    thread_index,
    unsigned,
)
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
from ...core.verlet_state import CLUSTER_BITS, ENTRY_FORMAT, SEARCH_CELL_SIZE, TILES
from ...core.verlet_state import IMAGES as STORED_IMAGES
from ...core.verlet_state import UNIT as STORED_UNIT
from ...inputs.messages import CODE_BITS
from ..access import (
    grouped_atom,
    integer,
    matrix,
    read_vector,
    record_first,
    set_integer,
    set_matrix,
    set_real,
    system_at,
)
from ..codes import as_reals, image_code, image_count, image_numbered, set_images
from ..lanes import add_run_lengths, whole_batch
from ..phases.index import store_site, store_wraps
from ..phases.rows import Row, Site, as_site, reloaded
from ..phases.scan import Tally, filter_site, scan_rows, scans_of
from ..phases.survey import given_cell, survey_of
from ..records import (
    ERROR_BOUND,
    FAULT,
    FILTER_ERROR_BOUND,
    FIRST_INVALID_LIST,
    ROTATED_CELL,
    SEARCHED,
    UNIT,
    CudaJob,
)

# By thread: its row's site and the code of the home image, which so take no registers.
_home_centres = SharedArray("home_centres", 4 * BLOCK, np.int32)


def cell_status(job: CudaJob, system: int) -> int:
    """Store the cell's motion and return its status. The system must have atoms and candidates."""
    state, (cell, _, periodic) = job.verlet, given_cell(job.batch, system)
    first_reference = vector_at(state.reference_positions, 3 * job.systems.offsets[system])
    status = check_cell(state.search_cells, state.motions, system, cell, periodic, first_reference)
    is_from_cpu = state.search_cells[SEARCH_CELL_SIZE * system + ENTRY_FORMAT] >= TILES
    return NEEDS_REBUILD if is_from_cpu else status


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


def _load_search_cell(job: CudaJob, system: int) -> None:
    """Replace the survey's search cell by that in which the candidates were found."""
    systems, state = job.systems, job.verlet
    if not state.ranges.valid[system]:
        set_integer(systems, system, SEARCHED, 0)
        _flag_invalid(job, system)
    if not integer(systems, system, SEARCHED):
        return
    if cell_status(job, system) == NEEDS_REBUILD:
        _flag_invalid(job, system)
    k, m = SEARCH_CELL_SIZE * system, MOTION_SIZE * system
    set_matrix(systems, system, ROTATED_CELL, matrix_at(state.motions, m + OFFSETS))
    set_real(systems, system, UNIT, state.search_cells[k + STORED_UNIT])
    set_real(systems, system, ERROR_BOUND, state.motions[m + NEW_ERROR_BOUND])
    set_real(systems, system, FILTER_ERROR_BOUND, state.motions[m + NEW_FILTER_ERROR_BOUND])
    a, b, c = vector_at(state.search_cells, k + STORED_IMAGES)
    basis_to_cell = matrix_at(state.search_cells, k + STORED_TO_GIVEN)
    # A list that was built on the CPU may not fit, since its codes need fewer bits.
    if set_images(systems, system, (int64(a), int64(b), int64(c)), basis_to_cell) > CODE_BITS:
        set_integer(systems, system, SEARCHED, 0)
        set_integer(systems, system, FAULT, TOO_MANY_IMAGES)
        record_first(job.status, FIRST_INVALID_LIST, system)


def _cluster_bits(job: CudaJob, system: int) -> int:
    return int32(job.verlet.search_cells[SEARCH_CELL_SIZE * system + CLUSTER_BITS])


def load_search_cells(job: CudaJob) -> None:
    """Each thread goes on with the systems that it has surveyed."""
    survey_of(job, whole_batch(job))
    offsets = job.systems.offsets
    for first in strided(thread_index() - lane(), job.batch.systems, thread_count()):
        system, atoms, entries = first + lane(), 0, 0.0
        if system < job.batch.systems:
            _load_search_cell(job, system)
            if integer(job.systems, system, SEARCHED):
                atoms = offsets[system + 1] - offsets[system]
                entries = job.verlet.ranges.needed[system] / atoms
                entries *= 1 << 2 * _cluster_bits(job, system)
        add_run_lengths(job, atoms, 0.5 * entries)  # a row is one run, so it can take more steps


def place_verlet_sites(job: CudaJob) -> None:
    """Store the sites in the order of the last rebuild, and check that the list is still valid."""
    for grouped_index in strided(thread_index(), job.batch.atoms, thread_count()):
        system = system_at(job, grouped_index)
        if not integer(job.systems, system, SEARCHED):
            job.lookup.order[grouped_index] = grouped_index
            continue
        status, cells, site, _ = atom_status(job, system, grouped_index)
        if status == NEEDS_REBUILD:
            _flag_invalid(job, system)
        store_wraps(job, system, grouped_index, cells)
        store_site(
            job, system, grouped_index, int64(job.verlet.sorted_indices[grouped_index]), site
        )


def _in_image(job: CudaJob, row: Row, own: Site, number: int) -> tuple[Site, int]:
    """The centre of the search in the image of this number, and the image's part of a code."""
    systems, system = job.systems, row.owner.system
    image = image_numbered(systems, system, number)
    offset = combine(as_reals(image), matrix(systems, system, ROTATED_CELL))
    point = np.float64(own[0]), np.float64(own[1]), np.float64(own[2])
    return as_site(minus(point, offset)), image_code(systems, system, image)


def _stored_candidates(job: CudaJob, row: Row, tally: Tally) -> Tally:
    """Each lane takes an entry or, if the entries name clusters, one atom of an entry."""
    systems, system, state = job.systems, row.owner.system, job.verlet
    atoms = int32(systems.offsets[system]), int32(systems.offsets[system + 1])
    cluster_bits, place, end = int32(0), int32(0), int32(0)
    if row.active:
        cluster_bits, first = int32(_cluster_bits(job, system) & 7), state.ranges.begins[system]
        begin, stop = entry_range(state.ends, atoms, row.sorted_index, cluster_bits)
        place, end = int32(first + begin), int32(first + stop)
    images, home = image_count(systems, system), image_code(systems, system, (0, 0, 0))
    image_bits, home_number = int32(bit_length(unsigned(images - 1)) & 31), int32(images >> 1)
    x, y, z, _ = load_quad(job.lookup.sites, row.sorted_index)
    store_quad(_home_centres(), thread_in_block(), (x, y, z, home))
    in_cluster = row.group.member
    while True:
        x, y, z, home = reload_quad(_home_centres(), thread_in_block())
        own = single_of(x), single_of(y), single_of(z)
        place = int32(place + (in_cluster >> cluster_bits))
        in_cluster = int32(in_cluster & (1 << cluster_bits) - 1)
        present, sorted_index, centre, image = unsigned(place) < unsigned(end), int32(0), own, home
        if not any_lane(present):
            return tally
        if present:
            entry = state.entries[place]
            within = int32(unsigned(entry) >> image_bits)
            sorted_index = int32(atoms[0] + (within << cluster_bits) + in_cluster)
            if cluster_bits:  # a system's last cluster may not be full
                present = unsigned(sorted_index) < systems.offsets[reloaded(row).owner.system + 1]
            else:
                sorted_index = state.sorted_indices[sorted_index]
            number = int32(entry - (within << image_bits))
            if number != home_number:  # most are in the home cell
                centre, image = _in_image(job, reloaded(row), own, number)
        tally = filter_site(job, row, tally, sorted_index, centre, image, present)
        in_cluster = int32(in_cluster + row.group.size)


def _scan_entries(job: CudaJob) -> None:
    scan_rows(job, _stored_candidates)


SCANS = scans_of(_scan_entries, "scan_entries")
