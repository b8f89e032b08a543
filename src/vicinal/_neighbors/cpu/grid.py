"""Bins along the search basis, from which the sorting methods make their keys."""

from ..._runtime.compiler import helper
from ..frame import bit_length
from .state import Axis, System

# Three axes must fit one key. A longer periodic axis gets wider bins; an open one is folded.
MOST_BINS = 2**20
_TABLE_PER_ATOM = 2


@helper
def set_bins(axis: Axis, width: float) -> None:
    """Cut an axis into bins that are at least `width` units thick."""
    axis.bin_scale = 1.0 / (width * axis.per_unit)
    if axis.images:
        axis.bins = max(1, int(min(axis.bin_scale, float(MOST_BINS))))
        axis.bin_scale = axis.bins
    else:
        axis.bins = min(int(axis.extent * axis.bin_scale) + 1, MOST_BINS)


@helper
def set_key_bits(system: System, key_bits: int) -> None:
    """Size the table of leading key bits, which stays O(N) however many bins there are."""
    table_bits = bit_length(_TABLE_PER_ATOM * (system.end - system.begin) + 64)
    system.key_bits = key_bits
    system.key_shift = max(0, key_bits - table_bits)
    system.table_size = (1 << (key_bits - system.key_shift)) + 2


@helper
def bin_of(axis: Axis, fraction: float) -> int:
    # Rounding can wrap a coordinate to exactly 1, which belongs to the last bin.
    index = int(fraction * axis.bin_scale)
    return min(index, axis.bins - 1) if axis.images else index & (MOST_BINS - 1)
