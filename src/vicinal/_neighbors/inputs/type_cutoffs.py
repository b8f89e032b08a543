"""Reading and numbering atom types, and the table in which the kernels find their cutoffs."""

import numbers
import warnings
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.detection import framework_of
from ..._arrays.host import as_array, as_integers, is_foreign
from ..._arrays.scalars import as_length
from ...errors import InputError, _quoted

Entries = dict[tuple[Any, Any], float]
_MAX_DENSE_TYPES = 256


class TypeTable(NamedTuple):
    """The cutoffs of types that are numbered from 0. A pair's key is `first * size + second`.

    For few types, `keys` is empty and `lengths` has an element for every key. For many, `keys`
    lists the named pairs in order, and `lengths` has their cutoffs and then the default.
    """

    size: int
    keys: np.ndarray
    lengths: np.ndarray

    def cutoffs(self, first: np.ndarray, second: np.ndarray) -> Any:
        wanted, count = first * self.size + second, len(self.keys)
        if not count:
            return self.lengths[wanted]
        places = np.minimum(self.keys.searchsorted(wanted), count - 1)
        return self.lengths[np.where(self.keys[places] == wanted, places, count)]

    def largest(self) -> Any:
        """The largest cutoff of each type."""
        if not len(self.keys):
            return self.lengths.reshape(self.size, self.size).max(axis=1, initial=0)
        rows = self.keys // self.size
        takes_default = np.bincount(rows, minlength=self.size) < self.size
        largest = np.where(takes_default, self.lengths[-1], 0.0)
        np.maximum.at(largest, rows, self.lengths[:-1])
        return largest


def type_table(entries: Entries, default: object, rows: dict[Any, int]) -> TypeTable:
    """`rows` numbers the types. Entries for any others are left out."""
    size, default = len(rows), as_length("default", default, zero_allowed=True)
    named = {
        rows[a] * size + rows[b]: x for (a, b), x in entries.items() if a in rows and b in rows
    }
    if size <= _MAX_DENSE_TYPES:
        lengths = np.full(size * size, default)
        lengths[list(named)] = list(named.values())
        return TypeTable(size, np.empty(0, np.int64), lengths)
    named.setdefault(0, default)  # so that there is a key
    keys = sorted(named)
    return TypeTable(size, np.array(keys, np.int64), np.array([*map(named.get, keys), default]))


def read_types(given: object, name: str = "types") -> np.ndarray:
    types = as_array(name, given)
    if types.dtype.kind in "OT":  # Python objects, as pandas has them, or NumPy 2 strings
        given = types.tolist()
    elif types.dtype.kind != "U" or isinstance(given, np.ndarray):
        return types
    # NumPy would turn a NaN among strings into the name "nan".
    if isinstance(given, (list, tuple)) and types.ndim == 1:
        kinds = set(map(type, given))
        if wrong := [kind for kind in kinds if not issubclass(kind, (str, numbers.Integral))]:
            atom = next(k for k, each in enumerate(given) if type(each) in wrong)
            raise InputError(
                f"{name} must hold integers or strings, but atom {atom} has {_quoted(given[atom])}",
                "give every atom a type",
            )
    return as_array(name, given)


def read_query_types(given: object, of_atoms: np.ndarray) -> np.ndarray | None:
    """They must be strings if the atoms' types are, and otherwise integers."""
    if given is None:
        return None
    types = read_types(given, "query_types")
    named = types.dtype.kind == "U"
    if types.size and of_atoms.size and named != (of_atoms.dtype.kind == "U"):
        raise InputError("types and query_types must both hold strings, or both integers")
    return types if named else as_integers("query_types", types)


def number_types(types: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct types in order, and each atom's place among them."""
    if types.dtype.kind != "i" or not types.size:
        return np.unique(types, return_inverse=True)
    low, high = int(types.min()), int(types.max())
    if low < 0 or high >= 2**12:
        return np.unique(types, return_inverse=True)
    # Each of these three is several times as fast as the next, and the last as sorting.
    if high - low < 2:
        is_present = np.arange(high + 1) >= low
    elif high < 63:
        bits = np.bitwise_or.reduce(np.left_shift(1, types, dtype=np.int64))
        is_present = bits >> np.arange(high + 1) & 1 == 1
    else:
        is_present = np.bincount(types) > 0
    present = is_present.nonzero()[0]
    if len(present) == high - low + 1:
        return present, np.subtract(types, low, dtype=np.int64)
    return present, (is_present.cumsum() - 1).take(types)


def numbered(types: Any, query_types: Any) -> tuple[tuple[Any, ...], Any, Any]:
    """The distinct types in order, and the place among them of each atom's and each query's."""
    if _are_names(types) and (query_types is None or _are_names(query_types, True)):
        # Plain Python, which `torch.compile` can follow.
        of_queries = [query_types] if isinstance(query_types, str) else list(query_types or ())
        names = tuple(sorted(set(types) | set(of_queries)))
        places = {name: place for place, name in enumerate(names)}
        numbers = [places[name] for name in types]
        if query_types is None or isinstance(query_types, str):
            return names, numbers, None if query_types is None else places[query_types]
        return names, numbers, [places[name] for name in of_queries]
    atoms = read_types(_on_host("types", types))
    queries = read_query_types(_on_host("query_types", query_types), atoms)
    if atoms.dtype.kind != "U":
        atoms = as_integers("types", atoms)
    present, found = number_types(atoms.ravel() if queries is None else np.append(atoms, queries))
    rest = None if queries is None else found[atoms.size :].reshape(queries.shape)
    return tuple(present.tolist()), found[: atoms.size].reshape(atoms.shape), rest


def _are_names(types: Any, may_be_one: bool = False) -> bool:
    if isinstance(types, (list, tuple)):
        return len(types) > 0 and all([type(name) is str for name in types])  # noqa: C419
    return may_be_one and type(types) is str


def _on_host(name: str, types: Any) -> Any:
    framework = framework_of(types) if is_foreign(types) else None
    if framework is None:
        return types
    if framework.is_traced(types):
        raise InputError(
            f"{name} is traced, so the distinct types cannot be counted",
            "number them from 0, and pass num_types=",
        )
    return framework.to_host(name, types)


def read_entries(cutoffs: object, named: bool | None) -> Entries:
    """The entries in both orders. `named` tells if the types are strings, if there are any."""
    if not isinstance(cutoffs, Mapping):
        raise InputError(
            f"TypeCutoffs needs a dict such as {{(1, 8): 1.2}}, got {_quoted(cutoffs)}"
        )
    entries: Entries = {}
    kind = object if named is None else str if named else numbers.Integral
    for key, value in cutoffs.items():
        if not (isinstance(key, tuple) and len(key) == 2 and all(isinstance(k, kind) for k in key)):
            like = "strings" if named else "integers"
            raise InputError(
                f"the keys of TypeCutoffs must be two {like}, as its types are; got {_quoted(key)}"
            )
        length = as_length(f"the cutoff of types {key}", value, zero_allowed=True)
        if entries.get(key, length) != length:
            raise InputError(
                f"TypeCutoffs gives {key} the cutoff {length}, but its reverse {entries[key]}"
            )
        entries[key] = entries[key[::-1]] = length
    return entries


def warn_of_unmatched(entries: Entries, present: Collection[Any]) -> None:
    """A table may name types that these atoms lack, but not misspell one, nor miss them all."""
    present = set(present)
    named = dict.fromkeys(first for first, _ in entries)
    spellings = {_folded(name): name for name in present if name not in named}
    for name in named:
        if _folded(name) in spellings:
            found = _quoted(spellings[_folded(name)])
            warnings.warn(
                f"TypeCutoffs names the type {_quoted(name)} but not {found}, which some atoms "
                "have; types must match exactly",
                stacklevel=1,
            )
            return
    if named and present and present.isdisjoint(named):
        warnings.warn(
            "no atom of this search has any type that TypeCutoffs names, such as "
            f"{_quoted(next(iter(named)))}, so every pair gets the default cutoff",
            stacklevel=1,
        )


def _folded(name: object) -> object:
    return name.strip().casefold() if isinstance(name, str) else name
