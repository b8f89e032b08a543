"""Whether a Verlet list's candidates still hold, for the kernels of every device.

The change of the cell is a linear map `F`, and an atom's drift `u` is how far it lies from where
`F` takes its home, but for whole cells. A pair's vector becomes `D @ F + u[j] - u[i]`. What was
no candidate had `|D| >= cutoff + skin`, so it is still no pair while

    shrinkage(F) * (cutoff + skin) - 2 * max|u| >= cutoff.

Lengths are in units of `cutoff + skin`.
"""

import math
from typing import Any

from .._runtime.compiler import floor, helper
from .frame import LONGEST_SAFE, basis_of, filter_slack, scale_frame
from .geometry import Matrix, Vector, absolute, combine, dot, minus, norm, plus, project, scaled
from .kept import (
    BASIS,
    CLUSTER_BITS,
    DIAMETER,
    DUAL,
    FRAME,
    IMAGES,
    ROW_ORDER,
    SKIN,
    SLACK,
    TO_GIVEN,
    UNIT,
)
from .lattice import complete_directions

# What `follow_cell` works out for a system.
NEW_BASIS, NEW_DUAL, DEFORMATION, OFFSETS, WEIGHTS, CENTRE = 0, 9, 18, 27, 36, 39
SCALE, ALLOWED_SQUARE, MOST_WEIGHT, NEW_SLACK, NEW_FILTER_SLACK = range(42, 47)
SHRINKAGE, STRETCH, MOTION = range(47, 50)
# From best to worst. Candidates that hold only for the very positions that they were found for
# are SPENT: those of a system that is too large or too far out for its rounding to be bounded.
HOLDS, SPENT, STALE = range(3)

_MOST_STRETCH = 2.0
_MOST_SLACK, _MOST_DIAMETER, _MOST_WEIGHT = 2.0**-10, 2.0**20, 2.0**24
_WRAPPING_ERROR = 2.0**-22  # of sums of cell vectors that weigh no more than that
Steady = tuple[Matrix, Vector, float, float]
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
def _periodic_dual(basis: Matrix, periodic: int) -> Matrix:
    _, dual, _ = scale_frame(basis, complete_directions(basis, periodic), periodic, 1.0, 0.0)
    return (
        dual[0] if periodic > 0 else _ZERO,
        dual[1] if periodic > 1 else _ZERO,
        dual[2] if periodic > 2 else _ZERO,
    )


@helper
def keep_lattice(
    frames: Any, system: int, cell: Matrix, periodic: int, to_given: Matrix, images: Vector
) -> None:
    k, basis = FRAME * system, basis_of(to_given, cell)
    _put_matrix(frames, k + TO_GIVEN, to_given)
    _put_matrix(frames, k + BASIS, basis)
    _put_matrix(frames, k + DUAL, _periodic_dual(basis, periodic))
    put_vector(frames, k + IMAGES, images)


@helper
def keep_scales(
    frames: Any, system: int, search: Vector, radius: float, skin: float, layout: tuple[int, int]
) -> None:
    """`search` has its unit, slack and diameter; `layout` is CLUSTER_BITS and ROW_ORDER."""
    k, (unit, slack, diameter) = FRAME * system, search
    bounded = unit == radius < LONGEST_SAFE and slack < _MOST_SLACK and diameter < _MOST_DIAMETER
    frames[k + UNIT], frames[k + SKIN] = unit, skin / radius
    frames[k + SLACK], frames[k + DIAMETER] = slack if bounded else math.inf, diameter
    frames[k + CLUSTER_BITS], frames[k + ROW_ORDER] = layout


@helper
def home_of(frames: Any, system: int, point: Vector, cells: Vector) -> Vector:
    return minus(point, combine(cells, matrix_at(frames, FRAME * system + BASIS)))


@helper
def _deformation(frames: Any, k: int, basis: Matrix) -> Matrix:
    """It takes the old periodic vectors to the new ones, and leaves their normals alone."""
    old, (a, b, c) = matrix_at(frames, k + BASIS), matrix_at(frames, k + DUAL)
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
def follow_cell(
    frames: Any, motions: Any, system: int, cell: Matrix, periodic: int, first_home: Vector
) -> int:
    """Work out a system's motion, and judge its candidates as far as the cell can tell."""
    k, m = FRAME * system, MOTION * system
    to_given, unit = matrix_at(frames, k + TO_GIVEN), frames[k + UNIT]
    basis, slack = basis_of(to_given, cell), 8.0 * frames[k + SLACK] + _WRAPPING_ERROR
    deformation = _deformation(frames, k, basis)
    shrinkage, stretch = _stretches(deformation)
    allowed = 0.5 * (shrinkage - 1.0 + frames[k + SKIN]) - slack
    _put_matrix(motions, m + NEW_BASIS, basis)
    _put_matrix(motions, m + NEW_DUAL, _periodic_dual(basis, periodic))
    _put_matrix(motions, m + DEFORMATION, deformation)
    put_vector(motions, m + CENTRE, combine(first_home, deformation))

    # With no bound on rounding all sites coincide, and the predicate decides every candidate.
    scale = 1.0 / unit if slack < 1.0 else 0.0
    lengths = absolute(cell[0]), absolute(cell[1]), absolute(cell[2])
    most_weight, unchanged = _MOST_WEIGHT, True
    for axis in range(3):
        put_vector(motions, m + OFFSETS + 3 * axis, scaled(basis[axis], scale))
        steps = absolute(to_given[axis])
        weight = max(dot(steps, _ONES), norm(combine(steps, lengths)) / unit)
        motions[m + WEIGHTS + axis] = weight
        most_weight -= weight * frames[k + IMAGES + axis]
        unchanged &= norm(minus(basis[axis], vector_at(frames, k + BASIS + 3 * axis))) == 0.0
    reach = stretch * frames[k + DIAMETER] + 1.0 if scale else 0.0
    motions[m + SCALE], motions[m + MOST_WEIGHT] = scale, most_weight
    motions[m + NEW_SLACK] = slack if scale else 2.0
    motions[m + NEW_FILTER_SLACK] = filter_slack(1.5 * reach, motions[m + NEW_SLACK])
    motions[m + SHRINKAGE], motions[m + STRETCH] = shrinkage, stretch
    holds = allowed > 0.0 and stretch < _MOST_STRETCH and most_weight > 0.0
    motions[m + ALLOWED_SQUARE] = allowed * allowed if holds else 0.0
    return HOLDS if holds else SPENT if unchanged else STALE


@helper
def steady_motion(motions: Any, system: int) -> Steady:
    """What `follow_atom` needs for every atom, so that a loop can keep it in registers."""
    m = MOTION * system
    deformation, centre = matrix_at(motions, m + DEFORMATION), vector_at(motions, m + CENTRE)
    return deformation, centre, motions[m + SCALE], motions[m + ALLOWED_SQUARE]


@helper
def follow_atom(
    motions: Any, system: int, steady: Steady, point: Vector, home: Vector
) -> tuple[int, Vector, Vector, float]:
    """The verdict, the whole cells from the home to the atom, its site, and its drift squared."""
    m, (deformation, centre, scale, allowed) = MOTION * system, steady
    expected = combine(home, deformation)
    drift, cells, verdict = scaled(minus(point, expected), scale), _ZERO, HOLDS
    if not dot(drift, drift) < allowed:
        a, b, c = project(minus(point, expected), matrix_at(motions, m + NEW_DUAL))
        cells = floor(a + 0.5), floor(b + 0.5), floor(c + 0.5)
        point = minus(point, combine(cells, matrix_at(motions, m + NEW_BASIS)))
        drift = scaled(minus(point, expected), scale)
        if not dot(drift, drift) < allowed:
            verdict = SPENT if dot(absolute(minus(point, expected)), _ONES) == 0.0 else STALE
        elif not dot(absolute(cells), vector_at(motions, m + WEIGHTS)) < motions[m + MOST_WEIGHT]:
            verdict = SPENT
    site = scaled(minus(point, centre), scale) if scale else _ZERO
    return verdict, cells, site, dot(drift, drift)


@helper
def place_systems(kept: Any, verdicts: Any, systems: int, slots: int) -> int:
    """Pack the systems' entries, and return how many all would take.

    `needed` is up to date, and `valid` flags the sound systems. Those that were not searched keep
    their room. The others get it in order, if they fit.
    """
    room, total = slots, 0
    for system in range(systems):
        if verdicts[system] == HOLDS:
            room -= kept.needed[system]
    begin = 0
    for system in range(systems):
        total += kept.needed[system]
        if verdicts[system] != HOLDS:
            kept.valid[system] = kept.valid[system] and kept.needed[system] <= room
            room -= kept.needed[system] if kept.valid[system] else 0
        kept.begins[system] = begin
        begin += kept.needed[system] if kept.valid[system] else 0
    return total


@helper
def entry_range(ends: Any, slots: tuple[int, int], slot: int, cluster_bits: int) -> tuple[int, int]:
    """Of a slot's cluster, within its system, whose slots these are."""
    first = slots[0] + (slot - slots[0] >> cluster_bits << cluster_bits)
    last = min(first + (1 << cluster_bits), slots[1]) - 1
    return 0 + ends[first - 1] if first > slots[0] else 0, 0 + ends[last]
