"""One row against its group's candidates: the float32 filter, and the float64 second opinion.

The filter computes each candidate's "excess", its squared distance minus the squared radius, and
reads the result as an integer. A hit is then negative, and the lower the nearer to the radius.
"""

from typing import Any

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span
from ..._runtime.simd import LANES, Lanes, splat
from ..frame import inner_radius
from ..geometry import Vector, distance
from ..methods import NAIVE
from .candidates import STEP, site
from .frame import exact_radius
from .pairs import pair_vector
from .state import Job, System, Worker

Points = tuple[Span[np.float32], Span[np.float32], Span[np.float32]]
NOWHERE = 1e18
_SIGN = 2**31
_EXCESS_ERROR = 2.0**-21  # eight float32 roundings
_BYTES_AHEAD = 512


@helper
def close_candidates(worker: Worker) -> None:
    """Fill the last step with points that are near nothing."""
    candidates, count = worker.candidates, worker.candidate_count
    for k in range(count, count + STEP, LANES):
        simd.store(candidates.x, k, splat(NOWHERE))
        simd.store(candidates.y, k, splat(0.0))
        simd.store(candidates.z, k, splat(0.0))


@helper
def doubtful_below(system: System, worker: Worker, cutoff: float, margin: float) -> Lanes:
    """The excess below which rounding may have made a hit of what is no pair."""
    sure = inner_radius(cutoff, system.unit, system.slack) - system.filter_slack
    outer = worker.radius * worker.radius
    return simd.bits(splat(sure * sure - outer - margin if sure > 0.0 else -2.0 * outer))


@helper
def code_window(job: Job, own: int) -> tuple[Lanes, Lanes]:
    """For `_hits`: what to add to a code, and what the sum must stay below.

    Counting on from a pivot, modulo 2**32, the pivot comes last and lower codes just before it.
    So one comparison drops the atom itself, or half of the list. No code is -1.
    """
    pivot = (own - 1 if job.half else -1) if job.self_pairs else own
    return splat(_SIGN - pivot - 1), splat(_SIGN - 1 - max(pivot, 0) * job.half)


@helper
def _excess(points: Points, k: int, centre: Vector, limit: Lanes) -> Lanes:
    excess = simd.add_square(limit, simd.load(points[0], k) - splat(centre[0]))
    excess = simd.add_square(excess, simd.load(points[1], k) - splat(centre[1]))
    return simd.bits(simd.add_square(excess, simd.load(points[2], k) - splat(centre[2])))


@helper
def _hits(
    codes: Span[np.uint32], k: int, excess: Lanes, window: tuple[Lanes, Lanes]
) -> tuple[Lanes, int]:
    found = simd.load(codes, k)
    return found, simd.negative(excess & simd.less(found + window[0], window[1]))


@helper
def append(values: Span[Any], used: int, lanes: Lanes, mask: int) -> int:
    simd.store(values, used, simd.compress(lanes, mask))
    return used + simd.count_lanes(mask)


@helper
def settle(
    job: Job, system: System, atom: int, codes: Span[np.uint32], k: int, unsure: int, cutoff: float
) -> int:
    """Of the `unsure` lanes of the codes from `k` on, the mask of those that are no pairs."""
    refused = 0
    while unsure:
        lane = simd.first_lane(unsure)
        is_pair = distance(pair_vector(job, system, atom, codes[k + lane])) < cutoff
        refused |= (not is_pair) << lane
        unsure &= unsure - 1
    return refused


@helper
def filter_row(
    job: Job, system: System, worker: Worker, slot: int, first: int, doubtful: Lanes
) -> int:
    """Write the codes of a slot's neighbors to the block from `first` on; returns their end.

    For several cutoffs, or for layers, their excesses go to `worker.excesses`.
    """
    candidates, block, count = worker.candidates, worker.block, worker.candidate_count
    points, codes = (candidates.x, candidates.y, candidates.z), candidates.codes
    centre, own = site(job.sites, slot), job.sites.codes[slot] + (system.image_count >> 1)
    limit, window = splat(-worker.radius * worker.radius), code_window(job, own)
    excesses, keeps = worker.excesses, job.channels > 1 or job.layerer != 0

    used, lowest, k = first, splat(0), 0
    in_atom_order = system.method == NAIVE and system.image_count == 1
    if job.half and in_atom_order and count == system.end - system.begin:
        k = slot - system.begin  # a molecule's half list need not look at earlier atoms
    while k < count:
        # Four vectors at once, loads before stores, measured a tenth faster than one.
        a, b = _excess(points, k, centre, limit), _excess(points, k + 8, centre, limit)
        c, d = _excess(points, k + 16, centre, limit), _excess(points, k + 24, centre, limit)
        lowest = simd.minimum(lowest, simd.minimum(simd.minimum(a, b), simd.minimum(c, d)))
        codes_a, mask_a = _hits(codes, k, a, window)
        codes_b, mask_b = _hits(codes, k + 8, b, window)
        codes_c, mask_c = _hits(codes, k + 16, c, window)
        codes_d, mask_d = _hits(codes, k + 24, d, window)
        if keeps:
            kept = append(excesses, append(excesses, used - first, a, mask_a), b, mask_b)
            append(excesses, append(excesses, kept, c, mask_c), d, mask_d)
        simd.prefetch(block.address + 4 * used + _BYTES_AHEAD)
        used = append(block, append(block, used, codes_a, mask_a), codes_b, mask_b)
        used = append(block, append(block, used, codes_c, mask_c), codes_d, mask_d)
        k += STEP
    if not simd.negative(simd.less(lowest, doubtful)):
        return used

    # Rare but for crystals with a shell on the cutoff: go again, and ask the predicate.
    used, atom = first, system.begin + (own >> system.image_bits)
    for k in range(0, count, LANES):
        excess = _excess(points, k, centre, limit)
        found, mask = _hits(codes, k, excess, window)
        unsure = mask & simd.negative(simd.less(excess, doubtful))
        mask ^= settle(job, system, atom, codes, k, unsure, worker.cutoff)
        if keeps:
            append(excesses, used - first, excess, mask)
        used = append(block, used, found, mask)
    return used


@kernel
def narrow_row(
    job: Job,
    system: System,
    worker: Worker,
    atom: int,
    first: int,
    end: int,
    used: int,
    cutoff: float,
) -> int:
    """Append the hits of `first:end` that are within a smaller cutoff to the block at `used`."""
    block, excesses, outer = worker.block, worker.excesses, worker.radius * worker.radius
    radius = exact_radius(system, cutoff) + system.filter_slack
    margin = _EXCESS_ERROR * outer  # an excess is rounded on the scale of the larger radius
    beyond = simd.bits(splat(-max(outer - radius * radius - margin, 0.0)))
    doubtful = doubtful_below(system, worker, cutoff, margin)
    for k in range(first, end, LANES):
        excess = simd.load(excesses, k - first)
        mask = simd.negative(simd.less(beyond, excess)) & ((1 << min(end - k, LANES)) - 1)
        unsure = mask & simd.negative(simd.less(excess, doubtful))
        mask ^= settle(job, system, atom, block, k, unsure, cutoff)
        used = append(block, used, simd.load(block, k), mask)
    return used
