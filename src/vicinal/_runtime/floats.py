"""The floating-point environment of a thread: its rounding mode and its handling of subnormals.

The definition of a pair relies on IEEE arithmetic, with subnormal numbers. XLA's threads flush
those to zero, and a new thread inherits that setting from the thread that starts it. So every
thread that runs our kernels first switches to the environment that was in force at import.
"""

import ctypes
import functools
from typing import Any

ENVIRONMENT_BYTES = 128  # more than any platform's fenv_t


def _load_fenv() -> tuple[Any, Any]:
    """C's `fegetenv` and `fesetenv`, or functions that do nothing if no library has them."""
    for name in (None, "libm.so.6", "ucrtbase"):
        try:
            library = ctypes.PyDLL(name)
            return library.fegetenv, library.fesetenv
        except (AttributeError, OSError, TypeError):
            continue
    return (lambda _: 0,) * 2


_get, _set = _load_fenv()
_Environment = ctypes.c_char * ENVIRONMENT_BYTES
_AT_IMPORT = _Environment()
_get(_AT_IMPORT)


@functools.cache
def native_calls() -> tuple[int, int, int]:
    """For a kernel: the addresses of `fegetenv`, `fesetenv` and the environment saved at import."""
    get, put = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in (_get, _set))
    return get, put, ctypes.addressof(_AT_IMPORT)


def use_default() -> Any:
    """Give this thread the environment saved at import. Returns the old one, for `restore`."""
    before = _Environment()
    _get(before)
    _set(_AT_IMPORT)
    return before


def restore(before: Any) -> None:
    _set(before)
