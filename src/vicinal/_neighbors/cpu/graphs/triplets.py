"""Triplets: one phase finds each row's members, the pairs within the cutoff, and one writes."""

from typing import Any

import numpy as np

from ...._runtime.numba import doubles, simd
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.length_masks import below, load_lengths, load_vectors
from ...._runtime.numba.native import Span, struct, window
from ...._runtime.numba.simd import LANES, Lanes
from ...core.bisection import lower_bound
from ...core.geometry import distance
from ...core.graphs import triplet_count
from .rows import Rows, slots_of, tasks

SPARE = 2 * LANES  # the elements after `columns` and `members` that a vector may cover
_TRIPLETS_PER_TASK = 2**15


@struct
class TripletJob:
    """Of two spans that differ only in their dtype, at least one is empty."""

    rows: Rows
    measures32: Span[np.float32]
    measures64: Span[np.float64]
    has_vectors: bool
    limit: float
    ordered: int
    columns: Span[np.int32]  # 0, 1, 2, ..., for the longest row
    members: Span[np.int32]  # the columns of each row's members, from its first slot on
    member_counts: Span[np.int32]
    ptr: Span[np.int64]
    ij32: Span[np.int32]
    ij64: Span[np.int64]
    ik32: Span[np.int32]
    ik64: Span[np.int64]


@kernel
def bind_members(
    job: TripletJob,
    measures32: Span[np.float32],
    measures64: Span[np.float64],
    members: Span[np.int32],
    member_counts: Span[np.int32],
    columns: Span[np.int32],
) -> None:
    job.measures32, job.measures64 = measures32, measures64
    job.members, job.member_counts, job.columns = members, member_counts, columns


@helper
def _length(job: TripletJob, measures: Any, slot: int) -> float:
    if job.has_vectors:
        return distance((measures[3 * slot], measures[3 * slot + 1], measures[3 * slot + 2]))
    return measures[slot]


@helper
def _lengths(job: TripletJob, measures: Any, slot: int, like: doubles.Doubles) -> doubles.Doubles:
    if job.has_vectors:
        return distance(load_vectors(measures, 3 * slot, like))
    return load_lengths(measures, slot, like)[0]


@helper
def _select_row(job: TripletJob, measures: Any, row: int) -> None:
    (begin, end), members, count = slots_of(job.rows, row), job.members, 0
    limits, last_whole = doubles.splat(job.limit), job.rows.slots - LANES
    for first in range(begin, end, LANES):
        lanes = min(LANES, end - first)
        if first <= last_whole and begin + count + LANES <= end:  # a vector stays within the row
            chosen = below(_lengths(job, measures, first, limits), limits) & (1 << lanes) - 1
            columns = simd.load(job.columns, first - begin)
            count = simd.append(members, begin + count, columns, chosen) - begin
        else:
            for slot in range(first, first + lanes):
                members[begin + count] = slot - begin
                count += _length(job, measures, slot) < job.limit
    job.member_counts[row] = count


@kernel
def select_members(job: TripletJob, _thread: int) -> None:
    for first_row, row_end in tasks(job.rows, (job.rows.counts.size, job.rows.task_rows)):
        for row in range(first_row, row_end):
            if job.measures32.size:
                _select_row(job, job.measures32, row)
            else:
                _select_row(job, job.measures64, row)


@kernel
def count_triplets(job: TripletJob, ptr: Span[np.int64]) -> int:
    job.ptr, counts, total = ptr, job.member_counts, 0
    for row in range(counts.size):
        ptr[row], total = total, total + triplet_count(counts[row], job.ordered)
    ptr[counts.size] = total
    return total


@kernel
def bind_triplets(
    job: TripletJob,
    ij32: Span[np.int32],
    ij64: Span[np.int64],
    ik32: Span[np.int32],
    ik64: Span[np.int64],
) -> None:
    job.ij32, job.ij64, job.ik32, job.ik64 = ij32, ij64, ik32, ik64


@helper
def _members_of(job: TripletJob, row: int) -> tuple[int, Span[np.int32]]:
    """The row's first slot, and the columns of its members, after which `SPARE` may be read."""
    begin, size = slots_of(job.rows, row)[0], job.member_counts[row] + SPARE
    return begin, window(job.members, begin, size) if job.members.size else job.columns


@helper
def _load_twice(members: Span[np.int32], index: int, begin: int) -> tuple[Lanes, Lanes]:
    """The slots of eight members from `index` on, and from the next index on."""
    begins = simd.splat(begin)
    return begins + simd.load(members, index), begins + simd.load(members, index + 1)


@helper
def _without(lane: int, slots: tuple[Lanes, Lanes], lane_numbers: Lanes) -> Lanes:
    """The slots of `_load_twice` with one left out, which may lie before or after all eight."""
    own, following = slots
    return following + (own - following & simd.less(lane_numbers, simd.splat(lane)))


@helper
def _write_row(job: TripletJob, row: int, ij: Any, ik: Any, stop: int) -> None:
    """Whole vectors may reach into the next triplets, but nothing is written from `stop` on."""
    count, place, ordered = job.member_counts[row], job.ptr[row], job.ordered
    (begin, members), lane_numbers = _members_of(job, row), simd.load(job.columns, 0)
    for first in range(count):
        # The partners are the members from `least` on, except the first pair itself.
        least = 0 if ordered else first
        partners, slot = count - 1 - least, begin + members[first]
        if place + partners + LANES <= stop:
            for k in range(0, partners, LANES):
                slots = _load_twice(members, least + k, begin)
                simd.store(ij, place + k, simd.splat(slot))
                simd.store(ik, place + k, _without(first - least - k, slots, lane_numbers))
        else:
            for k in range(min(partners, stop - place)):
                ij[place + k] = slot
                ik[place + k] = begin + members[least + k + (least + k >= first)]
        place += partners


@helper
def _write_short_row(job: TripletJob, row: int, ij: Any, ik: Any) -> None:
    """`_write_row` for ordered triplets whose partners fit in two vectors, in half the time."""
    count, place = job.member_counts[row], job.ptr[row]
    (begin, members), lane_numbers = _members_of(job, row), simd.load(job.columns, 0)
    low, high = _load_twice(members, 0, begin), _load_twice(members, LANES, begin)
    for first in range(count):
        slots = simd.splat(begin + members[first])
        simd.store(ij, place, slots)
        simd.store(ik, place, _without(first, low, lane_numbers))
        if count > LANES + 1:
            simd.store(ij, place + LANES, slots)
            simd.store(ik, place + LANES, _without(first - LANES, high, lane_numbers))
        place += count - 1


@helper
def _write_tasks(job: TripletJob, ij: Any, ik: Any) -> None:
    """A task takes the rows that begin in its range of slots, and the padding in that range."""
    ptr, rows = job.ptr, job.rows.counts.size
    for begin, end in tasks(job.rows, (ij.size, _TRIPLETS_PER_TASK)):
        row_end = lower_bound(ptr, 0, rows, end)
        stop = min(ptr[row_end], ij.size)
        for row in range(lower_bound(ptr, 0, rows, begin), row_end):
            if ptr[row + 1] == ptr[row]:
                continue
            is_short = job.ordered and job.member_counts[row] <= 2 * LANES + 1
            if is_short and ptr[row + 1] + LANES <= stop:
                _write_short_row(job, row, ij, ik)
            else:
                _write_row(job, row, ij, ik, stop)
        for place in range(max(begin, ptr[rows]), end):
            ij[place], ik[place] = 0, 0


@kernel
def write_triplets(job: TripletJob, _thread: int) -> None:
    if job.ij32.size:
        _write_tasks(job, job.ij32, job.ik32)
    else:
        _write_tasks(job, job.ij64, job.ik64)
