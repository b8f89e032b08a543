"""Every option of the neighbor functions, declared once.

The signatures that `help()` shows, the defaults, and the lists of options that the bindings treat
alike are all derived from these classes. `neighbor_list` documents what each option means.
"""

import inspect
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Required, TypedDict, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from ..._arrays.detection import promoted_to_jax
from ..._arrays.framework import Function
from ...errors import InputError, _quoted
from ..results.lists import NeighborList, NeighborMatrix
from ..results.plan import Plan
from .cells import cell_vectors
from .frames import with_frames
from .lengths import unit_of_positions, with_plain_lengths
from .pair_functions import PairFunction
from .queries import with_query_array
from .selection import Groups
from .structures import with_systems
from .terms import TypeParams, are_terms, as_terms


class Option(NamedTuple):
    default: Any = None
    static: bool = False  # it decides shapes or what is computed, so a trace must know its value
    array: bool = False  # it describes the atoms or the systems, and changes no shape
    real: bool = False  # integers in it stand for real numbers


_Switch = Annotated[bool, Option(False, static=True)]
_Count = Annotated[int | None, Option(static=True)]
_CountPerCutoff = Annotated[int | tuple[int, ...] | None, Option(static=True)]
_Indices = Annotated[ArrayLike | None, Option(array=True)]
AnyParams = ArrayLike | TypeParams | Sequence[ArrayLike | TypeParams | None] | None
_Result = NeighborList | NeighborMatrix


class _Systems(TypedDict, total=False):
    batch_ptr: _Indices
    batch_idx: _Indices
    num_systems: _Count
    exclude: Annotated[ArrayLike | Groups | None, Option(array=True)]
    method: Annotated[str | Plan, Option("auto")]


class _Half(TypedDict, total=False):
    half: _Switch


class _PairOptions(_Systems, _Half, total=False):
    sort: Annotated[bool | Literal["distance"], Option(False, static=True)]


class Params(TypedDict, total=False):
    params: Annotated[AnyParams, Option(array=True, real=True)]


class _Rows(TypedDict, total=False):
    self_pairs: _Switch
    targets: _Indices
    nearest: _Count
    tie_tolerance: Annotated[float | None, Option(real=True)]


class _RowOptions(_PairOptions, _Rows, total=False):
    vectors: _Switch
    distances: _Switch
    index_dtype: Annotated[Any, Option(static=True)]
    pair_fn: Annotated[PairFunction | None, Option()]


class _Queries(TypedDict, total=False):
    queries: Annotated[Any, Option(array=True, real=True)]
    query_ptr: _Indices
    query_idx: _Indices


class SearchOptions(_RowOptions, Params, _Queries):
    """Which pairs are wanted, and what is computed for each."""


class _ListSize(TypedDict, total=False):
    capacity: _CountPerCutoff
    segments: Annotated[ArrayLike | None, Option()]


class _MatrixSize(TypedDict, total=False):
    width: _CountPerCutoff
    fill_value: _Count


class _Reuse(TypedDict, total=False):
    out: Annotated[_Result | tuple[_Result, ...] | dict[str, Any] | None, Option()]
    rebuild: Annotated[ArrayLike | None, Option()]


class _Check(TypedDict, total=False):
    check: Annotated[bool, Option(True, static=True)]


class ListOptions(SearchOptions, _ListSize, _Reuse, _Check):
    """The keywords of `neighbor_list`."""


class MatrixOptions(SearchOptions, _MatrixSize, _Reuse, _Check):
    """The keywords of `neighbor_matrix`."""


class PlanOptions(ListOptions, MatrixOptions):
    """The keywords of `plan`."""


class CountOptions(_Systems, _Half, _Rows, _Queries, _Check):
    """The keywords of `count_neighbors`."""


class HistogramOptions(_Systems, _Rows, _Queries, _Check, total=False):
    """The keywords of `pair_histogram`."""

    query_types: _Indices
    num_types: _Count


class Types(TypedDict, total=False):
    types: _Indices


class VerletOptions(_RowOptions, Params, _ListSize, _MatrixSize, _Check):
    """The keywords that `verlet_list` shares with a search."""


class PotentialOptions(_PairOptions, _Check):
    """The keywords that a potential shares with a search."""


class Arguments(PlanOptions, total=False):
    """What a caller passed, not yet checked. An option that has its default is left out."""

    positions: Required[Annotated[Any, Option(real=True)]]
    cutoff: Required[Annotated[Any, Option(real=True)]]
    cell: Annotated[Any, Option(real=True)]
    pbc: Annotated[Any, Option(array=True)]


def _declared(options: type) -> dict[str, Option]:
    found = {}
    for name, hint in get_type_hints(options, include_extras=True).items():
        annotated = hint if hasattr(hint, "__metadata__") else hint.__args__[0]  # in `Required`
        found[name] = annotated.__metadata__[0]
    return found


def defaults_of(*groups: type) -> dict[str, Any]:
    return {name: option.default for group in groups for name, option in _declared(group).items()}


_OPTIONS = _declared(Arguments)
DEFAULTS = defaults_of(Arguments)
SWITCHES = tuple(name for name, option in _OPTIONS.items() if option.default is False)
STATIC_NAMES = tuple(name for name, option in _OPTIONS.items() if option.static)
ARRAY_NAMES = tuple(name for name, option in _OPTIONS.items() if option.array)
REAL_NAMES = tuple(name for name, option in _OPTIONS.items() if option.real)
SIZE_NAMES = tuple(defaults_of(_ListSize, _MatrixSize))
LAYOUT_NAMES = frozenset(defaults_of(_ListSize, _MatrixSize, _Reuse, _Check))


def shows_options(options: type) -> Callable[[Function], Function]:
    """Make `help()` and completion list a function's `**options` as keywords with defaults.

    The types of the parameters are left out there, as they would fill a page.
    """

    def decorate(function: Any) -> Any:
        signature, parameter = inspect.signature(function), inspect.Parameter
        *named, _ = signature.parameters.values()
        named = [each.replace(annotation=parameter.empty) for each in named]
        for name, default in defaults_of(options).items():
            named.append(parameter(name, parameter.KEYWORD_ONLY, default=default))
        function.__signature__ = signature.replace(parameters=named)
        return function

    return decorate


def index_dtype_name(dtype: Any) -> str:
    """The name of a dtype of any framework. A trace can store that."""
    name = str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
    if name not in ("int32", "int64"):
        raise InputError(f'index_dtype must be "int32" or "int64", got {_quoted(dtype)}')
    return name


def usual_params(pair_fn: Any, params: Any, positions: Any) -> Any:
    """A plain table as it is, and all else as `TermParams` in the unit of the positions."""
    if not are_terms(pair_fn, params):
        return params
    is_plain = type(positions) is np.ndarray or type(positions).__name__ == "Tensor"
    return as_terms(pair_fn, params, positions, None if is_plain else unit_of_positions(positions))


class Keywords:
    """The options that one public function takes."""

    def __init__(self, caller: str, *groups: type) -> None:
        self._caller, self.defaults = caller, defaults_of(*groups)

    def check(self, options: Mapping[str, Any]) -> None:
        for name in options:
            if name not in self.defaults:
                raise TypeError(f"{self._caller}() got an unexpected keyword argument {name!r}")

    def collect(self, positions: Any, cutoff: Any, cell: Any, pbc: Any, options: Any) -> Arguments:
        """Leaves out the options with their default, and brings the others to their usual form."""
        arguments: Any = {"positions": positions, "cutoff": cutoff}
        if cell is not None:
            arguments["cell"] = cell
        if pbc is not None:
            arguments["pbc"] = pbc
        for name in options:
            if name not in self.defaults:
                self.check(options)
            if options[name] is not self.defaults[name]:
                arguments[name] = options[name]
        if "index_dtype" in arguments:
            arguments["index_dtype"] = index_dtype_name(arguments["index_dtype"])
        if "params" in arguments:
            arguments["params"] = usual_params(
                arguments.get("pair_fn"), arguments["params"], positions
            )
        is_array = True
        if type(positions) is np.ndarray:
            if "jax" in sys.modules:
                arguments["positions"] = promoted_to_jax(positions, arguments.values())
        elif type(positions).__name__ != "Tensor":  # which has no unit, and is no system
            arguments, is_array = with_systems(with_plain_lengths(arguments)), False
        if "queries" in arguments:
            arguments = with_frames(with_query_array(arguments))
        elif not is_array or positions.ndim != 2:
            arguments = with_frames(arguments)
        if cell is not None and (type(cell) is not np.ndarray or cell.size != 9):
            positions, check = arguments["positions"], arguments.get("check", True)
            arguments["cell"] = cell_vectors(arguments["cell"], positions, check)
        return arguments  # type: ignore[no-any-return]


def without_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """For Verlet lists and potentials, which also take `check=None` for the default."""
    return {
        name: value
        for name, value in options.items()
        if value is not DEFAULTS.get(name) and not (name == "check" and value is None)
    }


def without(arguments: Arguments, names: Container[str]) -> Arguments:
    remaining: Any = {name: value for name, value in arguments.items() if name not in names}
    return remaining  # type: ignore[no-any-return]
