"""How the threads of a launch divide their work."""

from typing import Any, NamedTuple

from ..._runtime.cuda.intrinsics import (
    WARP,
    atomic_add,
    ballot,
    count_bits,
    int32,
    lane,
    shuffle,
    thread_count,
    thread_in_block,
    thread_index,
    unsigned,
    warp_count,
    warp_index,
    warp_sum,
)
from .records import RUN_LENGTHS, CudaJob

WARP_BITS = 5
# A run's last step leaves some lanes idle, so a group should take about this many steps for a run.
_STEPS_PER_RUN = 3
_LONGEST_RUN = 4.0 * _STEPS_PER_RUN * WARP  # longer ones must not outweigh many short ones


class Share(NamedTuple):
    """The atoms and systems that some threads prepare together, and which of them this one is."""

    thread: int
    threads: int
    first_atom: int
    end_atom: int
    first_system: int
    end_system: int


def whole_batch(job: CudaJob) -> Share:
    return Share(thread_index(), thread_count(), 0, job.batch.atoms, 0, job.batch.systems)


class Group(NamedTuple):
    """The consecutive lanes of a warp that scan one row. All groups of a launch are equally large.

    The groups of a warp stay in step: each loop goes on until all of them are done.
    """

    bits: int
    size: int  # 2**bits
    member: int  # this lane's place in the group
    first_thread: int  # within the block


def group_of_size(bits: int) -> Group:
    size = int32(1 << (bits & 7))
    member = int32(thread_in_block() & size - 1)
    return Group(int32(bits & 7), size, member, int32(thread_in_block() - member))


def add_run_lengths(job: CudaJob, atoms: int, length: float) -> None:
    """All lanes of a warp report a system's atoms, and the expected length of their runs."""
    total = warp_sum(int(atoms * min(length, _LONGEST_RUN)))
    if lane() == 0 and total:
        atomic_add(job.status, RUN_LENGTHS, total)


def scanning_group(job: CudaJob) -> Group:
    """Its size follows from the mean length of a run. It has no effect on the order of pairs."""
    bits = int32(job.lookup.least_lane_bits)
    steps = _STEPS_PER_RUN * job.batch.atoms << bits + 1
    while bits < job.lookup.most_lane_bits and steps <= job.status[RUN_LENGTHS]:
        bits, steps = int32(bits + 1), 2 * steps
    return group_of_size(bits)


def group_items(group: Group) -> tuple[int, int, int]:
    """For a loop with an item per group: the warp's first, the step, and this group's offset."""
    per_warp = WARP >> group.bits
    return warp_index() * per_warp, warp_count() * per_warp, lane() >> group.bits


def group_votes(group: Group, flag: bool) -> tuple[int, int]:
    """How many lanes of the group have the flag: before this one, and in all."""
    first = group.first_thread & WARP - 1
    own_group = int32(unsigned(-1) >> (WARP - group.size & 31) << first)
    votes = int32(ballot(flag) & own_group)
    return int32(count_bits(votes & (1 << lane()) - 1)), int32(count_bits(votes))


def group_sum(group: Group, value: Any) -> Any:
    """The same sum in each lane, added in a fixed order."""
    apart = int32(1)
    while apart < group.size:
        value, apart = value + shuffle(value, lane() ^ apart), int32(2 * apart)
    return value
