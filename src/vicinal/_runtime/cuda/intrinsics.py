"""What a CUDA kernel can ask of the hardware. `compiler.py` supplies the bodies.

Kernels are plain functions of named tuples of ints, floats and pointers. All 32 lanes of a warp
must reach a vote or a shuffle together, and all threads of a block a barrier.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

Element = TypeVar("Element")
WARP = 32
BLOCK = 128  # threads, in every launch


@dataclass(frozen=True)
class Intrinsic:
    name: str


class Pointer(Generic[Element]):
    """Device memory, with no bounds and no wrap-around. Annotation only."""

    def __getitem__(self, index: int) -> Any: ...
    def __setitem__(self, index: int, value: float) -> None: ...


# Casts. `int` would leave a loaded int32 as narrow as it is.
int32 = cast(Callable[[Any], int], np.int32)
int64 = cast(Callable[[Any], int], np.int64)

thread_in_block: Any = Intrinsic("thread_in_block")
block_index: Any = Intrinsic("block_index")
block_count: Any = Intrinsic("block_count")
sync_block: Any = Intrinsic("sync_block")
sync_warp: Any = Intrinsic("sync_warp")
shared_tile: Any = Intrinsic("shared_tile")  # (): a float32 for each thread of the block
ballot: Any = Intrinsic("ballot")  # (flag): a bit for each lane
shuffle: Any = Intrinsic("shuffle")  # (value, lane): that lane's value
count_bits: Any = Intrinsic("count_bits")  # of a uint32
lowest_bit: Any = Intrinsic("lowest_bit")  # its place, in a uint32 that is not zero
fused: Any = Intrinsic("fused")  # a * b + c, rounded once
bits_of: Any = Intrinsic("bits_of")  # a float64 as an int64
float_of: Any = Intrinsic("float_of")  # and the reverse
# (pointer, index, value): these return the former value.
atomic_add: Any = Intrinsic("atomic_add")
atomic_max: Any = Intrinsic("atomic_max")
atomic_exchange: Any = Intrinsic("atomic_exchange")


def lane() -> int:
    return int(thread_in_block() & (WARP - 1))


def thread_index() -> int:
    """In 64 bits, as are all indices. Kernels stride by `thread_count`, so any grid will do."""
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


def warp_running_sum(value: int) -> int:
    """Of the lanes up to and including this one."""
    for step in range(5):
        earlier = shuffle(value, (lane() - (1 << step)) & (WARP - 1))
        value += earlier if lane() >= 1 << step else 0
    return value
