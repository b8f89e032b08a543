"""The scan that all methods share. One thread filters the candidates of one row.

A fast float32 filter decides most candidates, and the exact test in float64 decides the rest.

A method is a function `(job, row) -> found` that passes each candidate to `scan_run` once. `found`
counts the pairs. A potential uses a copy of the method in which `no_pairs`, `take_near` and
`close_row` are replaced, and there `found` holds its sums.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._runtime.cuda.intrinsics import WARP, ballot, count_bits, fused, int64, lowest_bit
from ...._runtime.numba.compiler import floor
from ...core.geometry import Vector, combine, displacement, distance
from ...core.search_cell import inner_radius, outer_radius
from ..access import integer, matrix, read_real, read_vector, real
from ..codes import Image, codec_of, encode, given_shift, is_below
from ..records import (
    CELL,
    COUNT,
    CUTOFF,
    ERROR_BOUND,
    FILTER_ERROR_BOUND,
    FIRST_RADIUS,
    IMAGES,
    LARGEST_RADIUS,
    MATRIX,
    PER_UNIT,
    ROTATED_CELL,
    SEARCHED,
    SELECT,
    UNIT,
    WRITE,
    Batch,
    CudaJob,
    Output,
    SystemRecords,
)
from .selection import (
    insert_nearest,
    is_among_nearest,
    is_excluded,
    kth_place,
    nearest_radius,
    pair_cutoff,
)

_GROWTH, _GROWTH_IF_ALONE = 1.5, 4.0
MAX_PAIRS_IN_A_ROW = 2**31 - 1


class Row(NamedTuple):
    active: bool
    sorted_index: int
    atom: int
    system: int
    fractions: Vector
    cutoff: float
    is_last_round: bool
    radius: float  # in the search cell's unit: no pair is longer in float64 coordinates
    outer: np.float32  # for the filter: a larger squared distance is never a pair
    inner: np.float32  # and a smaller one than this is always within the cutoff
    start: int  # the first slot for its codes
    capacity: int


def first_row(batch: Batch, atom: int) -> int:
    """A repeated target is searched for its first row only."""
    return batch.rows - batch.first_rows[atom] if batch.targets.width else atom


def row_start(out: Output, row: int) -> int:
    return row * out.size if out.layout == MATRIX else out.starts[row]


def open_row(job: CudaJob, sorted_index: int, active: bool, scale: float) -> Row:
    """In a search for the k nearest, the radius is `scale` times the system's FIRST_RADIUS."""
    systems, rules, out = job.systems, job.rules, job.out
    sorted_index = min(sorted_index, job.batch.atoms - 1)
    atom = int64(job.lookup.order[sorted_index])
    system, row = int64(job.batch.atom_systems[atom]), first_row(job.batch, atom)
    active = active and integer(systems, system, SEARCHED) != 0 and row < job.batch.rows
    start, capacity = 0, 0
    if active and out.action == WRITE:
        start, capacity = row_start(out, row), int64(out.counts[row])
        active = capacity > 0
    if not active:
        none = np.float32(0.0)
        return Row(
            False, sorted_index, atom, system, (0.0, 0.0, 0.0), 0.0, True, 0.0, none, none, 0, 0
        )

    cutoff = real(systems, system, CUTOFF)
    if rules.radii.width:
        widest = read_real(rules.radii, atom) + real(systems, system, LARGEST_RADIUS)
        cutoff = min(cutoff, widest + rules.skin)
    elif out.cutoff.width and out.action != SELECT:
        cutoff = min(cutoff, read_real(out.cutoff, 0) + rules.skin)
    longest, is_last_round = cutoff, True
    if out.action == SELECT:
        is_last_round = not scale * real(systems, system, FIRST_RADIUS) < cutoff
        longest = cutoff = cutoff if is_last_round else scale * real(systems, system, FIRST_RADIUS)
    elif rules.nearest:
        longest = min(cutoff, nearest_radius(rules, job.batch.atoms, sorted_index))
    unit, error_bound = real(systems, system, UNIT), real(systems, system, ERROR_BOUND)
    radius, filter_error = (
        outer_radius(longest, unit, error_bound),
        real(systems, system, FILTER_ERROR_BOUND),
    )
    outer, inner = (
        radius + filter_error,
        max(inner_radius(cutoff, unit, error_bound) - filter_error, 0.0),
    )
    own = job.lookup.fractions
    return Row(
        True, sorted_index, atom, system, (own[3 * atom], own[3 * atom + 1], own[3 * atom + 2]),
        cutoff, is_last_round, radius, np.float32(outer * outer), np.float32(inner * inner),
        start, capacity,
    )  # fmt: skip


def search_row(job: CudaJob, sorted_index: int, active: bool, method: Any) -> None:
    """All lanes of a warp must call this. With `nearest`, it repeats until a row has k pairs."""
    scale = 1.0
    while True:
        row = open_row(job, sorted_index, active, scale)
        growth = close_row(job, row, method(job, row))
        active, scale = growth > 0.0, scale * growth
        if not ballot(active):
            return


def no_pairs(_job: CudaJob, _row: Row) -> int:
    return 0


def close_row(job: CudaJob, row: Row, found: int) -> float:
    """Returns the factor by which the radius of the next round grows, or 0 if the row is done."""
    if row.active and job.out.action == COUNT:
        job.out.atom_counts[row.atom] = min(found, MAX_PAIRS_IN_A_ROW)
    elif row.active and job.out.action == SELECT and found < job.rules.nearest:
        job.rules.nearest_lengths[kth_place(job.rules, job.batch.atoms, row.sorted_index)] = (
            math.inf
        )
        if not row.is_last_round:
            return _GROWTH if found > 1 else _GROWTH_IF_ALONE
    return 0.0


def fraction_reach(systems: SystemRecords, row: Row, axis: int) -> float:
    """The row's radius in fractional coordinates along an axis."""
    return row.radius * real(systems, row.system, PER_UNIT + axis)


def image_range(systems: SystemRecords, row: Row, axis: int, fraction: float) -> tuple[int, int]:
    """The first image along an axis that can hold a neighbor, and the one after the last."""
    images, reach = integer(systems, row.system, IMAGES + axis), fraction_reach(systems, row, axis)
    if images == 0:
        return 0, 1
    first, last = int64(floor(fraction - reach)), int64(floor(fraction + reach))
    return max(first, -images), min(last, images) + 1


def for_each_image(job: CudaJob, row: Row, search_image: Any, where: Any, found: int) -> int:
    if row.active:
        first_a, end_a = image_range(job.systems, row, 0, row.fractions[0])
        first_b, end_b = image_range(job.systems, row, 1, row.fractions[1])
        first_c, end_c = image_range(job.systems, row, 2, row.fractions[2])
        for a in range(first_a, end_a):
            for b in range(first_b, end_b):
                for c in range(first_c, end_c):
                    found = search_image(job, row, (a, b, c), where, found)
    return found


def _filter(sites: Any, first: int, count: int, centre: Any, row: Row) -> tuple[int, int]:
    """Two masks for up to 32 sites: those that may be pairs, and those that surely are."""
    near, sure = np.uint32(0), np.uint32(0)
    for k in range(first + count - 1, first - 1, -1):
        x, y, z = sites[0][k] - centre[0], sites[1][k] - centre[1], sites[2][k] - centre[2]
        square = fused(z, z, fused(y, y, x * x))
        near = np.uint32(np.uint32(near + near) + np.uint32(square < row.outer))
        sure = np.uint32(np.uint32(sure + sure) + np.uint32(square < row.inner))
    return int64(near), int64(sure)


def scan_run(job: CudaJob, row: Row, image: Image, run: Any, found: int) -> int:
    """`run` has the sites' arrays, the sorted index at which those begin, and the range to scan."""
    a, b, c = row.fractions
    rotated_cell = matrix(job.systems, row.system, ROTATED_CELL)
    centre = combine((a - image[0], b - image[1], c - image[2]), rotated_cell)
    return scan_around(job, row, image, centre, run, found)


def scan_around(job: CudaJob, row: Row, image: Image, centre: Vector, run: Any, found: int) -> int:
    """`centre` is the row's site, minus the offset of the image."""
    sites, first_index, begin, end = run
    rounded = np.float32(centre[0]), np.float32(centre[1]), np.float32(centre[2])
    skips_itself = not (job.rules.self_pairs or image[0] | image[1] | image[2])
    for first in range(begin, end, WARP):
        near, sure = _filter(sites, first - first_index, min(end - first, WARP), rounded, row)
        if skips_itself and first <= row.sorted_index < first + WARP:
            near &= ~(1 << row.sorted_index - first)
        found = take_near(job, row, image, first, (near, sure), found)
    return found


def take_near(job: CudaJob, row: Row, image: Image, first: int, bits: Any, found: int) -> int:
    """`bits` are the masks of `_filter`. Their lowest bit is for the sorted index `first`."""
    near, sure = bits
    if job.out.action == COUNT and not (job.rules.half or job.rules.has_rules):
        found, near = found + count_bits(near & sure), near & ~sure
    while near:
        bit = lowest_bit(near)
        found = _visit(job, row, first + bit, image, sure >> bit & 1 != 0, found)
        near &= near - 1
    return found


def _visit(
    job: CudaJob, row: Row, sorted_index: int, image: Image, is_sure: bool, found: int
) -> int:
    """Apply the exact test and the rules where needed, and store the code if the row has a slot."""
    rules, action, codec = job.rules, job.out.action, codec_of(job.systems, job.lookup, row.system)
    if rules.half and job.lookup.order[sorted_index] < row.atom:
        return found
    code = encode(codec, sorted_index, image)
    if rules.has_rules or not is_sure or (rules.half and sorted_index == row.sorted_index):
        atom, neighbor, positions = (
            row.atom,
            int64(job.lookup.order[sorted_index]),
            job.batch.positions,
        )
        shift = given_shift(codec, atom, neighbor, image)
        origin, point = read_vector(positions, atom), read_vector(positions, neighbor)
        length = distance(displacement(origin, point, shift, matrix(job.systems, row.system, CELL)))
        if not length < min(row.cutoff, pair_cutoff(rules, atom, neighbor)):
            return found
        if rules.half and neighbor == atom and is_below(shift, (0.0, 0.0, 0.0)):
            return found
        if is_excluded(rules, atom, neighbor, shift):
            return found
        if action == SELECT:
            insert_nearest(rules, codec, job.batch.atoms, row.sorted_index, found, length, code)
        elif rules.nearest and not is_among_nearest(
            rules, codec, job.batch.atoms, row.sorted_index, length, code
        ):
            return found
    if found < row.capacity:
        job.out.pairs.j[row.start + found] = code
    return found + 1
