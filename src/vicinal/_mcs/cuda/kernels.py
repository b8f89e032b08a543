"""The CUDA kernel for each method and width. It runs the same search code as the CPU.

A *worker* has memory of its own, and claims pairs from a queue. It is one thread for `mapping`, and
a whole warp for `grow`. A launch lasts for a given number of rounds, and the next launch goes on
from there. A pair that takes too long is *dropped*, and left to the CPU. With `mapping`, its worker
saves a *checkpoint*: a copy of its memory, from which the CPU goes on. Each pair that is solved or
dropped gets a row in a *log*, which the host reads after each launch.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.cuda.hints import keep_loops_rolled
from ..._runtime.cuda.interleaved import interleaved_part
from ..._runtime.cuda.intrinsics import WARP, ballot, lane, warp_index
from ..._runtime.cuda.spans import Region, spans_of
from ..._runtime.functions import substituted
from ..._runtime.numba.bitsets import sets_of_width
from ..._runtime.numba.native import window
from ..core.layout import DEPTH, FIRST_LAUNCH, PAIR, STEPS, TASK, WIDTHS
from ..core.search import McsSearch, Seed, reset_best
from ..grow.layout import LANE
from ..molecules.tables import MoleculeTables
from ..rules import CONSTRAINTS
from ..tasks import (
    ANSWER_COLUMNS,
    CLAIMED,
    FINISHED,
    FLAGS,
    IDLE,
    LOGGED,
    METHODS,
    OPTIMAL,
    SAVED,
    SEED_SIZE,
    add_to_counter,
    constraints_of,
    memory_sizes,
    write_answer,
)
from .warp import SUBSTITUTES, warp_part

# The widths of each method's kernels. Wider sets would not fit in the registers.
TIERS = {"mapping": WIDTHS[:2], "constrained": WIDTHS[:1], "grow": WIDTHS[:2]}
# Lanes claim their next pairs together at the end of a round, so that they stay in step.
STEPS_PER_ROUND = 32
LOGGED_TASK, LOG_COLUMNS = ANSWER_COLUMNS, ANSWER_COLUMNS + 1  # A row is an answer and its task.
_bytes, _int32s, _int64s, _floats = map(spans_of, (np.uint8, np.int32, np.int64, np.float64))


class SearchMemory(NamedTuple):
    """The arrays that `memory_sizes` lists, for many searches."""

    state: Region
    words: Region
    numbers: Region
    partners: Region
    best_partners: Region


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
    positions: Region
    atom_table: Region
    bond_table: Region
    fused_rings: Region
    tasks: Region
    floors: Region
    shared: Region
    log: Region  # A dropped pair has only its task, and an `OPTIMAL` of zero.
    maps: Region
    memory: SearchMemory  # of the workers. `state` starts filled with -1, which is `IDLE`.
    checkpoints: SearchMemory  # one after another, each as the CPU lays it out
    checkpoint_capacity: int  # A pair that is dropped when they are full gets none.
    first_task: int  # the number of the first pair in `tasks`
    workers: int
    per_warp: int  # Few pairs are spread over many warps, because diverging lanes take turns.
    rounds: int
    budget: int  # A pair is dropped after this many steps.
    number: int  # of this launch
    oldest_allowed: int  # A pair that was claimed before this launch has timed out, and is dropped.


def cpu_method(method: str) -> str:
    """The method with which the CPU finishes pairs. Only that one can go on from a checkpoint.

    `mapping` is far faster than `grow` on long searches.
    """
    return "mapping" if method == "grow" else method


def worker_sizes(method: str, width: int) -> dict[str, tuple[int, type]]:
    """Like `memory_sizes`, with the blocks of the lanes added for `grow`."""
    sizes = memory_sizes(width, 2)
    _, sets, numbers = LANE.array_sizes(width, 0)
    lanes = {"words": WARP * sets * width // 64, "numbers": WARP * numbers}
    lanes = lanes if method == "grow" else {}
    return {name: (size + lanes.get(name, 0), kind) for name, (size, kind) in sizes.items()}


def worker_bytes(method: str, width: int) -> int:
    sizes = worker_sizes(method, width).values()
    return sum(size * np.dtype(kind).itemsize for size, kind in sizes)


@functools.cache
def kernel_for(method: str, width: int) -> Callable[[PairLaunch], None]:
    (begin, advance), by_warps = METHODS[method], method == "grow"
    as_sets, has_checkpoints = sets_of_width(width, on_gpu=True), method == cpu_method(method)
    compiled_flags = -1 if method == "constrained" else ~CONSTRAINTS
    sizes = tuple(size for size, _ in worker_sizes(method, width).values())
    set_count = sizes[1] * 64 // width
    int16s, int32s, int64s, uint64s = (
        spans_of(kind, by_warps) for kind in (np.int16, np.int32, np.int64, np.uint64)
    )

    def arrays_by(part: Any) -> Any:
        def arrays_of(memory: SearchMemory, index: int) -> Any:
            return (
                part(int64s(memory.state), index, sizes[0]),
                part(as_sets(uint64s(memory.words)), index, set_count),
                part(int32s(memory.numbers), index, sizes[2]),
                part(int16s(memory.partners), index, sizes[3]),
                part(int16s(memory.best_partners), index, sizes[4]),
            )

        return arrays_of

    part_of = warp_part if by_warps else interleaved_part
    worker_arrays, checkpoint_arrays = arrays_by(part_of), arrays_by(_contiguous_part)

    def search_of(launch: PairLaunch, worker: int) -> McsSearch:
        arrays, shared = worker_arrays(launch.memory, worker), _int64s(launch.shared)
        members, flags = window(arrays[0], PAIR, 2), shared[FLAGS] & compiled_flags
        tables = _bytes(launch.atom_table), _bytes(launch.bond_table)
        constraints = constraints_of(
            shared, flags, _floats(launch.positions), *tables, _int32s(launch.fused_rings)
        )
        inputs = _tables_of(launch), _seed_of(launch), constraints
        return McsSearch(*inputs, flags, members, 2, *arrays)

    def save_checkpoint(launch: PairLaunch, search: McsSearch) -> None:
        index = add_to_counter(_int64s(launch.shared), SAVED, 1)
        if index < launch.checkpoint_capacity:
            state, sets, numbers, partners, best = checkpoint_arrays(launch.checkpoints, index)
            _copy(state, search.state)
            _copy(sets, search.sets)
            _copy(numbers, search.numbers)
            _copy(partners, search.partners)
            _copy(best, search.best_partners)

    def work_one_round(launch: PairLaunch, worker: int, task: int) -> int:
        """Returns the task in progress, `IDLE` or `FINISHED`."""
        shared, search = _int64s(launch.shared), search_of(launch, worker)
        state = search.state
        if task == IDLE:
            claimed, tasks = add_to_counter(shared, CLAIMED, 1), _int32s(launch.tasks)
            if 2 * claimed >= tasks.size:
                return FINISHED
            task = launch.first_task + claimed
            state[PAIR], state[PAIR + 1] = tasks[2 * claimed], tasks[2 * claimed + 1]
            state[STEPS], state[DEPTH], state[FIRST_LAUNCH] = 0, -1, launch.number
            reset_best(search, _int32s(launch.floors)[claimed])
            begin(search)
        drops = state[STEPS] >= launch.budget or state[FIRST_LAUNCH] < launch.oldest_allowed
        if not drops:
            state[STEPS] += STEPS_PER_ROUND
            if advance(search, STEPS_PER_ROUND) < 0:
                return task
        first = LOG_COLUMNS * add_to_counter(shared, LOGGED, 1)
        row = window(_int64s(launch.log), first, LOG_COLUMNS)
        row[LOGGED_TASK] = task
        if drops:
            row[OPTIMAL], state[TASK] = False, task
            if has_checkpoints:
                save_checkpoint(launch, search)
        else:
            write_answer(search, row, int16s(launch.maps), shared, True)
        return IDLE

    def solve(launch: PairLaunch) -> None:
        keep_loops_rolled()
        worker = warp_index() if by_warps else warp_index() * launch.per_warp + lane()
        is_worker = worker < launch.workers and (by_warps or lane() < launch.per_warp)
        states = int64s(launch.memory.state)
        task = part_of(states, worker, sizes[0])[TASK] if is_worker else FINISHED
        for _ in range(launch.rounds):
            if not ballot(task != FINISHED):  # The ballot also makes the lanes converge.
                break
            if task != FINISHED:
                task = work_one_round(launch, worker, task)
        if is_worker:  # The next launch may bring more tasks.
            part_of(states, worker, sizes[0])[TASK] = IDLE if task == FINISHED else task

    kernel: Any = substituted(solve, SUBSTITUTES) if by_warps else solve
    kernel.__name__ = kernel.__qualname__ = f"{method}_{width}"
    return kernel


def workers_per_warp(method: str) -> int:
    return 1 if method == "grow" else WARP


def _contiguous_part(memory: Any, index: int, size: int) -> Any:
    return window(memory, index * size, size)


def _copy(destination: Any, source: Any) -> None:
    for k in range(source.size):
        destination[k] = source[k]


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
