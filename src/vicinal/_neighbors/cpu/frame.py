"""A system's search frame: its basis, its extent, its images and its rounding errors."""

import math

from ..._runtime.compiler import helper
from .. import lattice
from ..geometry import (
    EMPTY_BOX,
    absolute,
    combine,
    cross,
    dot,
    extend_box,
    norm,
    project,
    scaled,
)
from .access import FARTHEST, bit_length, clamp, position
from .state import DEPENDENT_CELL, NOT_FINITE, SOUND, TOO_FAR, TOO_MANY_IMAGES, Job, System

# Outside the safe range the predicate's squares underflow or overflow, and only it can tell
# what is a pair. Beyond the last value nothing is.
SHORTEST_SAFE, LONGEST_SAFE, LONGEST_FINITE = 1e-150, 1e150, 1e155
CODE_BITS = 32
_FLOAT64_ERROR = 2.0**-47  # 64 roundings
_FLOAT32_ERROR = 2.0**-24
_NEARLY_ONE = 1.0 - 2.0**-50  # origin plus extent may round to just below the highest coordinate
_ONES = (1.0, 1.0, 1.0)


@helper
def searched_length(cutoff: float) -> float:
    """A length that no pair exceeds, but for rounding."""
    return min(max(cutoff, SHORTEST_SAFE), LONGEST_FINITE)


@helper
def exact_radius(system: System, cutoff: float) -> float:
    """In units, a length that no pair exceeds in the search's float64 coordinates."""
    return searched_length(cutoff) / system.unit + system.slack


@helper
def choose_basis(job: Job, system: System) -> int:
    """Set the unit and the search basis from `cell` and the periodic axes in `to_given`."""
    periodic, cell = system.periodic, system.cell
    system.reduced = False
    while True:
        rows = system.to_given
        basis = combine(rows[0], cell), combine(rows[1], cell), combine(rows[2], cell)
        a, b, c = lattice.complete_directions(basis, periodic)
        squareness = lattice.volume((a, b, c))
        if not abs(squareness) > lattice.DEPENDENT_BELOW:
            return DEPENDENT_CELL
        if abs(squareness) > lattice.REDUCE_BELOW or system.reduced:
            break
        system.to_given = lattice.reduce_basis(rows, cell)
        system.reduced = True
    lengths = norm(basis[0]), norm(basis[1]), norm(basis[2])

    # The unit grows where a system is so much larger than the cutoff that its coordinates would
    # overflow. The nearest of three atoms stands for its size, so that one stray atom does not.
    size = math.inf
    for third in range(3):
        atom = system.begin + (system.end - system.begin) * third // 3
        size = min(size, norm(position(job, atom)))
    size = min(size + dot(lengths, _ONES), 1e308)
    unit = system.unit = max(searched_length(job.cutoff), size * (16.0 / FARTHEST))
    length_a = lengths[0] if periodic > 0 else unit
    length_b = lengths[1] if periodic > 1 else unit
    length_c = lengths[2] if periodic > 2 else unit

    system.dual = (
        scaled(cross(b, c), 1.0 / squareness / length_a),
        scaled(cross(c, a), 1.0 / squareness / length_b),
        scaled(cross(a, b), 1.0 / squareness / length_c),
    )
    # With the third vector along z, bounding boxes fit the cell list's columns best.
    x = lattice.direction(cross(b, c))
    rotation = (x, cross(c, x), c)
    system.upright = (
        scaled(project(a, rotation), length_a / unit),
        scaled(project(b, rotation), length_b / unit),
        scaled(project(c, rotation), length_c / unit),
    )
    return SOUND


@helper
def measure_atoms(job: Job, system: System) -> int:
    """Set what depends on where the atoms are: extents and the float64 rounding error."""
    dual, cell = system.dual, system.cell
    cell = absolute(cell[0]), absolute(cell[1]), absolute(cell[2])
    # A component that no periodic vector has cannot round into a periodic coordinate.
    x, y, z = combine(_ONES, cell)
    touched = 1.0 * (x > 0.0), 1.0 * (y > 0.0), 1.0 * (z > 0.0)
    low, high = EMPTY_BOX
    magnitude, finite = 0.0, True
    for atom in range(system.begin, system.end):
        point = position(job, atom)
        low, high = extend_box(low, high, project(point, dual))
        size = dot(absolute(point), touched)
        magnitude = size if size > magnitude else magnitude
        finite &= size < math.inf
    if not finite:
        return NOT_FINITE

    system.largest_shift = 0.0
    # In units: the longest sum of cell vectors that any step forms, and the open coordinates.
    longest_sum, coordinates, skew = 0.0, 1.0, 0.0
    for k in range(3):
        axis, steepness = system.axes[k], norm(dual[k])
        axis.per_unit = steepness * system.unit
        axis.origin = clamp(low[k])
        axis.extent = clamp(high[k]) - axis.origin
        skew += axis.per_unit * norm(system.upright[k])
        if k < system.periodic:
            if magnitude * steepness > FARTHEST:
                return TOO_FAR
            farthest = 2.0 * magnitude * steepness + axis.per_unit + 2.0
            cells = scaled(absolute(system.to_given[k]), farthest)
            system.largest_shift += dot(cells, _ONES)
            longest_sum += norm(combine(cells, cell)) / system.unit
        else:
            coordinates += abs(axis.origin) + axis.extent
    system.slack = _FLOAT64_ERROR * (skew * longest_sum + coordinates)
    return SOUND


@helper
def count_images(system: System) -> int:
    """Set which periodic images can hold a neighbor, and the filter's rounding error."""
    images, diameter, system.unwrapped = 1.0, 0.0, False
    for k in range(3):
        axis = system.axes[k]
        cells, axis.images = axis.per_unit * (1.0 + system.slack), 0
        # No pair crosses a vacuum that is wider than the cutoff, so its axis is as good as open.
        if k < system.periodic and not axis.extent + cells < 0.999:
            axis.images = math.ceil(cells if cells < FARTHEST else FARTHEST)
            system.unwrapped |= (axis.origin < 0.0) | (axis.origin + axis.extent > _NEARLY_ONE)
            axis.origin, axis.extent = 0.0, 1.0
        images *= 2 * axis.images + 1
        diameter += axis.extent * norm(system.upright[k])
    system.filter_slack = _FLOAT32_ERROR * (4.0 * diameter + 16.0 * (1.0 + system.slack))
    if not images < 2.0**CODE_BITS:
        return TOO_MANY_IMAGES
    system.image_count = int(images)
    system.image_bits = bit_length(system.image_count - 1)
    if system.end - system.begin >= 1 << (CODE_BITS - system.image_bits):
        return TOO_MANY_IMAGES
    return SOUND if system.largest_shift < 8.0 * FARTHEST else TOO_FAR
