"""One small pool of threads for kernels that release the GIL.

Numba's `prange` cannot be used: its OpenMP layer breaks in forked children, and its workqueue
layer aborts when two threads call it at once.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import InputError
from . import floats

_MAX_THREADS = 1024
_SPIN_MICROSECONDS = 200  # how long a thread polls before it goes to sleep
_GIL_MICROSECONDS = 6  # how long it then waits for the other thread to release the GIL
_requested: int | None = None
Work = Callable[[int], object]


class NativeWork(NamedTuple):
    """A kernel that does a share of some work, called with the job and the share's worker.

    With `resume`, it returns a status, which is 0 when it is done. For any other,
    `resume(share, status)` must run before it is called again.
    """

    kernel: int
    job: int
    workers: Sequence[int]
    resume: Callable[[int, int], object] | None = None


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


class _Thread:
    """A daemon thread of the pool. `spinning.py` describes its mailbox."""

    def __init__(self, pool: _Pool) -> None:
        from . import spinning  # imported late, so that `import vicinal` does not load Numba

        self._pool, self._spinning, self._mailbox = pool, spinning, spinning.Mailbox()
        self._address = ctypes.addressof(self._mailbox)  # type: ignore[arg-type]
        self._share: tuple[Work, int, Callable[[BaseException], None]] | None = None
        # A signal that comes without a reason does no harm, since the mailbox is read again.
        self.wake_ups, self._ends = queue.SimpleQueue[None](), queue.SimpleQueue[None]()
        threading.Thread(target=self._run, name="vicinal", daemon=True).start()

    def begin(
        self,
        work: Work,
        index: int,
        fail: Callable[[BaseException], None],
        native: NativeWork | None,
    ) -> None:
        self._share, call = (work, index, fail), (0, 0, 0, False)
        if native is not None:
            call = native.kernel, native.job, native.workers[index], native.resume is not None
        if self._spinning.post.run(self._address, *call):
            self.wake_ups.put(None)

    def finish(self) -> None:
        """Wait for the share if it is running, and cancel it if it has not begun."""
        while self._spinning.withdraw.run(self._address, self._pool.polls):
            self._ends.get()
        self._share = None

    def _run(self) -> None:
        floats.use_default()
        self.wake_ups.get()
        while True:
            try:
                self._serve()
            except BaseException as error:
                assert self._share is not None
                self._share[2](error)

    def _serve(self) -> None:
        spinning, polls = self._spinning, self._pool.polls
        need = spinning.serve.run(
            self._address, polls, polls * _GIL_MICROSECONDS // _SPIN_MICROSECONDS
        )
        if need == spinning.ASLEEP:
            self.wake_ups.get()
        elif need == spinning.AWAITED:
            self._ends.put(None)
        else:
            assert self._share is not None
            work, index, _ = self._share
            work(index)


class _Pool:
    """The threads, which are started when first needed. Each serves one caller at a time."""

    def __init__(self) -> None:
        self.threads: list[_Thread] = []
        self.callers: dict[_Thread, object] = {}  # of the threads that are taken
        self.polls = 0  # before a thread goes to sleep
        self._growing = threading.Lock()

    def grow(self, size: int) -> None:
        from . import spinning

        polls = _SPIN_MICROSECONDS * spinning.polls_per_microsecond()
        with self._growing:
            # With more threads than CPUs, one that spins would keep another from its work.
            self.polls = polls * (max(size, len(self.threads)) < _cpu_count())
            # If the system has no more threads, or Python is exiting, callers do the work.
            with contextlib.suppress(RuntimeError):
                while len(self.threads) < size:
                    self.threads.append(_Thread(self))


class LentTeam:
    """Within a `with` block, this thread's kernels run on the OpenMP team of a loaded library.

    They must not raise. See `openmp.py` for the reason to do this.
    """

    def __init__(self, library: str | None, size: int) -> None:
        self.library, self.size = library, size

    def __enter__(self) -> None:
        _lent.team = self

    def __exit__(self, *_error: object) -> None:
        _lent.team = None

    def run(self, threads: int, native: NativeWork) -> bool:
        """Returns whether the team could be used."""
        from . import openmp

        if _is_forked or self.library is None or threads > min(self.size, openmp.MAX_SHARES):
            return False
        runtime = openmp.runtime_of(self.library)
        if runtime is None:
            return False
        workers, resume = native.workers[:threads], native.resume
        while statuses := runtime.run(self.size, native.kernel, native.job, workers, bool(resume)):
            assert resume is not None
            for share, status in statuses.items():
                resume(share, status)
        return True


_pool, _lent, _is_forked = _Pool(), threading.local(), False


def _replace_pool() -> None:
    """A forked child has none of its parent's threads, and OpenMP would wait for them forever."""
    global _pool, _is_forked
    _pool, _is_forked = _Pool(), True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


def share_work(
    work: Work, threads: int, stop: Callable[[], object], native: NativeWork | None = None
) -> None:
    """Run `work(0)` here, and `work(1)` to `work(threads - 1)` on pool threads that are free.

    Each call of `work` must keep claiming tasks from a common supply until none is left. A busy
    pool then only costs speed, because the caller never waits for a share that has not begun.

    With `native`, a pool thread calls that kernel instead, and `work` only if it returns a status.

    After an error or Ctrl-C, `stop` is called, and must make the other threads return soon. This
    function still waits for them, since they write to memory that the caller is about to free.
    """
    team = getattr(_lent, "team", None)
    if team is not None and native is not None and team.run(threads, native):
        return
    pool, errors, taken = _pool, list[BaseException](), list[_Thread]()

    def fail(error: BaseException) -> None:
        errors.append(error)
        stop()

    if len(pool.threads) < threads - 1:
        pool.grow(threads - 1)
    try:
        for thread in pool.threads:
            if len(taken) == threads - 1:
                break
            taken.append(thread)  # first, so that Ctrl-C cannot leave it taken for good
            if pool.callers.setdefault(thread, fail) is fail:
                thread.begin(work, len(taken), fail, native)
            else:
                taken.pop()
        work(0)
    except BaseException as error:
        fail(error)
    while taken:
        try:
            while taken:  # again, so that Ctrl-C between two threads is caught too
                if pool.callers.get(taken[-1]) is fail:
                    taken[-1].finish()
                    if errors:  # Ctrl-C may have come between posting the share and the wake-up
                        taken[-1].wake_ups.put(None)
                    del pool.callers[taken[-1]]
                taken.pop()
        except BaseException as error:
            fail(error)
    if errors:
        raise errors[0]
