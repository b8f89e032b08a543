"""A stable merge sort. Each thread finds its key's place, so the order is deterministic."""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.driver import Stream
from ...._runtime.cuda.intrinsics import Pointer, strided, thread_count, thread_index
from ...core.bisection import lower_bound

# How many runs are merged at once. More need more binary searches, and fewer need more launches.
_FIRST_WAYS, _WAYS = 64, 8
ALWAYS = -1


class MergeJob(NamedTuple):
    keys: Pointer[np.int64]
    order: Pointer[np.int32]  # not read in the first pass
    merged_keys: Pointer[np.int64]
    merged_order: Pointer[np.int32]
    size: int
    run: int
    merged_run: int  # the lengths of a run before and after the pass; both are powers of two
    flags: Pointer[np.int64]
    flag: int  # the index of one that must be set, or ALWAYS


def merge_runs(job: MergeJob) -> None:
    """A key's place is the number of keys before it in all the runs that are merged."""
    if job.flag != ALWAYS and not job.flags[job.flag]:
        return
    for k in strided(thread_index(), job.size, thread_count()):
        key, own_run, first = job.keys[k], k & -job.run, k & -job.merged_run
        place = first + k - own_run
        for begin in strided(first, min(first + job.merged_run, job.size), job.run):
            if begin != own_run:
                end, least = min(begin + job.run, job.size), key + (begin < own_run)
                place += lower_bound(job.keys, begin, end, least) - begin
        job.merged_keys[place] = key
        job.merged_order[place] = k if job.run == 1 else job.order[k]


def sort(
    stream: Stream,
    keys: int,
    size: int,
    target: tuple[int, int],
    spare: tuple[int, int],
    condition: tuple[int, int],
) -> None:
    """Write the sorted keys, and the old index of each, to the two addresses of `target`.

    `condition` is the address of some flags and the index of one. If that is 0, nothing is done.
    """
    runs = [1, _FIRST_WAYS]
    while runs[-1] < size:
        runs.append(_WAYS * runs[-1])
    job, source = stream.parameters(MergeJob), (keys, 0)
    for step in range(1, len(runs)):
        merged = target if (len(runs) - step) % 2 else spare
        job.words[:] = *source, *merged, size, runs[step - 1], runs[step], *condition
        stream.launch(merge_runs, size, job)
        source = merged
