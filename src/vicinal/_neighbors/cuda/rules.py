"""The options that thin a row: pair cutoffs, exclusions and the k nearest."""

import math

from ..._runtime.cuda.intrinsics import int64
from ..geometry import Vector
from .access import read_integer, read_real
from .codes import Frame, precedes
from .records import Rules


def pair_cutoff(rules: Rules, atom: int, neighbor: int) -> float:
    if rules.radii.width:
        return read_real(rules.radii, atom) + read_real(rules.radii, neighbor) + rules.skin
    if rules.types.width:
        k = rules.type_rows[atom] * rules.type_count + rules.type_rows[neighbor]
        return rules.type_table[k] + rules.skin
    return math.inf


def is_excluded(rules: Rules, atom: int, neighbor: int, shift: Vector) -> bool:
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


def _is_nearer(rules: Rules, frame: Frame, length: float, code: int, k: int) -> bool:
    if length != rules.nearest_lengths[k]:
        return length < rules.nearest_lengths[k]
    return precedes(frame, code, int64(rules.nearest_codes[k]))


def offer(
    rules: Rules, frame: Frame, slots: int, slot: int, found: int, length: float, code: int
) -> None:
    """Insert a pair among the nearest of the `found` so far."""
    rank = min(found, rules.nearest)
    while rank > 0 and _is_nearer(rules, frame, length, code, (rank - 1) * slots + slot):
        if rank < rules.nearest:
            k = rank * slots + slot
            rules.nearest_lengths[k] = rules.nearest_lengths[k - slots]
            rules.nearest_codes[k] = rules.nearest_codes[k - slots]
        rank -= 1
    if rank < rules.nearest:
        k = rank * slots + slot
        rules.nearest_lengths[k], rules.nearest_codes[k] = length, code


def last_place(rules: Rules, slots: int, slot: int) -> int:
    """Of the k-th nearest. Its length is infinite if there are fewer."""
    return (rules.nearest - 1) * slots + slot


def nearest_reach(rules: Rules, slots: int, slot: int) -> float:
    tolerance = read_real(rules.tolerance, 0) if rules.tolerance.width else 0.0
    return rules.nearest_lengths[last_place(rules, slots, slot)] + tolerance


def is_among_nearest(
    rules: Rules, frame: Frame, slots: int, slot: int, length: float, code: int
) -> bool:
    reach = nearest_reach(rules, slots, slot)
    if length != reach or rules.tolerance.width:
        return length <= reach
    return not precedes(frame, int64(rules.nearest_codes[last_place(rules, slots, slot)]), code)
