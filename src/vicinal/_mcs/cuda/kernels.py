"""The GPU's kernel of each method and width: a thread to a pair for mappings, a warp for growth.

Either is a *worker*, with memory of its own, that claims pairs from a queue. A launch lasts for so
many rounds, and the next goes on from there.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.bitsets import sets_of_width
from ..._runtime.cuda.hints import keep_loops_rolled
from ..._runtime.cuda.intrinsics import WARP, ballot, lane, warp_index
from ..._runtime.cuda.spans import Region, spans_of
from ..._runtime.functions import substituted
from ..._runtime.native import window
from ..search import DEPTH, ROW_MARGIN, STARTED, STEPS, TASK, Search, Seed, forget_best
from ..tables import Library
from ..tasks import (
    ANSWER,
    CLAIMED,
    DROPPED,
    FINISHED,
    FLAGS,
    IDLE,
    METHODS,
    SEED_SIZE,
    WIDTHS,
    memory_sizes,
    take,
    write_answer,
)
from .warp import LANE_NUMBER_ROWS, LANE_SET_ROWS, SUBSTITUTES, own_part

TIERS = WIDTHS[:2]  # wider sets would spill from the registers
STEPS_PER_ROUND = 32  # lanes that have ended a pair begin their next together, after a round
_int32s, _int64s = spans_of(np.int32), spans_of(np.int64)


class Job(NamedTuple):
    starts: Region
    atoms: Region
    keys: Region
    bonds: Region
    links: Region
    seed_bonds: Region
    seed_starts: Region
    seed_matches: Region
    tasks: Region
    shared: Region
    answers: Region  # zero for a pair that is dropped
    maps: Region
    # The workers' memory. `state` begins as -1, which is `IDLE`.
    state: Region
    words: Region
    numbers: Region
    partners: Region
    best_partners: Region
    workers: int
    per_warp: int  # few pairs are spread thinly, as lanes that diverge take turns
    rounds: int
    budget: int  # a pair is dropped after so many steps
    launch: int  # its number
    overdue: int  # and one that was claimed before this launch


def worker_sizes(method: str, width: int) -> dict[str, tuple[int, type]]:
    sizes, row = memory_sizes(width, 2), width + ROW_MARGIN
    lanes = {"words": LANE_SET_ROWS * row * width // 64, "numbers": LANE_NUMBER_ROWS * row}
    lanes = lanes if method == "grow" else {}
    return {name: (size + lanes.get(name, 0), kind) for name, (size, kind) in sizes.items()}


@functools.cache
def kernel_for(method: str, width: int) -> Callable[[Job], None]:
    (begin, advance), as_sets, by_warps = METHODS[method], sets_of_width(width), method == "grow"
    sizes = tuple(size for size, _ in worker_sizes(method, width).values())
    int16s, int64s, uint64s = (spans_of(kind, by_warps) for kind in (np.int16, np.int64, np.uint64))

    def search_of(job: Job, worker: int, task: int) -> Search:
        shared = _int64s(job.shared)
        return Search(
            _library_of(job),
            _seed_of(job),
            shared[FLAGS],
            window(_int32s(job.tasks), 2 * task, 2),
            2,
            own_part(int64s(job.state), worker, sizes[0]),
            as_sets(own_part(uint64s(job.words), worker, sizes[1])),
            own_part(int64s(job.numbers), worker, sizes[2]),
            own_part(int16s(job.partners), worker, sizes[3]),
            own_part(int16s(job.best_partners), worker, sizes[4]),
        )

    def work_a_round(job: Job, worker: int, task: int) -> int:
        """Returns the task in hand."""
        shared, is_new = _int64s(job.shared), task == IDLE
        if is_new:
            task = take(shared, CLAIMED, 1)
            if 2 * task >= job.tasks.size:
                return FINISHED
        search = search_of(job, worker, task)
        state = search.state
        if is_new:
            state[STEPS], state[DEPTH], state[STARTED] = 0, -1, job.launch
            forget_best(search)
            begin(search)
        if state[STEPS] >= job.budget or state[STARTED] < job.overdue:
            take(shared, DROPPED, 1)
            return IDLE
        state[STEPS] += STEPS_PER_ROUND
        if advance(search, STEPS_PER_ROUND) < 0:
            return task
        answer = window(_int32s(job.answers), ANSWER * task, ANSWER)
        write_answer(search, answer, int16s(job.maps), shared, True)
        return IDLE

    def solve(job: Job) -> None:
        keep_loops_rolled()
        worker = warp_index() if by_warps else warp_index() * job.per_warp + lane()
        works = worker < job.workers and (by_warps or lane() < job.per_warp)
        state = int64s(job.state)
        task = state[worker * sizes[0] + TASK] if works else FINISHED
        for _ in range(job.rounds):
            if not ballot(task != FINISHED):  # which also brings the lanes together again
                break
            if task != FINISHED:
                task = work_a_round(job, worker, task)
        if works:
            state[worker * sizes[0] + TASK] = task

    kernel: Any = substituted(solve, SUBSTITUTES) if by_warps else solve
    kernel.__name__ = kernel.__qualname__ = f"{method}_{width}"
    return kernel


def workers_per_warp(method: str) -> int:
    return 1 if method == "grow" else WARP


def _library_of(job: Job) -> Library:
    return Library(
        _int64s(job.starts),
        _int32s(job.atoms),
        _int64s(job.keys),
        _int32s(job.bonds),
        _int32s(job.links),
    )


def _seed_of(job: Job) -> Seed:
    size = _int64s(job.shared)[SEED_SIZE]
    return Seed(size, _int32s(job.seed_bonds), _int64s(job.seed_starts), _int32s(job.seed_matches))
