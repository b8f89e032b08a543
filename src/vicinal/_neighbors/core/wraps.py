"""The rules of an inclusive Verlet list, for the kernels of every device."""

import math
from typing import Any

from ..._runtime.numba.compiler import helper
from .geometry import Matrix, Vector, combine
from .verlet_criterion import matrix_at, vector_at

Integers = tuple[int, int, int]


@helper
def as_wraps(cells: Vector, basis_to_cell: Matrix) -> Integers:
    """Whole cells of the search basis, in the caller's cell vectors."""
    a, b, c = combine(cells, basis_to_cell)
    return int(a) << 32 >> 32, int(b) << 32 >> 32, int(c) << 32 >> 32


@helper
def is_nonzero(cells: Any, atom: int) -> bool:
    """For an atom's wraps or its jump."""
    return bool(cells[3 * atom] | cells[3 * atom + 1] | cells[3 * atom + 2])


@helper
def correct_shift(shifts: Any, slot: int, jumps: Any, atom: int, neighbor: int) -> None:
    """The pair keeps its vector. The pairs of one `(i, j)` all change alike, so stay in order."""
    for axis in range(3):
        shifts[3 * slot + axis] += jumps[3 * atom + axis] - jumps[3 * neighbor + axis]


@helper
def shift_at(shifts: Any, slot: int) -> Vector:
    a, b, c = vector_at(shifts, 3 * slot)
    return 1.0 * a, 1.0 * b, 1.0 * c


@helper
def _finite_or_zero(row: Vector) -> Vector:
    is_finite = abs(row[0]) < math.inf and abs(row[1]) < math.inf and abs(row[2]) < math.inf
    return row if is_finite else (0.0, 0.0, 0.0)


@helper
def finite_cell(cells: Any, system: int) -> Matrix:
    """The row of an open axis may hold anything. Its shifts are zero."""
    a, b, c = matrix_at(cells, 9 * system)
    return _finite_or_zero(a), _finite_or_zero(b), _finite_or_zero(c)
