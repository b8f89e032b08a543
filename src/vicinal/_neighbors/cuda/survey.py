"""The second phase: a thread for each system sets its frame and its grid, or finds its fault."""

import math

from ..._runtime.cuda.intrinsics import (
    atomic_max,
    bits_of,
    float_of,
    int64,
    thread_count,
    thread_index,
)
from ..frame import (
    DEPENDENT_CELL,
    FARTHEST,
    LARGEST_SHIFT,
    NOT_FINITE,
    SOUND,
    TOO_FAR,
    TOO_MANY_IMAGES,
    basis_of,
    bit_length,
    choose_axes,
    clamp,
    filter_slack,
    images_per_side,
    is_independent,
    rounding_bounds,
    scale_frame,
    touched_components,
)
from ..geometry import Matrix, Vector, absolute, combine, dot, norm, scaled
from ..lattice import periodic_axes_first, volume
from ..refusals import CODE_BITS
from .access import (
    integer,
    is_rebuilt,
    matrix,
    note_first,
    read_flag,
    read_maximum,
    read_real,
    read_vector,
    real,
    set_integer,
    set_matrix,
    set_real,
)
from .grid import BALL_VOLUME, choose_grid
from .records import (
    BAD_ATOM,
    CELL,
    CUTOFF,
    DIAMETER,
    DUAL,
    EXTREMES,
    FAULT,
    FILTER_SLACK,
    FIRST_FAULTY,
    FIRST_REFUSAL,
    GIVEN_CUTOFF,
    HIGH,
    IMAGE_BITS,
    IMAGES,
    LARGEST_CUTOFF,
    LARGEST_RADIUS,
    MOST_IMAGES,
    NEGATED_LOW,
    NEGATED_SIZE,
    ORIGIN,
    PAIRS,
    PER_UNIT,
    RADIUS,
    SEARCHED,
    SLACK,
    TO_GIVEN,
    UNIT,
    UPRIGHT,
    Batch,
    Job,
    Rules,
    Systems,
)

Box = tuple[Vector, Vector]
_ZERO, _ONES = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


def survey(job: Job) -> None:
    systems = job.systems
    for system in range(thread_index(), job.batch.systems, thread_count()):
        atoms = systems.offsets[system + 1] - systems.offsets[system]
        if atoms == 0 or job.status[FIRST_REFUSAL]:
            continue
        radius = read_maximum(systems.extremes, EXTREMES * system + RADIUS)
        cutoff = _largest_cutoff(job.rules, float_of(job.status[GIVEN_CUTOFF]), radius)
        cutoff += job.rules.skin
        set_real(systems, system, LARGEST_RADIUS, radius)
        if job.status[LARGEST_CUTOFF] < bits_of(cutoff):
            atomic_max(job.status, LARGEST_CUTOFF, bits_of(cutoff))
        if is_rebuilt(job.batch, system):
            fault = _set_frame(job, system, atoms, cutoff)
            set_integer(systems, system, FAULT, fault)
            set_integer(systems, system, SEARCHED, int64(fault == SOUND))
            if fault:
                note_first(job.status, FIRST_FAULTY, system)


def _largest_cutoff(rules: Rules, given: float, radius: float) -> float:
    if rules.radii.width:
        return abs(radius + radius)
    for first in range(rules.type_count):
        if rules.types_present[first]:
            for second in range(rules.type_count):
                if rules.types_present[second]:
                    given = max(given, rules.type_table[first * rules.type_count + second])
    return given


def given_cell(batch: Batch, system: int) -> tuple[Matrix, Matrix, int]:
    """The cell with zero rows on open axes, the rows that pick the others, and their number."""
    flags, step = system * batch.pbc_stride, batch.pbc_axis_stride
    a, b = read_flag(batch.pbc, flags), read_flag(batch.pbc, flags + step)
    c, first = read_flag(batch.pbc, flags + 2 * step), system * batch.cell_stride
    cell = (
        read_vector(batch.cell, first) if a else _ZERO,
        read_vector(batch.cell, first + 1) if b else _ZERO,
        read_vector(batch.cell, first + 2) if c else _ZERO,
    )
    return cell, periodic_axes_first(a, b, c), int64(a) + int64(b) + int64(c)


def _extreme(systems: Systems, system: int, field: int) -> Vector:
    maxima, k = systems.extremes, EXTREMES * system + field
    return read_maximum(maxima, k), read_maximum(maxima, k + 1), read_maximum(maxima, k + 2)


def bounding_box(systems: Systems, system: int) -> Box:
    return scaled(_extreme(systems, system, NEGATED_LOW), -1.0), _extreme(systems, system, HIGH)


def farthest_components(box: Box) -> Vector:
    low, high = absolute(box[0]), absolute(box[1])
    return max(low[0], high[0]), max(low[1], high[1]), max(low[2], high[2])


def _range_along(box: Box, direction: Vector) -> tuple[float, float]:
    low, high = 0.0, 0.0
    for k in range(3):
        first, second = box[0][k] * direction[k], box[1][k] * direction[k]
        low, high = low + min(first, second), high + max(first, second)
    return low, high


def _set_frame(job: Job, system: int, atoms: int, cutoff: float) -> int:
    systems, box = job.systems, bounding_box(job.systems, system)
    cell, axes, periodic = given_cell(job.batch, system)
    set_matrix(systems, system, CELL, cell)
    set_matrix(systems, system, TO_GIVEN, axes)
    to_given, _, directions = choose_axes(axes, cell, periodic)
    if integer(systems, system, BAD_ATOM):
        return NOT_FINITE
    if not is_independent(directions):
        return DEPENDENT_CELL
    basis = basis_of(to_given, cell)
    sides = box[1][0] - box[0][0], box[1][1] - box[0][1], box[1][2] - box[0][2]
    if job.rules.nearest:
        cutoff = min(cutoff, _holds_the_nearest(job.rules, atoms, basis, periodic, sides))
    size = -read_maximum(systems.extremes, EXTREMES * system + NEGATED_SIZE)
    frame = scale_frame(basis, directions, periodic, cutoff, size)
    unit, dual, upright = frame
    set_real(systems, system, CUTOFF, cutoff)
    set_real(systems, system, UNIT, unit)
    set_matrix(systems, system, TO_GIVEN, to_given)
    set_matrix(systems, system, DUAL, dual)
    set_matrix(systems, system, UPRIGHT, upright)

    # The fractions of the box's corners bound those of the atoms.
    a, b, c = _range_along(box, dual[0]), _range_along(box, dual[1]), _range_along(box, dual[2])
    fractions = (a[0], b[0], c[0]), (a[1], b[1], c[1])
    magnitude = dot(farthest_components(box), touched_components(cell))
    slack, largest_shift = rounding_bounds(frame, to_given, cell, periodic, magnitude, fractions)
    if not largest_shift < math.inf:
        return TOO_FAR
    set_real(systems, system, SLACK, slack)
    extents = _set_images(systems, system, periodic, fractions)
    images, code_bits = 1.0, bit_length(atoms)
    for k in range(3):
        images *= 2.0 * integer(systems, system, IMAGES + k) + 1.0
        code_bits += integer(systems, system, IMAGE_BITS + k)
    if _is_too_large(job, system, atoms, basis) or code_bits > CODE_BITS or images > MOST_IMAGES:
        return TOO_MANY_IMAGES
    if not largest_shift < 8.0 * FARTHEST or not _shifts_fit(systems, system, sides):
        return TOO_FAR
    choose_grid(systems, system, job.lookup.method, job.rules.nearest, extents)
    return SOUND


def _holds_the_nearest(
    rules: Rules, atoms: int, basis: Matrix, periodic: int, sides: Vector
) -> float:
    """A length within which every row has its k nearest and their ties, if one is known."""
    length = dot(sides, _ONES)
    if periodic:
        if rules.radii.width or rules.types.width or rules.exclusion_columns == 2:
            return math.inf
        copies = (rules.nearest + 2.0 * rules.exclusions + 1.0) / atoms
        cells = 0.5 * math.ceil(copies ** (1.0 / periodic)) + 0.5
        length += cells * (norm(basis[0]) + norm(basis[1]) + norm(basis[2]))
    tolerance = read_real(rules.tolerance, 0) if rules.tolerance.width else 0.0
    return max(1.001 * (length + tolerance), 1e-140)


def _set_images(systems: Systems, system: int, periodic: int, fractions: Box) -> Vector:
    """Returns the range of each axis's coordinates after wrapping."""
    dual, upright = matrix(systems, system, DUAL), matrix(systems, system, UPRIGHT)
    slack, diameter, extents = real(systems, system, SLACK), 0.0, _ZERO
    for k in range(3):
        per_unit, origin = norm(dual[k]) * real(systems, system, UNIT), clamp(fractions[0][k])
        extent = clamp(fractions[1][k]) - origin
        images = images_per_side(per_unit, slack, extent) if k < periodic else 0
        extent = 1.0 if images else extent
        set_real(systems, system, PER_UNIT + k, per_unit)
        set_real(systems, system, ORIGIN + k, origin)
        set_integer(systems, system, IMAGES + k, images)
        set_integer(systems, system, IMAGE_BITS + k, bit_length(2 * images))
        diameter += extent * norm(upright[k])
        extents = extents[1], extents[2], extent
    set_real(systems, system, DIAMETER, diameter)
    set_real(systems, system, FILTER_SLACK, filter_slack(diameter, slack))
    return extents


def _is_too_large(job: Job, system: int, atoms: int, basis: Matrix) -> bool:
    """Whether counting would take long only to find far more pairs than the device can hold."""
    cutoff, rules = real(job.systems, system, CUTOFF), job.rules
    scale = 1.0 / cutoff
    cell = abs(volume((scaled(basis[0], scale), scaled(basis[1], scale), scaled(basis[2], scale))))
    rows = atoms * min(job.batch.rows / job.batch.atoms, 1.0)
    known = cell > 0.0 and not (rules.nearest or rules.radii.width or rules.types.width)
    pairs = rows * atoms * BALL_VOLUME / cell if known else 0.0
    set_real(job.systems, system, PAIRS, pairs)
    return pairs > 4.0 * job.most_pairs


def _shifts_fit(systems: Systems, system: int, sides: Vector) -> bool:
    dual, to_given = matrix(systems, system, DUAL), matrix(systems, system, TO_GIVEN)
    cutoff, fits = real(systems, system, CUTOFF), True
    for k in range(3):
        along = combine((to_given[0][k], to_given[1][k], to_given[2][k]), dual)
        if norm(along) > 0.0:
            fits &= dot(absolute(along), sides) + cutoff * norm(along) <= LARGEST_SHIFT
    return fits
