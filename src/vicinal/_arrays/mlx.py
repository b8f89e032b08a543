"""MLX arrays. Searches pass through the host, and checks are MLX's own operations."""

from typing import Any

import mlx.core as mx
import numpy as np

from .framework import Array, Framework


class _Namespace:
    """`mlx.core`, with the keywords of the array API that it lacks."""

    bool = mx.bool_

    def __getattr__(self, name: str) -> Any:
        return getattr(mx, name)

    def astype(self, array: Array, dtype: Any, copy: Any = True) -> Array:
        return array.astype(dtype)

    def sum(self, array: Array, axis: Any = None, dtype: Any = None) -> Array:
        return mx.sum(array if dtype is None else array.astype(dtype), axis)

    def argsort(self, array: Array, axis: int = -1, stable: Any = True) -> Array:
        return mx.argsort(array, axis)

    def take(self, array: Array, indices: Array, axis: int = 0) -> Array:
        return mx.take(array, indices, axis) if indices.size else array[:0]


class _Mlx(Framework):
    differentiates = True

    def real_dtype(self) -> Any:
        return mx.float32  # Metal has no float64

    def on_host(self, array: Array) -> bool:
        return False

    def may_differentiate(self, positions: Array, cell: Any, traced: bool) -> bool:
        return True  # MLX does not tell, and its operations cost nothing until they are needed

    def stop_gradient(self, array: Array) -> Array:
        return mx.stop_gradient(array)

    def from_host(self, arrays: dict[str, np.ndarray], like: Array) -> dict[str, Array]:
        wide = mx.float64 if like.dtype == mx.float64 else None
        return {n: mx.array(a, wide if a.dtype == np.float64 else None) for n, a in arrays.items()}

    def full(self, shape: tuple[int, ...], value: float, dtype: Any, like: Array) -> Array:
        return mx.full(shape, value, dtype)

    def arange(self, size: int, like: Array) -> Array:
        return mx.arange(size, dtype=mx.int64)

    def cumsum(self, counts: Array) -> Array:
        return mx.cumsum(mx.concat([mx.zeros(1, mx.int64), counts.astype(mx.int64)]))


MLX = _Mlx("MLX", _Namespace())
