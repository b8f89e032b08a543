"""An array in a GPU's memory, as kernels see it."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

_PARTS = operator.attrgetter("address", "shape", "dtype", "owner")


def reach(shape: tuple[int, ...], steps: tuple[int, ...]) -> tuple[int, int]:
    """The offset of a strided array's first element in the memory it spans, and that span."""
    if 0 in shape:
        return 0, 0
    ends = [(size - 1) * step for size, step in zip(shape, steps, strict=True)]
    return -sum([end for end in ends if end < 0]), sum(map(abs, ends)) + 1


class DeviceArray:
    """A contiguous array. `owner` keeps the memory alive; a trace has only the shape and dtype."""

    __slots__ = ("address", "dtype", "owner", "shape")

    def __init__(self, address: int, shape: tuple[int, ...], dtype: Any, owner: Any = None) -> None:
        self.address, self.shape, self.dtype, self.owner = address, shape, dtype, owner

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.shape) * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row: int) -> "DeviceArray":
        if not 0 <= row < len(self):
            raise IndexError(row)
        address = self.address + row * (self.nbytes // len(self))
        return DeviceArray(address, self.shape[1:], self.dtype, self.owner)

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype.str})"

    @staticmethod
    def strided(
        address: int, shape: tuple[int, ...], steps: tuple[int, ...], dtype: Any, owner: Any
    ) -> "Strided":
        first, size = reach(shape, steps)
        return DeviceArray(address - first * dtype.itemsize, (size,), dtype, owner), first, steps

    @staticmethod
    def of(array: Any) -> "DeviceArray":
        """From the CUDA array interface of an array that is contiguous."""
        layout = array.__cuda_array_interface__
        return DeviceArray(
            layout["data"][0], tuple(layout["shape"]), np.dtype(layout["typestr"]), array
        )


class ArrayGroup:
    """Named arrays, stored by column, so that a call need not make a `DeviceArray` for each."""

    __slots__ = ("addresses", "dtypes", "names", "owners", "shapes")

    def __init__(
        self,
        names: tuple[str, ...],
        addresses: Sequence[int],
        shapes: Sequence[tuple[int, ...]],
        dtypes: tuple[np.dtype, ...],
        owners: Sequence[Any],
    ) -> None:
        self.names, self.addresses, self.shapes = names, addresses, shapes
        self.dtypes, self.owners = dtypes, owners

    @staticmethod
    def of(arrays: dict[str, DeviceArray]) -> "ArrayGroup":
        return ArrayGroup(tuple(arrays), *zip(*map(_PARTS, arrays.values()), strict=True))

    def items(self) -> Iterator[tuple[str, DeviceArray]]:
        arrays = map(DeviceArray, self.addresses, self.shapes, self.dtypes, self.owners)
        return zip(self.names, arrays, strict=True)


# The memory that an array spans, the place of its first element in that, and its steps.
Strided = tuple[DeviceArray, int, tuple[int, ...]]


# Returns the arrays of an output, given its index and its size. It is called once for each output.
Allocator = Callable[[int, int], ArrayGroup]
