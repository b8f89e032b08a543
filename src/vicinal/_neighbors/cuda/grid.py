"""The bins by which a system's atoms are sorted.

Bins keep the size that suits the cutoff however empty a system is. Where there would be more than
atoms, they fold onto a smaller table; the distance test then drops the strangers.
"""

import math

from ..._runtime.compiler import floor
from ..._runtime.cuda.intrinsics import int64
from ..frame import FARTHEST, bit_length, outer_radius
from ..geometry import Vector
from .access import integer, real, set_integer, set_real, vector
from .records import (
    ATOM_CENTRIC,
    BIN_SCALE,
    BINS,
    CLUSTER_TILE,
    CUTOFF,
    DIMENSIONS,
    FIRST_REACH,
    IMAGES,
    PAIR_CENTRIC,
    PER_UNIT,
    SLACK,
    UNIT,
    Systems,
)

BALL_VOLUME = 4.0 / 3.0 * math.pi
_MORTON_BITS = 10
_LEAST_REACH = 2.0**-20  # in units; the float32 filter resolves nothing finer


def _volume(sides: Vector, least: float) -> float:
    return max(sides[0], least) * max(sides[1], least) * max(sides[2], least)


def choose_grid(systems: Systems, system: int, method: int, nearest: int, extents: Vector) -> None:
    atoms, unit = systems.offsets[system + 1] - systems.offsets[system], real(systems, system, UNIT)
    per_unit = vector(systems, system, PER_UNIT)
    sides = extents[0] / per_unit[0], extents[1] / per_unit[1], extents[2] / per_unit[2]
    width = outer_radius(real(systems, system, CUTOFF), unit, real(systems, system, SLACK))
    if nearest:
        reach, wanted = width, nearest + 3.0 * math.sqrt(1.0 * nearest) + 4.0
        for _ in range(8):  # a flat system is as thick as the reach
            reach = (wanted * _volume(sides, reach) / (BALL_VOLUME * atoms)) ** (1.0 / 3.0)
        reach = min(max(reach, _LEAST_REACH), width)
        set_real(systems, system, FIRST_REACH, reach * unit)
        width = width if method == PAIR_CENTRIC else reach

    per_bin = atoms * (width * width * width) / _volume(sides, width)
    widths = width, width, width
    if (
        method == ATOM_CENTRIC
    ):  # a row takes whole runs along the last axis, so fine bins cost little
        across = 0.5 * width if per_bin > 64.0 else width
        widths = across, across, 0.25 * width if per_bin > 4.0 else width
    elif method == CLUSTER_TILE:
        spacing = width / max(per_bin, 1.0) ** (1.0 / 3.0)
        widths = spacing, spacing, spacing
    for k in range(3):
        bins = int64(max(1.0, min(floor(sides[k] / (1.001 * widths[k])), FARTHEST)))
        set_integer(systems, system, BINS + k, bins)
        set_integer(systems, system, DIMENSIONS + k, bins)
    if method != CLUSTER_TILE:
        _fold(systems, system, atoms)
    for k in range(3):
        bins = integer(systems, system, BINS + k)
        set_real(systems, system, BIN_SCALE + k, bins / extents[k] if bins > 1 else 0.0)


def _fold(systems: Systems, system: int, atoms: int) -> None:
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
        if integer(systems, system, IMAGES + longest):  # the last bin must adjoin the first
            bins = integer(systems, system, BINS + longest)
            set_integer(systems, system, BINS + longest, bins & -size)


def bin_of(systems: Systems, system: int, axis: int, fraction: float) -> int:
    last = integer(systems, system, BINS + axis) - 1.0
    return int64(min(max(fraction * real(systems, system, BIN_SCALE + axis), 0.0), last))


def folded(index: int, dimension: int) -> int:
    """A dimension that is smaller than its number of bins is a power of two."""
    return index if index < dimension else index & (dimension - 1)


def sort_key(systems: Systems, system: int, method: int, fractions: Vector) -> int:
    """The entry of the table, or for cluster tiles the Morton code."""
    key = 0
    for axis in range(3):
        index = bin_of(systems, system, axis, fractions[axis])
        if method == CLUSTER_TILE:
            for bit in range(_MORTON_BITS):
                key |= (index >> bit & 1) << (3 * bit + axis)
        else:
            dimension = integer(systems, system, DIMENSIONS + axis)
            key = key * dimension + folded(index, dimension)
    return key
