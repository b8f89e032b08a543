"""A warp to a cluster of 32 atoms in Morton order, against the clusters whose boxes are near.

The lanes test 32 boxes at once, and a ballot tells the warp which clusters to scan.
"""

from typing import Any

import numpy as np

from ..._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    ballot,
    int64,
    lane,
    lowest_bit,
    warp_count,
    warp_index,
    warp_max,
)
from ..geometry import Vector, combine
from .access import integer, matrix, real
from .codes import Image
from .records import FILTER_SLACK, SEARCHED, UNBOUNDED, UPRIGHT, Job, Systems
from .rows import Row, image_range, no_pairs, scan_run, search_row


def cluster_count(atoms: int, systems: int) -> int:
    """Of the clusters before a system's first: each system may leave one unused."""
    return (atoms >> 5) + systems


def cluster_slots(systems: Systems, count: int, cluster: int) -> tuple[int, int]:
    """Empty for an unused cluster, or one of a system that is not searched."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if cluster_count(systems.offsets[middle], middle) <= cluster:
            low = middle
        else:
            high = middle - 1
    begin = systems.offsets[low] + WARP * (cluster - cluster_count(systems.offsets[low], low))
    end = min(begin + WARP, systems.offsets[low + 1])
    return begin, end if integer(systems, low, SEARCHED) else begin


def build_boxes(job: Job) -> None:
    batch, sites = job.batch, job.lookup.sites
    for cluster in range(warp_index(), cluster_count(batch.atoms, batch.systems), warp_count()):
        begin, end = cluster_slots(job.systems, batch.systems, cluster)
        if begin < end:
            slot = min(begin + lane(), end - 1)
            point = sites.x[slot], sites.y[slot], sites.z[slot]
            for k in range(3):
                low, high = -warp_max(-point[k]), warp_max(point[k])
                if lane() == 0:
                    job.lookup.boxes[6 * cluster + k] = low
                    job.lookup.boxes[6 * cluster + 3 + k] = high


def _square_gap(boxes: Pointer[np.float32], own: int, other: int, offset: Vector) -> float:
    square = 0.0
    for k in range(3):
        below = boxes[6 * other + k] + offset[k] - boxes[6 * own + 3 + k]
        above = boxes[6 * own + k] - (boxes[6 * other + 3 + k] + offset[k])
        gap = max(below, above, 0.0)
        square += gap * gap
    return square


def _warp_images(systems: Systems, row: Row, axis: int) -> tuple[int, int]:
    first, end = UNBOUNDED, -UNBOUNDED
    if row.active:
        first, end = image_range(systems, row, axis, row.fractions[axis])
    return -warp_max(-first), warp_max(end)


def _visit_image(job: Job, row: Row, image: Image, radius: float, visit: Any, found: int) -> int:
    begin, end = job.systems.offsets[row.system], job.systems.offsets[row.system + 1]
    cells = float(image[0]), float(image[1]), float(image[2])
    offset = combine(cells, matrix(job.systems, row.system, UPRIGHT))
    base, clusters = cluster_count(begin, row.system), (end - begin + WARP - 1) >> 5
    own = base + (row.slot - begin >> 5)
    for first in range(0, clusters, WARP):
        is_near = first + lane() < clusters
        if is_near:
            is_near = (
                _square_gap(job.lookup.boxes, own, base + first + lane(), offset) < radius * radius
            )
        found = visit(job, row, image, first, int64(ballot(is_near)), found)
    return found


def for_nearby_clusters(job: Job, row: Row, visit: Any, found: int) -> int:
    """`visit` gets an image, the number of a cluster, and a bit for each of 32 from there on."""
    if ballot(row.active):
        radius = warp_max(row.radius) + real(job.systems, row.system, FILTER_SLACK)
        first_a, end_a = _warp_images(job.systems, row, 0)
        first_b, end_b = _warp_images(job.systems, row, 1)
        first_c, end_c = _warp_images(job.systems, row, 2)
        for a in range(first_a, end_a):
            for b in range(first_b, end_b):
                for c in range(first_c, end_c):
                    found = _visit_image(job, row, (a, b, c), radius, visit, found)
    return found


def _scan_clusters(job: Job, row: Row, image: Image, first: int, near: int, found: int) -> int:
    begin, end = job.systems.offsets[row.system], job.systems.offsets[row.system + 1]
    while near and row.active:
        start = begin + WARP * (first + lowest_bit(near))
        run = job.lookup.sites, int64(0), start, min(start + WARP, end)
        found, near = scan_run(job, row, image, run, found), near & near - 1
    return found


def _nearby_clusters(job: Job, row: Row) -> int:
    return for_nearby_clusters(job, row, _scan_clusters, no_pairs(job, row))


def cluster_tile(job: Job) -> None:
    batch = job.batch
    for cluster in range(warp_index(), cluster_count(batch.atoms, batch.systems), warp_count()):
        begin, end = cluster_slots(job.systems, batch.systems, cluster)
        if begin < end:
            search_row(job, min(begin + lane(), end - 1), begin + lane() < end, _nearby_clusters)
