"""The first phase of reverse pairs: a counting sort that transposes the list.

Each pair `(i, j, S)` leaves a record in the bucket of atom `j`, with its slot and the key of
`(i, -S)`. `matching.py` then joins each row with its atom's bucket. So a pair costs one scattered
write, where looking it up in row `j` would cost several scattered reads.

The rows are cut into parts, which have buckets of their own, so that no two threads write to one.
"""

from typing import Annotated, Any

import numpy as np

from ...._runtime.numba.compiler import fetch_add, helper, kernel
from ...._runtime.numba.native import Span, struct, window
from ...._runtime.numba.simd import prefetch
from ...core.graphs import pair_key
from .rows import Rows, slots_of, tasks

MAX_PARTS = 16
# `ReverseJob.flags`. The last holds the slots minus the first slot whose pair has no reverse.
BAD_NEIGHBOR, KEYS_COLLIDE, FIRST_MISSING = range(3)
_RUN_SLOTS = 2048  # whose neighbors are still in the first cache when they are counted
_CACHE_LINE = 64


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
    tables: Span[np.int64]  # the two of each thread
    direct_bits: int  # of a place in the first
    flags: Annotated[Span[np.int64], 3]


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
    job.reverse32, job.reverse64 = reverse32, reverse64
    job.targets, job.complete = targets, complete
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
def atom_of(job: ReverseJob, row: int) -> int:
    return job.targets[row] if job.targets.size else row


@helper
def buckets_of(job: ReverseJob, part: int) -> Span[np.int32]:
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
    if 2 * spread >> shift_bits and not job.flags[KEYS_COLLIDE]:
        fetch_add(job.flags, KEYS_COLLIDE, 1)
    return outside >= 0


@helper
def _transpose_part(job: ReverseJob, part: int, neighbors: Any, keys: Any) -> None:
    rows, buckets, records = job.rows, buckets_of(job, part), job.records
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
        (begin, end), atom = slots_of(rows, row), atom_of(job, row)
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
