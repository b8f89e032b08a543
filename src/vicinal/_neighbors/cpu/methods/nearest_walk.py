"""`cluster_tile` for `nearest`: each row walks the trees alone, and narrows its radius as it goes.

The walk only collects candidates. It keeps all that could be among the k nearest, given the
rounding, and the usual selection then chooses by the exact lengths.
"""

import math

from ...._runtime.numba.compiler import helper, kernel
from ...core.geometry import Vector, combine, dot, minus, scaled
from ...core.search_cell import SHORTEST_SAFE, inner_radius, outer_radius
from ..access import atom_count, wrap_atom
from ..codes import decode
from ..records import Axis, CpuJob, Node, SystemRecord, Worker
from ..rules import exclusions_of, is_excluded, pair_cutoff, replace_largest
from .candidates import STEP, clear_candidates, image_number, row_atom, site
from .cluster_tile import class_cutoff, set_radius, site_scale
from .tree import error_bound_in, point_at, squared_gap


@helper
def is_faster(job: CpuJob, system: SystemRecord) -> bool:
    """Whether walking beats testing all atoms within the radius."""
    return job.nearest > 0 and system.neighbors > 8.0 * (job.nearest + 4.0)


@helper
def estimate_work(job: CpuJob, system: SystemRecord) -> Vector:
    """The runs, sites and candidates that one row is expected to cost."""
    atoms = atom_count(system)
    found = min(float(job.nearest), system.neighbors)
    return math.log2(atoms) + 0.25 * system.image_count + 3.0 * found, 0.0, 3.0 * found


@kernel
def gather(job: CpuJob, system: SystemRecord, worker: Worker, _limit: int) -> int:
    """Collect the candidates of the next row. Returns its end in the queue."""
    row, sites = job.queue[worker.next], job.sites
    point = point_at(job.points, row)
    error_bound = worker.error_bound = error_bound_in(system, point, point)
    clear_candidates(worker)
    worker.heap_count, worker.exact_radius = 0, math.inf
    sites.x[row] = sites.y[row] = sites.z[row] = 0.0
    _, fractions = wrap_atom(job, system, row_atom(job, system, worker.next))
    for other_class in range(job.class_count):
        cutoff = class_cutoff(job, system, row, other_class)
        if cutoff > 0.0:
            reach = outer_radius(cutoff, system.unit, error_bound)
            _walk_images(job, system, worker, other_class, point, fractions, reach)
    _drop_far_candidates(worker)
    cutoff = min(worker.exact_radius * system.unit, system.cutoff)
    set_radius(system, worker, cutoff, 0.0, error_bound)
    return worker.next + 1


@helper
def _drop_far_candidates(worker: Worker) -> None:
    """Most were found while the radius was wider."""
    into, count = worker.candidates, 0
    for k in range(worker.candidate_count):
        into.x[count], into.y[count], into.z[count] = site(into, k)
        into.codes[count] = into.codes[k]
        count += worker.lengths[k] <= worker.exact_radius
    worker.candidate_count = count


@helper
def _walk_images(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    tree: int,
    point: Vector,
    fractions: Vector,
    reach: float,
) -> None:
    """The home image comes first, as it most likely narrows the radius."""
    axes, root = system.axes, system.roots_begin + tree
    for step_a in range(2 * axes[0].images + 1):
        a = _outward(step_a)
        if _is_beyond(axes[0], fractions[0], a, min(reach, worker.exact_radius)):
            continue
        for step_b in range(2 * axes[1].images + 1):
            b = _outward(step_b)
            if _is_beyond(axes[1], fractions[1], b, min(reach, worker.exact_radius)):
                continue
            for step_c in range(2 * axes[2].images + 1):
                c, radius = _outward(step_c), min(reach, worker.exact_radius)
                if _is_beyond(axes[2], fractions[2], c, radius):
                    continue
                centre = minus(point, combine((float(a), float(b), float(c)), system.rotated_cell))
                if squared_gap(job.nodes[root], centre, centre) <= radius * radius:
                    image = image_number(job, system, (a, b, c))
                    _walk(job, system, worker, root, centre, image, reach)


@helper
def _is_beyond(axis: Axis, fraction: float, image: int, radius: float) -> bool:
    """Whether a whole layer of images lies farther from a point than the radius."""
    cells = image - fraction if image > 0 else fraction - image - 1.0
    return image != 0 and cells > radius * axis.per_unit


@helper
def _outward(step: int) -> int:
    """0, -1, 1, -2, 2 and so on."""
    return (step >> 1) ^ -(step & 1)


@helper
def _walk(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    root: int,
    centre: Vector,
    image: int,
    reach: float,
) -> None:
    """Visit one image of a tree, the nearer child of each node first."""
    nodes, stack, gaps, pending = job.nodes, worker.node_stack, worker.gap_stack, 1
    stack[0], gaps[0] = root, 0.0
    # Coincident atoms are visited in the order of their numbers, so the first k win every tie.
    enough = job.nearest if job.rules.tie_tolerance < 0.0 else job.atom_count
    pile_begin = pile_end = taken = 0
    while pending and not worker.needed_size:
        pending -= 1
        node, radius = nodes[stack[pending]], min(reach, worker.exact_radius)
        if not pile_begin <= node.begin < pile_end:
            pile_begin, pile_end, taken = node.begin, node.end if node.coincident else 0, 0
        if gaps[pending] > radius * radius or taken >= enough:
            continue
        if node.children:
            left = squared_gap(nodes[node.children], centre, centre)
            right = squared_gap(nodes[node.children + 1], centre, centre)
            stack[pending], gaps[pending] = node.children + (left <= right), max(left, right)
            stack[pending + 1], gaps[pending + 1] = node.children + (left > right), min(left, right)
            pending += 2
        else:
            taken += _take_leaf(job, system, worker, node, centre, image, radius)


@helper
def _take_leaf(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    leaf: Node,
    centre: Vector,
    image: int,
    radius: float,
) -> int:
    """Add a leaf's points within the radius. Returns how many of them are surely pairs."""
    into, count, sure = worker.candidates, worker.candidate_count, 0
    if count + leaf.end - leaf.begin + STEP > into.x.size:
        worker.needed_size = 2 * (count + STEP)
        return 0
    rules, error_bound = job.rules, worker.error_bound
    own, scale = job.sites.codes[job.queue[worker.next]], site_scale(0.0, error_bound)
    atom = system.begin + (own >> system.image_bits)
    for k in range(leaf.begin, leaf.end):
        vector = minus(point_at(job.points, k), centre)
        square = dot(vector, vector)
        if square > radius * radius:
            continue
        code, length = job.sites.codes[k] + image, math.sqrt(square)
        is_sure = code != own + (system.image_count >> 1)
        if (
            rules.groups.size
            and rules.groups[atom] == rules.groups[system.begin + (code >> system.image_bits)]
        ):
            continue
        if rules.has_pair_cutoffs or rules.exclusion_keys.size:
            neighbor, shift = decode(job, system, atom, code)
            cutoff = pair_cutoff(rules, atom, neighbor) if rules.has_pair_cutoffs else system.cutoff
            if cutoff == 0.0 or length > outer_radius(cutoff, system.unit, error_bound):
                continue
            if is_excluded(rules, exclusions_of(rules, atom), atom, neighbor, shift):
                continue
            # One just beyond the system's cutoff may count: the radius then stays beyond that too.
            is_sure &= cutoff >= system.cutoff or length < inner_radius(
                cutoff, system.unit, error_bound
            )
        into.x[count], into.y[count], into.z[count] = scaled(vector, scale)
        into.codes[count], worker.lengths[count] = code, length
        count, sure = count + 1, sure + is_sure
        if is_sure and _add_length(worker, length, job.nearest):
            margin = (max(rules.tie_tolerance, 0.0) + SHORTEST_SAFE) / system.unit
            worker.exact_radius = worker.heap[0] + margin + 2.0 * error_bound
            radius = min(radius, worker.exact_radius)
    worker.candidate_count = count
    return sure


@helper
def _add_length(worker: Worker, length: float, k: int) -> bool:
    """Keep the k shortest lengths in a max-heap. Returns whether there are k."""
    heap, count = worker.heap, worker.heap_count
    if count < k:
        place, worker.heap_count = count, count + 1
        while place and heap[(place - 1) >> 1] < length:
            heap[place] = heap[(place - 1) >> 1]
            place = (place - 1) >> 1
        heap[place], heap[count + 1] = length, 0.0
    elif length < heap[0]:
        replace_largest(heap, k, length)
    return count + 1 >= k
