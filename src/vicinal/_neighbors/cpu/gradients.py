"""Backpropagation from a result's vectors and distances to the positions and the cell."""

from typing import Any

import numpy as np

from ..._arrays.detection import framework_or_numpy
from ..._runtime import pool
from ..._runtime.numba.compiler import helper, kernel
from ..._runtime.numba.native import Span
from ...errors import InputError
from ..core.geometry import Vector, displacement, distance, scaled
from ..results.lists import NeighborMatrix
from ..results.slots import row_systems


@helper
def _load(single: Span[np.float32], double: Span[np.float64], k: int) -> float:
    """An element of whichever span is not empty, or 0 if both are."""
    return single[k] if single.size else double[k] if double.size else 0.0


@helper
def _vector(values: Span[np.float64], k: int) -> Vector:
    return values[3 * k], values[3 * k + 1], values[3 * k + 2]


@helper
def _add(values: Span[np.float64], k: int, vector: Vector) -> None:
    values[3 * k] += vector[0]
    values[3 * k + 1] += vector[1]
    values[3 * k + 2] += vector[2]


@helper
def _plus_scaled(u: Vector, v: Vector, factor: float) -> Vector:
    return u[0] + v[0] * factor, u[1] + v[1] * factor, u[2] + v[2] * factor


@kernel
def _pull_back(
    positions: Span[np.float64],
    cells: Span[np.float64],
    row_atoms: Span[np.int32],
    row_cells: Span[np.int64],
    starts: Span[np.int64],
    counts: Span[np.int32],
    neighbors: Span[np.int32],
    shifts: Span[np.int32],
    vector_gradient32: Span[np.float32],
    vector_gradient64: Span[np.float64],
    distance_gradient32: Span[np.float32],
    distance_gradient64: Span[np.float64],
    position_gradient: Span[np.float64],
    cell_gradient: Span[np.float64],
) -> bool:
    """Add to the last two arrays, in the order of the pairs. False if an index is out of range."""
    zero, atoms = (0.0, 0.0, 0.0), positions.size // 3
    for row in range(counts.size):
        i, first, begin = row_atoms[row], 3 * row_cells[row], starts[row]
        if counts[row] <= 0:
            continue
        if not (0 <= i < atoms and 0 <= begin <= neighbors.size - counts[row]):
            return False
        origin = _vector(positions, i)
        cell = _vector(cells, first), _vector(cells, first + 1), _vector(cells, first + 2)
        row_sum, a_gradient, b_gradient, c_gradient = zero, zero, zero, zero
        for slot in range(begin, begin + counts[row]):
            j, k = neighbors[slot], 3 * slot
            if not 0 <= j < atoms:
                return False
            shift = float(shifts[k]), float(shifts[k + 1]), float(shifts[k + 2])
            gradient = (
                _load(vector_gradient32, vector_gradient64, k),
                _load(vector_gradient32, vector_gradient64, k + 1),
                _load(vector_gradient32, vector_gradient64, k + 2),
            )
            if distance_gradient32.size or distance_gradient64.size:
                vector = displacement(origin, _vector(positions, j), shift, cell)
                length = distance(vector)
                if length > 0.0:
                    gradient = _plus_scaled(
                        gradient,
                        vector,
                        _load(distance_gradient32, distance_gradient64, slot) / length,
                    )
            _add(position_gradient, j, gradient)
            row_sum = _plus_scaled(row_sum, gradient, 1.0)
            if shifts[k] | shifts[k + 1] | shifts[k + 2]:
                a_gradient = _plus_scaled(a_gradient, gradient, shift[0])
                b_gradient = _plus_scaled(b_gradient, gradient, shift[1])
                c_gradient = _plus_scaled(c_gradient, gradient, shift[2])
        _add(position_gradient, i, scaled(row_sum, -1.0))
        _add(cell_gradient, first, a_gradient)
        _add(cell_gradient, first + 1, b_gradient)
        _add(cell_gradient, first + 2, c_gradient)
    return True


def pull_back(
    result: Any,
    positions: np.ndarray,
    cell: np.ndarray | None,
    vector_gradient: Any,
    distance_gradient: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the positions and the cell, in float64.

    The given gradients have the shapes of `vectors` and `distances`, or are `None`.
    """
    rows = len(result.counts)
    cells = np.zeros((3, 3)) if cell is None else np.array(cell, np.float64, order="C")
    cells[~np.isfinite(cells)] = 0.0  # the row of an open axis may hold anything
    row_cells = np.zeros(rows, np.int64)
    if cells.ndim == 3 and len(cells) > 1:
        row_cells = row_systems(framework_or_numpy(row_cells), result).clip(0, len(cells) - 1)
    if isinstance(result, NeighborMatrix):
        neighbors, starts = result.indices, np.arange(rows) * result.indices.shape[1]
    else:
        neighbors, starts = result.j, result.ptr
    gradients = np.zeros(positions.shape), np.zeros(cells.shape)
    if not _pull_back.run(
        np.ascontiguousarray(positions, np.float64), cells, result.row_atoms, row_cells, starts,
        result.counts, neighbors, result.shifts, *_by_dtype(vector_gradient),
        *_by_dtype(distance_gradient), *gradients,
    ):  # fmt: skip
        raise InputError("the result's indices were changed before its gradient was taken")
    return gradients


def _by_dtype(gradient: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    if gradient is None:
        return None, None
    if not gradient.flags.c_contiguous:  # the gradient of a sum is one broadcast number
        dense = pool.empty(gradient.shape, gradient.dtype)
        dense[...], gradient = gradient, dense
    return (gradient, None) if gradient.itemsize == 4 else (None, gradient)
