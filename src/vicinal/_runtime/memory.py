"""Estimates of the memory that is left, so that a call too large for it is refused at once."""

import contextlib
import functools
import math
import re
import time
from collections.abc import Iterator
from pathlib import Path

from ..errors import _MemoryLimitError
from . import pool

BYTES_THAT_SURELY_FIT = 2**28  # up to this size the free memory is not looked up
_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, for versions 2 and 1 of control groups: the files of the limit and of the usage,
# and the prefix of the statistics that include subgroups.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_last_look = -math.inf, 0  # when `fits_easily` last asked, and the bytes available then


def require(size: int, what: str) -> None:
    """Raise `InputError` if `size` bytes do not fit in memory. `what` names the argument."""
    if size > BYTES_THAT_SURELY_FIT and size > available_bytes():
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
    if (left := _left()) < 8 * pool.idle_bytes():  # the pool must not hold what is scarce
        pool.free_idle_blocks()
        left = _left()
    return left


def _left() -> int:
    return max(min([*_left_on_machine(), *_left_in_control_groups()]), 0)


def _left_on_machine() -> Iterator[int]:
    import psutil

    machine = psutil.virtual_memory()
    if not psutil.LINUX:  # the others compress memory and add swap space as they need it
        yield machine.total
        return
    yield min(machine.available + psutil.swap_memory().free, machine.total)
    process = psutil.Process()
    address_space, _ = process.rlimit(psutil.RLIMIT_AS)  # as `ulimit -v` sets it
    if address_space != psutil.RLIM_INFINITY:
        yield address_space - process.memory_info().vms


def _left_in_control_groups() -> Iterator[int]:
    """What containers and batch schedulers still allow. psutil does not know their limits."""
    for group, (limit_file, usage_file, prefix) in _control_groups():
        with contextlib.suppress(OSError, ValueError):  # it has no limit
            limit = int((group / limit_file).read_text())
            usage = int((group / usage_file).read_text())
            # The usage includes cached files, which the kernel drops before it kills a process.
            statistics = (group / "memory.stat").read_text()
            cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", statistics, re.MULTILINE)
            yield limit - usage + sum(map(int, cached))


@functools.cache
def _control_groups() -> list[tuple[Path, tuple[str, str, str]]]:
    """The folders of this process's groups and of those above them, each with its file names."""
    groups = []
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in _GROUP_FILES:
                own = Path(name.lstrip("/"))
                folders = [_ALL_GROUPS / controller / each for each in (own, *own.parents)]
                groups += [(folder, _GROUP_FILES[controller]) for folder in folders]
    return groups
