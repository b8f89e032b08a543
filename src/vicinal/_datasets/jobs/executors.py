"""Executors run the tasks of a job, either in this process or on a Dask cluster."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..._version import __version__
from ...errors import InputError, VicinalError

_CONNECT_SECONDS = 10
_TASKS_PER_THREAD = 3
_SECONDS_BETWEEN_COUNTS = 5  # Workers may join at any time, but asking for them takes a request.


class LocalExecutor:
    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Return a function that waits for the result."""
        return functools.partial(function, *arguments)

    def threads(self) -> int:
        """How many other threads run the tasks."""
        return 0

    def max_pending(self) -> int:
        """How many tasks may be submitted before the oldest result is collected."""
        return _TASKS_PER_THREAD * self.threads()


class DaskExecutor(LocalExecutor):
    def __init__(self, client: Any) -> None:
        if not isinstance(client, _import_distributed().Client):
            raise InputError(f"client must be a dask.distributed.Client, got {client!r}")
        self._client, self._threads, self._next_count = client, 0, 0.0

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        # Wrapped in a partial, the chunk is not searched for Dask's own collections.
        task = functools.partial(_on_worker, __version__, function, arguments)
        with _cluster_errors():
            future = self._client.submit(task, pure=False)

        def result() -> Any:
            with _cluster_errors():
                return future.result()

        return result

    def threads(self) -> int:
        if time.monotonic() >= self._next_count:
            with _cluster_errors():
                self._threads = sum(self._client.nthreads().values())
            self._next_count = time.monotonic() + _SECONDS_BETWEEN_COUNTS * (self._threads > 0)
        return max(self._threads, 1)


def _on_worker(version: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if version != __version__:
        raise VicinalError(f"a worker has vicinal {__version__}, not {version}; install the same")
    return function(*arguments)


@contextlib.contextmanager
def _cluster_errors() -> Iterator[None]:
    try:
        yield
    except VicinalError:
        raise
    except Exception as error:
        raise VicinalError(
            f"the cluster failed ({type(error).__name__}: {error}); every worker needs vicinal "
            "with its datasets extra. Run the job again to resume it"
        ) from error


def _import_distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise VicinalError(
            "a cluster needs Dask: run pip install '.[datasets]' in vicinal's repository"
        ) from None
    return distributed


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`, or `None` if there is no address."""
    if address is None:
        yield None
        return
    try:
        client = _import_distributed().Client(
            address, timeout=_CONNECT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise VicinalError(f"cannot reach the scheduler at {address}: {error}") from None
    with client:
        yield client
