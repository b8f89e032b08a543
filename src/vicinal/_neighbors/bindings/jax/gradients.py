"""The derivatives of vectors and distances in JAX, from the two primitives of a result's pairs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ...._arrays.framework import Array
from ...._arrays.host import as_floats
from ...._arrays.jax import JAX
from ...operations.first_order import Variables
from ...operations.gradients import differentiable_distances
from ...results.fields import MEASURES
from ...results.pair_rows import pair_rows
from .vector_primitives import to_vectors


def add_vector_derivatives(result: Any, variables: Variables, _selective_rebuild: bool) -> None:
    cell = variables.cell
    if cell is not None and not JAX.owns(cell):
        cell = jnp.array(as_floats("cell", cell))
    vars(result).update(_measures(result, variables.positions, cell))


def pair_vectors(result: Any, positions: Array, cell: Array) -> Array:
    real = result._padding.dtype
    cells = jnp.zeros((0, 3, 3), real) if cell is None else jnp.reshape(cell, (-1, 3, 3))
    return to_vectors(pair_rows(result), jnp.asarray(positions, real), cells.astype(real))


@jax.custom_jvp
def _measures(result: Any, _positions: Array, _cell: Array) -> dict[str, Array]:
    """Costs nothing unless it is differentiated."""
    return {name: getattr(result, name) for name in MEASURES if getattr(result, name) is not None}


def _measures_jvp(primals: Any, tangents: Any) -> Any:
    measures, (_, position_tangent, cell_tangent) = _measures(*primals), tangents
    if type(position_tangent) is SymbolicZero:
        position_tangent = jnp.zeros(position_tangent.shape, primals[0]._padding.dtype)
    if type(cell_tangent) is SymbolicZero:
        cell_tangent = None
    vectors = measures.get("vectors")
    return measures, _measure_tangents(*primals, vectors, (position_tangent, cell_tangent))


# Otherwise JAX would make zeros in the shape of each of the result's arrays.
_measures.defjvp(_measures_jvp, symbolic_zeros=True)


@jax.jit
def _measure_tangents(
    result: Any, positions: Array, cell: Array, vectors: Array, tangents: Any
) -> dict[str, Array]:
    """Jitted, or eager JAX would compile each operation anew for each new number of pairs."""
    change = pair_vectors(result, *tangents)
    changes = {} if vectors is None else {"vectors": change}
    if result.distances is not None:
        vectors = pair_vectors(result, positions, cell) if vectors is None else vectors
        lengths = functools.partial(differentiable_distances, JAX, result.distances)
        changes["distances"] = jax.jvp(lengths, (vectors,), (change,))[1]
    return changes
