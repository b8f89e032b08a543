"""A stable merge sort. Each thread finds its key's place, so the order is deterministic."""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.driver import Stream
from ...._runtime.cuda.intrinsics import Pointer, thread_count, thread_index
from ...core.bisection import lower_bound

# How many runs are merged at once. More need more binary searches, and fewer need more launches.
_FIRST_WAYS, _WAYS = 64, 8


class MergeJob(NamedTuple):
    keys: Pointer[np.int64]
    order: Pointer[np.int32]  # not read in the first pass
    merged_keys: Pointer[np.int64]
    merged_order: Pointer[np.int32]
    size: int
    run: int
    merged_run: int  # the lengths of a run before and after the pass; both are powers of two
    is_conditional: int
    condition: Pointer[np.int64]


def merge_runs(job: MergeJob) -> None:
    """A key's place is the number of keys before it in all the runs that are merged."""
    if job.is_conditional and not job.condition[0]:
        return
    for k in range(thread_index(), job.size, thread_count()):
        key, own_run, first = job.keys[k], k & -job.run, k & -job.merged_run
        place = first + k - own_run
        for begin in range(first, min(first + job.merged_run, job.size), job.run):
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
    condition: int = 0,
) -> None:
    """Write the sorted keys, and the old index of each, to the two addresses of `target`.

    `condition` may be the address of a flag on the device. If that flag is zero, nothing is done.
    """
    runs = [1, _FIRST_WAYS]
    while runs[-1] < size:
        runs.append(_WAYS * runs[-1])
    job, source = stream.parameters(MergeJob), (keys, 0)
    for step in range(1, len(runs)):
        merged = target if (len(runs) - step) % 2 else spare
        job.words[:] = *source, *merged, size, runs[step - 1], runs[step], condition != 0, condition
        stream.launch(merge_runs, size, job)
        source = merged
