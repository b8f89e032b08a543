"""Cluster tiles: atoms sorted along a Hilbert curve, in clusters of eight with bounding boxes.

The boxes form a tree. Level 0 holds the clusters, and eight nodes make one node of the next level.
For each ancestor of the current group, a worker keeps a list of the nodes of that level that are
near the ancestor. Each list is made from the list one level up, and only when the group moves to
another ancestor. So a cluster costs O(1) on average. The boxes adapt to the atoms, so the density
may be uneven.
"""

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, window
from ...._runtime.numba.simd import LANES, splat
from ...core.geometry import EMPTY_BOX, Vector, combine, extend_box
from ...core.methods import CLUSTER_TILE
from ...core.search_cell import bit_length
from ..access import tasks
from ..grid import bin_of, set_bins, set_key_bits
from ..records import CpuJob, SystemRecord, Worker
from .candidates import GROUP_ROWS, begin_group, gather_image, site, volume_near_box

_LEVEL_BITS = 3  # a node has LANES children
_ATOMS_PER_BIN = 0.5
_NODE_FLOATS = 6  # eight siblings are stored as six vectors: low x, y, z and high x, y, z
_ENTRY = 4  # integers per entry of `near_nodes`: the node, and its image along each axis


def hilbert_steps() -> list[int]:
    """The state machine of the Hilbert curve.

    Entry `8 * state + octant` is eight times the next state, plus the octant's place on the curve.
    """

    def rotated(bits: int, left: int) -> int:
        return (bits << left % 3 | bits >> 3 - left % 3) & 7

    gray = [place ^ place >> 1 for place in range(8)]
    steps = []
    for state in range(24):
        axis, corner = divmod(state, 8)
        for octant in range(8):
            place = gray.index(rotated(octant ^ corner, -axis - 1))
            entry = gray[max(place - 1, 0) & 6]
            turn = (0, 1, 1, 2, 2, 1, 1, 0)[place]
            steps.append(
                8 * (8 * ((axis + turn + 1) % 3) + (corner ^ rotated(entry, axis + 1))) + place
            )
    return steps


@helper
def choose_grid(system: SystemRecord) -> None:
    width = min((_ATOMS_PER_BIN / system.density) ** (1.0 / 3.0), 4.0)
    most = 1
    for k in range(3):
        set_bins(system.axes[k], max(width, 2.0**-16))
        most = max(most, system.axes[k].bins)
    set_key_bits(system, 3 * bit_length(most - 1))
    system.levels = max(1, (bit_length(system.end - system.begin - 1) - 1) // _LEVEL_BITS)
    system.box_floats = _level_begin(system, system.levels)


@helper
def estimate_work(system: SystemRecord, row_fraction: float) -> tuple[float, float, float]:
    """The runs, sites and candidates that one row is expected to cost."""
    # The boxes are float32. In a very large system their rounding acts like a longer cutoff.
    atoms = float(system.end - system.begin)
    density = system.density * (1.0 + system.filter_error_bound) ** 3.0
    all_sites = atoms * system.image_count
    rows = max(1.0, min(atoms, float(GROUP_ROWS)) * row_fraction)
    spacing = density ** (-1.0 / 3.0)
    side = spacing * (rows ** (1.0 / 3.0) - 1.0) * 1.6
    candidates = min(density * volume_near_box((side, side, side)), all_sites)
    side += 2.0 * spacing
    sites = min(density * volume_near_box((side, side, side)), all_sites)
    side = 8.0 * spacing
    parents = min(density * volume_near_box((side, side, side)), all_sites) / min(atoms, 64.0)
    return (parents + sites / min(atoms, 16.0)) / rows, sites / rows, candidates


@helper
def key(job: CpuJob, system: SystemRecord, fractions: Vector) -> int:
    """A point's place on the Hilbert curve."""
    a = bin_of(system.axes[0], fractions[0])
    b = bin_of(system.axes[1], fractions[1])
    c = bin_of(system.axes[2], fractions[2])
    place, step, bit = 0, 0, system.key_bits // 3
    while bit:
        bit -= 1
        step = job.hilbert_steps[
            (step & ~7) + 4 * (a >> bit & 1) + 2 * (b >> bit & 1) + (c >> bit & 1)
        ]
        place = 8 * place + (step & 7)
    return place


@helper
def _node_count(system: SystemRecord, level: int) -> int:
    return ((system.end - system.begin - 1) >> (_LEVEL_BITS * (level + 1))) + 1


@helper
def _level_begin(system: SystemRecord, level: int) -> int:
    """Where a level's boxes begin among the floats of its system."""
    floats = 0
    for above in range(1, level + 1):
        floats += _node_count(system, above) * LANES * _NODE_FLOATS
    return floats


@helper
def _boxes(job: CpuJob, system: SystemRecord, level: int) -> Span[np.float32]:
    size = _node_count(system, level + 1) * LANES * _NODE_FLOATS
    return window(job.boxes, system.boxes_begin + _level_begin(system, level), size)


@helper
def _first_float(node: int) -> int:
    """Where a node's low x is stored. Its other five bounds follow in steps of `LANES`."""
    return (node & -LANES) * _NODE_FLOATS + (node & (LANES - 1))


@helper
def _box(boxes: Span[np.float32], node: int) -> tuple[Vector, Vector]:
    k = _first_float(node)
    return (
        (boxes[k], boxes[k + LANES], boxes[k + 2 * LANES]),
        (boxes[k + 3 * LANES], boxes[k + 4 * LANES], boxes[k + 5 * LANES]),
    )


@kernel
def build_boxes(job: CpuJob, worker: Worker) -> None:
    """Compute the bounding boxes of each system's tree, from the clusters up."""
    for begin, end in tasks(job, worker):
        for index in range(begin, end):
            system = job.systems[index]
            if system.method == CLUSTER_TILE:
                for level in range(system.levels):
                    _build_level(job, system, level)


@helper
def _build_level(job: CpuJob, system: SystemRecord, level: int) -> None:
    boxes, below = _boxes(job, system, level), _boxes(job, system, max(level - 1, 0))
    children = _node_count(system, level - 1)
    # The nodes that only pad the last vector get the empty box, which is never near.
    for node in range(boxes.size // _NODE_FLOATS):
        low, high = EMPTY_BOX
        for child in range(LANES * node, min(LANES * (node + 1), children)):
            if level:
                corner, other_corner = _box(below, child)
                low, high = extend_box(low, high, other_corner)
            else:
                corner = site(job.sites, system.begin + child)
            low, high = extend_box(low, high, corner)
        k = _first_float(node)
        boxes[k], boxes[k + LANES], boxes[k + 2 * LANES] = low
        boxes[k + 3 * LANES], boxes[k + 4 * LANES], boxes[k + 5 * LANES] = high


@helper
def _near_children(
    system: SystemRecord,
    near_nodes: Span[np.int32],
    entry: int,
    boxes: Span[np.float32],
    low: Vector,
    high: Vector,
    radius: float,
) -> int:
    """The mask of the children of a listed node that are within the radius of a box."""
    image = float(near_nodes[entry + 1]), float(near_nodes[entry + 2]), float(near_nodes[entry + 3])
    offset, first = combine(image, system.rotated_cell), _first_float(LANES * near_nodes[entry])
    excess = splat(-radius * radius)
    for k in range(3):
        above = simd.load(boxes, first + k * LANES) + splat(offset[k]) - splat(high[k])
        below = splat(low[k]) - (simd.load(boxes, first + (k + 3) * LANES) + splat(offset[k]))
        excess = simd.add_square(excess, simd.maximum(simd.maximum(above, below), splat(0.0)))
    return simd.negative(simd.bits(excess))


@helper
def _add_near_node(worker: Worker, end: int, node: int, a: int, b: int, c: int) -> int:
    if end + _ENTRY > worker.near_nodes.size:
        worker.needed_size = end + _ENTRY
    else:
        entry = window(worker.near_nodes, end, _ENTRY)
        entry[0], entry[1], entry[2], entry[3] = node, a, b, c
    return end + _ENTRY


@helper
def _update_near_nodes(
    job: CpuJob, system: SystemRecord, worker: Worker, sorted_index: int
) -> None:
    """Update the lists of near nodes for a sorted index, from the root down to level 1."""
    ends, top, axes = worker.near_node_ends, system.levels, system.axes
    last_index, worker.near_nodes_index = worker.near_nodes_index, sorted_index
    # With pair cutoffs the radius varies. Renew lists that were made for a far larger one.
    if 2.0 * worker.radius < worker.near_nodes_radius:
        last_index = -1
    changed = (sorted_index - system.begin) ^ (last_index - system.begin)
    if not system.begin <= last_index < system.end or worker.radius > worker.near_nodes_radius:
        worker.near_nodes_radius = worker.radius
        changed, end = 1 << 62, 0
        for a in range(-axes[0].images, axes[0].images + 1):
            for b in range(-axes[1].images, axes[1].images + 1):
                for c in range(-axes[2].images, axes[2].images + 1):
                    end = _add_near_node(worker, end, 0, a, b, c)
        ends[top + 1], ends[top] = 0, end

    near_nodes = worker.near_nodes
    for level in range(top - 1, 0, -1):
        shift = _LEVEL_BITS * (level + 1)
        if changed >> shift and not worker.needed_size:
            boxes, end = _boxes(job, system, level), ends[level + 1]
            low, high = _box(boxes, (sorted_index - system.begin) >> shift)
            for entry in range(ends[level + 2], ends[level + 1], _ENTRY):
                near = _near_children(
                    system, near_nodes, entry, boxes, low, high, worker.near_nodes_radius
                )
                while near:
                    child = LANES * near_nodes[entry] + simd.first_lane(near)
                    end = _add_near_node(
                        worker,
                        end,
                        child,
                        near_nodes[entry + 1],
                        near_nodes[entry + 2],
                        near_nodes[entry + 3],
                    )
                    near &= near - 1
            ends[level] = end


@kernel
def gather(job: CpuJob, system: SystemRecord, worker: Worker, limit: int) -> int:
    """Collect the candidates of the next group of rows. Returns the group's end in the queue."""
    sorted_index = job.queue[worker.next]
    group_end = system.begin + ((sorted_index - system.begin) | (GROUP_ROWS - 1)) + 1
    end = worker.next + 1
    while end < limit and job.queue[end] < group_end:
        end += 1
    begin_group(job, system, worker, end)
    _update_near_nodes(job, system, worker, sorted_index)
    if worker.needed_size:
        return end

    boxes, near_nodes = _boxes(job, system, 0), worker.near_nodes
    for entry in range(worker.near_node_ends[2], worker.near_node_ends[1], _ENTRY):
        near = _near_children(
            system, near_nodes, entry, boxes, worker.low, worker.high, worker.radius
        )
        first = system.begin + LANES * LANES * near_nodes[entry]
        image = near_nodes[entry + 1], near_nodes[entry + 2], near_nodes[entry + 3]
        while near:
            # Adjacent clusters make one run. Adding the lowest set bit carries to the run's end.
            carried = near + (near & -near)
            stop = min(first + LANES * simd.first_lane(carried), system.end)
            gather_image(job, system, worker, first + LANES * simd.first_lane(near), stop, image)
            near &= carried
    return end
