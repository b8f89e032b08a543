"""The slot of each pair's reverse, from a hash table for each row.

A row's table has a chain for each of its pairs, so it fits in an array of the slots. The order of
a chain depends on the threads, but the one pair in it that matches does not.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    atomic_exchange,
    atomic_max,
    int64,
    lane,
    strided,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ...core.graphs import hash_below, missing_reverse, pair_key
from ..access import read_integer, write_integer
from ..records import Integers
from .rows import BAD_INDEX, OUTCOME, Rows, row_slots

_NONE = -1
Shift = tuple[int, int, int]


class ReverseJob(NamedTuple):
    """The `OUTCOME` is the number of slots minus the first whose pair has no reverse, or 0."""

    rows: Rows
    neighbors: Integers
    shifts: Pointer[np.int32]
    targets: Integers
    complete: Pointer[np.uint8]
    complete_stride: int
    reverse: Integers
    atoms: int
    atom_bits: int
    shift_bits: int
    # Three arrays lie in the scratch memory. Each holds an index plus 1, so that 0 stands for none.
    scratch: Pointer[np.int32]
    atom_rows: int  # where the row of each atom begins, if there are targets
    heads: int  # the first slot of each chain
    links: int  # the next slot after each


def _atom_of(job: ReverseJob, row: int) -> int:
    return read_integer(job.targets, row) if job.targets.width else row


def _shift_at(job: ReverseJob, slot: int) -> Shift:
    shifts, k = job.shifts, 3 * slot
    return int64(shifts[k]), int64(shifts[k + 1]), int64(shifts[k + 2])


def _head(job: ReverseJob, begin: int, count: int, atom: int, shift: Shift) -> int:
    key = pair_key(atom, shift[0], shift[1], shift[2], job.atom_bits, job.shift_bits)
    return job.heads + begin + hash_below(key, count)


def hash_pairs(job: ReverseJob) -> None:
    for slot in strided(thread_index(), job.rows.slots, thread_count()):
        write_integer(job.reverse, slot, slot)  # the padding stays so
    for row in strided(warp_index(), job.rows.size, warp_count()):
        (begin, count), atom = row_slots(job.rows, row), _atom_of(job, row)
        if job.targets.width and lane() == 0 and count and 0 <= atom < job.atoms:
            atomic_max(job.scratch, job.atom_rows + atom, row + 1)  # the last, as on the CPU
        for slot in strided(begin + lane(), begin + count, WARP):
            head = _head(job, begin, count, read_integer(job.neighbors, slot), _shift_at(job, slot))
            job.scratch[job.links + slot] = atomic_exchange(job.scratch, head, slot + 1)


def _find(job: ReverseJob, row: int, atom: int, shift: Shift) -> int:
    begin, count = row_slots(job.rows, row)
    link = _head(job, begin, count, atom, shift)
    for _ in range(count):  # rows that overlap could close a chain into a ring
        slot = int64(job.scratch[link]) - 1
        if slot == _NONE:
            break
        a, b, c = _shift_at(job, slot)
        is_same_image = a == shift[0] and b == shift[1] and c == shift[2]
        if is_same_image and read_integer(job.neighbors, slot) == atom:
            return slot
        link = job.links + slot
    return _NONE


def _reverse_of(job: ReverseJob, slot: int, atom: int) -> int:
    j = read_integer(job.neighbors, slot)
    if not 0 <= j < job.atoms:
        job.rows.status[BAD_INDEX] = 1
        return _NONE
    row = int64(job.scratch[job.atom_rows + j]) - 1 if job.targets.width else j
    a, b, c = _shift_at(job, slot)
    return _find(job, row, atom, (-a, -b, -c)) if 0 <= row < job.rows.size else _NONE


def match_pairs(job: ReverseJob) -> None:
    slots, status = job.rows.slots, job.rows.status
    for row in strided(warp_index(), job.rows.size, warp_count()):
        (begin, count), atom = row_slots(job.rows, row), _atom_of(job, row)
        for slot in strided(begin + lane(), begin + count, WARP):
            found = _reverse_of(job, slot, atom)
            if found == _NONE:
                is_complete = job.complete[row * job.complete_stride] != 0
                found = missing_reverse(slot, slots, is_complete)
                if is_complete and status[OUTCOME] < slots - slot:
                    atomic_max(status, OUTCOME, slots - slot)
            write_integer(job.reverse, slot, found)
