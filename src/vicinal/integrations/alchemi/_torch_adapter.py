"""PyTorch's side of `FrameworkAdapter`."""

from typing import Any

import numpy as np
import torch
from torch.overrides import has_torch_function_unary

from ..._arrays.torch_compat import assert_async
from ._arguments import estimated_width
from ._estimates import TILE_GROUP_SIZE
from ._framework import Arrays, Call, Find, FrameworkAdapter, Place
from ._outputs import MATRIX, SEGMENTS, computed_values

_REDUCTIONS = {"sum": "sum", "max": "amax", "min": "amin"}
_BUFFERS = frozenset((*MATRIX, *(name + "2" for name in MATRIX), *SEGMENTS, "pair_counter"))
_SEARCHED = _BUFFERS | {
    *("positions", "cutoff", "cutoff2", "cell", "pbc"),
    *("batch_idx", "batch_ptr", "target_indices", "rebuild_flags"),
}


class TorchAdapter(FrameworkAdapter):
    xp, array_type, writes_to_buffers, asserts_tile_capacity = torch, "torch.Tensor", True, True

    boolean: Any = torch.bool

    def with_fastest_arrays(self, find: Find, call: Call, place: Place) -> tuple[Arrays, list[str]]:
        views = _numpy_views(call) if place == "host" else None
        if views is None:
            return find(self, call, place)
        arrays, names = find(_NumPyViews(self.strict), {**call, **views}, place)
        written = [call[name] for name in _BUFFERS.intersection(views) if name != "pair_offsets"]
        if written:
            torch.autograd.graph.increment_version(written)
        tensors = {}
        for name in names:
            is_buffer = arrays[name] is views.get(name)
            tensors[name] = call[name] if is_buffer else torch.as_tensor(arrays[name], device="cpu")
        return tensors, names

    def place(self, array: Any) -> Place:
        if torch.compiler.is_compiling():
            return "recorded"
        if not array.is_cuda:  # vicinal searches the arrays of other devices on the host too.
            return "host"
        return "recorded" if torch.cuda.is_current_stream_capturing() else "device"

    def device(self, array: Any) -> Any:
        return array.device

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.to(dtype)

    def constant(self, array: Any) -> Any:
        return array.detach()

    def may_differentiate(self, call: Call) -> bool:
        wanted = [getattr(call.get(name), "requires_grad", False) for name in ("positions", "cell")]
        return any(wanted) and torch.is_grad_enabled()

    def by_label(self, how: str, values: Any, labels: Any, count: int, initial: float) -> Any:
        indices = labels.long().reshape((len(labels),) + (1,) * (values.ndim - 1)).expand_as(values)
        results = values.new_full((count, *values.shape[1:]), initial)
        return results.scatter_reduce(0, indices, values, _REDUCTIONS[how])

    def require(self, condition: Any, message: str) -> None:
        assert_async(condition, message)

    def lend(self, buffer: Any) -> Any:
        return buffer.contiguous()

    def take_back(self, buffer: Any, lent: Any) -> Any:
        return buffer if buffer.is_contiguous() else buffer.copy_(lent)

    def store(self, buffer: Any, values: Any) -> Any:
        if not values.requires_grad:
            return buffer.copy_(values)
        buffer.copy_(values.detach())  # It is used again, so it stays out of the autograd graph.
        return values

    def default_width(self, call: Call, tiled: bool) -> int:
        if "max_neighbors" in call:
            return int(call["max_neighbors"])
        return max(estimated_width(call), TILE_GROUP_SIZE if tiled else 0)


def _numpy_views(call: Call) -> Arrays | None:
    """`None` unless the result has no gradient, and nothing is watching PyTorch's operations."""
    positions = call["positions"]
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    if is_traced or computed_values(call) or has_torch_function_unary(positions):
        return None
    try:
        return {
            name: value.numpy() if not value.requires_grad else value.detach().numpy()
            for name, value in call.items()
            if name in _SEARCHED and isinstance(value, torch.Tensor)
        }
    except (TypeError, RuntimeError):  # It is on another device, or stands for other tensors.
        return None


class _NumPyViews(TorchAdapter):
    """PyTorch's protocol on NumPy's arrays.

    Their small operations are faster, and none wakes PyTorch's threads to compete with vicinal's.
    """

    xp, boolean = np, np.bool_

    def place(self, array: Any) -> Place:
        return "host"

    def cast(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype, copy=False)

    def by_label(self, how: str, values: Any, labels: Any, count: int, initial: float) -> Any:
        tensors = torch.from_numpy(values), torch.from_numpy(labels)
        return super().by_label(how, *tensors, count, initial).numpy()

    def lend(self, buffer: Any) -> Any:
        return np.ascontiguousarray(buffer)

    def take_back(self, buffer: Any, lent: Any) -> Any:
        return buffer if buffer.flags.c_contiguous else self.store(buffer, lent)

    def store(self, buffer: Any, values: Any) -> Any:
        buffer[...] = values
        return buffer

    def arange(self, size: int, like: Any) -> Any:
        return np.arange(size, dtype=np.int32)

    def full(self, shape: tuple[int, ...], value: float, dtype: Any, like: Any) -> Any:
        return np.full(shape, value, dtype) if value else np.zeros(shape, dtype)
