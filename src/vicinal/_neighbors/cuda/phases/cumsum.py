"""Exclusive prefix sums, in place. `size` values become `size + 1` sums, starting at 0.

A warp takes a chunk of the values, and starts from the totals of the chunks before it. A kernel
that adds to those totals as it counts saves the launch that would compute them.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._runtime.cuda.driver import Stream
from ...._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    int64,
    lane,
    shuffle,
    strided,
    warp_count,
    warp_index,
    warp_running_sum,
    warp_sum,
)

_CHUNK_COUNT_BITS, _LEAST_CHUNK_BITS = 10, 6
MAX_CHUNKS = 2**_CHUNK_COUNT_BITS


def chunk_bits(size: int) -> int:
    """The chunks of 2**bits values for a sum of up to `size`."""
    return max(size.bit_length() - _CHUNK_COUNT_BITS, _LEAST_CHUNK_BITS)


def chunk_threads(size: int, bits: int) -> int:
    return WARP * ((size >> bits) + 1)


def total_of(values: Any, begin: int, end: int) -> int:
    """All lanes of a warp add up a range."""
    own = 0
    for k in strided(begin + lane(), end, WARP):
        own += values[k]
    return warp_sum(own)


def next_sums(before: int, value: int) -> tuple[int, int]:
    """One step of a warp: the sum before this lane's value, and that after the last lane's."""
    running = before + warp_running_sum(int64(value))
    return running - value, shuffle(running, WARP - 1)


def write_sums(values: Any, begin: int, end: int, before: int) -> None:
    """All lanes of a warp replace a range of values by their sums."""
    for first in strided(begin, end, WARP):
        k = first + lane()
        own, before = next_sums(before, values[k] if k < end else 0)
        if k < end:
            values[k] = own


def sum_in_chunks(values: Any, size: int, totals: Pointer[np.int64], bits: int) -> None:
    """The value after the last may hold anything."""
    for chunk in strided(warp_index(), (size >> bits) + 1, warp_count()):
        end = min(chunk + 1 << bits, size + 1)
        write_sums(values, chunk << bits, end, total_of(totals, 0, chunk))


class CumsumJob(NamedTuple):
    values: Pointer[np.int64]
    size: int
    totals: Pointer[np.int64]
    bits: int


def total_chunks(job: CumsumJob) -> None:
    for chunk in strided(warp_index(), job.size >> job.bits, warp_count()):
        total = total_of(job.values, chunk << job.bits, chunk + 1 << job.bits)
        if lane() == 0:
            job.totals[chunk] = total


def sum_values(job: CumsumJob) -> None:
    sum_in_chunks(job.values, job.size, job.totals, job.bits)


def cumsum(stream: Stream, values: int, size: int, totals: int) -> None:
    """For values by system, of which one warp can take a few hundred."""
    job, bits = stream.parameters(CumsumJob), max(chunk_bits(size), 9)
    job.words[:] = values, size, totals, bits
    stream.launch(total_chunks, WARP * (size >> bits), job)
    stream.launch(sum_values, chunk_threads(size, bits), job)
