"""The pairs that a GPU leaves to the CPU, whose threads solve them while the GPU goes on."""

import threading
from collections.abc import Callable

import numpy as np

from ..core.layout import WIDTHS
from ..cpu import solving
from ..cpu.kernels import kernel_for
from ..tasks import Answers, McsProblem, joined_answers
from .kernels import cpu_method


class Leftovers:
    """A growing list of batches. Each thread goes through it, and claims pairs from each batch.

    Only the thread that drives the GPU may add batches, or count.
    """

    def __init__(
        self,
        problem: McsProblem,
        tasks: np.ndarray,
        floors: np.ndarray,
        tiers: np.ndarray,
        report: Callable[[], object],
    ) -> None:
        self._problem = problem._replace(method=cpu_method(problem.method))
        self._tasks, self._floors, self._tiers = tasks, floors, tiers
        self._report = lambda _solved: report()
        self._batches: list[tuple[np.ndarray, solving.CpuRun]] = []
        self._unfinished: list[solving.CpuRun] = []
        self._changed, self._count, self._map_entries = threading.Condition(), 0, 0
        self._is_closed = self.stopped = False

    def add(self, indices: np.ndarray, timeout: float | None) -> None:
        """Queue these tasks, to be searched from the start."""
        tiers = self._tiers[indices]
        for tier in np.unique(tiers):
            self.add_batch(indices[tiers == tier], timeout)

    def add_batch(
        self, indices: np.ndarray, timeout: float | None, checkpoints: solving.Arrays = ()
    ) -> None:
        """Queue some tasks of one tier. The `checkpoints`, if any, have a row for each."""
        tasks, floors = self._tasks[indices], self._floors[indices]
        run = solving.CpuRun(self._problem, tasks, timeout, self._report, floors, self._map_entries)
        run.width = WIDTHS[self._tiers[indices[0]]]
        if checkpoints:
            run.continue_from(checkpoints)
        _ = kernel_for(run.method, run.width).run  # This compiles it where Ctrl-C works.
        self._count += indices.size
        self._map_entries += run.maps.size
        self._unfinished.append(run)
        with self._changed:
            self._batches.append((indices, run))
            self._changed.notify_all()

    def close(self) -> None:
        """No more tasks will come, so a thread returns at the end of the list."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self.stopped = True
            for _, run in self._batches:
                run.stop()
            self._changed.notify_all()

    def work(self, share: int) -> None:
        """The loop of one thread."""
        position = 0
        while (run := self._wait_for_batch(position)) is not None:
            run.work(share)
            position += 1

    def _wait_for_batch(self, position: int) -> solving.CpuRun | None:
        with self._changed:
            while position == len(self._batches) and not (self._is_closed or self.stopped):
                self._changed.wait()
            is_over = self.stopped or position == len(self._batches)
            return None if is_over else self._batches[position][1]

    def count_solved(self) -> int:
        return self._count - sum(len(run.table) - run.solved for run in self._unfinished_runs())

    def count_checkpoints(self) -> int:
        """How many checkpoints still wait for a thread."""
        return sum(len(run.checkpoints) for run in self._unfinished_runs())

    def _unfinished_runs(self) -> list[solving.CpuRun]:
        """Finished runs are forgotten here, so that a count does not slow down in a long call."""
        self._unfinished = [run for run in self._unfinished if run.solved < len(run.table)]
        return self._unfinished

    def merged_with(self, table: np.ndarray, gpu_maps: np.ndarray) -> Answers:
        """The answers of both devices. The GPU's table is completed in place."""
        # The devices filled their maps at the same time, so together they may exceed the limit.
        parts = [Answers(table[:0], gpu_maps, {}), *(run.answers() for _, run in self._batches)]
        on_cpu, on_gpu = joined_answers(parts), np.ones(len(table), bool)
        indices = np.concatenate([np.empty(0, int), *(each for each, _ in self._batches)])
        table[indices], on_gpu[indices] = on_cpu.table, False
        spare_maps = {int(indices[task]): own for task, own in on_cpu.spare_maps.items()}
        return Answers(table, on_cpu.maps, spare_maps, on_gpu)
