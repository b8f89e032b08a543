"""PyTorch's two functions for `first_order.py`."""

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from ..._arrays.torch import TORCH
from .first_order import SECOND_ORDER, refusal


@torch.library.custom_op("vicinal::require_unused", mutates_args=())
def _require_unused(slope: torch.Tensor, name: str) -> torch.Tensor:
    """A compiled backward pass gives zeros, not `None`, for the outputs that were not used."""
    if slope.any():
        raise refusal(name)
    return slope.new_zeros(())


@torch.library.custom_op("vicinal::undifferentiable", mutates_args=())
def _exported_zeros(like: torch.Tensor, name: str, array: torch.Tensor) -> torch.Tensor:
    """An exported program keeps no `autograd.Function`."""
    return torch.zeros_like(like)


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    _, ctx.refused, array = inputs
    ctx.shape, ctx.dtype = array.shape, array.dtype


def _compiled_backward(ctx: Any, slope: torch.Tensor) -> Any:
    return None, None, _require_unused(slope, ctx.refused).to(ctx.dtype).expand(ctx.shape)


_require_unused.register_fake(lambda slope, name: slope.new_empty(()))
_exported_zeros.register_fake(lambda like, name, array: torch.empty_like(like))
_exported_zeros.register_autograd(_compiled_backward, setup_context=_remember)


class _CompiledZeros(torch.autograd.Function):
    generate_vmap_rule = True
    setup_context = staticmethod(_remember)
    backward = staticmethod(_compiled_backward)

    @staticmethod
    def forward(like: torch.Tensor, name: str, array: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(like)


class _Zeros(_CompiledZeros):
    @staticmethod
    def backward(ctx: Any, *_slopes: Any) -> Any:
        raise refusal(ctx.refused)

    jvp = backward


def may_go_forward() -> bool:
    return forward_ad._current_level >= 0 and not is_dynamo_compiling()


def undifferentiable(value: torch.Tensor, name: str, arrays: tuple[Any, ...]) -> torch.Tensor:
    """With a term for each array, so that only the gradients which are asked for raise."""
    like = value.detach()
    for array in arrays:
        if torch.compiler.is_exporting():
            value = value + _exported_zeros(like, name, array)
        elif torch.compiler.is_compiling():
            value = value + _CompiledZeros.apply(like, name, array)
        else:
            value = value + _Zeros.apply(like, name, array)
    return value


def first_order(value: torch.Tensor, linear: Any, data: Any, inputs: Any, others: Any) -> Any:
    positions, cell = inputs
    change = positions - positions.detach()
    if cell is not None:  # the row of an open axis may hold anything
        cell = torch.where(cell.isfinite(), cell - cell.detach(), 0.0)
    change = linear(TORCH, data, change, cell)
    arrays = tuple([each for each in (*inputs, *others) if each is not None])
    if not torch.compiler.is_compiling():  # which refuses a second backward pass by itself
        change = _Once.apply(change, *arrays)
    return value + change


class _Once(torch.autograd.Function):
    """Passes a derivative on, but not so that it has one of its own."""

    generate_vmap_rule = True

    @staticmethod
    def forward(change: torch.Tensor, *_arrays: torch.Tensor) -> torch.Tensor:
        return change.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *slopes: Any) -> Any:
        arrays = ctx.saved_tensors
        return undifferentiable(slopes[0], SECOND_ORDER, arrays), *[None] * len(arrays)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return undifferentiable(tangents[0], SECOND_ORDER, ctx.saved_tensors)
