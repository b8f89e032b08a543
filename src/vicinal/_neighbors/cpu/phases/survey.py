"""The first phase: check each system, choose its method, and size the buffers."""

import numpy as np

from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, window
from ...core.geometry import Vector
from ...core.lattice import periodic_axes_first
from ...core.methods import AUTO, CELL_LIST, CLUSTER_TILE, METHODS, NAIVE, TERMS
from ...core.search_cell import NO_FAULT
from ..access import atom_count, tasks
from ..density import estimate_density
from ..methods import cell_list, cluster_tile, naive, nearest_walk, tree
from ..methods.candidates import GROUP_ROWS, LARGEST_GROUP
from ..records import NEAREST_WALK, SKIPPED, CpuJob, SystemRecord, Worker
from ..search_cell import bound_periodic_error, choose_basis, count_images, measure_extents

_METHOD_COUNT = len(METHODS)
# The nanoseconds that Python spends per call on the sorting phases. It is set by hand, because it
# is too small for the fit of the weights to measure.
_SORTING_CALL = 15_000.0
_SHARP_FILTER = 0.125  # the largest rounding of the float32 filter that costs little, in cutoffs


@kernel
def bind_request(
    job: CpuJob,
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    offsets: Span[np.int64],
    cells: Span[np.float64],
    pbc: Span[np.bool_],
    methods: Span[np.int64],
    searched: Span[np.bool_],
    query_begins: Span[np.int64],
    cutoffs: Span[np.float64],
) -> None:
    """Fill in the systems' records.

    Without offsets there is one system. A single cell, pbc or method applies to all systems.
    Any `cutoffs` of the systems replace that of the job.
    """
    job.positions32, job.positions64 = positions32, positions64
    for index in range(job.system_count):
        system = job.systems[index]
        system.begin = offsets[index] if offsets.size else 0
        system.end = offsets[index + 1] if offsets.size else job.atom_count
        job.system_ends[index] = system.end
        system.queries_begin = query_begins[index] if query_begins.size else system.end
        system.cutoff = min(cutoffs[index], job.cutoff) if cutoffs.size else job.cutoff
        system.method = methods[index * (methods.size > 1)] if methods.size else AUTO
        system.walks = system.method == NEAREST_WALK
        if system.walks:
            system.method = CLUSTER_TILE
        if system.end == system.begin or (searched.size > 0 and not searched[index]):
            system.method = SKIPPED
        flags, first = 3 * index * (pbc.size > 3), 9 * index * (cells.size > 9)
        a, b, c = pbc[flags], pbc[flags + 1], pbc[flags + 2]
        system.periodic = a + b + c
        system.basis_to_cell = periodic_axes_first(a, b, c)
        system.cell = _row(cells, first, a), _row(cells, first + 3, b), _row(cells, first + 6, c)


@helper
def _row(cells: Span[np.float64], first: int, periodic: bool) -> Vector:
    return (cells[first], cells[first + 1], cells[first + 2]) if periodic else (0.0, 0.0, 0.0)


@kernel
def survey(job: CpuJob, worker: Worker) -> None:
    """Set up each system's search cell and choose its method. Skip those with a fault."""
    for begin, end in tasks(job, worker):
        for index in range(begin, end):
            system = job.systems[index]
            fault = NO_FAULT
            if system.method != SKIPPED:
                fault = (
                    choose_basis(job, system)
                    or measure_extents(job, system)
                    or count_images(system)
                )
                if fault:
                    system.method = SKIPPED
                else:
                    estimate_density(job, system, worker)
                    _choose_method(job, system)
            system.fault = fault


@helper
def _choose_method(job: CpuJob, system: SystemRecord) -> None:
    """Estimate each method's cost. For `auto`, take the cheapest."""
    atoms = float(system.end - system.begin)
    rows = atoms * job.row_fraction
    rows_per_atom = rows / atom_count(system)
    in_cutoff = rows * system.neighbors * (0.5 if job.half else 1.0)
    pairs = in_cutoff * job.pair_fraction
    # The other methods have one origin for float32. If that blurs the cutoff, they may have to give
    # every pair the exact test.
    blurred = (system.filter_error_bound > _SHARP_FILTER) * rows * atoms * system.image_count
    best, walks = 0, system.walks or nearest_walk.is_faster(job, system)
    for method in range(_METHOD_COUNT):
        # For a molecule the estimates take as long as the scan, so skip methods that cannot win.
        weights = window(job.weights, method * TERMS, TERMS)
        cost = _SORTING_CALL * (method != NAIVE) * atoms / job.atom_count
        least_cost = cost + weights[0] + weights[1] * atoms + weights[2] * rows
        least_cost += weights[TERMS - 1] * job.bytes_per_pair * pairs
        if (
            method
            and not job.wants_all_costs
            and system.method == AUTO
            and least_cost > system.costs[best]
        ):
            continue
        exact_tests = job.selects * in_cutoff + blurred
        if method == NAIVE:
            runs, sites, candidates = naive.estimate_work(system, rows_per_atom)
        elif method == CELL_LIST:
            cell_list.choose_grid(system)
            runs, sites, candidates = cell_list.estimate_work(system, rows_per_atom)
        elif walks:
            runs, sites, candidates = nearest_walk.estimate_work(job, system)
            exact_tests = rows * candidates
        else:
            runs, sites, candidates = cluster_tile.estimate_work(job, system, rows_per_atom)
            exact_tests = job.selects * pairs
        group_rows = LARGEST_GROUP if method == NAIVE else GROUP_ROWS
        amounts = (
            1.0,
            atoms,
            rows,
            rows * runs,
            rows * sites,
            rows * candidates,
            job.sorts * rows * candidates / max(1.0, min(rows_per_atom, 1.0) * group_rows),
            exact_tests,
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
        system.walks = walks
        tree.set_keys(job, system)
        bound_periodic_error(system)
    system.pairs = pairs


@kernel
def assign_offsets(job: CpuJob) -> int:
    """Give each system its range of the shared tables, and add up the job's totals.

    Returns the first system with a fault, or -1.
    """
    job.methods_used = job.searched_atoms = job.sorted_atoms = 0
    job.image_total = job.table_total = job.root_total = 0
    job.expected_pairs = job.expected_cost = job.largest_shift = 0.0
    job.any_unwrapped = job.any_reduced = False
    faulty = -1
    for index in range(job.system_count):
        system = job.systems[index]
        if system.fault and faulty < 0:
            faulty = index
        if system.method != SKIPPED:
            system.images_begin, system.table_begin = job.image_total, job.table_total
            system.roots_begin = job.root_total
            job.searched_atoms += system.end - system.begin
            job.image_total += system.image_count
            if system.method != NAIVE:
                job.sorted_atoms += system.end - system.begin
                job.table_total += system.table_size
                job.root_total += (system.method == CLUSTER_TILE) << system.key_bits
            job.methods_used |= 1 << system.method | system.walks << NEAREST_WALK
            job.expected_pairs += system.pairs
            writing = job.weights[system.method * TERMS + TERMS - 1] * job.bytes_per_pair
            job.expected_cost += system.costs[system.method] - writing * system.pairs
            job.any_unwrapped |= system.unwrapped
            job.any_reduced |= system.reduced
            job.largest_shift = max(job.largest_shift, system.largest_shift)
    return faulty
