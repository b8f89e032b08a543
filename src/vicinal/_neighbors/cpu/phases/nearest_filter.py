"""Choosing a row's k nearest hits from the filter's float32 excesses, where those can decide.

It spares most rows the exact lengths, and only the chosen hits are sorted, not all candidates.
"""

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import call, helper, kernel
from ...._runtime.numba.native import Span, window
from ...._runtime.numba.simd import LANES, Lanes, append, splat
from ..records import CpuJob, SystemRecord, Worker
from .row_filter import excess_margin
from .sorting import sort_codes

MAX_NEAREST = 64
_MAX_RANKED = 256  # ranking compares each value with all others
_LOWEST, _HIGHEST = -(2**31), 2**31 - 1


@kernel
def select_nearest(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, first: int, end: int
) -> int:
    """Stands in for `select_row` if `nearest` is the only rule. Returns the new end of the hits."""
    k = job.nearest
    if k < end - first <= _MAX_RANKED:
        end = _drop_farther(worker, k, first, end)
    if end - first <= _MAX_RANKED:
        _sort_by_rank(worker, first, end - first)
    else:
        order = sort_codes(system, worker, window(worker.block, first, end - first))
        for place in range(end - first):
            worker.block[first + place] = worker.keys[order[place]]
    if end - first > k:  # the k-th is tied, or nearly so
        end = call(job.exact_select_kernel, (job, system, worker, atom, first, end))
    elif end - first == k:
        job.rules.kth_distances[atom] = 0.0  # any length below the radius finishes the row
    return end


@helper
def _ranks(values: Span[np.int32], count: int, own: Lanes) -> Lanes:
    """How many of the values are greater than each lane. They must be padded with the lowest."""
    ranks = splat(0)
    for first in range(0, count, LANES):
        for lane in range(LANES):
            ranks = ranks - simd.less(own, splat(values[first + lane]))
    return ranks


@helper
def _drop_farther(worker: Worker, k: int, first: int, end: int) -> int:
    """Drop the hits that are surely farther than k others. The nearer has the greater integer."""
    excesses, block, count, lowest = worker.excesses, worker.block, end - first, splat(_HIGHEST)
    simd.store(excesses, count, splat(_LOWEST))
    for place in range(0, count, LANES):
        own = simd.load(excesses, place)
        ranks = _ranks(excesses, count, own)
        is_near, is_far = simd.less(ranks, splat(k)), simd.less(splat(k - 1), ranks)
        lowest = simd.minimum(lowest, (own & is_near) | (splat(_HIGHEST) & is_far))
    kth = simd.lowest_as_float(lowest)

    limit, new_end = simd.bits(splat(-max(-kth - excess_margin(worker), 0.0))), first
    for place in range(0, count, LANES):
        farther = simd.negative(simd.less(simd.load(excesses, place), limit))
        kept = ~farther & ((1 << min(count - place, LANES)) - 1)
        new_end = append(block, new_end, simd.load(block, first + place), kept)
    return new_end


@helper
def _sort_by_rank(worker: Worker, first: int, count: int) -> None:
    """Sort some codes of the block. The excesses are no longer needed, so they hold the keys.

    A key is `_HIGHEST - code`: a signed integer that is greater for an earlier code.
    """
    keys, ranks, block = worker.excesses, worker.order, worker.block
    for place in range(0, count, LANES):
        simd.store(keys, place, splat(_HIGHEST) - simd.load(block, first + place))
    simd.store(keys, count, splat(_LOWEST))
    for place in range(0, count, LANES):
        simd.store(ranks, place, _ranks(keys, count, simd.load(keys, place)))
    for place in range(count):
        block[first + ranks[place]] = _HIGHEST - keys[place]
