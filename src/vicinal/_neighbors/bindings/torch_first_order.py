"""PyTorch's two functions for `first_order.py`."""

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from ..._arrays.torch import TORCH
from .first_order import SECOND_ORDER, refusal


class _Zeros(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(like: torch.Tensor, name: str, array: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(like)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.refused = inputs[1]

    @staticmethod
    def backward(ctx: Any, *_slopes: Any) -> Any:
        raise refusal(ctx.refused)

    jvp = backward


def may_go_forward() -> bool:
    return forward_ad._current_level >= 0 and not is_dynamo_compiling()


def undifferentiable(value: torch.Tensor, name: str, arrays: tuple[Any, ...]) -> torch.Tensor:
    """With a term for each array, so that only the gradients which are asked for raise."""
    like, zeros = value.detach(), _Zeros.apply
    if torch.compiler.is_compiling():
        from .torch_compiled_zeros import zeros  # which loads the compiler
    for array in arrays:
        value = value + zeros(like, name, array)
    return value


def first_order(value: torch.Tensor, linear: Any, data: Any, inputs: Any, others: Any) -> Any:
    positions, cell = inputs
    motion = positions - positions.detach()
    if cell is not None:  # the row of an open axis may hold anything
        cell = torch.where(cell.isfinite(), cell - cell.detach(), 0.0)
    change = linear(TORCH, data, motion, cell)
    arrays = tuple([each for each in (*inputs, *others) if each is not None])
    if torch.compiler.is_compiling():
        # As the motion is zero, only a second derivative gives `zero` a slope that is not.
        # Forces may be zero, or cancel, where that derivative is not, so a probe stands for them.
        zero = undifferentiable(torch.zeros_like(change), SECOND_ORDER, arrays)
        probe = linear(TORCH, tuple([_irregular(each) for each in data]), motion, cell)
        return value + change + probe * zero
    return value + _Once.apply(change, *arrays)


def _irregular(slopes: Any) -> Any:
    if not (isinstance(slopes, torch.Tensor) and slopes.is_floating_point()):
        return slopes
    counter = torch.arange(slopes.numel(), device=slopes.device).to(slopes.dtype)
    return (2 + torch.sin(counter + 0.5) + torch.sin(1.7 * counter) / 2).reshape(slopes.shape)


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
