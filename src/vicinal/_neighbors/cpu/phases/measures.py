"""The fill for results with vectors or distances.

They come from the functions that define a pair, applied to eight pairs at once. So they have the
bits of the exact test, rounded once for float32.
"""

from typing import Any

import numpy as np

from ...._runtime.numba import doubles
from ...._runtime.numba.compiler import Kernel, helper, kernel
from ...._runtime.numba.native import Span, window
from ...._runtime.numba.simd import Field
from ...core.geometry import Vector, displacement, distance
from ...core.verlet_criterion import put_vector, vector_at
from ..records import CpuJob, SystemRecord, Worker
from .fill import fill, prefetch_slots, write_rows

# The positions, the vectors and the distances, and the bytes of one of their numbers.
Arrays = tuple[Span[np.floating], Span[np.floating], Span[np.floating], int]


@kernel
def _bind(
    job: CpuJob,
    vectors32: Span[np.float32],
    distances32: Span[np.float32],
    vectors64: Span[np.float64],
    distances64: Span[np.float64],
) -> None:
    output = job.output
    output.vectors32, output.distances32 = vectors32, distances32
    output.vectors64, output.distances64 = vectors64, distances64


def bind(job: int, vectors: np.ndarray | None, distances: np.ndarray | None) -> Kernel:
    """Set where a job's vectors and distances go. Returns the kernel that fills its result."""
    either = distances if vectors is None else vectors
    if either is None:
        return fill
    if either.itemsize == 4:
        _bind.run(job, vectors, distances, None, None)
        return fill_with_singles
    _bind.run(job, None, None, vectors, distances)
    return fill_with_doubles


@helper
def _begin_row(arrays: Arrays, system: SystemRecord, atom: int, start: int) -> Any:
    """The arrays, the first slot, and the geometry for one pair at a time and for eight."""
    cell, in_lanes = system.cell, doubles.splat_matrix(system.cell)
    own = window(arrays[0], 3 * system.begin, 3 * (system.end - system.begin))
    origin = vector_at(arrays[0], 3 * atom)
    return arrays, start, (origin, cell), (doubles.splat_vector(origin), in_lanes, own)


@helper
def _measure_eight(row: Any, codes: Span[np.uint32], neighbors: Field, shifts: Any) -> None:
    (_, vectors, distances, width), start, _, (origin, cell, positions) = row
    points, slot = doubles.gather_triples(positions, codes, neighbors), start + neighbors[0]
    vector = displacement(origin, points, doubles.components(shifts), cell)
    if vectors.size:
        doubles.store_triples(vectors, 3 * slot, vector)
        prefetch_slots(vectors, slot, 3 * width)
    if distances.size:
        doubles.store(distances, slot, distance(vector))
        prefetch_slots(distances, slot, width)


@helper
def _measure_one(row: Any, k: int, neighbor: int, shift: Vector) -> None:
    (positions, vectors, distances, _), start, (origin, cell), _ = row
    vector = displacement(origin, vector_at(positions, 3 * neighbor), shift, cell)
    if vectors.size:
        put_vector(vectors, 3 * (start + k), vector)
    if distances.size:
        distances[start + k] = distance(vector)


@kernel
def fill_with_singles(job: CpuJob, worker: Worker) -> None:
    arrays = job.positions32, job.output.vectors32, job.output.distances32, 4
    write_rows(job, worker, arrays, _begin_row, _measure_eight, _measure_one)


@kernel
def fill_with_doubles(job: CpuJob, worker: Worker) -> None:
    arrays = job.positions64, job.output.vectors64, job.output.distances64, 8
    write_rows(job, worker, arrays, _begin_row, _measure_eight, _measure_one)
