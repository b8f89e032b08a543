"""The first phase: check each system, choose its method, and size the buffers."""

import numpy as np

from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span, window
from ..frame import SOUND
from ..geometry import Vector
from ..lattice import periodic_axes_first
from ..methods import AUTO, CELL_LIST, CLUSTER_TILE, METHODS, NAIVE, TERMS
from . import cell_list, cluster_tile, naive
from .access import tasks
from .candidates import GROUP_ROWS, LARGEST_GROUP
from .density import estimate_density
from .frame import choose_basis, count_images, measure_atoms
from .state import SKIPPED, Job, System, Worker

_METHOD_COUNT = len(METHODS)
# Nanoseconds of Python per call for the phases that sort. Too small for the fit to resolve.
_SORTING_CALL = 15_000.0


@kernel
def bind_request(
    job: Job,
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    offsets: Span[np.int64],
    cells: Span[np.float64],
    pbc: Span[np.bool_],
    methods: Span[np.int64],
    searched: Span[np.bool_],
) -> None:
    """Describe the systems. Without offsets there is one; one cell, pbc or method serves all."""
    job.positions32, job.positions64 = positions32, positions64
    for index in range(job.system_count):
        system = job.systems[index]
        system.begin = offsets[index] if offsets.size else 0
        system.end = offsets[index + 1] if offsets.size else job.atom_count
        job.system_ends[index] = system.end
        system.method = methods[index * (methods.size > 1)] if methods.size else AUTO
        if system.end == system.begin or (searched.size > 0 and not searched[index]):
            system.method = SKIPPED
        flags, first = 3 * index * (pbc.size > 3), 9 * index * (cells.size > 9)
        a, b, c = pbc[flags], pbc[flags + 1], pbc[flags + 2]
        system.periodic = a + b + c
        system.to_given = periodic_axes_first(a, b, c)
        system.cell = _row(cells, first, a), _row(cells, first + 3, b), _row(cells, first + 6, c)


@helper
def _row(cells: Span[np.float64], first: int, periodic: bool) -> Vector:
    return (cells[first], cells[first + 1], cells[first + 2]) if periodic else (0.0, 0.0, 0.0)


@kernel
def survey(job: Job, worker: Worker) -> None:
    for begin, end in tasks(job, worker):
        for index in range(begin, end):
            system = job.systems[index]
            fault = SOUND
            if system.method != SKIPPED:
                fault = (
                    choose_basis(job, system) or measure_atoms(job, system) or count_images(system)
                )
                if fault:
                    system.method = SKIPPED
                else:
                    estimate_density(job, system, worker)
                    _choose_method(job, system)
            system.fault = fault


@helper
def _choose_method(job: Job, system: System) -> None:
    atoms, share = float(system.end - system.begin), job.row_share
    rows = atoms * share
    pairs = rows * system.neighbors * (0.5 if job.half else 1.0)
    best = 0
    for method in range(_METHOD_COUNT):
        # For a molecule estimates take as long as the scan, so skip those that cannot win.
        weights = window(job.weights, method * TERMS, TERMS)
        cost = _SORTING_CALL * (method != NAIVE) * atoms / job.atom_count
        least = cost + weights[0] + weights[1] * atoms + weights[2] * rows
        least += weights[TERMS - 1] * job.bytes_per_pair * pairs
        if method and not job.explains and system.method == AUTO and least > system.costs[best]:
            continue
        if method == NAIVE:
            runs, sites, candidates = naive.effort(system, share)
        elif method == CELL_LIST:
            cell_list.choose_grid(system)
            runs, sites, candidates = cell_list.effort(system, share)
        else:
            runs, sites, candidates = cluster_tile.effort(system, share)
        group_rows = LARGEST_GROUP if method == NAIVE else GROUP_ROWS
        amounts = (
            1.0,
            atoms,
            rows,
            rows * runs,
            rows * sites,
            rows * candidates,
            job.sorts * rows * candidates / max(1.0, share * group_rows),
            job.refines * pairs,
            job.bytes_per_pair * pairs,
        )
        for term in range(TERMS):
            cost += weights[term] * amounts[term]
        system.costs[method] = cost
        if cost < system.costs[best]:
            best = method
    if system.method == AUTO:
        system.method = best
    if system.method == CLUSTER_TILE:
        cluster_tile.choose_grid(system)
    system.pairs = pairs


@kernel
def add_up(job: Job) -> int:
    """Give each system its part of the shared tables. Returns the first faulty one, or -1."""
    job.methods_used = job.searched_atoms = job.sorted_atoms = 0
    job.image_total = job.table_total = job.box_total = 0
    job.expected_pairs = job.expected_cost = job.largest_shift = 0.0
    job.any_unwrapped = job.any_reduced = False
    faulty = -1
    for index in range(job.system_count):
        system = job.systems[index]
        if system.fault and faulty < 0:
            faulty = index
        if system.method != SKIPPED:
            system.images_begin, system.table_begin = job.image_total, job.table_total
            system.boxes_begin = job.box_total
            job.searched_atoms += system.end - system.begin
            job.image_total += system.image_count
            if system.method != NAIVE:
                job.sorted_atoms += system.end - system.begin
                job.table_total += system.table_size
                job.box_total += system.box_floats * (system.method == CLUSTER_TILE)
            job.methods_used |= 1 << system.method
            job.expected_pairs += system.pairs
            writing = job.weights[system.method * TERMS + TERMS - 1] * job.bytes_per_pair
            job.expected_cost += system.costs[system.method] - writing * system.pairs
            job.any_unwrapped |= system.unwrapped
            job.any_reduced |= system.reduced
            job.largest_shift = max(job.largest_shift, system.largest_shift)
    return faulty
