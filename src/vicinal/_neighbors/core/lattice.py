"""Choosing the basis in which a system is searched.

A basis lists the periodic cell vectors first, in their order, and completes them with vectors
at right angles for the open axes.
"""

from ..._runtime.numba.compiler import floor, helper
from .geometry import Matrix, Vector, combine, cross, dot, norm, scaled

# Below this, the volume spanned by the cell's directions is rounding noise.
DEPENDENT_BELOW = 1e-14
# Every common primitive cell is squarer than this (fcc: 0.71), and is searched as it is given.
REDUCE_BELOW = 0.4
_MAX_REDUCTION_STEPS = 600


@helper
def periodic_axes_first(a: bool, b: bool, c: bool) -> Matrix:
    """The rows that pick the periodic vectors out of a cell, then zero rows."""
    zero = (0.0, 0.0, 0.0)
    rows = ((0.0, 0.0, 1.0) if c else zero, zero, zero)
    if b:
        rows = ((0.0, 1.0, 0.0), rows[0], zero)
    if a:
        rows = ((1.0, 0.0, 0.0), rows[0], rows[1])
    return rows


@helper
def direction(vector: Vector) -> Vector:
    return scaled(vector, 1.0 / norm(vector))


@helper
def complete_directions(vectors: Matrix, periodic: int) -> Matrix:
    """Unit vectors along the first `periodic` of `vectors`, then at right angles to them."""
    a = direction(vectors[0]) if periodic > 0 else (1.0, 0.0, 0.0)
    b = vectors[1]
    if periodic < 2:
        b = cross((0.0, 0.0, 1.0) if abs(a[2]) < 0.9 else (1.0, 0.0, 0.0), a)
    b = direction(b)
    return a, b, direction(vectors[2] if periodic == 3 else cross(a, b))


@helper
def volume(rows: Matrix) -> float:
    return dot(rows[0], cross(rows[1], rows[2]))


@helper
def reduce_basis(axes: Matrix, cell: Matrix) -> Matrix:
    """Integer rows that pick short, nearly orthogonal vectors of the lattice `axes @ cell`.

    Each step shortens one vector by the other two, their sum and their difference. Zero rows
    stay zero and keep their place. Stopping early would cost speed, never a pair.
    """
    a, b, c = axes
    idle_steps = 0
    for step in range(_MAX_REDUCTION_STEPS):
        if step % 3 == 0 and idle_steps >= 3:
            break
        idle_steps += 1
        for choice in range(4):
            other = combine(
                (0.0, 1.0 * (choice != 1), (choice > 0) - 2.0 * (choice == 3)), (a, b, c)
            )
            along = combine(other, cell)
            length = norm(along)
            overlap = dot(combine(a, cell), scaled(along, 1.0 / length)) / length
            if 0.501 < abs(overlap) < 2.0**52:
                a = combine((1.0, -floor(overlap + 0.5), 0.0), (a, other, c))
                idle_steps = 0
        a, b, c = b, c, a
    return a, b, c
