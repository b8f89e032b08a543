"""Solve tasks on the CPU.

Each thread calls the kernel again and again, and the kernel claims tasks from a shared counter. It
returns every few milliseconds, so that Python can handle Ctrl-C, timeouts and progress.
"""

import collections
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._runtime import pool
from ..._runtime.threads import get_num_threads, share_work
from ..core.layout import STEPS, TASK, WIDTHS
from ..tasks import (
    ANSWER_COLUMNS,
    CLAIMED,
    FINISHED,
    IDLE,
    MAPS_OFFSET,
    MAPS_USED,
    MAX_MAP_ENTRIES,
    SOLVED,
    Answers,
    McsProblem,
    memory_sizes,
    new_shared,
    widths_for,
)
from .kernels import ABORT_TASK, CLAIM_TASKS, FINISH_TASK, kernel_for

STEPS_BETWEEN_PAUSES = 2**20  # Divided by the width, this takes a few milliseconds.
# `grow` takes little of its bound from the other molecule, and would need minutes for some pairs
# of fused rings. After this many steps, `mapping` takes the pair over.
_MAX_GROW_STEPS = 2**26
_idle_memory: dict[int, list[Any]] = {width: [] for width in WIDTHS}  # to reuse for pairs

Arrays = tuple[np.ndarray, ...]  # the memory of a search, in the order of `memory_sizes`


def allocate_memory(width: int, members: int) -> Arrays:
    sizes = memory_sizes(width, members).values()
    return tuple(pool.empty((size,), np.dtype(kind)) for size, kind in sizes)


def solve(
    problem: McsProblem,
    tasks: np.ndarray,
    timeout: float | None,
    report: Callable[[int], object] | None = None,
    floors: np.ndarray | None = None,
) -> Answers:
    """Solve tasks, each of which is a row of molecule indices.

    `timeout` is for each task, and `report` is called with the number solved so far. A task with
    no answer that beats its floor gets an empty one.
    """
    run, count = CpuRun(problem, tasks, timeout, report, floors), len(tasks)
    threads = 1 if count < 2 else min(get_num_threads(), count)
    for width in widths_for(problem.molecules, tasks):
        run.width, run.shared[CLAIMED] = width, 0
        if threads == 1:
            run.work(0)
        else:
            _ = kernel_for(problem.method, width).run  # This compiles it where Ctrl-C works.
            share_work(run.work, threads, run.stop)
    return run.answers()


class CpuRun:
    """What the threads that solve some tasks share.

    `maps_elsewhere` is how many of the `MAX_MAP_ENTRIES` other runs for the same table have taken.
    """

    def __init__(
        self,
        problem: McsProblem,
        tasks: np.ndarray,
        timeout: float | None,
        report: Callable[[int], object] | None,
        floors: np.ndarray | None,
        maps_elsewhere: int = 0,
    ) -> None:
        molecules, (count, self.members) = problem.molecules, tasks.shape
        self.method, self.inputs = problem.method, (*molecules.kernel_inputs(), tasks, floors)
        self.shared = new_shared(problem, self.members)
        self.map_capacity = 2 * self.members * molecules.largest  # enough for any one task
        limit = max(self.map_capacity, MAX_MAP_ENTRIES - maps_elsewhere)
        self.maps = np.zeros(min(count * self.map_capacity, limit), np.int16)
        self.table = np.empty((count, ANSWER_COLUMNS), np.int32)
        self.spare_maps: dict[int, np.ndarray] = {}
        self.timeout, self.report = math.inf if timeout is None else timeout, report
        self.width, self.stopped = 0, False
        self.checkpoints: collections.deque[Arrays] = collections.deque()

    def continue_from(self, checkpoints: Arrays) -> None:
        """Have each task go on from a paused search. The arrays have a row for each task."""
        checkpoints[0][:, TASK] = np.arange(len(self.table))
        self.checkpoints.extend(zip(*checkpoints, strict=True))
        self.shared[CLAIMED] = len(self.table)

    @property
    def solved(self) -> int:
        return int(self.shared[SOLVED]) + len(self.spare_maps)

    def answers(self) -> Answers:
        return Answers(self.table, self.maps[: self.shared[MAPS_USED]], self.spare_maps)

    def stop(self) -> None:
        self.stopped = True

    def work(self, share: int) -> None:
        """The loop of one thread, for the tasks of the present width."""
        width, is_pair = self.width, self.members == 2
        idle = _idle_memory[width] if is_pair else []
        try:
            arrays = idle.pop()
        except IndexError:
            arrays = allocate_memory(width, self.members)
        state, steps = arrays[0], STEPS_BETWEEN_PAUSES // width
        state[TASK], task, timed_task, deadline = IDLE, IDLE, IDLE, math.inf
        while not self.stopped:
            if task == IDLE:
                resumes = self.checkpoints and self._load_checkpoint(arrays)
                method, command = self.method, FINISH_TASK if resumes else CLAIM_TASKS
            elif is_pair and method == "grow" and state[STEPS] > _MAX_GROW_STEPS:
                method, command, state[STEPS] = "mapping", FINISH_TASK, 0
            kernel = kernel_for(method, width).run
            task = kernel(*self.inputs, self.shared, self.table, self.maps, *arrays, steps, command)
            if share == 0 and self.report:
                self.report(self.solved)
            if task == FINISHED:
                break
            if task != timed_task:  # A task's time counts from its first pause.
                timed_task, deadline = task, time.monotonic() + self.timeout
            elif task != IDLE and time.monotonic() >= deadline:
                task = self._abort(kernel, arrays, task)
        idle.append(arrays)

    def _load_checkpoint(self, arrays: Arrays) -> bool:
        try:
            checkpoint = self.checkpoints.popleft()
        except IndexError:  # Another thread took the last one.
            return False
        for array, saved in zip(arrays, checkpoint, strict=True):
            array[:] = saved
        return True

    def _abort(self, kernel: Any, arrays: Arrays, task: int) -> int:
        """Write the best answer so far. It cannot be found again, so its maps are stored apart."""
        own_maps, shared = np.empty(self.map_capacity, np.int16), self.shared.copy()
        shared[MAPS_USED] = 0
        kernel(*self.inputs, shared, self.table, own_maps, *arrays, 1, ABORT_TASK)
        self.spare_maps[task] = own_maps[: shared[MAPS_USED]].copy()
        self.table[task, MAPS_OFFSET] = -1
        return IDLE
