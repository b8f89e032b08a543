"""The k-d tree of `cluster_tile`, which has no length scale of its own.

Each node is halved across the longest side of its bounding box, until the leaves are clusters of a
few atoms. So a vacuum of any width costs one node, and the boxes never overlap. The points are
float64, and their rounding is bounded where they lie, not once for the whole system.

A system has one tree for each class of `cutoff_classes.py`, and as many again for its queries.
"""

import numpy as np

from ...._runtime.numba.compiler import fetch_add, helper, kernel
from ...._runtime.numba.native import Span
from ...core.geometry import EMPTY_BOX, Vector, absolute, combine, dot, extend_box, minus, project
from ...core.methods import CLUSTER_TILE
from ...core.search_cell import bit_length, wrap
from ..access import position, system_index, tasks
from ..grid import set_key_bits
from ..records import MAX_DEPTH, CpuJob, Node, Points, SystemRecord, Worker

LEAF_ATOMS = 32
_FARTHEST = 2.0**400  # coordinates are clamped here, so that their squares are finite
_RELATIVE_ERROR = 2.0**-45  # `rounding_bounds` allows less for a whole system's open axes
_DEPTH_FOR_NUMBERS = MAX_DEPTH - 34  # from here on, halving the atoms' numbers ends every branch


@helper
def set_keys(job: CpuJob, system: SystemRecord) -> None:
    trees = job.class_count * (2 if system.queries_begin < system.end else 1)
    set_key_bits(system, bit_length(trees - 1))


@helper
def key(job: CpuJob, system: SystemRecord, atom: int) -> int:
    """The number of an atom's tree."""
    own_class = job.classes[atom] if job.class_count > 1 else 0
    return own_class + job.class_count * (atom >= system.queries_begin)


@helper
def _coordinate(fraction: float, images: int) -> float:
    if images:
        return wrap(fraction, images, 0.0)[1]
    fraction = fraction if fraction > -_FARTHEST else -_FARTHEST
    return fraction if fraction < _FARTHEST else _FARTHEST


@helper
def place_point(job: CpuJob, system: SystemRecord, sorted_index: int, given: Vector) -> None:
    """Wrap and rotate a position. Unlike a site, it is not moved along the open axes."""
    (a, b, c), axes, points = project(given, system.inverse_cell), system.axes, job.points
    fractions = (
        _coordinate(a, axes[0].images),
        _coordinate(b, axes[1].images),
        _coordinate(c, axes[2].images),
    )
    x, y, z = combine(fractions, system.rotated_cell)
    points.x[sorted_index], points.y[sorted_index], points.z[sorted_index] = x, y, z


@helper
def point_at(points: Points, sorted_index: int) -> Vector:
    return points.x[sorted_index], points.y[sorted_index], points.z[sorted_index]


@helper
def error_bound_in(system: SystemRecord, low: Vector, high: Vector) -> float:
    """Bounds the rounding of all float64 steps, for the pairs of the points in a box."""
    size = dot(absolute(low), (1.0, 1.0, 1.0)) + dot(minus(high, low), (1.0, 1.0, 1.0))
    return system.periodic_error_bound + _RELATIVE_ERROR * (size + 1.0)


@helper
def _gap(above: float, below: float) -> float:
    gap = above if above > below else below
    return gap if gap > 0.0 else 0.0


@helper
def squared_gap(node: Node, low: Vector, high: Vector) -> float:
    """The squared distance between a node's box and another. It is infinite for an empty node."""
    above, below = minus(node.low, high), minus(low, node.high)
    gap = _gap(above[0], below[0]), _gap(above[1], below[1]), _gap(above[2], below[2])
    return dot(gap, gap)


@kernel
def build_roots(job: CpuJob, worker: Worker) -> None:
    """Make the roots, and split them down to `job.subtree_atoms`."""
    for begin, end in tasks(job, worker):
        for index in range(begin, end):
            system = job.systems[index]
            for tree in range(1 << system.key_bits if system.method == CLUSTER_TILE else 0):
                entry, root = system.table_begin + tree, job.nodes[system.roots_begin + tree]
                first, stop = system.begin + job.table[entry], system.begin + job.table[entry + 1]
                _make_node(job, root, first, stop, 0, False)
                _mark_leaf(job, root)
                _grow(job, worker, system.roots_begin + tree, job.subtree_atoms)


@kernel
def grow_subtrees(job: CpuJob, worker: Worker) -> None:
    """Split the nodes that `build_roots` left. This lets threads share one large system."""
    for begin, end in tasks(job, worker):
        for node in range(begin, end):
            if not job.nodes[node].children:
                _grow(job, worker, node, LEAF_ATOMS)


@helper
def _make_node(job: CpuJob, node: Node, begin: int, end: int, depth: int, coincident: bool) -> None:
    points, (low, high) = job.points, EMPTY_BOX
    for sorted_index in range(begin, end):
        low, high = extend_box(low, high, point_at(points, sorted_index))
    node.low, node.high, node.begin, node.end = low, high, begin, end
    node.children, node.depth, node.coincident = 0, depth, coincident


@helper
def _mark_leaf(job: CpuJob, node: Node) -> None:
    """Make a node a group of rows, if it is small enough."""
    for k in range(node.begin, node.end if node.end - node.begin <= LEAF_ATOMS else 0):
        job.leaf_ends[k] = node.end


@helper
def _grow(job: CpuJob, worker: Worker, root: int, most_atoms: int) -> None:
    """Split a node until none below it is larger. If the nodes run out, `node_count` shows it."""
    stack, pending = worker.node_stack, 1
    stack[0] = root
    while pending:
        pending -= 1
        node = job.nodes[stack[pending]]
        if node.end - node.begin > most_atoms:
            children = fetch_add(job.node_count, 0, 2)
            if children + 2 > job.nodes.size:
                return
            middle = _split(job, node)
            for side in range(2):
                begin, end = (middle, node.end) if side else (node.begin, middle)
                child = job.nodes[children + side]
                _make_node(job, child, begin, end, node.depth + 1, node.coincident)
                _mark_leaf(job, child)
            node.children, stack[pending], stack[pending + 1] = children, children + 1, children
            pending += 2


@helper
def _longest_side(low: Vector, high: Vector) -> int:
    """The axis of a box's longest side, or -1 for a point."""
    x, y, z = minus(high, low)
    if not max(x, y, z) > 0.0:
        return -1
    return 0 if x >= y and x >= z else 1 if y >= z else 2


@helper
def _split(job: CpuJob, node: Node) -> int:
    """Partition a node's points so that both parts have some. Returns where the second begins."""
    points, axis = job.points, _longest_side(node.low, node.high)
    if axis < 0 or node.depth >= _DEPTH_FOR_NUMBERS:
        values, (low, high) = job.split_values, _distinct_values(job, node)
    else:
        values = points.x if axis == 0 else points.y if axis == 1 else points.z
        low, high = node.low[axis], node.high[axis]
    return _partition(job, values, node.begin, node.end, _halfway(low, high))


@helper
def _halfway(low: float, high: float) -> float:
    middle = 0.5 * low + 0.5 * high
    return middle if low <= middle < high else low


@helper
def _distinct_values(job: CpuJob, node: Node) -> tuple[float, float]:
    """Write `split_values` for points that rounding has merged, and return their range.

    They are a coordinate of the given positions, or the atoms' codes if those are equal too.
    """
    system, codes = job.systems[system_index(job, node.begin, -1)], job.sites.codes
    low, high = EMPTY_BOX
    for k in range(node.begin, node.end):
        atom = system.begin + (codes[k] >> system.image_bits)
        low, high = extend_box(low, high, position(job, atom))
    axis = _longest_side(low, high)
    node.coincident = axis < 0
    uses_codes = axis < 0 or node.depth >= _DEPTH_FOR_NUMBERS
    lowest, highest = np.inf, -np.inf
    for k in range(node.begin, node.end):
        atom = system.begin + (codes[k] >> system.image_bits)
        value = job.split_values[k] = float(codes[k]) if uses_codes else position(job, atom)[axis]
        lowest, highest = min(lowest, value), max(highest, value)
    return lowest, highest


@helper
def _partition(job: CpuJob, values: Span[np.float64], begin: int, end: int, middle: float) -> int:
    """Move the points whose value is at most `middle` to the front, with no branch."""
    xs, ys, zs, codes, front = job.points.x, job.points.y, job.points.z, job.sites.codes, begin
    for k in range(begin, end):
        is_low = values[k] <= middle
        xs[k], xs[front] = xs[front], xs[k]
        ys[k], ys[front] = ys[front], ys[k]
        zs[k], zs[front] = zs[front], zs[k]
        codes[k], codes[front] = codes[front], codes[k]
        front += is_low
    return front


@kernel
def store_sorted_indices(job: CpuJob) -> None:
    """Update them for the order of the finished trees."""
    for index in range(job.system_count):
        system = job.systems[index]
        for k in range(system.begin, system.end if system.method == CLUSTER_TILE else 0):
            job.sorted_indices[system.begin + (job.sites.codes[k] >> system.image_bits)] = k
