"""The definition of a pair, and the three-vector arithmetic that it rests on."""

import math

from ..._runtime.numba.compiler import helper, product

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]
EMPTY_BOX = ((math.inf, math.inf, math.inf), (-math.inf, -math.inf, -math.inf))


@helper
def dot(u: Vector, v: Vector) -> float:
    total: float = (product(u[0], v[0]) + product(u[1], v[1])) + product(u[2], v[2])
    return total


@helper
def cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@helper
def plus(u: Vector, v: Vector) -> Vector:
    return u[0] + v[0], u[1] + v[1], u[2] + v[2]


@helper
def minus(u: Vector, v: Vector) -> Vector:
    return u[0] - v[0], u[1] - v[1], u[2] - v[2]


@helper
def scaled(u: Vector, factor: float) -> Vector:
    return u[0] * factor, u[1] * factor, u[2] * factor


@helper
def absolute(u: Vector) -> Vector:
    return abs(u[0]), abs(u[1]), abs(u[2])


@helper
def extend_box(low: Vector, high: Vector, point: Vector) -> tuple[Vector, Vector]:
    """The corners of a bounding box after it takes in a point."""
    x, y, z = point
    return (
        (x if x < low[0] else low[0], y if y < low[1] else low[1], z if z < low[2] else low[2]),
        (
            x if x > high[0] else high[0],
            y if y > high[1] else high[1],
            z if z > high[2] else high[2],
        ),
    )


@helper
def combine(weights: Vector, rows: Matrix) -> Vector:
    """`weights @ rows`."""
    a, b, c = rows
    return (
        dot(weights, (a[0], b[0], c[0])),
        dot(weights, (a[1], b[1], c[1])),
        dot(weights, (a[2], b[2], c[2])),
    )


@helper
def project(u: Vector, rows: Matrix) -> Vector:
    """`rows @ u`."""
    return dot(u, rows[0]), dot(u, rows[1]), dot(u, rows[2])


@helper
def norm(u: Vector) -> float:
    """The length of a vector, with no overflow or underflow on the way."""
    square = dot(u, u)
    if 1e-280 < square < 1e280:
        return math.sqrt(square)
    factor = 2.0**600 if square < 1.0 else 2.0**-600
    u = scaled(u, factor)
    return math.sqrt(dot(u, u)) / factor


@helper
def displacement(origin: Vector, neighbor: Vector, shift: Vector, cell: Matrix) -> Vector:
    """The vector of a pair. The order of these operations decides ties, so it is fixed."""
    return plus(minus(neighbor, origin), combine(shift, cell))


@helper
def distance(vector: Vector) -> float:
    """A pair is listed if and only if this is below the cutoff."""
    return math.sqrt(dot(vector, vector))
