"""CuPy arrays."""

from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from .device import DeviceArray, Strided
from .framework import Array, Framework


class _CuPy(Framework):
    writes_in_place = True

    def to_host(self, name: str, array: Array) -> np.ndarray:
        return np.asarray(array.get())

    def written(self, arrays: dict[Any, Array], views: Any = None) -> dict[Any, Array]:
        return arrays

    def on_gpu(self, array: Array) -> bool:
        return True

    def copy(self, array: Array) -> Array:
        with array.device:
            return array.copy()

    def gpu_scope(self, like: Array) -> Any:
        return cupy.cuda.Device(like.device.id)

    def gpu_stream(self, array: Array) -> tuple[int, int]:
        with array.device:
            return array.device.id, cupy.cuda.get_current_stream().ptr

    def gpu_view(self, array: Array) -> DeviceArray:
        if not array.flags.c_contiguous:
            array = cupy.ascontiguousarray(array)
        return DeviceArray(array.data.ptr, array.shape, array.dtype, array)

    def gpu_strided(self, array: Array) -> Strided:
        steps = tuple(stride // array.itemsize for stride in array.strides)
        return DeviceArray.strided(array.data.ptr, array.shape, steps, array.dtype, array)

    def gpu_empty(self, shape: tuple[int, ...], dtype: np.dtype, like: Array) -> DeviceArray:
        return self.gpu_view(cupy.empty(shape, dtype))


CUPY = _CuPy("CuPy", array_api_compat.cupy)
