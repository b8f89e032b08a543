"""Cutoffs that depend on the pair."""

from __future__ import annotations  # so that `help` shows "ArrayLike", and not what it stands for

import numbers
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._arrays.host import as_array, as_floats, as_integers, is_foreign
from ..._arrays.scalars import as_length
from ...errors import InputError
from . import messages
from .batch import Batch

# The search length when all cutoffs of a rule are zero. It must be positive, and finds no pair.
NO_CUTOFF = sys.float_info.min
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
    table: np.ndarray | None
    limits: np.ndarray  # by atom: the largest cutoff of its pairs

    def cutoffs(self, i: np.ndarray, j: np.ndarray) -> Any:
        if self.radii is not None:
            return self.radii[i] + self.radii[j]
        assert self.types is not None and self.table is not None
        return self.table[self.types[i], self.types[j]]

    def widened(self, skin: float) -> PairCutoffs:
        return PairCutoffs(
            None if self.radii is None else self.radii + 0.5 * skin,
            self.types,
            None if self.table is None else self.table + skin,
            self.limits + skin,
        )


def read_cutoff(cutoff: object, batch: Batch) -> tuple[tuple[float, ...], PairCutoffs | None]:
    """The lengths to search within, and the rule that gives each pair a cutoff of its own."""
    if isinstance(cutoff, float):
        return (as_length("cutoff", cutoff),), None
    if isinstance(cutoff, tuple):
        if not cutoff:
            raise InputError("cutoff is an empty tuple", "give at least one length")
        return tuple(as_length(f"cutoff[{k}]", each) for k, each in enumerate(cutoff)), None
    if isinstance(cutoff, Radii | TypeCutoffs):
        rule = _radii(cutoff, batch) if isinstance(cutoff, Radii) else _types(cutoff, batch)
        return (as_length("the largest cutoff", rule.limits.max(initial=0) or NO_CUTOFF),), rule
    if isinstance(cutoff, list | dict) or getattr(cutoff, "shape", ()) != ():
        raise InputError(
            f"cutoff must be a number, got a {type(cutoff).__name__}",
            "pass a tuple for several "
            "cutoffs, vicinal.Radii for per-atom radii or vicinal.TypeCutoffs for pairs of types",
        )
    return (as_length("cutoff", cutoff),), None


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


def _type_array(cutoff: TypeCutoffs) -> np.ndarray:
    types = as_array("types", cutoff.types)
    if types.dtype.kind in "OT":  # Python objects, as pandas has them, or NumPy 2 strings
        types = as_array("types", types.tolist())
    return types


def numbered_types(cutoff: TypeCutoffs) -> TypeCutoffs:
    """The same cutoffs, with integers in place of any names."""
    if not isinstance(cutoff.cutoffs, Mapping):
        read_type_lengths(cutoff, None)  # which refuses it
    if is_foreign(cutoff.types) or (types := _type_array(cutoff)).dtype.kind != "U":
        return cutoff
    names, numbers = np.unique(types, return_inverse=True)
    number = {name: k for k, name in enumerate(names.tolist())}
    lengths = {
        (number[first], number[second]): length
        for (first, second), length in read_type_lengths(cutoff, True).items()
        if first in number and second in number
    }
    return TypeCutoffs(numbers, lengths, cutoff.default)


def _types(cutoff: TypeCutoffs, batch: Batch) -> PairCutoffs:
    types = _type_array(cutoff)
    named = types.dtype.kind == "U"
    types = _per_atom("types", types if named else as_integers("types", types), batch)
    lengths = read_type_lengths(cutoff, named if len(types) else None)

    # The types that no entry names share one row, so the table stays small.
    present, types = np.unique(types, return_inverse=True)
    in_entries = {first for first, _ in lengths}
    names = [name if name in in_entries else None for name in present.tolist()]
    rows = {name: row for row, name in enumerate(dict.fromkeys(names))}
    table = type_table(cutoff, lengths, rows)
    types = np.array([rows[name] for name in names], np.int64)[types]
    return PairCutoffs(None, types, table, table.max(axis=1, initial=0)[types])


def type_table(
    cutoff: TypeCutoffs, lengths: dict[tuple[Any, Any], float], rows: dict[Any, int]
) -> np.ndarray:
    table = np.full((len(rows),) * 2, as_length("default", cutoff.default, zero_allowed=True))
    for (first, second), length in lengths.items():
        if first in rows and second in rows:
            table[rows[first], rows[second]] = length
    return table


def read_type_lengths(cutoff: TypeCutoffs, named: bool | None) -> dict[tuple[Any, Any], float]:
    """The entries in both orders. `named` tells if the types are strings, if there are any."""
    if not isinstance(cutoff.cutoffs, Mapping):
        raise InputError(
            f"TypeCutoffs needs a dict such as {{(1, 8): 1.2}}, got {cutoff.cutoffs!r}"
        )
    lengths: dict[tuple[Any, Any], float] = {}
    kind = object if named is None else str if named else numbers.Integral
    for key, value in cutoff.cutoffs.items():
        if not (isinstance(key, tuple) and len(key) == 2 and all(isinstance(k, kind) for k in key)):
            like = "strings" if named else "integers"
            raise InputError(
                f"the keys of TypeCutoffs must be two {like}, as its types are; got {key!r}"
            )
        length = as_length(f"the cutoff of types {key}", value, zero_allowed=True)
        if lengths.get(key, length) != length:
            raise InputError(
                f"TypeCutoffs gives {key} the cutoff {length}, but its reverse {lengths[key]}"
            )
        lengths[key] = lengths[key[::-1]] = length
    return lengths


def padding_length(cutoff: float, itemsize: int) -> float:
    """The length of the vector in a slot that holds no pair."""
    longest = _LONGEST[itemsize]
    return 1.0 if cutoff == NO_CUTOFF else cutoff if cutoff < longest else longest
