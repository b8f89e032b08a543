"""Setting a system's search frame: its basis, its extent, its images and its rounding errors."""

import math

from ..._runtime.compiler import helper
from .. import frame
from ..frame import DEPENDENT_CELL, FARTHEST, NOT_FINITE, SOUND, TOO_FAR, TOO_MANY_IMAGES
from ..geometry import EMPTY_BOX, absolute, dot, extend_box, norm, project
from ..refusals import CODE_BITS
from .access import position
from .state import Job, System

_NEARLY_ONE = 1.0 - 2.0**-50  # origin plus extent may round to just below the highest coordinate


@helper
def exact_radius(system: System, cutoff: float) -> float:
    return frame.outer_radius(cutoff, system.unit, system.slack)


@helper
def choose_basis(job: Job, system: System) -> int:
    """Set the unit and the search basis from `cell` and the periodic axes in `to_given`."""
    periodic, cell = system.periodic, system.cell
    system.to_given, system.reduced, directions = frame.choose_axes(system.to_given, cell, periodic)
    if not frame.is_independent(directions):
        return DEPENDENT_CELL
    size = math.inf  # the nearest of three atoms stands for all, so that one stray atom does not
    for third in range(3):
        atom = system.begin + (system.end - system.begin) * third // 3
        size = min(size, norm(position(job, atom)))
    system.unit, system.dual, system.upright = frame.scale_frame(
        frame.basis_of(system.to_given, cell), directions, periodic, job.cutoff, size
    )
    return SOUND


@helper
def measure_atoms(job: Job, system: System) -> int:
    """Set what depends on where the atoms are: extents and the float64 rounding error."""
    dual, touched = system.dual, frame.touched_components(system.cell)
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
    for k in range(3):
        axis = system.axes[k]
        axis.per_unit = norm(dual[k]) * system.unit
        axis.origin = frame.clamp(low[k])
        axis.extent = frame.clamp(high[k]) - axis.origin
    scales = system.unit, dual, system.upright
    system.slack, system.largest_shift = frame.rounding_bounds(
        scales, system.to_given, system.cell, system.periodic, magnitude, (low, high)
    )
    return SOUND if system.largest_shift < math.inf else TOO_FAR


@helper
def count_images(system: System) -> int:
    """Set which periodic images can hold a neighbor, and the filter's rounding error."""
    images, diameter, system.unwrapped = 1.0, 0.0, False
    for k in range(3):
        axis = system.axes[k]
        axis.images = 0
        if k < system.periodic:
            axis.images = frame.images_per_side(axis.per_unit, system.slack, axis.extent)
        if axis.images:
            system.unwrapped |= (axis.origin < 0.0) | (axis.origin + axis.extent > _NEARLY_ONE)
            axis.origin, axis.extent = 0.0, 1.0
        images *= 2 * axis.images + 1
        diameter += axis.extent * norm(system.upright[k])
    system.filter_slack = frame.filter_slack(diameter, system.slack)
    if not images < 2.0**CODE_BITS:
        return TOO_MANY_IMAGES
    system.image_count = int(images)
    system.image_bits = frame.bit_length(system.image_count - 1)
    if system.end - system.begin >= 1 << (CODE_BITS - system.image_bits):
        return TOO_MANY_IMAGES
    return SOUND if system.largest_shift < 8.0 * FARTHEST else TOO_FAR
