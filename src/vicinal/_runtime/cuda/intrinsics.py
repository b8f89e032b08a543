"""The operations of the hardware that a CUDA kernel can call. `compiler.py` supplies their bodies.

A kernel is a plain function of one named tuple of integers, floats and pointers. All 32 lanes of a
warp must reach a vote or a shuffle together, and all threads of a block must reach a barrier.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

Element = TypeVar("Element")
WARP = 32
BLOCK = 128  # threads per block, in every launch


@dataclass(frozen=True)
class Intrinsic:
    """A placeholder, which the compiler replaces by the device function of this name."""

    name: str


@dataclass(frozen=True, eq=False)
class SharedArray:
    """An array in a block's shared memory. In a kernel, a call of it returns a pointer."""

    name: str
    size: int
    dtype: type

    def __call__(self) -> Any: ...


class Pointer(Generic[Element]):
    """A raw pointer to device memory, with no bounds check. It serves only in annotations."""

    def __getitem__(self, index: int) -> Any: ...
    def __setitem__(self, index: int, value: float) -> None: ...


# Casts for kernels. Python's `int` would not widen an int32 that was loaded from memory. Numba
# computes in 64 bits, which takes a GPU twice as long, unless the result is cast to int32 at once.
int32 = cast(Callable[[Any], int], np.int32)
int64 = cast(Callable[[Any], int], np.int64)

thread_in_block: Any = Intrinsic("thread_in_block")
block_index: Any = Intrinsic("block_index")
block_count: Any = Intrinsic("block_count")
sync_block: Any = Intrinsic("sync_block")
sync_warp: Any = Intrinsic("sync_warp")
any_lane: Any = Intrinsic("any_lane")  # (flag): whether it is true in any lane
ballot: Any = Intrinsic("ballot")  # (flag): a mask of the lanes whose flag is true
shuffle: Any = Intrinsic("shuffle")  # (value, lane): that lane's value
count_bits: Any = Intrinsic("count_bits")  # (bits): the number of ones in a uint32
lowest_bit: Any = Intrinsic("lowest_bit")  # (bits): the index of the lowest one; there must be one
fused: Any = Intrinsic("fused")  # (a, b, c): a * b + c, rounded once
bits_of: Any = Intrinsic("bits_of")  # (value): the bit pattern of a float64, as an int64
float_of: Any = Intrinsic("float_of")  # (bits): the inverse of `bits_of`
single_bits: Any = Intrinsic("single_bits")  # (value): the bit pattern of a float32, as an int32
single_of: Any = Intrinsic("single_of")  # (bits): the inverse of `single_bits`
divide: Any = Intrinsic("divide")  # (a, b): `divmod` of two int32 that are read as unsigned
# (begin, end, step): `range` for a positive step. Numba's own begins with a slow division.
strided: Any = Intrinsic("strided")
# A quad is four int32 that move in one access. These take `(pointer, index of the quad)`.
load_quad: Any = Intrinsic("load_quad")
store_quad: Any = Intrinsic("store_quad")  # and then the four values
# For shared memory. The optimizer may not skip or move this load, so what is computed from it stays
# in its loop, instead of being moved before the loop and taking registers throughout.
reload_quad: Any = Intrinsic("reload_quad")
# (function, arguments): whether it raised, and else its result. An exception would end the thread.
attempt: Any = Intrinsic("attempt")
# These take `(pointer to integers, index, value)` and return the old value.
atomic_add: Any = Intrinsic("atomic_add")
atomic_max: Any = Intrinsic("atomic_max")
atomic_exchange: Any = Intrinsic("atomic_exchange")


def unsigned(word: int) -> int:
    """The value of an int32's bits, read without a sign."""
    return int64(np.uint32(word))


def lane() -> int:
    return int(thread_in_block() & (WARP - 1))


def thread_index() -> int:
    """The thread's index in the grid. Kernels step by `thread_count`, so any grid size works."""
    return int(block_index() * BLOCK + thread_in_block())


def thread_count() -> int:
    return int(block_count() * BLOCK)


def warp_index() -> int:
    return thread_index() >> 5


def warp_count() -> int:
    return thread_count() >> 5


def warp_max(value: Any) -> Any:
    for step in range(5):
        other = shuffle(value, lane() ^ (1 << step))
        value = other if other > value else value
    return value


def warp_sum(value: int) -> int:
    for step in range(5):
        value += shuffle(value, lane() ^ (1 << step))
    return value


def warp_running_sum(value: int) -> int:
    """The inclusive prefix sum: the sum of `value` over the lanes up to and including this one."""
    for step in range(5):
        earlier = shuffle(value, (lane() - (1 << step)) & (WARP - 1))
        value += earlier if lane() >= 1 << step else 0
    return value
