"""JAX arrays and tracers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._runtime import floats
from ..errors import CapacityError, InputError
from .device import DeviceArray
from .framework import PYTREES, Array, Flatten, Framework, Unflatten, require_version

require_version("JAX", jax.__version__, (0, 8))
_BYTES_WORTH_A_COMPILATION = 2**29  # an estimate: 50 ms at 10 GB/s


def call_back(
    callback: Callable[..., None], outputs: Any, aliases: dict[int, int], *inputs: Array
) -> Any:
    """Stage `callback(context, output_buffers, *input_buffers)`, which vmap runs in a loop."""
    # It is experimental, but writes in place, and costs a tenth of `jax.pure_callback`.
    from jax.experimental.buffer_callback import buffer_callback

    def with_subnormals(*arguments: Any) -> None:
        before = floats.use_default()
        try:
            callback(*arguments)
        finally:
            floats.restore(before)

    staged = buffer_callback(
        with_subnormals, outputs, vmap_method="sequential", input_output_aliases=aliases
    )
    return varying_with(inputs, staged(*inputs))


def _varying_axes(array: Array) -> frozenset[Any]:
    kind = jax.typeof(array)
    return frozenset(
        kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma
    )


def varying_with(inputs: Sequence[Array], arrays: Any) -> Any:
    """Under `shard_map`, declare that the arrays differ between devices wherever an input does.

    JAX would else take them for the same on all, and sum gradients over the devices too early.
    """
    axes = frozenset().union(*map(_varying_axes, inputs))

    def cast(array: Array) -> Array:
        missing = tuple(sorted(axes - _varying_axes(array), key=str))
        if hasattr(jax.lax, "pcast"):
            return jax.lax.pcast(array, missing, to="varying")
        return jax.lax.pvary(array, missing)  # type: ignore[attr-defined]

    return jax.tree.map(cast, arrays) if axes else arrays


def _concrete(array: Array) -> Any:
    """The values behind `grad` and `jvp`, which Python may read outside `jit` and `vmap`."""
    if not isinstance(array, jax.core.Tracer):
        return array
    value = array.to_concrete_value()
    if value is None or isinstance(value, jax.Array):
        return value
    with jax.ensure_compile_time_eval():  # `grad` was given NumPy's array
        return jnp.asarray(value)


def _is_cuda(device: Any) -> bool:
    return bool(device.platform == "gpu" and "cuda" in device.client.platform_version.lower())


@functools.lru_cache(maxsize=1024)
def _bytes_copied(_shape: tuple[int, ...], _dtype: np.dtype) -> list[int]:
    """The bytes copied so far for this shape and dtype. It is a list, so callers can add to it."""
    return [0]


class _Jax(Framework):
    lends_its_stream = False  # only a callback gets it
    differentiates = True

    def sum_by_label(self, values: Array, labels: Array, count: int) -> Array:
        return jax.ops.segment_sum(values, labels, count)

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def device(self, array: Array) -> Any:
        array = _concrete(array)
        if array is None or not array.committed or len(array.devices()) > 1:
            return None
        return next(iter(array.devices()))

    def index_dtype(self) -> Any:
        return jax.dtypes.canonicalize_dtype(np.int64)

    def real_dtype(self) -> Any:
        return jax.dtypes.canonicalize_dtype(np.float64)

    def has_gpu(self) -> bool:
        return any(map(_is_cuda, jax.local_devices()))

    def by_platform(self, operands: list[Array], on_host: Any, on_gpu: Any) -> Any:
        # Only under jit does the choice follow the operands, and not the default backend.
        choose = functools.partial(jax.lax.platform_dependent, cuda=on_gpu, default=on_host)
        return jax.jit(choose)(*operands)

    def on_host(self, array: Array) -> bool:
        return [device.platform for device in _concrete(array).devices()] == ["cpu"]

    def on_gpu(self, array: Array) -> bool:
        array = _concrete(array)
        devices = () if array is None else array.devices()
        return len(devices) == 1 and _is_cuda(next(iter(devices)))

    def gpu_index_dtype(self) -> np.dtype:
        dtype: np.dtype = np.dtype(self.index_dtype())
        return dtype

    def gpu_scope(self, like: Array) -> Any:
        return jax.ensure_compile_time_eval()

    def to_device(self, array: Array, like: Array) -> Array:
        array, devices = _concrete(array), _concrete(like).devices()
        return array if array.devices() == devices else jax.device_put(array, *devices)

    def gpu_stream(self, array: Array) -> tuple[int, int]:
        return next(iter(_concrete(array).devices())).local_hardware_id, 0

    def gpu_view(self, array: Array) -> DeviceArray:
        array = _concrete(array).block_until_ready()
        return DeviceArray(array.unsafe_buffer_pointer(), array.shape, array.dtype, array)

    def gpu_empty(self, shape: tuple[int, ...], dtype: np.dtype, like: Array) -> DeviceArray:
        """JAX can only fill an array, which it compiles for each shape, or copy one from the host.

        This copies zeros until the copies of one shape have cost about as much as a compilation.
        Memory imported through DLPack would need neither, but XLA cannot donate such an array.
        """
        (device,), copied = _concrete(like).devices(), _bytes_copied(shape, dtype)
        copied[0] += math.prod(shape) * dtype.itemsize
        if copied[0] > _BYTES_WORTH_A_COMPILATION:
            return self.gpu_view(jnp.zeros(shape, dtype, device=device))
        return self.gpu_view(jax.device_put(np.zeros(shape, dtype), device))

    def gpu_buffer(self, buffer: Any) -> DeviceArray:
        """The view of a buffer that a callback is given."""
        return DeviceArray.of(buffer)

    def gpu_context(self, context: Any, buffer: Any) -> tuple[int, int]:
        """As `gpu_stream`, inside a callback."""
        return buffer.__dlpack_device__()[1], context.stream

    def is_abstract(self, array: Array) -> bool:
        return _concrete(array) is None

    def may_differentiate(self, positions: Array, cell: Any, traced: bool) -> bool:
        return isinstance(positions, jax.core.Tracer) or isinstance(cell, jax.core.Tracer)

    def to_host(self, name: str, array: Array) -> np.ndarray:
        if self.is_traced(array):
            raise InputError(
                f"{name} is traced, but its value is needed now",
                "close over it, mark it with "
                "static_argnames, or make this call outside jit, scan and vmap",
            )
        return np.asarray(_concrete(array))

    def from_host(self, arrays: dict[str, np.ndarray], like: Array) -> dict[str, Array]:
        limit = np.iinfo(self.index_dtype()).max
        if "ptr" in arrays and arrays["ptr"][-1] > limit:
            raise InputError(
                f"{arrays['ptr'][-1]} slots cannot be counted in int32", "set jax_enable_x64"
            )
        with jax.ensure_compile_time_eval():
            moved: dict[str, Array] = jax.device_put(arrays, self.device(like), may_alias=True)
        return moved

    def require(self, condition: Array, message: str, guarded: Array) -> Array:
        def check(holds: Any, _guarded: Any) -> Any:
            if not holds:
                raise CapacityError(message)
            return _guarded

        like = jax.ShapeDtypeStruct(guarded.shape, guarded.dtype)
        return jax.pure_callback(check, like, condition, guarded, vmap_method="sequential")

    def stop_gradient(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def copy(self, array: Array) -> Array:
        with jax.ensure_compile_time_eval():
            return jnp.copy(array)  # two results that share a buffer could not both be donated


JAX = _Jax("JAX", jnp)


def _register(kind: type, flatten: Flatten, unflatten: Unflatten) -> None:
    def with_keys(value: Any) -> tuple[list[Any], Any]:
        arrays, constants = flatten(value)
        leaves = [(jax.tree_util.GetAttrKey(name), array) for name, array in arrays.items()]
        return leaves, (tuple(arrays), constants)

    def without_keys(value: Any) -> tuple[Any, Any]:
        arrays, constants = flatten(value)
        return arrays.values(), (tuple(arrays), constants)

    jax.tree_util.register_pytree_with_keys(
        kind,
        with_keys,
        lambda context, leaves: unflatten(dict(zip(context[0], leaves, strict=True)), context[1]),
        without_keys,
    )


for _entry in PYTREES:
    _register(*_entry)
