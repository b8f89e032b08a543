"""A system's search frame, for every device: its basis, its images and its rounding errors.

Lengths named radius or slack are in units of the frame's `unit`.
"""

import math

from .._runtime.compiler import floor, helper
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
SOUND, NOT_FINITE, DEPENDENT_CELL, TOO_FAR, TOO_MANY_IMAGES = range(5)

# Outside the safe range the predicate's squares underflow or overflow, and only it can tell
# what is a pair. Beyond the last value nothing is.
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
def outer_radius(cutoff: float, unit: float, slack: float) -> float:
    """No pair is longer than this in the search's float64 coordinates."""
    return searched_length(cutoff) / unit + slack


@helper
def inner_radius(cutoff: float, unit: float, slack: float) -> float:
    """All that is shorter than this is a pair. It may be negative."""
    return min(cutoff, LONGEST_SAFE) / unit - slack


@helper
def basis_of(to_given: Matrix, cell: Matrix) -> Matrix:
    return combine(to_given[0], cell), combine(to_given[1], cell), combine(to_given[2], cell)


@helper
def choose_axes(to_given: Matrix, cell: Matrix, periodic: int) -> tuple[Matrix, bool, Matrix]:
    """From the rows that pick the periodic vectors: the rows that give the search basis, whether
    those differ, and the basis's directions, whose volume `is_independent` must accept."""
    reduced = False
    while True:
        directions = complete_directions(basis_of(to_given, cell), periodic)
        if reduced or not DEPENDENT_BELOW < abs(volume(directions)) <= REDUCE_BELOW:
            return to_given, reduced, directions
        to_given, reduced = reduce_basis(to_given, cell), True


@helper
def is_independent(directions: Matrix) -> bool:
    return abs(volume(directions)) > DEPENDENT_BELOW


@helper
def scale_frame(
    basis: Matrix, directions: Matrix, periodic: int, cutoff: float, size: float
) -> tuple[float, Matrix, Matrix]:
    """The unit, the matrix to fractional coordinates, and the one from those to the filter's.

    The unit grows beyond the cutoff where a system lies so far out, at about `size`, that its
    coordinates would overflow.
    """
    a, b, c = directions
    squareness = volume(directions)
    lengths = norm(basis[0]), norm(basis[1]), norm(basis[2])
    unit = max(searched_length(cutoff), min(size + dot(lengths, _ONES), 1e308) * (16.0 / FARTHEST))
    length_a = lengths[0] if periodic > 0 else unit
    length_b = lengths[1] if periodic > 1 else unit
    length_c = lengths[2] if periodic > 2 else unit
    dual = (
        scaled(cross(b, c), 1.0 / squareness / length_a),
        scaled(cross(c, a), 1.0 / squareness / length_b),
        scaled(cross(a, b), 1.0 / squareness / length_c),
    )
    # With the third vector along z, bounding boxes fit the cell list's columns best.
    x = direction(cross(b, c))
    rotation = (x, cross(c, x), c)
    upright = (
        scaled(project(a, rotation), length_a / unit),
        scaled(project(b, rotation), length_b / unit),
        scaled(project(c, rotation), length_c / unit),
    )
    return unit, dual, upright


@helper
def touched_components(cell: Matrix) -> Vector:
    """Zero for a component that no periodic vector has: it cannot round into their coordinates."""
    x, y, z = combine(_ONES, (absolute(cell[0]), absolute(cell[1]), absolute(cell[2])))
    return 1.0 * (x > 0.0), 1.0 * (y > 0.0), 1.0 * (z > 0.0)


@helper
def clamp(fraction: float) -> float:
    fraction = fraction if fraction > -FARTHEST else -FARTHEST
    return fraction if fraction < FARTHEST else FARTHEST


@helper
def rounding_bounds(
    frame: tuple[float, Matrix, Matrix],
    to_given: Matrix,
    cell: Matrix,
    periodic: int,
    magnitude: float,
    box: tuple[Vector, Vector],
) -> tuple[float, float]:
    """Bounds on the error of all float64 steps, and on the shifts: infinite if they are too far.

    `magnitude` bounds the sum of an atom's touched components, and `box` its fractions.
    """
    unit, dual, upright = frame
    cell = absolute(cell[0]), absolute(cell[1]), absolute(cell[2])
    # In units: the longest sum of cell vectors that any step forms, and the open coordinates.
    longest_sum, coordinates, skew, largest_shift = 0.0, 1.0, 0.0, 0.0
    for k in range(3):
        steepness = norm(dual[k])
        skew += steepness * unit * norm(upright[k])
        if k < periodic:
            if not magnitude * steepness <= FARTHEST:
                return 0.0, math.inf
            farthest = 2.0 * magnitude * steepness + steepness * unit + 2.0
            cells = scaled(absolute(to_given[k]), farthest)
            largest_shift += dot(cells, _ONES)
            longest_sum += norm(combine(cells, cell)) / unit
        else:
            origin = clamp(box[0][k])
            coordinates += abs(origin) + (clamp(box[1][k]) - origin)
    return _FLOAT64_ERROR * (skew * longest_sum + coordinates), min(largest_shift, 1e300)


@helper
def images_per_side(per_unit: float, slack: float, extent: float) -> int:
    """Of a periodic axis. No pair crosses a vacuum that is wider than the cutoff: it gets none."""
    cells = per_unit * (1.0 + slack)
    if extent + cells < 0.999:
        return 0
    return int(-floor(-cells if cells < FARTHEST else -FARTHEST))


@helper
def filter_slack(diameter: float, slack: float) -> float:
    """Bounds the rounding of the float32 filter, whose coordinates span `diameter`."""
    return _FLOAT32_ERROR * (4.0 * diameter + 16.0 * (1.0 + slack))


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
