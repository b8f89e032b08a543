"""The search as a callback of compiled JAX code, and its derivatives."""

import copy
import functools
import operator
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.framework import Array
from ..._arrays.host import as_floats
from ..._arrays.jax import JAX, call_back
from ...errors import InputError
from ..batch import stacked_count
from ..calls import Arguments
from ..fields import FIELDS, MEASURES, field_shapes
from ..layout import Layout, extents_of
from ..procedures import REFRESH, output_shapes
from ..request import Request
from ..results import NeighborList, NeighborMatrix
from .arguments import as_list, host_result, is_result, like_cutoff, map_leaves, present_arrays
from .gradients import differentiable
from .host import run_compiled, run_compiled_procedure, store
from .jax_first_order import first_order, may_go_forward, undifferentiable
from .stand_ins import OUT_DOES_NOT_FIT, outs_fit, read_stand_ins, result_names

__all__ = ["first_order", "may_go_forward", "undifferentiable"]

_view = operator.methodcaller("__array__")  # a third of the time of `numpy.asarray`
_TELL_SHAPES = ("segments", "batch_idx")


class _Operand(DeviceArray):
    """Stands for an array in the arguments that a callback keeps. Its address is its number."""

    __slots__ = ()


class _Output(NamedTuple):
    shapes: dict[str, jax.ShapeDtypeStruct]
    constants: tuple[Any, ...]


class _Call(NamedTuple):
    kind: Any  # the name of a procedure, or whether a search is for a matrix
    kept: Arguments
    traced: set[str]
    outputs: list[_Output]

    def arguments(self, inputs: Any, view: Any) -> Arguments:
        def fill(value: Any) -> Any:
            return view(inputs[value.address]) if type(value) is _Operand else value

        arguments = dict(self.kept)
        for name in self.traced:
            value = arguments[name]
            arguments[name] = fill(value) if type(value) is _Operand else map_leaves(value, fill)
        return arguments

    def by_output(self, flat: Any) -> list[dict[str, Any]]:
        arrays = iter(flat)
        return [dict(zip(output.shapes, arrays, strict=False)) for output in self.outputs]

    def outs(self, buffers: list[dict[str, Any]], make: Any) -> Any:
        earlier = as_list(self.kept["out"])
        outs = [make(type(e), b, e._constants()) for e, b in zip(earlier, buffers, strict=True)]
        return like_cutoff(outs, self.kept)


def traced_search(matrix: bool, arguments: Arguments) -> list[Any]:
    kept, traced, operands = _split(arguments)
    call = _Call(matrix, kept, traced, _outputs(matrix, kept, traced))
    aliases: dict[int, int] = {}
    if "out" in arguments:
        for out, output in zip(as_list(arguments["out"]), call.outputs, strict=True):
            for name in output.shapes:
                aliases[len(operands)] = len(aliases)
                operands.append(JAX.constant(getattr(out, name)))
    kind = NeighborMatrix if matrix else NeighborList
    return [
        kind._from_arrays(arrays, output.constants)
        for arrays, output in zip(_staged(call, aliases, operands), call.outputs, strict=True)
    ]


def traced_procedure(procedure: str, arguments: Arguments, _inplace: bool) -> dict[str, Array]:
    kept, traced, operands = _split(arguments)
    batch = _read_traced(False, kept, traced)[0].batch
    real = jax.dtypes.canonicalize_dtype(batch.positions.dtype)
    wanted = output_shapes(procedure, kept, len(batch.positions), batch.num_systems)
    shapes = {
        n: jax.ShapeDtypeStruct(s, JAX.dtype_of(kind, real)) for n, (s, kind) in wanted.items()
    }
    aliases = {}
    if procedure == REFRESH:  # XLA copies the candidates if the earlier ones are still needed
        aliases = {kept["candidates"][name].address: k for k, name in enumerate(shapes)}
    return _staged(_Call(procedure, kept, traced, [_Output(shapes, ())]), aliases, operands)[0]


def _staged(call: _Call, aliases: dict[int, int], operands: list[Array]) -> list[dict[str, Array]]:
    shapes = [shape for output in call.outputs for shape in output.shapes.values()]
    on_host = functools.partial(call_back, functools.partial(_run_on_host, call), shapes, aliases)
    if not JAX.has_gpu():
        return call.by_output(on_host(*operands))
    # Where the code will run is not known until it is compiled.
    on_gpu = functools.partial(_staged_on_gpu, call, shapes, aliases)
    return call.by_output(JAX.by_platform(operands, on_host, on_gpu))


def _run_on_host(call: _Call, _context: Any, results: Any, *inputs: Any) -> None:
    arguments, buffers = (
        call.arguments(inputs, _view),
        call.by_output(map(_view, results)),
    )
    reuses = "out" in arguments
    if reuses:
        arguments["out"] = call.outs(buffers, host_result)
    if isinstance(call.kind, str):
        found = [run_compiled_procedure(call.kind, arguments, call.traced)]
    else:
        found = run_compiled(call.kind, arguments, call.traced, None if reuses else buffers, True)
    for arrays, each in zip(found, buffers, strict=True):
        store(arrays, each)


def _raise(error: Exception, *_buffers: Any) -> None:
    raise error


def _staged_on_gpu(
    call: _Call, shapes: list[Any], aliases: dict[int, int], *operands: Array
) -> Any:
    from ..._runtime.cuda.driver import Stream
    from ..cuda import backend
    from .blueprints import blueprint_of

    try:
        blueprint, _ = blueprint_of(call.kind, call.kept)
    except InputError as error:  # it holds only if the code comes to run on a GPU
        return call_back(functools.partial(_raise, error), shapes, aliases, *operands)

    def run(context: Any, results: Any, *inputs: Any) -> None:
        *views, scratch = map(JAX.gpu_buffer, results)
        arguments, buffers = call.arguments(inputs, JAX.gpu_buffer), call.by_output(views)
        with Stream(*JAX.gpu_context(context, results[-1])) as stream:
            backend.check_launch(blueprint, stream)
            if isinstance(call.kind, str):
                backend.run_procedure(blueprint, arguments, stream, scratch.address, buffers[0])
            else:
                backend.run(blueprint, arguments, stream, scratch.address, lambda k, _: buffers[k])

    # XLA lends scratch memory as one more output, in rows so that no dimension passes int32.
    scratch = jax.ShapeDtypeStruct((blueprint.scratch_bytes // 256, 256), np.uint8)
    return call_back(run, [*shapes, scratch], aliases, *operands)[:-1]


def _split(arguments: Arguments) -> tuple[Arguments, set[str], list[Array]]:
    """Constants stay in the callback, where JAX without x64 cannot round them to float32."""
    if JAX.has_gpu():
        from . import gpu

        arguments = gpu.with_kernel_dtypes(JAX, arguments)
    operands: list[Array] = []
    traced, name = set(), ""

    def keep(value: Any) -> Any:
        if is_result(value):
            arrays = {n: DeviceArray(0, a.shape, a.dtype) for n, a in present_arrays(value).items()}
            return type(value)._from_arrays(arrays, value._constants())
        if not JAX.owns(value):
            return copy.deepcopy(value)  # the compiled code may outlive it
        if name in _TELL_SHAPES and not JAX.is_traced(value):
            return JAX.to_host(name, value).copy()
        traced.add(name)
        operands.append(JAX.constant(value))
        return _Operand(len(operands) - 1, value.shape, value.dtype)

    kept = {}
    for name, value in arguments.items():
        kept[name] = map_leaves(value, keep)
    return kept, traced, operands


def _read_traced(matrix: bool, kept: Arguments, traced: set[str]) -> tuple[Request, list[Layout]]:
    """Checks the call on stand-ins, so that a mistake shows when it is traced."""
    if "segments" in traced and "out" not in kept:
        raise InputError(
            "segments is traced, but its sum is a shape; pass a list or a NumPy array, or out="
        )
    unannounced = "batch_idx" in traced and "num_systems" not in kept
    if unannounced and stacked_count(kept.get("cell"), kept.get("pbc")) is None:
        raise InputError("batch_idx is traced, so its systems cannot be counted; pass num_systems=")
    return read_stand_ins(matrix, kept)


def _outputs(matrix: bool, kept: Arguments, traced: set[str]) -> list[_Output]:
    request, layouts = _read_traced(matrix, kept, traced)
    if not outs_fit(kept, request, layouts):
        raise InputError(OUT_DOES_NOT_FIT)
    return [_output(kept, request, layout) for layout in layouts]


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
    names = result_names(call, layout.matrix, layout.segment_ptr, layout.out)
    shapes = {
        name: jax.ShapeDtypeStruct(shape, JAX.dtype_of(FIELDS[name][1], real))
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
