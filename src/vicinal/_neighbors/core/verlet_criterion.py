"""When a Verlet list must be rebuilt, for the kernels of every device.

The change of the cell is a linear map `F`. An atom's drift `u` is its displacement from where `F`
takes its reference position, leaving out whole cells. A pair's vector becomes
`D @ F + u[j] - u[i]`. A pair that was no candidate had `|D| >= cutoff + skin`, so it stays beyond
the cutoff while

    shrinkage(F) * (cutoff + skin) - 2 * max|u| >= cutoff.

Lengths are in units of `cutoff + skin`.
"""

import math
from typing import Any

from ..._runtime.numba.compiler import floor, helper
from .geometry import Matrix, Vector, absolute, combine, dot, minus, norm, plus, project, scaled
from .lattice import complete_directions
from .search_cell import LONGEST_SAFE, basis_of, filter_error_bound, scale_search_cell
from .verlet_state import (
    BASIS,
    BASIS_TO_CELL,
    CLUSTER_BITS,
    DIAMETER,
    ENTRY_FORMAT,
    ERROR_BOUND,
    IMAGES,
    INVERSE_CELL,
    SEARCH_CELL_SIZE,
    SKIN,
    UNIT,
)

# Where `check_cell` stores each part of a system's motion. The weight of an axis measures how much
# rounding error it adds when an atom is wrapped by one cell.
NEW_BASIS, NEW_INVERSE_CELL, DEFORMATION, OFFSETS, WEIGHTS, CENTRE = 0, 9, 18, 27, 36, 39
SCALE, ALLOWED_SQUARE, MAX_WEIGHT, NEW_ERROR_BOUND, NEW_FILTER_ERROR_BOUND = range(42, 47)
MOTION_SIZE = 47
# The status of a system's candidates, from best to worst. The middle one is for a system so large
# or so far from the origin that its rounding errors have no useful bound.
VALID, VALID_IF_UNMOVED, NEEDS_REBUILD = range(3)

_MAX_STRETCH = 2.0
_MAX_ERROR_BOUND, _MAX_DIAMETER, _MAX_WEIGHT = 2.0**-10, 2.0**20, 2.0**24
_WRAPPING_ERROR = 2.0**-22  # of a sum of cell vectors whose weight is below _MAX_WEIGHT
CellMotion = tuple[Matrix, Vector, float, float]
_ZERO, _ONES = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


@helper
def vector_at(values: Any, k: int) -> Vector:
    return values[k], values[k + 1], values[k + 2]


@helper
def matrix_at(values: Any, k: int) -> Matrix:
    return vector_at(values, k), vector_at(values, k + 3), vector_at(values, k + 6)


@helper
def put_vector(values: Any, k: int, vector: Vector) -> None:
    values[k], values[k + 1], values[k + 2] = vector


@helper
def _put_matrix(values: Any, k: int, rows: Matrix) -> None:
    for row in range(3):
        put_vector(values, k + 3 * row, rows[row])


@helper
def _periodic_inverse(basis: Matrix, periodic: int) -> Matrix:
    _, inverse_cell, _ = scale_search_cell(
        basis, complete_directions(basis, periodic), periodic, 1.0, 0.0
    )
    return (
        inverse_cell[0] if periodic > 0 else _ZERO,
        inverse_cell[1] if periodic > 1 else _ZERO,
        inverse_cell[2] if periodic > 2 else _ZERO,
    )


@helper
def store_lattice(
    search_cells: Any,
    system: int,
    cell: Matrix,
    periodic: int,
    basis_to_cell: Matrix,
    images: Vector,
) -> None:
    k, basis = SEARCH_CELL_SIZE * system, basis_of(basis_to_cell, cell)
    _put_matrix(search_cells, k + BASIS_TO_CELL, basis_to_cell)
    _put_matrix(search_cells, k + BASIS, basis)
    _put_matrix(search_cells, k + INVERSE_CELL, _periodic_inverse(basis, periodic))
    put_vector(search_cells, k + IMAGES, images)


@helper
def store_scales(
    search_cells: Any,
    system: int,
    scales: Vector,
    radius: float,
    skin: float,
    entry_format: tuple[int, int],
) -> None:
    """`scales` is UNIT, ERROR_BOUND and DIAMETER. The last is CLUSTER_BITS and ENTRY_FORMAT."""
    k, (unit, error_bound, diameter) = SEARCH_CELL_SIZE * system, scales
    bounded = (
        unit == radius < LONGEST_SAFE
        and error_bound < _MAX_ERROR_BOUND
        and diameter < _MAX_DIAMETER
    )
    search_cells[k + UNIT], search_cells[k + SKIN] = unit, skin / radius
    search_cells[k + ERROR_BOUND], search_cells[k + DIAMETER] = (
        error_bound if bounded else math.inf,
        diameter,
    )
    search_cells[k + CLUSTER_BITS], search_cells[k + ENTRY_FORMAT] = entry_format


@helper
def reference_position(basis: Matrix, point: Vector, cells: Vector) -> Vector:
    return minus(point, combine(cells, basis))


@helper
def _deformation(search_cells: Any, k: int, basis: Matrix) -> Matrix:
    """It takes the old periodic vectors to the new ones, and leaves their normals alone."""
    old, (a, b, c) = matrix_at(search_cells, k + BASIS), matrix_at(search_cells, k + INVERSE_CELL)
    change = minus(basis[0], old[0]), minus(basis[1], old[1]), minus(basis[2], old[2])
    return (
        plus((1.0, 0.0, 0.0), combine((a[0], b[0], c[0]), change)),
        plus((0.0, 1.0, 0.0), combine((a[1], b[1], c[1]), change)),
        plus((0.0, 0.0, 1.0), combine((a[2], b[2], c[2]), change)),
    )


@helper
def _stretches(deformation: Matrix) -> tuple[float, float]:
    """Gershgorin's bounds on how a length can change. A NaN gives bounds that allow nothing."""
    least, most = 1.0, 1.0
    for k in range(3):
        products = absolute(project(deformation[k], deformation))
        total = dot(products, _ONES)
        least = min(least, 2.0 * products[k] - total) if total < math.inf else 0.0
        most = max(most, total)
    return math.sqrt(max(least, 0.0)), math.sqrt(most)


@helper
def check_cell(
    search_cells: Any,
    motions: Any,
    system: int,
    cell: Matrix,
    periodic: int,
    first_reference: Vector,
) -> int:
    """Store a system's motion, and return the status that its new cell alone gives it."""
    k, m = SEARCH_CELL_SIZE * system, MOTION_SIZE * system
    basis_to_cell, unit = matrix_at(search_cells, k + BASIS_TO_CELL), search_cells[k + UNIT]
    basis, error_bound = (
        basis_of(basis_to_cell, cell),
        8.0 * search_cells[k + ERROR_BOUND] + _WRAPPING_ERROR,
    )
    deformation = _deformation(search_cells, k, basis)
    shrinkage, stretch = _stretches(deformation)
    allowed = 0.5 * (shrinkage - 1.0 + search_cells[k + SKIN]) - error_bound
    _put_matrix(motions, m + NEW_BASIS, basis)
    _put_matrix(motions, m + NEW_INVERSE_CELL, _periodic_inverse(basis, periodic))
    _put_matrix(motions, m + DEFORMATION, deformation)
    put_vector(motions, m + CENTRE, combine(first_reference, deformation))

    # With no bound on rounding all sites coincide, and the exact test decides every candidate.
    scale = 1.0 / unit if error_bound < 1.0 else 0.0
    lengths = absolute(cell[0]), absolute(cell[1]), absolute(cell[2])
    most_weight, unchanged = _MAX_WEIGHT, True
    for axis in range(3):
        put_vector(motions, m + OFFSETS + 3 * axis, scaled(basis[axis], scale))
        steps = absolute(basis_to_cell[axis])
        weight = max(dot(steps, _ONES), norm(combine(steps, lengths)) / unit)
        motions[m + WEIGHTS + axis] = weight
        most_weight -= weight * search_cells[k + IMAGES + axis]
        unchanged &= norm(minus(basis[axis], vector_at(search_cells, k + BASIS + 3 * axis))) == 0.0
    reach = stretch * search_cells[k + DIAMETER] + 1.0 if scale else 0.0
    motions[m + SCALE], motions[m + MAX_WEIGHT] = scale, most_weight
    motions[m + NEW_ERROR_BOUND] = error_bound if scale else 2.0
    motions[m + NEW_FILTER_ERROR_BOUND] = filter_error_bound(
        1.5 * reach, motions[m + NEW_ERROR_BOUND]
    )
    is_valid = allowed > 0.0 and stretch < _MAX_STRETCH and most_weight > 0.0
    motions[m + ALLOWED_SQUARE] = allowed * allowed if is_valid else 0.0
    return VALID if is_valid else VALID_IF_UNMOVED if unchanged else NEEDS_REBUILD


@helper
def cell_motion(motions: Any, system: int) -> CellMotion:
    """What `check_atom` needs for every atom, so that a loop can keep it in registers."""
    m = MOTION_SIZE * system
    deformation, centre = matrix_at(motions, m + DEFORMATION), vector_at(motions, m + CENTRE)
    return deformation, centre, motions[m + SCALE], motions[m + ALLOWED_SQUARE]


@helper
def check_atom(
    motions: Any, system: int, motion: CellMotion, point: Vector, reference: Vector
) -> tuple[int, Vector, Vector, float]:
    """The atom's status, the whole cells that it has crossed, its site, and its drift squared."""
    m, (deformation, centre, scale, allowed) = MOTION_SIZE * system, motion
    expected = combine(reference, deformation)
    drift, cells, status = scaled(minus(point, expected), scale), _ZERO, VALID
    if not dot(drift, drift) < allowed:
        a, b, c = project(minus(point, expected), matrix_at(motions, m + NEW_INVERSE_CELL))
        cells = floor(a + 0.5), floor(b + 0.5), floor(c + 0.5)
        point = minus(point, combine(cells, matrix_at(motions, m + NEW_BASIS)))
        drift = scaled(minus(point, expected), scale)
        if not dot(drift, drift) < allowed:
            status = (
                VALID_IF_UNMOVED
                if dot(absolute(minus(point, expected)), _ONES) == 0.0
                else NEEDS_REBUILD
            )
        elif not dot(absolute(cells), vector_at(motions, m + WEIGHTS)) < motions[m + MAX_WEIGHT]:
            status = VALID_IF_UNMOVED
    site = scaled(minus(point, centre), scale) if scale else _ZERO
    return status, cells, site, dot(drift, drift)


@helper
def place_systems(state: Any, statuses: Any, systems: int, slots: int) -> int:
    """Pack the systems' entries, and return how many all would take.

    `needed` is up to date, and `valid` flags the systems with no fault. Those that were not rebuilt
    keep their slots. The others get slots in order, if they fit.
    """
    free_slots, total = slots, 0
    for system in range(systems):
        if statuses[system] == VALID:
            free_slots -= state.needed[system]
    begin = 0
    for system in range(systems):
        total += state.needed[system]
        if statuses[system] != VALID:
            state.valid[system] = state.valid[system] and state.needed[system] <= free_slots
            free_slots -= state.needed[system] if state.valid[system] else 0
        state.begins[system] = begin
        begin += state.needed[system] if state.valid[system] else 0
    return total


@helper
def entry_range(
    ends: Any, atoms: tuple[int, int], sorted_index: int, cluster_bits: int
) -> tuple[int, int]:
    """The entries of a sorted atom's cluster, within its system, which has this range of atoms."""
    first = atoms[0] + (sorted_index - atoms[0] >> cluster_bits << cluster_bits)
    last = min(first + (1 << cluster_bits), atoms[1]) - 1
    return 0 + ends[first - 1] if first > atoms[0] else 0, 0 + ends[last]
