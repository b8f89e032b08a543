"""Keeping subnormal numbers, which the definition of a pair does not round to zero.

XLA's threads flush them, and a new thread inherits that from the one that starts it.
"""

import ctypes
from typing import Any

_ENVIRONMENT_BYTES = 128  # more than any platform's fenv_t


def _load() -> tuple[Any, Any]:
    for name in (None, "libm.so.6", "ucrtbase"):
        try:
            library = ctypes.PyDLL(name)
            return library.fegetenv, library.fesetenv
        except (AttributeError, OSError, TypeError):
            continue
    return (lambda _: 0,) * 2


_get, _set = _load()
_Environment = ctypes.c_char * _ENVIRONMENT_BYTES
_AT_IMPORT = _Environment()
_get(_AT_IMPORT)


def use_usual() -> Any:
    """Make this thread compute as the one that imported vicinal did; returns what to `restore`."""
    before = _Environment()
    _get(before)
    _set(_AT_IMPORT)
    return before


def restore(before: Any) -> None:
    _set(before)
