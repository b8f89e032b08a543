"""The derivatives of vectors and distances in PyTorch.

A plain backward pass on the CPU runs a native kernel. Anything else, such as a second derivative or
a transform, is composed of PyTorch's own operations.
"""

from typing import Any

import torch

from ...._arrays import torch_compat
from ...._arrays.host import as_floats
from ...._arrays.torch import TORCH
from ...inputs.leaves import host_result
from ...operations.first_order import Variables
from ...operations.gradients import differentiable
from ...results.fields import MEASURES

_SAVED = frozenset(
    (*MEASURES, "i", "j", "indices", "shifts", "counts", "ptr", "_targets", "_offsets", "_labels",
     "segment_ptr", "segment_counts", "_segments_needed")
)  # fmt: skip


def add_vector_derivatives(
    result: Any, variables: Variables, checked: bool, selective_rebuild: bool
) -> None:
    positions, cell = variables.positions, variables.cell
    if cell is not None and not isinstance(cell, torch.Tensor):
        if not (torch.compiler.is_dynamo_compiling() or isinstance(cell, (list, tuple))):
            cell = as_floats("cell", cell).tolist()
        real = torch.float64 if positions.is_cpu else result._padding.dtype
        cell = torch.as_tensor(cell, dtype=real, device=positions.device)
    # A selective rebuild keeps vectors that the positions no longer give.
    native = not variables.traced and positions.is_cpu and not selective_rebuild
    native = native and not torch_compat.may_be_in_forward_mode()
    if native and (checked or result._intact.all()):
        names = [name for name in MEASURES if getattr(result, name) is not None]
        measures = dict(zip(names, _Measures.apply(positions, cell, result), strict=True))
    else:
        measures = differentiable(TORCH, result, positions, cell, checked)
    for name, values in measures.items():
        result._set(name, values)


class _Measures(torch.autograd.Function):
    """The forward pass does no work, as the search has written the values."""

    @staticmethod
    def forward(ctx: Any, positions: Any, cell: Any, result: Any) -> Any:
        arrays = {
            name: array
            for name, array in vars(result).items()
            if name in _SAVED and array is not None
        }
        ctx.kind, ctx.constants, ctx.names = type(result), result._constants(), list(arrays)
        ctx.measures = [name for name in MEASURES if name in arrays]
        if cell is not None and cell.is_inference():
            cell = cell.clone()
        ctx.save_for_backward(positions, cell, *arrays.values())
        ctx.set_materialize_grads(False)
        return tuple(arrays[name].detach() for name in ctx.measures)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # by compiled autograd
            return torch.compiler.disable(_Measures.backward)(ctx, *grads)
        positions, cell, *tensors = ctx.saved_tensors
        arrays = dict(zip(ctx.names, tensors, strict=True))
        given = {n: s for n, s in zip(ctx.measures, grads, strict=True) if s is not None}
        if not given:
            return None, None, None
        plain = not torch_compat.may_be_in_forward_mode() and not any(
            TORCH.is_traced(grad) or torch_compat.may_be_batched(grad) for grad in given.values()
        )
        route = _native if plain and not torch.is_grad_enabled() else _composed
        return *route(ctx, positions, cell, arrays, given), None


def _native(ctx: Any, positions: Any, cell: Any, arrays: Any, grads: Any) -> list[Any]:
    from ...cpu.gradients import pull_back

    def view(tensor: Any) -> Any:
        return None if tensor is None else tensor.numpy(force=True)

    result = host_result(ctx.kind, {name: view(a) for name, a in arrays.items()}, ctx.constants)
    found = pull_back(result, view(positions), view(cell), *(view(grads.get(n)) for n in MEASURES))
    return [
        torch.from_numpy(gradient).to(tensor.dtype) if needed else None
        for gradient, tensor, needed in zip(
            found, (positions, cell), ctx.needs_input_grad, strict=False
        )
    ]


def _composed(ctx: Any, positions: Any, cell: Any, arrays: Any, grads: Any) -> list[Any]:
    create_graph, needed = torch.is_grad_enabled(), ctx.needs_input_grad[:2]
    with torch.enable_grad():
        # Through views, since the positions may themselves have been made from the cell.
        inputs = [None if each is None else each.view_as(each) for each in (positions, cell)]
        result = ctx.kind._from_arrays(arrays, ctx.constants)
        measures = differentiable(TORCH, result, inputs[0], inputs[1], True)
        wanted = [each for each, need in zip(inputs, needed, strict=True) if need]
        outputs = [measures[name] for name in grads]
        found = iter(
            torch.autograd.grad(outputs, wanted, list(grads.values()), create_graph=create_graph)  # type: ignore[arg-type]
        )
    return [next(found) if need else None for need in needed]
