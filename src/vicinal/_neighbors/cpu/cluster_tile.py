"""Cluster tiles: atoms along a Hilbert curve, in clusters of one vector, paired by bounding box.

The boxes form a tree: level 0 has the clusters, and eight nodes make one of the next level. For
each ancestor of its rows a worker keeps the nodes of that level which are near it, its "trail".
A list comes from the one above and is renewed only when the rows leave that ancestor, so a
cluster costs O(1) on average. Boxes follow the atoms, so no grid has to suit their density.
"""

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span, window
from ..._runtime.simd import LANES, splat
from ..frame import bit_length
from ..geometry import EMPTY_BOX, Vector, combine, extend_box
from ..methods import CLUSTER_TILE
from .access import tasks
from .candidates import GROUP_ROWS, gather_image, open_group, site, volume_near_box
from .grid import bin_of, set_bins, set_key_bits
from .state import Job, System, Worker

_LEVEL_BITS = 3  # a node has LANES children
_ATOMS_PER_BIN = 0.5
_NODE_FLOATS = 6  # eight siblings are stored as six vectors: low x, y, z and high x, y, z
_ENTRY = 4  # of a trail: the node, and its image along each axis


def hilbert_steps() -> list[int]:
    """At `8 * state + octant`: eight times the next state, plus the octant's place on the curve."""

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
def choose_grid(system: System) -> None:
    width = min((_ATOMS_PER_BIN / system.density) ** (1.0 / 3.0), 4.0)
    most = 1
    for k in range(3):
        set_bins(system.axes[k], max(width, 2.0**-16))
        most = max(most, system.axes[k].bins)
    set_key_bits(system, 3 * bit_length(most - 1))
    system.levels = max(1, (bit_length(system.end - system.begin - 1) - 1) // _LEVEL_BITS)
    system.box_floats = _level_begin(system, system.levels)


@helper
def effort(system: System, row_share: float) -> tuple[float, float, float]:
    """The runs, sites and candidates that one row is expected to cost."""
    # Its boxes are float32, so a vast system blurs them as a longer cutoff would.
    atoms, density = (
        float(system.end - system.begin),
        system.density * (1.0 + system.filter_slack) ** 3.0,
    )
    everything = atoms * system.image_count
    rows = max(1.0, min(atoms, float(GROUP_ROWS)) * row_share)
    spacing = density ** (-1.0 / 3.0)
    side = spacing * (rows ** (1.0 / 3.0) - 1.0) * 1.6
    candidates = min(density * volume_near_box((side, side, side)), everything)
    side += 2.0 * spacing
    sites = min(density * volume_near_box((side, side, side)), everything)
    side = 8.0 * spacing
    parents = min(density * volume_near_box((side, side, side)), everything) / min(atoms, 64.0)
    return (parents + sites / min(atoms, 16.0)) / rows, sites / rows, candidates


@helper
def key(job: Job, system: System, fractions: Vector) -> int:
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
def _node_count(system: System, level: int) -> int:
    return ((system.end - system.begin - 1) >> (_LEVEL_BITS * (level + 1))) + 1


@helper
def _level_begin(system: System, level: int) -> int:
    floats = 0
    for above in range(1, level + 1):
        floats += _node_count(system, above) * LANES * _NODE_FLOATS
    return floats


@helper
def _boxes(job: Job, system: System, level: int) -> Span[np.float32]:
    size = _node_count(system, level + 1) * LANES * _NODE_FLOATS
    return window(job.boxes, system.boxes_begin + _level_begin(system, level), size)


@helper
def _first_float(node: int) -> int:
    return (node & -LANES) * _NODE_FLOATS + (node & (LANES - 1))


@helper
def _box(boxes: Span[np.float32], node: int) -> tuple[Vector, Vector]:
    k = _first_float(node)
    return (
        (boxes[k], boxes[k + LANES], boxes[k + 2 * LANES]),
        (boxes[k + 3 * LANES], boxes[k + 4 * LANES], boxes[k + 5 * LANES]),
    )


@kernel
def build_boxes(job: Job, worker: Worker) -> None:
    for begin, end in tasks(job, worker):
        for index in range(begin, end):
            system = job.systems[index]
            if system.method == CLUSTER_TILE:
                for level in range(system.levels):
                    _build_level(job, system, level)


@helper
def _build_level(job: Job, system: System, level: int) -> None:
    boxes, below = _boxes(job, system, level), _boxes(job, system, max(level - 1, 0))
    children = _node_count(system, level - 1)
    # The nodes that only fill up the last vector get the empty box, which is near nothing.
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
    system: System,
    trail: Span[np.int32],
    entry: int,
    boxes: Span[np.float32],
    low: Vector,
    high: Vector,
    radius: float,
) -> int:
    """The mask of the children of a trail's entry that are within the radius of a box."""
    image = float(trail[entry + 1]), float(trail[entry + 2]), float(trail[entry + 3])
    offset, first = combine(image, system.upright), _first_float(LANES * trail[entry])
    excess = splat(-radius * radius)
    for k in range(3):
        above = simd.load(boxes, first + k * LANES) + splat(offset[k]) - splat(high[k])
        below = splat(low[k]) - (simd.load(boxes, first + (k + 3) * LANES) + splat(offset[k]))
        excess = simd.add_square(excess, simd.maximum(simd.maximum(above, below), splat(0.0)))
    return simd.negative(simd.bits(excess))


@helper
def _extend_trail(worker: Worker, end: int, node: int, a: int, b: int, c: int) -> int:
    if end + _ENTRY > worker.trail.size:
        worker.wanted = end + _ENTRY
    else:
        entry = window(worker.trail, end, _ENTRY)
        entry[0], entry[1], entry[2], entry[3] = node, a, b, c
    return end + _ENTRY


@helper
def _follow_trail(job: Job, system: System, worker: Worker, slot: int) -> None:
    """Bring the list of each level, from the root's down to level 1, up to date for a slot."""
    ends, top, axes = worker.trail_ends, system.levels, system.axes
    last_slot, worker.trail_slot = worker.trail_slot, slot
    if 2.0 * worker.radius < worker.trail_radius:  # pair cutoffs vary the radius
        last_slot = -1
    changed = (slot - system.begin) ^ (last_slot - system.begin)
    if not system.begin <= last_slot < system.end or worker.radius > worker.trail_radius:
        worker.trail_radius = worker.radius
        changed, end = 1 << 62, 0
        for a in range(-axes[0].images, axes[0].images + 1):
            for b in range(-axes[1].images, axes[1].images + 1):
                for c in range(-axes[2].images, axes[2].images + 1):
                    end = _extend_trail(worker, end, 0, a, b, c)
        ends[top + 1], ends[top] = 0, end

    trail = worker.trail
    for level in range(top - 1, 0, -1):
        shift = _LEVEL_BITS * (level + 1)
        if changed >> shift and not worker.wanted:
            boxes, end = _boxes(job, system, level), ends[level + 1]
            low, high = _box(boxes, (slot - system.begin) >> shift)
            for entry in range(ends[level + 2], ends[level + 1], _ENTRY):
                near = _near_children(system, trail, entry, boxes, low, high, worker.trail_radius)
                while near:
                    child = LANES * trail[entry] + simd.first_lane(near)
                    end = _extend_trail(
                        worker, end, child, trail[entry + 1], trail[entry + 2], trail[entry + 3]
                    )
                    near &= near - 1
            ends[level] = end


@kernel
def gather(job: Job, system: System, worker: Worker, limit: int) -> int:
    """Collect the candidates of the next group of rows, which ends where this returns."""
    slot = job.queue[worker.next]
    beyond = system.begin + ((slot - system.begin) | (GROUP_ROWS - 1)) + 1
    end = worker.next + 1
    while end < limit and job.queue[end] < beyond:
        end += 1
    open_group(job, system, worker, end)
    _follow_trail(job, system, worker, slot)
    if worker.wanted:
        return end

    boxes, trail = _boxes(job, system, 0), worker.trail
    for entry in range(worker.trail_ends[2], worker.trail_ends[1], _ENTRY):
        near = _near_children(system, trail, entry, boxes, worker.low, worker.high, worker.radius)
        first = system.begin + LANES * LANES * trail[entry]
        image = trail[entry + 1], trail[entry + 2], trail[entry + 3]
        while near:
            # Adding its lowest bit carries through a run of adjoining clusters.
            carried = near + (near & -near)
            stop = min(first + LANES * simd.first_lane(carried), system.end)
            gather_image(job, system, worker, first + LANES * simd.first_lane(near), stop, image)
            near &= carried
    return end
