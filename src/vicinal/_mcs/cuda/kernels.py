"""The CUDA kernel for each method and width. It runs the same search code as the CPU.

A *worker* has memory of its own, and claims pairs from a queue. It is one thread for `mapping`, and
a whole warp for `grow`. A launch lasts for a given number of rounds, and the next launch goes on
from there. A pair that takes too long is *dropped*, and left to a later pass or to the CPU.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.cuda.hints import keep_loops_rolled
from ..._runtime.cuda.intrinsics import WARP, ballot, lane, warp_index
from ..._runtime.cuda.spans import Region, spans_of
from ..._runtime.functions import substituted
from ..._runtime.numba.bitsets import sets_of_width
from ..._runtime.numba.native import window
from ..core.layout import DEPTH, FIRST_LAUNCH, STEPS, TASK, WIDTHS
from ..core.search import McsSearch, Seed, reset_best
from ..grow.layout import LANE
from ..molecules.tables import MoleculeTables
from ..tasks import (
    ANSWER_COLUMNS,
    CLAIMED,
    DROPPED,
    FINISHED,
    FLAGS,
    IDLE,
    METHODS,
    SEED_SIZE,
    add_to_counter,
    memory_sizes,
    write_answer,
)
from .warp import SUBSTITUTES, worker_part

TIERS = WIDTHS[:2]  # Wider sets would not fit in the registers.
# Lanes claim their next pairs together at the end of a round, so that they stay in step.
STEPS_PER_ROUND = 32
_int32s, _int64s = spans_of(np.int32), spans_of(np.int64)


class PairLaunch(NamedTuple):
    """The parameters of one launch."""

    starts: Region
    atoms: Region
    keys: Region
    bonds: Region
    adjacency: Region
    seed_bonds: Region
    seed_starts: Region
    seed_matches: Region
    tasks: Region
    shared: Region
    answers: Region  # The row of a dropped pair stays zero.
    maps: Region
    # The memory of all workers. `state` starts filled with -1, which is `IDLE`.
    state: Region
    words: Region
    numbers: Region
    partners: Region
    best_partners: Region
    workers: int
    per_warp: int  # Few pairs are spread over many warps, because diverging lanes take turns.
    rounds: int
    budget: int  # A pair is dropped after this many steps.
    number: int  # of this launch
    oldest_allowed: int  # A pair that was claimed before this launch has timed out, and is dropped.


def worker_sizes(method: str, width: int) -> dict[str, tuple[int, type]]:
    """Like `memory_sizes`, with the blocks of the lanes added for `grow`."""
    sizes = memory_sizes(width, 2)
    _, sets, numbers = LANE.array_sizes(width, 0)
    lanes = {"words": WARP * sets * width // 64, "numbers": WARP * numbers}
    lanes = lanes if method == "grow" else {}
    return {name: (size + lanes.get(name, 0), kind) for name, (size, kind) in sizes.items()}


@functools.cache
def kernel_for(method: str, width: int) -> Callable[[PairLaunch], None]:
    (begin, advance), by_warps = METHODS[method], method == "grow"
    as_sets = sets_of_width(width, on_gpu=True)
    sizes = tuple(size for size, _ in worker_sizes(method, width).values())
    int16s, int64s, uint64s = (spans_of(kind, by_warps) for kind in (np.int16, np.int64, np.uint64))

    def search_of(launch: PairLaunch, worker: int, task: int) -> McsSearch:
        shared = _int64s(launch.shared)
        return McsSearch(
            _tables_of(launch),
            _seed_of(launch),
            shared[FLAGS],
            window(_int32s(launch.tasks), 2 * task, 2),
            2,
            worker_part(int64s(launch.state), worker, sizes[0]),
            as_sets(worker_part(uint64s(launch.words), worker, sizes[1])),
            worker_part(int64s(launch.numbers), worker, sizes[2]),
            worker_part(int16s(launch.partners), worker, sizes[3]),
            worker_part(int16s(launch.best_partners), worker, sizes[4]),
        )

    def work_one_round(launch: PairLaunch, worker: int, task: int) -> int:
        """Returns the task in progress, `IDLE` or `FINISHED`."""
        shared, is_new = _int64s(launch.shared), task == IDLE
        if is_new:
            task = add_to_counter(shared, CLAIMED, 1)
            if 2 * task >= launch.tasks.size:
                return FINISHED
        search = search_of(launch, worker, task)
        state = search.state
        if is_new:
            state[STEPS], state[DEPTH], state[FIRST_LAUNCH] = 0, -1, launch.number
            reset_best(search)
            begin(search)
        if state[STEPS] >= launch.budget or state[FIRST_LAUNCH] < launch.oldest_allowed:
            add_to_counter(shared, DROPPED, 1)
            return IDLE
        state[STEPS] += STEPS_PER_ROUND
        if advance(search, STEPS_PER_ROUND) < 0:
            return task
        answer = window(_int32s(launch.answers), ANSWER_COLUMNS * task, ANSWER_COLUMNS)
        write_answer(search, answer, int16s(launch.maps), shared, True)
        return IDLE

    def solve(launch: PairLaunch) -> None:
        keep_loops_rolled()
        worker = warp_index() if by_warps else warp_index() * launch.per_warp + lane()
        is_worker = worker < launch.workers and (by_warps or lane() < launch.per_warp)
        state = int64s(launch.state)
        task = state[worker * sizes[0] + TASK] if is_worker else FINISHED
        for _ in range(launch.rounds):
            if not ballot(task != FINISHED):  # The ballot also makes the lanes converge.
                break
            if task != FINISHED:
                task = work_one_round(launch, worker, task)
        if is_worker:
            state[worker * sizes[0] + TASK] = task

    kernel: Any = substituted(solve, SUBSTITUTES) if by_warps else solve
    kernel.__name__ = kernel.__qualname__ = f"{method}_{width}"
    return kernel


def workers_per_warp(method: str) -> int:
    return 1 if method == "grow" else WARP


def _tables_of(launch: PairLaunch) -> MoleculeTables:
    return MoleculeTables(
        _int64s(launch.starts),
        _int32s(launch.atoms),
        _int64s(launch.keys),
        _int32s(launch.bonds),
        _int32s(launch.adjacency),
    )


def _seed_of(launch: PairLaunch) -> Seed:
    size = _int64s(launch.shared)[SEED_SIZE]
    return Seed(
        size, _int32s(launch.seed_bonds), _int64s(launch.seed_starts), _int32s(launch.seed_matches)
    )
