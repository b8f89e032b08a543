"""Where the regions of the scratch memory lie, as a linear function of a call's sizes.

Each size is rounded up to whole blocks, and each block of a region takes whole cache lines. So one
product of a matrix and a vector gives all offsets, already aligned. Similar sizes share the result,
and ask the framework for the same number of bytes, which it has usually just been given back.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

ALIGNMENT = 128
_WORD = 8
_MAX_KNOWN_SIZES, _MAX_BLOCK_BYTES = 128, 2**20

# A field of `CudaJob`, or any other name, and a cutoff index. That is `None` if all jobs share it.
RegionKey = tuple[str, int | None]


class Count:
    """A number of elements: a constant, plus a multiple of each size. Fractions are rounded up."""

    def __init__(self, multiples: dict[int, float], constant: int = 0) -> None:
        self.multiples, self.constant = multiples, constant  # by the place in a list of sizes

    def __add__(self, other: "Count | int") -> "Count":
        if not isinstance(other, Count):
            return Count(self.multiples, self.constant + other)
        multiples = self.multiples.copy()
        for place, multiple in other.multiples.items():
            multiples[place] = multiples.get(place, 0) + multiple
        return Count(multiples, self.constant + other.constant)

    def __mul__(self, factor: float) -> "Count":
        multiples = {place: multiple * factor for place, multiple in self.multiples.items()}
        return Count(multiples, math.ceil(self.constant * factor))

    def __truediv__(self, divisor: int) -> "Count":
        return self * (1 / divisor)

    __radd__, __rmul__ = __add__, __mul__

    def at(self, sizes: list[int]) -> int:
        parts = [math.ceil(multiple * sizes[place]) for place, multiple in self.multiples.items()]
        return self.constant + sum(parts)


# A list of sizes has these four, and then the slots of each cutoff.
ATOMS, ROWS, SYSTEMS, EXCLUSIONS = (Count({place: 1}) for place in range(4))
_BLOCKS, _SLOTS_BLOCK, _UNUSED_BLOCK = (512, 512, 32, 512), 2**14, 2**100


def slots_of(cutoff_index: int) -> Count:
    """A result's slots. They count as 0 if the search decides them."""
    return Count({len(_BLOCKS) + cutoff_index: 1})


class Region(NamedTuple):
    """One array in the scratch memory."""

    place: int  # among the offsets
    dtype: np.dtype
    elements: Count | None  # None for a constant, which is as long as its values


def in_words(constant: bytes) -> bytes:
    """Padded to whole words. Even an empty one takes a word, so each has an address of its own."""
    return constant + bytes(-len(constant) % _WORD if constant else _WORD)


def _aligned(size: float) -> int:
    return math.ceil(size / ALIGNMENT) * ALIGNMENT


class ScratchTable:
    """The constants, which are packed so that one copy sends them, and then the other regions."""

    def __init__(
        self,
        constants: dict[RegionKey, np.dtype],
        counted: dict[RegionKey, tuple[Count, np.dtype]],
        cutoffs: int,
    ) -> None:
        self.regions: dict[RegionKey, Region] = {}
        blocks = [*_BLOCKS, *[_SLOTS_BLOCK] * cutoffs]
        for count, dtype in counted.values():  # with a large `nearest`, one atom takes much memory
            for size, multiple in count.multiples.items():
                fitting = _MAX_BLOCK_BYTES // max(math.ceil(multiple) * dtype.itemsize, 1)
                blocks[size] = max(min(blocks[size], fitting), 1)
        # The columns stand for the blocks of each size, the bytes of each constant, the padding
        # after the constants, and 1. Row k + 1 holds what region k adds to the offsets.
        steps = np.zeros((len(constants) + len(counted) + 1, len(blocks) + len(constants) + 2))
        for place, (key, dtype) in enumerate(constants.items()):
            self.regions[key] = Region(place, dtype, None)
            steps[place + 1, len(blocks) + place] = 1
        steps[len(constants), -2] = 1
        for place, (key, (count, dtype)) in enumerate(counted.items(), len(constants)):
            self.regions[key], step = Region(place, dtype, count), steps[place + 1]
            for size, multiple in count.multiples.items():
                step[size] = _aligned(math.ceil(blocks[size] * multiple) * dtype.itemsize)
            # `offsets` counts the full blocks, so the last block of each size is added here.
            step[-1] = step.sum() + _aligned(count.constant * dtype.itemsize + 1)
        # Floats are exact for any size that fits on a device, and cannot overflow for the others.
        self._matrix = steps.cumsum(axis=0)
        self._blocks = [b if steps[:, k].any() else _UNUSED_BLOCK for k, b in enumerate(blocks)]
        self._known: dict[tuple[int, ...], list[int]] = {}

    def offsets(self, sizes: list[int], constant_bytes: tuple[int, ...]) -> list[int]:
        """Where each region begins, and then where the last one ends."""
        terms = (*map(operator.floordiv, sizes, self._blocks), *constant_bytes)
        offsets = self._known.get(terms)
        if offsets is None:
            if len(self._known) >= _MAX_KNOWN_SIZES:
                self._known.clear()
            vector = np.array([*terms, -sum(constant_bytes) % ALIGNMENT, 1], float)
            offsets = self._known[terms] = list(map(int, self._matrix.dot(vector).tolist()))
        return offsets
