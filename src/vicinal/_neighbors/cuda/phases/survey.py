"""The second phase: one thread for each system sets its search cell and grid, or finds a fault."""

import math

from ...._runtime.cuda.intrinsics import (
    atomic_max,
    bits_of,
    float_of,
    int64,
    lane,
    strided,
)
from ...core.geometry import Matrix, Vector, absolute, combine, dot, norm, scaled
from ...core.lattice import periodic_axes_first, volume
from ...core.search_cell import (
    DEPENDENT_CELL,
    FARTHEST,
    LARGEST_SHIFT,
    NO_FAULT,
    NOT_FINITE,
    TOO_FAR,
    TOO_MANY_IMAGES,
    basis_of,
    choose_axes,
    clamp,
    filter_error_bound,
    images_per_side,
    is_independent,
    periodic_components,
    rounding_bounds,
    scale_search_cell,
)
from ...inputs.messages import CODE_BITS
from ..access import (
    grouped_index_of,
    integer,
    is_rebuilt,
    matrix,
    read_flag,
    read_maximum,
    read_real,
    read_vector,
    real,
    record_first,
    set_integer,
    set_matrix,
    set_real,
)
from ..codes import Image, set_images
from ..grid import SPHERE_VOLUME, choose_grid
from ..lanes import Share, add_run_lengths, whole_batch
from ..records import (
    BAD_ATOM,
    BASIS_TO_CELL,
    CELL,
    CUTOFF,
    DEVICE_CUTOFF,
    DIAMETER,
    ERROR_BOUND,
    EXPECTED_PAIRS,
    EXTREMES_SIZE,
    FAULT,
    FILTER_ERROR_BOUND,
    FIRST_BAD_INPUT,
    FIRST_FAULTY,
    HIGH,
    INVERSE_CELL,
    LARGEST_CUTOFF,
    LARGEST_RADIUS,
    MAX_IMAGES,
    NEGATED_LOW,
    NEGATED_SIZE,
    ORIGIN,
    PER_UNIT,
    QUERY_COUNT,
    QUERY_RADIUS,
    RADIUS,
    ROTATED_CELL,
    SEARCHED,
    UNIT,
    VERLET_ENTRIES,
    Batch,
    CudaJob,
    SelectionRules,
    SystemRecords,
)

Box = tuple[Vector, Vector]
_ZERO, _ONES = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)


def survey(job: CudaJob) -> None:
    survey_of(job, whole_batch(job))


def survey_of(job: CudaJob, share: Share) -> None:
    offsets = job.systems.offsets
    for first in strided(
        share.first_system + share.thread - lane(), share.end_system, share.threads
    ):
        system, atoms, run_length = first + lane(), 0, 0.0
        if system < share.end_system and not job.status[FIRST_BAD_INPUT]:
            atoms = offsets[system + 1] - offsets[system]
        if atoms:
            run_length = _survey_system(job, system, atoms)
        if job.lookup.method != VERLET_ENTRIES:
            add_run_lengths(job, atoms, run_length)


def _survey_system(job: CudaJob, system: int, atoms: int) -> float:
    """Returns the expected length of a run."""
    systems, given = job.systems, max(job.host_cutoff, float_of(job.status[DEVICE_CUTOFF]))
    if job.rules.system_cutoffs.width:
        given = read_real(job.rules.system_cutoffs, system)
    radius = read_maximum(systems.extremes, EXTREMES_SIZE * system + RADIUS)
    radii = radius + radius
    if job.batch.queries:
        queries = _count_queries(job, system)
        query_radius = read_maximum(systems.extremes, EXTREMES_SIZE * system + QUERY_RADIUS)
        atoms, radii = atoms - queries, radius + query_radius if queries else 0.0
    cutoff = _largest_cutoff(job.rules, given, radii) + job.rules.skin
    set_real(systems, system, LARGEST_RADIUS, radius)
    if job.status[LARGEST_CUTOFF] < bits_of(cutoff):
        atomic_max(job.status, LARGEST_CUTOFF, bits_of(cutoff))
    if not is_rebuilt(job.batch, system):
        return 0.0
    fault, extents = _set_search_cell(job, system, atoms, cutoff)
    if fault:
        set_integer(systems, system, FAULT, fault)
        record_first(job.status, FIRST_FAULTY, system)
        return 0.0
    if not atoms:  # it has only queries
        return 0.0
    set_integer(systems, system, SEARCHED, 1)
    return choose_grid(job, system, extents)


def _count_queries(job: CudaJob, system: int) -> int:
    begin = grouped_index_of(job, system, job.batch.atoms - job.batch.queries)
    count: int = job.systems.offsets[system + 1] - begin
    set_integer(job.systems, system, QUERY_COUNT, count)
    return count


def _largest_cutoff(rules: SelectionRules, given: float, radii: float) -> float:
    if rules.radii.width:
        return abs(radii)
    size, is_dense = rules.type_count, rules.type_key_count == 0
    present_types = present_entries = 0
    for row in range(size):
        present_types += rules.types_present[row]
    for entry in range(size * size if is_dense else rules.type_key_count):
        key = entry if is_dense else rules.type_keys[entry]
        if rules.types_present[key // size] and rules.types_present[key % size]:
            given, present_entries = max(given, rules.type_lengths[entry]), present_entries + 1
    if present_entries < present_types * present_types:
        return max(given, rules.type_lengths[rules.type_key_count])  # the default
    return given


def given_cell(batch: Batch, system: int) -> tuple[Matrix, Matrix, int]:
    """The cell, zero on open axes; the rows that pick its periodic vectors; and their number."""
    flags, step = system * batch.pbc_stride, batch.pbc_axis_stride
    a, b = read_flag(batch.pbc, flags), read_flag(batch.pbc, flags + step)
    c, first = read_flag(batch.pbc, flags + 2 * step), system * batch.cell_stride
    cell = (
        read_vector(batch.cell, first) if a else _ZERO,
        read_vector(batch.cell, first + 1) if b else _ZERO,
        read_vector(batch.cell, first + 2) if c else _ZERO,
    )
    return cell, periodic_axes_first(a, b, c), int64(a) + int64(b) + int64(c)


def _extreme(systems: SystemRecords, system: int, field: int) -> Vector:
    maxima, k = systems.extremes, EXTREMES_SIZE * system + field
    return read_maximum(maxima, k), read_maximum(maxima, k + 1), read_maximum(maxima, k + 2)


def bounding_box(systems: SystemRecords, system: int) -> Box:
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


def _set_search_cell(job: CudaJob, system: int, atoms: int, cutoff: float) -> tuple[int, Vector]:
    """Returns the system's fault or NO_FAULT, and the extent of its fractional coordinates."""
    systems, box = job.systems, bounding_box(job.systems, system)
    cell, axes, periodic = given_cell(job.batch, system)
    set_matrix(systems, system, CELL, cell)
    set_matrix(systems, system, BASIS_TO_CELL, axes)
    basis_to_cell, _, directions = choose_axes(axes, cell, periodic)
    if integer(systems, system, BAD_ATOM):
        return NOT_FINITE, _ZERO
    if not is_independent(directions):
        return DEPENDENT_CELL, _ZERO
    basis = basis_of(basis_to_cell, cell)
    sides = box[1][0] - box[0][0], box[1][1] - box[0][1], box[1][2] - box[0][2]
    if job.rules.nearest:
        cutoff = min(cutoff, _nearest_bound(job.rules, atoms, basis, periodic, sides))
    size = -read_maximum(systems.extremes, EXTREMES_SIZE * system + NEGATED_SIZE)
    search_cell = scale_search_cell(basis, directions, periodic, cutoff, size)
    unit, inverse_cell, rotated_cell = search_cell
    set_real(systems, system, CUTOFF, cutoff)
    set_real(systems, system, UNIT, unit)
    set_matrix(systems, system, BASIS_TO_CELL, basis_to_cell)
    set_matrix(systems, system, INVERSE_CELL, inverse_cell)
    set_matrix(systems, system, ROTATED_CELL, rotated_cell)

    # The fractional coordinates of the box's corners bound those of the atoms.
    a, b, c = (
        _range_along(box, inverse_cell[0]),
        _range_along(box, inverse_cell[1]),
        _range_along(box, inverse_cell[2]),
    )
    fractions = (a[0], b[0], c[0]), (a[1], b[1], c[1])
    magnitude = dot(farthest_components(box), periodic_components(cell))
    error_bound, largest_shift = rounding_bounds(
        search_cell, basis_to_cell, cell, periodic, magnitude, fractions
    )
    if not largest_shift < math.inf:
        return TOO_FAR, _ZERO
    set_real(systems, system, ERROR_BOUND, error_bound)
    extents, per_side = _count_images(systems, system, periodic, fractions)
    code_bits = set_images(systems, system, per_side, basis_to_cell)
    images = (2.0 * per_side[0] + 1.0) * (2.0 * per_side[1] + 1.0) * (2.0 * per_side[2] + 1.0)
    if _is_too_large(job, system, atoms, basis) or code_bits > CODE_BITS or images > MAX_IMAGES:
        return TOO_MANY_IMAGES, _ZERO
    if not largest_shift < 8.0 * FARTHEST or not _shifts_fit(systems, system, sides):
        return TOO_FAR, _ZERO
    return NO_FAULT, extents


def _nearest_bound(
    rules: SelectionRules, atoms: int, basis: Matrix, periodic: int, sides: Vector
) -> float:
    """A distance within which every row has its k nearest and their ties; infinite if unknown."""
    length = dot(sides, _ONES)
    if periodic:
        if rules.radii.width or rules.types.width or rules.exclusion_columns == 2:
            return math.inf
        # With groups, a row that has any pair may have to find them all among one atom's images.
        partners = 1 if rules.groups.width else max(atoms, 1)
        copies = (rules.nearest + 2.0 * rules.exclusions + 1.0) / partners
        cells = 0.5 * math.ceil(copies ** (1.0 / periodic)) + 0.5
        length += cells * (norm(basis[0]) + norm(basis[1]) + norm(basis[2]))
    tolerance = read_real(rules.tolerance, 0) if rules.tolerance.width else 0.0
    return max(1.001 * (length + tolerance), 1e-140)


def _count_images(
    systems: SystemRecords, system: int, periodic: int, fractions: Box
) -> tuple[Vector, Image]:
    """The extent of the wrapped fractional coordinates, and the periodic images on each side."""
    per_side = int64(0), int64(0), int64(0)
    inverse_cell, rotated_cell = (
        matrix(systems, system, INVERSE_CELL),
        matrix(systems, system, ROTATED_CELL),
    )
    error_bound, diameter, extents = real(systems, system, ERROR_BOUND), 0.0, _ZERO
    for k in range(3):
        per_unit, origin = (
            norm(inverse_cell[k]) * real(systems, system, UNIT),
            clamp(fractions[0][k]),
        )
        extent = clamp(fractions[1][k]) - origin
        images = images_per_side(per_unit, error_bound, extent) if k < periodic else 0
        extent = 1.0 if images else extent
        set_real(systems, system, PER_UNIT + k, per_unit)
        set_real(systems, system, ORIGIN + k, origin)
        diameter += extent * norm(rotated_cell[k])
        extents = extents[1], extents[2], extent
        per_side = per_side[1], per_side[2], images
    set_real(systems, system, DIAMETER, diameter)
    set_real(systems, system, FILTER_ERROR_BOUND, filter_error_bound(diameter, error_bound))
    return extents, per_side


def _is_too_large(job: CudaJob, system: int, atoms: int, basis: Matrix) -> bool:
    """Whether the density predicts far more pairs than fit. Counting them would take long."""
    cutoff, rules = real(job.systems, system, CUTOFF), job.rules
    scale = 1.0 / cutoff
    cell = abs(volume((scaled(basis[0], scale), scaled(basis[1], scale), scaled(basis[2], scale))))
    rows = atoms * min(job.batch.rows / job.batch.atoms, 1.0)
    if job.batch.queries:
        queries = integer(job.systems, system, QUERY_COUNT)
        rows = queries * min(job.batch.rows / job.batch.queries, 1.0)
    known = cell > 0.0 and not (rules.nearest or rules.radii.width or rules.types.width)
    pairs = rows * atoms * SPHERE_VOLUME / cell if known else 0.0
    set_real(job.systems, system, EXPECTED_PAIRS, pairs)
    return pairs > 4.0 * job.most_pairs


def _shifts_fit(systems: SystemRecords, system: int, sides: Vector) -> bool:
    """Whether every shift within the bounding box fits in int32."""
    inverse_cell, basis_to_cell = (
        matrix(systems, system, INVERSE_CELL),
        matrix(systems, system, BASIS_TO_CELL),
    )
    cutoff, fits = real(systems, system, CUTOFF), True
    for k in range(3):
        along = combine(
            (basis_to_cell[0][k], basis_to_cell[1][k], basis_to_cell[2][k]), inverse_cell
        )
        if norm(along) > 0.0:
            fits &= dot(absolute(along), sides) + cutoff * norm(along) <= LARGEST_SHIFT
    return fits
