"""From the slopes of a result's vectors and distances to those of its positions and cell."""

from typing import Any

import numpy as np

from ..._arrays.framework import framework_or_numpy
from ..._runtime import memory
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span
from ...errors import InputError
from ..geometry import Vector, displacement, distance, scaled
from ..results import NeighborMatrix
from ..slots import row_systems


@helper
def _either(single: Span[np.float32], double: Span[np.float64], k: int) -> float:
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
def _plus(u: Vector, v: Vector, factor: float) -> Vector:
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
    by_vector32: Span[np.float32],
    by_vector64: Span[np.float64],
    by_distance32: Span[np.float32],
    by_distance64: Span[np.float64],
    by_position: Span[np.float64],
    by_cell: Span[np.float64],
) -> bool:
    """Adds to the last two, in the order of the pairs. False if an index is out of range."""
    zero, atoms = (0.0, 0.0, 0.0), positions.size // 3
    for row in range(counts.size):
        i, first, begin = row_atoms[row], 3 * row_cells[row], starts[row]
        if counts[row] <= 0:
            continue
        if not (0 <= i < atoms and 0 <= begin <= neighbors.size - counts[row]):
            return False
        origin = _vector(positions, i)
        cell = _vector(cells, first), _vector(cells, first + 1), _vector(cells, first + 2)
        own, by_a, by_b, by_c = zero, zero, zero, zero
        for slot in range(begin, begin + counts[row]):
            j, k = neighbors[slot], 3 * slot
            if not 0 <= j < atoms:
                return False
            shift = float(shifts[k]), float(shifts[k + 1]), float(shifts[k + 2])
            slope = (
                _either(by_vector32, by_vector64, k),
                _either(by_vector32, by_vector64, k + 1),
                _either(by_vector32, by_vector64, k + 2),
            )
            if by_distance32.size or by_distance64.size:
                vector = displacement(origin, _vector(positions, j), shift, cell)
                length = distance(vector)
                if length > 0.0:
                    slope = _plus(
                        slope, vector, _either(by_distance32, by_distance64, slot) / length
                    )
            _add(by_position, j, slope)
            own = _plus(own, slope, 1.0)
            if shifts[k] | shifts[k + 1] | shifts[k + 2]:
                by_a, by_b = _plus(by_a, slope, shift[0]), _plus(by_b, slope, shift[1])
                by_c = _plus(by_c, slope, shift[2])
        _add(by_position, i, scaled(own, -1.0))
        _add(by_cell, first, by_a)
        _add(by_cell, first + 1, by_b)
        _add(by_cell, first + 2, by_c)
    return True


def pull_back(
    result: Any, positions: np.ndarray, cell: np.ndarray | None, by_vector: Any, by_distance: Any
) -> tuple[np.ndarray, np.ndarray]:
    """In float64. The slopes have the shapes of `vectors` and `distances`, or are `None`."""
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
        result.counts, neighbors, result.shifts, *_by_dtype(by_vector), *_by_dtype(by_distance),
        *gradients,
    ):  # fmt: skip
        raise InputError("the result's indices were changed before its gradient was taken")
    return gradients


def _by_dtype(slopes: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    if slopes is None:
        return None, None
    if not slopes.flags.c_contiguous:  # the slope of a sum is one number, broadcast
        dense = memory.empty(slopes.shape, slopes.dtype)
        dense[...], slopes = slopes, dense
    return (slopes, None) if slopes.itemsize == 4 else (None, slopes)
