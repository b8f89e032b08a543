"""One small pool of threads for kernels that release the GIL.

Numba's `prange` cannot be used: its OpenMP layer breaks in forked children, and its workqueue
layer aborts when two threads call it at once.
"""

from __future__ import annotations

import functools
import operator
import os
import queue
import sys
import threading
from collections.abc import Callable

import numpy as np

from ..errors import InputError
from . import floats

_MAX_THREADS = 1024
_SPIN_MICROSECONDS = 200  # how long a thread polls before it goes to sleep
_GIL_MICROSECONDS = 6  # how long it then waits for the other thread to release the GIL
_requested: int | None = None
Spin = Callable[[np.ndarray, int, int, int], None]


def set_num_threads(n: int | None) -> None:
    """Set how many CPU threads one call may use, the calling thread included.

    The setting holds for the whole process. Results never depend on it, and a small call uses
    fewer threads than it may.

    The default suits one process on its own machine. If several processes share the CPUs, as with
    MPI or `multiprocessing`, give each its share, often 1. More threads than CPUs do not help.

    Args:
        n: From 1 to 1024, or `None` for the default. That is 1 in a worker of a PyTorch
            `DataLoader`, else `OMP_NUM_THREADS` if it is set, else the number of CPUs that this
            process may run on, or its container's CPU quota if that is lower.

    Raises:
        InputError: If `n` is neither such an integer nor `None`.

    Examples:
        >>> import vicinal
        >>> vicinal.set_num_threads(1)
        >>> vicinal.get_num_threads()
        1
        >>> vicinal.set_num_threads(None)  # back to the default
    """
    global _requested
    if n is not None:
        if isinstance(n, bool) or not hasattr(n, "__index__") or not 1 <= n <= _MAX_THREADS:
            raise InputError(
                f"the number of threads must be an integer from 1 to {_MAX_THREADS}, "
                f"or None for the default; got {n!r}"
            )
        n = operator.index(n)
    _requested = n


def get_num_threads() -> int:
    """Return how many CPU threads one call may use, the calling thread included.

    This is the number given to `set_num_threads`, or else the default that is described there.
    Look at it first if a large search is slower than expected: clusters and containers often set
    `OMP_NUM_THREADS=1`.

    Examples:
        >>> import vicinal
        >>> vicinal.set_num_threads(3)
        >>> vicinal.get_num_threads()
        3
        >>> vicinal.set_num_threads(None)
        >>> vicinal.get_num_threads() >= 1
        True
    """
    if _requested is not None:
        return _requested
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if worker_info is not None and worker_info() is not None:
        return 1  # the workers share the CPUs
    # The variable may list a number for each level of nesting, as in "4,2".
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return min(int(outermost), _MAX_THREADS)
    return _cpu_count()


def _cpu_count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _within_quota(allowed or 1)


@functools.cache
def _within_quota(cpus: int) -> int:
    """A container may see all CPUs of its host, but get the time of only a few."""
    try:
        # `joblib.cpu_count` would give 1 wherever joblib cannot start processes.
        from joblib.externals import loky
    except RuntimeError:  # Python is exiting, and would start no thread anyway
        return 1
    return min(cpus, int(loky.cpu_count()))


class _Share:
    """One thread's part of a job.

    It runs if a thread of the pool takes `lock` first, and is cancelled if the caller does.
    """

    def __init__(
        self, work: Callable[[int], object], index: int, fail: Callable[[BaseException], None]
    ) -> None:
        self.work: Callable[[int], object] | None = work
        self.index, self.fail = index, fail
        self.lock, self.ended = threading.Lock(), np.zeros(1, np.int64)

    def run(self) -> None:
        with self.lock:
            try:
                if self.work is not None:
                    self.work(self.index)
            except BaseException as error:
                self.fail(error)
            self.work = None
        self.ended[0] = 1

    def finish(self, spin: Spin | None) -> None:
        """Wait for the share if it is running, and cancel it if it has not begun."""
        if spin is not None and self.lock.locked():
            spin(self.ended, 0, _SPIN_MICROSECONDS, _GIL_MICROSECONDS // 2)
        with self.lock:
            self.work = None


class _Pool:
    """Daemon threads that take shares from one queue. They are started when first needed."""

    def __init__(self) -> None:
        self.shares: queue.SimpleQueue[_Share] = queue.SimpleQueue()
        self.generation = np.zeros(
            1, np.int64
        )  # grows when shares are queued; idle threads poll it
        self.spin: Spin | None = None
        self._size = 0
        self._growing = threading.Lock()

    def grow(self, size: int) -> None:
        if size <= self._size:
            return
        from . import spinning  # imported late, so that `import vicinal` does not load Numba

        spinning.polls_per_microsecond()  # compiles and calibrates before any thread needs it
        with self._growing:
            # With more threads than CPUs, one that spins would keep another from its work.
            self.spin = spinning.spin_while if max(size, self._size) < _cpu_count() else None
            while self._size < size:
                try:
                    threading.Thread(target=self._run_worker, name="vicinal", daemon=True).start()
                except RuntimeError:
                    # The system has no more threads, or Python is exiting. Callers do the work.
                    return
                self._size += 1

    def _run_worker(self) -> None:
        floats.use_default()
        while True:
            self.shares.get().run()
            generation, spin = int(self.generation[0]), self.spin
            if spin is not None and self.shares.empty():
                spin(self.generation, generation, _SPIN_MICROSECONDS, _GIL_MICROSECONDS)


_pool = _Pool()


def _replace_pool() -> None:
    """A forked child has none of its parent's threads, so it starts with an empty pool."""
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


def share_work(work: Callable[[int], object], threads: int, stop: Callable[[], object]) -> None:
    """Run `work(0)` here, and `work(1)` to `work(threads - 1)` on pool threads that are free.

    Each call of `work` must keep claiming tasks from a common supply until none is left. A busy
    pool then only costs speed, because the caller never waits for a share that has not begun.

    After an error or Ctrl-C, `stop` is called, and must make the other threads return soon. This
    function still waits for them, since they write to memory that the caller is about to free.
    """
    pool, errors = _pool, list[BaseException]()

    def fail(error: BaseException) -> None:
        errors.append(error)
        stop()

    pool.grow(threads - 1)
    shares = [_Share(work, index, fail) for index in range(1, threads)]
    try:
        for share in shares:
            pool.shares.put(share)
        pool.generation[0] += 1
        work(0)
    except BaseException as error:
        fail(error)
    while shares:
        try:
            shares[-1].finish(pool.spin)
            shares.pop()
        except BaseException as error:
            fail(error)
    if errors:
        raise errors[0]
