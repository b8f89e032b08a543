"""A call's arguments in the types that an operator takes, so that one schema serves all options.

Tensors and numbers, which may be symbols, go into lists. The rest becomes the text of a tree
whose nodes are tuples that begin with their kind. Exported programs store that text, so it
has a format version.
"""

import ast
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..._arrays.host import as_array
from ...errors import InputError, VicinalError
from ..calls import Arguments
from ..cutoffs import Radii, TypeCutoffs
from ..pair_functions import PairFunction, function_with_key
from ..planning import Plan
from ..results import NeighborList, NeighborMatrix
from .arguments import is_result, present_arrays

_FORMAT_VERSION = 2
_BUILDERS: dict[str, Any] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "dict": lambda *items: dict(items),
    "Radii": Radii,
    "TypeCutoffs": TypeCutoffs,
    "function": function_with_key,
    "Plan": lambda method, methods: Plan(method, methods, {}, {}, 0),
}


class Encoder:
    def __init__(self, device: torch.device, overwrites_candidates: bool = False) -> None:
        self.device, self._overwrites_candidates = device, overwrites_candidates
        self.tensors: list[torch.Tensor] = []
        self.integers: list[Any] = []
        self.reals: list[Any] = []
        self.outs: list[torch.Tensor] = []

    def text(self, kind: bool | str, arguments: Arguments) -> str:
        """`kind` names a procedure, or tells whether a search is for a matrix."""
        nodes = [f"({name!r},{self._node(name, value)})," for name, value in arguments.items()]
        return f"({_FORMAT_VERSION},{kind!r},({''.join(nodes)}))"

    def _node(self, name: str, value: Any) -> str:
        if value is None or isinstance(value, (bool, str)):
            return f"('constant',{value!r})"
        if isinstance(value, torch.Tensor):
            self.tensors.append(value.detach())
            return "('tensor',)"
        if isinstance(value, (int, torch.SymInt)):
            self.integers.append(value)
            return "('integer',)"
        if isinstance(value, float):
            self.reals.append(value)
            return "('real',)"
        if is_result(value):
            arrays = present_arrays(value)
            self.outs += [array.detach() for array in arrays.values()]
            kind = "matrix" if isinstance(value, NeighborMatrix) else "pairs"
            return f"({kind!r},{' '.join(arrays)!r},{self._node(name, value._constants())})"
        if name == "candidates" and self._overwrites_candidates:
            self.outs += list(value.values())
            return f"('candidates',{' '.join(value)!r})"
        parts = _parts(value)
        if parts is not None:
            return f"({parts[0]!r},{''.join([self._node(name, each) + ',' for each in parts[1]])})"
        return self._node(name, self._tensor(name, value))

    def _tensor(self, name: str, value: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # where NumPy's arrays are tensors already
            return torch.as_tensor(value, device=self.device)
        array = as_array(name, value)
        if array.ndim == 0 or array.dtype.kind not in "biuf":
            if array.dtype.kind == "O" and array.ndim == 0:
                raise InputError(f"{name} cannot be a {type(value).__name__}")
            return array.tolist()
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="))).to(self.device)


def _parts(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, tuple):
        return "tuple", value
    if isinstance(value, (list, range)):
        return "list", value
    if isinstance(value, Mapping):
        return "dict", list(value.items())
    if isinstance(value, Radii):
        return "Radii", [value.radii]
    if isinstance(value, TypeCutoffs):
        return "TypeCutoffs", [value.types, value.cutoffs, value.default]
    if isinstance(value, PairFunction):
        return "function", [value._key]
    if isinstance(value, Plan):
        return "Plan", [value.method, value.methods]
    return None


@functools.lru_cache(256)
def _parsed(text: str) -> tuple[Any, Any]:
    version, *call = ast.literal_eval(text)
    if version > _FORMAT_VERSION:
        raise VicinalError("this program was exported with a later release; upgrade vicinal")
    return call[0], call[1]


def decode(
    arrays: list[Any], integers: list[Any], reals: list[Any], text: str, outs: list[Any]
) -> tuple[Any, Arguments, set[str]]:
    """The kind of call, the arguments, and the names of those that hold `arrays`."""
    supplies = {"tensor": iter(arrays), "integer": iter(integers), "real": iter(reals)}
    buffers, traced, name = iter(outs), set(), ""

    def build(kind: str, *parts: Any) -> Any:
        if kind == "constant":
            return parts[0]
        if kind in supplies:
            if kind == "tensor":
                traced.add(name)
            return next(supplies[kind])
        if kind in _BUILDERS:
            return _BUILDERS[kind](*[build(*part) for part in parts])
        fields = dict(zip(parts[0].split(), buffers, strict=False))
        if kind == "candidates":
            return fields
        result = NeighborMatrix if kind == "matrix" else NeighborList
        return result._from_arrays(fields, build(*parts[1]))

    call_kind, nodes = _parsed(text)
    arguments = {}
    for name, node in nodes:
        arguments[name] = build(*node)
    return call_kind, arguments, traced
