"""Cutoffs that depend on the pair."""

from __future__ import annotations  # so that `help` shows "ArrayLike", and not what it stands for

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._arrays.host import as_floats, as_integers, is_foreign
from ..._arrays.scalars import as_length
from ...errors import InputError
from . import messages
from .batch import Batch
from .type_cutoffs import TypeTable, read_entries, read_types, type_table, warn_of_unmatched

# The search length when all cutoffs of a rule are zero. It must be positive, and finds no pair.
NO_CUTOFF = sys.float_info.min
INFINITE_CUTOFF = sys.float_info.max  # what the search takes for `math.inf`
_LONGEST = {4: float(np.finfo(np.float32).max), 8: sys.float_info.max}  # by item size


@dataclass(frozen=True, eq=False)
class Radii:
    """A cutoff of `radii[i] + radii[j]`, for one non-negative radius per atom.

    To find bonds, pass covalent radii that are scaled by about 1.2.

    Examples:
        >>> import vicinal
        >>> water = [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]
        >>> bonds = vicinal.neighbor_list(water, vicinal.Radii([0.8, 0.4, 0.4]), half=True)
        >>> bonds.i.tolist(), sorted(bonds.j.tolist())
        ([0, 0], [1, 2])
    """

    radii: ArrayLike


@dataclass(frozen=True, eq=False)
class TypeCutoffs:
    """A cutoff for each pair of atom types.

    Attributes:
        types: an integer or a string for each atom.
        cutoffs: such as `{(1, 8): 1.2}`; an entry serves both orders of its types.
        default: for the pairs of types that are not named. Zero leaves them out.

    It may name types that no atom has. A search warns if one differs from an atom's type only in
    letter case, or if no atom has any of them.

    Examples:
        >>> import vicinal
        >>> water = [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]
        >>> only_hh = vicinal.TypeCutoffs(["O", "H", "H"], {("H", "H"): 2.0})
        >>> pairs = vicinal.neighbor_list(water, only_hh, half=True)
        >>> pairs.i.tolist(), pairs.j.tolist()
        ([1], [2])
    """

    types: ArrayLike
    cutoffs: Mapping[tuple[Any, Any], float]
    default: float = 0.0


Cutoff = float | Radii | TypeCutoffs


class PairCutoffs(NamedTuple):
    """Per-atom radii, or per-atom rows of a table of cutoffs; atoms are grouped by system."""

    radii: np.ndarray | None
    types: np.ndarray | None
    table: TypeTable | None
    limits: np.ndarray  # by atom: the largest cutoff of its pairs

    def cutoffs(self, i: np.ndarray, j: np.ndarray) -> Any:
        if self.radii is not None:
            return self.radii[i] + self.radii[j]
        assert self.types is not None and self.table is not None
        return self.table.cutoffs(self.types[i], self.types[j])

    def widened(self, skin: float) -> PairCutoffs:
        return PairCutoffs(
            None if self.radii is None else self.radii + 0.5 * skin,
            self.types,
            None if self.table is None else self.table._replace(lengths=self.table.lengths + skin),
            self.limits + skin,
        )


def read_cutoff(
    cutoff: object, batch: Batch, may_be_infinite: bool, has_values: bool
) -> tuple[tuple[float, ...], PairCutoffs | None]:
    """The lengths to search within, and the rule that gives each pair a cutoff of its own.

    `has_values` is false if the arrays are stand-ins.
    """
    if isinstance(cutoff, float) and not may_be_infinite:
        return (as_length("cutoff", cutoff),), None
    if isinstance(cutoff, tuple):
        if not cutoff:
            raise InputError("cutoff is an empty tuple", "give at least one length")
        lengths = [
            read_length(f"cutoff[{k}]", each, may_be_infinite) for k, each in enumerate(cutoff)
        ]
        return tuple(lengths), None
    if isinstance(cutoff, Radii | TypeCutoffs):
        rule = (
            _radii(cutoff, batch)
            if isinstance(cutoff, Radii)
            else _types(cutoff, batch, has_values)
        )
        return (as_length("the largest cutoff", rule.limits.max(initial=0) or NO_CUTOFF),), rule
    if isinstance(cutoff, list | dict) or getattr(cutoff, "shape", ()) != ():
        raise InputError(
            f"cutoff must be a number, got a {type(cutoff).__name__}",
            "pass a tuple for several "
            "cutoffs, vicinal.Radii for per-atom radii or vicinal.TypeCutoffs for pairs of types",
        )
    return (read_length("cutoff", cutoff, may_be_infinite),), None


def read_length(name: str, value: object, may_be_infinite: bool) -> float:
    if (
        may_be_infinite
        and isinstance(value, float | np.floating | np.ndarray)
        and value == math.inf
    ):
        return INFINITE_CUTOFF
    return as_length(name, value)


def _per_atom(name: str, values: np.ndarray, batch: Batch) -> np.ndarray:
    if values.shape != (len(batch.positions),):
        raise InputError(
            f"{name} must have shape ({len(batch.positions)},), one per atom; got {values.shape}"
        )
    return values.copy() if batch.original_indices is None else values[batch.original_indices]


def _radii(cutoff: Radii, batch: Batch) -> PairCutoffs:
    radii = _per_atom("radii", as_floats("radii", cutoff.radii), batch)
    unusable = ~((radii >= 0) & (radii < np.inf))
    if unusable.any():
        atom = int(unusable.argmax())
        raise messages.unusable_radius(batch.atom_name(atom), radii[atom])
    sizes = batch.sizes()[batch.sizes() > 0]
    with np.errstate(over="ignore"):
        limits = radii + np.maximum.reduceat(radii, sizes.cumsum() - sizes).repeat(sizes)
    return PairCutoffs(radii, None, None, limits)


def numbered_types(cutoff: TypeCutoffs) -> TypeCutoffs:
    """The same cutoffs, with integers in place of any names."""
    if not isinstance(cutoff.cutoffs, Mapping):
        read_entries(cutoff.cutoffs, None)  # which refuses it
    if is_foreign(cutoff.types) or (types := read_types(cutoff.types)).dtype.kind != "U":
        return cutoff
    names, numbers = np.unique(types, return_inverse=True)
    number = {name: k for k, name in enumerate(names.tolist())}
    entries = read_entries(cutoff.cutoffs, True)
    warn_of_unmatched(entries, number)
    lengths = {
        (number[first], number[second]): length
        for (first, second), length in entries.items()
        if first in number and second in number
    }
    return TypeCutoffs(numbers, lengths, cutoff.default)


def _types(cutoff: TypeCutoffs, batch: Batch, has_values: bool) -> PairCutoffs:
    types = read_types(cutoff.types)
    named = types.dtype.kind == "U"
    types = _per_atom("types", types if named else as_integers("types", types), batch)
    entries = read_entries(cutoff.cutoffs, named if len(types) else None)
    present, types = np.unique(types, return_inverse=True)
    if has_values:
        warn_of_unmatched(entries, present.tolist())

    # The types that no entry names share one row, so the table stays small.
    in_entries = {first for first, _ in entries}
    names = [name if name in in_entries else None for name in present.tolist()]
    rows = {name: row for row, name in enumerate(dict.fromkeys(names))}
    table = type_table(entries, cutoff.default, rows)
    types = np.array([rows[name] for name in names], np.int64)[types]
    return PairCutoffs(None, types, table, table.largest()[types])


def padding_length(cutoff: float, itemsize: int) -> float:
    """The length of the vector in a slot that holds no pair."""
    longest = _LONGEST[itemsize]
    return 1.0 if cutoff == NO_CUTOFF else cutoff if cutoff < longest else longest
