"""Guards that keep Ctrl-C and `fork` from leaving the library in a broken state."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)
_deferred: list[Callable[[], object]] = []


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Defer Ctrl-C until `deliver_interrupt` is called, or until the block ends.

    A `KeyboardInterrupt` that is raised inside a callback from LLVM would be lost.
    """
    handler: Any = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda *given: _deferred.append(lambda: handler(*given)))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver_interrupt()


def deliver_interrupt() -> None:
    """Handle a deferred Ctrl-C now, if there was one."""
    if _deferred and threading.current_thread() is threading.main_thread():
        *_, handle = _deferred
        _deferred.clear()
        handle()


def hold_during_fork(*locks: Any) -> None:
    """Take these locks, in this order, before each fork, and release them after it.

    Otherwise the child could inherit a lock that is held by a thread which it does not have.
    """
    for lock in reversed(locks) if hasattr(os, "register_at_fork") else ():
        release = functools.partial(lock.__exit__, None, None, None)
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


def without_locks(kind: Class) -> Class:
    """Remove the locks of a class's cached properties.

    In Python 3.11 such a property has one lock for all instances. If another thread holds it
    during a fork, it stays locked in the child forever.
    """
    for member in vars(kind).values():
        if isinstance(member, functools.cached_property):
            vars(member)["lock"] = contextlib.nullcontext()
    return kind
