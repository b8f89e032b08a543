"""The bins by which a system's atoms are sorted.

The size of a bin follows from the cutoff, however empty a system is. If that gives more bins than
atoms, the grid is "folded": distant bins share an entry of a smaller table, as in a hash table. The
distance test then drops the atoms of the wrong bins. Brute force is a grid of one bin.
"""

import math

from ..._runtime.cuda.intrinsics import int64
from ..._runtime.numba.compiler import floor
from ..core.geometry import Vector, project
from ..core.search_cell import FARTHEST, bit_length, outer_radius, wrap
from .access import (
    candidate_count,
    grouped_atom,
    integer,
    matrix,
    read_vector,
    real,
    set_integer,
    set_real,
    vector,
)
from .records import (
    ALL_ATOMS,
    BIN_SCALE,
    BINS,
    BINS_IF_LARGE,
    CUTOFF,
    DIMENSIONS,
    ERROR_BOUND,
    FIRST_RADIUS,
    IMAGES,
    INVERSE_CELL,
    IS_BINNED,
    NEARBY_CLUSTERS,
    ORIGIN,
    PER_UNIT,
    UNIT,
    VERLET_ENTRIES,
    CudaJob,
    SystemRecords,
)

MAX_UNBINNED_ATOMS = 128  # up to here, `auto` tests all atoms of a system
SPHERE_VOLUME = 4.0 / 3.0 * math.pi
_MORTON_BITS = 10
AFTER_MORTON_CODES = 1 << 3 * _MORTON_BITS
_SAMPLE_ATOMS, _GOLDEN_RATIO = 16, 0.5 + 0.5 * math.sqrt(5.0)
_MOST_ATOMS_PER_BIN = 4.0  # on average; sorting a bin takes the square of its atoms
_MIN_RADIUS = 2.0**-20  # in units; the float32 filter resolves nothing finer


def _volume(sides: Vector, least: float) -> float:
    return max(sides[0], least) * max(sides[1], least) * max(sides[2], least)


def _wrap(systems: SystemRecords, system: int, axis: int, fraction: float) -> tuple[float, float]:
    images = integer(systems, system, IMAGES + axis)
    return wrap(fraction, images, real(systems, system, ORIGIN + axis))


def wrap_point(systems: SystemRecords, system: int, point: Vector) -> tuple[Vector, Vector]:
    """The whole cells between a point and the home cell, and its fractional coordinates there."""
    a, b, c = project(point, matrix(systems, system, INVERSE_CELL))
    cells_a, a = _wrap(systems, system, 0, a)
    cells_b, b = _wrap(systems, system, 1, b)
    cells_c, c = _wrap(systems, system, 2, c)
    return (cells_a, cells_b, cells_c), (a, b, c)


def _occupied_side(job: CudaJob, system: int, axis: int, side: float) -> float:
    """The length along an axis over which most atoms lie. Stray atoms or queries may reach farther.

    It comes from two samples, in case one holds a stray atom. It changes only the speed.
    """
    systems, narrowest = job.systems, math.inf
    begin, atoms = systems.offsets[system], candidate_count(systems, system)
    for sample in range(2):
        low, high = math.inf, -math.inf
        for k in range(_SAMPLE_ATOMS):
            # Even steps could follow one plane of a crystal.
            turns = _GOLDEN_RATIO * (_SAMPLE_ATOMS * sample + k + 1)
            atom = grouped_atom(job, begin + int64(atoms * (turns - floor(turns))))
            a, b, c = wrap_point(systems, system, read_vector(job.batch.positions, atom))[1]
            fraction = a if axis == 0 else b if axis == 1 else c
            low, high = min(low, fraction), max(high, fraction)
        narrowest = min(narrowest, high - low)
    sampled = narrowest / real(systems, system, PER_UNIT + axis)
    return 1.25 * sampled if 3.0 * sampled < side else side


def choose_grid(job: CudaJob, system: int, extents: Vector) -> float:
    """Set a system's bins and, with `nearest`, the radius of the first round of its search.

    Returns the expected length of a run: the consecutive sites that a row tests in one image.
    """
    systems, method, nearest = job.systems, job.lookup.method, job.rules.nearest
    atoms, unit = candidate_count(systems, system), real(systems, system, UNIT)
    per_unit = vector(systems, system, PER_UNIT)
    sides = extents[0] / per_unit[0], extents[1] / per_unit[1], extents[2] / per_unit[2]
    width = outer_radius(real(systems, system, CUTOFF), unit, real(systems, system, ERROR_BOUND))
    occupied = sides
    if nearest:
        for axis in range(3 if atoms > MAX_UNBINNED_ATOMS else 0):
            occupied = occupied[1], occupied[2], _occupied_side(job, system, axis, occupied[0])
        radius, wanted = width, nearest + 3.0 * math.sqrt(1.0 * nearest) + 4.0
        for _ in range(8):  # iterate, because a flat system counts as being as thick as the radius
            radius = (wanted * _volume(occupied, radius) / (SPHERE_VOLUME * atoms)) ** (1.0 / 3.0)
        radius = min(max(radius, _MIN_RADIUS), width)
        set_real(systems, system, FIRST_RADIUS, radius * unit)
        width = radius

    is_small = method == BINS_IF_LARGE and atoms <= MAX_UNBINNED_ATOMS
    if is_small or method in (ALL_ATOMS, VERLET_ENTRIES):
        for k in range(3):
            set_integer(systems, system, BINS + k, 1)
            set_integer(systems, system, DIMENSIONS + k, 1)
            set_real(systems, system, BIN_SCALE + k, 0.0)
        return 1.0 * atoms

    per_cube = atoms * (width * width * width) / _volume(occupied, width)
    if method == NEARBY_CLUSTERS:
        across = along = 1.0 / max(per_cube, 1.0) ** (1.0 / 3.0)
    else:
        # A row scans consecutive bins along the last axis as one run, so thin bins cost little.
        across = 0.5 if per_cube > 64.0 else 1.0
        thinnest = _MOST_ATOMS_PER_BIN / (per_cube * across * across)
        along = min(0.25, thinnest) if per_cube > 4.0 else 1.0
    for k in range(3):
        least = 1.001 * width * (across if k < 2 else along)
        bins = int64(max(1.0, min(floor(sides[k] / least), FARTHEST)))
        set_integer(systems, system, BINS + k, bins)
        set_integer(systems, system, DIMENSIONS + k, bins)
    if method != NEARBY_CLUSTERS:
        _fold(systems, system, atoms)
    for k in range(3):
        bins = integer(systems, system, BINS + k)
        set_real(systems, system, BIN_SCALE + k, bins / extents[k] if bins > 1 else 0.0)
    set_integer(systems, system, IS_BINNED, 1)
    return min(per_cube * across * across * (2.0 + along), 1.0 * atoms)


def _fold(systems: SystemRecords, system: int, atoms: int) -> None:
    """Halve the longest dimension of the table until it has no more entries than atoms."""
    while True:
        entries, longest = 1.0, 0
        for k in range(3):
            size = integer(systems, system, DIMENSIONS + k)
            entries *= size
            longest = k if size > integer(systems, system, DIMENSIONS + longest) else longest
        if entries <= atoms:
            return
        size = 1 << bit_length(integer(systems, system, DIMENSIONS + longest) - 1) - 1
        set_integer(systems, system, DIMENSIONS + longest, size)
        if integer(systems, system, IMAGES + longest):  # the last bin must stay next to the first
            bins = integer(systems, system, BINS + longest)
            set_integer(systems, system, BINS + longest, bins & -size)


def bin_of(systems: SystemRecords, system: int, axis: int, fraction: float) -> int:
    last = integer(systems, system, BINS + axis) - 1.0
    return int64(min(max(fraction * real(systems, system, BIN_SCALE + axis), 0.0), last))


def folded(index: int, dimension: int) -> int:
    """A bin's entry along one axis. A folded dimension is always a power of two."""
    return index if index < dimension else index & (dimension - 1)


def sort_key(systems: SystemRecords, system: int, method: int, fractions: Vector) -> int:
    """An atom's entry in the bin table, or its Morton code for `cluster_tile`."""
    key = 0
    for axis in range(3):
        index = bin_of(systems, system, axis, fractions[axis])
        if method == NEARBY_CLUSTERS:
            for bit in range(_MORTON_BITS):
                key |= (index >> bit & 1) << (3 * bit + axis)
        else:
            dimension = integer(systems, system, DIMENSIONS + axis)
            key = key * dimension + folded(index, dimension)
    return key
