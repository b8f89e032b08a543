"""Running tasks on the CPU: threads, pauses for Ctrl-C and timeouts, and where the answers go."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime import memory
from .._runtime.threads import get_num_threads, share_work
from .kernels import (
    ANSWER,
    CLAIMED,
    FINISHED,
    IDLE,
    MAPS_AT,
    MAPS_USED,
    NUM_ATOMS,
    NUM_BONDS,
    SOLVED,
    WIDTHS,
    kernel_for,
)
from .molecules import Molecules
from .search import ROW_MARGIN, ROWS, STATE, TASK

_STEPS_BETWEEN_PAUSES = 2**20  # over the width; a few milliseconds
_KEPT_MAP_ENTRIES = 2**27
_TASKS_PER_THREAD = 2
_UINT64 = np.dtype(np.uint64)
_idle: dict[int, list[Any]] = {width: [] for width in WIDTHS}  # the memory of pairs


class Problem(NamedTuple):
    molecules: Molecules
    method: str
    required: int  # how many of a task's molecules must contain its answer


class Answers(NamedTuple):
    table: np.ndarray  # a row for each task
    maps: np.ndarray  # of the tasks that found room
    spare_maps: dict[int, np.ndarray]  # of those that timed out, and so cannot be solved again

    def maps_of(self, task: int, members: int) -> np.ndarray | None:
        """A row for each member: its atoms, then its bonds."""
        row = self.table[task].tolist()
        size, first = row[NUM_ATOMS] + row[NUM_BONDS], row[MAPS_AT]
        maps = (
            self.maps[first : first + members * size] if first >= 0 else self.spare_maps.get(task)
        )
        return None if maps is None else maps.astype(np.int64).reshape(members, size)


def _new_memory(width: int, members: int) -> tuple[np.ndarray, ...]:
    row = width + ROW_MARGIN
    return (
        np.empty(STATE, np.int64),
        memory.empty(((ROWS * row + 2 * members) * width // 64,), _UINT64),
        np.empty(ROWS * row + members, np.int64),
        np.zeros(members * row, np.int16),
        np.zeros(members * row, np.int16),
    )


def solve(
    problem: Problem,
    tasks: np.ndarray,
    timeout: float | None,
    report: Callable[[int], object] | None = None,
) -> Answers:
    """`tasks` has a row of molecules for each. `report` is told how many are solved."""
    molecules, (count, members) = problem.molecules, tasks.shape
    room = 2 * members * molecules.largest
    maps = np.zeros(min(count * room, max(room, _KEPT_MAP_ENTRIES)), np.int16)
    answers = Answers(np.empty((count, ANSWER), np.int32), maps, {})
    settings = molecules.flags, members, problem.required, molecules.seed_size
    shared = np.array((*settings, 0, 0, 0), np.int64)
    job = _Job(problem, tasks, shared, answers, timeout, report)
    threads = (
        1 if count <= _TASKS_PER_THREAD else min(get_num_threads(), count // _TASKS_PER_THREAD)
    )
    for width in molecules.widths(count == 1):
        job.width, shared[CLAIMED] = width, 0
        if threads == 1:
            job.work(0)
        else:
            kernel_for(problem.method, width).run  # noqa: B018 - compiled where Ctrl-C arrives
            share_work(job.work, threads, job.stop)
    return Answers(answers.table, maps[: shared[MAPS_USED]], answers.spare_maps)


class _Job:
    def __init__(
        self,
        problem: Problem,
        tasks: np.ndarray,
        shared: np.ndarray,
        answers: Answers,
        timeout: float | None,
        report: Callable[[int], object] | None,
    ) -> None:
        self.problem, self.tasks, self.shared, self.answers = problem, tasks, shared, answers
        self.timeout, self.report = math.inf if timeout is None else timeout, report
        self.width, self.stopped = 0, False

    def stop(self) -> None:
        self.stopped = True

    def work(self, share: int) -> None:
        width, members, answers = self.width, self.tasks.shape[1], self.answers
        run, steps = kernel_for(self.problem.method, width).run, _STEPS_BETWEEN_PAUSES // width
        try:
            own = _idle[width].pop() if members == 2 else _new_memory(width, members)
        except IndexError:
            own = _new_memory(width, members)
        own[0][TASK], timed, deadline = IDLE, IDLE, math.inf
        given = *self.problem.molecules.library, *self.problem.molecules.seed, self.tasks
        while not self.stopped:
            task = run(*given, self.shared, answers.table, answers.maps, *own, steps, False)
            if share == 0 and self.report:
                self.report(int(self.shared[SOLVED]) + len(answers.spare_maps))
            if task == FINISHED:
                break
            if task != timed:
                timed, deadline = task, time.monotonic() + self.timeout
            elif task != IDLE and time.monotonic() >= deadline:
                self._give_up(run, given, own, task)
        if members == 2:
            _idle[width].append(own)

    def _give_up(self, run: Any, given: Any, own: Any, task: int) -> None:
        """Its maps are kept apart, where there is always room."""
        table, members = self.answers.table, self.tasks.shape[1]
        apart, shared = np.empty(2 * members * self.width, np.int16), self.shared.copy()
        shared[MAPS_USED] = 0
        run(*given, shared, table, apart, *own, 1, True)
        self.answers.spare_maps[task], table[task, MAPS_AT] = apart[: shared[MAPS_USED]].copy(), -1
