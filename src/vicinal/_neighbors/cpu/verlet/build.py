"""Turning the hits of a search at `cutoff + skin` into the entries of a Verlet list."""

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, span_at, window
from ...._runtime.numba.simd import LANES
from ...core.geometry import norm
from ...core.search_cell import bit_length
from ...core.verlet_criterion import (
    VALID,
    matrix_at,
    place_systems,
    put_vector,
    reference_position,
    store_lattice,
    store_scales,
)
from ...core.verlet_state import BASIS, BY_SHELL, MAX_ENTRIES, SEARCH_CELL_SIZE, SORTED, UNORDERED
from ..access import position, system_parts, wrap_atom
from ..records import SKIPPED, CpuJob, SystemRecord, Worker

CLUSTER_BITS = 3  # a cluster fills one SIMD vector
_HASH_MULTIPLIER = 0x9E3779B1


@helper
def _atom_at(job: CpuJob, system: SystemRecord, sorted_index: int) -> int:
    return system.begin + (job.sites.codes[sorted_index] >> system.image_bits)


@helper
def _codes(job: CpuJob, atom: int) -> Span[np.uint32]:
    return span_at(job.sites.codes, job.hits[atom].address, job.hits[atom].count)


@kernel
def store_search_cells(job: CpuJob, skin: float, cluster_bits: int) -> None:
    """Store the search cell of each searched system, and map its image numbers to places."""
    for index in range(job.system_count):
        system = job.systems[index]
        if system.method != SKIPPED:
            a, b, c = system.axes[0], system.axes[1], system.axes[2]
            images, diameter = (float(a.images), float(b.images), float(c.images)), 0.0
            for axis in range(3):
                diameter += system.axes[axis].extent * norm(system.rotated_cell[axis])
            search_cells = job.verlet.search_cells
            scales = (system.unit, system.error_bound, diameter)
            store_lattice(
                search_cells, index, system.cell, system.periodic, system.basis_to_cell, images
            )
            # Entries of inner shells are used as codes unchanged. That fails for a reduced cell,
            # whose images may be renumbered.
            by_shell = job.shell_sorter != 0 and not system.reduced and system.unit == job.cutoff
            order = SORTED if job.sorts else BY_SHELL if by_shell else UNORDERED
            store_scales(search_cells, index, scales, job.cutoff, skin, (cluster_bits, order))
            for place in range(system.image_count):
                number = job.images[4 * (system.images_begin + place) + 3]
                job.image_places[system.images_begin + number] = place


@kernel
def pair_clusters(job: CpuJob, worker: Worker) -> None:
    """Replace each row's codes by the neighbor clusters that no earlier row of its cluster has."""
    for begin, end, index in system_parts(job, worker):
        system, size = job.systems[index], 1 << CLUSTER_BITS
        if system.method != SKIPPED:
            for first in range(begin + (system.begin - begin) % size, end, size):
                _pair_cluster(job, system, worker, first, min(first + size, system.end))


@helper
def _pair_cluster(job: CpuJob, system: SystemRecord, worker: Worker, first: int, end: int) -> None:
    """Do so for the rows of one cluster. `seen` is a hash set with linear probing."""
    total, bits = 0, system.image_bits
    for sorted_index in range(first, end):
        total += job.hits[_atom_at(job, system, sorted_index)].count
    seen = window(worker.keys, 0, 1 << bit_length(total))
    for k in range(seen.size):
        seen[k] = -1
    for sorted_index in range(first, end):
        atom, count = _atom_at(job, system, sorted_index), 0
        codes = _codes(job, atom)
        for hit in range(codes.size):
            cluster = (
                job.sorted_indices[system.begin + (codes[hit] >> bits)] - system.begin
                >> CLUSTER_BITS
            )
            entry = cluster << bits | codes[hit] & (1 << bits) - 1
            k = entry * _HASH_MULTIPLIER >> 16 & (seen.size - 1)
            while seen[k] >= 0 and seen[k] != entry:
                k = k + 1 & (seen.size - 1)
            codes[count] = entry
            count += seen[k] < 0
            seen[k] = entry
        job.hits[atom].count = count


@kernel
def count_entries(job: CpuJob) -> int:
    """Set the row ends and entry count of each rebuilt system. Returns the total of all systems."""
    state, total = job.verlet, 0
    for index in range(job.system_count):
        system, count = job.systems[index], state.needed[index]
        if state.statuses[index] != VALID:
            count = 0
            for sorted_index in range(system.begin, system.begin if system.fault else system.end):
                count += job.hits[_atom_at(job, system, sorted_index)].count
                state.ends[sorted_index] = count
            state.needed[index], state.valid[index] = min(count, MAX_ENTRIES + 1), not system.fault
        total += count
    return total


@kernel
def place_entries(
    job: CpuJob, slots: int, old_entries: Span[np.uint32], old_begins: Span[np.int32]
) -> None:
    """Give each system its slots, and copy the entries of the systems that are not rebuilt."""
    state = job.verlet
    place_systems(state, state.statuses, job.system_count, slots)
    for index in range(job.system_count):
        if state.statuses[index] == VALID:
            source = window(old_entries, old_begins[index], state.needed[index])
            target = window(state.entries, state.begins[index], source.size)
            for k in range(source.size):
                target[k] = source[k]


@kernel
def write_entries(job: CpuJob, worker: Worker) -> None:
    """Store each rebuilt row: its entries, its sorted index and its reference position."""
    state = job.verlet
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method != SKIPPED and state.valid[index]:
            for sorted_index in range(begin, end):
                _write_row(job, system, index, sorted_index)


@helper
def _write_row(job: CpuJob, system: SystemRecord, index: int, sorted_index: int) -> None:
    state, atom = job.verlet, _atom_at(job, system, sorted_index)
    state.order[sorted_index], state.sorted_indices[atom], (cells, _) = (
        atom,
        sorted_index,
        wrap_atom(job, system, atom),
    )
    basis = matrix_at(state.search_cells, SEARCH_CELL_SIZE * index + BASIS)
    reference = reference_position(basis, position(job, atom), cells)
    put_vector(state.reference_positions, 3 * atom, reference)
    codes, mask = _codes(job, atom), (1 << system.image_bits) - 1
    entries = window(
        state.entries, state.begins[index] + state.ends[sorted_index] - codes.size, codes.size
    )
    if system.reduced or codes.size < LANES:
        for k in range(codes.size):
            entries[k] = (
                codes[k] & ~mask | job.image_places[system.images_begin + (codes[k] & mask)]
            )
        return
    for k in range(0, codes.size, LANES):
        k = min(k, codes.size - LANES)
        simd.store(entries, k, simd.load(codes, k))
