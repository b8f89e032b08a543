"""The second phase: sort each system's atoms by its method's key, and make their sites."""

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, window
from ...core.geometry import Vector, combine, minus
from ...core.methods import CELL_LIST, CLUSTER_TILE, NAIVE
from ..access import (
    position,
    position_address,
    system_parts,
    tasks,
    wrap_atom,
    wrap_point,
    wrapping_of,
)
from ..methods import cell_list, tree
from ..records import POINT_BATCH, SKIPPED, CpuJob, SystemRecord, Worker
from .sorting import sort_by_key

_PREFETCH_AHEAD = 16


@kernel
def assign_keys(job: CpuJob, worker: Worker) -> None:
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method > NAIVE:
            for atom in range(begin, end):
                if system.method == CELL_LIST:
                    _, fractions = wrap_atom(job, system, atom)
                    job.keys[atom] = cell_list.key(system, fractions, atom >= system.queries_begin)
                else:
                    job.keys[atom] = tree.key(job, system, atom)


@kernel
def sort_atoms(job: CpuJob, worker: Worker) -> None:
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
def place_sites(job: CpuJob, worker: Worker) -> None:
    """Write the sites in sorted order, list the images, and put every row in the queue."""
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        queue = job.queue
        for sorted_index in range(begin, end):
            queue[sorted_index] = sorted_index
        if system.method != SKIPPED:
            if begin == system.begin:
                list_images(job, system)
            for first in range(begin, end, POINT_BATCH):
                stop = min(first + POINT_BATCH, end)
                _load_positions(job, system, worker, first, stop, end - 1)
                if system.method == CLUSTER_TILE:
                    for k in range(first, stop):
                        tree.place_point(job, system, k, _point(worker.points, k - first))
                else:
                    _write_sites(job, system, worker, first, stop)
                if system.unwrapped:
                    _store_wraps(job, system, worker, first, stop)
        elif job.stores_sorted_indices:
            for sorted_index in range(begin, end):
                job.sorted_indices[sorted_index] = sorted_index


@helper
def _load_positions(
    job: CpuJob, system: SystemRecord, worker: Worker, begin: int, end: int, last: int
) -> None:
    """Write the codes of these sorted indices, and copy their positions to `worker.points`."""
    codes, points, first, bits = job.sites.codes, worker.points, system.begin, system.image_bits
    is_sorted, stores_sorted_indices = system.method > NAIVE, job.stores_sorted_indices
    for sorted_index in range(begin, end):
        atom, k = sorted_index, sorted_index - begin
        if is_sorted:
            atom = first + job.order[sorted_index]
            job.sorted_keys[sorted_index] = job.keys[atom]
            ahead = first + job.order[min(sorted_index + _PREFETCH_AHEAD, last)]
            simd.prefetch(job.keys.address + 8 * ahead)
            simd.prefetch(position_address(job, ahead))
        if stores_sorted_indices:
            job.sorted_indices[atom] = sorted_index
        points[k], points[POINT_BATCH + k], points[2 * POINT_BATCH + k] = position(job, atom)
        codes[sorted_index] = (atom - first) << bits


@helper
def _write_sites(job: CpuJob, system: SystemRecord, worker: Worker, begin: int, end: int) -> None:
    """Wrap and rotate the points. The loop reads no record, so the compiler can vectorise it."""
    axes, rotated_cell, sites, points = system.axes, system.rotated_cell, job.sites, worker.points
    xs, ys, zs, wrapping = sites.x, sites.y, sites.z, wrapping_of(system)
    middle = 0.5 * axes[0].extent, 0.5 * axes[1].extent, 0.5 * axes[2].extent
    for k in range(end - begin):
        _, fractions = wrap_point(_point(points, k), wrapping)
        xs[begin + k], ys[begin + k], zs[begin + k] = combine(
            minus(fractions, middle), rotated_cell
        )


@helper
def _store_wraps(job: CpuJob, system: SystemRecord, worker: Worker, begin: int, end: int) -> None:
    """Wraps are stored modulo 2**32. Only their differences are used, and those fit int32."""
    wrapping, basis_to_cell = wrapping_of(system), system.basis_to_cell
    for sorted_index in range(begin, end):
        atom = system.begin + (job.sites.codes[sorted_index] >> system.image_bits)
        a, b, c = combine(
            wrap_point(_point(worker.points, sorted_index - begin), wrapping)[0], basis_to_cell
        )
        wraps = window(job.wraps, 4 * atom, 4)
        wraps[0], wraps[1], wraps[2] = int(a), int(b), int(c)


@helper
def _point(points: Span[np.float64], k: int) -> Vector:
    return points[k], points[POINT_BATCH + k], points[2 * POINT_BATCH + k]


@helper
def list_images(job: CpuJob, system: SystemRecord) -> None:
    """Write each image's shift in the given cell. Its number starts out equal to its place."""
    images_a = system.axes[0].images
    images_b = system.axes[1].images
    images_c = system.axes[2].images
    place = 0
    for a in range(-images_a, images_a + 1):
        for b in range(-images_b, images_b + 1):
            for c in range(-images_c, images_c + 1):
                x, y, z = combine((float(a), float(b), float(c)), system.basis_to_cell)
                entry = window(job.images, 4 * (system.images_begin + place), 4)
                entry[0], entry[1], entry[2], entry[3] = int(x), int(y), int(z), place
                place += 1


def number_images_by_shift(systems: np.ndarray, images: np.ndarray) -> None:
    """Renumber the images of reduced cells, so that their codes compare as their shifts do."""
    systems = systems[systems["reduced"] & (systems["method"] != SKIPPED)]
    counts, table = systems["image_count"], images.reshape(-1, 4)
    firsts = np.repeat(systems["images_begin"], counts)
    places = np.arange(len(firsts)) - np.repeat(counts.cumsum() - counts, counts)
    entries = firsts + places
    shifts = table[entries, :3]
    order = np.lexsort((*shifts.T[::-1], firsts))
    table[entries, :3] = shifts[order]
    table[entries[order], 3] = places
