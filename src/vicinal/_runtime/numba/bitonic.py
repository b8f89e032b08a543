"""A bitonic sort of 32-bit integers, in the widest vectors of `simd.py`.

It has no branch that depends on the values, which makes it several times faster than a radix sort
for up to some thousands of them.
"""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from . import simd
from .compiler import helper
from .native import Span, window

_LINE_BYTES = 64


def _exchanged(builder: Any, vector: Any, flips: list[int]) -> Any:
    """Emit steps that each order the lanes `k` and `k ^ flip`."""
    lanes = range(vector.type.count)
    for flip in flips:
        other = simd.shuffle(builder, vector, vector, [k ^ flip for k in lanes])
        low = builder.select(builder.icmp_signed("<", vector, other), vector, other)
        high = builder.select(builder.icmp_signed(">", vector, other), vector, other)
        vector = simd.shuffle(builder, low, high, [k + len(lanes) * (k ^ flip < k) for k in lanes])
    return vector


def _halvings(size: int) -> list[int]:
    return [size >> step for step in range(1, size.bit_length())]


@intrinsic
def _sort_lanes(_context: Any, lanes: Any) -> Any:
    sizes = [2**step for step in range(1, lanes.count.bit_length())]
    flips = [flip for size in sizes for flip in (size - 1, *_halvings(size // 2))]
    return lanes(lanes), lambda _c, builder, _s, args: _exchanged(builder, args[0], flips)


@intrinsic
def _merge_lanes(_context: Any, lanes: Any) -> Any:
    """Sort lanes that rise and then fall."""
    flips = _halvings(lanes.count)
    return lanes(lanes), lambda _c, builder, _s, args: _exchanged(builder, args[0], flips)


@intrinsic
def _reversed(_context: Any, lanes: Any) -> Any:
    order = list(range(lanes.count))[::-1]
    return lanes(lanes), lambda _c, builder, _s, args: simd.shuffle(
        builder, args[0], args[0], order
    )


@helper
def aligned(values: Span[np.int32]) -> Span[np.int32]:
    """All but up to 15 of the values, so that no vector straddles two cache lines."""
    skipped = (-values.address & (_LINE_BYTES - 1)) >> 2
    rest: Span[np.int32] = window(values, skipped, values.size - skipped)
    return rest


@helper
def sort(values: Span[np.int32], count: int) -> None:
    """Sort the first `count` values, and overwrite up to 16 more."""
    # Every step orders upward, so the vectors that a power of two would add need no step.
    like = simd.widest(simd.splat(2**31 - 1))
    width = simd.width_of(like)
    simd.store(values, count, like)
    for k in range(0, count, width):
        simd.store(values, k, _sort_lanes(simd.load_like(values, k, like)))
    size = width
    while size < count:
        for first in range(size, count, 2 * size):
            for k in range(first, min(first + size, count), width):
                mirror = 2 * first - k - width
                a, b = simd.load_like(values, mirror, like), simd.load_like(values, k, like)
                simd.store(values, mirror, simd.minimum(a, _reversed(b)))
                simd.store(values, k, simd.maximum(_reversed(a), b))
        gap, stop = size >> 1, count if (count - 1) & size else (count - 1) & -size
        while gap >= width:  # a last block with no second half is sorted already
            k = gap
            while k < stop:
                a, b = simd.load_like(values, k - gap, like), simd.load_like(values, k, like)
                simd.store(values, k - gap, simd.minimum(a, b))
                simd.store(values, k, simd.maximum(a, b))
                k = (k + width) | gap
            gap >>= 1
        for k in range(0, stop, width):
            simd.store(values, k, _merge_lanes(simd.load_like(values, k, like)))
        size *= 2
