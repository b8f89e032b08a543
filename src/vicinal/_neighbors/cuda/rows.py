"""What every method does for a row, which is one thread's: filter runs of sites, and act on hits.

A method is a function `(job, row) -> found` that shows each candidate to `scan_run` once.
`found` counts pairs. In a potential's copy of a method it holds sums, as that has other functions
for `no_pairs`, `take_near` and `close_row`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.compiler import floor
from ..._runtime.cuda.intrinsics import WARP, ballot, count_bits, fused, int64, lowest_bit
from ..frame import inner_radius, outer_radius
from ..geometry import Vector, combine, displacement, distance
from .access import integer, matrix, read_real, read_vector, real
from .codes import Image, encode, frame_of, given_shift, is_below
from .records import (
    CELL,
    COUNT,
    CUTOFF,
    FILTER_SLACK,
    FIRST_REACH,
    IMAGES,
    LARGEST_RADIUS,
    MATRIX,
    PER_UNIT,
    SEARCHED,
    SELECT,
    SLACK,
    UNIT,
    UPRIGHT,
    WRITE,
    Batch,
    Job,
    Output,
    Systems,
)
from .rules import is_among_nearest, is_excluded, last_place, nearest_reach, offer, pair_cutoff

_GROWTH, _GROWTH_IF_ALONE = 1.5, 4.0
MOST_PAIRS_IN_A_ROW = 2**31 - 1


class Row(NamedTuple):
    active: bool
    slot: int
    atom: int
    system: int
    fractions: Vector
    cutoff: float
    is_last_round: bool
    radius: float  # in units: no pair is longer in float64 coordinates
    outer: np.float32  # for the filter: nor is its square, and
    inner: np.float32  # all below this square are within the cutoff
    start: int  # where its codes go
    room: int


def first_row(batch: Batch, atom: int) -> int:
    """A repeated target is searched for its first row only."""
    return batch.rows - batch.first_rows[atom] if batch.targets.width else atom


def row_start(out: Output, row: int) -> int:
    return row * out.size if out.layout == MATRIX else out.starts[row]


def open_row(job: Job, slot: int, active: bool, reach: float) -> Row:
    """`reach` limits a round of the selection, as a multiple of the system's first."""
    systems, rules, out = job.systems, job.rules, job.out
    slot = min(slot, job.batch.atoms - 1)
    atom = int64(job.lookup.order[slot])
    system, row = int64(job.batch.atom_systems[atom]), first_row(job.batch, atom)
    active = active and integer(systems, system, SEARCHED) != 0 and row < job.batch.rows
    start, room = 0, 0
    if active and out.action == WRITE:
        start, room = row_start(out, row), int64(out.counts[row])
        active = room > 0
    if not active:
        none = np.float32(0.0)
        return Row(False, slot, atom, system, (0.0, 0.0, 0.0), 0.0, True, 0.0, none, none, 0, 0)

    cutoff = real(systems, system, CUTOFF)
    if rules.radii.width:
        widest = read_real(rules.radii, atom) + real(systems, system, LARGEST_RADIUS)
        cutoff = min(cutoff, widest + rules.skin)
    elif out.cutoff.width and out.action != SELECT:
        cutoff = min(cutoff, read_real(out.cutoff, 0) + rules.skin)
    longest, is_last_round = cutoff, True
    if out.action == SELECT:
        is_last_round = not reach * real(systems, system, FIRST_REACH) < cutoff
        longest = cutoff = cutoff if is_last_round else reach * real(systems, system, FIRST_REACH)
    elif rules.nearest:
        longest = min(cutoff, nearest_reach(rules, job.batch.atoms, slot))
    unit, slack = real(systems, system, UNIT), real(systems, system, SLACK)
    radius, rounding = outer_radius(longest, unit, slack), real(systems, system, FILTER_SLACK)
    outer, inner = radius + rounding, max(inner_radius(cutoff, unit, slack) - rounding, 0.0)
    own = job.lookup.fractions
    return Row(
        True, slot, atom, system, (own[3 * atom], own[3 * atom + 1], own[3 * atom + 2]), cutoff,
        is_last_round, radius, np.float32(outer * outer), np.float32(inner * inner), start, room,
    )  # fmt: skip


def search_row(job: Job, slot: int, active: bool, method: Any) -> None:
    """All lanes of a warp must call this. The selection widens until each has its k nearest."""
    reach = 1.0
    while True:
        row = open_row(job, slot, active, reach)
        growth = close_row(job, row, method(job, row))
        active, reach = growth > 0.0, reach * growth
        if not ballot(active):
            return


def no_pairs(_job: Job, _row: Row) -> int:
    return 0


def close_row(job: Job, row: Row, found: int) -> float:
    """Returns by how much the next round must reach further, or 0 if the row is settled."""
    if row.active and job.out.action == COUNT:
        job.out.atom_counts[row.atom] = min(found, MOST_PAIRS_IN_A_ROW)
    elif row.active and job.out.action == SELECT and found < job.rules.nearest:
        job.rules.nearest_lengths[last_place(job.rules, job.batch.atoms, row.slot)] = math.inf
        if not row.is_last_round:
            return _GROWTH if found > 1 else _GROWTH_IF_ALONE
    return 0.0


def fraction_reach(systems: Systems, row: Row, axis: int) -> float:
    return row.radius * real(systems, row.system, PER_UNIT + axis)


def image_range(systems: Systems, row: Row, axis: int, fraction: float) -> tuple[int, int]:
    """The first image along an axis that can hold a neighbor, and the one after the last."""
    images, reach = integer(systems, row.system, IMAGES + axis), fraction_reach(systems, row, axis)
    if images == 0:
        return 0, 1
    first, last = int64(floor(fraction - reach)), int64(floor(fraction + reach))
    return max(first, -images), min(last, images) + 1


def for_each_image(job: Job, row: Row, search_image: Any, where: Any, found: int) -> int:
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
    """A bit for each of up to 32 sites: whether it may be a pair, and whether it surely is."""
    near, sure = np.uint32(0), np.uint32(0)
    for k in range(first + count - 1, first - 1, -1):
        x, y, z = sites[0][k] - centre[0], sites[1][k] - centre[1], sites[2][k] - centre[2]
        square = fused(z, z, fused(y, y, x * x))
        near = np.uint32(np.uint32(near + near) + np.uint32(square < row.outer))
        sure = np.uint32(np.uint32(sure + sure) + np.uint32(square < row.inner))
    return int64(near), int64(sure)


def scan_run(job: Job, row: Row, image: Image, run: Any, found: int) -> int:
    """`run` holds the x, y and z of sites, the slot of their first, and the slots to scan."""
    a, b, c = row.fractions
    upright = matrix(job.systems, row.system, UPRIGHT)
    centre = combine((a - image[0], b - image[1], c - image[2]), upright)
    return scan_around(job, row, image, centre, run, found)


def scan_around(job: Job, row: Row, image: Image, centre: Vector, run: Any, found: int) -> int:
    """`centre` is where the row's site lies, as seen from that image."""
    sites, first_slot, begin, end = run
    rounded = np.float32(centre[0]), np.float32(centre[1]), np.float32(centre[2])
    skips_itself = not (job.rules.self_pairs or image[0] | image[1] | image[2])
    for first in range(begin, end, WARP):
        near, sure = _filter(sites, first - first_slot, min(end - first, WARP), rounded, row)
        if skips_itself and first <= row.slot < first + WARP:
            near &= ~(1 << row.slot - first)
        found = take_near(job, row, image, first, (near, sure), found)
    return found


def take_near(job: Job, row: Row, image: Image, first: int, bits: Any, found: int) -> int:
    """`bits` are the filter's, for the slots from `first` on."""
    near, sure = bits
    if job.out.action == COUNT and not (job.rules.half or job.rules.refines):
        found, near = found + count_bits(near & sure), near & ~sure
    while near:
        bit = lowest_bit(near)
        found = _visit(job, row, first + bit, image, sure >> bit & 1 != 0, found)
        near &= near - 1
    return found


def _visit(job: Job, row: Row, slot: int, image: Image, is_sure: bool, found: int) -> int:
    rules, action, frame = job.rules, job.out.action, frame_of(job.systems, job.lookup, row.system)
    if rules.half and job.lookup.order[slot] < row.atom:
        return found
    code = encode(frame, slot, image)
    if rules.refines or not is_sure or (rules.half and slot == row.slot):
        atom, neighbor, positions = row.atom, int64(job.lookup.order[slot]), job.batch.positions
        shift = given_shift(frame, atom, neighbor, image)
        origin, point = read_vector(positions, atom), read_vector(positions, neighbor)
        length = distance(displacement(origin, point, shift, matrix(job.systems, row.system, CELL)))
        if not length < min(row.cutoff, pair_cutoff(rules, atom, neighbor)):
            return found
        if rules.half and neighbor == atom and is_below(shift, (0.0, 0.0, 0.0)):
            return found
        if is_excluded(rules, atom, neighbor, shift):
            return found
        if action == SELECT:
            offer(rules, frame, job.batch.atoms, row.slot, found, length, code)
        elif rules.nearest and not is_among_nearest(
            rules, frame, job.batch.atoms, row.slot, length, code
        ):
            return found
    if found < row.room:
        job.out.pairs.j[row.start + found] = code
    return found + 1
