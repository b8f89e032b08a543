"""Running a kernel on the threads of another library's OpenMP team.

After each parallel operation, PyTorch's threads spin on their cores for milliseconds. In a training
step ours would compete with them, and two would be slower than one. So we use theirs.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..errors import VicinalError
from . import floats
from .numba.compiler import call, callback_kernel, fetch_add
from .numba.native import INT64, Span, address_of, struct

MAX_SHARES = 256
_UNFINISHED = -1  # in place of a status
_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a process in Linux
_SOFT_PAUSE = 1


@struct
class _Share:
    worker: int
    status: int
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


@callback_kernel
def take_share(region: _Region) -> None:
    """A team may have fewer threads than were asked for, so each goes on until no share is left."""
    while True:
        index = fetch_add(region.claimed, 0, 1)
        if index >= region.count:
            return
        share = region.shares[index]
        share.status = _UNFINISHED
        _call_c(region.get_environment, share.environment.address)
        _call_c(region.set_environment, region.default_environment)
        status = call(region.kernel, (region.job, share.worker))
        _call_c(region.set_environment, share.environment.address)
        share.status = status if region.has_status else 0


class Runtime:
    """The OpenMP runtime of a loaded library."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._parallel, self._pause = library.GOMP_parallel, library.omp_pause_resource_all
        self._parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        self._parallel.restype, self._callers = None, threading.local()
        os.register_at_fork(before=self._end_team)

    def _end_team(self) -> None:
        """In a forked child, PyTorch would wait forever for a team that we may have started."""
        if vars(self._callers).pop("has_team", False):
            self._pause(_SOFT_PAUSE)

    def run(
        self, team: int, kernel: int, job: int, workers: Sequence[int], has_status: bool
    ) -> dict[int, int]:
        """Call a kernel that never raises for each worker. Returns the statuses that are not 0.

        The whole team is started, since OpenMP would end the threads that a region leaves out.
        """
        region, self._callers.has_team = _Region(), True
        region.kernel, region.job, region.has_status = kernel, job, has_status
        environment = floats.native_calls()
        region.get_environment, region.set_environment, region.default_environment = environment
        shares, region.count = [region.shares[k] for k in range(len(workers))], len(workers)
        for share, worker in zip(shares, workers, strict=True):
            share.worker = worker
        self._parallel(take_share.callback, address_of(region), team, 0)
        statuses = {k: share.status for k, share in enumerate(shares) if share.status}
        if _UNFINISHED in statuses.values():
            raise VicinalError("a kernel failed on one of PyTorch's threads")
        return statuses


@functools.cache
def runtime_of(library: str) -> Runtime | None:
    """It is `None` outside Linux, and in a process that was forked before vicinal was imported."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return None if flags & _FORKED_WITHOUT_EXEC else Runtime(ctypes.CDLL(library))
    except (AttributeError, OSError):
        return None
