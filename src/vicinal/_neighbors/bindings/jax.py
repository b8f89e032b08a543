"""The search as a callback of compiled JAX code, and its derivatives."""

import copy
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._arrays.framework import Array
from ..._arrays.host import as_floats
from ..._arrays.jax import JAX, call_back
from ...errors import InputError
from ..batch import stacked_count
from ..calls import Arguments
from ..fields import FIELDS, MEASURES, field_shapes
from ..layout import Layout, extents_of
from ..request import Request
from ..results import NeighborList, NeighborMatrix
from .arguments import as_list, is_result, like_cutoff, map_leaves, present_arrays
from .gradients import differentiable
from .host import host_result, read_without_rebuild, result_names, run_compiled, stand_in, store


class _Operand:
    """Takes the place of a tracer in the arguments that the callback keeps."""

    def __init__(self, index: int, array: Array) -> None:
        self.index, self.shape, self.dtype = index, array.shape, array.dtype


class _Output(NamedTuple):
    shapes: dict[str, jax.ShapeDtypeStruct]
    constants: tuple[Any, ...]


def traced_search(matrix: bool, arguments: Arguments) -> list[Any]:
    kept, traced, operands = _split(arguments)
    outputs = _outputs(matrix, arguments, kept, traced)
    kind = NeighborMatrix if matrix else NeighborList
    aliases: dict[int, int] = {}
    if "out" in arguments:
        for out, output in zip(as_list(arguments["out"]), outputs, strict=True):
            for name in output.shapes:
                aliases[len(operands)] = len(aliases)
                operands.append(JAX.constant(getattr(out, name)))
    out_constants = [out._constants() for out in as_list(arguments["out"])] if aliases else []

    def callback(_context: Any, results: Any, *inputs: Any) -> None:
        def view(value: Any) -> Any:
            return np.asarray(inputs[value.index]) if type(value) is _Operand else value

        call = kept | {name: map_leaves(kept[name], view) for name in traced}
        views = map(np.asarray, results)
        buffers = [dict(zip(output.shapes, views, strict=False)) for output in outputs]
        if out_constants:
            outs = [host_result(kind, *each) for each in zip(buffers, out_constants, strict=True)]
            call["out"] = like_cutoff(outs, call)
        found = run_compiled(matrix, call, traced, None if out_constants else buffers, True)
        for arrays, each in zip(found, buffers, strict=True):
            store(arrays, each)

    shapes = [shape for output in outputs for shape in output.shapes.values()]
    arrays = iter(call_back(callback, shapes, aliases, *operands))
    return [
        kind._from_arrays(dict(zip(output.shapes, arrays, strict=False)), output.constants)
        for output in outputs
    ]


def _split(arguments: Arguments) -> tuple[Arguments, set[str], list[Array]]:
    """Constants stay in the callback, where JAX without x64 cannot round them to float32."""
    operands: list[Array] = []
    traced, name = set(), ""

    def keep(value: Any) -> Any:
        if not JAX.owns(value):
            return copy.deepcopy(value)  # the compiled code may outlive it
        if not JAX.is_traced(value):
            return JAX.to_host(name, value).copy()
        traced.add(name)
        operands.append(JAX.constant(value))
        return _Operand(len(operands) - 1, value)

    kept = {}
    for name, value in arguments.items():
        if name != "out":
            kept[name] = map_leaves(value, keep)
    return kept, traced, operands


def _outputs(
    matrix: bool, arguments: Arguments, kept: Arguments, traced: set[str]
) -> list[_Output]:
    """Checks the call on stand-ins, so that a mistake shows when it is traced."""
    atoms, name = (*arguments["positions"].shape, 0)[0], ""

    def fill(value: Any) -> Any:
        if is_result(value):
            arrays = {n: np.zeros(a.shape, a.dtype) for n, a in present_arrays(value).items()}
            return host_result(type(value), arrays, value._constants())
        return stand_in(name, value, atoms) if type(value) is _Operand else value

    call = {}
    for name in arguments:
        call[name] = map_leaves(kept.get(name, arguments[name]), fill)
    if "out" in call:
        call.pop("segments", None)  # their values are compared when the code runs
    elif "segments" in traced:
        raise InputError(
            "segments is traced, but its sum is a shape; pass a list or a NumPy array, or out="
        )
    unannounced = "batch_idx" in traced and "num_systems" not in call
    if unannounced and stacked_count(call.get("cell"), call.get("pbc")) is None:
        raise InputError("batch_idx is traced, so its systems cannot be counted; pass num_systems=")
    request, layouts = read_without_rebuild(matrix, call)
    return [_output(call, request, layout) for layout in layouts]


def _output(call: Arguments, request: Request, layout: Layout) -> _Output:
    if layout.size is None:
        size = "width" if layout.matrix else "capacity"
        raise InputError(
            f"under jit, scan, cond or vmap the result needs a fixed shape; pass {size}=, such as "
            "a quarter more than the .required of a call outside them"
        )
    if not layout.matrix and layout.size > np.iinfo(JAX.index_dtype()).max:
        raise InputError(f"{layout.size} slots cannot be counted in int32; set jax_enable_x64")
    real = jax.dtypes.canonicalize_dtype(request.batch.positions.dtype)
    dtypes = {"int32": np.int32, "index": JAX.index_dtype(), "bool": np.bool_, "real": real}
    names = result_names(call, layout.matrix, layout.segment_ptr, layout.out)
    shapes = {
        name: jax.ShapeDtypeStruct(shape, dtypes[FIELDS[name][1]])
        for name, shape in field_shapes(names, extents_of(request, layout.size)).items()
    }
    atoms = None if request.targets is None else len(request.batch.positions)
    return _Output(shapes, (atoms, layout.fill_value))


def add_gradients(result: Any, arguments: Arguments, _traced: bool) -> None:
    cell, checked = arguments.get("cell"), bool(arguments.get("check", True))
    if cell is not None and not JAX.owns(cell):
        cell = jax.numpy.array(as_floats("cell", cell))
    vars(result).update(_measures(checked, result, arguments["positions"], cell))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _measures(_checked: bool, result: Any, _positions: Array, _cell: Array) -> dict[str, Array]:
    """Costs nothing unless it is differentiated."""
    return {name: getattr(result, name) for name in MEASURES if getattr(result, name) is not None}


@_measures.defjvp
def _measures_jvp(checked: bool, primals: Any, tangents: Any) -> Any:
    def measures(positions: Array, cell: Array) -> dict[str, Array]:
        return differentiable(JAX, primals[0], positions, cell, checked)

    return jax.jvp(measures, primals[1:], tangents[1:])
