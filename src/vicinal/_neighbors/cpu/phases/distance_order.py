"""Sorting a row by `(distance, j, S)`.

Each hit gets a 32-bit key: its rounded squared length in the high bits, and its place in the low
ones. Sorting the keys gives nearly the whole order. Where neighboring keys are within their
rounding, the exact lengths and the codes decide.
"""

import numpy as np

from ...._runtime.numba import bitonic, simd
from ...._runtime.numba.compiler import call, helper, kernel
from ...._runtime.numba.native import Span, span_at, window
from ...._runtime.numba.simd import LANES, splat
from ..records import CpuJob, SystemRecord, Worker
from .row_filter import EXCESS_ERROR, excess_margin

# Excesses are scaled into the floats from 1 to 2, whose mantissas are fixed-point numbers.
_MANTISSA_BITS, _TOP, _RANGE = 23, 1.995, 0.99
_FEWEST_RANKED, _MOST_RANKED = 3, 512
_SIGN = 2**31


@kernel
def sort_by_distance(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    atom: int,
    first: int,
    end: int,
    has_excesses: bool,
) -> None:
    """`has_excesses` tells whether `worker.excesses` are still those of these hits."""
    codes, given = window(worker.block, first, end - first), worker.spare_order
    keys = bitonic.aligned(worker.order)
    excesses = span_at(worker.spare_values, worker.excesses.address, worker.excesses.size)
    span, margin = worker.radius * worker.radius, excess_margin(worker)
    if not has_excesses:
        excesses, span, margin = worker.spare_values, 1.0, 3.0 * EXCESS_ERROR
        _relative_excesses(job, system, worker, atom, codes)
    place_bits = 64 - simd.leading_zeros(codes.size - 1)
    dropped_bits = max(_MANTISSA_BITS + place_bits - 31, 0)
    for k in range(0, codes.size, LANES):
        scaled = simd.load(excesses, k) * splat(_RANGE / span) + splat(_TOP)
        fixed = (simd.bits(scaled) - simd.bits(splat(1.0))) >> splat(dropped_bits)
        simd.store(keys, k, fixed << splat(place_bits) | simd.lane_numbers() + splat(k))
        simd.store(given, k, simd.load(worker.block, first + k))
    bitonic.sort(keys, codes.size)
    for place in range(codes.size):
        codes[place] = given[keys[place] & ((1 << place_bits) - 1)]

    # Scaling rounds each key by up to 1, and dropping bits and adding the place by up to 1 each.
    steps = (int(min(margin / span, 1.0) * 2.0**_MANTISSA_BITS) + 2 >> dropped_bits) + 3
    tolerance, begin, stop = splat(min(steps << place_bits, 2**31 - 1)), 0, 0
    for k in range(0, codes.size - 1, LANES):
        gaps = simd.load(keys, k + 1) - simd.load(keys, k)
        ties = simd.negative(gaps - tolerance) & ((1 << min(codes.size - 1 - k, LANES)) - 1)
        while ties:
            place = k + simd.first_lane(ties)
            if place >= stop:
                _sort_exactly(job, system, worker, atom, window(codes, begin, stop - begin))
                begin = place
            stop, ties = place + 2, ties & (ties - 1)
    _sort_exactly(job, system, worker, atom, window(codes, begin, stop - begin))


@helper
def _relative_excesses(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, codes: Span[np.uint32]
) -> None:
    """Write excesses to `spare_values`, for a radius of 1 that just reaches the farthest hit."""
    lengths, longest = worker.lengths, 1e-300
    call(job.lengths_kernel, (job, system, atom, codes, lengths))
    for k in range(codes.size):
        longest = lengths[k] if lengths[k] > longest else longest
    excesses, scale = worker.spare_values, 1.0 / longest
    for k in range(codes.size):
        excesses[k] = (lengths[k] * scale) * (lengths[k] * scale) - 1.0


@helper
def _sort_exactly(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, codes: Span[np.uint32]
) -> None:
    """Sort by length, and then by code."""
    if codes.size:
        call(job.lengths_kernel, (job, system, atom, codes, worker.lengths))
        if not (_FEWEST_RANKED <= codes.size <= _MOST_RANKED and _sorted_by_rank(worker, codes)):
            _shell_sort(worker.lengths, codes)


@helper
def _sorted_by_rank(worker: Worker, codes: Span[np.uint32]) -> bool:
    """For a crystal's shell, whose order is random: count the hits before each, with no branch.

    Returns false, and does nothing, if the lengths differ by more last places than int32 holds.
    """
    bits = span_at(worker.keys, worker.lengths.address, codes.size)  # the lengths, as int64
    given, ranks = (
        worker.spare_order,
        span_at(worker.order, worker.keys.address, codes.size + LANES),
    )
    differences, spread = span_at(given, worker.spare_values.address, codes.size + LANES), 0
    for k in range(codes.size):
        differences[k], spread = bits[k] - bits[0], spread | abs(bits[k] - bits[0])
        given[k] = codes[k] - _SIGN
    if spread >= _SIGN - 1:
        return False
    for k in range(0, codes.size, LANES):
        own, own_codes, rank = simd.load(differences, k), simd.load(given, k), splat(0)
        for other in range(codes.size):
            tie_break = simd.less(splat(given[other]), own_codes)  # -1 for a lower code
            rank = rank - simd.less(splat(differences[other]) + tie_break, own)
        simd.store(ranks, k, rank)
    for k in range(codes.size):
        codes[ranks[k]] = given[k] + _SIGN
    return True


@helper
def _shell_sort(lengths: Span[np.float64], codes: Span[np.uint32]) -> None:
    gap = 1
    while 9 * gap < codes.size:
        gap = 3 * gap + 1
    while gap:
        for item in range(gap, codes.size):
            length, code, place = lengths[item], codes[item], item
            while place >= gap and (
                (lengths[place - gap] > length)
                | ((lengths[place - gap] == length) & (codes[place - gap] > code))
            ):
                lengths[place], codes[place] = lengths[place - gap], codes[place - gap]
                place -= gap
            lengths[place], codes[place] = length, code
        gap //= 3
