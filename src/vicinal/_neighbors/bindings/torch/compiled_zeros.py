"""Zeros whose derivative raises if it is used, in compiled and exported programs.

There the backward pass gives an unused output a gradient of zeros instead of `None`, so only the
values of the gradient show whether it was used.
"""

from typing import Any

import torch

from ...._arrays import torch_compat
from ...._arrays.torch import TORCH
from ...operations.first_order import no_derivative


# Exported programs store the names of these operators and of their arguments.
@torch.library.custom_op("vicinal::require_unused", mutates_args=())
def _require_unused(slope: torch.Tensor, name: str) -> torch.Tensor:
    used = (slope.abs() > 0).any()  # a NaN is a zero that was multiplied by a faulty result
    if TORCH.on_gpu(slope):
        torch_compat.assert_async(~used, str(no_derivative(name)))
    elif used:
        raise no_derivative(name)
    return slope.new_zeros(())


@torch.library.custom_op("vicinal::undifferentiable", mutates_args=())
def _exported_zeros(like: torch.Tensor, name: str, array: torch.Tensor) -> torch.Tensor:
    """An operator, since an exported program keeps no `autograd.Function`."""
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
    def backward(ctx: Any, *grads: Any) -> Any:
        zero = _require_unused(grads[0].detach(), ctx.refused)
        return None, None, zero.to(ctx.dtype).expand(ctx.shape)


_require_unused.register_fake(lambda slope, name: slope.new_empty(()))
_require_unused.register_vmap(lambda _, axes, slope, name: (_require_unused(slope, name), None))
_exported_zeros.register_fake(lambda like, name, array: torch.empty_like(like))
_exported_zeros.register_autograd(_Zeros.backward, setup_context=_Zeros.setup_context)


# Inside `torch.func`, the compiler would trace only `forward`, and ignore `backward`. And in the
# Python that it reads, PyTorch 2.11's `is_exporting` is always true.
@torch.compiler.allow_in_graph
def zeros(like: torch.Tensor, name: str, array: torch.Tensor) -> Any:
    make = _exported_zeros if torch.compiler.is_exporting() else _Zeros.apply
    return make(like, name, array)
