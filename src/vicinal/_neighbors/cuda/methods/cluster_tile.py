"""A warp takes a cluster of 32 atoms in Morton order, and scans the clusters that are near it.

The lanes test 32 bounding boxes at once, and a ballot tells the warp which clusters to scan.
"""

from typing import Any

import numpy as np

from ...._runtime.cuda.intrinsics import (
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
from ...core.geometry import Vector, combine
from ..access import integer, matrix, real
from ..codes import Image
from ..phases.row_filter import Row, image_range, no_pairs, scan_run, search_row
from ..records import FILTER_ERROR_BOUND, ROTATED_CELL, SEARCHED, UNBOUNDED, CudaJob, SystemRecords


def cluster_count(atoms: int, systems: int) -> int:
    """The cluster numbers that these atoms and systems take. Each system may leave one unused."""
    return (atoms >> 5) + systems


def cluster_range(systems: SystemRecords, count: int, cluster: int) -> tuple[int, int]:
    """A cluster's sorted indices: none if it is unused, or if its system is not searched."""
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


def build_boxes(job: CudaJob) -> None:
    batch, sites = job.batch, job.lookup.sites
    for cluster in range(warp_index(), cluster_count(batch.atoms, batch.systems), warp_count()):
        begin, end = cluster_range(job.systems, batch.systems, cluster)
        if begin < end:
            sorted_index = min(begin + lane(), end - 1)
            point = sites.x[sorted_index], sites.y[sorted_index], sites.z[sorted_index]
            for k in range(3):
                low, high = -warp_max(-point[k]), warp_max(point[k])
                if lane() == 0:
                    job.lookup.boxes[6 * cluster + k] = low
                    job.lookup.boxes[6 * cluster + 3 + k] = high


def _square_gap(boxes: Pointer[np.float32], own: int, other: int, offset: Vector) -> float:
    """The squared distance between two bounding boxes, with the other one moved by `offset`."""
    square = 0.0
    for k in range(3):
        below = boxes[6 * other + k] + offset[k] - boxes[6 * own + 3 + k]
        above = boxes[6 * own + k] - (boxes[6 * other + 3 + k] + offset[k])
        gap = max(below, above, 0.0)
        square += gap * gap
    return square


def _warp_images(systems: SystemRecords, row: Row, axis: int) -> tuple[int, int]:
    """The range of images that covers those of all the warp's rows."""
    first, end = UNBOUNDED, -UNBOUNDED
    if row.active:
        first, end = image_range(systems, row, axis, row.fractions[axis])
    return -warp_max(-first), warp_max(end)


def _visit_image(
    job: CudaJob, row: Row, image: Image, radius: float, visit: Any, found: int
) -> int:
    begin, end = job.systems.offsets[row.system], job.systems.offsets[row.system + 1]
    cells = float(image[0]), float(image[1]), float(image[2])
    offset = combine(cells, matrix(job.systems, row.system, ROTATED_CELL))
    base, clusters = cluster_count(begin, row.system), (end - begin + WARP - 1) >> 5
    own = base + (row.sorted_index - begin >> 5)
    for first in range(0, clusters, WARP):
        is_near = first + lane() < clusters
        if is_near:
            is_near = (
                _square_gap(job.lookup.boxes, own, base + first + lane(), offset) < radius * radius
            )
        found = visit(job, row, image, first, int64(ballot(is_near)), found)
    return found


def for_nearby_clusters(job: CudaJob, row: Row, visit: Any, found: int) -> int:
    """`visit` gets an image, the first of 32 clusters, and a mask of those that are near."""
    if ballot(row.active):
        radius = warp_max(row.radius) + real(job.systems, row.system, FILTER_ERROR_BOUND)
        first_a, end_a = _warp_images(job.systems, row, 0)
        first_b, end_b = _warp_images(job.systems, row, 1)
        first_c, end_c = _warp_images(job.systems, row, 2)
        for a in range(first_a, end_a):
            for b in range(first_b, end_b):
                for c in range(first_c, end_c):
                    found = _visit_image(job, row, (a, b, c), radius, visit, found)
    return found


def _scan_clusters(job: CudaJob, row: Row, image: Image, first: int, near: int, found: int) -> int:
    begin, end = job.systems.offsets[row.system], job.systems.offsets[row.system + 1]
    while near and row.active:
        start = begin + WARP * (first + lowest_bit(near))
        run = job.lookup.sites, int64(0), start, min(start + WARP, end)
        found, near = scan_run(job, row, image, run, found), near & near - 1
    return found


def _nearby_clusters(job: CudaJob, row: Row) -> int:
    return for_nearby_clusters(job, row, _scan_clusters, no_pairs(job, row))


def cluster_tile(job: CudaJob) -> None:
    batch = job.batch
    for cluster in range(warp_index(), cluster_count(batch.atoms, batch.systems), warp_count()):
        begin, end = cluster_range(job.systems, batch.systems, cluster)
        if begin < end:
            search_row(job, min(begin + lane(), end - 1), begin + lane() < end, _nearby_clusters)
