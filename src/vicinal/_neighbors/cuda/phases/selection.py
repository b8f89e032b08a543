"""The options that remove pairs from a row: pair cutoffs, exclusions and the k nearest."""

import math

from ...._runtime.cuda.intrinsics import int32
from ...core.type_table import type_cutoff
from ..access import read_integer, read_real
from ..codes import Shift, precedes
from ..records import CudaJob, SelectionRules


def pair_cutoff(rules: SelectionRules, atom: int, neighbor: int) -> float:
    if rules.radii.width:
        return read_real(rules.radii, atom) + read_real(rules.radii, neighbor) + rules.skin
    if rules.types.width:
        key = rules.type_rows[atom] * rules.type_count + rules.type_rows[neighbor]
        length = type_cutoff(rules.type_lengths, rules.type_keys, rules.type_key_count, key)
        return length + rules.skin
    return math.inf


def is_excluded(rules: SelectionRules, atom: int, neighbor: int, shift: Shift) -> bool:
    if rules.groups.width:
        return read_integer(rules.groups, atom) == read_integer(rules.groups, neighbor)
    link = rules.first_links[atom] if rules.exclusions else 0
    while link:
        first, column = (link - 1 >> 1) * rules.exclusion_columns, link - 1 & 1
        matches = read_integer(rules.exclude, first + 1 - column) == neighbor
        if matches and rules.exclusion_columns > 2:
            for k in range(3):
                matches &= read_integer(rules.exclude, first + 2 + k) == shift[k] * (1 - 2 * column)
        if matches:
            return True
        link = rules.next_links[link - 1]
    return False


def _is_nearer(job: CudaJob, system: int, length: float, code: int, k: int) -> bool:
    if length != job.rules.nearest_lengths[k]:
        return length < job.rules.nearest_lengths[k]
    return precedes(job.systems, system, code, int32(job.rules.nearest_codes[k]))


def insert_nearest(
    job: CudaJob, system: int, sorted_index: int, found: int, length: float, code: int
) -> None:
    """One step of an insertion sort, which keeps the k nearest of the pairs found so far."""
    rules, atoms = job.rules, job.batch.atoms
    rank = min(found, rules.nearest)
    while rank > 0 and _is_nearer(job, system, length, code, (rank - 1) * atoms + sorted_index):
        if rank < rules.nearest:
            k = rank * atoms + sorted_index
            rules.nearest_lengths[k] = rules.nearest_lengths[k - atoms]
            rules.nearest_codes[k] = rules.nearest_codes[k - atoms]
        rank -= 1
    if rank < rules.nearest:
        k = rank * atoms + sorted_index
        rules.nearest_lengths[k], rules.nearest_codes[k] = length, code


def kth_place(job: CudaJob, sorted_index: int) -> int:
    """Where a row's k-th nearest is stored. Its length is infinite if the row has fewer pairs."""
    return (job.rules.nearest - 1) * job.batch.atoms + sorted_index


def nearest_radius(job: CudaJob, sorted_index: int) -> float:
    tolerance = read_real(job.rules.tolerance, 0) if job.rules.tolerance.width else 0.0
    return job.rules.nearest_lengths[kth_place(job, sorted_index)] + tolerance


def is_among_nearest(
    job: CudaJob, system: int, sorted_index: int, length: float, code: int
) -> bool:
    """Without a tolerance, a tie with the k-th nearest is decided by `(j, S)`."""
    radius = nearest_radius(job, sorted_index)
    if length != radius or job.rules.tolerance.width:
        return length <= radius
    kth_code = int32(job.rules.nearest_codes[kth_place(job, sorted_index)])
    return not precedes(job.systems, system, kth_code, code)
