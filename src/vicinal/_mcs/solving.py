"""Running tasks on the CPU: threads, pauses for Ctrl-C and timeouts, and where the answers go."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._runtime import memory
from .._runtime.threads import get_num_threads, share_work
from .kernels import END_TASK, GIVE_UP, GO_ON, kernel_for
from .molecules import Molecules
from .search import STEPS, TASK
from .tasks import (
    ANSWER,
    CLAIMED,
    FINISHED,
    IDLE,
    MAPS_AT,
    MAPS_USED,
    NUM_ATOMS,
    NUM_BONDS,
    SHARED,
    SOLVED,
    WIDTHS,
    memory_sizes,
)

STEPS_BETWEEN_PAUSES = 2**20  # over the width; a few milliseconds
KEPT_MAP_ENTRIES = 2**27
# Growth takes no bound from the other molecule, and needs minutes for some pairs of fused rings.
_MOST_STEPS_OF_GROWTH = 2**26
_idle: dict[int, list[Any]] = {width: [] for width in WIDTHS}  # the memory of pairs


class Problem(NamedTuple):
    molecules: Molecules
    method: str
    required: int  # how many of a task's molecules must contain its answer


class Answers(NamedTuple):
    table: np.ndarray  # a row for each task
    maps: np.ndarray  # of the tasks that found room
    spare_maps: dict[int, np.ndarray]  # of those that timed out, and so cannot be solved again
    on_gpu: np.ndarray | None = None  # a flag for each task, if a GPU took part

    def maps_of(self, task: int, members: int) -> np.ndarray | None:
        """A row for each member: its atoms, then its bonds."""
        row = self.table[task].tolist()
        size, first = row[NUM_ATOMS] + row[NUM_BONDS], row[MAPS_AT]
        maps = self.spare_maps.get(task) if first < 0 else self.maps[first : first + members * size]
        return None if maps is None else maps.astype(np.int64).reshape(members, size)


def new_shared(problem: Problem, members: int) -> np.ndarray:
    settings = problem.molecules.flags, members, problem.required, problem.molecules.seed_size
    return np.array((*settings, *[0] * (SHARED - len(settings))), np.int64)


def new_memory(width: int, members: int) -> tuple[np.ndarray, ...]:
    sizes = memory_sizes(width, members).values()
    return tuple(memory.empty((size,), np.dtype(kind)) for size, kind in sizes)


def solve(
    problem: Problem,
    tasks: np.ndarray,
    timeout: float | None,
    report: Callable[[int], object] | None = None,
    maps_elsewhere: int = 0,
) -> Answers:
    """`tasks` has a row of molecules for each. `report` is told how many are solved."""
    job, count = _Job(problem, tasks, timeout, report, maps_elsewhere), len(tasks)
    threads = 1 if count < 2 else min(get_num_threads(), count)
    for width in problem.molecules.widths(tasks):
        job.width, job.shared[CLAIMED] = width, 0
        if threads == 1:
            job.work(0)
        else:
            _ = kernel_for(problem.method, width).run  # compiled where Ctrl-C can stop it
            share_work(job.work, threads, job.stop)
    return Answers(job.table, job.maps[: job.shared[MAPS_USED]], job.spare_maps)


class _Job:
    def __init__(
        self,
        problem: Problem,
        tasks: np.ndarray,
        timeout: float | None,
        report: Callable[[int], object] | None,
        maps_elsewhere: int,
    ) -> None:
        molecules, (count, self.members) = problem.molecules, tasks.shape
        self.method, self.given = problem.method, (*molecules.library, *molecules.seed, tasks)
        self.shared = new_shared(problem, self.members)
        self.room = 2 * self.members * molecules.largest  # for the maps of any one task
        kept = max(self.room, KEPT_MAP_ENTRIES - maps_elsewhere)
        self.maps = np.zeros(min(count * self.room, kept), np.int16)
        self.table = np.empty((count, ANSWER), np.int32)
        self.spare_maps: dict[int, np.ndarray] = {}
        self.timeout, self.report = math.inf if timeout is None else timeout, report
        self.width, self.stopped = 0, False

    def stop(self) -> None:
        self.stopped = True

    def work(self, share: int) -> None:
        width, is_pair = self.width, self.members == 2
        idle = _idle[width] if is_pair else []
        try:
            own = idle.pop()
        except IndexError:
            own = new_memory(width, self.members)
        state, steps = own[0], STEPS_BETWEEN_PAUSES // width
        state[TASK], timed, deadline, method, order = IDLE, IDLE, math.inf, self.method, GO_ON
        while not self.stopped:
            run = kernel_for(method, width).run
            task = run(*self.given, self.shared, self.table, self.maps, *own, steps, order)
            if share == 0 and self.report:
                self.report(int(self.shared[SOLVED]) + len(self.spare_maps))
            if task == FINISHED:
                break
            if task != timed:
                timed, deadline = task, time.monotonic() + self.timeout
            elif task != IDLE and time.monotonic() >= deadline:
                task = self._give_up(run, own, task)
            if task == IDLE:
                method, order = self.method, GO_ON
            elif is_pair and method == "grow" and state[STEPS] > _MOST_STEPS_OF_GROWTH:
                method, order, state[STEPS] = "mapping", END_TASK, 0
        idle.append(own)

    def _give_up(self, run: Any, own: Any, task: int) -> int:
        """Its maps are kept apart, where there is always room."""
        apart, shared = np.empty(self.room, np.int16), self.shared.copy()
        shared[MAPS_USED] = 0
        run(*self.given, shared, self.table, apart, *own, 1, GIVE_UP)
        self.spare_maps[task], self.table[task, MAPS_AT] = apart[: shared[MAPS_USED]].copy(), -1
        return IDLE
