"""The derivatives of energies in PyTorch: a first one, and an error for any other."""

from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ...._arrays import torch_compat
from ...._arrays.torch import TORCH
from ...operations.first_order import SECOND_ORDER, no_derivative
from .gradients import pair_vectors


class _Zeros(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(like: torch.Tensor, name: str, array: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(like)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.refused = inputs[1]

    @staticmethod
    def backward(ctx: Any, *_grads: Any) -> Any:
        raise no_derivative(ctx.refused)

    jvp = backward


def may_use_forward_mode() -> bool:
    return torch_compat.may_be_in_forward_mode() and not is_dynamo_compiling()


def undifferentiable(value: torch.Tensor, name: str, arrays: tuple[Any, ...]) -> torch.Tensor:
    """Adds a zero for each array, so that only the gradients which are asked for raise."""
    like, zeros = value.detach(), _Zeros.apply
    if torch.compiler.is_compiling():
        from .compiled_zeros import zeros  # importing it loads the compiler
    for array in arrays:
        value = value + zeros(like, name, array)
    return value


def first_order(value: torch.Tensor, linear: Any, data: Any, inputs: Any, others: Any) -> Any:
    positions, cell = inputs
    displacement = positions - TORCH.stop_gradient(positions)
    if cell is not None:  # the row of an open axis may hold anything
        cell = torch.where(cell.isfinite(), cell - TORCH.stop_gradient(cell), 0.0)
    change = linear(TORCH, pair_vectors, data, displacement, cell)
    arrays = tuple([each for each in (*inputs, *others) if each is not None])
    if torch.compiler.is_compiling():
        # The displacement is zero, so only a second derivative gives `zero` a non-zero gradient.
        # The real forces could vanish or cancel and hide it, so arbitrary numbers stand for them.
        zero = undifferentiable(torch.zeros_like(change), SECOND_ORDER, arrays)
        arbitrary = tuple([_arbitrary_like(each) for each in data])
        probe = linear(TORCH, pair_vectors, arbitrary, displacement, cell)
        return value + change + probe * zero
    return value + _Once.apply(change, *arrays)


def _arbitrary_like(grads: Any) -> Any:
    if not (isinstance(grads, torch.Tensor) and grads.is_floating_point()):
        return grads
    counter = torch.arange(grads.numel(), device=grads.device).to(grads.dtype)
    return (2 + torch.sin(counter + 0.5) + torch.sin(1.7 * counter) / 2).reshape(grads.shape)


class _Once(torch.autograd.Function):
    """Passes a derivative on, and makes a derivative of that one raise."""

    generate_vmap_rule = True

    @staticmethod
    def forward(change: torch.Tensor, *_arrays: torch.Tensor) -> torch.Tensor:
        return change.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        arrays = ctx.saved_tensors
        return undifferentiable(grads[0], SECOND_ORDER, arrays), *[None] * len(arrays)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return undifferentiable(tangents[0], SECOND_ORDER, ctx.saved_tensors)
