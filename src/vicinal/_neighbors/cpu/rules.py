"""What the options that remove pairs say about one pair."""

import numpy as np

from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import Span
from ..core.bisection import lower_bound
from ..core.geometry import Vector
from ..core.type_table import type_cutoff
from .records import SelectionRules

_USUAL_ENTRIES = 16  # few atoms have more exclusions, so the search for their end looks here first


@helper
def pair_cutoff(rules: SelectionRules, atom: int, neighbor: int) -> float:
    """The cutoff of one pair, from the atoms' radii or from their types."""
    if rules.radii.size:
        return rules.radii[atom] + rules.radii[neighbor]
    key = rules.types[atom] * rules.type_count + rules.types[neighbor]
    return type_cutoff(rules.type_lengths, rules.type_keys, rules.type_keys.size, key)


@helper
def exclusions_of(rules: SelectionRules, atom: int) -> tuple[int, int]:
    """The range of an atom's entries in the table of exclusions."""
    keys = rules.exclusion_keys
    first = lower_bound(keys, 0, keys.size, atom << 32)
    end = min(first + _USUAL_ENTRIES, keys.size)
    end = keys.size if end < keys.size and keys[end] >> 32 == atom else end
    return first, lower_bound(keys, first, end, (atom + 1) << 32)


@helper
def is_excluded(
    rules: SelectionRules, entries: tuple[int, int], atom: int, neighbor: int, shift: Vector
) -> bool:
    keys, shifts, key = rules.exclusion_keys, rules.exclusion_shifts, atom << 32 | neighbor
    match = lower_bound(keys, entries[0], entries[1], key)
    while match < entries[1] and keys[match] == key:
        if not shifts.size or (
            (shifts[3 * match] == shift[0])
            & (shifts[3 * match + 1] == shift[1])
            & (shifts[3 * match + 2] == shift[2])
        ):
            return True
        match += 1
    return False


@helper
def replace_largest(heap: Span[np.float64], k: int, value: float) -> None:
    """Put a smaller value in place of the top of a max-heap of k lengths. `heap[k]` must be 0."""
    place, child = 0, 1
    while child < k:
        child += heap[child + 1] > heap[child]
        if heap[child] <= value:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = value
