"""The second phase of reverse pairs: finding the record of each pair in its atom's bucket.

A row's records are written to a direct table, where one may overwrite another, and its pairs read
that table eight at a time. Neither step has a branch to mispredict. The few pairs that are left go
into a table with linear probing, in which the records are then looked up.
"""

from typing import Any

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import fetch_max, helper, kernel
from ...._runtime.numba.direct_table import EMPTY, Hashing, hashing_of, put, replace_keys
from ...._runtime.numba.native import Span, window
from ...._runtime.numba.simd import LANES
from ...core.graphs import hash_below, missing_reverse
from .rows import slots_of, tasks
from .transposition import FIRST_MISSING, KEYS_COLLIDE, ReverseJob, atom_of, buckets_of

_LEAST_BITS, _MOST_BITS = 12, 15  # of tables that fill the first and a part of the second cache
_LOW_HALF, _UNMATCHED = 2**32 - 1, -1


def direct_bits(mean_row: int) -> int:
    return min(max((32 * mean_row).bit_length(), _LEAST_BITS), _MOST_BITS)


@helper
def _places(pairs: int) -> int:
    return min(2 * pairs + 2**10, 2**31 - 1)


@helper
def table_words(bits: int, longest: int) -> int:
    """For both tables of a thread. Probing goes on past the last place, and does not wrap."""
    return (1 << bits) + _places(longest) + longest


@helper
def _records_of(job: ReverseJob, part: int, atom: int) -> tuple[int, int]:
    buckets = buckets_of(job, part)
    return (buckets[atom], buckets[atom + 1]) if 0 <= atom < job.atoms else (0, 0)  # not a query


@helper
def _put_records(job: ReverseJob, atom: int, direct: Span[np.int64], hashing: Hashing) -> None:
    records = job.records
    for part in range(0 if job.flags[KEYS_COLLIDE] else job.parts):
        begin, end = _records_of(job, part, atom)
        for k in range(begin, end, 4):  # the last may be repeated, which needs no second loop
            a, b = records[k], records[min(k + 1, end - 1)]
            c, d = records[min(k + 2, end - 1)], records[min(k + 3, end - 1)]
            put(direct, a, hashing)
            put(direct, b, hashing)
            put(direct, c, hashing)
            put(direct, d, hashing)


@helper
def _are_opposite(shifts: Span[np.int32], first: int, second: int) -> bool:
    a, b = 3 * first, 3 * second
    return not shifts[a] + shifts[b] | shifts[a + 1] + shifts[b + 1] | shifts[a + 2] + shifts[b + 2]


@helper
def _probe_records(
    job: ReverseJob, row: int, reverse: Any, table: Span[np.int64], first: int
) -> int:
    """Returns how many pairs were matched."""
    (begin, end), records, matched = slots_of(job.rows, row), job.records, 0
    places = _places(end - begin)
    for part in range(job.parts):
        first_record, record_end = _records_of(job, part, atom_of(job, row))
        for k in range(first_record, record_end):
            key, other = records[k] >> 32, records[k] & _LOW_HALF
            place = hash_below(key, places)
            while table[place] & _LOW_HALF >= first:
                slot = begin + (table[place] & _LOW_HALF) - first
                if table[place] >> 32 == key and (
                    not job.flags[KEYS_COLLIDE] or _are_opposite(job.shifts, slot, other)
                ):
                    matched += reverse[slot] == _UNMATCHED  # a repeated target comes again
                    reverse[slot] = other
                    break
                place += 1
    return matched


@helper
def _mark_missing(job: ReverseJob, row: int, reverse: Any) -> None:
    (begin, end), slots = slots_of(job.rows, row), job.rows.slots
    is_complete = job.complete[row if job.complete.size > 1 else 0]
    for slot in range(begin, end):
        if reverse[slot] == _UNMATCHED:
            reverse[slot] = missing_reverse(slot, slots, is_complete)
            if is_complete and job.flags[FIRST_MISSING] < slots - slot:
                fetch_max(job.flags, FIRST_MISSING, slots - slot)


@helper
def _match_row(job: ReverseJob, row: int, reverse: Any, tables: Any, turn: int, first: int) -> None:
    """`probed` is never cleared: it numbers the pairs of all rows, and this row's from `first`."""
    (begin, end), (direct, probed) = slots_of(job.rows, row), tables
    hashing, left = hashing_of(job.direct_bits, turn), 0
    _put_records(job, atom_of(job, row), direct, hashing)
    for start in range(begin, end, LANES):
        missed = replace_keys(reverse, start, end - start, direct, hashing)
        while missed:
            slot, missed, left = start + simd.first_lane(missed), missed & missed - 1, left + 1
            key, reverse[slot] = reverse[slot], _UNMATCHED
            place = hash_below(key, _places(end - begin))
            while probed[place] & _LOW_HALF >= first:
                place += 1
            probed[place] = key << 32 | first + slot - begin
    if left and _probe_records(job, row, reverse, probed, first) < left:
        _mark_missing(job, row, reverse)


@kernel
def match(job: ReverseJob, thread: int) -> None:
    rows, words, first, turn = job.rows, table_words(job.direct_bits, job.rows.longest), 1, 0
    direct = window(job.tables, thread * words, 1 << job.direct_bits)
    probed = window(job.tables, thread * words + direct.size, words - direct.size)
    for k in range(probed.size):
        probed[k] = 0
    for first_row, row_end in tasks(rows, (rows.counts.size, rows.task_rows)):
        for row in range(first_row, row_end):
            for k in range(0 if turn else direct.size):
                direct[k] = EMPTY
            if job.reverse32.size:
                _match_row(job, row, job.reverse32, (direct, probed), turn, first)
            else:
                _match_row(job, row, job.reverse64, (direct, probed), turn, first)
            first, turn = first + rows.counts[row], turn + 1 & direct.size - 1
