"""PyTorch's side of `FrameworkAdapter`."""

from typing import Any

import torch

from ._arguments import estimated_width
from ._estimates import TILE_GROUP_SIZE
from ._framework import Call, FrameworkAdapter, Place

_REDUCTIONS = {"sum": "sum", "max": "amax", "min": "amin"}


class TorchAdapter(FrameworkAdapter):
    xp, array_type, writes_to_buffers, checks_tile_matrices = torch, "torch.Tensor", True, True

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
        wanted = call["positions"].requires_grad or getattr(call.get("cell"), "requires_grad", 0)
        return bool(wanted and torch.is_grad_enabled())

    def by_label(self, how: str, values: Any, labels: Any, count: int, initial: float) -> Any:
        indices = labels.long().reshape((len(labels),) + (1,) * (values.ndim - 1)).expand_as(values)
        results = values.new_full((count, *values.shape[1:]), initial)
        return results.scatter_reduce(0, indices, values, _REDUCTIONS[how])

    def require(self, condition: Any, message: str) -> None:
        torch._assert_async(condition, message)  # PyTorch has no public form of this.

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
