"""Binary search, for the kernels of every device."""

from typing import Any

from ..._runtime.numba.compiler import helper


@helper
def lower_bound(values: Any, begin: int, end: int, target: int) -> int:
    """The first index in a rising range whose value reaches `target`, or `end`."""
    while begin < end:
        middle = (begin + end) >> 1
        if values[middle] < target:
            begin = middle + 1
        else:
            end = middle
    return begin
