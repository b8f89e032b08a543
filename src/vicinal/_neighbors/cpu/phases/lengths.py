"""The exact lengths of a row's hits, for the options that select, sort or count by them."""

import numpy as np

from ...._runtime.numba import doubles
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, window
from ...._runtime.numba.simd import LANES
from ...core.geometry import displacement, distance
from ..access import position
from ..codes import eight_shifts, pair_vector, shift_tables
from ..records import CpuJob, SystemRecord


@kernel
def measure_row(
    job: CpuJob, system: SystemRecord, atom: int, codes: Span[np.uint32], lengths: Span[np.float64]
) -> None:
    if codes.size < LANES:
        for k in range(codes.size):
            lengths[k] = distance(pair_vector(job, system, atom, codes[k]))
    elif job.positions32.size:
        _measure_by_eight(job, system, atom, codes, lengths, job.positions32)
    else:
        _measure_by_eight(job, system, atom, codes, lengths, job.positions64)


@helper
def _measure_by_eight(
    job: CpuJob,
    system: SystemRecord,
    atom: int,
    codes: Span[np.uint32],
    lengths: Span[np.float64],
    positions: Span[np.floating],
) -> None:
    own = window(positions, 3 * system.begin, 3 * (system.end - system.begin))
    origin, cell = doubles.splat_vector(position(job, atom)), doubles.splat_matrix(system.cell)
    unwrapped, k = system.unwrapped, 0
    tables = shift_tables(job, system, atom, unwrapped)
    while k < codes.size:
        k = min(k, codes.size - LANES)  # the last eight overlap those before
        points = doubles.gather_triples(own, codes, (k, system.image_bits, -1))
        shifts = doubles.components(eight_shifts(tables, codes, k, unwrapped))
        doubles.store(lengths, k, distance(displacement(origin, points, shifts, cell)))
        k += LANES
