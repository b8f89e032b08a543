"""The settings of a neighbor job, and the arguments of `neighbor_list` that follow from them.

The settings apply to every structure, so they name elements, or indices within a structure.
"""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._arrays.host import as_integers
from ..._arrays.scalars import as_count, as_length, as_switch
from ..._neighbors.api import plan
from ..._neighbors.inputs.cutoffs import INFINITE_CUTOFF, RULES, Radii, TypeCutoffs, read_length
from ..._neighbors.inputs.messages import ATOMS, QUERIES, PointSet
from ..._neighbors.inputs.options import SWITCHES
from ..._neighbors.inputs.request import read_sort
from ...errors import InputError
from ..readers.elements import require_elements
from ..readers.frames import Frame, joined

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
        raise InputError(f"{element!r} is no element", "write its symbol, as in 'Cl'")
    return int(atomic_numbers[element])


def read_settings(
    cutoff: Any, options: dict[str, Any], has_queries: bool = False
) -> dict[str, Any]:
    """Check the settings before any file is read, and return them as data that JSON can store."""
    for name in options.keys() - _DEFAULTS.keys():
        raise TypeError(f"neighbors() got an unexpected keyword argument {name!r}")
    if isinstance(cutoff, RULES):
        raise InputError(
            f"{type(cutoff).__name__} describes one batch, but a job reads any number of them",
            "pass a length, radii= or pair_cutoffs=",
        )
    settings: dict[str, Any] = _DEFAULTS | options
    cutoffs = [] if cutoff is None else cutoff if isinstance(cutoff, tuple | list) else [cutoff]
    settings["cutoffs"] = [
        read_length("cutoff", each, settings["nearest"] is not None) for each in cutoffs
    ]
    settings |= {name: as_switch(name, settings[name]) for name in SWITCHES if name != "sort"}
    settings["sort"] = read_sort(settings["sort"])
    if settings["nearest"] is not None:
        settings["nearest"] = as_count("nearest", settings["nearest"], least=1)
    for name in ("radii", "tie_tolerance"):
        if settings[name] is not None:
            settings[name] = as_length(name, settings[name], zero_allowed=name != "radii")
    if not isinstance(settings["method"], str):
        raise InputError(f"method must be a name, got {settings['method']!r}")
    _read_cutoff_rule(settings)
    if (targets := settings["targets"]) is not None:
        targets = [targets] if isinstance(targets, str | numbers.Integral) else list(targets)
        for symbol in filter(lambda each: isinstance(each, str), targets):
            _atomic_number(symbol)
        settings["targets"] = [
            t if isinstance(t, str) else as_count("a target", t) for t in targets
        ]
    if settings["exclude"] is not None:
        pairs = as_integers("exclude", settings["exclude"])
        if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.min() < 0):
            raise InputError("exclude must be pairs of atom indices, from 0 in each structure")
        settings["exclude"] = pairs.tolist()
    empty = [Frame(np.empty(0, int), np.empty((0, 3)), np.zeros((3, 3)), np.zeros(3, bool), {}, {})]
    unselected = settings | {"targets": None, "exclude": None}
    plan(**search_arguments(empty, unselected, empty if has_queries else None))
    return settings


def _read_cutoff_rule(settings: dict[str, Any]) -> None:
    count, table = len(settings["cutoffs"]), settings["pair_cutoffs"]
    if settings["radii"] is not None and (count or table):
        raise InputError("radii set each pair's cutoff, so they go with no other", "leave one out")
    if not (count or table or settings["radii"]):
        raise InputError("a search needs a cutoff, radii or pair cutoffs")
    if table and count > 1:
        raise InputError("with pair cutoffs, one cutoff may serve the other pairs, but not several")
    if table and not (isinstance(table, Mapping) and all(np.shape(key) == (2,) for key in table)):
        raise InputError(f"pair_cutoffs must be like {{('O', 'H'): 1.2}}, got {table!r}")
    settings["pair_cutoffs"] = sorted(
        [*map(_atomic_number, pair), as_length("a pair cutoff", length, zero_allowed=True)]
        for pair, length in (table or {}).items()
    )


def result_cutoffs(settings: dict[str, Any]) -> list[float | None]:
    """The cutoff of each result, or `None` if it depends on the pair or is infinite."""
    if settings["radii"] or settings["pair_cutoffs"]:
        return [None]
    return [None if each == INFINITE_CUTOFF else each for each in settings["cutoffs"]]


def search_arguments(
    structures: list[Any], settings: dict[str, Any], queries: list[Any] | None = None
) -> dict[str, Any]:
    """The arguments of `neighbor_list` for a batch of `Frame`s, and for any queries of each."""
    arguments = joined(structures) | {name: settings[name] for name in _PASSED_ON}
    types, offsets, cutoffs = arguments.pop("types"), arguments["batch_ptr"], settings["cutoffs"]
    query_types, row_types, row_offsets, row_points = None, types, offsets, ATOMS
    if queries is not None:
        parts, row_points = joined(queries), QUERIES
        query_types = row_types = parts["types"]
        arguments["queries"] = parts["positions"]
        arguments["query_ptr"] = row_offsets = parts["batch_ptr"]
    if result_cutoffs(settings) == [None]:
        require_elements([*structures, *(queries or ())])
    elif any(isinstance(t, str) for t in settings["targets"] or ()):
        require_elements(queries or structures)
    if factor := settings["radii"]:
        query_radii = None if query_types is None else factor * _covalent_radii(query_types)
        arguments["cutoff"] = Radii(factor * _covalent_radii(types), query_radii)
    elif settings["pair_cutoffs"]:
        table = {(a, b): length for a, b, length in settings["pair_cutoffs"]}
        arguments["cutoff"] = TypeCutoffs(types, table, cutoffs[0] if cutoffs else 0.0, query_types)
    else:
        arguments["cutoff"] = tuple(cutoffs) if len(cutoffs) > 1 else cutoffs[0]
    if (targets := settings["targets"]) is not None:
        chosen = np.isin(row_types, [_atomic_number(t) for t in targets if isinstance(t, str)])
        indices = [t for t in targets if not isinstance(t, str)]
        chosen[_batch_indices("targets", indices, row_offsets, row_points)] = True
        arguments["targets"] = np.flatnonzero(chosen)
    if settings["exclude"]:
        firsts, seconds = zip(*settings["exclude"], strict=True)
        rows = _batch_indices("exclude", firsts, row_offsets, row_points)
        arguments["exclude"] = np.column_stack([rows, _batch_indices("exclude", seconds, offsets)])
    if len(structures) == 1:  # Then an error message does not mention a batch.
        arguments["batch_ptr"] = None
    return arguments


def arguments_for(options: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a search's arguments that a function with these options takes."""
    names = "positions", "cutoff", "cell", "pbc", *options.__annotations__
    return {name: arguments[name] for name in names if name in arguments}


def _covalent_radii(types: np.ndarray) -> Any:
    from ase.data import covalent_radii

    if types.size and not 0 <= types.min() <= types.max() < len(covalent_radii):
        raise InputError("it has types that are no elements, and so have no radii")
    return covalent_radii[types]


def _batch_indices(
    name: str, indices: Sequence[Any], offsets: np.ndarray, points: PointSet = ATOMS
) -> np.ndarray:
    """Turn indices within a structure into indices in the batch, for every structure."""
    local, fewest = np.array(indices, np.int64), np.diff(offsets).min()
    if local.size and local.max() >= fewest:
        raise InputError(
            f"{name} names {points.one} {local.max()}, but it has {fewest} {points.many}, "
            "counted from 0"
        )
    return np.ravel(offsets[:-1, None] + local)
