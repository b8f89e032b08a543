"""The second phase: sort each system's atoms as its method wants, and lay them out as sites."""

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import window
from ..geometry import combine
from ..methods import CELL_LIST, NAIVE
from . import cell_list, cluster_tile
from .access import locate, position_address, system_parts, tasks
from .sorting import sort_by_key
from .state import SKIPPED, Job, System, Worker

_PREFETCH_AHEAD = 16


@kernel
def assign_keys(job: Job, worker: Worker) -> None:
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method > NAIVE:
            for atom in range(begin, end):
                _, fractions = locate(job, system, atom)
                if system.method == CELL_LIST:
                    job.keys[atom] = cell_list.key(system, fractions)
                else:
                    job.keys[atom] = cluster_tile.key(job, system, fractions)


@kernel
def sort_atoms(job: Job, worker: Worker) -> None:
    for begin, end in tasks(job, worker):
        for index in range(begin, end):
            system = job.systems[index]
            first, atoms = system.begin, system.end - system.begin
            if system.method > NAIVE:
                sort_by_key(
                    window(job.keys, first, atoms),
                    window(job.order, first, atoms),
                    window(job.spare_order, first, atoms),
                    window(job.table, system.table_begin, system.table_size),
                    system.key_bits,
                    system.key_bits - system.key_shift,
                )


@kernel
def place_sites(job: Job, worker: Worker) -> None:
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        queue = job.queue
        for slot in range(begin, end):
            queue[slot] = slot
        if system.method != SKIPPED:
            if begin == system.begin:
                list_images(job, system)
            _place(job, system, begin, end)
        elif job.records_slots:
            for slot in range(begin, end):
                job.slots[slot] = slot


@helper
def _place(job: Job, system: System, begin: int, end: int) -> None:
    axes, upright, sites = system.axes, system.upright, job.sites
    xs, ys, zs, codes = sites.x, sites.y, sites.z, sites.codes
    middle = 0.5 * axes[0].extent, 0.5 * axes[1].extent, 0.5 * axes[2].extent
    for slot in range(begin, end):
        atom = slot
        if system.method > NAIVE:
            atom = system.begin + job.order[slot]
            job.slot_keys[slot] = job.keys[atom]
            ahead = system.begin + job.order[min(slot + _PREFETCH_AHEAD, end - 1)]
            simd.prefetch(job.keys.address + 8 * ahead)
            simd.prefetch(position_address(job, ahead))
        if job.records_slots:
            job.slots[atom] = slot
        cells, (a, b, c) = locate(job, system, atom)
        centred = a - middle[0], b - middle[1], c - middle[2]
        xs[slot], ys[slot], zs[slot] = combine(centred, upright)
        codes[slot] = (atom - system.begin) << system.image_bits
        if system.unwrapped:
            # Kept modulo 2**32: only differences matter, and those are known to fit.
            a, b, c = combine(cells, system.to_given)
            wraps = window(job.wraps, 4 * atom, 4)
            wraps[0], wraps[1], wraps[2] = int(a), int(b), int(c)


@helper
def list_images(job: Job, system: System) -> None:
    images_a, images_b, images_c = (
        system.axes[0].images,
        system.axes[1].images,
        system.axes[2].images,
    )
    place = 0
    for a in range(-images_a, images_a + 1):
        for b in range(-images_b, images_b + 1):
            for c in range(-images_c, images_c + 1):
                x, y, z = combine((float(a), float(b), float(c)), system.to_given)
                entry = window(job.images, 4 * (system.images_begin + place), 4)
                entry[0], entry[1], entry[2], entry[3] = int(x), int(y), int(z), place
                place += 1


def number_images_by_shift(systems: np.ndarray, images: np.ndarray) -> None:
    """Renumber the images of reduced cells in the order of their shifts in the given cell."""
    systems = systems[systems["reduced"] & (systems["method"] != SKIPPED)]
    counts, table = systems["image_count"], images.reshape(-1, 4)
    firsts = np.repeat(systems["images_begin"], counts)
    places = np.arange(len(firsts)) - np.repeat(counts.cumsum() - counts, counts)
    entries = firsts + places
    shifts = table[entries, :3]
    order = np.lexsort((*shifts.T[::-1], firsts))
    table[entries, :3] = shifts[order]
    table[entries[order], 3] = places
