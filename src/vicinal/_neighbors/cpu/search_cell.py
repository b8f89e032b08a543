"""Setting up a system's search cell: its basis, extent, images and error bounds.

Each step returns a fault, or `NO_FAULT`. The formulas are in `core/search_cell.py`.
"""

import math

from ..._runtime.numba.compiler import helper
from ..core import search_cell
from ..core.geometry import EMPTY_BOX, absolute, dot, extend_box, norm, project
from ..core.search_cell import (
    DEPENDENT_CELL,
    FARTHEST,
    NO_FAULT,
    NOT_FINITE,
    TOO_FAR,
    TOO_MANY_IMAGES,
)
from ..inputs.messages import CODE_BITS
from .access import position
from .records import CpuJob, SystemRecord

_NEARLY_ONE = 1.0 - 2.0**-50  # origin plus extent may round to just below the highest coordinate


@helper
def choose_basis(job: CpuJob, system: SystemRecord) -> int:
    """Set the unit and the search basis from `cell` and the periodic axes in `basis_to_cell`."""
    periodic, cell = system.periodic, system.cell
    system.basis_to_cell, system.reduced, directions = search_cell.choose_axes(
        system.basis_to_cell, cell, periodic
    )
    if not search_cell.is_independent(directions):
        return DEPENDENT_CELL
    size = math.inf  # the least of three atoms' norms, so that one outlier does not decide it
    for third in range(3):
        atom = system.begin + (system.end - system.begin) * third // 3
        size = min(size, norm(position(job, atom)))
    system.unit, system.inverse_cell, system.rotated_cell = search_cell.scale_search_cell(
        search_cell.basis_of(system.basis_to_cell, cell), directions, periodic, system.cutoff, size
    )
    return NO_FAULT


@helper
def measure_extents(job: CpuJob, system: SystemRecord) -> int:
    """Set what depends on the positions: each axis's extent, and the float64 error bound."""
    inverse_cell = system.inverse_cell
    periodic_components = search_cell.periodic_components(system.cell)
    low, high = EMPTY_BOX
    magnitude, finite = 0.0, True
    for atom in range(system.begin, system.end):
        point = position(job, atom)
        low, high = extend_box(low, high, project(point, inverse_cell))
        size = dot(absolute(point), periodic_components)
        magnitude = size if size > magnitude else magnitude
        finite &= size < math.inf
    if not finite:
        return NOT_FINITE
    for k in range(3):
        axis = system.axes[k]
        axis.per_unit = norm(inverse_cell[k]) * system.unit
        axis.origin = search_cell.clamp(low[k])
        axis.extent = search_cell.clamp(high[k]) - axis.origin
    scales = system.unit, inverse_cell, system.rotated_cell
    system.error_bound, system.largest_shift = search_cell.rounding_bounds(
        scales, system.basis_to_cell, system.cell, system.periodic, magnitude, (low, high)
    )
    system.magnitude = magnitude
    return NO_FAULT if system.largest_shift < math.inf else TOO_FAR


@helper
def bound_periodic_error(system: SystemRecord) -> None:
    """Set the error bound that the system would have if its atoms were at 0 on the open axes."""
    scales, origin = (system.unit, system.inverse_cell, system.rotated_cell), (0.0, 0.0, 0.0)
    system.periodic_error_bound, _ = search_cell.rounding_bounds(
        scales,
        system.basis_to_cell,
        system.cell,
        system.periodic,
        system.magnitude,
        (origin, origin),
    )


@helper
def count_images(system: SystemRecord) -> int:
    """Set how many periodic images can hold a neighbor, and the filter's error bound."""
    images, diameter, system.unwrapped = 1.0, 0.0, False
    for k in range(3):
        axis = system.axes[k]
        axis.images = 0
        if k < system.periodic:
            axis.images = search_cell.images_per_side(
                axis.per_unit, system.error_bound, axis.extent
            )
        if axis.images:
            system.unwrapped |= (axis.origin < 0.0) | (axis.origin + axis.extent > _NEARLY_ONE)
            axis.origin, axis.extent = 0.0, 1.0
        images *= 2 * axis.images + 1
        diameter += axis.extent * norm(system.rotated_cell[k])
    system.filter_error_bound = search_cell.filter_error_bound(diameter, system.error_bound)
    if not images < 2.0**CODE_BITS:
        return TOO_MANY_IMAGES
    system.image_count = int(images)
    system.image_bits = search_cell.bit_length(system.image_count - 1)
    if system.end - system.begin >= 1 << (CODE_BITS - system.image_bits):
        return TOO_MANY_IMAGES
    return NO_FAULT if system.largest_shift < 8.0 * FARTHEST else TOO_FAR
