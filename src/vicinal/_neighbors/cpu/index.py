"""The second phase: sort each system's atoms as its method wants, and lay them out as sites."""

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span, window
from ..geometry import Vector, combine, minus
from ..methods import CELL_LIST, NAIVE
from . import cell_list, cluster_tile
from .access import locate, located, position, position_address, system_parts, tasks, wrapping_of
from .sorting import sort_by_key
from .state import POINTS, SKIPPED, Job, System, Worker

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
            for first in range(begin, end, POINTS):
                stop = min(first + POINTS, end)
                _fetch(job, system, worker, first, stop, end - 1)
                _place(job, system, worker, first, stop)
                if system.unwrapped:
                    _note_wraps(job, system, worker, first, stop)
        elif job.records_slots:
            for slot in range(begin, end):
                job.slots[slot] = slot


@helper
def _fetch(job: Job, system: System, worker: Worker, begin: int, end: int, last: int) -> None:
    """Give these slots their codes, and copy their positions to `worker.points`."""
    codes, points, first, bits = job.sites.codes, worker.points, system.begin, system.image_bits
    is_sorted, records_slots = system.method > NAIVE, job.records_slots
    for slot in range(begin, end):
        atom, k = slot, slot - begin
        if is_sorted:
            atom = first + job.order[slot]
            job.slot_keys[slot] = job.keys[atom]
            ahead = first + job.order[min(slot + _PREFETCH_AHEAD, last)]
            simd.prefetch(job.keys.address + 8 * ahead)
            simd.prefetch(position_address(job, ahead))
        if records_slots:
            job.slots[atom] = slot
        points[k], points[POINTS + k], points[2 * POINTS + k] = position(job, atom)
        codes[slot] = (atom - first) << bits


@helper
def _place(job: Job, system: System, worker: Worker, begin: int, end: int) -> None:
    """This loop has no other work and reads no record, so that the compiler can vectorise it."""
    axes, upright, sites, points = system.axes, system.upright, job.sites, worker.points
    xs, ys, zs, wrapping = sites.x, sites.y, sites.z, wrapping_of(system)
    middle = 0.5 * axes[0].extent, 0.5 * axes[1].extent, 0.5 * axes[2].extent
    for k in range(end - begin):
        _, fractions = located(_point(points, k), wrapping)
        xs[begin + k], ys[begin + k], zs[begin + k] = combine(minus(fractions, middle), upright)


@helper
def _note_wraps(job: Job, system: System, worker: Worker, begin: int, end: int) -> None:
    """They are kept modulo 2**32: only differences matter, and those are known to fit."""
    wrapping, to_given = wrapping_of(system), system.to_given
    for slot in range(begin, end):
        atom = system.begin + (job.sites.codes[slot] >> system.image_bits)
        a, b, c = combine(located(_point(worker.points, slot - begin), wrapping)[0], to_given)
        wraps = window(job.wraps, 4 * atom, 4)
        wraps[0], wraps[1], wraps[2] = int(a), int(b), int(c)


@helper
def _point(points: Span[np.float64], k: int) -> Vector:
    return points[k], points[POINTS + k], points[2 * POINTS + k]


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
