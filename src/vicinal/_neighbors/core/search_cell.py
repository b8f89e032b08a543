"""The cell in which a system is searched, on every device: its basis, images and rounding errors.

A radius or an error bound is measured in the search cell's `unit`, which is normally the cutoff.
"""

import math

from ..._runtime.numba.compiler import floor, helper
from .geometry import Matrix, Vector, absolute, combine, cross, dot, norm, project, scaled
from .lattice import (
    DEPENDENT_BELOW,
    REDUCE_BELOW,
    complete_directions,
    direction,
    reduce_basis,
    volume,
)

# What can be wrong with a system.
NO_FAULT, NOT_FINITE, DEPENDENT_CELL, TOO_FAR, TOO_MANY_IMAGES = range(5)

# Outside the safe range, the squares in `geometry.distance` underflow or overflow, so that function
# must test every candidate itself. Beyond the last value, no distance is finite.
SHORTEST_SAFE, LONGEST_SAFE, LONGEST_FINITE = 1e-150, 1e150, 1e155
# Coordinates on open axes are clamped here. That only brings points closer, so no pair is lost.
FARTHEST = 2.0**40
LARGEST_SHIFT = 2**31 - 1
_FLOAT64_ERROR = 2.0**-47  # 64 roundings
_FLOAT32_ERROR = 2.0**-24
_ONES = (1.0, 1.0, 1.0)


@helper
def searched_length(cutoff: float) -> float:
    """A length that no pair exceeds, but for rounding."""
    return min(max(cutoff, SHORTEST_SAFE), LONGEST_FINITE)


@helper
def outer_radius(cutoff: float, unit: float, error_bound: float) -> float:
    """No pair is longer than this in the search's float64 coordinates."""
    return searched_length(cutoff) / unit + error_bound


@helper
def inner_radius(cutoff: float, unit: float, error_bound: float) -> float:
    """All that is shorter than this is a pair. It may be negative."""
    return min(cutoff, LONGEST_SAFE) / unit - error_bound


@helper
def basis_of(basis_to_cell: Matrix, cell: Matrix) -> Matrix:
    return (
        combine(basis_to_cell[0], cell),
        combine(basis_to_cell[1], cell),
        combine(basis_to_cell[2], cell),
    )


@helper
def choose_axes(basis_to_cell: Matrix, cell: Matrix, periodic: int) -> tuple[Matrix, bool, Matrix]:
    """Choose the search basis, starting from the rows that pick the cell's periodic vectors.

    Returns the integer rows that give the basis, whether a skewed cell was reduced, and the
    directions of the basis. The caller must test those with `is_independent`.
    """
    reduced = False
    while True:
        directions = complete_directions(basis_of(basis_to_cell, cell), periodic)
        if reduced or not DEPENDENT_BELOW < abs(volume(directions)) <= REDUCE_BELOW:
            return basis_to_cell, reduced, directions
        basis_to_cell, reduced = reduce_basis(basis_to_cell, cell), True


@helper
def is_independent(directions: Matrix) -> bool:
    return abs(volume(directions)) > DEPENDENT_BELOW


@helper
def scale_search_cell(
    basis: Matrix, directions: Matrix, periodic: int, cutoff: float, size: float
) -> tuple[float, Matrix, Matrix]:
    """The unit of length, the inverse cell, and the rotated cell.

    The inverse cell turns a position into fractional coordinates. The rotated cell turns those
    into the coordinates that the float32 filter reads.

    The unit grows beyond the cutoff where a system lies so far out, at about `size`, that its
    coordinates would overflow.
    """
    a, b, c = directions
    unit_volume = volume(directions)
    lengths = norm(basis[0]), norm(basis[1]), norm(basis[2])
    unit = max(searched_length(cutoff), min(size + dot(lengths, _ONES), 1e308) * (16.0 / FARTHEST))
    length_a = lengths[0] if periodic > 0 else unit
    length_b = lengths[1] if periodic > 1 else unit
    length_c = lengths[2] if periodic > 2 else unit
    inverse_cell = (
        scaled(cross(b, c), 1.0 / unit_volume / length_a),
        scaled(cross(c, a), 1.0 / unit_volume / length_b),
        scaled(cross(a, b), 1.0 / unit_volume / length_c),
    )
    # With the third vector along z, bounding boxes fit the cell list's columns best.
    x = direction(cross(b, c))
    rotation = (x, cross(c, x), c)
    rotated_cell = (
        scaled(project(a, rotation), length_a / unit),
        scaled(project(b, rotation), length_b / unit),
        scaled(project(c, rotation), length_c / unit),
    )
    return unit, inverse_cell, rotated_cell


@helper
def periodic_components(cell: Matrix) -> Vector:
    """1 for each Cartesian axis on which a periodic vector is not zero. Wrapping rounds those."""
    x, y, z = combine(_ONES, (absolute(cell[0]), absolute(cell[1]), absolute(cell[2])))
    return 1.0 * (x > 0.0), 1.0 * (y > 0.0), 1.0 * (z > 0.0)


@helper
def clamp(fraction: float) -> float:
    fraction = fraction if fraction > -FARTHEST else -FARTHEST
    return fraction if fraction < FARTHEST else FARTHEST


@helper
def rounding_bounds(
    search_cell: tuple[float, Matrix, Matrix],
    basis_to_cell: Matrix,
    cell: Matrix,
    periodic: int,
    magnitude: float,
    box: tuple[Vector, Vector],
) -> tuple[float, float]:
    """Bounds on the error of all float64 steps, and on the shifts: infinite if they are too far.

    `magnitude` bounds the sum of an atom's `periodic_components`, and `box` its fractional
    coordinates.
    """
    unit, inverse_cell, rotated_cell = search_cell
    cell = absolute(cell[0]), absolute(cell[1]), absolute(cell[2])
    # In units: the longest sum of cell vectors that any step forms, and the open coordinates.
    longest_sum, coordinates, skew, largest_shift = 0.0, 1.0, 0.0, 0.0
    for k in range(3):
        inverse_height = norm(inverse_cell[k])
        skew += inverse_height * unit * norm(rotated_cell[k])
        if k < periodic:
            if not magnitude * inverse_height <= FARTHEST:
                return 0.0, math.inf
            farthest = 2.0 * magnitude * inverse_height + inverse_height * unit + 2.0
            cells = scaled(absolute(basis_to_cell[k]), farthest)
            largest_shift += dot(cells, _ONES)
            longest_sum += norm(combine(cells, cell)) / unit
        else:
            origin = clamp(box[0][k])
            coordinates += abs(origin) + (clamp(box[1][k]) - origin)
    return _FLOAT64_ERROR * (skew * longest_sum + coordinates), min(largest_shift, 1e300)


@helper
def images_per_side(per_unit: float, error_bound: float, extent: float) -> int:
    """For a periodic axis. One with a vacuum that is wider than the cutoff needs no images."""
    cells = per_unit * (1.0 + error_bound)
    if extent + cells < 0.999:
        return 0
    return int(-floor(-cells if cells < FARTHEST else -FARTHEST))


@helper
def filter_error_bound(diameter: float, error_bound: float) -> float:
    """Bounds the rounding of the float32 filter, whose coordinates span `diameter`."""
    return _FLOAT32_ERROR * (4.0 * diameter + 16.0 * (1.0 + error_bound))


@helper
def wrap(fraction: float, images: int, origin: float) -> tuple[float, float]:
    """The whole cells between a coordinate and the home cell, and its place within that."""
    if images:
        return floor(fraction), fraction - floor(fraction)
    return 0.0, clamp(fraction) - origin


@helper
def bit_length(value: int) -> int:
    length = 0
    while value >> length:
        length += 1
    return length
