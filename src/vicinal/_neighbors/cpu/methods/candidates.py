"""What all methods share: a group's bounding box, and collecting the sites near it.

A method names "runs": ranges of sorted atoms, each in one image. The sites of a run that are within
the radius of the box become the group's candidates.
"""

import math
from typing import Any

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import helper
from ...._runtime.numba.simd import LANES, Lanes, append, splat
from ...core.geometry import EMPTY_BOX, Vector, combine, extend_box
from ...core.search_cell import outer_radius
from ..density import BALL_VOLUME
from ..records import CpuJob, Sites, SystemRecord, Worker

GROUP_ROWS = 16  # for rows that are close in space: more widen the box, fewer share less work
LARGEST_GROUP = 64  # for rows in the input order
STEP = 4 * LANES  # candidates that the filter reads at once; buffers need this much extra


@helper
def site(sites: Sites, sorted_index: int) -> Vector:
    return sites.x[sorted_index], sites.y[sorted_index], sites.z[sorted_index]


@helper
def volume_near_box(sides: Vector) -> float:
    """The volume within one unit of a box, for the cost model."""
    a, b, c = sides
    return a * b * c + 2.0 * (a * b + b * c + c * a) + math.pi * (a + b + c) + BALL_VOLUME


@helper
def row_atom(job: CpuJob, system: SystemRecord, row: int) -> int:
    return system.begin + (job.sites.codes[job.queue[row]] >> system.image_bits)


@helper
def begin_group(job: CpuJob, system: SystemRecord, worker: Worker, end: int) -> None:
    """Start a group of the queue's rows from `worker.next` to `end`: set its box and radius."""
    low, high = EMPTY_BOX
    limit = 0.0 if job.rules.has_pair_cutoffs else system.cutoff
    for row in range(worker.next, end):
        low, high = extend_box(low, high, site(job.sites, job.queue[row]))
        if job.rules.has_pair_cutoffs:
            limit = max(limit, job.rules.limits[row_atom(job, system, row)])
    set_cutoff(system, worker, min(limit, system.cutoff))
    worker.low, worker.high = low, high
    clear_candidates(worker)


@helper
def set_cutoff(system: SystemRecord, worker: Worker, cutoff: float) -> None:
    """Set a group's cutoff and radii, for sites that share the origin of their system."""
    worker.cutoff, worker.error_bound = cutoff, system.error_bound + system.filter_error_bound
    worker.exact_radius = outer_radius(cutoff, system.unit, system.error_bound)
    worker.radius = worker.exact_radius + system.filter_error_bound


@helper
def clear_candidates(worker: Worker) -> None:
    # Even a group with no candidates needs space for `pad_candidates`.
    worker.candidate_count, worker.needed_size = 0, STEP * (worker.candidates.x.size < STEP)


@helper
def _gap(value: Lanes, low: float, high: float) -> Lanes:
    """The signed distance from an interval, or 0 inside it."""
    return value - simd.minimum(simd.maximum(value, splat(low)), splat(high))


@helper
def gather_sites(load: Any, source: Any, begin: int, end: int, image: int, worker: Worker) -> None:
    """Add the sites of a run that lie within the radius of the box.

    `load(source, k)` gives the x, y, z and codes of eight. If the buffer may be too small, this
    only sets `worker.needed_size`.
    """
    count, into = worker.candidate_count, worker.candidates
    if count + end - begin + STEP > into.x.size:
        worker.needed_size = max(worker.needed_size, count) + end - begin
        return
    low, high, limit = worker.low, worker.high, splat(-worker.radius * worker.radius)
    to_x, to_y, to_z, to_codes = into.x, into.y, into.z, into.codes
    while begin < end:
        x, y, z, codes = load(source, begin)
        excess = simd.add_square(limit, _gap(x, low[0], high[0]))
        excess = simd.add_square(excess, _gap(y, low[1], high[1]))
        excess = simd.add_square(excess, _gap(z, low[2], high[2]))
        near = simd.negative(simd.bits(excess)) & ((1 << min(end - begin, LANES)) - 1)
        append(to_x, count, x, near)
        append(to_y, count, y, near)
        append(to_z, count, z, near)
        count = append(to_codes, count, codes + splat(image), near)
        begin += LANES
    worker.candidate_count = count


@helper
def _load_sites(source: Any, k: int) -> Any:
    (xs, ys, zs, codes), (dx, dy, dz) = source
    x, y, z = simd.load(xs, k) + dx, simd.load(ys, k) + dy, simd.load(zs, k) + dz
    return x, y, z, simd.load(codes, k)


@helper
def gather_run(
    sites: Sites, begin: int, end: int, offset: Vector, image: int, worker: Worker
) -> None:
    """Gather a run of sites that are moved by `offset`."""
    move = splat(offset[0]), splat(offset[1]), splat(offset[2])
    source = (sites.x, sites.y, sites.z, sites.codes), move
    gather_sites(_load_sites, source, begin, end, image, worker)


@helper
def image_number(job: CpuJob, system: SystemRecord, image: tuple[int, int, int]) -> int:
    """The number of the periodic image that is `image` cells away along the search basis."""
    (a, b, c), axes = image, system.axes
    place = (a + axes[0].images) * (2 * axes[1].images + 1) + b + axes[1].images
    place = place * (2 * axes[2].images + 1) + c + axes[2].images
    return job.images[4 * (system.images_begin + place) + 3]


@helper
def gather_image(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    begin: int,
    end: int,
    image: tuple[int, int, int],
) -> None:
    """Gather a run in one periodic image."""
    a, b, c = image
    offset = combine((float(a), float(b), float(c)), system.rotated_cell)
    gather_run(job.sites, begin, end, offset, image_number(job, system, image), worker)
