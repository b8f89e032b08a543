"""A search with any of the cutoffs that matscipy takes."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vicinal

from .._ase_conventions import lengths_by_numbers, read_cutoff
from .._quantities import FIELDS

Array = NDArray[Any]
# With fewer atoms it is faster to search within the longest cutoff, and to drop pairs afterwards.
_MANY_ATOMS = 500


class _ShapeError(vicinal.InputError, TypeError):
    """matscipy raises a `TypeError` for these."""


def search(
    quantities: str, positions: Any, cutoff: Any, cell: Any, pbc: Any, numbers: Any
) -> list[Array]:
    """An array for each letter."""
    atoms, rule = len(positions), None
    if isinstance(cutoff, Mapping) or not (type(cutoff) is float or np.ndim(cutoff) == 0):
        rule = _read_rule(cutoff, atoms, numbers)
        cutoff = rule.longest if atoms < _MANY_ATOMS or rule.is_uniform else rule.widened()
        if rule.is_uniform or (atoms >= _MANY_ATOMS and rule.is_symmetric()):
            rule = None
    pairs = vicinal.neighbor_list(
        positions,
        cutoff if type(cutoff) is float and cutoff > 0 else read_cutoff(cutoff, atoms, None),
        cell,
        pbc,
        vectors="D" in quantities,
        distances="d" in quantities or rule is not None,
    )
    arrays = [getattr(pairs, FIELDS[letter]) for letter in quantities]
    if rule is None:
        return arrays
    kept = (pairs.distances < rule.of_pairs(pairs)).nonzero()[0]
    return [array.take(kept, axis=0) for array in arrays]


class _Radii:
    def __init__(self, radii: Array) -> None:
        shortest, longest = _checked_range(radii)
        self._radii, self.longest, self.is_uniform = radii, 2 * longest, shortest == longest

    def is_symmetric(self) -> bool:
        return True

    def widened(self) -> vicinal.Radii:
        return vicinal.Radii(self._radii)

    def of_pairs(self, pairs: vicinal.NeighborList) -> Any:
        return self._radii.repeat(pairs.counts) + self._radii.take(pairs.j)


class _Table:
    """`table[a, b]` is the cutoff from an atom of type `a` to one of type `b`."""

    def __init__(self, table: Array, types: Array) -> None:
        shortest, self.longest = _checked_range(table)
        self._table, self._types, self.is_uniform = table, types, shortest == self.longest

    def is_symmetric(self) -> bool:
        return bool((self._table == self._table.T).all())

    def widened(self) -> vicinal.TypeCutoffs:
        """The longer cutoff of each two types, as those of vicinal serve both directions."""
        longer = np.maximum(self._table, self._table.T).tolist()
        keys = itertools.combinations_with_replacement(range(len(longer)), 2)
        return vicinal.TypeCutoffs(self._types, {(a, b): longer[a][b] for a, b in keys})

    def of_pairs(self, pairs: vicinal.NeighborList) -> Any:
        rows = (len(self._table) * self._types).repeat(pairs.counts)
        return self._table.take(rows + self._types.take(pairs.j))


def _read_rule(cutoff: Any, atoms: int, numbers: Any) -> _Radii | _Table:
    if not isinstance(cutoff, Mapping):
        cutoff = np.asarray(cutoff, np.float64)
        if cutoff.shape == (atoms,):
            return _Radii(cutoff)
        if cutoff.ndim != 2 or not cutoff.shape[0] == cutoff.shape[1] > 0:
            raise _ShapeError(
                f"cutoff must be a square table, or have shape ({atoms},) with a radius for each "
                f"atom; got {cutoff.shape}"
            )
    present, types = _number_types(numbers, atoms)
    if isinstance(cutoff, Mapping):
        lengths = lengths_by_numbers(cutoff)
        rows = [[lengths.get((min(a, b), max(a, b)), 0.0) for b in present] for a in present]
        return _Table(np.array(rows, np.float64), types)
    # An atomic number beyond the table gets its longest cutoff.
    padded, inside = np.pad(cutoff, (0, 1), constant_values=cutoff.max()), len(cutoff)
    indices = np.array([min(number, inside) for number in present], np.int64)
    return _Table(padded[np.ix_(indices, indices)], types)


def _number_types(numbers: Any, atoms: int) -> tuple[list[int], Array]:
    """The atomic numbers that occur, and each atom's place among them."""
    numbers = np.ones(atoms, np.int64) if numbers is None else np.asarray(numbers)
    if numbers.shape != (atoms,) or (numbers.dtype.kind not in "iu" and atoms > 0):
        raise _ShapeError(
            f"numbers must be ({atoms},) integers, got {numbers.shape} of dtype {numbers.dtype}"
        )
    present = sorted(set(numbers.tolist()))
    if present and present[0] < 0:
        raise vicinal.InputError(f"numbers must not be negative, got {present[0]}")
    return present, np.array(present).searchsorted(numbers)


def _checked_range(lengths: Array) -> tuple[float, float]:
    shortest, longest = (float(lengths.min()), float(lengths.max())) if lengths.size else (0.0, 0.0)
    if not 0 <= shortest <= longest < math.inf:
        bad = longest if shortest >= 0 else shortest
        raise vicinal.InputError(f"each cutoff must be zero or positive and finite, got {bad}")
    return shortest, longest
