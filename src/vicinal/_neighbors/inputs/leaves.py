"""Reaching the arrays in a call's inputs, wherever they are nested."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays.framework import Array
from ..._arrays.host import INT32, INT64
from ..results.fields import FIELDS
from ..results.lists import NeighborList, NeighborMatrix
from .cutoffs import RULES, Radii, SystemCutoffs, TypeCutoffs
from .selection import Groups
from .terms import TermParams, TypedTerm

PLAIN_TYPES = (float, bool, int, str, type(None))
CONTAINERS = (tuple, list, dict, *RULES, Groups, TermParams)
_INDEX_FIELDS = frozenset(name for name, (_, kind) in FIELDS.items() if kind == "index")


def map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    """The value with `convert` applied to each part that is no container and no plain constant."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, tuple):
        return tuple([map_leaves(each, convert) for each in value])
    if isinstance(value, list):
        return [map_leaves(each, convert) for each in value]
    if isinstance(value, dict):
        return {key: map_leaves(each, convert) for key, each in value.items()}
    if isinstance(value, Radii):
        return Radii(*map_leaves((value.radii, value.query_radii), convert))
    if isinstance(value, TypeCutoffs):
        parts = value.types, value.cutoffs, value.default, value.query_types
        return TypeCutoffs(*map_leaves(parts, convert))
    if isinstance(value, SystemCutoffs):
        return SystemCutoffs(map_leaves(value.cutoffs, convert))
    if isinstance(value, Groups):
        return Groups(*map_leaves((value.ids, value.query_ids), convert))
    if isinstance(value, TermParams):
        return TermParams(map_leaves(value.terms, convert))
    if isinstance(value, TypedTerm):
        types, query_types, entries = map_leaves(
            (value.types, value.query_types, value.entries), convert
        )
        return TypedTerm(types, query_types, entries, value.names)
    return convert(value)


def is_result(value: object) -> bool:
    return isinstance(value, (NeighborList, NeighborMatrix))


def present_arrays(result: Any) -> dict[str, Array]:
    return {name: array for name, array in result._arrays().items() if array is not None}


def as_list(results: Any) -> list[Any]:
    """One result for each cutoff."""
    return list(results) if isinstance(results, (tuple, list)) else [results]


def host_result(kind: Any, views: dict[str, np.ndarray], constants: tuple[Any, ...]) -> Any:
    """A NumPy result on a framework's memory. Indices that JAX holds as int32 are copied."""
    arrays = dict(views)
    for name in _INDEX_FIELDS.intersection(views):
        if views[name].dtype == INT32:
            arrays[name] = views[name].astype(INT64)
    return kind._from_arrays(arrays, constants)
