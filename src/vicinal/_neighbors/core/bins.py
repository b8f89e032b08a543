"""The bins of a histogram of lengths, for the kernels of every device.

Edge `k` is `k * width`, as in `numpy.linspace`, and a length on an edge belongs to the bin above.
"""

import sys

from ..._runtime.numba.compiler import helper

_LARGEST = sys.float_info.max

Bins = tuple[int, float, float]  # their number, their width, and its inverse


@helper
def bins_up_to(longest: float, count: int) -> Bins:
    return count, longest / count, min(count / longest, _LARGEST)


@helper
def bin_of(bins: Bins, length: float) -> int:
    """For a length below the last edge. The product is rounded, so it may be one bin off."""
    count, width, per_length = bins
    guess = min(int(length * per_length), count - 1)
    if length < guess * width:
        return guess - 1
    if length >= (guess + 1) * width:
        return min(guess + 1, count - 1)
    return guess
