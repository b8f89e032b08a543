"""What `dispatch` calls for PyTorch: `run_traced`, and the functions of a `Differentiator`."""

import copy
from typing import Any

import torch

from ...._arrays.torch import TORCH
from ...inputs.leaves import map_leaves
from ...operations.operation import Operation, Outputs
from ...results.fields import FLOATS
from . import operators
from .encoding import Encoder
from .first_order import first_order, may_use_forward_mode, undifferentiable
from .gradients import add_vector_derivatives

__all__ = [
    "add_vector_derivatives",
    "first_order",
    "may_use_forward_mode",
    "run_traced",
    "undifferentiable",
]


def run_traced(operation: Operation) -> Outputs:
    """Run it as an operator, which `torch.compile`, `torch.export` and `torch.func` can see."""
    arguments, positions = operation.arguments, operation.positions
    for name, value in (("positions", positions), ("cell", arguments.get("cell"))):
        if isinstance(value, torch.Tensor):
            TORCH.check_precision(name, value)
    output_names = operation.output_names()  # this refuses an `out` of the wrong kind
    encoder = Encoder(operation)
    call = encoder.tensors, encoder.integers, encoder.reals, encoder.text
    if operation.overwrites():
        operators.search_into(*call, encoder.overwritten)
        if "out" in arguments:
            arguments["out"] = map_leaves(arguments["out"], lambda out: _detached(out, positions))
        return operation.replaced_arrays()
    tensors = list(operators.search(*call))
    return [{name: tensors.pop(0) for name in names} for names in output_names]


def _detached(out: Any, positions: torch.Tensor) -> Any:
    """An overwritten result without its old derivatives, which no longer hold in either mode."""
    compiling = torch.compiler.is_dynamo_compiling()
    if not compiling and TORCH.is_abstract(positions) and not TORCH.is_abstract(out.counts):
        out = copy.copy(out)  # a tracer must not leave its stand-ins in an object that outlives it
    for name in FLOATS:
        values = getattr(out, name)
        if values is not None and (
            values.requires_grad or TORCH.may_differentiate(values, None, True)
        ):
            out._set(name, values.detach())
    return out
