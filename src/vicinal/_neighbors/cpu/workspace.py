"""The records and scratch buffers of one search, and running its kernels on threads."""

from typing import Any

import numpy as np
from numba.core import config

from ..._runtime import pool
from ..._runtime.numba.compiler import Kernel
from ..._runtime.numba.native import address_of, element_dtype, point_at
from ..._runtime.threads import NativeWork, get_num_threads, share_work
from .records import CLAIM_STRIDE, CpuJob, Worker

# The least nanoseconds of work for each thread. To wake one takes 10 to 50 µs. But if a long phase
# will wake it anyway, it may as well come early and help with the short ones.
_WORK_TO_WAKE, _WORK_TO_SHARE = 40_000, 4_000
_TASKS_PER_THREAD, _SHORT_TASK, _LEAST_ITEMS = 16, 200_000, 512
_MAX_REUSED_BYTES = 2**24
_NOTHING = np.empty(0, np.uint8)


class Workspace:
    """A small search leaves its workspace and buffers to the next. A large one frees them."""

    def __init__(self) -> None:
        self.job = CpuJob()
        self.address = address_of(self.job)
        self.workers: list[Worker] = []
        self.worker_addresses: list[int] = []
        self._buffers: dict[tuple[int, str], np.ndarray] = {}
        self.abandoned = False
        self.most_threads = 0  # looked up when a phase first needs it
        self.longest_phase = 0.0  # of this search so far, or a later one; in nanoseconds
        self._bytes = 0
        self._add_workers(1)
        self.reserve(self.job, 1, "systems")

    def is_reusable(self) -> bool:
        # A larger buffer from an earlier call would hide an overrun from the bounds check.
        return self._bytes <= _MAX_REUSED_BYTES and not config.BOUNDSCHECK

    def reserve(self, owner: Any, size: int, *fields: str) -> None:
        """Give these spans of a record at least `size` elements. Growing discards the content."""
        for field in fields:
            if getattr(owner, field).size < size:
                self.attach(
                    owner, field, pool.empty((size,), element_dtype(owner.__class__, field))
                )

    def attach(self, owner: Any, field: str, array: np.ndarray) -> None:
        """Point a record's span at an array, and keep the array alive."""
        point_at(owner, field, array)
        key = address_of(owner), field
        self._bytes += array.nbytes - (self._buffers[key].nbytes if key in self._buffers else 0)
        self._buffers[key] = array

    def detach(self, owner: Any, *fields: str) -> None:
        """Let go of arrays that belong to a result."""
        for field in fields:
            self.attach(owner, field, _NOTHING)

    def buffer(self, owner: Any, field: str) -> np.ndarray:
        """It is empty if no element was ever reserved, as for a search of no atoms."""
        found = self._buffers.get((address_of(owner), field))
        return np.empty(0, element_dtype(owner.__class__, field)) if found is None else found

    def split_into_tasks(self, items: int, nanoseconds: float) -> int:
        """Split a phase of about this cost into tasks. Returns how many threads to use."""
        job, threads, task_size = self.job, 1, items
        if nanoseconds > self.longest_phase:
            self.longest_phase = nanoseconds
        shares, wakes = nanoseconds / _WORK_TO_SHARE, self.longest_phase / _WORK_TO_WAKE
        if wakes > 2 and shares > 2 and items > 1:
            self.most_threads = self.most_threads or get_num_threads()
            threads = int(min(self.most_threads, items, shares, wakes))
            # The others wait for the last task, so it should be short. But rows share their work
            # only within a task.
            short_tasks = min(nanoseconds / _SHORT_TASK, items / _LEAST_ITEMS)
            tasks = max(min(threads * _TASKS_PER_THREAD, shares), short_tasks)
            task_size = int(items / tasks) + 1
            self._add_workers(threads)
            self._claimed.fill(0)
        job.task_size, job.task_items = task_size, items
        job.threads, self._claimed[0] = threads, 0
        return threads

    def run(self, kernel: Kernel, threads: int, *more: Any) -> None:
        """Run a kernel that claims the tasks made by `split_into_tasks`."""
        run = kernel.run
        if threads == 1:
            run(self.address, self.worker_addresses[0], *more)
        else:
            share_work(
                lambda index: run(self.address, self.worker_addresses[index], *more),
                threads,
                self.abandon,
                None if more else NativeWork(kernel.address, self.address, self.worker_addresses),
            )

    def abandon(self) -> None:
        """Mark all tasks as claimed, so that the threads stop. The workspace cannot be reused."""
        self.abandoned = True
        self._claimed.fill(self.job.task_items)

    def claimed_fraction(self) -> float:
        """About what fraction of the running phase's items the threads have claimed."""
        claimed = int(self._claimed[: CLAIM_STRIDE * self.job.threads].sum())
        return min(max(claimed, 1) / self.job.task_items, 1.0)

    def _add_workers(self, count: int) -> None:
        if count <= len(self.workers):
            return
        self._claimed = np.zeros(CLAIM_STRIDE * count, np.int64)
        self.attach(self.job, "claimed", self._claimed)
        for thread_index in range(len(self.workers), count):
            worker = Worker()
            worker.thread_index, worker.own_address = thread_index, address_of(worker)
            self.workers.append(worker)
            self.worker_addresses.append(address_of(worker))
