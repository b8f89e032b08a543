"""A pool that recycles the memory of large arrays, and estimates of the memory that is left.

The page faults of freshly mapped memory take as long as a search. So when the last view of a
large array is gone, its block is kept in a pool of limited size for the next call.
"""

import collections
import contextlib
import functools
import math
import os
import re
import sys
import time
import weakref
from pathlib import Path

import numpy as np

from ..errors import _MemoryLimitError

SMALL_BYTES = 2**17  # malloc recycles smaller blocks by itself
_POOL_BYTES = 2**28
_POOL_BLOCKS = 128
_ALIGNMENT = 64

# The pool has no lock: finalizers run in any thread and at any moment, so one could deadlock.
# Each operation on this ordered dict is atomic, and the thread that pops a block owns it.
_idle: collections.OrderedDict[int, np.ndarray] = collections.OrderedDict()
_last_look = -math.inf, 0  # when `fits_easily` last asked, and the bytes available then


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `numpy.empty`, but aligned to a cache line. No other live array shares the memory."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALL_BYTES:
        return _aligned_bytes(size).view(dtype).reshape(shape)
    block = _take_from_pool(size)
    # The memoryview hides the block from NumPy, so every later view keeps `lease` alive, and the
    # finalizer runs only when the last view is gone.
    lease = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(lease, _return_to_pool, block).atexit = False
    return lease.view(dtype).reshape(shape)


def _take_from_pool(size: int) -> np.ndarray:
    for key, block in reversed(_idle.copy().items()):
        if size <= block.size <= size + size // 4 and _idle.pop(key, None) is not None:
            return block
    # The margin lets the block serve the next frame of a trajectory, which may be a little larger.
    return _aligned_bytes(size + size // 16)


def _aligned_bytes(size: int) -> np.ndarray:
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size]


def _return_to_pool(block: np.ndarray) -> None:
    if block.size > _POOL_BYTES:
        return
    _idle[id(block)] = block
    with contextlib.suppress(KeyError):
        while len(_idle) > _POOL_BLOCKS or _idle_bytes() > _POOL_BYTES:
            _idle.popitem(last=False)


def _idle_bytes() -> int:
    return sum(block.size for block in _idle.copy().values())


def require(size: int, what: str) -> None:
    """Raise `InputError` if `size` bytes do not fit in memory. `what` names the argument."""
    if size > _POOL_BYTES and size > available_bytes():
        raise _MemoryLimitError(
            f"{what} would take {size / 1e9:.3g} GB, which does not fit in memory "
            f"({available_bytes() / 1e9:.3g} GB available)"
        )


def fits_easily(size: float) -> bool:
    """Whether `size` bytes are less than an eighth of the available memory.

    The reading may be a second old, because a new one costs about 3% of a large search.
    """
    global _last_look
    if not time.monotonic() < _last_look[0] + 1:
        _last_look = time.monotonic(), available_bytes()
    return 8 * size < _last_look[1]


def available_bytes() -> int:
    """About how many more bytes this process can use before it is killed or refused."""
    limit = _fixed_limit()
    with contextlib.suppress(OSError):
        report = Path("/proc/meminfo").read_bytes()
        kibibytes = re.findall(rb"(?:MemAvailable|SwapFree): *(\d+)", report)
        if len(kibibytes) == 2:
            limit = min(limit, 1024 * sum(map(int, kibibytes)) + _idle_bytes())
    return limit


@functools.cache
def _fixed_limit() -> int:
    """The smaller of the physical memory and the limits of this process's control groups."""
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _control_group_limits():
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def _control_group_limits() -> list[Path]:
    """The files in which containers and batch schedulers put this process's memory limits."""
    paths = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            if name is not None:
                leaf = Path(group.lstrip("/"))
                paths += [
                    Path("/sys/fs/cgroup", controller, g, name) for g in (leaf, *leaf.parents)
                ]
    return paths
