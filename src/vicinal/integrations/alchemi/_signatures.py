"""The package's functions, made from lists of their parameters.

They take up to 53, most of them scratch buffers, in an order that differs by function and
framework. Here a signature is a string of names, with `*` before the keyword-only ones.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from ._arguments import Call, FrameworkAdapter
from ._costs import costs
from ._docstrings import docstring
from ._search import search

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
    """Makes the public functions of one framework's module."""

    def __init__(self, framework: FrameworkAdapter, module: str) -> None:
        self._framework, self._module = framework, module
        self._result_type = f"tuple[{framework.array_type}, ...]"
        self._keywords = {"use_pair_fn"}

    def search_function(
        self,
        name: str,
        required: str,
        optional: str,
        complete: Callable[[Call], Call] | None = None,
    ) -> Callable[..., tuple[Any, ...]]:
        """A search by the method in `name`. `complete` adds defaults of that function's own."""
        framework, method = self._framework, name.replace("_neighbor_list", "")
        signature = _signature(required, optional, self._result_type)
        self._keywords.update(signature.parameters)

        def run(call: Call) -> tuple[Any, ...]:
            call["method"] = method
            return search(framework, call if complete is None else complete(call))

        return self._function(name, signature, run)

    def neighbor_list(self) -> Callable[..., tuple[Any, ...]]:
        """It takes the keywords of every `search_function` made so far."""
        framework = self._framework
        signature = _signature(
            "positions", f"{_ANY_METHOD} * grid_policy state **kwargs", self._result_type
        )
        return self._function(
            "neighbor_list", signature, lambda call: search(framework, call), self._keywords
        )

    def estimate_neighbor_list_costs(self) -> Callable[..., list[tuple[str, float]]]:
        signature = _signature("batch_ptr", _ESTIMATE, list[tuple[str, float]], cutoff=0.0)
        return self._function(
            "estimate_neighbor_list_costs", signature, lambda call: costs(self._framework, call)
        )

    def suggest_neighbor_list_method(self) -> Callable[..., str]:
        signature = _signature("batch_ptr", _ESTIMATE, str, cutoff=0.0)
        return self._function(
            "suggest_neighbor_list_method",
            signature,
            lambda call: costs(self._framework, call)[0][0],
        )

    def _function(
        self,
        name: str,
        signature: inspect.Signature,
        run: Callable[[Call], Any],
        more_keywords: Iterable[str] = (),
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
            return run({_ALIASES.get(k, k): v for k, v in given.items() if v is not None})

        function.__name__ = function.__qualname__ = name
        function.__module__ = self._module
        function.__doc__ = docstring(self._module, name)
        function.__signature__ = signature  # type: ignore[attr-defined]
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
