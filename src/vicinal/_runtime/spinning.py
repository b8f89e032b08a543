"""Waiting without sleeping, and without the GIL. Waking a thread takes longer than many phases."""

import functools
import time
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .compiler import kernel
from .native import INT64, Span, element_address

_TRIAL_TURNS = 1000


@intrinsic
def _look_again(_context: Any, flag: Any) -> Any:
    """Its value now, after a pause that leaves the core to its other thread."""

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
def spin(flag: Span[np.int64], value: int, turns: int, more_turns: int) -> None:
    while turns > 0 and _look_again(flag) == value:
        turns -= 1
    for _ in range(more_turns):
        _look_again(flag)


@functools.cache
def turns_per_microsecond() -> int:
    run, flag, times = spin.run, np.zeros(1, np.int64), []
    for _ in range(3):
        start = time.perf_counter()
        run(flag, 0, _TRIAL_TURNS, 0)
        times.append(time.perf_counter() - start)
    return 1 + int(_TRIAL_TURNS / (1 + 1e6 * min(times)))


def spin_while(flag: np.ndarray, value: int, microseconds: int, then: int) -> None:
    """For at most so long. In the time `then`, whoever changed the flag can let go of the GIL."""
    rate = turns_per_microsecond()
    spin.run(flag, value, rate * microseconds, rate * then)
