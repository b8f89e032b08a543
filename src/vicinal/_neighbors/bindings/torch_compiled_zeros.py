"""Zeros whose derivative raises if it is used, in compiled and exported programs.

Their backward pass gives zeros, not `None`, for what was not used. So only the values can tell.
"""

from typing import Any

import torch

from ..._arrays.torch import TORCH
from .first_order import refusal


@torch.library.custom_op("vicinal::require_unused", mutates_args=())
def _require_unused(slope: torch.Tensor, name: str) -> torch.Tensor:
    used = (slope.abs() > 0).any()  # a NaN is a zero that was multiplied by a faulty result
    if TORCH.on_gpu(slope):
        torch._assert_async(~used, str(refusal(name)))
    elif used:
        raise refusal(name)
    return slope.new_zeros(())


@torch.library.custom_op("vicinal::undifferentiable", mutates_args=())
def _exported_zeros(like: torch.Tensor, name: str, array: torch.Tensor) -> torch.Tensor:
    """An exported program keeps no `autograd.Function`."""
    return torch.zeros_like(like)


class _Zeros(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(like: torch.Tensor, name: str, array: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(like)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _, ctx.refused, array = inputs
        ctx.shape, ctx.dtype = array.shape, array.dtype

    @staticmethod
    def backward(ctx: Any, *slopes: Any) -> Any:
        zero = _require_unused(slopes[0].detach(), ctx.refused)
        return None, None, zero.to(ctx.dtype).expand(ctx.shape)


_require_unused.register_fake(lambda slope, name: slope.new_empty(()))
_require_unused.register_vmap(lambda _, axes, slope, name: (_require_unused(slope, name), None))
_exported_zeros.register_fake(lambda like, name, array: torch.empty_like(like))
_exported_zeros.register_autograd(_Zeros.backward, setup_context=_Zeros.setup_context)


# Inside `torch.func`, the compiler would take the forward pass for the whole function.
@torch.compiler.allow_in_graph
def _compiled_zeros(like: torch.Tensor, name: str, array: torch.Tensor) -> Any:
    return _Zeros.apply(like, name, array)


def zeros(like: torch.Tensor, name: str, array: torch.Tensor) -> Any:
    make = _exported_zeros if torch.compiler.is_exporting() else _compiled_zeros
    return make(like, name, array)
