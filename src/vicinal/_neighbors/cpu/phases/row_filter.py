"""Testing one row against its group's candidates: a float32 filter, then the exact test.

The filter computes each candidate's "excess": its squared distance minus the squared radius. The
bits of that float are compared as an integer. A hit is then negative, and the closer it is to the
radius, the lower the integer. Hits so close that rounding matters are "borderline". Only they get
the exact test, in float64.
"""

from typing import Any

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span
from ...._runtime.numba.simd import LANES, Lanes, append, splat, widest
from ...core.geometry import distance
from ...core.methods import NAIVE
from ...core.search_cell import inner_radius, outer_radius
from ..codes import pair_vector
from ..methods.candidates import STEP, site
from ..records import CpuJob, SystemRecord, Worker

FAR_AWAY = 1e18
_SIGN = 2**31
EXCESS_ERROR = 2.0**-21  # eight float32 roundings
_BYTES_AHEAD = 512


@helper
def pad_candidates(worker: Worker) -> None:
    """Append far-away points, so that the filter can always read a whole step."""
    candidates, count = worker.candidates, worker.candidate_count
    for k in range(count, count + STEP, LANES):
        simd.store(candidates.x, k, splat(FAR_AWAY))
        simd.store(candidates.y, k, splat(0.0))
        simd.store(candidates.z, k, splat(0.0))


@helper
def borderline_excess(system: SystemRecord, worker: Worker, cutoff: float, margin: float) -> Lanes:
    """A hit is borderline if its excess, as an integer, is below this."""
    inner = inner_radius(cutoff, system.unit, worker.error_bound)
    outer = worker.radius * worker.radius
    return simd.bits(splat(inner * inner - outer - margin if inner > 0.0 else -2.0 * outer))


@helper
def excess_margin(worker: Worker) -> float:
    """Two hits whose excesses differ by more than this have exact lengths in the same order."""
    # Two lengths may each be off by the error bound, and two excesses by their own rounding.
    return worker.radius * (4.0 * worker.error_bound + 3.0 * EXCESS_ERROR * worker.radius)


@helper
def code_limits_for(job: CpuJob, own: int) -> tuple[Lanes, Lanes]:
    """An offset to add to each code, and a limit that the sum must stay below.

    The offset rotates the codes modulo 2**32, so that the pivot becomes the largest and the lower
    codes come just before it. So one comparison drops the atom itself, or for a half list all lower
    codes too. A pivot of -1 drops nothing, because no code has that value.
    """
    pivot = (own - 1 if job.half else -1) if job.self_pairs else own
    return splat(_SIGN - pivot - 1), splat(_SIGN - 1 - max(pivot, 0) * job.half)


@helper
def _test(tests: Any, k: int) -> tuple[Lanes, Lanes, int]:
    """For one vector of candidates: their excesses, their codes, and the mask of the hits."""
    points, codes, centre, limit, code_limits = tests
    square = simd.add_square(limit, simd.load_like(points[0], k, limit) - centre[0])
    square = simd.add_square(square, simd.load_like(points[1], k, limit) - centre[1])
    excess = simd.bits(simd.add_square(square, simd.load_like(points[2], k, limit) - centre[2]))
    found = simd.load_like(codes, k, limit)
    return excess, found, simd.negative(excess & simd.less(found + code_limits[0], code_limits[1]))


@helper
def _append_step(values: Span[Any], used: int, vectors: Any, masks: Any) -> int:
    """Append the hits of four vectors, or of two if those make a step. Returns the new end."""
    used = append(values, append(values, used, vectors[0], masks[0]), vectors[1], masks[1])
    if 2 * simd.width_of(vectors[0]) < STEP:
        used = append(values, append(values, used, vectors[2], masks[2]), vectors[3], masks[3])
    return used


@helper
def _filter_steps(
    worker: Worker, tests: Any, k: int, first: int, stores_excesses: bool
) -> tuple[int, Lanes]:
    """Filter the candidates from `k` on. Returns the end of the hits, and the lowest excesses."""
    block, excesses, count = worker.block, worker.excesses, worker.candidate_count
    used, lowest = first, widest(splat(0))
    width = simd.width_of(lowest)
    while k < count:
        simd.prefetch(block.address + 4 * used + _BYTES_AHEAD)
        # All loads of a step come before its stores, which is a tenth faster.
        a, b = _test(tests, k), _test(tests, k + width)
        c, d = a, b
        if 2 * width < STEP:
            c, d = _test(tests, k + 2 * width), _test(tests, k + 3 * width)
        lowest = simd.minimum(
            lowest, simd.minimum(simd.minimum(a[0], b[0]), simd.minimum(c[0], d[0]))
        )
        masks = a[2], b[2], c[2], d[2]
        if stores_excesses:
            _append_step(excesses, used - first, (a[0], b[0], c[0], d[0]), masks)
        used = _append_step(block, used, (a[1], b[1], c[1], d[1]), masks)
        k += STEP
    return used, lowest


@helper
def rejected_by_exact_test(
    job: CpuJob,
    system: SystemRecord,
    atom: int,
    codes: Span[np.uint32],
    k: int,
    undecided: int,
    cutoff: float,
) -> int:
    """Apply the exact test to the `undecided` lanes of `codes[k:]`. Returns those that fail."""
    rejected = 0
    while undecided:
        lane = simd.first_lane(undecided)
        is_pair = distance(pair_vector(job, system, atom, codes[k + lane])) < cutoff
        rejected |= (not is_pair) << lane
        undecided &= undecided - 1
    return rejected


@helper
def filter_row(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    sorted_index: int,
    first: int,
    borderline: Lanes,
) -> int:
    """Write the codes of one row's neighbors to the block, from `first` on. Returns their end.

    If `job.stores_excesses`, theirs go to `worker.excesses`.
    """
    candidates, block, count = worker.candidates, worker.block, worker.candidate_count
    points, codes = (candidates.x, candidates.y, candidates.z), candidates.codes
    x, y, z = site(job.sites, sorted_index)
    centre = splat(x), splat(y), splat(z)
    own = job.sites.codes[sorted_index] + (system.image_count >> 1)
    limit, code_limits = splat(-worker.radius * worker.radius), code_limits_for(job, own)
    excesses = worker.excesses
    stores_excesses = job.stores_excesses

    wide_centre = widest(centre[0]), widest(centre[1]), widest(centre[2])
    tests = (
        points,
        codes,
        wide_centre,
        widest(limit),
        (widest(code_limits[0]), widest(code_limits[1])),
    )
    k = 0
    in_atom_order = system.method == NAIVE and system.image_count == 1
    if job.half and in_atom_order and count == system.end - system.begin:
        k = sorted_index - system.begin  # a half list with no images can skip the earlier atoms
    if stores_excesses:  # a loop for each case, so that the usual one has registers to spare
        used, lowest = _filter_steps(worker, tests, k, first, True)
    else:
        used, lowest = _filter_steps(worker, tests, k, first, False)
    if not simd.negative(simd.less(lowest, widest(borderline))):
        return used

    # Some hit is borderline, so repeat the row with the exact test. This is rare, except in
    # crystals that have neighbors exactly at the cutoff.
    used, atom = first, system.begin + (own >> system.image_bits)
    for k in range(0, count, LANES):
        excess, found, mask = _test((points, codes, centre, limit, code_limits), k)
        undecided = mask & simd.negative(simd.less(excess, borderline))
        mask ^= rejected_by_exact_test(job, system, atom, codes, k, undecided, worker.cutoff)
        if stores_excesses:
            append(excesses, used - first, excess, mask)
        used = append(block, used, found, mask)
    return used


@kernel
def filter_smaller_cutoff(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    atom: int,
    first: int,
    end: int,
    used: int,
    cutoff: float,
) -> int:
    """Append the hits of `first:end` that are within a smaller cutoff to the block at `used`."""
    block, excesses, outer = worker.block, worker.excesses, worker.radius * worker.radius
    cutoff = min(cutoff, worker.cutoff)
    radius = outer_radius(cutoff, system.unit, worker.error_bound)
    margin = EXCESS_ERROR * outer  # an excess is rounded on the scale of the larger radius
    beyond = simd.bits(splat(-max(outer - radius * radius - margin, 0.0)))
    borderline = borderline_excess(system, worker, cutoff, margin)
    for k in range(first, end, LANES):
        excess = simd.load(excesses, k - first)
        mask = simd.negative(simd.less(beyond, excess)) & ((1 << min(end - k, LANES)) - 1)
        undecided = mask & simd.negative(simd.less(excess, borderline))
        mask ^= rejected_by_exact_test(job, system, atom, block, k, undecided, cutoff)
        used = append(block, used, simd.load(block, k), mask)
    return used
