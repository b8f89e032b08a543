"""A warp takes rows of one cluster of 32 atoms in Morton order, and scans the clusters near it.

The lanes test 32 bounding boxes at once, and a ballot tells the warp which clusters to scan.
"""

from typing import Any

import numpy as np

from ...._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    ballot,
    int32,
    int64,
    lane,
    load_quad,
    lowest_bit,
    single_of,
    strided,
    warp_count,
    warp_index,
    warp_max,
)
from ...core.geometry import Vector, combine
from ..access import candidates_end, integer, matrix, real
from ..codes import Image, as_reals, image_code
from ..phases.rows import Row, centre_in, image_range
from ..phases.scan import Tally, begin_scan, scan_run, scans_of, search_row
from ..records import FILTER_ERROR_BOUND, MAX_IMAGES, ROTATED_CELL, SEARCHED, CudaJob, SystemRecords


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
    batch = job.batch
    for cluster in strided(warp_index(), cluster_count(batch.atoms, batch.systems), warp_count()):
        begin, end = cluster_range(job.systems, batch.systems, cluster)
        if begin < end:
            x, y, z, _ = load_quad(job.lookup.sites, min(begin + lane(), end - 1))
            point = single_of(x), single_of(y), single_of(z)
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


def _warp_images(job: CudaJob, row: Row, axis: int) -> tuple[int, int]:
    """The range of images that covers those of all the warp's rows."""
    first, last = int32(MAX_IMAGES), int32(-MAX_IMAGES)
    if row.active:
        first, last = image_range(job, row, axis)
    return -warp_max(int32(-first)), warp_max(last) + 1


def _visit_image(
    job: CudaJob, row: Row, image: Image, radius: float, visit: Any, found: Any
) -> Any:
    begin, end = (
        job.systems.offsets[row.owner.system],
        candidates_end(job.systems, row.owner.system),
    )
    offset = combine(as_reals(image), matrix(job.systems, row.owner.system, ROTATED_CELL))
    base, clusters = cluster_count(begin, row.owner.system), (end - begin + WARP - 1) >> 5
    own = base + (row.sorted_index - begin >> 5)
    for first in strided(0, clusters, WARP):
        is_near = first + lane() < clusters
        if is_near:
            is_near = (
                _square_gap(job.lookup.boxes, own, base + first + lane(), offset) < radius * radius
            )
        found = visit(job, row, image, first, int64(ballot(is_near)), found)
    return found


def for_nearby_clusters(job: CudaJob, row: Row, visit: Any, found: Any) -> Any:
    """`visit` gets an image, the first of 32 clusters, and a mask of those that are near."""
    if ballot(row.active):
        radius = np.float64(warp_max(row.radius)) + real(
            job.systems, row.owner.system, FILTER_ERROR_BOUND
        )
        first_a, end_a = _warp_images(job, row, 0)
        first_b, end_b = _warp_images(job, row, 1)
        first_c, end_c = _warp_images(job, row, 2)
        for a in range(first_a, end_a):
            for b in range(first_b, end_b):
                for c in range(first_c, end_c):
                    found = _visit_image(job, row, (a, b, c), radius, visit, found)
    return found


def _scan_near(job: CudaJob, row: Row, image: Image, first: int, near: int, tally: Tally) -> Tally:
    begin, end = (
        job.systems.offsets[row.owner.system],
        candidates_end(job.systems, row.owner.system),
    )
    if near:
        centre, code = (
            centre_in(job, row.owner, image),
            image_code(job.systems, row.owner.system, image),
        )
        while near:
            start = begin + WARP * (first + lowest_bit(near))
            run_end = int32(min(start + WARP, end))
            tally = scan_run(
                job, row, tally, int32(start + row.group.member), run_end, centre, code
            )
            near &= near - 1
    return tally


def _nearby_clusters(job: CudaJob, row: Row, tally: Tally) -> Tally:
    return for_nearby_clusters(job, row, _scan_near, tally)


def _scan_clusters(job: CudaJob) -> None:
    """A cluster takes as many warps as a row has lanes."""
    batch, group = job.batch, begin_scan(job)
    tasks = cluster_count(batch.atoms, batch.systems) << group.bits
    for task in strided(warp_index(), tasks, warp_count()):
        begin, end = cluster_range(job.systems, batch.systems, task >> group.bits)
        first = begin + (task & group.size - 1) * (WARP >> group.bits)
        if first < end:
            search_row(job, group, first + (lane() >> group.bits), end, _nearby_clusters)


SCANS = scans_of(_scan_clusters, "scan_clusters", has_lean_builds=False)
