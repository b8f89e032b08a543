"""Writing the state of the systems that a Verlet list rebuilds."""

import numpy as np

from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, span_at, window
from ...core.geometry import norm
from ...core.verlet_criterion import (
    VALID,
    matrix_at,
    place_systems,
    put_vector,
    reference_position,
    store_lattice,
    store_scales,
)
from ...core.verlet_state import (
    BASIS,
    ENTRY_FORMAT,
    GROUP_SIZE_WORDS,
    NO_ENTRIES,
    SEARCH_CELL_SIZE,
    TILES,
)
from ..access import position, system_parts, wrap_point, wrapping_of
from ..potential.tiles import group_words
from ..records import SKIPPED, CpuJob, Worker


@kernel
def store_search_cells(job: CpuJob, skin: float) -> None:
    for index in range(job.system_count):
        system, search_cells = job.systems[index], job.verlet.search_cells
        if job.verlet.statuses[index] != VALID:
            job.verlet.valid[index] = not system.fault
        if system.method != SKIPPED:
            a, b, c = system.axes[0], system.axes[1], system.axes[2]
            images, diameter = (float(a.images), float(b.images), float(c.images)), 0.0
            for axis in range(3):
                diameter += system.axes[axis].extent * norm(system.rotated_cell[axis])
            scales = (system.unit, system.error_bound, diameter)
            store_lattice(
                search_cells, index, system.cell, system.periodic, system.basis_to_cell, images
            )
            store_scales(search_cells, index, scales, job.cutoff, skin, (0, NO_ENTRIES))


@kernel
def store_reference_positions(job: CpuJob, worker: Worker) -> None:
    state = job.verlet
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method != SKIPPED:
            basis = matrix_at(state.search_cells, SEARCH_CELL_SIZE * index + BASIS)
            wrapping = wrapping_of(system)
            for atom in range(begin, end):
                point = position(job, atom)
                reference = reference_position(basis, point, wrap_point(point, wrapping)[0])
                put_vector(state.reference_positions, 3 * atom, reference)


@kernel
def place_entries(
    job: CpuJob, slots: int, old_entries: Span[np.uint32], old_begins: Span[np.int32]
) -> None:
    """Give each system its slots, and copy the tiles of the systems that are not rebuilt."""
    state = job.verlet
    place_systems(state, state.statuses, job.system_count, slots)
    for index in range(job.system_count):
        system, k = job.systems[index], SEARCH_CELL_SIZE * index + ENTRY_FORMAT
        if not (state.search_cells[k] == TILES and old_entries.size):
            state.search_cells[k] = NO_ENTRIES
        elif state.statuses[index] == VALID and system.end > system.begin:
            size = state.ends[system.end - 1]
            _copy(window(old_entries, old_begins[index], size), state.entries, state.begins[index])


@helper
def _copy(source: Span[np.uint32], target: Span[np.uint32], first: int) -> None:
    target = window(target, first, source.size)
    for k in range(source.size):
        target[k] = source[k]


@kernel
def place_tiles(job: CpuJob) -> None:
    """Set where each group's tiles end. They are left out if they exceed their system's slots.

    That is rare, since a system has a slot for each candidate of each row.
    """
    state = job.verlet
    for index in range(job.system_count):
        system, size = job.systems[index], 0
        if system.method != SKIPPED and state.valid[index]:
            for sorted_index in range(system.begin, system.end):
                sizes = window(state.group_sizes, GROUP_SIZE_WORDS * sorted_index, 2)
                size += group_words(sizes[0], sizes[1])
                state.ends[sorted_index] = size
            if size <= state.needed[index]:
                state.search_cells[SEARCH_CELL_SIZE * index + ENTRY_FORMAT] = TILES


@kernel
def store_tiles(job: CpuJob, worker: Worker) -> None:
    state = job.verlet
    for begin, end, index in system_parts(job, worker):
        has_tiles = state.search_cells[SEARCH_CELL_SIZE * index + ENTRY_FORMAT] == TILES
        for k in range(begin, end if has_tiles and job.systems[index].method != SKIPPED else begin):
            sizes = window(state.group_sizes, GROUP_SIZE_WORDS * k, 2)
            size, state.order[k] = group_words(sizes[0], sizes[1]), job.tiles.order[k]
            words = span_at(state.entries, job.hits[k].address, size)
            _copy(words, state.entries, state.begins[index] + state.ends[k] - size)
