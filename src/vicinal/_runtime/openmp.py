"""Running a kernel on the threads of another library's OpenMP team.

After each parallel operation, PyTorch's threads spin on their cores for milliseconds. In a training
step ours would compete with them, and two would be slower than one. So we use theirs.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..errors import VicinalError
from . import floats
from .numba.compiler import Kernel, call, fetch_add
from .numba.native import INT64, Span, address_of, struct

MAX_SHARES = 256
_NOT_BEGUN, _BEGUN, _DONE, _NEEDS_PYTHON = range(4)


@struct
class _Share:
    worker: int
    state: int
    environment: Annotated[Span[np.uint8], floats.ENVIRONMENT_BYTES]  # of the thread, meanwhile


@struct
class _Region:
    """One parallel region, whose threads take a share each while there are any."""

    kernel: int
    job: int
    has_status: bool
    get_environment: int  # these three are from `floats.native_calls`
    set_environment: int
    default_environment: int
    claimed: Annotated[Span[np.int64], 1]
    count: int
    shares: Annotated[Span[_Share], MAX_SHARES]


@intrinsic
def _call_c(_context: Any, _function: Any, _pointer: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [INT64])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


@functools.partial(Kernel, is_callback=True)
def take_share(region: _Region) -> None:
    index = fetch_add(region.claimed, 0, 1)
    if index < region.count:
        share = region.shares[index]
        share.state = _BEGUN
        _call_c(region.get_environment, share.environment.address)
        _call_c(region.set_environment, region.default_environment)
        status = call(region.kernel, (region.job, share.worker))
        _call_c(region.set_environment, share.environment.address)
        share.state = _NEEDS_PYTHON if region.has_status and status != 0 else _DONE


@functools.cache
def parallel_of(library: str) -> Any:
    """The `GOMP_parallel` that a loaded library uses, or `None`."""
    function = getattr(ctypes.CDLL(library), "GOMP_parallel", None)
    if function is not None:
        function.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        function.restype = None
    return function


def run(
    parallel: Any, team: int, kernel: int, job: int, workers: Sequence[int], has_status: bool
) -> list[int]:
    """Call a kernel that never raises for each worker. Returns the shares that gave a status.

    The whole team is started, since OpenMP would end the threads that a region leaves out.
    """
    region = _Region()
    region.kernel, region.job, region.has_status, region.count = (
        kernel,
        job,
        has_status,
        len(workers),
    )
    region.get_environment, region.set_environment, region.default_environment = (
        floats.native_calls()
    )
    shares = [region.shares[index] for index in range(len(workers))]
    for share, worker in zip(shares, workers, strict=True):
        share.worker = worker
    parallel(take_share.callback, address_of(region), team, 0)
    states = [share.state for share in shares]
    if _BEGUN in states:
        raise VicinalError("a kernel failed on one of PyTorch's threads")
    return [index for index, state in enumerate(states) if state == _NEEDS_PYTHON]
