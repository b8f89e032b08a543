"""The kernels before and after a potential's scan: the atoms' records, and the systems' sums."""

import math

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span
from ...._runtime.numba.quads import QUAD
from ...core.geometry import Vector, combine, minus
from ...core.search_cell import LARGEST_SHIFT
from ...core.verlet_criterion import put_vector
from ..access import position, position_address, system_parts
from ..codes import as_int32
from ..records import SKIPPED, CpuJob, SystemRecord, Worker

_PREFETCH_AHEAD = 16


@kernel
def renumber_sites(job: CpuJob, worker: Worker) -> None:
    """Put sorted indices in the sites' codes, and the atoms that were there in `tiles.order`."""
    order, codes = job.tiles.order, job.sites.codes
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        first, bits, is_sorted = system.begin, system.image_bits, system.method != SKIPPED
        for sorted_index in range(begin, end):
            order[sorted_index] = (
                first + (codes[sorted_index] >> bits) if is_sorted else sorted_index
            )
            codes[sorted_index] = sorted_index - first << bits


@helper
def image_shift(job: CpuJob, system: SystemRecord, image: int) -> Vector:
    images, k = job.images, 4 * (system.images_begin + image)
    return float(images[k]), float(images[k + 1]), float(images[k + 2])


@helper
def _wraps(job: CpuJob, system: SystemRecord, atom: int) -> Vector:
    """An atom's wraps. If they may overflow int32, relative to the system's first atom."""
    if not system.unwrapped:
        return 0.0, 0.0, 0.0
    wraps, own, first = job.wraps, 4 * atom, 4 * system.begin
    far = system.largest_shift >= LARGEST_SHIFT
    return (
        as_int32(wraps[own] - far * wraps[first]),
        as_int32(wraps[own + 1] - far * wraps[first + 1]),
        as_int32(wraps[own + 2] - far * wraps[first + 2]),
    )


@kernel
def tabulate(job: CpuJob, worker: Worker) -> None:
    """Write each atom's record, and each image's offset."""
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method != SKIPPED:
            _tabulate(job, system, begin, end)


@helper
def _tabulate(job: CpuJob, system: SystemRecord, begin: int, end: int) -> None:
    tiles, cell = job.tiles, system.cell
    records, size, values, count = tiles.records, tiles.record_size, tiles.values, tiles.value_count
    for image in range(system.image_count if begin == system.begin else 0):
        first = QUAD * (system.images_begin + image)
        put_vector(tiles.offsets, first, combine(image_shift(job, system, image), cell))
        tiles.offsets[first + 3] = 0.0
    for k in range(begin, end):
        atom = tiles.order[k]
        simd.prefetch(position_address(job, tiles.order[min(k + _PREFETCH_AHEAD, end - 1)]))
        wraps = _wraps(job, system, atom)
        put_vector(records, size * k, minus(position(job, atom), combine(wraps, cell)))
        if tiles.wraps.size:
            put_vector(tiles.wraps, 3 * k, wraps)
        for column in range(size - 3):
            records[size * k + 3 + column] = (
                values[count * atom + column] if column < count else 0.0
            )


@kernel
def add_partial_sums(job: CpuJob, totals: Span[np.float64]) -> None:
    """Add up the sums that the blocks have for each system."""
    tiles, width = job.tiles, job.tiles.width
    for index in range(job.system_count):
        system = job.systems[index]
        blocks = (system.end - 1) // tiles.block_rows + 1 if system.end > system.begin else 0
        for field in range(width):
            total = math.nan if system.fault else 0.0
            for block in range(system.begin // tiles.block_rows, blocks):
                total += tiles.partial_sums[width * (block + index) + field]
            totals[width * index + field] = total
