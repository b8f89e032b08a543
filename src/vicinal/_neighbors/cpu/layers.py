"""A Verlet list's rows in layers by their length at the search, so that few entries need a test.

Atoms drift by far less than they may. The inner layers are then surely pairs, and the outer ones
surely not. Lengths are in units of the cutoff plus the skin.
"""

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import window
from ..._runtime.simd import LANES, splat
from ..drift import MOTION, SHRINKAGE, STRETCH
from ..kept import FRAME, LAYERS, SKIN
from .row_filter import append
from .state import Job, System, Worker

LEAST_SKIN, LONGEST_ROW = 2.0**-7, 2**16 - 1
_ROOT_ERROR = 1e-3  # of a length, from the rounding of its square in float32
_ALL_LANES = 2**LANES - 1
Bands = tuple[float, float, float, float]


@helper
def _spacing(skin: float) -> tuple[float, float]:
    """The first boundary, within which all stay pairs, and the step to each next."""
    return 1.0 - 2.0 * skin, 2.0 * skin / LAYERS


@helper
def _boundary(job: Job, worker: Worker, layer: int) -> simd.Lanes:
    """As an excess, whose bits fall as the length rises."""
    first, step = _spacing(job.kept.skin)
    length = max(first + layer * step, 0.0)
    return simd.bits(splat(length * length - worker.radius * worker.radius))


@kernel
def order_by_layer(job: Job, worker: Worker, slot: int, first: int, end: int) -> int:
    """Reorder a row's hits, and note where each layer ends."""
    block, excesses, rest = worker.block, worker.excesses, worker.site_list
    ends, outer = window(job.kept.layers, LAYERS * slot, LAYERS), _boundary(job, worker, 0)
    used, count = first, 0
    for k in range(0, end - first, LANES):  # half of them lie in the first, so take that away
        codes, own = simd.load(block, first + k), simd.load(excesses, k)
        present = (1 << min(end - first - k, LANES)) - 1
        inside = simd.negative(simd.less(outer, own)) & present
        used = append(block, used, codes, inside)
        append(excesses, count, own, inside ^ present)
        count = append(rest, count, codes, inside ^ present)
    simd.store(excesses, count, splat(0))  # which is inside every boundary, so in no layer
    for layer in range(LAYERS):
        ends[layer], inner = min(used - first, LONGEST_ROW), outer
        outer = _boundary(job, worker, layer + 1)
        for k in range(0, count, LANES):
            own = simd.load(excesses, k)
            inside = simd.negative(simd.less(inner, own)) ^ (
                simd.negative(simd.less(outer, own)) if layer + 1 < LAYERS else _ALL_LANES
            )
            used = append(block, used, simd.load(rest, k), inside)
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
