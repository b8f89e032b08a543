"""Solve pairs on a GPU, and leave the rest to the CPU.

Pairs are sorted into *tiers* by the width of set that they need. The pairs of a tier reach the
device in chunks, which bound its memory. A search goes on from launch to launch and from chunk to
chunk, until it ends or outruns its budget. The calling thread drives the GPU. Meanwhile the other
threads finish the pairs that it has dropped, and solve those that are too large for every tier.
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
from ..._runtime.threads import get_num_threads, share_work
from ...errors import VicinalError
from ..core.layout import TASK
from ..tasks import (
    ANSWER_COLUMNS,
    CLAIMED,
    LOGGED,
    MAPS_USED,
    MAX_MAP_ENTRIES,
    OPTIMAL,
    SAVED,
    SHARED_SIZE,
    SOLVED,
    Answers,
    McsProblem,
    new_shared,
    tiers_of,
)
from .kernels import (
    LOG_COLUMNS,
    LOGGED_TASK,
    STEPS_PER_ROUND,
    TIERS,
    PairLaunch,
    cpu_method,
    kernel_for,
    worker_bytes,
    worker_sizes,
    workers_per_warp,
)
from .leftovers import Leftovers

# The steps that a pair gets. The last launches wait for the longest search, and a CPU core runs one
# search far faster than a lane does.
_BUDGETS = {"mapping": 2**15, "constrained": 2**15, "grow": 2**18}
_PAIRS_PER_CHUNK = 2**20
_WARPS_PER_PROCESSOR = 8  # This many fit in the registers of a multiprocessor.
_MAX_WORKER_BYTES = 2**31
# Checkpoints that wait for the CPU may take this much. Beyond that, it starts pairs again.
_MAX_CHECKPOINT_BYTES = 2**27
_SECONDS_PER_LAUNCH = 0.02  # Ctrl-C and timeouts take effect only between launches.
_SHARE_OF_TIMEOUT = 0.2  # The GPU gets only this much of it, for the same reason as the budget.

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
    floors: np.ndarray | None = None,
) -> Answers:
    floors = np.broadcast_to(np.int32(0), len(tasks)) if floors is None else floors
    run = _GpuRun(ordinal, problem, tasks, floors, timeout, report)
    share_work(run.work, max(min(get_num_threads(), len(tasks)), 1), run.leftovers.stop)
    run.report_progress()
    return run.leftovers.merged_with(run.table, run.maps)


class _GpuRun:
    """The device memory and the answers of one call."""

    def __init__(
        self,
        ordinal: int,
        problem: McsProblem,
        tasks: np.ndarray,
        floors: np.ndarray,
        timeout: float | None,
        report: Report | None,
    ) -> None:
        self.stream, self.launch = Stream(ordinal, THREAD_STREAM), Parameters(PairLaunch)
        self.molecules, self.method = problem.molecules, problem.method
        self.tasks, self.floors, self.tiers = tasks, floors, tiers_of(problem.molecules, tasks)
        self.shared, self.timeout, self.report = new_shared(problem, 2), timeout, report
        self.seconds_per_pair = math.inf if timeout is None else _SHARE_OF_TIMEOUT * timeout
        self.table = np.zeros((len(tasks), ANSWER_COLUMNS), np.int32)
        self.maps = np.empty(0, np.int16)
        self.leftovers = Leftovers(problem, tasks, floors, self.tiers, self.report_progress)

    def work(self, share: int) -> None:
        """The calling thread drives the GPU, and then joins the others in solving the leftovers."""
        if share == 0:
            self.leftovers.add(np.flatnonzero(self.tiers >= len(TIERS[self.method])), self.timeout)
            self._drive_gpu()
            self.leftovers.close()
        self.leftovers.work(share)

    def report_progress(self) -> None:
        if self.report:
            self.report(int(self.shared[SOLVED]) + self.leftovers.count_solved())

    def _drive_gpu(self) -> None:
        molecules, count = self.molecules, len(self.tasks)
        with self.stream as stream, contextlib.ExitStack() as memory:
            for name, array in zip(PairLaunch._fields, molecules.kernel_inputs(), strict=False):
                if array is not None:
                    stream.send(self._allocate(memory, name, array.size, array.dtype), array)
            capacity = min(count * 4 * molecules.largest, MAX_MAP_ENTRIES)
            self._allocate(memory, "shared", SHARED_SIZE, np.int64)
            maps = self._allocate(memory, "maps", capacity, np.int16)
            for tier, width in enumerate(TIERS[self.method]):
                queue = np.flatnonzero(self.tiers == tier)
                if queue.size and not self.leftovers.stopped:
                    self._solve_tier(width, self._largest_first(queue))
            self.maps = stream.read(maps, min(int(self.shared[MAPS_USED]), capacity), np.int16)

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

    def _largest_first(self, queue: np.ndarray) -> np.ndarray:
        """Order tasks by their bonds.

        The lanes of a warp then have loops of similar lengths. Also, the long searches begin early,
        so that fewer remain at the end, and the CPU gets its leftovers sooner.
        """
        bonds = self.molecules.sizes()[:, 1].astype(np.int16)  # NumPy has a radix sort for these.
        sizes = bonds[self.tasks[queue, 0]] + bonds[self.tasks[queue, 1]]
        return queue[np.argsort(-sizes, kind="stable")]

    def _solve_tier(self, width: int, queue: np.ndarray) -> None:
        stream, launch, limits = self.stream, self.launch, self.stream.gpu.limits
        warps, lanes = _WARPS_PER_PROCESSOR * limits.processors, workers_per_warp(self.method)
        each = worker_bytes(self.method, width)
        available = min(_MAX_WORKER_BYTES, limits.memory_bytes // 8)
        # Workers get their memory a warp at a time.
        workers = min(queue.size, lanes * min(warps, max(available // (lanes * each), 1)))
        most_waiting = (
            _MAX_CHECKPOINT_BYTES // each if self.method == cpu_method(self.method) else 0
        )
        checkpoints = min(workers, most_waiting)  # A worker drops at most one pair in a launch.
        launch.set(workers=workers, per_warp=-(-workers // warps), budget=_BUDGETS[self.method])
        chunk = min(queue.size, _PAIRS_PER_CHUNK)
        with contextlib.ExitStack() as memory:
            for name, (size, kind) in worker_sizes(self.method, width).items():
                self._allocate(memory, f"memory.{name}", (workers + -workers % lanes) * size, kind)
                self._allocate(memory, f"checkpoints.{name}", checkpoints * size, kind)
            stream.clear(launch["memory.state.start"], 8 * launch["memory.state.size"], 0xFF)
            self._allocate(memory, "tasks", 2 * chunk, np.int32)
            self._allocate(memory, "floors", chunk, np.int32)
            # A launch can end all pairs of its chunk, and one from earlier for each worker.
            self._allocate(memory, "log", LOG_COLUMNS * (chunk + workers), np.int64)
            self._launch_until_done(width, queue, most_waiting)

    def _launch_until_done(self, width: int, queue: np.ndarray, most_waiting: int) -> None:
        stream, launch, kernel = self.stream, self.launch, kernel_for(self.method, width)
        stream.gpu.function(kernel)  # Compile now, so that it does not count as search time.
        threads = WARP * -(-launch["workers"] // launch["per_warp"])
        launch.set(first_task=0, rounds=1)
        launch["tasks.size"] = 0  # The loop then begins by sending the first chunk.
        # The clock runs only during launches. In between, the host may be compiling a CPU kernel.
        clock, oldest, remaining = [0.0], 0, queue.size
        while remaining and not self.leftovers.stopped:
            if 2 * self.shared[CLAIMED] >= launch["tasks.size"]:
                self._send_next_chunk(queue)
            earliest_claim = clock[oldest]  # of a pair that is still in progress
            oldest = bisect.bisect_left(clock, clock[-1] - self.seconds_per_pair)
            unused = max(most_waiting - self.leftovers.count_checkpoints(), 0)
            capacity = min(launch["workers"], unused)
            launch.set(number=len(clock) - 1, oldest_allowed=oldest, checkpoint_capacity=capacity)
            self.shared[[LOGGED, SAVED]], start = 0, time.monotonic()
            stream.send(launch["shared.start"], self.shared)
            stream.launch(kernel, threads, launch)
            self.shared = stream.read(launch["shared.start"], SHARED_SIZE, np.int64)
            clock.append(clock[-1] + time.monotonic() - start)
            self._pace(clock[-1] - clock[-2])
            if (dropped := self._read_log(queue)).size:
                self._hand_over(width, queue, dropped, clock[-1] - earliest_claim)
            remaining -= int(self.shared[LOGGED])
            self.report_progress()

    def _send_next_chunk(self, queue: np.ndarray) -> None:
        """Replace the chunk, all of which has been claimed. After the last one it is empty."""
        first = self.launch["first_task"] + self.launch["tasks.size"] // 2
        indices = queue[first : first + _PAIRS_PER_CHUNK]
        chunk = self.tasks[indices]
        self.stream.send(self.launch["floors.start"], self.floors[indices])
        self.stream.send(self.launch["tasks.start"], chunk)
        self.launch["first_task"], self.launch["tasks.size"] = first, chunk.size
        self.shared[CLAIMED] = 0

    def _read_log(self, queue: np.ndarray) -> np.ndarray:
        """Store the answers of the last launch, and return the tasks that it dropped."""
        size = LOG_COLUMNS * int(self.shared[LOGGED])
        log = self.stream.read(self.launch["log.start"], size, np.int64).reshape(-1, LOG_COLUMNS)
        indices = queue[log[:, LOGGED_TASK]]
        self.table[indices] = log[:, :ANSWER_COLUMNS]
        return indices[log[:, OPTIMAL] == 0]

    def _hand_over(self, width: int, queue: np.ndarray, dropped: np.ndarray, spent: float) -> None:
        """Give the CPU these tasks, which have had up to `spent` seconds, and their checkpoints."""
        launch, read, timeout = self.launch, self.stream.read, self.timeout
        timeout = None if timeout is None else max(timeout - spent, timeout / 2)
        if count := min(int(self.shared[SAVED]), launch["checkpoint_capacity"]):
            checkpoints = tuple(
                read(launch[f"checkpoints.{name}.start"], count * size, kind).reshape(count, size)
                for name, (size, kind) in worker_sizes(self.method, width).items()
            )
            saved = queue[checkpoints[0][:, TASK]]
            self.leftovers.add_batch(saved, timeout, checkpoints)
            dropped = np.setdiff1d(dropped, saved)
        self.leftovers.add(dropped, timeout)

    def _pace(self, seconds: float) -> None:
        """Double or halve the rounds of the next launch, depending on how long the last took."""
        wanted, rounds = min(_SECONDS_PER_LAUNCH, self.seconds_per_pair / 4), self.launch["rounds"]
        rounds = 2 * rounds if 2 * seconds < wanted else rounds // 2 if seconds > wanted else rounds
        self.launch["rounds"] = min(max(rounds, 1), self.launch["budget"] // STEPS_PER_ROUND + 1)
