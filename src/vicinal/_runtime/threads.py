"""One small pool of threads for kernels that release the GIL.

Numba's `prange` is no option: its OpenMP layer breaks in forked children, and its workqueue
layer aborts when two threads call it at once.
"""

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
# Microseconds: a thread stays awake so long for the next phase, and leaves the GIL alone so long.
_AWAKE, _COURTESY = 200, 6
_requested: int | None = None
Spin = Callable[[np.ndarray, int, int, int], None]


def set_num_threads(n: int | None) -> None:
    """Set how many threads a search may use, the calling one included.

    `None` restores the default: 1 in a worker of a PyTorch `DataLoader`, else `OMP_NUM_THREADS` if
    that is set, else the number of CPUs that this process may run on. Results never depend on the
    number of threads.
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
    """How many threads a search may use; see `set_num_threads`."""
    if _requested is not None:
        return _requested
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if worker_info is not None and worker_info() is not None:
        return 1  # the workers share the CPUs
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return min(int(outermost), _MAX_THREADS)
    return _cpu_count()


def _cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Share:
    """One thread's part of a job. Whoever takes `turn` first decides whether it runs."""

    def __init__(
        self, work: Callable[[int], object], index: int, fail: Callable[[BaseException], None]
    ) -> None:
        self.work: Callable[[int], object] | None = work
        self.index, self.fail = index, fail
        self.turn, self.ended = threading.Lock(), np.zeros(1, np.int64)

    def run(self) -> None:
        with self.turn:
            try:
                if self.work is not None:
                    self.work(self.index)
            except BaseException as error:
                self.fail(error)
            self.work = None
        self.ended[0] = 1

    def finish(self, spin: Spin | None) -> None:
        """Wait for the share if it is running, and call it off if it has not begun."""
        if spin is not None and self.turn.locked():
            spin(self.ended, 0, _AWAKE, _COURTESY // 2)
        with self.turn:
            self.work = None


class _Pool:
    def __init__(self) -> None:
        self.shares: queue.SimpleQueue[_Share] = queue.SimpleQueue()
        self.offers = np.zeros(1, np.int64)  # changes when shares are put
        self.spin: Spin | None = None
        self._size = 0
        self._growing = threading.Lock()

    def grow(self, size: int) -> None:
        if size <= self._size:
            return
        from . import spinning  # it brings Numba

        spinning.turns_per_microsecond()
        with self._growing:
            # With more threads than CPUs, one that spins would keep another from its work.
            self.spin = spinning.spin_while if max(size, self._size) < _cpu_count() else None
            while self._size < size:
                try:
                    threading.Thread(target=self._serve, name="vicinal", daemon=True).start()
                except RuntimeError:  # out of threads, or shutting down: callers do the work
                    return
                self._size += 1

    def _serve(self) -> None:
        floats.use_usual()
        while True:
            self.shares.get().run()
            offers, spin = int(self.offers[0]), self.spin
            if spin is not None and self.shares.empty():
                spin(self.offers, offers, _AWAKE, _COURTESY)


_pool = _Pool()


def _replace_pool() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


def share_work(work: Callable[[int], object], threads: int, stop: Callable[[], object]) -> None:
    """Run `work(0)` here, and `work(1)` to `work(threads - 1)` on pool threads that are free.

    Each call must keep claiming tasks from a common supply until none is left. A busy pool then
    costs speed only, because the caller never waits for a share that has not begun. On an error
    or Ctrl-C, `stop` must make the others return soon: they are waited for all the same, since
    they write to memory that the caller is about to let go.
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
        pool.offers[0] += 1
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
