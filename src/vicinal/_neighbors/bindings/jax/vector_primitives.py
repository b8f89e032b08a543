"""The map from positions and cells to vectors, and its transpose, as primitives of JAX.

Their operands are the values, then the arrays of `PairRows` that are there, which `present` names.
With no cells, that operand or output has the shape `(0, 3, 3)`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ...._arrays.framework import Array
from ...._arrays.jax import JAX, call_back, varying_with
from ...results.pair_rows import PairRows

_to_vectors = Primitive("vicinal_pair_vectors")
_transposed = Primitive("vicinal_pair_vectors_transposed")
_VALUE_COUNTS = {_to_vectors: 2, _transposed: 1}


def to_vectors(rows: PairRows, positions: Array, cells: Array) -> Array:
    present = {name: array for name, array in rows._asdict().items() if array is not None}
    sizes = {"atoms": positions.shape[0], "cells": cells.shape[0]}
    operands = [positions, cells, *present.values()]
    return _to_vectors.bind(*varying_with(operands, operands), present=tuple(present), **sizes)[0]


def _like(operand: Any, shape: tuple[int, ...]) -> Any:
    """An array type with the operand's dtype, which varies between the same devices."""
    whole = operand.sharding.update(spec=jax.sharding.PartitionSpec(*[None] * len(shape)))
    return operand.update(shape=shape, weak_type=False, sharding=whole)


def _output_shapes(
    primitive: Primitive, *operands: Any, atoms: int, cells: int, **_: Any
) -> list[Any]:
    first, slots = operands[0], operands[_VALUE_COUNTS[primitive]].shape
    if primitive is _to_vectors:
        return [_like(first, (*first.shape[:-2], *slots, 3))]
    frames = first.shape[: first.ndim - len(slots) - 1]
    tails = (atoms, 3), (cells, 3, 3)
    return [_like(first, (*frames, *tail)) for tail in tails]


def _staged(primitive: Primitive, *operands: Array, present: Any, atoms: int, cells: int) -> Any:
    count, is_transposed = _VALUE_COUNTS[primitive], primitive is _transposed
    outputs = _output_shapes(primitive, *map(jax.typeof, operands), atoms=atoms, cells=cells)
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in outputs]
    name = "write_transposed" if is_transposed else "write_vectors"

    def arguments(view: Any, inputs: Any, results: Any) -> list[Any]:
        # The cells are the second input of the map, and the second result of its transpose.
        cell_place = len(inputs) + 1 if is_transposed else 1
        given = enumerate((*inputs, *results))
        arrays = [view(array) if cells or k != cell_place else None for k, array in given]
        rows = dict(zip(present, arrays[count:], strict=False))
        return [PairRows(*map(rows.get, PairRows._fields)), *arrays[:count], *arrays[len(inputs) :]]

    def run_on_host(_context: Any, results: Any, *inputs: Any) -> None:
        from ...cpu import gradients

        getattr(gradients, name)(*arguments(np.asarray, inputs, results))

    def stage_on_gpu(*operands: Array) -> Any:
        from ...._runtime.cuda.driver import Stream
        from ...cuda import gradients

        def run(context: Any, results: Any, *inputs: Any) -> None:
            with Stream(*JAX.gpu_context(context, results[-1])) as stream:
                getattr(gradients, name)(stream, *arguments(JAX.gpu_buffer, inputs, results))

        words = gradients.scratch_words(atoms, cells, is_transposed)
        scratch = jax.ShapeDtypeStruct((words, 8), np.uint8)  # XLA lends it as one more output
        return call_back(run, [*shapes, scratch], {}, *operands)[:-1]

    on_host = functools.partial(call_back, run_on_host, shapes, {})
    if not JAX.has_gpu():
        return on_host(*operands)
    return JAX.by_platform(list(operands), on_host, stage_on_gpu)


@functools.partial(jax.jit, static_argnums=0, static_argnames=("present", "atoms", "cells"))
def _eager(primitive: Primitive, *operands: Array, **parameters: Any) -> Any:
    return _staged(primitive, *operands, **parameters)


def _jvp(primitive: Primitive, primals: Any, tangents: Any, **parameters: Any) -> Any:
    count = _VALUE_COUNTS[primitive]
    values = map(ad.instantiate_zeros, tangents[:count])
    outputs = primitive.bind(*primals, **parameters)
    return outputs, primitive.bind(*values, *primals[count:], **parameters)


def _transpose(primitive: Primitive, cotangents: Any, *operands: Any, **parameters: Any) -> Any:
    count, other = (
        _VALUE_COUNTS[primitive],
        _transposed if primitive is _to_vectors else _to_vectors,
    )
    if all(type(each) is ad.Zero for each in cotangents):
        return [None] * len(operands)
    found = other.bind(*map(ad.instantiate_zeros, cotangents), *operands[count:], **parameters)
    return [found[k] if ad.is_undefined_primal(a) else None for k, a in enumerate(operands)]


def _mapped(primitive: Primitive, operands: Any, axes: Any, **parameters: Any) -> Any:
    """If the pairs are shared, as in a Hessian, one call serves all frames."""
    count, given = _VALUE_COUNTS[primitive], list(zip(operands, axes, strict=True))
    mapped = {k: jnp.moveaxis(a, axis, 0) for k, (a, axis) in enumerate(given) if axis is not None}

    def bind(replaced: dict[int, Array]) -> Any:
        return primitive.bind(*[replaced.get(k, a) for k, a in enumerate(operands)], **parameters)

    if max(mapped) < count:
        size = len(mapped[max(mapped)])
        shared = {k: jnp.broadcast_to(a, (size, *a.shape)) for k, a in enumerate(operands[:count])}
        found = bind(shared | mapped)
    else:
        found = jax.lax.map(bind, mapped)
    return found, [0] * len(found)


for _primitive in _VALUE_COUNTS:
    _primitive.multiple_results = True
    _primitive.def_impl(functools.partial(_eager, _primitive))
    _primitive.def_abstract_eval(functools.partial(_output_shapes, _primitive))
    mlir.register_lowering(_primitive, mlir.lower_fun(functools.partial(_staged, _primitive)))
    ad.primitive_jvps[_primitive] = functools.partial(_jvp, _primitive)
    ad.primitive_transposes[_primitive] = functools.partial(_transpose, _primitive)
    batching.primitive_batchers[_primitive] = functools.partial(_mapped, _primitive)
