"""Solve pairs on a GPU, and leave the rest to the CPU.

Pairs are sorted into *tiers* by the width of set that they need. Each tier runs in two passes with
growing budgets, and each pass in chunks that bound the device memory. The CPU solves the pairs that
are too large for every tier, or that outrun both budgets.
"""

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
from ..cpu import solving
from ..tasks import (
    ANSWER_COLUMNS,
    CLAIMED,
    DROPPED,
    MAPS_OFFSET,
    MAPS_USED,
    OPTIMAL,
    SHARED_SIZE,
    SOLVED,
    Answers,
    McsProblem,
    new_shared,
    tiers_of,
)
from .kernels import STEPS_PER_ROUND, TIERS, PairLaunch, kernel_for, worker_sizes, workers_per_warp

# The steps that a pair gets in each pass. A pass lasts as long as its longest search, so the few
# long searches get a second pass, in which they all start at once.
_BUDGETS = {"mapping": (2**12, 2**15), "grow": (2**15, 2**18)}
_PAIRS_PER_CHUNK = 2**21
_WARPS_PER_PROCESSOR = 8  # This many fit in the registers of a multiprocessor.
_MAX_WORKER_BYTES = 2**31
_SECONDS_PER_LAUNCH = 0.02  # Ctrl-C and timeouts take effect only between launches.
# Each pass gets this share of a timeout, as a CPU core is far faster on one pair than a lane is.
_SHARE_OF_TIMEOUT = 0.1

Report = Callable[[int], object]


def solver_on(ordinal: int) -> Callable[..., Answers]:
    """A function like the CPU's `solve`, for this GPU. Raises now if there is no such device."""
    gpu(ordinal)
    return functools.partial(_solve, ordinal)


def _solve(
    ordinal: int,
    problem: McsProblem,
    tasks: np.ndarray,
    timeout: float | None,
    report: Report | None,
) -> Answers:
    report, tiers = report or (lambda _: None), tiers_of(problem.molecules, tasks)
    with Stream(ordinal, THREAD_STREAM) as stream, contextlib.ExitStack() as memory:
        run, spent = _GpuRun(stream, memory, problem, tasks, timeout, report), 0.0
        for tier, width in enumerate(TIERS):
            spent = max(spent, run.solve_tier(width, np.flatnonzero(tiers == tier)))
        table, maps = run.table, run.read_maps()
    on_gpu = table[:, OPTIMAL] != 0
    unsolved = np.flatnonzero(~on_gpu)
    timeout = None if timeout is None else max(timeout - spent, timeout / 2)
    problem = problem._replace(method="mapping")  # It is far faster than `grow` on long searches.
    on_cpu = solving.solve(
        problem, tasks[unsolved], timeout, lambda solved: report(run.solved + solved), maps.size
    )
    on_cpu.table[on_cpu.table[:, MAPS_OFFSET] >= 0, MAPS_OFFSET] += maps.size
    table[unsolved] = on_cpu.table
    spare_maps = {int(unsolved[task]): own for task, own in on_cpu.spare_maps.items()}
    return Answers(table, np.concatenate([maps, on_cpu.maps]), spare_maps, on_gpu)


class _GpuRun:
    """The device memory and the answers of one call."""

    def __init__(
        self,
        stream: Stream,
        memory: contextlib.ExitStack,
        problem: McsProblem,
        tasks: np.ndarray,
        timeout: float | None,
        report: Report,
    ) -> None:
        self.stream, self.launch, self.method = stream, Parameters(PairLaunch), problem.method
        self.tasks, self.table = tasks, np.zeros((len(tasks), ANSWER_COLUMNS), np.int32)
        self.report, self.solved = report, 0
        self.seconds_per_pass = math.inf if timeout is None else _SHARE_OF_TIMEOUT * timeout
        molecules, self.shared = problem.molecules, new_shared(problem, 2)
        inputs = *molecules.tables, *molecules.seed
        for name, array in zip(PairLaunch._fields, inputs, strict=False):
            if array is not None:
                stream.send(self._allocate(memory, name, array.size, array.dtype), array)
        chunk = min(len(tasks), _PAIRS_PER_CHUNK)
        maps = min(len(tasks) * 4 * molecules.largest, solving.MAX_MAP_ENTRIES)
        self._allocate(memory, "tasks", 2 * chunk, np.int32)
        self._allocate(memory, "answers", ANSWER_COLUMNS * chunk, np.int32)
        self._allocate(memory, "shared", SHARED_SIZE, np.int64)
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
        self.launch[f"{name}.start"], self.launch[f"{name}.size"] = address, size
        return address

    def solve_tier(self, width: int, waiting: np.ndarray) -> float:
        """Run both passes. Returns the most seconds that they can have spent on any one pair."""
        if not waiting.size:
            return 0.0
        sizes, limits = worker_sizes(self.method, width), self.stream.gpu.limits
        worker_bytes = sum(size * np.dtype(kind).itemsize for size, kind in sizes.values())
        workers = min(
            waiting.size,
            _WARPS_PER_PROCESSOR * limits.processors * workers_per_warp(self.method),
            min(_MAX_WORKER_BYTES, limits.memory_bytes // 8) // worker_bytes,
        )
        kernel, spent = kernel_for(self.method, width), 0.0
        self.stream.gpu.function(kernel)  # Compile now, so that it does not count as search time.
        with contextlib.ExitStack() as memory:
            for name, (size, kind) in sizes.items():
                self._allocate(memory, name, workers * size, kind)
            for budget in _BUDGETS[self.method]:
                self.launch["budget"], firsts = budget, range(0, waiting.size, _PAIRS_PER_CHUNK)
                chunks = [waiting[first : first + _PAIRS_PER_CHUNK] for first in firsts]
                spent += max(
                    (self._solve_chunk(kernel, chunk, workers) for chunk in chunks), default=0
                )
                waiting = waiting[self.table[waiting, OPTIMAL] == 0]
        return spent

    def _solve_chunk(
        self, kernel: Callable[[PairLaunch], None], chunk: np.ndarray, workers: int
    ) -> float:
        """Launch until all pairs are solved or dropped. Returns the longest time of a pair."""
        stream, launch, workers = self.stream, self.launch, min(workers, chunk.size)
        warps = _WARPS_PER_PROCESSOR * stream.gpu.limits.processors
        per_warp = -(-workers // warps)
        launch.set(workers=workers, per_warp=per_warp, rounds=1)["tasks.size"] = 2 * chunk.size
        self.shared[[CLAIMED, SOLVED, DROPPED]] = 0
        stream.send(launch["shared.start"], self.shared)
        stream.send(launch["tasks.start"], np.ascontiguousarray(self.tasks[chunk]))
        stream.clear(launch["answers.start"], 4 * launch["answers.size"])
        stream.clear(launch["state.start"], 8 * launch["state.size"], 0xFF)
        start_times, longest = [time.monotonic()], 0.0
        while self.shared[SOLVED] + self.shared[DROPPED] < chunk.size:
            launch["number"] = number = len(start_times) - 1
            oldest = bisect.bisect_left(start_times, start_times[-1] - self.seconds_per_pass)
            launch["oldest_allowed"] = oldest
            stream.launch(kernel, WARP * -(-workers // per_warp), launch)
            self.shared = stream.read(launch["shared.start"], SHARED_SIZE, np.int64)
            start_times.append(time.monotonic())
            longest = max(longest, start_times[-1] - start_times[oldest])
            self._pace(start_times[-1] - start_times[number])
            self.report(self.solved + int(self.shared[SOLVED]))
        answers = stream.read(launch["answers.start"], ANSWER_COLUMNS * chunk.size, np.int32)
        self.table[chunk] = answers.reshape(-1, ANSWER_COLUMNS)
        self.solved += int(self.shared[SOLVED])
        return longest

    def _pace(self, seconds: float) -> None:
        """Double or halve the rounds of the next launch, depending on how long the last took."""
        wanted, rounds = min(_SECONDS_PER_LAUNCH, self.seconds_per_pass / 2), self.launch["rounds"]
        rounds = 2 * rounds if 2 * seconds < wanted else rounds // 2 if seconds > wanted else rounds
        self.launch["rounds"] = min(max(rounds, 1), self.launch["budget"] // STEPS_PER_ROUND + 1)

    def read_maps(self) -> np.ndarray:
        used = min(int(self.shared[MAPS_USED]), self.launch["maps.size"])
        return self.stream.read(self.launch["maps.start"], used, np.int16)
