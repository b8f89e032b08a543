"""What a scan knows about one row, and the exact test of one of its candidates."""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.intrinsics import (
    BLOCK,
    SharedArray,
    int32,
    reload_quad,
    single_bits,
    single_of,
    store_quad,
    thread_in_block,
)
from ...._runtime.numba.compiler import floor
from ...core.geometry import Vector, combine, distance
from ...core.search_cell import inner_radius, outer_radius
from ...core.verlet_criterion import vector_at
from ..access import first_row, grouped_atom, matrix, narrow, read_real, real, system_at
from ..codes import (
    NO_CODE,
    Image,
    Owner,
    Shift,
    as_reals,
    atom_code,
    image_code,
    is_negative,
    neighbor_of,
    pair_vector,
)
from ..lanes import Group, group_of_size
from ..records import (
    CUTOFF,
    ERROR_BOUND,
    FILTER_ERROR_BOUND,
    FIRST_BAD_INPUT,
    FIRST_RADIUS,
    IMAGES,
    LARGEST_RADIUS,
    PER_UNIT,
    ROTATED_CELL,
    SEARCHED,
    SELECT,
    SUM,
    UNIT,
    WRITE,
    CudaJob,
)
from .selection import is_excluded, nearest_radius, pair_cutoff

Site = tuple[np.float32, np.float32, np.float32]
_ROUND_UP = 1.0 + 2.0**-22  # before a cast to float32
_parked_rows = SharedArray("parked_rows", 4 * BLOCK, np.int32)  # by thread; see `reloaded`


class Row(NamedTuple):
    """Each lane of the group has a copy. An inactive row has no candidate within its radii.

    Each field takes a register throughout the scan, so what is rarely needed is looked up instead.
    """

    group: Group
    active: bool
    sorted_index: int
    owner: Owner
    scale: float  # in a search for the k nearest, the cutoff is this many times FIRST_RADIUS
    radius: np.float32  # in the search cell's unit: no pair is longer in float64 coordinates
    outer: np.float32  # for the filter: a larger squared distance is never a pair
    inner: np.float32  # and a smaller one than this is always within the cutoff
    own_atom_code: int
    skipped_code: int  # of the atom itself, in the home cell


def reloaded(row: Row) -> Row:
    """The same row, read back from shared memory, so that the filter's loop need not hold it."""
    system, grouped_index, radius, bits = reload_quad(_parked_rows(), thread_in_block())
    return Row(
        group_of_size(bits), row.active, row.sorted_index, Owner(system, grouped_index), row.scale,
        single_of(radius), row.outer, row.inner, row.own_atom_code, row.skipped_code,
    )  # fmt: skip


def _full_cutoff(job: CudaJob, owner: Owner) -> float:
    rules, out, cutoff = job.rules, job.out, real(job.systems, owner.system, CUTOFF)
    if rules.radii.width:
        own = read_real(rules.radii, grouped_atom(job, owner.grouped_index))
        return min(cutoff, own + real(job.systems, owner.system, LARGEST_RADIUS) + rules.skin)
    if out.cutoff.width and out.action != SELECT:
        return min(cutoff, read_real(out.cutoff, 0) + rules.skin)
    return cutoff


def _cutoff_of(job: CudaJob, owner: Owner, scale: float) -> float:
    cutoff = _full_cutoff(job, owner)
    if job.out.action != SELECT:
        return cutoff
    return min(cutoff, scale * real(job.systems, owner.system, FIRST_RADIUS))


def is_last_round(job: CudaJob, row: Row) -> bool:
    return not _cutoff_of(job, row.owner, row.scale) < _full_cutoff(job, row.owner)


def row_of(job: CudaJob, owner: Owner) -> int:
    return first_row(job.batch, grouped_atom(job, owner.grouped_index))


def open_row(job: CudaJob, group: Group, sorted_index: int, active: bool, scale: float) -> Row:
    systems, rules, grouped_index = job.systems, job.rules, job.lookup.order[sorted_index]
    system = system_at(job, grouped_index)
    owner = Owner(system, grouped_index)
    active &= (narrow(systems, system, SEARCHED) != 0) & (job.status[FIRST_BAD_INPUT] == 0)
    active &= row_of(job, owner) < job.batch.rows
    if active and job.out.action == WRITE:
        active = job.out.counts[row_of(job, owner)] > 0

    radius, outer, inner = 0.0, 0.0, 0.0
    if active:
        longest = cutoff = _cutoff_of(job, owner, scale)
        if rules.nearest and job.out.action != SELECT:
            longest = min(cutoff, nearest_radius(job, sorted_index))
        unit, error_bound = real(systems, system, UNIT), real(systems, system, ERROR_BOUND)
        radius = outer_radius(longest, unit, error_bound)
        filter_error = real(systems, system, FILTER_ERROR_BOUND)
        outer = radius + filter_error
        inner = max(inner_radius(cutoff, unit, error_bound) - filter_error, 0.0)

    own = atom_code(systems, system, grouped_index)
    at_home = own | image_code(systems, system, (0, 0, 0))
    row = Row(
        group, active, int32(sorted_index), owner, scale, np.float32(radius * _ROUND_UP),
        np.float32(outer * outer), np.float32(inner * inner), own,
        int32(NO_CODE if rules.self_pairs else at_home),
    )  # fmt: skip
    store_quad(
        _parked_rows(),
        thread_in_block(),
        (system, grouped_index, single_bits(row.radius), group.bits),
    )
    return row


def fraction_of(job: CudaJob, owner: Owner, axis: int) -> float:
    return float(job.lookup.fractions[3 * owner.grouped_index + axis])


def fraction_reach(job: CudaJob, row: Row, axis: int) -> float:
    """The row's radius in fractional coordinates along an axis."""
    return np.float64(row.radius) * real(job.systems, row.owner.system, PER_UNIT + axis)


def image_range(job: CudaJob, row: Row, axis: int) -> tuple[int, int]:
    """The first and the last image along an axis that can hold a neighbor."""
    images = narrow(job.systems, row.owner.system, IMAGES + axis)
    fraction, reach = fraction_of(job, row.owner, axis), fraction_reach(job, row, axis)
    if images == 0:
        return int32(0), int32(0)
    first, last = int32(floor(fraction - reach)), int32(floor(fraction + reach))
    return max(first, int32(-images)), min(last, images)


def as_site(point: Vector) -> Site:
    return np.float32(point[0]), np.float32(point[1]), np.float32(point[2])


def centre_in(job: CudaJob, owner: Owner, image: Image) -> Site:
    """An atom's site, minus the offset of an image."""
    a, b, c = vector_at(job.lookup.fractions, 3 * owner.grouped_index)
    rotated_cell = matrix(job.systems, owner.system, ROTATED_CELL)
    return as_site(combine((a - image[0], b - image[1], c - image[2]), rotated_cell))


class Candidate(NamedTuple):
    atom: int
    neighbor: int
    shift: Shift
    vector: Vector
    length: float


def measure(job: CudaJob, row: Row, code: int) -> Candidate:
    owner = row.owner
    atom, (neighbor, shift) = grouped_atom(job, owner.grouped_index), neighbor_of(job, owner, code)
    vector = pair_vector(job, owner.system, atom, neighbor, shift)
    return Candidate(atom, neighbor, shift, vector, distance(vector))


def is_in_reach(job: CudaJob, row: Row, candidate: Candidate) -> bool:
    """The definition of a pair. A half list has only one of each two images of the atom itself."""
    is_halved = (
        job.rules.half != 0 and job.out.action != SUM and candidate.neighbor == candidate.atom
    )
    if is_halved and is_negative(as_reals(candidate.shift)):
        return False
    return candidate.length < _cutoff_of(job, row.owner, row.scale)


def passes_rules(job: CudaJob, row: Row, candidate: Candidate) -> bool:
    """The definition of a pair, with the pair's own cutoff and the exclusions."""
    rules, atom, neighbor = job.rules, candidate.atom, candidate.neighbor
    return (
        is_in_reach(job, row, candidate)
        and candidate.length < pair_cutoff(rules, atom, neighbor)
        and not is_excluded(rules, atom, neighbor, candidate.shift)
    )
