"""The arrays among a call's arguments, wherever they are nested."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays.framework import Array, Framework, check_together
from ..._arrays.host import INT32, INT64, is_foreign
from ...errors import InputError
from ..calls import Arguments
from ..cutoffs import Radii, TypeCutoffs
from ..fields import FIELDS, SEGMENT_FIELDS
from ..results import NeighborList, NeighborMatrix

PLAIN_TYPES = (float, bool, int, str, type(None))
CONTAINERS = (tuple, list, dict, Radii, TypeCutoffs)
_INDEX_FIELDS = frozenset(name for name, (_, kind) in FIELDS.items() if kind == "index")
# These decide shapes or what is computed, so a trace cannot leave them open.
STATIC_NAMES = (
    *("num_systems", "capacity", "width", "fill_value", "check"),
    *("half", "self_pairs", "sort", "vectors", "distances", "nearest"),
)


def map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value` with all converted that is neither a container nor a plain constant."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, tuple):
        return tuple([map_leaves(each, convert) for each in value])
    if isinstance(value, list):
        return [map_leaves(each, convert) for each in value]
    if isinstance(value, dict):
        return {key: map_leaves(each, convert) for key, each in value.items()}
    if isinstance(value, Radii):
        return Radii(map_leaves(value.radii, convert))
    if isinstance(value, TypeCutoffs):
        return TypeCutoffs(*map_leaves((value.types, value.cutoffs, value.default), convert))
    return convert(value)


def is_result(value: object) -> bool:
    return isinstance(value, (NeighborList, NeighborMatrix))


def present_arrays(result: Any) -> dict[str, Array]:
    return {name: array for name, array in result._arrays().items() if array is not None}


def as_list(results: Any) -> list[Any]:
    """One result for each cutoff."""
    return list(results) if isinstance(results, (tuple, list)) else [results]


def like_cutoff(results: list[Any], arguments: Arguments) -> Any:
    return tuple(results) if isinstance(arguments["cutoff"], tuple) else results[0]


def check_arrays(framework: Framework, arguments: Arguments) -> bool:
    """Check that the arrays belong together, and read the static ones. Tells if any is abstract."""
    positions = arguments["positions"]
    abstract = [positions] if framework.is_abstract(positions) else []
    for name, value in tuple(arguments.items())[1:]:
        if type(value) not in PLAIN_TYPES:
            arguments[name] = _checked(framework, name, value, positions, abstract)
    return len(abstract) > 0


def _checked(
    framework: Framework, name: str, value: Any, positions: Array, abstract: list[Array]
) -> Any:
    if type(value) is type(positions) or is_foreign(value):
        check_together(framework, name, value, positions)
        if name in STATIC_NAMES:
            return framework.read(name, value)
        if framework.is_abstract(value):
            abstract.append(value)
        return value
    if is_result(value):
        for field in SEGMENT_FIELDS if value._segments_needed is not None else ():
            if getattr(value, field) is None:
                raise InputError(f"{name} has no {field} array; make it with a call like this one")
        for field, array in present_arrays(value).items():
            if not is_foreign(array):
                raise InputError(
                    f"{name}.{field} does not come from {framework.name} as positions does; "
                    "pass the result of a call with such positions"
                )
            _checked(framework, name, array, positions, abstract)
        return value
    if not isinstance(value, CONTAINERS):
        return value

    def visit(leaf: Any) -> Any:
        if name == "cell" and is_foreign(leaf):
            raise InputError("cell is a list of arrays, whose gradients would be lost; stack it")
        return _checked(framework, name, leaf, positions, abstract)

    return map_leaves(value, visit)


def host_result(kind: Any, views: dict[str, np.ndarray], constants: tuple[Any, ...]) -> Any:
    """A NumPy result on a framework's memory. Only int32 that stands for int64 is copied."""
    arrays = dict(views)
    for name in _INDEX_FIELDS.intersection(views):
        if views[name].dtype == INT32:
            arrays[name] = views[name].astype(INT64)
    return kind._from_arrays(arrays, constants)
