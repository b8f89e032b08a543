"""What keeps Ctrl-C and `fork` from catching the library halfway."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)
_held: list[Callable[[], object]] = []


@contextlib.contextmanager
def interrupts_held() -> Iterator[None]:
    """Ctrl-C waits for `let_interrupt_in`, or the end. In a callback of LLVM it would be lost."""
    handler: Any = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda *given: _held.append(lambda: handler(*given)))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        let_interrupt_in()


def let_interrupt_in() -> None:
    if _held and threading.current_thread() is threading.main_thread():
        *_, handle = _held
        _held.clear()
        handle()


def hold_during_fork(*locks: Any) -> None:
    """Take these locks, in this order, or a child would wait for a thread that it lacks."""
    for lock in reversed(locks) if hasattr(os, "register_at_fork") else ():
        release = functools.partial(lock.__exit__, None, None, None)
        os.register_at_fork(before=lock.__enter__, after_in_parent=release, after_in_child=release)


def without_locks(kind: Class) -> Class:
    """In Python 3.11 a cached property has one lock for all instances, which a fork may jam."""
    for member in vars(kind).values():
        if isinstance(member, functools.cached_property):
            vars(member)["lock"] = contextlib.nullcontext()
    return kind
