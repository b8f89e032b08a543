"""Derivatives under MLX: those of vectors and distances, and an error for any other."""

from typing import Any

import mlx.core as mx

from ..._arrays.framework import Array
from ..._arrays.mlx import MLX
from ...errors import VicinalError
from ..operations.first_order import Variables
from ..operations.gradients import composed_vectors, differentiable_distances


def add_vector_derivatives(result: Any, variables: Variables, _selective_rebuild: bool) -> None:
    positions, cell = variables.positions, variables.cell
    cell = None if cell is None else MLX.asarray(cell, positions)
    vectors = composed_vectors(MLX, result, positions, cell)
    if result.vectors is not None:
        result._set("vectors", vectors)
    if result.distances is not None:
        result._set("distances", differentiable_distances(MLX, result.distances, vectors))


def may_use_forward_mode() -> bool:
    return False


def first_order(value: Array, _linear: Any, _data: Any, inputs: Any, _others: Any) -> Array:
    return undifferentiable(value, "the energy", [each for each in inputs if each is not None])


def undifferentiable(value: Array, name: str, arrays: Any) -> Array:
    def refuse(*_arguments: Any) -> Any:
        raise VicinalError(f"{name} of a pair function has no derivative in MLX; use its forces")

    passed: Any = mx.custom_function(lambda value, *_arrays: value)
    passed.vjp(refuse)
    passed.jvp(refuse)
    return passed(value, *arrays)
