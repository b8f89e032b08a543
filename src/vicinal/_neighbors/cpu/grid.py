"""Bins along the search basis. The cell list makes its keys from these."""

from ..._runtime.numba.compiler import helper
from ..core.search_cell import bit_length
from .records import Axis, SystemRecord

# The bins of three axes must fit in one key. A periodic axis that would need more gets wider bins.
# An open axis is "folded": its bin numbers are taken modulo this.
MAX_BINS = 2**20
_TABLE_PER_ATOM = 2


@helper
def set_bins(axis: Axis, width: float) -> None:
    """Cut an axis into bins that are at least `width` units thick."""
    axis.bin_scale = 1.0 / (width * axis.per_unit)
    if axis.images:
        axis.bins = max(1, int(min(axis.bin_scale, float(MAX_BINS))))
        axis.bin_scale = axis.bins
    else:
        axis.bins = min(int(axis.extent * axis.bin_scale) + 1, MAX_BINS)


@helper
def set_key_bits(system: SystemRecord, key_bits: int) -> None:
    """Size the table that is indexed by a key's leading bits. It is O(N) for any number of bins."""
    table_bits = bit_length(_TABLE_PER_ATOM * (system.end - system.begin) + 64)
    system.key_bits = key_bits
    system.key_shift = max(0, key_bits - table_bits)
    system.table_size = (1 << (key_bits - system.key_shift)) + 2


@helper
def bin_of(axis: Axis, fraction: float) -> int:
    # Rounding can wrap a coordinate to exactly 1, which belongs to the last bin.
    index = int(fraction * axis.bin_scale)
    return min(index, axis.bins - 1) if axis.images else index & (MAX_BINS - 1)
