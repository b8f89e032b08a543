"""An operation in the types that a PyTorch operator takes, so that one schema serves them all.

Tensors and numbers, which may be symbols, go into lists. The rest becomes the text of a tree,
whose nodes are tuples that begin with their kind. Exported programs store that text:

    (format version, operation's name, ((input's name, node), ...))
"""

import ast
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...._arrays.host import as_array
from ....errors import InputError, VicinalError
from ...inputs.cutoffs import Radii, SystemCutoffs, TypeCutoffs
from ...inputs.leaves import is_result, present_arrays
from ...inputs.pair_function_keys import function_with_key
from ...inputs.pair_functions import PairFunction
from ...inputs.selection import Groups
from ...inputs.terms import TermParams, TypedTerm
from ...operations import OPERATIONS
from ...operations.operation import Operation
from ...results.lists import NeighborList, NeighborMatrix
from ...results.plan import Plan

# Format 3 is a part of format 4. Its readers would ignore `queries`, and list other pairs.
_FORMAT_VERSION = 4
_BUILDERS: dict[str, Any] = {
    "float": float,
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "dict": lambda *items: dict(items),
    "Radii": Radii,
    "TypeCutoffs": TypeCutoffs,
    "SystemCutoffs": SystemCutoffs,
    "Groups": Groups,
    "TermParams": TermParams,
    "TypedTerm": TypedTerm,
    "function": function_with_key,
    "Plan": lambda method, methods: Plan(method, methods, {}, {}, 0),
}


class Encoder:
    """Its attributes are the arguments of an operator. `overwritten` is for `search_into`."""

    def __init__(self, operation: Operation) -> None:
        self._device = operation.positions.device
        self._overwritten_input = operation.replaced_input if operation.overwrites() else None
        self.tensors: list[torch.Tensor] = []
        self.integers: list[Any] = []
        self.reals: list[Any] = []
        self.overwritten: list[torch.Tensor] = []
        inputs = operation.inputs().items()
        nodes = [f"({name!r},{self._node(name, value)})," for name, value in inputs]
        self.text = f"({_FORMAT_VERSION},{operation.name!r},({''.join(nodes)}))"

    def _node(self, name: str, value: Any) -> str:
        if value is None or isinstance(value, bool):
            return f"('constant',{value!r})"
        if isinstance(value, str):
            return f"('constant',{str(value)!r})"  # NumPy's strings have another `repr`
        if isinstance(value, torch.Tensor):
            self.tensors.append(value.detach())
            return "('tensor',)"
        if isinstance(value, (int, torch.SymInt)):
            self.integers.append(value)
            return "('integer',)"
        if isinstance(value, float):
            if not -math.inf < value < math.inf:  # AOTInductor cannot load these as numbers.
                text = "inf" if value > 0 else "-inf" if value < 0 else "nan"
                return f"('float',('constant',{text!r}))"
            self.reals.append(value)
            return "('real',)"
        if is_result(value):
            arrays = present_arrays(value)
            # Inductor would copy two rows of one array, if `detach` hid that they are its views.
            self.overwritten += [
                a.detach() if a.is_floating_point() else a for a in arrays.values()
            ]
            kind = "matrix" if isinstance(value, NeighborMatrix) else "pairs"
            return f"({kind!r},{' '.join(arrays)!r},{self._node(name, value._constants())})"
        if name == self._overwritten_input and isinstance(value, dict):
            self.overwritten += list(value.values())
            return f"('overwritten',{' '.join(value)!r})"
        parts = _parts(value)
        if parts is not None:
            return f"({parts[0]!r},{''.join([self._node(name, each) + ',' for each in parts[1]])})"
        return self._node(name, self._tensor(name, value))

    def _tensor(self, name: str, value: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # where NumPy's arrays are tensors already
            return torch.as_tensor(value, device=self._device)
        array = as_array(name, value)
        if array.ndim == 0 or array.dtype.kind not in "biuf":
            if array.dtype.kind == "O" and array.ndim == 0:
                raise InputError(f"{name} cannot be a {type(value).__name__}")
            return array.tolist()
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="))).to(self._device)


def _parts(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, tuple):
        return "tuple", value
    if isinstance(value, (list, range)):
        return "list", value
    if isinstance(value, Mapping):
        return "dict", list(value.items())
    if isinstance(value, Radii):
        return "Radii", [value.radii, value.query_radii]
    if isinstance(value, TypeCutoffs):
        return "TypeCutoffs", [value.types, value.cutoffs, value.default, value.query_types]
    if isinstance(value, SystemCutoffs):
        return "SystemCutoffs", [value.cutoffs]
    if isinstance(value, Groups):
        return "Groups", [value.ids, value.query_ids]
    if isinstance(value, TermParams):
        return "TermParams", [value.terms]
    if isinstance(value, TypedTerm):
        return "TypedTerm", [value.types, value.query_types, value.entries, value.names]
    if isinstance(value, PairFunction):
        return "function", [value._key]
    if isinstance(value, Plan):
        return "Plan", [value.method, value.methods]
    return None


@functools.lru_cache(256)
def _parsed(text: str) -> tuple[type[Operation], Any]:
    version, *call = ast.literal_eval(text)
    if version > _FORMAT_VERSION:
        raise VicinalError("this program was exported with a later release; upgrade vicinal")
    name, nodes = call if version >= 3 else _from_format_2(*call)
    return OPERATIONS[name], nodes


def _from_format_2(kind: bool | str, old_nodes: Any) -> tuple[str, Any]:
    """Format 1 is a part of format 2."""
    names = {False: "list", True: "matrix", "refresh": "verlet_update", "sums": "potential"}
    nodes: list[tuple[str | None, Any]] = []
    for name, node in old_nodes:
        if node[0] == "candidates":
            nodes += [
                ("verlet_state", ("overwritten", *node[1:])),
                ("in_place", ("constant", True)),
            ]
        elif name == "candidates":
            nodes.append(("verlet_state", node))
        else:  # `tied_cell` has no effect, but its node takes a tensor from the list
            nodes.append((None if name == "tied_cell" else name, node))
    return names[kind], nodes


def decode(
    tensors: list[Any], integers: list[Any], reals: list[Any], text: str, overwritten: list[Any]
) -> tuple[Operation, set[str]]:
    """The operation, and the names of the inputs that hold any of `tensors`."""
    # AOTInductor passes `None` for an empty list of integers.
    supplies = {"tensor": iter(tensors), "integer": iter(integers or ()), "real": iter(reals)}
    buffers, traced, name = iter(overwritten), set(), ""

    def build(kind: str, *parts: Any) -> Any:
        if kind == "constant":
            return parts[0]
        if kind in supplies:
            if kind == "tensor":
                traced.add(name)
            return next(supplies[kind])
        if kind in _BUILDERS:
            return _BUILDERS[kind](*[build(*part) for part in parts])
        arrays = dict(zip(parts[0].split(), buffers, strict=False))
        if kind == "overwritten":
            return arrays
        result_class = NeighborMatrix if kind == "matrix" else NeighborList
        return result_class._from_arrays(arrays, build(*parts[1]))

    operation_class, nodes = _parsed(text)
    inputs = {}
    for name, node in nodes:
        inputs[name] = build(*node)
    inputs.pop(None, None)
    return operation_class.from_inputs(inputs), traced
