"""Busy waiting without the GIL, for the threads of the pool.

Waking a sleeping thread takes longer than many phases of a search. So a thread that has finished
its work polls a flag for a short time before it sleeps. The kernel cannot read a clock, so it
counts polls, and their rate is measured once.
"""

import functools
import time
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .numba.compiler import kernel
from .numba.native import INT64, Span, element_address

_CALIBRATION_POLLS = 1000


@intrinsic
def _poll(_context: Any, flag: Any) -> Any:
    """Read `flag[0]`, after a pause that lets the core's other hardware thread run."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if builder.module.triple.startswith("x86"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(
                cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), []
            )
        address = element_address(context, builder, flag, args[0], INT64(0))
        return builder.load_atomic(builder.bitcast(address, INT64.as_pointer()), "monotonic", 8)

    return types.int64(flag), emit


@kernel
def spin(flag: Span[np.int64], value: int, polls: int, extra_polls: int) -> None:
    while polls > 0 and _poll(flag) == value:
        polls -= 1
    for _ in range(extra_polls):
        _poll(flag)


@functools.cache
def polls_per_microsecond() -> int:
    run, flag, times = spin.run, np.zeros(1, np.int64), []
    for _ in range(3):
        start = time.perf_counter()
        run(flag, 0, _CALIBRATION_POLLS, 0)
        times.append(time.perf_counter() - start)
    return 1 + int(_CALIBRATION_POLLS / (1 + 1e6 * min(times)))


def spin_while(flag: np.ndarray, value: int, microseconds: int, extra_microseconds: int) -> None:
    """Wait while `flag[0] == value`, for at most `microseconds`, and then a little longer.

    The extra time lets the thread that changed the flag release the GIL before this one asks for
    it. Asking too early would put this thread to sleep after all.
    """
    rate = polls_per_microsecond()
    spin.run(flag, value, rate * microseconds, rate * extra_microseconds)
