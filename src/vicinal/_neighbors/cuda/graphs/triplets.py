"""Triplets: a warp finds a row's members, the pairs within the cutoff, and later writes them."""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    atomic_add,
    ballot,
    count_bits,
    int64,
    lane,
    strided,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ...core.geometry import distance
from ...core.graphs import length_limit, triplet_count
from ..access import read_real, read_vector, write_integer
from ..phases.cumsum import total_of, write_sums
from ..records import Integers, Reals
from .rows import BAD_INDEX, OUTCOME, STATUS_SIZE, Rows, row_slots


class TripletJob(NamedTuple):
    """The `OUTCOME` is the number of triplets. After it comes the total of each chunk of rows."""

    rows: Rows
    measures: Reals
    search_cutoff: Reals
    has_vectors: int
    cutoff: float
    rounded_cutoff: float
    ordered: int
    chunk_bits: int
    sums: int  # where in `rows.status` the triplets before each row begin
    scratch: Pointer[np.int32]
    member_counts: int  # where in `scratch` these begin
    members: int  # and the slots of each row's members, from the row's first slot on
    ij: Integers
    ik: Integers
    ptr: Integers
    required: Integers
    capacity: int
    max_count: int


def _select_row(job: TripletJob, begin: int, end: int) -> int:
    limit, count = job.cutoff, 0
    if job.measures.width == 4:
        limit = length_limit(limit, job.rounded_cutoff, read_real(job.search_cutoff, 0))
    for first in strided(begin, end, WARP):
        slot, is_member = first + lane(), False
        if slot < end and job.has_vectors:
            is_member = distance(read_vector(job.measures, slot)) < limit
        elif slot < end:
            is_member = read_real(job.measures, slot) < limit
        votes = ballot(is_member)
        if is_member:
            job.scratch[job.members + begin + count + count_bits(votes & (1 << lane()) - 1)] = slot
        count += count_bits(votes)
    return count


def count_triplets(job: TripletJob) -> None:
    for row in strided(warp_index(), job.rows.size, warp_count()):
        begin, count = row_slots(job.rows, row)
        if job.measures.width:
            count = _select_row(job, begin, begin + count)
        if lane() == 0:
            triplets = triplet_count(count, job.ordered)
            job.scratch[job.member_counts + row] = count
            job.rows.status[job.sums + row] = triplets
            atomic_add(job.rows.status, STATUS_SIZE + (row >> job.chunk_bits), triplets)


def sum_triplet_counts(job: TripletJob) -> None:
    words, bits, last = job.rows.status, job.chunk_bits, job.rows.size >> job.chunk_bits
    for chunk in strided(warp_index(), last + 1, warp_count()):
        before = total_of(words, STATUS_SIZE, STATUS_SIZE + chunk)
        end = min(chunk + 1 << bits, job.rows.size + 1)
        write_sums(words, job.sums + (chunk << bits), job.sums + end, before)
        if chunk == last and lane() == 0:
            words[OUTCOME] = before + words[STATUS_SIZE + last]


def _member(job: TripletJob, begin: int, index: int) -> int:
    return int64(job.scratch[job.members + begin + index]) if job.measures.width else begin + index


def _write_row(job: TripletJob, row: int) -> None:
    """The lanes write consecutive triplets, however few partners each first pair has."""
    words, begin = job.rows.status, row_slots(job.rows, row)[0]
    count, first, k = int64(job.scratch[job.member_counts + row]), 0, lane()
    end = min(words[job.sums + row + 1], job.capacity)
    for place in strided(words[job.sums + row] + lane(), end, WARP):
        # The partners are the members from `least` on, except the first pair itself.
        least = 0 if job.ordered else first
        while k >= count - 1 - least:
            k, first = k - (count - 1 - least), first + 1
            least = 0 if job.ordered else first
        write_integer(job.ij, place, _member(job, begin, first))
        write_integer(job.ik, place, _member(job, begin, least + k + int64(least + k >= first)))
        k += WARP


def write_triplets(job: TripletJob) -> None:
    words = job.rows.status
    for row in strided(warp_index(), job.rows.size, warp_count()):
        _write_row(job, row)
    for place in strided(words[OUTCOME] + thread_index(), job.capacity, thread_count()):
        write_integer(job.ij, place, 0)
        write_integer(job.ik, place, 0)
    for row in strided(thread_index(), job.rows.size + 1, thread_count()):
        write_integer(job.ptr, row, min(words[job.sums + row], job.capacity))
    if thread_index() == 0:  # no capacity is as large as `max_count`, so a bad row clears `ok`
        required = job.max_count if words[BAD_INDEX] else min(words[OUTCOME], job.max_count)
        write_integer(job.required, 0, required)
