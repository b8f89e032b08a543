"""JAX's side of `FrameworkAdapter`."""

from typing import Any

import jax
import jax.numpy as jnp

from ._arguments import estimated_width
from ._framework import Call, FrameworkAdapter, Place


class JaxAdapter(FrameworkAdapter):
    xp, array_type, writes_to_buffers, asserts_tile_capacity = jnp, "jax.Array", False, False

    boolean = jnp.bool_

    def place(self, array: Any) -> Place:
        # Under jit, an operation is traced even if its arrays are constants.
        if isinstance(array, jax.core.Tracer) or isinstance(jnp.negative(0), jax.core.Tracer):
            return "recorded"
        is_on_gpu = isinstance(array, jax.Array) and next(iter(array.devices())).platform == "gpu"
        return "device" if is_on_gpu else "host"

    def device(self, array: Any) -> Any:
        return None  # JAX moves an array that has no device of its own to where it is used.

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype)

    def constant(self, array: Any) -> Any:
        return jax.lax.stop_gradient(array)

    def may_differentiate(self, call: Call) -> bool:
        return True

    def by_label(self, how: str, values: Any, labels: Any, count: int, initial: float) -> Any:
        results = jnp.full((count, *values.shape[1:]), initial, values.dtype).at[labels]
        return getattr(results, "add" if how == "sum" else how)(values)

    def require(self, condition: Any, message: str) -> None:
        """The package's JAX functions assert nothing."""

    def lend(self, buffer: Any) -> Any:
        # A search takes over the memory of `out`. Under a trace, XLA copies it only if it must.
        return buffer if isinstance(buffer, jax.core.Tracer) else jnp.array(buffer)

    def take_back(self, buffer: Any, lent: Any) -> Any:
        return lent

    def store(self, buffer: Any, values: Any) -> Any:
        return values

    def default_width(self, call: Call, tiled: bool) -> int:
        if tiled and "max_neighbors" in call:
            return int(call["max_neighbors"])
        return estimated_width(call)
