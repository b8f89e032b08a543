"""An operation as a callback of compiled JAX code."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from ...._arrays.device import ArrayGroup, DeviceArray
from ...._arrays.framework import Array
from ...._arrays.jax import JAX, call_back
from ....errors import InputError
from ...inputs.batch import stacked_count
from ...inputs.leaves import as_list, host_result, is_result, map_leaves, present_arrays
from ...operations.operation import Operation, Outputs
from ..host import run_compiled, store

_view = operator.methodcaller("__array__")  # a third of the time of `numpy.asarray`
_DECIDE_SHAPES = ("segments", "batch_idx")


class _Operand(DeviceArray):
    """Stands for an array that the callback will be given. `address` holds its index."""

    __slots__ = ()


class _Callback(NamedTuple):
    template: Operation  # with `_Operand`s for its arrays
    traced: set[str]  # the inputs that hold any
    shapes: list[dict[str, jax.ShapeDtypeStruct]]  # of each output

    def operation(self, operands: Any, view: Callable[[Any], Any]) -> Operation:
        """The template, with a view of each operand in its place."""

        def fill(leaf: Any) -> Any:
            return view(operands[leaf.address]) if type(leaf) is _Operand else leaf

        inputs = self.template.inputs()
        for name in self.traced:
            value = inputs[name]
            inputs[name] = fill(value) if type(value) is _Operand else map_leaves(value, fill)
        return self.template.from_inputs(inputs)

    def by_output(self, flat: Any) -> Outputs:
        arrays = iter(flat)
        return [dict(zip(names, arrays, strict=False)) for names in self.shapes]


def run_traced(operation: Operation) -> Outputs:
    template, traced, operands = _split(operation)
    callback = _Callback(template, traced, _output_shapes(template, traced))
    # An output takes the buffer of the array that it replaces. XLA copies any that is still needed.
    aliases: dict[int, int] = {}
    replaced = operation.replaced_arrays(), template.replaced_arrays(), callback.shapes
    for arrays, stand_ins, names in zip(*replaced, strict=False):
        for name in names:
            if type(stand_ins[name]) is _Operand:
                aliases[stand_ins[name].address] = len(aliases)
            else:
                aliases[len(operands)] = len(aliases)
                operands.append(JAX.stop_gradient(arrays[name]))

    shapes = [shape for output in callback.shapes for shape in output.values()]
    run = functools.partial(_run_on_host, callback)
    on_host = functools.partial(call_back, run, shapes, aliases)
    if not JAX.has_gpu():
        return callback.by_output(on_host(*operands))
    # Where the code will run is not known until it is compiled.
    on_gpu = functools.partial(_stage_on_gpu, callback, shapes, aliases)
    return callback.by_output(JAX.by_platform(operands, on_host, on_gpu))


def _split(operation: Operation) -> tuple[Operation, set[str], list[Array]]:
    """The operation without its arrays, the names of the inputs that had any, and those arrays.

    Constants stay in the callback, where JAX without x64 cannot round them to float32.
    """
    if JAX.has_gpu():
        from ..gpu_views import with_kernel_dtype

        operation = operation.map_inputs(functools.partial(with_kernel_dtype, JAX))
    operands: list[Array] = []
    traced = set()

    def replace(name: str, leaf: Any) -> Any:
        if is_result(leaf):
            arrays = {n: DeviceArray(0, a.shape, a.dtype) for n, a in present_arrays(leaf).items()}
            return leaf._from_arrays(arrays, leaf._constants())
        if not JAX.owns(leaf):
            return copy.deepcopy(leaf)  # the caller may change it while the compiled code lives
        if name in _DECIDE_SHAPES and not JAX.is_traced(leaf):
            return JAX.to_host(name, leaf).copy()
        traced.add(name)
        operands.append(JAX.stop_gradient(leaf))
        return _Operand(len(operands) - 1, leaf.shape, leaf.dtype)

    template = operation.map_inputs(
        lambda name, value: map_leaves(value, functools.partial(replace, name))
    )
    return template, traced, operands


def _output_shapes(template: Operation, traced: set[str]) -> list[dict[str, Any]]:
    """Also checks the call, so that a mistake shows when it is traced."""
    arguments = template.arguments
    if "segments" in traced and "out" not in arguments:
        raise InputError(
            "segments is traced, but its sum is a shape", "pass a list or a NumPy array, or out="
        )
    uncounted = "batch_idx" in traced and "num_systems" not in arguments
    if uncounted and stacked_count(arguments.get("cell"), arguments.get("pbc")) is None:
        raise InputError(
            "batch_idx is traced, so its systems cannot be counted", "pass num_systems="
        )

    real = np.float32 if template.positions.dtype == np.float32 else JAX.real_dtype()
    outputs = []
    for index, extents in enumerate(template.checked_extents()):
        if extents.size is None:
            raise InputError(
                "under jit, scan, cond or vmap the result needs a fixed shape",
                f"pass {template.missing_size()}=, such as a quarter more than the .required of a "
                "call outside them",
            )
        if not template.matrix and extents.size > np.iinfo(JAX.index_dtype()).max:
            raise InputError(
                f"{extents.size} slots cannot be counted in int32", "set jax_enable_x64"
            )
        shapes = template.output_shapes(index, extents).items()
        outputs.append({n: jax.ShapeDtypeStruct(s, JAX.dtype_of(k, real)) for n, (s, k) in shapes})
    return outputs


def _run_on_host(callback: _Callback, _context: Any, results: Any, *operands: Any) -> None:
    operation = callback.operation(operands, _view)
    buffers, arguments = callback.by_output(map(_view, results)), operation.arguments
    if "out" in arguments:  # its arrays are in the buffers
        outs = zip(as_list(arguments["out"]), buffers, strict=True)
        views = tuple([host_result(type(out), arrays, out._constants()) for out, arrays in outs])
        arguments["out"] = views if isinstance(arguments["cutoff"], tuple) else views[0]
    outputs = run_compiled(operation, callback.traced, buffers)
    for arrays, output_buffers in zip(outputs, buffers, strict=True):
        store(arrays, output_buffers)


def _raise(error: Exception, *_buffers: Any) -> None:
    raise error


def _stage_on_gpu(
    callback: _Callback, shapes: list[Any], aliases: dict[int, int], *operands: Array
) -> Any:
    from ...._runtime.cuda.driver import Stream
    from ...cuda.scratch import ALIGNMENT
    from ..gpu import plan_of

    try:
        plan = plan_of(callback.template)
    except InputError as error:  # this matters only if the code comes to run on a GPU
        return call_back(functools.partial(_raise, error), shapes, aliases, *operands)

    def run(context: Any, results: Any, *inputs: Any) -> None:
        *views, scratch = map(JAX.gpu_buffer, results)
        operation, buffers = callback.operation(inputs, JAX.gpu_buffer), callback.by_output(views)
        groups = list(map(ArrayGroup.of, buffers))
        with Stream(*JAX.gpu_context(context, results[-1])) as stream:
            operation.check_launch(plan, stream)
            operation.launch(plan, stream, scratch.address, lambda index, _size: groups[index])

    # XLA lends scratch memory as one more output, in rows so that no dimension passes int32.
    scratch = jax.ShapeDtypeStruct((plan.scratch_bytes // ALIGNMENT, ALIGNMENT), np.uint8)
    return call_back(run, [*shapes, scratch], aliases, *operands)[:-1]
