"""Telling which framework an array comes from, and loading that framework's adapter."""

import functools
import importlib
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import InputError, VicinalError
from .framework import Array, Framework
from .host import as_floats, is_foreign, joined_rows
from .quantities import refuse_quantity

_NOT_JAX = frozenset((np.ndarray, float, bool, int, str))  # the usual arguments, told quickly
_unregistered: tuple[str, ...] = ("torch", "jax")


class _NumPy(Framework):
    def device(self, array: Array) -> Any:
        return None

    def total(self, array: Array) -> Any:
        return array if array.ndim else array.item()

    # Several times as fast, on the millions of slots that these are for.
    def leading_flags(self, size: int, counts: Array) -> Array:
        if counts.ndim:
            return super().leading_flags(size, counts)
        flags = np.zeros(size, bool)
        flags[:counts] = True
        return flags

    def index_rows(self, first: Array, second: Array) -> Array:
        both = joined_rows(first, second)
        return both if both is not None else np.stack([first, second], axis=-2, dtype=np.int64)


def framework_of(value: object) -> Framework | None:
    """The framework of an array; `None` for NumPy's and for anything else."""
    kind = type(value)
    if hasattr(kind, "__torch_function__"):
        import vicinal._arrays.torch  # three times as fast as a relative import

        return vicinal._arrays.torch.TORCH
    if not is_foreign(value):
        return None
    if "jax" in sys.modules:
        from .jax import JAX

        if JAX.owns(value):
            return JAX
    if isinstance(value, getattr(sys.modules.get("mlx.core"), "array", ())):
        from .mlx import MLX

        return MLX
    import array_api_compat

    if array_api_compat.is_cupy_array(value):
        from .cupy import CUPY

        return CUPY
    return _array_api(array_api_compat.array_namespace(value))


def promoted_to_jax(positions: Any, others: Iterable[Any]) -> Any:
    """NumPy's positions as a JAX array if any of `others` is one, as JAX's own functions do."""
    if type(positions) is np.ndarray and "jax" in sys.modules:
        for value in others:
            framework = None if type(value) in _NOT_JAX else framework_of(value)
            if framework is not None and framework.name == "JAX":
                return framework.xp.asarray(as_floats("positions", positions, True))
    return positions


def in_framework(framework: Framework, name: str, value: Any, positions: Array) -> Array:
    """Real numbers as an array beside the positions. Python's numbers count as float64."""
    if is_foreign(value):
        check_together(framework, name, value, positions)
        return value
    if not framework.is_recording():
        return framework.asarray(as_floats(name, value, True), positions)
    refuse_quantity(name, value)
    if isinstance(value, (list, tuple)):  # PyTorch would round these to float32
        if len(value) > 0 and is_foreign(value[0]):
            raise InputError(
                f"{name} is a list of arrays, whose gradients would be lost", "stack it"
            )
        return framework.xp.asarray(value, dtype=framework.real_dtype(), device=positions.device)
    return framework.asarray(value, positions)


def framework_or_numpy(array: Array) -> Framework:
    return framework_of(array) or _numpy()


@functools.cache
def _numpy() -> Framework:
    if hasattr(np, "cumulative_sum"):  # it has the whole array API, and the wrapper loads slowly
        return _NumPy("NumPy", np)
    import array_api_compat.numpy

    return _NumPy("NumPy", array_api_compat.numpy)


@functools.cache
def _array_api(xp: Any) -> Framework:
    return Framework(xp.__name__.removeprefix("array_api_compat."), xp)


def register_pytrees() -> None:
    """Make the results pytrees in those frameworks that the program has imported by now."""
    global _unregistered
    for name in _unregistered:
        if name in sys.modules and sys.modules[name] is not None:
            # A version that is too old must not get in the way of NumPy's arrays.
            with suppress(AttributeError, ImportError, VicinalError):
                importlib.import_module(f"{__package__}.{name}")
            _unregistered = tuple(other for other in _unregistered if other != name)


def check_together(framework: Framework, name: str, array: Array, positions: Array) -> None:
    """Refuse an array that is not of the framework, and on the device, of the positions."""
    other = framework if type(array) is type(positions) else framework_of(array)
    if other is not framework:
        assert other is not None
        raise InputError(
            f"{name} comes from {other.name}, but positions from {framework.name}",
            "convert one of them",
        )
    if not framework.same_device(array, positions):
        here, there = framework.device(positions), framework.device(array)
        raise InputError(
            f"{name} is on device {there}, but positions on {here}", "move one of them"
        )
