"""What every method does with a group of rows: bound it, and collect the sites near the box."""

import math

from ..._runtime import simd
from ..._runtime.compiler import helper
from ..._runtime.simd import LANES, Lanes, splat
from ..geometry import EMPTY_BOX, Vector, combine, extend_box
from .density import BALL_VOLUME
from .frame import exact_radius
from .state import Job, Sites, System, Worker

GROUP_ROWS = 16  # where rows are neighbors in space: more would widen the box, fewer share less
LARGEST_GROUP = 64  # where they are not
STEP = 4 * LANES  # the scan reads so many candidates at once, so buffers need that much to spare


@helper
def site(sites: Sites, slot: int) -> Vector:
    return sites.x[slot], sites.y[slot], sites.z[slot]


@helper
def volume_near_box(sides: Vector) -> float:
    """The volume within one unit of a box, for the cost model."""
    a, b, c = sides
    return a * b * c + 2.0 * (a * b + b * c + c * a) + math.pi * (a + b + c) + BALL_VOLUME


@helper
def row_atom(job: Job, system: System, row: int) -> int:
    return system.begin + (job.sites.codes[job.queue[row]] >> system.image_bits)


@helper
def open_group(job: Job, system: System, worker: Worker, end: int) -> None:
    """Make the queue's rows from `worker.next` to `end` the group at hand, with no candidates."""
    low, high = EMPTY_BOX
    limit = 0.0 if job.rules.has_limits else job.cutoff
    for row in range(worker.next, end):
        low, high = extend_box(low, high, site(job.sites, job.queue[row]))
        if job.rules.has_limits:
            limit = max(limit, job.rules.limits[row_atom(job, system, row)])
    worker.cutoff = min(limit, job.cutoff)
    worker.exact_radius = exact_radius(system, worker.cutoff)
    worker.radius = worker.exact_radius + system.filter_slack
    worker.low, worker.high = low, high
    # A group with no candidates still has its list closed.
    worker.candidate_count, worker.wanted = 0, STEP * (worker.candidates.x.size < STEP)


@helper
def _gap(value: Lanes, low: float, high: float) -> Lanes:
    return value - simd.minimum(simd.maximum(value, splat(low)), splat(high))


@helper
def gather_run(
    sites: Sites, begin: int, end: int, offset: Vector, image: int, worker: Worker
) -> None:
    """Add the sites of a range that, moved by `offset`, lie within the radius of the box."""
    count, into = worker.candidate_count, worker.candidates
    if count + end - begin + STEP > into.x.size:
        worker.wanted = max(worker.wanted, count) + end - begin
        return
    low, high, limit = worker.low, worker.high, splat(-worker.radius * worker.radius)
    from_x, from_y, from_z, from_codes = sites.x, sites.y, sites.z, sites.codes
    to_x, to_y, to_z, to_codes = into.x, into.y, into.z, into.codes
    while begin < end:
        x = simd.load(from_x, begin) + splat(offset[0])
        y = simd.load(from_y, begin) + splat(offset[1])
        z = simd.load(from_z, begin) + splat(offset[2])
        codes = simd.load(from_codes, begin) + splat(image)
        excess = simd.add_square(limit, _gap(x, low[0], high[0]))
        excess = simd.add_square(excess, _gap(y, low[1], high[1]))
        excess = simd.add_square(excess, _gap(z, low[2], high[2]))
        near = simd.negative(simd.bits(excess)) & ((1 << min(end - begin, LANES)) - 1)
        simd.store(to_x, count, simd.compress(x, near))
        simd.store(to_y, count, simd.compress(y, near))
        simd.store(to_z, count, simd.compress(z, near))
        simd.store(to_codes, count, simd.compress(codes, near))
        count += simd.count_lanes(near)
        begin += LANES
    worker.candidate_count = count


@helper
def gather_image(
    job: Job, system: System, worker: Worker, begin: int, end: int, image: tuple[int, int, int]
) -> None:
    """Gather a range of slots as they stand in the image that lies so many cells away."""
    a, b, c = image
    axes = system.axes
    place = ((a + axes[0].images) * (2 * axes[1].images + 1) + b + axes[1].images) * (
        2 * axes[2].images + 1
    ) + (c + axes[2].images)
    number = job.images[4 * (system.images_begin + place) + 3]
    offset = combine((float(a), float(b), float(c)), system.upright)
    gather_run(job.sites, begin, end, offset, number, worker)
