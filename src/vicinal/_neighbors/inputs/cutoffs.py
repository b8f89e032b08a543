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
from .type_cutoffs import (
    TypeTable,
    number_types,
    read_entries,
    read_query_types,
    read_types,
    type_table,
    warn_of_unmatched,
)

# The search length when all cutoffs of a rule are zero. It must be positive, and finds no pair.
NO_CUTOFF = sys.float_info.min
INFINITE_CUTOFF = sys.float_info.max  # what the search takes for `math.inf`
_LONGEST = {4: float(np.finfo(np.float32).max), 8: sys.float_info.max}  # by item size


@dataclass(frozen=True, eq=False)
class Radii:
    """A cutoff of `radii[i] + radii[j]`, for one non-negative radius per atom.

    To find bonds, pass covalent radii that are scaled by about 1.2.

    Attributes:
        radii: one for each atom.
        query_radii: with `queries`, one for each of them, or one number for all.

    Examples:
        >>> import vicinal
        >>> water = [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]
        >>> bonds = vicinal.neighbor_list(water, vicinal.Radii([0.8, 0.4, 0.4]), half=True)
        >>> bonds.i.tolist(), sorted(bonds.j.tolist())
        ([0, 0], [1, 2])
    """

    radii: ArrayLike
    query_radii: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class TypeCutoffs:
    """A cutoff for each pair of atom types.

    Attributes:
        types: an integer or a string for each atom.
        cutoffs: such as `{(1, 8): 1.2}`; an entry serves both orders of its types.
        default: for the pairs of types that are not named. Zero leaves them out.
        query_types: with `queries`, the type of each of them, or one type for all.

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
    query_types: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class SystemCutoffs:
    """A cutoff for each system of a batch.

    Examples:
        >>> import vicinal
        >>> dimers = [[0, 0, 0], [4, 0, 0], [0, 0, 0], [4, 0, 0]]
        >>> cutoffs = vicinal.SystemCutoffs([3.0, 6.0])
        >>> vicinal.neighbor_list(dimers, cutoffs, batch_ptr=[0, 2, 4]).counts.tolist()
        [0, 0, 1, 1]
    """

    cutoffs: ArrayLike


RULES = (Radii, TypeCutoffs, SystemCutoffs)
Cutoff = float | Radii | TypeCutoffs | SystemCutoffs


class PairCutoffs(NamedTuple):
    """Per-atom radii, or per-atom rows of a table of cutoffs; atoms are grouped by system."""

    radii: np.ndarray | None
    types: np.ndarray | None
    table: TypeTable | None
    limits: np.ndarray  # by atom: the largest cutoff of its pairs
    by_system: np.ndarray | None = None  # of `SystemCutoffs`; each radius is then half of it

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
    if isinstance(cutoff, RULES):
        if isinstance(cutoff, TypeCutoffs):
            rule = _types(cutoff, batch, has_values)
        else:
            rule = _radii(cutoff, batch) if isinstance(cutoff, Radii) else _systems(cutoff, batch)
        return (as_length("the largest cutoff", rule.limits.max(initial=0) or NO_CUTOFF),), rule
    if isinstance(cutoff, list | dict) or getattr(cutoff, "shape", ()) != ():
        raise InputError(
            f"cutoff must be a number, got a {type(cutoff).__name__}",
            "pass a tuple for several cutoffs, vicinal.Radii for per-atom radii, "
            "vicinal.TypeCutoffs for pairs of types or vicinal.SystemCutoffs for one per system",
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


def per_atom(name: str, of_atoms: np.ndarray, of_queries: np.ndarray | None, batch: Batch) -> Any:
    """A new array with the values of the atoms and of any queries, grouped by system."""
    atoms, queries = batch.num_atoms, len(batch.positions) - batch.num_atoms
    if of_atoms.shape != (atoms,):
        raise InputError(f"{name} must have shape ({atoms},), one per atom; got {of_atoms.shape}")
    if of_queries is None and batch.first_query is not None:
        raise InputError(
            f"the queries need {name} too", f"pass query_{name}: one for each, or one for all"
        )
    if of_queries is not None and batch.first_query is None:
        raise InputError(f"query_{name} is given, but queries is not")
    if of_queries is not None and of_queries.shape not in ((), (queries,)):
        raise InputError(
            f"query_{name} must have shape ({queries},), one per query; got {of_queries.shape}"
        )
    parts = [] if of_queries is None else [np.broadcast_to(of_queries, queries)]
    values = np.concatenate([of_atoms, *parts])
    return values if batch.original_indices is None else values[batch.original_indices]


def _radii(cutoff: Radii, batch: Batch) -> PairCutoffs:
    given = cutoff.query_radii
    of_queries = None if given is None else as_floats("query_radii", given)
    radii = per_atom("radii", as_floats("radii", cutoff.radii), of_queries, batch)
    unusable = ~((radii >= 0) & (radii < np.inf))
    if unusable.any():
        atom = int(unusable.argmax())
        raise messages.unusable_radius(batch.atom_name(atom), radii[atom])
    sizes = batch.sizes()[batch.sizes() > 0]
    is_atom: Any = True
    if batch.query_begins is not None:
        is_atom = np.arange(len(radii)) < batch.query_begins.repeat(batch.sizes())
    with np.errstate(over="ignore"):
        limits = radii + np.maximum.reduceat(radii * is_atom, sizes.cumsum() - sizes).repeat(sizes)
    if batch.query_begins is not None:
        limits[is_atom] = 0.0  # they have no rows
    return PairCutoffs(radii, None, None, limits)


def check_system_cutoffs(cutoffs: np.ndarray) -> None:
    unusable = ~((cutoffs > 0) & (cutoffs < np.inf))
    if unusable.any():
        raise messages.unusable_system_cutoff(int(unusable.argmax()), cutoffs[unusable][0])


def _systems(cutoff: SystemCutoffs, batch: Batch) -> PairCutoffs:
    cutoffs = as_floats("SystemCutoffs", cutoff.cutoffs).copy()
    if cutoffs.shape != (batch.num_systems,):
        raise InputError(
            f"SystemCutoffs must have shape ({batch.num_systems},), one per system; "
            f"got {cutoffs.shape}"
        )
    check_system_cutoffs(cutoffs)
    limits = cutoffs.repeat(batch.sizes())
    # Halving is exact down to 1e-307. Below 1e-162 every distance is 0, so any cutoff acts alike.
    return PairCutoffs(np.maximum(0.5 * limits, NO_CUTOFF), None, None, limits, cutoffs)


def numbered_types(cutoff: TypeCutoffs) -> TypeCutoffs:
    """The same cutoffs, with integers in place of any names."""
    if not isinstance(cutoff.cutoffs, Mapping):
        read_entries(cutoff.cutoffs, None)  # which refuses it
    if is_foreign(cutoff.types) or (types := read_types(cutoff.types)).dtype.kind != "U":
        return cutoff
    of_queries = read_query_types(cutoff.query_types, types)
    both = types if of_queries is None else np.append(types, of_queries)
    names, numbers = np.unique(both, return_inverse=True)
    number = {name: k for k, name in enumerate(names.tolist())}
    entries = read_entries(cutoff.cutoffs, True)
    warn_of_unmatched(entries, number)
    lengths = {
        (number[first], number[second]): length
        for (first, second), length in entries.items()
        if first in number and second in number
    }
    if of_queries is None:
        return TypeCutoffs(numbers, lengths, cutoff.default)
    numbers, query_numbers = np.split(numbers, [types.size])
    return TypeCutoffs(
        numbers.reshape(types.shape),
        lengths,
        cutoff.default,
        query_numbers.reshape(of_queries.shape),
    )


def _types(cutoff: TypeCutoffs, batch: Batch, has_values: bool) -> PairCutoffs:
    types = read_types(cutoff.types)
    of_queries = read_query_types(cutoff.query_types, types)
    if types.dtype.kind != "U":
        types = as_integers("types", types)
    types = per_atom("types", types, of_queries, batch)
    named = types.dtype.kind == "U"
    entries = read_entries(cutoff.cutoffs, named if len(types) else None)
    present, types = number_types(types)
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
