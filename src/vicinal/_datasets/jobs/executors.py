"""Executors run the chunks of a job, either in this process or on a Dask cluster.

A chunk carries its data and its shard is sent back, so workers need no access to the files.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..._version import __version__
from ...errors import InputError, VicinalError

_CONNECT_SECONDS = 10
_CHUNKS_PER_THREAD = 3


class LocalExecutor:
    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Return a function that waits for the result."""
        return functools.partial(function, *arguments)

    def max_pending(self) -> int:
        """How many chunks may be submitted before the oldest result is collected."""
        return 0


class DaskExecutor(LocalExecutor):
    def __init__(self, client: Any) -> None:
        if not isinstance(client, _import_distributed().Client):
            raise InputError(f"client must be a dask.distributed.Client, got {client!r}")
        self._client = client

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        # Wrapped in a partial, the chunk is not searched for Dask's own collections.
        task = functools.partial(_on_worker, __version__, function, arguments)
        with _cluster_errors():
            future = self._client.submit(task, pure=False)

        def result() -> Any:
            with _cluster_errors():
                return future.result()

        return result

    def max_pending(self) -> int:
        with _cluster_errors():
            return _CHUNKS_PER_THREAD * max(sum(self._client.nthreads().values()), 1)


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
