"""A stable merge sort. Each thread finds where its own key goes, so no order depends on timing."""

from typing import NamedTuple

import numpy as np

from ..._runtime.cuda.driver import Stream
from ..._runtime.cuda.intrinsics import Pointer, thread_count, thread_index
from ..searching import first_at_least

# Runs merged at once: more would search more, and fewer would launch more.
_FIRST_WAYS, _WAYS = 64, 8


class Merge(NamedTuple):
    keys: Pointer[np.int64]
    order: Pointer[np.int32]  # not read while runs have one key
    merged_keys: Pointer[np.int64]
    merged_order: Pointer[np.int32]
    size: int
    run: int
    merged_run: int  # both are powers of two
    is_conditional: int
    condition: Pointer[np.int64]


def merge_runs(job: Merge) -> None:
    if job.is_conditional and not job.condition[0]:
        return
    for k in range(thread_index(), job.size, thread_count()):
        key, own_run, first = job.keys[k], k & -job.run, k & -job.merged_run
        place = first + k - own_run
        for begin in range(first, min(first + job.merged_run, job.size), job.run):
            if begin != own_run:
                end, least = min(begin + job.run, job.size), key + (begin < own_run)
                place += first_at_least(job.keys, begin, end, least) - begin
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
    """Leave the sorted keys, and the former place of each, at the two addresses of `target`.

    With the address of a `condition`, nothing is done if that is zero on the device.
    """
    runs = [1, _FIRST_WAYS]
    while runs[-1] < size:
        runs.append(_WAYS * runs[-1])
    job, source = stream.parameters(Merge), (keys, 0)
    for step in range(1, len(runs)):
        merged = target if (len(runs) - step) % 2 else spare
        job.words[:] = *source, *merged, size, runs[step - 1], runs[step], condition != 0, condition
        stream.launch(merge_runs, size, job)
        source = merged
