"""The rules of reverse pairs and of triplets, for the kernels of every device."""

import numpy as np

from ..._runtime.numba.compiler import helper

_KEY_BITS, _KEY_MASK = 32, 2**32 - 1
_GOLDEN_RATIO = 0x61C88647  # 2**32 / φ², as in Fibonacci hashing
_ABOVE_SINGLE_ROUNDING = 1 + 2.0**-23


@helper
def is_valid_row(begin: int, count: int, slots: int) -> bool:
    """The caller may have changed a result's arrays."""
    return count == 0 or (count > 0 and 0 <= begin <= slots - count)


def key_bits(atoms: int) -> tuple[int, int]:
    """The bits that `pair_key` gives to the atom, and to each component of the shift."""
    return atoms.bit_length(), (_KEY_BITS - atoms.bit_length()) // 3


@helper
def pair_key(atom: int, a: int, b: int, c: int, atom_bits: int, shift_bits: int) -> int:
    """An int32 for the neighbor `(atom, S)`. It is unique if each `2 * abs(S) < 2**shift_bits`."""
    shift = a + (b << shift_bits) + (c << 2 * shift_bits)
    return (atom + (shift << atom_bits)) << _KEY_BITS >> _KEY_BITS


@helper
def hash_below(key: int, size: int) -> int:
    """The place of a key in a table of fewer than 2**31 places."""
    mixed = key ^ key >> 5  # in a crystal, a linear hash would collide alike in every row
    return (mixed * _GOLDEN_RATIO & _KEY_MASK) * size >> _KEY_BITS


@helper
def missing_reverse(slot: int, slots: int, is_complete: bool) -> int:
    """What a pair without a reverse gets.

    A result that is not `ok` may have lost that pair, and must stay usable until the caller looks
    at `ok`. In any other, the call raises. Where it cannot, so will an index beyond the end.
    """
    return slots if is_complete else slot


@helper
def triplet_count(members: int, ordered: int) -> int:
    """The triplets of a row, of which `members` pairs are within the inner cutoff."""
    return members * (members - 1) >> (0 if ordered else 1)


def as_single(length: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(length))


@helper
def length_limit(cutoff: float, rounded_cutoff: float, search_cutoff: float) -> float:
    """What a length that is stored as float32 must stay below. The last two are float32 values.

    The search has tested its own cutoff exactly, so a length that was rounded up to it passes.
    """
    return cutoff * _ABOVE_SINGLE_ROUNDING if rounded_cutoff == search_cutoff else cutoff
