"""The derivatives of energies in JAX: a first one, and an error for any other."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ...._arrays.framework import Array
from ...._arrays.jax import JAX
from ...operations.first_order import SECOND_ORDER, no_derivative
from .gradients import pair_vectors

# A scalar that is linear in its operands. JAX drops it where nothing uses it; any use raises.
_missing_derivative = Primitive("vicinal_missing_derivative")


def _refuse(*_operands: Any, name: str, dtype: Any) -> Any:
    raise no_derivative(name)


def _transposed(cotangent: Any, *operands: Any, name: str, dtype: Any) -> list[None]:
    if type(cotangent) is not ad.Zero:
        raise no_derivative(name)
    return [None] * len(operands)


def _mapped(operands: Any, _axes: Any, **parameters: Any) -> tuple[Array, None]:
    return _missing_derivative.bind(*operands, **parameters), None


_missing_derivative.def_impl(_refuse)
_missing_derivative.def_abstract_eval(lambda *_, name, dtype: jax.core.ShapedArray((), dtype))
mlir.register_lowering(_missing_derivative, _refuse)
ad.deflinear2(_missing_derivative, _transposed)
batching.primitive_batchers[_missing_derivative] = _mapped


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _zero(_name: str, dtype: Any, _arrays: Any) -> Array:
    return jnp.zeros((), dtype)


def _zero_jvp(name: str, dtype: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    varied = [each for each in tangents[0] if type(each) is not SymbolicZero]
    return _zero(name, dtype, *primals), _missing_derivative.bind(*varied, name=name, dtype=dtype)


_zero.defjvp(_zero_jvp, symbolic_zeros=True)


def may_use_forward_mode() -> bool:
    return True


def undifferentiable(value: Array, name: str, arrays: tuple[Array, ...]) -> Array:
    return value + _zero(name, value.dtype, arrays)


def first_order(value: Array, linear: Any, data: Any, inputs: Any, others: Any) -> Array:
    return _first_order(linear, value, data, inputs, others)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _first_order(_linear: Any, value: Array, _data: Any, _inputs: Any, _others: Any) -> Array:
    return value


@_first_order.defjvp
def _first_order_jvp(linear: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, data, inputs, others = primals
    change = functools.partial(linear, JAX, pair_vectors, data)
    _, tangent = jax.jvp(change, JAX.stop_gradient(inputs), tangents[2])
    arrays = tuple(jax.tree.leaves((inputs, others)))
    one = undifferentiable(jnp.ones((), value.dtype), SECOND_ORDER, arrays)
    return _first_order(linear, *primals), tangent * one
