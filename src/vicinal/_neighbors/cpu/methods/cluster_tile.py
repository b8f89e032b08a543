"""Cluster tiles: a group of rows is one leaf of a tree, and its runs are the leaves near it.

The candidates become float32 only here, relative to the middle of the group. So the filter is as
sharp in a huge system as in a small one.
"""

import math
from typing import Any

from ...._runtime.numba import doubles, simd
from ...._runtime.numba.compiler import helper, kernel, product
from ...core.geometry import EMPTY_BOX, Vector, combine, extend_box, minus, norm, plus, scaled
from ...core.search_cell import filter_error_bound, outer_radius
from ..access import atom_count
from ..records import CpuJob, SystemRecord, Worker
from .candidates import clear_candidates, gather_sites, image_number, volume_near_box
from .tree import LEAF_ATOMS, error_bound_in, point_at, squared_gap

_MEAN_LEAF_ATOMS = 0.7 * LEAF_ATOMS
_RUN_ATOMS = 2 * LEAF_ATOMS  # a node this small is tested faster as a whole than by its children
_WIDEST_FRAME = 2.0**50  # beyond this, float32 would overflow in the filter


@helper
def estimate_work(job: CpuJob, system: SystemRecord, rows_per_atom: float) -> Vector:
    """The runs, sites and candidates that one row is expected to cost."""
    atoms = atom_count(system)
    all_sites, reach = atoms * system.image_count, job.pair_fraction ** (1.0 / 3.0) + 1e-30
    density = system.density * reach**3.0  # lengths are in units of the mean cutoff
    rows = max(1.0, min(atoms * rows_per_atom, _MEAN_LEAF_ATOMS * min(rows_per_atom, 1.0)))
    spacing = density ** (-1.0 / 3.0)
    side = 1.6 * spacing * (rows ** (1.0 / 3.0) - 1.0) / max(rows_per_atom, 1.0) ** (1.0 / 3.0)
    candidates = min(density * volume_near_box((side, side, side)), all_sites)
    side += 3.0 * spacing
    sites = min(density * volume_near_box((side, side, side)), all_sites)
    descents = job.class_count * (0.5 * math.log2(atoms) + 0.25 * system.image_count)
    return (descents + sites / min(atoms, float(LEAF_ATOMS))) / rows, sites / rows, candidates


@helper
def class_cutoff(job: CpuJob, system: SystemRecord, sorted_index: int, other_class: int) -> float:
    """The largest cutoff between a row's class and another."""
    if job.class_count == 1:
        return system.cutoff
    own_class = job.sorted_keys[sorted_index] % job.class_count
    return min(job.class_cutoffs[own_class * job.class_count + other_class], system.cutoff)


@helper
def site_scale(diagonal: float, error_bound: float) -> float:
    """1, or 0 for a group that float32 cannot hold. All its candidates then get the exact test."""
    return 1.0 if diagonal + error_bound < _WIDEST_FRAME else 0.0


@helper
def set_radius(
    system: SystemRecord, worker: Worker, cutoff: float, diagonal: float, error_bound: float
) -> None:
    """Set the cutoff of a group whose box has this diagonal, and what follows from it."""
    radius = outer_radius(cutoff, system.unit, error_bound)
    filter_error = radius * filter_error_bound(diagonal / radius, 0.0)
    worker.cutoff, worker.exact_radius = cutoff, radius
    worker.radius, worker.error_bound = radius + filter_error, error_bound + filter_error
    if not site_scale(diagonal, error_bound):
        worker.radius, worker.error_bound = 1.0, math.inf


@helper
def _load_points(source: Any, k: int) -> Any:
    (xs, ys, zs), (dx, dy, dz), scale, codes = source
    return (
        doubles.as_floats(product(doubles.load(xs, k) + dx, scale)),
        doubles.as_floats(product(doubles.load(ys, k) + dy, scale)),
        doubles.as_floats(product(doubles.load(zs, k) + dz, scale)),
        simd.load(codes, k),
    )


@kernel
def gather(job: CpuJob, system: SystemRecord, worker: Worker, limit: int) -> int:
    """Collect the candidates of the next group of rows. Returns the group's end in the queue."""
    first, end, (low, high) = job.queue[worker.next], worker.next, EMPTY_BOX
    while end < limit and job.queue[end] < job.leaf_ends[first]:
        low, high = extend_box(low, high, point_at(job.points, job.queue[end]))
        end += 1
    diagonal, error_bound = norm(minus(high, low)), error_bound_in(system, low, high)
    middle, scale = scaled(plus(low, high), 0.5), site_scale(diagonal, error_bound)
    worker.low, worker.high = scaled(minus(low, middle), scale), scaled(minus(high, middle), scale)
    for row in range(worker.next, end):
        k, sites = job.queue[row], job.sites
        sites.x[k], sites.y[k], sites.z[k] = scaled(minus(point_at(job.points, k), middle), scale)

    clear_candidates(worker)
    largest = 0.0  # the rows' filter needs only the largest cutoff that brought a candidate
    for other_class in range(job.class_count):
        cutoff, count = class_cutoff(job, system, first, other_class), worker.candidate_count
        if cutoff > 0.0:
            set_radius(system, worker, cutoff, diagonal, error_bound)
            _gather_tree(job, system, worker, system.roots_begin + other_class, low, high, scale)
        if worker.candidate_count > count:
            largest = max(largest, cutoff)
    set_radius(system, worker, largest, diagonal, error_bound)
    return end


@helper
def _gather_tree(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    root: int,
    low: Vector,
    high: Vector,
    scale: float,
) -> None:
    """Gather the points near a box from every image of a tree."""
    axes, points, limit = system.axes, job.points, worker.exact_radius * worker.exact_radius
    for a in range(-axes[0].images, axes[0].images + 1):
        for b in range(-axes[1].images, axes[1].images + 1):
            for c in range(-axes[2].images, axes[2].images + 1):
                offset = combine((float(a), float(b), float(c)), system.rotated_cell)
                box = minus(low, offset), minus(high, offset)
                if squared_gap(job.nodes[root], box[0], box[1]) <= limit:
                    move = doubles.splat_vector(minus(offset, scaled(plus(low, high), 0.5)))
                    source = (
                        (points.x, points.y, points.z),
                        move,
                        doubles.splat(scale),
                        job.sites.codes,
                    )
                    image = image_number(job, system, (a, b, c))
                    _gather_nodes(job, worker, root, box, source, image)


@helper
def _gather_nodes(
    job: CpuJob, worker: Worker, root: int, box: tuple[Vector, Vector], source: Any, image: int
) -> None:
    """Walk the nodes near a box in their sorted order. Adjacent ones make one run."""
    nodes, stack, (low, high) = job.nodes, worker.node_stack, box
    limit, pending, begin, end = worker.exact_radius * worker.exact_radius, 1, 0, 0
    stack[0] = root
    while pending:
        pending -= 1
        node = nodes[stack[pending]]
        if node.end - node.begin > _RUN_ATOMS:
            children = node.children
            stack[pending] = children + 1
            pending += squared_gap(nodes[children + 1], low, high) <= limit
            stack[pending] = children
            pending += squared_gap(nodes[children], low, high) <= limit
        else:
            if node.begin != end:
                gather_sites(_load_points, source, begin, end, image, worker)
                begin = node.begin
            end = node.end
    gather_sites(_load_points, source, begin, end, image, worker)
