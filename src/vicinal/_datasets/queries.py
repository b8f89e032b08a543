"""A choice of pairs, in terms that hold for every structure: elements and own indices."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays.host import as_integers
from .._arrays.scalars import as_count, as_length, as_switch
from .._neighbors.api import plan
from .._neighbors.cutoffs import Radii, TypeCutoffs
from .._neighbors.request import SWITCHES
from .._neighbors.structures import parts_of
from ..errors import InputError
from .misreadings import require_elements

_PASSED_ON = (*SWITCHES, "nearest", "tie_tolerance", "method")
_DEFAULTS: dict[str, Any] = dict.fromkeys(SWITCHES, False) | {"method": "auto"}
_DEFAULTS |= dict.fromkeys(
    ("nearest", "tie_tolerance", "radii", "pair_cutoffs", "targets", "exclude")
)


def _atomic_number(element: Any) -> int:
    from ase.data import atomic_numbers

    if not isinstance(element, str):
        return as_count("an atomic number", element, most=len(atomic_numbers) - 1)
    if element not in atomic_numbers:
        raise InputError(f"{element!r} is no element; write its symbol, as in 'Cl'")
    return int(atomic_numbers[element])


def read_query(cutoff: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The settings as plain data, checked before any file is read."""
    for name in options.keys() - _DEFAULTS.keys():
        raise TypeError(f"neighbors() got an unexpected keyword argument {name!r}")
    query: dict[str, Any] = _DEFAULTS | options
    cutoffs = [] if cutoff is None else cutoff if isinstance(cutoff, tuple | list) else [cutoff]
    query["cutoffs"] = [as_length("cutoff", each) for each in cutoffs]
    query |= {name: as_switch(name, query[name]) for name in SWITCHES}
    if query["nearest"] is not None:
        query["nearest"] = as_count("nearest", query["nearest"], least=1)
    for name in ("radii", "tie_tolerance"):
        if query[name] is not None:
            query[name] = as_length(name, query[name], zero_allowed=name != "radii")
    if not isinstance(query["method"], str):
        raise InputError(f"method must be a name, got {query['method']!r}")
    _read_rule(query)
    if (targets := query["targets"]) is not None:
        targets = [targets] if isinstance(targets, str | numbers.Integral) else list(targets)
        for symbol in filter(lambda each: isinstance(each, str), targets):
            _atomic_number(symbol)
        query["targets"] = [t if isinstance(t, str) else as_count("a target", t) for t in targets]
    if query["exclude"] is not None:
        pairs = as_integers("exclude", query["exclude"])
        if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.min() < 0):
            raise InputError("exclude must be pairs of atom indices, from 0 in each structure")
        query["exclude"] = pairs.tolist()
    import ase

    plan(**arguments_for([ase.Atoms()], query | {"targets": None, "exclude": None}))
    return query


def _read_rule(query: dict[str, Any]) -> None:
    count, table = len(query["cutoffs"]), query["pair_cutoffs"]
    if query["radii"] is not None and (count or table):
        raise InputError("radii set each pair's cutoff, so they go with no other; leave one out")
    if not (count or table or query["radii"]):
        raise InputError("a search needs a cutoff, radii or pair cutoffs")
    if table and count > 1:
        raise InputError("with pair cutoffs, one cutoff may serve the other pairs, but not several")
    if table and not (isinstance(table, Mapping) and all(np.shape(key) == (2,) for key in table)):
        raise InputError(f"pair_cutoffs must be like {{('O', 'H'): 1.2}}, got {table!r}")
    query["pair_cutoffs"] = sorted(
        [*map(_atomic_number, pair), as_length("a pair cutoff", length, zero_allowed=True)]
        for pair, length in (table or {}).items()
    )


def plain_cutoffs(query: dict[str, Any]) -> list[float | None]:
    """One for each result; `None` where it depends on the pair."""
    return [None] if query["radii"] or query["pair_cutoffs"] else list(query["cutoffs"])


def arguments_for(structures: list[Any], query: dict[str, Any]) -> dict[str, Any]:
    """Of `neighbor_list`, for some `ase.Atoms`."""
    from ase.data import covalent_radii

    arguments = parts_of(structures) | {name: query[name] for name in _PASSED_ON}
    types, offsets, cutoffs = arguments.pop("types"), arguments["batch_ptr"], query["cutoffs"]
    if plain_cutoffs(query) == [None] or any(isinstance(t, str) for t in query["targets"] or ()):
        require_elements(structures)
    if query["radii"]:
        if types.size and not 0 <= types.min() <= types.max() < len(covalent_radii):
            raise InputError("it has types that are no elements, and so have no radii")
        arguments["cutoff"] = Radii(query["radii"] * covalent_radii[types])
    elif query["pair_cutoffs"]:
        table = {(a, b): length for a, b, length in query["pair_cutoffs"]}
        arguments["cutoff"] = TypeCutoffs(types, table, cutoffs[0] if cutoffs else 0.0)
    else:
        arguments["cutoff"] = tuple(cutoffs) if len(cutoffs) > 1 else cutoffs[0]
    if (targets := query["targets"]) is not None:
        chosen = np.isin(types, [_atomic_number(t) for t in targets if isinstance(t, str)])
        chosen[_in_each("targets", [t for t in targets if not isinstance(t, str)], offsets)] = True
        arguments["targets"] = np.flatnonzero(chosen)
    if query["exclude"]:
        arguments["exclude"] = _in_each("exclude", query["exclude"], offsets).reshape(-1, 2)
    if len(structures) == 1:  # so that a message does not speak of a batch
        arguments["batch_ptr"] = None
    return arguments


def _in_each(name: str, indices: list[Any], offsets: np.ndarray) -> np.ndarray:
    own, fewest = np.array(indices, np.int64).ravel(), np.diff(offsets).min()
    if own.size and own.max() >= fewest:
        raise InputError(
            f"{name} names atom {own.max()}, but it has {fewest} atoms, counted from 0"
        )
    return np.ravel(offsets[:-1, None] + own)
