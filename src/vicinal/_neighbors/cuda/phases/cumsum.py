"""An exclusive prefix sum, in place: `size` values become `size + 1` sums, starting at 0."""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.driver import Stream
from ...._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    lane,
    shuffle,
    warp_count,
    warp_index,
    warp_running_sum,
)

MAX_CHUNKS = 2048
_MIN_CHUNK = 512


class CumsumJob(NamedTuple):
    values: Pointer[np.int64]
    size: int
    chunk_sums: Pointer[np.int64]
    chunk: int  # the number of values that one warp takes
    chunks: int


def _total(values: Pointer[np.int64], begin: int, end: int) -> int:
    own = 0
    for k in range(begin + lane(), end, WARP):
        own += values[k]
    return shuffle(warp_running_sum(own), WARP - 1)


def sum_chunks(job: CumsumJob) -> None:
    """The first pass: a warp adds up each chunk but the last."""
    for chunk in range(warp_index(), job.chunks - 1, warp_count()):
        total = _total(job.values, chunk * job.chunk, (chunk + 1) * job.chunk)
        if lane() == 0:
            job.chunk_sums[chunk] = total


def sum_values(job: CumsumJob) -> None:
    """The second pass: a warp writes a chunk's sums, starting from the total of earlier chunks."""
    for chunk in range(warp_index(), job.chunks, warp_count()):
        before = _total(job.chunk_sums, 0, chunk)
        for first in range(chunk * job.chunk, min((chunk + 1) * job.chunk, job.size + 1), WARP):
            k = first + lane()
            value = job.values[k] if k < job.size else 0
            running = before + warp_running_sum(value)
            if k <= job.size:
                job.values[k] = running - value
            before = shuffle(running, WARP - 1)


def cumsum(stream: Stream, values: int, size: int, chunk_sums: int) -> None:
    chunk = max(_MIN_CHUNK, WARP * (size // (WARP * MAX_CHUNKS) + 1))
    chunks = size // chunk + 1
    job = stream.parameters(CumsumJob)
    job.words[:] = values, size, chunk_sums, chunk, chunks
    stream.launch(sum_chunks, WARP * (chunks - 1), job)
    stream.launch(sum_values, WARP * chunks, job)
