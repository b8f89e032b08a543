"""The package's functions, made from lists of their parameters.

They take up to 53, most of them scratch buffers, in an order that differs by function and
framework. Here a signature is a string of names, with `*` before the keyword-only ones.
"""

import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any

from ._costs import costs
from ._docstrings import docstring
from ._framework import Call, FrameworkAdapter
from ._prepared import execute
from ._search import search

_Run = Callable[[FrameworkAdapter, Call], Any]

FILL = "half_fill fill_value return_neighbor_list"
MATRIX = "neighbor_matrix neighbor_matrix_shifts num_neighbors"
IMAGES = "shift_range_per_dimension num_shifts_per_system max_shifts_per_system"
WRAPPED = "positions_wrapped_buffer per_atom_cell_offsets_buffer"
WRAPPING = f"rebuild_flags wrap_positions {WRAPPED} inv_cell_buffer"
GRID = "cells_per_dimension neighbor_search_radius"
BINS = """atom_periodic_shifts atom_to_cell_mapping atoms_per_cell_count cell_atom_start_indices
    cell_atom_list"""
GEOMETRY = "return_distances return_vectors neighbor_vectors neighbor_distances"
PAIR_FN = "pair_fn pair_params pair_energies pair_forces"
PAIR_OUTPUTS = """return_vectors return_distances pair_fn pair_params neighbor_vectors
    neighbor_distances pair_energies pair_forces"""
TILE_FORMAT = "max_neighbors fill_value format max_pairs"
_TWO_MATRICES = f"""max_neighbors1 max_neighbors2 {FILL} neighbor_matrix1 neighbor_matrix2
    neighbor_matrix_shifts1 neighbor_matrix_shifts2 num_neighbors1 num_neighbors2 {IMAGES}"""

NAIVE = f"cell pbc max_neighbors {FILL} {MATRIX} {IMAGES}"
BATCH_NAIVE = f"""batch_idx batch_ptr pbc cell max_neighbors {FILL} {MATRIX} {IMAGES}
    max_atoms_per_system {WRAPPING}"""
DUAL = f"pbc cell {_TWO_MATRICES} {WRAPPING}"
BATCH_DUAL = f"batch_idx batch_ptr pbc cell {_TWO_MATRICES} max_atoms_per_system {WRAPPING}"
PREPARE = f"cell pbc batch_idx batch_ptr cutoff2 {FILL} method format wrap_positions *"
SORTED = "sorted_pos_x sorted_pos_y sorted_pos_z"
TILES = "num_tiles tile_row_group tile_col_group"
TILE_QUERY = f"sorted_atom_index {SORTED} {TILES} cell cutoff natom"
BATCH_TILE_QUERY = f"sorted_atom_index {SORTED} cell_batch {TILES} tile_system cutoff natom"
SECOND_MATRIX = "neighbor_matrix2 num_neighbors2 neighbor_matrix_shifts2"
POSITIONS = "reference_positions current_positions"
CURRENT_BINS = "current_positions atom_to_cell_mapping cells_per_dimension cell pbc"
BATCH_CURRENT_BINS = "current_positions atom_to_cell_mapping batch_idx cells_per_dimension cell pbc"
_ANY_METHOD = f"cutoff cell pbc batch_idx batch_ptr cutoff2 {FILL} method wrap_positions"
_ESTIMATE = """cell pbc cutoff * positions batch_idx max_nbins optional_outputs cutoff2 half_fill
    return_neighbor_list target_indices return_vectors return_distances use_pair_fn rebuild_flags
    wrap_positions positions_dtype"""

_DEFAULTS = {  # Every other default is `None`.
    "half_fill": False,
    "return_neighbor_list": False,
    "return_distances": False,
    "return_vectors": False,
    "return_state": False,
    "use_pair_fn": False,
    "selective": False,
    "fixed_cell": False,
    "update_reference_positions": False,
    "wrap_positions": True,
    "strategy": "auto",
    "atom_centric_path": "auto",
    "grid_policy": "configured",
    "graph_mode": "none",
    "format": "matrix",
}
_ALIASES = {
    "cell_batch": "cell",
    "cutoff1": "cutoff",
    "max_neighbors1": "max_neighbors",
    **{name + "1": name for name in MATRIX.split()},
}


class FunctionFactory:
    """Makes the functions of one framework, each twice.

    The one that it returns raises on an overflow. Its twin in `installed` does not, and is what
    `install` hands out.
    """

    def __init__(self, kind: type[FrameworkAdapter], module: str) -> None:
        self._strict, self._lenient, self._module = kind(True), kind(False), module
        self._result_type = f"tuple[{kind.array_type}, ...]"
        self._keywords = {"use_pair_fn"}
        self.installed = types.SimpleNamespace()

    def search_function(
        self,
        name: str,
        required: str,
        optional: str,
        complete: Callable[[Call], Call] | None = None,
    ) -> Callable[..., tuple[Any, ...]]:
        """A search by the method in `name`. `complete` adds defaults of that function's own."""
        method = name.replace("_neighbor_list", "")
        signature = _signature(required, optional, self._result_type)
        self._keywords.update(signature.parameters)

        def run(framework: FrameworkAdapter, call: Call) -> tuple[Any, ...]:
            call["method"] = method
            return search(framework, call if complete is None else complete(call))

        return self._twins(name, signature, run)

    def neighbor_list(self) -> Callable[..., tuple[Any, ...]]:
        """It takes the keywords of every `search_function` made so far."""
        signature = _signature(
            "positions", f"{_ANY_METHOD} * grid_policy state **kwargs", self._result_type
        )

        def run(framework: FrameworkAdapter, call: Call) -> Any:
            return execute(framework, call) if "state" in call else search(framework, call)

        return self._twins("neighbor_list", signature, run, self._keywords | {"span_margin"})

    def estimate_neighbor_list_costs(self) -> Callable[..., list[tuple[str, float]]]:
        signature = _signature("batch_ptr", _ESTIMATE, list[tuple[str, float]], cutoff=0.0)
        return self._twins("estimate_neighbor_list_costs", signature, costs)

    def suggest_neighbor_list_method(self) -> Callable[..., str]:
        signature = _signature("batch_ptr", _ESTIMATE, str, cutoff=0.0)
        return self._twins(
            "suggest_neighbor_list_method", signature, lambda *given: costs(*given)[0][0]
        )

    def helper(
        self,
        name: str,
        required: str,
        optional: str,
        implementation: Callable[..., Any],
        *leading: Any,
        more_keywords: str = "",
        **defaults: Any,
    ) -> Callable[..., Any]:
        """It calls `implementation(framework, *leading, **arguments)`, with these defaults."""
        signature = _signature(required, optional, inspect.Signature.empty, **defaults)
        values = {name: value for name, value in defaults.items() if value is not None}

        def run(framework: FrameworkAdapter, call: Call) -> Any:
            return implementation(framework, *leading, **{**values, **call})

        return self._twins(name, signature, run, more_keywords.split())

    def _twins(
        self, name: str, signature: inspect.Signature, run: _Run, more_keywords: Iterable[str] = ()
    ) -> Callable[..., Any]:
        text, functions = docstring(self._module, name), []
        for framework, path in ((self._strict, name), (self._lenient, f"_installed.{name}")):
            function: Any = _function(name, signature, framework, run, more_keywords)
            function.__name__, function.__qualname__, function.__module__ = name, path, self._module
            function.__doc__, function.__signature__ = text, signature
            functions.append(function)
        setattr(self.installed, name, functions[1])
        return functions[0]  # type: ignore[no-any-return]


def _function(
    name: str,
    signature: inspect.Signature,
    framework: FrameworkAdapter,
    run: _Run,
    more_keywords: Iterable[str],
) -> Callable[..., Any]:
    parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    positional = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
    required = tuple(p.name for p in parameters if p.default is p.empty)
    keywords = frozenset([*(p.name for p in parameters), *more_keywords])

    # `Signature.bind` is slow for so many parameters, and `torch.compile` must trace this.
    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) > len(positional):
            raise TypeError(f"{name}() takes at most {len(positional)} positional arguments")
        given = dict(zip(positional[: len(args)], args, strict=True))
        for keyword, value in kwargs.items():
            if keyword in given or keyword not in keywords:
                raise TypeError(f"{name}() got an unexpected or repeated argument {keyword!r}")
            given[keyword] = value
        for keyword in required:
            if keyword not in given:
                raise TypeError(f"{name}() is missing the argument {keyword!r}")
        return run(framework, {_ALIASES.get(k, k): v for k, v in given.items() if v is not None})

    return function


def _signature(
    required: str, optional: str, returns: Any, **own_defaults: Any
) -> inspect.Signature:
    make, defaults = inspect.Parameter, _DEFAULTS | own_defaults
    kind: Any = make.POSITIONAL_OR_KEYWORD
    parameters = [make(name, kind) for name in required.split()]
    for name in optional.split():
        if name == "*":
            kind = make.KEYWORD_ONLY
        elif name == "**kwargs":
            parameters.append(make("kwargs", make.VAR_KEYWORD))
        else:
            parameters.append(make(name, kind, default=defaults.get(name)))
    return inspect.Signature(parameters, return_annotation=returns)
