"""Sorting a Verlet list's rows into shells of distance, so that few entries need a test.

An entry's shell is set by its distance at the last rebuild. Most of the time, atoms have drifted
far less than the skin allows. The inner shells are then certainly pairs and the outer ones
certainly not, so only the shells between are tested. Lengths are in units of `cutoff + skin`.
"""

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import window
from ...._runtime.numba.simd import LANES, append, splat
from ...core.verlet_criterion import MOTION_SIZE, SHRINKAGE, STRETCH
from ...core.verlet_state import SEARCH_CELL_SIZE, SHELLS, SKIN
from ..records import CpuJob, SystemRecord, Worker

MIN_SKIN, LONGEST_ROW = 2.0**-7, 2**16 - 1
_ROOT_ERROR = 1e-3  # the error of a length whose square was rounded to float32
_ALL_LANES = 2**LANES - 1
ShellLimits = tuple[float, float, float, float]


@helper
def _spacing(skin: float) -> tuple[float, float]:
    """The innermost boundary, inside which entries always stay pairs, and a shell's thickness."""
    return 1.0 - 2.0 * skin, 2.0 * skin / SHELLS


@helper
def _boundary(job: CpuJob, worker: Worker, shell: int) -> simd.Lanes:
    """The float32 bits of distance² - radius². As integers, they fall as the distance rises."""
    first, step = _spacing(job.verlet.skin)
    length = max(first + shell * step, 0.0)
    return simd.bits(splat(length * length - worker.radius * worker.radius))


@kernel
def sort_by_shell(job: CpuJob, worker: Worker, sorted_index: int, first: int, end: int) -> int:
    """Sort a row's hits by shell, and store where each shell ends."""
    block, excesses, rest = worker.block, worker.excesses, worker.site_list
    ends = window(job.verlet.shell_ends, SHELLS * sorted_index, SHELLS)
    outer = _boundary(job, worker, 0)
    used, count = first, 0
    # About half of the hits are in the innermost shell, so take those out first.
    for k in range(0, end - first, LANES):
        codes, own = simd.load(block, first + k), simd.load(excesses, k)
        present = (1 << min(end - first - k, LANES)) - 1
        inside = simd.negative(simd.less(outer, own)) & present
        used = append(block, used, codes, inside)
        append(excesses, count, own, inside ^ present)
        count = append(rest, count, codes, inside ^ present)
    simd.store(excesses, count, splat(0))  # padding, which falls in no shell
    for shell in range(SHELLS):
        ends[shell], inner = min(used - first, LONGEST_ROW), outer
        outer = _boundary(job, worker, shell + 1)
        for k in range(0, count, LANES):
            own = simd.load(excesses, k)
            inside = simd.negative(simd.less(inner, own)) ^ (
                simd.negative(simd.less(outer, own)) if shell + 1 < SHELLS else _ALL_LANES
            )
            used = append(block, used, simd.load(rest, k), inside)
    return 0


@helper
def shell_limits_for(job: CpuJob, system: SystemRecord, index: int, cutoff: float) -> ShellLimits:
    """The last boundary that is certainly inside the cutoff, and the first certainly outside.

    Each is a linear function of a row's own drift, given as its intercept and its derivative.
    """
    motions = job.verlet.motions
    boundary, step = _spacing(job.verlet.search_cells[SEARCH_CELL_SIZE * index + SKIN])
    stretch = motions[MOTION_SIZE * index + STRETCH]
    shrinkage = motions[MOTION_SIZE * index + SHRINKAGE]
    length, margin = cutoff / system.unit, job.verlet.drifts[index]
    margin += _ROOT_ERROR + 4.0 * (system.error_bound + system.filter_error_bound)
    return (
        ((length - margin) / stretch - boundary) / step,
        -1.0 / (stretch * step),
        ((length + margin) / shrinkage - boundary) / step,
        1.0 / (shrinkage * step),
    )


@helper
def entries_to_test(
    job: CpuJob, sorted_index: int, count: int, drift: float, shell_limits: ShellLimits
) -> tuple[int, int]:
    """The range of a row's entries that need a test. Those before are pairs, those after not."""
    ends = job.verlet.shell_ends
    last_inside = shell_limits[0] + shell_limits[1] * drift
    first_outside = shell_limits[2] + shell_limits[3] * drift
    if count >= LONGEST_ROW:
        return 0, count
    begin = (
        ends[SHELLS * sorted_index + min(int(last_inside), SHELLS - 1)] if last_inside >= 0.0 else 0
    )
    if first_outside < SHELLS - 1.0:
        return begin, ends[
            SHELLS * sorted_index + (int(first_outside) + 1 if first_outside >= 0.0 else 0)
        ]
    return begin, count
