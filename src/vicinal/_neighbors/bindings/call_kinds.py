"""The kind of a GPU call: all that its checks and its launch plan depend on, except its sizes.

If one call of a kind passes the checks, they all do. That holds because the kind leaves out only:

- The sizes in `_AXES` and `_NUMBERS`, if they agree with each other and are far from every limit.
- The values of the host arrays in `_AXES`, which are checked here on every call.

Anything else is a part of the kind. If it may depend on the sizes, as `out` does, so are the sizes.
"""

from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_array
from ...errors import InputError
from ..cuda.arguments import ARGUMENT_FIELDS, host_values, term_arrays
from ..cuda.planner import name_of
from ..inputs import batch, messages
from ..inputs.batch import MAX_ATOMS, SYSTEMS_THAT_SURELY_FIT, check_labels, check_offsets
from ..inputs.cutoffs import RULES, Radii, SystemCutoffs, TypeCutoffs, check_system_cutoffs
from ..inputs.leaves import PLAIN_TYPES, is_result, present_arrays
from ..inputs.options import SWITCHES
from ..inputs.pair_functions import PairFunction
from ..inputs.selection import Groups, check_atoms, check_exclusions
from ..inputs.terms import TermParams, TypedTerm
from ..operations.operation import Operation
from ..results.plan import Plan

# If such an array has this rank, its length is this size plus this number.
_AXES = {
    "positions": (2, "atoms", 0),
    "batch_idx": (1, "atoms", 0),
    "params": (2, "points", 0),
    "radii": (1, "atoms", 0),
    "types": (1, "atoms", 0),
    "queries": (2, "queries", 0),
    "query_idx": (1, "queries", 0),
    "query_radii": (1, "queries", 0),
    "query_types": (1, "queries", 0),
    "query_ptr": (1, "systems", 1),
    "system_cutoffs": (1, "systems", 0),
    "cell": (3, "systems", 0),
    "pbc": (2, "systems", 0),
    "rebuild": (1, "systems", 0),
    "batch_ptr": (1, "systems", 1),
    "targets": (1, "rows", 0),
    "exclude": (2, "exclusions", 0),
    "groups": (1, "atoms", 0),
    "query_groups": (1, "queries", 0),
}
# The size that each of these options gives. A call with `segments` keeps its sizes in its kind.
_NUMBERS = {
    "num_systems": "systems",
    "capacity": "size",
    "width": "size",
    "fill_value": "fill_value",
}
# Whether one of these is valid never depends on the sizes.
_INDEPENDENT = frozenset(
    (*SWITCHES, "check", "nearest", "index_dtype", "tie_tolerance", "method", "pair_fn", "terms")
)
_CONSTANTS, _INTEGERS = frozenset(PLAIN_TYPES), frozenset((int, np.int32, np.int64))
_MOST_BYTES = 2**16  # of an array whose values are a part of the kind

Sizes = dict[str, Any]
HostValues = dict[str, np.ndarray]


class _NoKindError(Exception):
    """The call is wrong, or has an argument that cannot be remembered."""


def kind_of_call(operation: Operation) -> tuple[Any, Sizes | None, HostValues] | None:
    """The kind, the sizes unless they are a part of it, and the host's arrays by their field.

    The operation's arrays are `DeviceArray`s. `None` means that it needs the full checks.
    """
    try:
        return _describe(operation)
    except (_NoKindError, InputError):
        return None


def _describe(operation: Operation) -> tuple[Any, Sizes | None, HostValues]:
    inputs = operation.inputs()
    if type(inputs["cutoff"]) is not float:
        _split_cutoff(inputs)
    if isinstance(groups := inputs.get("exclude"), Groups):
        inputs.update(exclude=None, groups=groups.ids, query_groups=groups.query_ids)
    axes = _split_terms(inputs) if isinstance(inputs.get("params"), TermParams) else _AXES
    kind: list[Any] = [type(operation), *inputs]
    sizes: Sizes = {} if "batch_ptr" in inputs or "batch_idx" in inputs else {"systems": 1}
    on_host: HostValues = {}
    keeps_sizes = "segments" in inputs
    agreed = sizes.setdefault
    for name, value in inputs.items():
        value_type = type(value)
        if name in axes and value_type not in _CONSTANTS:
            if value_type is not DeviceArray and not isinstance(value, DeviceArray):
                value = on_host[name] = as_array(name, value)
            shape, (rank, size, extra) = value.shape, axes[name]
            if len(shape) != rank or (size == "points" and shape[0] == 1):
                kind.append((value.dtype, shape))
                continue
            length = shape[0] - extra
            if agreed(size, length) != length:
                raise _NoKindError
            kind.append((value.dtype, None, shape[1:]))
        elif name in _NUMBERS:
            if value_type in _INTEGERS and 0 < value <= MAX_ATOMS:
                if agreed(_NUMBERS[name], int(value)) != value:
                    raise _NoKindError
                kind.append(None)
            elif value_type is tuple and name != "num_systems" and _are_usual(value):
                sizes[_NUMBERS[name]] = value
                kind.append(len(value))
            else:
                keeps_sizes |= name == "num_systems" or value_type not in _INTEGERS
                kind.append(_frozen(value))
        elif value_type in _CONSTANTS:
            kind.append((value_type, value))
        else:
            is_length = name == "cutoff" and not isinstance(value, RULES)
            keeps_sizes |= not (is_length or name in _INDEPENDENT)
            kind.append(_frozen(value))
    kind += on_host
    values = _checked_values(on_host, sizes, operation) if on_host else on_host
    get = sizes.get
    points = get("atoms", 0) + get("queries", 0)
    if (
        keeps_sizes
        or not 0 < get("atoms", 0) <= points <= MAX_ATOMS
        or get("points", points) != points
        or get("queries") == 0
        or not 0 < get("systems", 0) <= SYSTEMS_THAT_SURELY_FIT
        or get("rows") == 0
        or get("exclusions") == 0
    ):
        return (*kind, *sizes.items()), None, values
    return tuple(kind), sizes, values


def _split_cutoff(inputs: dict[str, Any]) -> None:
    """Make a cutoff's arrays inputs of their own. Radii and types must be on the device for it."""
    cutoff = inputs["cutoff"]
    if isinstance(cutoff, Radii) and _are_on_device(cutoff.radii, cutoff.query_radii):
        inputs.update(cutoff=None, radii=cutoff.radii, query_radii=cutoff.query_radii)
    elif isinstance(cutoff, TypeCutoffs) and _are_on_device(cutoff.types, cutoff.query_types):
        lengths = cutoff.cutoffs, cutoff.default
        inputs.update(cutoff=lengths, types=cutoff.types, query_types=cutoff.query_types)
    elif isinstance(cutoff, SystemCutoffs):
        inputs.update(cutoff=None, system_cutoffs=cutoff.cutoffs)


def _split_terms(inputs: dict[str, Any]) -> dict[str, Any]:
    """Make each term's arrays inputs of their own. Returns `_AXES` with an entry for each."""
    params, axes = inputs.pop("params"), _AXES.copy()
    for field, array in term_arrays(params).items():
        name = field.partition("#")[0].removeprefix("terms.")
        is_column = name == "table" and batch.rank(array) == 1
        inputs[field] = array
        axes[field] = (
            (1, "points", 0) if is_column else _AXES["params" if name == "table" else name]
        )
    inputs["terms"] = [
        (t.entries, t.names) if isinstance(t, TypedTerm) else None for t in params.terms
    ]
    return axes


def _are_on_device(of_atoms: Any, of_queries: Any) -> bool:
    is_constant = type(of_queries) in _CONSTANTS
    return isinstance(of_atoms, DeviceArray) and (
        is_constant or isinstance(of_queries, DeviceArray)
    )


def _are_usual(numbers: tuple[Any, ...]) -> bool:
    return all(type(number) is int and 0 < number <= MAX_ATOMS for number in numbers)


def _checked_values(on_host: HostValues, sizes: Sizes, operation: Operation) -> HostValues:
    """Raises if a value is wrong. Where labels alone tell the systems, this adds that size."""
    if "atoms" not in sizes:
        raise _NoKindError
    values, arguments = {}, operation.arguments
    atoms, queries = sizes["atoms"], sizes.get("queries")
    # Where the labels decide the number of systems, no `query_ptr` or cutoff may overrule them.
    is_uncounted = "batch_idx" in on_host and "num_systems" not in arguments
    if is_uncounted and ("queries" in arguments or isinstance(arguments["cutoff"], SystemCutoffs)):
        raise _NoKindError
    for name, given in on_host.items():
        field = ARGUMENT_FIELDS.get(name, name)
        array = values[field] = host_values(field, given)
        if name == "batch_ptr":
            check_offsets(array, atoms)
        elif name == "batch_idx":
            check_labels(array, atoms, sizes.get("systems"))
            sizes.setdefault("systems", int(array.max(initial=-1)) + 1)
        elif name == "query_ptr":
            check_offsets(array, queries or 0)
        elif name == "query_idx":
            check_labels(array, queries or 0, sizes.get("systems", 0))
        elif name == "system_cutoffs":
            check_system_cutoffs(array)
        elif name == "targets":
            check_atoms(name, array, atoms if queries is None else queries)
        elif name == "exclude":
            check_exclusions(array, atoms, queries)
        elif name == "pbc" and operation.cell is None and array.any():
            raise messages.pbc_without_cell()
    return values


def _frozen(value: Any) -> Any:
    """Something hashable, with all that a plan takes from this value."""
    value_type = type(value)
    if isinstance(value, DeviceArray):
        return value.shape, value.dtype
    if value_type in _CONSTANTS:
        return value_type, value
    if isinstance(value, (tuple, list)):
        if len(value) > _MOST_BYTES // 8:
            raise _NoKindError
        return value_type, *map(_frozen, value)
    if isinstance(value, dict):
        return value_type, repr(list(value)), *map(_frozen, value.values())
    if isinstance(value, RULES):
        return value_type, *map(_frozen, vars(value).values())
    if is_result(value):
        return value_type, _frozen(present_arrays(value)), _frozen(value._constants())
    if isinstance(value, PairFunction):
        return value_type, id(value._current())  # the plan keeps it alive
    if isinstance(value, Plan):
        return value_type, name_of(value)
    array = None if hasattr(value, "items") else as_array("an argument", value)
    if array is None or array.dtype.kind in "OT" or array.nbytes > _MOST_BYTES:
        raise _NoKindError
    return value_type, array.shape, array.dtype, array.tobytes()
