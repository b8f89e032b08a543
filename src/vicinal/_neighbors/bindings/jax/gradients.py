"""The derivatives of vectors and distances in JAX."""

import functools
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from ...._arrays.framework import Array
from ...._arrays.host import as_floats
from ...._arrays.jax import JAX
from ...operations.first_order import Variables
from ...operations.gradients import differentiable
from ...results.fields import MEASURES


def add_vector_derivatives(
    result: Any, variables: Variables, checked: bool, _selective_rebuild: bool
) -> None:
    cell = variables.cell
    if cell is not None and not JAX.owns(cell):
        cell = jax.numpy.array(as_floats("cell", cell))
    vars(result).update(_measures(checked, result, variables.positions, cell))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _measures(_checked: bool, result: Any, _positions: Array, _cell: Array) -> dict[str, Array]:
    """Costs nothing unless it is differentiated."""
    return {name: getattr(result, name) for name in MEASURES if getattr(result, name) is not None}


def _measures_jvp(checked: bool, primals: Any, tangents: Any) -> Any:
    input_tangents = tuple(
        zero_from_primal(primal) if type(tangent) is SymbolicZero else tangent
        for primal, tangent in zip(primals[1:], tangents[1:], strict=True)
    )
    return _measures(checked, *primals), _measure_tangents(checked, primals, input_tangents)


# Otherwise JAX would make zeros in the shape of each of the result's arrays.
_measures.defjvp(_measures_jvp, symbolic_zeros=True)


@functools.partial(jax.jit, static_argnums=0)
def _measure_tangents(checked: bool, primals: Any, tangents: Any) -> Any:
    """Jitted, or eager JAX would compile each operation anew for each new number of pairs."""

    def measures(positions: Array, cell: Array) -> dict[str, Array]:
        return differentiable(JAX, primals[0], positions, cell, checked)

    return jax.jvp(measures, primals[1:], tangents)[1]
