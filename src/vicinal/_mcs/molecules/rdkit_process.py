"""Run a function that calls RDKit in a helper process, where it can be stopped.

RDKit's ring perception, matching and drawing ignore Ctrl-C, and can crash or take hours on a
lattice or a cage. Callers send here whatever is not small enough to be safe. The helper starts on
first use, and serves later calls too.
"""

import atexit
import contextlib
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ...errors import InputError, VicinalError

Result = TypeVar("Result")

DEFAULT_SECONDS = 10.0
_MAX_SECONDS = 1e6  # A timer cannot take every float.
_MAX_BYTES = 2**32
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"
# The key is the owner's process ID, because a forked child must not share its parent's helpers.
_idle_helpers: dict[int, list["subprocess.Popen[bytes]"]] = {}


def run_apart(
    function: Callable[..., Result], arguments: tuple[Any, ...], seconds: float, task: str, fix: str
) -> Result:
    """Call a module's function. If RDKit fails, the error says that it could not do `task`."""
    helper, began = _idle_helper() or _start(), time.monotonic()
    try:
        error, result = _exchange(helper, (function, arguments, min(seconds, _MAX_SECONDS)))
    except BaseException as failure:
        _stop(helper)
        if not isinstance(failure, EOFError | OSError | pickle.UnpicklingError):
            raise
        is_late = time.monotonic() - began >= seconds
        why = f"did not {task} within {seconds:g} s" if is_late else f"crashed trying to {task}"
        raise InputError(f"RDKit {why}", fix) from None
    _idle_helpers.setdefault(os.getpid(), []).append(helper)
    if isinstance(error, VicinalError):
        raise error
    if error is not None:
        raise InputError(f"RDKit could not {task} ({' '.join(repr(error).split()):.80})", fix)
    return result


def _exchange(helper: Any, request: Any) -> Any:
    pickle.dump(request, helper.stdin)
    helper.stdin.flush()
    return pickle.load(helper.stdout)


def _idle_helper() -> "subprocess.Popen[bytes] | None":
    with contextlib.suppress(KeyError, IndexError):
        while (helper := _idle_helpers[os.getpid()].pop()).poll() is not None:
            _stop(helper)
        return helper
    return None


def _start() -> "subprocess.Popen[bytes]":
    helper = None
    try:
        helper = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Each would count against its memory.
        )
        _exchange(helper, (int, (), DEFAULT_SECONDS))  # Its imports must not count as RDKit's time.
    except BaseException as failure:
        if helper is not None:
            _stop(helper)
        if not isinstance(failure, Exception):
            raise
        raise VicinalError(f"cannot start {sys.executable!r} as a helper for RDKit") from failure
    return helper


def _stop(helper: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError), helper:
        helper.kill()


@atexit.register
def _stop_idle_helpers() -> None:
    for helper in _idle_helpers.pop(os.getpid(), ()):
        _stop(helper)


def _serve() -> None:
    """The helper's loop. It ends with an `EOFError` when the owner is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The owner decides what Ctrl-C means.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that a library prints may get among the replies.
    with contextlib.suppress(ImportError, ValueError):  # Windows has no such limits.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
    while True:
        function, arguments, seconds = pickle.load(sys.stdin.buffer)
        # This timer is a thread that needs no GIL, so it ends the process even inside RDKit.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            reply = pickle.dumps((None, function(*arguments)))
        except Exception as error:
            reply = pickle.dumps((error, None))
        faulthandler.cancel_dump_traceback_later()
        replies.write(reply)
        replies.flush()
