"""The first phase: check each system, choose its method, and size the buffers."""

import math

import numpy as np

from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span
from ..geometry import Vector
from ..lattice import periodic_axes_first
from ..methods import AUTO, CELL_LIST, METHODS, NAIVE, TERMS
from . import cell_list, naive
from .access import claim_task
from .density import estimate_density
from .frame import choose_basis, count_images, measure_atoms
from .state import SOUND, Job, System, Worker

_METHOD_COUNT = len(METHODS)


@kernel
def bind_request(
    job: Job,
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    offsets: Span[np.int64],
    cells: Span[np.float64],
    pbc: Span[np.bool_],
) -> None:
    """Describe the systems. Without offsets there is one; one cell or pbc serves them all."""
    job.positions32, job.positions64 = positions32, positions64
    for index in range(job.system_count):
        system = job.systems[index]
        system.begin = offsets[index] if offsets.size else 0
        system.end = offsets[index + 1] if offsets.size else (positions32.size + positions64.size) // 3
        job.system_ends[index] = system.end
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
    while True:
        begin, end = claim_task(job)
        if begin >= end:
            return
        for index in range(begin, end):
            system = job.systems[index]
            fault = SOUND
            if system.end > system.begin:
                fault = choose_basis(job, system) or measure_atoms(job, system) or count_images(system)
                if not fault:
                    estimate_density(job, system, worker)
                    _choose_method(job, system)
            system.fault = fault


@helper
def _choose_method(job: Job, system: System) -> None:
    atoms = float(system.end - system.begin)
    system.method, cheapest = job.forced_method, math.inf
    cell_list.choose_grid(system)
    for method in range(_METHOD_COUNT):
        runs, sites, candidates = naive.effort(system) if method == NAIVE else cell_list.effort(system)
        amounts = (1.0, atoms, atoms * runs, atoms * sites, atoms * candidates, atoms * system.neighbors)
        cost = 0.0
        for term in range(TERMS):
            cost += job.weights[method * TERMS + term] * amounts[term]
        system.costs[method] = cost
        if job.forced_method == AUTO and (method == 0 or cost < cheapest):
            system.method, cheapest = method, cost


@kernel
def add_up(job: Job) -> int:
    """Give each system its part of the shared tables. Returns the first faulty one, or -1."""
    job.methods_used = job.image_total = job.table_total = 0
    job.expected_pairs = job.expected_cost = job.largest_shift = 0.0
    job.any_unwrapped = job.any_reduced = False
    for index in range(job.system_count):
        system = job.systems[index]
        if system.fault:
            return index
        if system.end > system.begin:
            system.images_begin, system.table_begin = job.image_total, job.table_total
            job.image_total += system.image_count
            job.table_total += system.table_size * (system.method == CELL_LIST)
            job.methods_used |= 1 << system.method
            job.expected_pairs += system.neighbors * (system.end - system.begin)
            job.expected_cost += system.costs[system.method]
            job.any_unwrapped |= system.unwrapped
            job.any_reduced |= system.reduced
            if system.largest_shift > job.largest_shift:
                job.largest_shift = system.largest_shift
    return -1
