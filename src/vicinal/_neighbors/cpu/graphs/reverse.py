"""The slot of each pair's reverse, in time that is linear in the pairs.

The first phase transposes the list by a counting sort: each pair `(i, j, S)` leaves a record in the
bucket of atom `j`, with its slot and the key of `(i, -S)`. The second puts a row's own keys in a
hash table, and looks up the records of the row's atom. So a pair costs one scattered write, where
looking it up in row `j` would cost several scattered reads.

The rows are cut into parts, which have buckets of their own, so that no two threads write to one.
"""

from typing import Annotated, Any

import numpy as np

from ...._runtime.numba.compiler import fetch_add, fetch_max, helper, kernel
from ...._runtime.numba.native import Span, struct, window
from ...._runtime.numba.simd import prefetch
from ...core.graphs import hash_below, missing_reverse, pair_key
from .rows import Rows, slots_of, tasks

MAX_PARTS = 16
# `ReverseJob.flags`. The last holds the slots minus the first slot whose pair has no reverse.
BAD_NEIGHBOR, _KEYS_COLLIDE, FIRST_MISSING = range(3)
_RUN_SLOTS = 2048  # whose neighbors are still in the first cache when they are counted
# Each collision is a mispredicted branch, so a table is as sparse as the caches allow.
_PLACES_PER_PAIR, _PLACES_IN_FIRST_CACHE, _PLACES_IN_SECOND_CACHE = 16, 2**12, 2**15
_CACHE_LINE = 64
_LOW_HALF, _UNMATCHED = 2**32 - 1, -1


@struct
class ReverseJob:
    """Of two spans that differ only in their dtype, one is empty."""

    rows: Rows
    neighbors32: Span[np.int32]
    neighbors64: Span[np.int64]
    reverse32: Span[np.int32]  # it holds each pair's own key between the phases
    reverse64: Span[np.int64]
    shifts: Span[np.int32]
    targets: Span[np.int64]
    complete: Span[np.bool_]
    atoms: int
    atom_bits: int
    shift_bits: int

    parts: int
    part_rows: Annotated[Span[np.int64], MAX_PARTS + 1]
    part_records: Annotated[Span[np.int64], MAX_PARTS + 1]
    buckets: Span[np.int32]  # for each part, the first record of each atom, and two more numbers
    records: Span[np.int64]  # a key above a slot
    tables: Span[np.int64]  # one for each thread; a key above the running number of a pair
    flags: Annotated[Span[np.int64], 3]


@helper
def _places(pairs: int) -> int:
    wanted = max(_PLACES_PER_PAIR * pairs, _PLACES_IN_FIRST_CACHE)
    return min(wanted, max(2 * pairs, _PLACES_IN_SECOND_CACHE), 2**31 - 1)


@helper
def table_size(longest: int) -> int:
    """Linear probing goes on past the last place, and does not wrap around."""
    return _places(longest) + longest + 1


@kernel
def begin_reverse(
    job: ReverseJob,
    neighbors32: Span[np.int32],
    neighbors64: Span[np.int64],
    reverse32: Span[np.int32],
    reverse64: Span[np.int64],
    shifts: Span[np.int32],
    targets: Span[np.int64],
    complete: Span[np.bool_],
    buckets: Span[np.int32],
    records: Span[np.int64],
    tables: Span[np.int64],
) -> None:
    job.neighbors32, job.neighbors64, job.shifts = neighbors32, neighbors64, shifts
    job.reverse32, job.reverse64, job.targets, job.complete = (
        reverse32,
        reverse64,
        targets,
        complete,
    )
    job.buckets, job.records, job.tables = buckets, records, tables
    counts, row, taken = job.rows.counts, 0, 0
    for part in range(1, job.parts + 1):
        while row < counts.size and taken * job.parts < job.rows.pairs * part:
            row, taken = row + 1, taken + counts[row]
        job.part_rows[part], job.part_records[part] = row, taken


@helper
def _count_up(reverse: Any, begin: int, end: int) -> None:
    for slot in range(begin, end):
        reverse[slot] = slot


@kernel
def map_slots_to_themselves(job: ReverseJob, _thread: int) -> None:
    """For the padding."""
    for begin, end in tasks(job.rows, (job.rows.slots, 16 * _RUN_SLOTS)):
        if job.reverse32.size:
            _count_up(job.reverse32, begin, end)
        else:
            _count_up(job.reverse64, begin, end)


@helper
def _atom_of(job: ReverseJob, row: int) -> int:
    return job.targets[row] if job.targets.size else row


@helper
def _buckets_of(job: ReverseJob, part: int) -> Span[np.int32]:
    buckets: Span[np.int32] = window(job.buckets, part * (job.atoms + 2), job.atoms + 2)
    return buckets


@helper
def _write_keys(job: ReverseJob, neighbors: Any, keys: Any, begin: int, end: int) -> bool:
    """Returns whether all these neighbors are atoms. With no branch, the loop is vectorized."""
    shifts, last_atom, outside, spread = job.shifts, job.atoms - 1, 0, 0
    atom_bits, shift_bits = job.atom_bits & 31, job.shift_bits & 15
    for slot in range(begin, end):
        j, a, b, c = neighbors[slot], shifts[3 * slot], shifts[3 * slot + 1], shifts[3 * slot + 2]
        keys[slot] = pair_key(j, a, b, c, atom_bits, shift_bits)
        outside, spread = outside | j | last_atom - j, spread | abs(a) | abs(b) | abs(c)
    if 2 * spread >> shift_bits and not job.flags[_KEYS_COLLIDE]:
        fetch_add(job.flags, _KEYS_COLLIDE, 1)
    return outside >= 0


@helper
def _transpose_part(job: ReverseJob, part: int, neighbors: Any, keys: Any) -> None:
    rows, buckets, records = job.rows, _buckets_of(job, part), job.records
    row, row_end = job.part_rows[part], job.part_rows[part + 1]
    for k in range(buckets.size):
        buckets[k] = 0
    while row < row_end:
        (begin, end), row = slots_of(rows, row), row + 1
        while row < row_end and end - begin < _RUN_SLOTS and slots_of(rows, row)[0] == end:
            end, row = end + rows.counts[row], row + 1
        if not _write_keys(job, neighbors, keys, begin, end):
            fetch_add(job.flags, BAD_NEIGHBOR, 1)
            return
        for slot in range(begin, end):
            buckets[neighbors[slot] + 2] += 1

    total = job.part_records[part]
    for k in range(buckets.size):
        total += buckets[k]
        buckets[k] = total
    for row in range(job.part_rows[part], row_end):
        (begin, end), atom = slots_of(rows, row), _atom_of(job, row)
        for slot in range(begin, end):
            j = neighbors[slot]
            place = buckets[j + 1]
            buckets[j + 1] = place + 1
            prefetch(records.address + 8 * place + _CACHE_LINE)  # too many streams for the hardware
            # A key is linear in its atom and its shift, so this is the key of `(atom, -S)`.
            records[place] = atom + j - keys[slot] << 32 | slot


@kernel
def transpose(job: ReverseJob, _thread: int) -> None:
    for part, _ in tasks(job.rows, (job.parts, 1)):
        if job.reverse32.size:
            _transpose_part(job, part, job.neighbors32, job.reverse32)
        else:
            _transpose_part(job, part, job.neighbors64, job.reverse64)


@helper
def _are_opposite(shifts: Span[np.int32], first: int, second: int) -> bool:
    a, b = 3 * first, 3 * second
    return not shifts[a] + shifts[b] | shifts[a + 1] + shifts[b + 1] | shifts[a + 2] + shifts[b + 2]


@helper
def _match_row(job: ReverseJob, row: int, reverse: Any, table: Span[np.int64], first: int) -> None:
    """Entries numbered below `first` are those of earlier rows, so the table is never cleared."""
    (begin, end), atom = slots_of(job.rows, row), _atom_of(job, row)
    places, to_slot, unmatched = _places(end - begin), begin - first, end - begin
    for slot in range(begin, end):
        key, reverse[slot] = reverse[slot], _UNMATCHED
        place = hash_below(key, places)
        while table[place] & _LOW_HALF >= first:
            place += 1
        table[place] = key << 32 | slot - to_slot

    records, shifts, keys_collide = job.records, job.shifts, job.flags[_KEYS_COLLIDE]
    for part in range(job.parts if 0 <= atom < job.atoms else 0):  # a query has no bucket
        buckets = _buckets_of(job, part)
        for k in range(buckets[atom], buckets[atom + 1]):
            key, other = records[k] >> 32, records[k] & _LOW_HALF
            place = hash_below(key, places)
            while table[place] & _LOW_HALF >= first:
                slot = (table[place] & _LOW_HALF) + to_slot
                if table[place] >> 32 == key and (
                    not keys_collide or _are_opposite(shifts, slot, other)
                ):
                    unmatched -= reverse[slot] == _UNMATCHED  # a repeated target comes again
                    reverse[slot] = other
                    break
                place += 1

    is_complete = job.complete[row if job.complete.size > 1 else 0]
    for slot in range(begin, end if unmatched else begin):
        if reverse[slot] == _UNMATCHED:
            reverse[slot] = missing_reverse(slot, job.rows.slots, is_complete)
            if is_complete and job.flags[FIRST_MISSING] < job.rows.slots - slot:
                fetch_max(job.flags, FIRST_MISSING, job.rows.slots - slot)


@kernel
def match(job: ReverseJob, thread: int) -> None:
    rows, size, first = job.rows, table_size(job.rows.longest), 1
    table = window(job.tables, thread * size, size)
    for k in range(size):
        table[k] = 0
    for first_row, row_end in tasks(rows, (rows.counts.size, rows.task_rows)):
        for row in range(first_row, row_end):
            if job.reverse32.size:
                _match_row(job, row, job.reverse32, table, first)
            else:
                _match_row(job, row, job.reverse64, table, first)
            first += rows.counts[row]
