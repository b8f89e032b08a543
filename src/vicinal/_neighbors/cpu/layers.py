"""A Verlet list's rows in layers by their length at the search, so that few entries need a test.

Atoms drift by far less than they may. The inner layers are then surely pairs, and the outer ones
surely not. Lengths are in units of the cutoff plus the skin.
"""

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span, window
from ..._runtime.simd import LANES, splat
from ..drift import MOTION, SHRINKAGE, STRETCH
from ..kept import FRAME, LAYERS, SKIN
from .row_filter import append
from .state import Job, System, Worker

LEAST_SKIN, LONGEST_ROW = 2.0**-7, 2**16 - 1
_ROOT_ERROR = 1e-3  # of a length, from the rounding of its square in float32
Bands = tuple[float, float, float, float]


@helper
def _spacing(skin: float) -> tuple[float, float]:
    """The first boundary, within which all stay pairs, and the step to each next."""
    return 1.0 - 2.0 * skin, 2.0 * skin / LAYERS


@helper
def _within(excesses: Span[np.int32], k: int, end: int, limit: simd.Lanes) -> tuple[int, int]:
    """Masks of the hits from `k` on that are shorter than a boundary, and of the others."""
    present = (1 << min(end - k, LANES)) - 1
    inside = simd.negative(simd.less(limit, simd.load(excesses, k))) & present
    return inside, inside ^ present


@kernel
def order_by_layer(job: Job, worker: Worker, slot: int, first: int, end: int) -> int:
    """Peel one layer after the other off a row's hits, and note where each ends."""
    block, excesses, rest, count = worker.block, worker.excesses, worker.site_list, end - first
    ends, (boundary, step) = window(job.kept.layers, LAYERS * slot, LAYERS), _spacing(job.kept.skin)
    for k in range(0, count, LANES):
        simd.store(rest, k, simd.load(block, first + k))
    used = first
    for layer in range(LAYERS):
        length = max(boundary + layer * step, 0.0)
        limit, left = simd.bits(splat(length * length - worker.radius * worker.radius)), 0
        for k in range(0, count, LANES):
            inside, outside = _within(excesses, k, count, limit)
            codes, own = simd.load(rest, k), simd.load(excesses, k)
            used = append(block, used, codes, inside)
            append(excesses, left, own, outside)
            left = append(rest, left, codes, outside)
        count, ends[layer] = left, min(used - first, LONGEST_ROW)
    for k in range(0, count, LANES):
        simd.store(block, used + k, simd.load(rest, k))
    return 0


@helper
def bands_for(job: Job, system: System, index: int, cutoff: float) -> Bands:
    """For `doubtful_entries`: the last sure boundary and the first hopeless one, as lines in a
    row's own drift."""
    motions, (boundary, step) = job.kept.motions, _spacing(job.kept.frames[FRAME * index + SKIN])
    stretch, shrinkage = motions[MOTION * index + STRETCH], motions[MOTION * index + SHRINKAGE]
    length, other = cutoff / system.unit, job.kept.drifts[index]
    other += _ROOT_ERROR + 4.0 * (system.slack + system.filter_slack)
    return (
        ((length - other) / stretch - boundary) / step,
        -1.0 / (stretch * step),
        ((length + other) / shrinkage - boundary) / step,
        1.0 / (shrinkage * step),
    )


@helper
def doubtful_entries(
    job: Job, slot: int, count: int, drift: float, bands: Bands
) -> tuple[int, int]:
    """The range of a row's entries that may be pairs or not. All before it are."""
    ends, sure, hopeless = job.kept.layers, bands[0] + bands[1] * drift, bands[2] + bands[3] * drift
    if count >= LONGEST_ROW:
        return 0, count
    begin = ends[LAYERS * slot + min(int(sure), LAYERS - 1)] if sure >= 0.0 else 0
    if hopeless < LAYERS - 1.0:
        return begin, ends[LAYERS * slot + (int(hopeless) + 1 if hopeless >= 0.0 else 0)]
    return begin, count
