"""Writing the slots of a result that hold no pair."""

from typing import Any

import numpy as np

from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span
from ..access import tasks
from ..records import CpuJob, Output, Worker


@kernel
def bind_padding(
    job: CpuJob, begins: Span[np.int64], ends: Span[np.int64], index: int, length: float
) -> None:
    output = job.output
    output.padding_begins, output.padding_ends = begins, ends
    output.padding_index, output.padding_length = index, length


@helper
def _repeat(values: Span[Any], begin: int, end: int, value: float) -> None:
    if values.size:
        for k in range(begin, end):
            values[k] = value


@helper
def _pad_vectors(
    vectors: Span[np.floating], distances: Span[np.floating], begin: int, end: int, length: float
) -> None:
    _repeat(distances, begin, end, length)
    if vectors.size:
        for slot in range(begin, end):
            vectors[3 * slot], vectors[3 * slot + 1], vectors[3 * slot + 2] = length, 0.0, 0.0


@helper
def pad_slots(output: Output, begin: int, end: int, index: int, length: float) -> None:
    _repeat(output.i, begin, end, index)
    _repeat(output.j, begin, end, index)
    _repeat(output.wide_i, begin, end, index)
    _repeat(output.wide_j, begin, end, index)
    _repeat(output.shifts, 3 * begin, 3 * end, 0)
    if output.measures:
        _pad_vectors(output.vectors32, output.distances32, begin, end, length)
        _pad_vectors(output.vectors64, output.distances64, begin, end, length)
    if output.pair_values_kernel:
        _pad_vectors(output.forces32, output.energies32, begin, end, 0.0)
        _pad_vectors(output.forces64, output.energies64, begin, end, 0.0)


@kernel
def pad(job: CpuJob, worker: Worker) -> None:
    output = job.output
    for first, last in tasks(job, worker):
        for item in range(first, last):
            begin, end = output.padding_begins[item], output.padding_ends[item]
            pad_slots(output, begin, end, output.padding_index, output.padding_length)
