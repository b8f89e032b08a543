"""Handing work to a thread of the pool without the GIL, and waiting for it without sleeping.

Waking a sleeping thread, or passing the GIL to it, takes longer than many phases of a search. So a
thread that has finished its share polls its mailbox for a short time before it sleeps, and runs any
kernel that is posted there by itself. A kernel cannot read a clock, so it counts polls, and their
rate is measured once.
"""

import functools
import time
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .numba.compiler import call, helper, kernel
from .numba.native import INT64, Span, address_of, element_address, struct

# The states of a mailbox. AWAITED is RUNNING while the caller sleeps until the share ends.
ASLEEP, IDLE, POSTED, RUNNING, AWAITED = range(5)
_CALIBRATION_POLLS = 1000


@struct
class Mailbox:
    """Only the caller writes the share, and only while the state is ASLEEP or IDLE."""

    state: Annotated[Span[np.int64], 1]
    kernel: int  # the address of a kernel that takes the next two, or 0 for a share in Python
    job: int
    worker: int
    has_status: bool  # whether the kernel returns a number, which is not 0 if Python must go on
    padding: Annotated[Span[np.uint8], 128]  # keeps two mailboxes off one cache line


def _state_pointer(context: Any, builder: Any, kind: Any, state: Any) -> Any:
    address = element_address(context, builder, kind, state, INT64(0))
    return builder.bitcast(address, INT64.as_pointer())


@intrinsic
def _poll(_context: Any, state: Any) -> Any:
    """Read the state, after a pause that lets the core's other hardware thread run."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if builder.module.triple.startswith("x86"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(
                cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), []
            )
        return builder.load_atomic(_state_pointer(context, builder, state, args[0]), "monotonic", 8)

    return types.int64(state), emit


@intrinsic
def _change(_context: Any, state: Any, _old: Any, _new: Any) -> Any:
    """Replace the state if it is `old`, and return what it was.

    A thread that sees the new state also sees all that the other wrote before.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = _state_pointer(context, builder, state, args[0])
        return builder.extract_value(builder.cmpxchg(pointer, *args[1:], "seq_cst"), 0)

    return types.int64(state, types.int64, types.int64), emit


@helper
def _spin_while(mailbox: Mailbox, state: int, polls: int) -> None:
    while polls > 0 and _poll(mailbox.state) == state:
        polls -= 1


@kernel
def post(mailbox: Mailbox, address: int, job: int, worker: int, has_status: bool) -> bool:
    """Offer a share. Returns whether the thread must be woken."""
    mailbox.kernel, mailbox.job, mailbox.worker, mailbox.has_status = (
        address,
        job,
        worker,
        has_status,
    )
    if _change(mailbox.state, IDLE, POSTED) == IDLE:
        return False
    _change(mailbox.state, ASLEEP, POSTED)
    return True


@kernel
def withdraw(mailbox: Mailbox, polls: int) -> bool:
    """Cancel a share that has not begun, or wait a little. Returns whether it is still running."""
    _change(mailbox.state, POSTED, IDLE)
    _spin_while(mailbox, RUNNING, polls)
    state: int = _change(mailbox.state, RUNNING, AWAITED)
    return state >= RUNNING


@kernel
def serve(mailbox: Mailbox, polls: int, polls_for_gil: int) -> int:
    """End the last share, and run those that follow until Python must act.

    Returns AWAITED to wake the caller, RUNNING to run the share in Python, or ASLEEP to sleep.
    """
    while True:
        if _change(mailbox.state, RUNNING, IDLE) == AWAITED:
            _change(mailbox.state, AWAITED, IDLE)
            return AWAITED
        _spin_while(mailbox, IDLE, polls)
        state = _change(mailbox.state, POSTED, RUNNING)
        if state != POSTED:
            if _change(mailbox.state, IDLE, ASLEEP) != POSTED:
                return ASLEEP
        elif not mailbox.kernel:
            # To ask for the GIL before the caller has released it would put this thread to sleep.
            _spin_while(mailbox, RUNNING, polls_for_gil)
            return RUNNING
        else:
            status = call(mailbox.kernel, (mailbox.job, mailbox.worker))
            if mailbox.has_status and status != 0:
                return RUNNING


@functools.cache
def polls_per_microsecond() -> int:
    """This also compiles the kernels, before any thread needs them."""
    mailbox, times = Mailbox(), []
    for _ in range(3):
        post.run(address_of(mailbox), 0, 0, 0, False)
        withdraw.run(address_of(mailbox), 0)
        start = time.perf_counter()
        serve.run(address_of(mailbox), _CALIBRATION_POLLS, 0)
        times.append(time.perf_counter() - start)
    return 1 + int(_CALIBRATION_POLLS / (1 + 1e6 * min(times)))
