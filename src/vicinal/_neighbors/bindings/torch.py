"""The search inside `torch.compile`, `torch.export` and `torch.func`."""

import copy
from typing import Any

import torch

from ..._arrays.torch import TORCH
from ..calls import Arguments, choices
from ..fields import FLOATS
from ..procedures import output_shapes
from ..results import NeighborList, NeighborMatrix
from . import torch_operators
from .arguments import as_list
from .stand_ins import result_names
from .torch_encoding import Encoder
from .torch_first_order import first_order, may_go_forward, undifferentiable
from .torch_gradients import add_gradients

__all__ = ["add_gradients", "first_order", "may_go_forward", "undifferentiable"]


def traced_procedure(procedure: str, arguments: Arguments, inplace: bool) -> dict[str, Any]:
    _check_precision(arguments)
    encoder = Encoder(arguments["positions"].device, inplace)
    text = encoder.text(procedure, arguments)
    call = encoder.tensors, encoder.integers, encoder.reals, text
    if inplace:
        torch_operators.search_into(*call, encoder.outs)
        return arguments["candidates"]  # type: ignore[no-any-return]
    names = output_shapes(procedure, arguments, 0, 0)
    return dict(zip(names, torch_operators.search(*call), strict=True))


def _check_precision(arguments: Arguments) -> None:
    for name in ("positions", "cell"):
        if isinstance(arguments.get(name), torch.Tensor):
            TORCH.check_precision(name, arguments[name])


def traced_search(matrix: bool, arguments: Arguments) -> list[Any]:
    _check_precision(arguments)
    positions, chosen = arguments["positions"], choices(matrix, arguments)
    encoder = Encoder(positions.device)
    text = encoder.text(matrix, arguments)
    call = encoder.tensors, encoder.integers, encoder.reals, text
    fill_value = arguments.get("fill_value")
    if "out" in arguments:
        torch_operators.search_into(*call, encoder.outs)
        return [_renewed(out, positions, fill_value) for out in as_list(arguments["out"])]

    tensors, results = list(torch_operators.search(*call)), []
    kind = NeighborMatrix if matrix else NeighborList
    constants = positions.shape[0] if "targets" in arguments else None, fill_value
    for _, segments, _ in chosen:
        names = result_names(arguments, matrix, segments, None)
        results.append(kind._from_arrays({name: tensors.pop(0) for name in names}, constants))
    return results


def _renewed(out: Any, positions: torch.Tensor, fill_value: Any) -> Any:
    compiling = torch.compiler.is_dynamo_compiling()
    if not compiling and TORCH.is_abstract(positions) and not TORCH.is_abstract(out.counts):
        out = copy.copy(out)  # a tracer must not leave its stand-ins in an object that outlives it
    for name in FLOATS:  # their old derivatives no longer hold, in either mode
        values = getattr(out, name)
        if values is not None and (
            values.requires_grad or TORCH.may_differentiate(values, None, True)
        ):
            out._set(name, values.detach())
    if fill_value is not None:
        out._set("_fill_value", fill_value)
    return out
