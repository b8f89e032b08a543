"""Pairs on a GPU: by tier, in chunks, and in two passes. What it leaves, the CPU solves."""

import bisect
import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._runtime.cuda.driver import THREAD_STREAM, Stream, gpu
from ..._runtime.cuda.intrinsics import WARP
from ..._runtime.cuda.parameters import Parameters
from ...errors import VicinalError
from .. import solving
from ..solving import Answers, Problem, new_shared
from ..tasks import ANSWER, CLAIMED, DROPPED, MAPS_AT, MAPS_USED, OPTIMAL, SHARED, SOLVED
from .kernels import STEPS_PER_ROUND, TIERS, Job, kernel_for, worker_sizes, workers_per_warp

# Steps for a pair in each pass. A pass ends with its longest search, so the few long ones get their
# own, in which they all begin at once.
_BUDGETS = {"mapping": (2**12, 2**15), "grow": (2**15, 2**18)}
_PAIRS_PER_CHUNK = 2**21
_WARPS_PER_PROCESSOR = 8  # as many as its registers hold
_MOST_WORKER_BYTES = 2**31
_SECONDS_PER_LAUNCH = 0.02  # between them Ctrl-C and timeouts take effect
_SHARE_OF_TIMEOUT = 0.1  # for each pass; a core is far quicker on one pair than a lane is

Report = Callable[[int], object]


def solver_on(ordinal: int) -> Callable[..., Answers]:
    """Like `solving.solve`. Fails now if there is no such device."""
    gpu(ordinal)
    return functools.partial(_solve, ordinal)


def _solve(
    ordinal: int, problem: Problem, tasks: np.ndarray, timeout: float | None, report: Report | None
) -> Answers:
    report, tiers = report or (lambda _: None), problem.molecules.tiers(tasks)
    with Stream(ordinal, THREAD_STREAM) as stream, contextlib.ExitStack() as memory:
        batch, spent = _Batch(stream, memory, problem, tasks, timeout, report), 0.0
        for tier, width in enumerate(TIERS):
            spent = max(spent, batch.solve_tier(width, np.flatnonzero(tiers == tier)))
        table, maps = batch.table, batch.read_maps()
    on_gpu = table[:, OPTIMAL] != 0
    left = np.flatnonzero(~on_gpu)
    timeout = None if timeout is None else max(timeout - spent, timeout / 2)
    problem = problem._replace(method="mapping")  # far quicker than growth on the long searches
    rest = solving.solve(
        problem, tasks[left], timeout, lambda solved: report(batch.solved + solved), maps.size
    )
    rest.table[rest.table[:, MAPS_AT] >= 0, MAPS_AT] += maps.size
    table[left] = rest.table
    spare_maps = {int(left[task]): each for task, each in rest.spare_maps.items()}
    return Answers(table, np.concatenate([maps, rest.maps]), spare_maps, on_gpu)


class _Batch:
    def __init__(
        self,
        stream: Stream,
        memory: contextlib.ExitStack,
        problem: Problem,
        tasks: np.ndarray,
        timeout: float | None,
        report: Report,
    ) -> None:
        self.stream, self.job, self.method = stream, Parameters(Job), problem.method
        self.tasks, self.table = tasks, np.zeros((len(tasks), ANSWER), np.int32)
        self.report, self.solved = report, 0
        self.allowance = math.inf if timeout is None else _SHARE_OF_TIMEOUT * timeout
        molecules, self.shared = problem.molecules, new_shared(problem, 2)
        for name, array in zip(Job._fields, (*molecules.library, *molecules.seed), strict=False):
            if array is not None:
                stream.send(self._allocate(memory, name, array.size, array.dtype), array)
        chunk = min(len(tasks), _PAIRS_PER_CHUNK)
        maps = min(len(tasks) * 4 * molecules.largest, solving.KEPT_MAP_ENTRIES)
        self._allocate(memory, "tasks", 2 * chunk, np.int32)
        self._allocate(memory, "answers", ANSWER * chunk, np.int32)
        self._allocate(memory, "shared", SHARED, np.int64)
        self._allocate(memory, "maps", maps, np.int16)

    def _allocate(self, memory: contextlib.ExitStack, name: str, size: int, dtype: Any) -> int:
        needed = size * np.dtype(dtype).itemsize
        try:
            address = memory.enter_context(self.stream.allocated(needed))
        except VicinalError as error:
            raise VicinalError(
                f"cannot take {needed:,} bytes of the GPU's memory ({error}); free some, pass "
                "fewer molecules at once, or use device='cpu'"
            ) from None
        self.job[f"{name}.start"], self.job[f"{name}.size"] = address, size
        return address

    def solve_tier(self, width: int, waiting: np.ndarray) -> float:
        """Returns the most seconds that a pair can have been searched for in vain."""
        if not waiting.size:
            return 0.0
        sizes, limits = worker_sizes(self.method, width), self.stream.gpu.limits
        each = sum(size * np.dtype(kind).itemsize for size, kind in sizes.values())
        workers = min(
            waiting.size,
            _WARPS_PER_PROCESSOR * limits.processors * workers_per_warp(self.method),
            min(_MOST_WORKER_BYTES, limits.memory_bytes // 8) // each,
        )
        kernel, spent = kernel_for(self.method, width), 0.0
        self.stream.gpu.function(kernel)  # compiling is no part of a timeout
        with contextlib.ExitStack() as memory:
            for name, (size, kind) in sizes.items():
                self._allocate(memory, name, workers * size, kind)
            for budget in _BUDGETS[self.method]:
                self.job["budget"], firsts = budget, range(0, waiting.size, _PAIRS_PER_CHUNK)
                chunks = [waiting[first : first + _PAIRS_PER_CHUNK] for first in firsts]
                spent += max((self._run(kernel, chunk, workers) for chunk in chunks), default=0)
                waiting = waiting[self.table[waiting, OPTIMAL] == 0]
        return spent

    def _run(self, kernel: Callable[[Job], None], chunk: np.ndarray, workers: int) -> float:
        """Returns the most seconds that a pair can have been in hand."""
        stream, job, workers = self.stream, self.job, min(workers, chunk.size)
        warps = _WARPS_PER_PROCESSOR * stream.gpu.limits.processors
        per_warp = -(-workers // warps)
        job.set(workers=workers, per_warp=per_warp, rounds=1)["tasks.size"] = 2 * chunk.size
        self.shared[[CLAIMED, SOLVED, DROPPED]] = 0
        stream.send(job["shared.start"], self.shared)
        stream.send(job["tasks.start"], np.ascontiguousarray(self.tasks[chunk]))
        stream.clear(job["answers.start"], 4 * job["answers.size"])
        stream.clear(job["state.start"], 8 * job["state.size"], 0xFF)
        begun, longest = [time.monotonic()], 0.0
        while self.shared[SOLVED] + self.shared[DROPPED] < chunk.size:
            job["launch"] = launch = len(begun) - 1
            job["overdue"] = oldest = bisect.bisect_left(begun, begun[-1] - self.allowance)
            stream.launch(kernel, WARP * -(-workers // per_warp), job)
            self.shared = stream.read(job["shared.start"], SHARED, np.int64)
            begun.append(time.monotonic())
            longest = max(longest, begun[-1] - begun[oldest])
            self._pace(begun[-1] - begun[launch])
            self.report(self.solved + int(self.shared[SOLVED]))
        answers = stream.read(job["answers.start"], ANSWER * chunk.size, np.int32)
        self.table[chunk] = answers.reshape(-1, ANSWER)
        self.solved += int(self.shared[SOLVED])
        return longest

    def _pace(self, seconds: float) -> None:
        """Fit the next launch to how long the last one took."""
        wanted, rounds = min(_SECONDS_PER_LAUNCH, self.allowance / 2), self.job["rounds"]
        rounds = 2 * rounds if 2 * seconds < wanted else rounds // 2 if seconds > wanted else rounds
        self.job["rounds"] = min(max(rounds, 1), self.job["budget"] // STEPS_PER_ROUND + 1)

    def read_maps(self) -> np.ndarray:
        used = min(int(self.shared[MAPS_USED]), self.job["maps.size"])
        return self.stream.read(self.job["maps.start"], used, np.int16)
