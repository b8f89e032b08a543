"""The way of a call whose positions come from a framework."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from ..calls import Arguments, host_backend, read_call
from ..planning import Plan
from ..procedures import SUMS, run_on_host
from . import eager
from .arguments import check_arrays, like_cutoff, map_leaves
from .first_order import other_inputs, tie_pair_values, tie_sums

_ARRAY_NAMES = {"positions", "cell", "pbc", "batch_ptr", "batch_idx", "targets", "exclude"}


def search(framework: Framework, matrix: bool, arguments: Arguments) -> Any:
    views = framework.plain_views(arguments, _ARRAY_NAMES)
    if views is not None:  # the checks below take half as long as searching a molecule
        found = host_backend().neighbors(*read_call(matrix, views))
        return _finished(
            framework, eager.handed_back(framework, found, arguments), arguments, False
        )
    traced = check_arrays(framework, arguments) or framework.is_recording()
    if traced:
        arguments.pop("handover", None)
        results = _binding(framework).traced_search(matrix, arguments)
    else:
        results = _route(framework, arguments).search(framework, matrix, arguments)
    return _finished(framework, results, arguments, traced)


def search_any(framework: Framework, matrix: bool, arguments: Arguments) -> Any:
    """For NumPy's arrays too."""
    if is_foreign(arguments["positions"]):
        return search(framework, matrix, arguments)
    return host_backend().neighbors(*read_call(matrix, arguments))


def is_eager_on_host(framework: Framework, positions: Array) -> bool:
    return not (framework.is_traced(positions) or framework.on_gpu(positions))


def run(
    framework: Framework | None, procedure: str, arguments: Arguments, inplace: bool = False
) -> dict[str, Array]:
    """The arrays of a procedure. With `inplace` they may be those of the candidates."""
    if framework is None or not is_foreign(arguments["positions"]):
        return run_on_host(procedure, arguments)
    if check_arrays(framework, arguments) or framework.is_recording():
        binding, arguments["grows"] = _binding(framework), False
        arguments.pop("handover", None)
        arrays: dict[str, Array] = binding.traced_procedure(procedure, arguments, inplace)
    else:
        arrays = _route(framework, arguments).run(framework, procedure, inplace, arguments)
    return arrays


def sums(framework: Framework | None, arguments: Arguments, make_result: Any) -> Any:
    if framework is None:
        return make_result(run(framework, SUMS, arguments))
    traced = check_arrays(framework, arguments) or framework.is_recording()
    inputs, others = _varied_inputs(framework, arguments, traced)
    if inputs is None:
        return make_result(run(framework, SUMS, arguments))
    found = run(framework, SUMS, arguments | {"differentiated": 1 if inputs[1] is None else 2})
    result = make_result(found)
    tie_sums(_binding(framework), result, found, inputs, others)
    return result


def _varied_inputs(framework: Framework, arguments: Arguments, traced: bool) -> tuple[Any, Any]:
    """The positions and the cell, or `None` if no derivative can be asked for; and the others."""
    positions, cell = arguments["positions"], arguments.get("tied_cell", arguments.get("cell"))
    others = other_inputs(framework, arguments, traced)
    if not (others or framework.may_differentiate(positions, cell, traced)):
        return None, ()
    if not framework.is_real_array(positions):
        positions = framework.xp.astype(positions, framework.real_dtype())
    varies = framework.is_real_array(cell) and framework.may_differentiate(cell, None, traced)
    return (positions, cell if varies else None), others


def plan(framework: Framework, matrix: bool, arguments: Arguments) -> Plan:
    check_arrays(framework, arguments)
    chosen: Plan = _route(framework, arguments).plan(framework, matrix, arguments)
    return chosen


def chunks(framework: Framework, arguments: Arguments, max_pairs: int) -> Iterator[Any]:
    check_arrays(framework, arguments)
    # Neither the pairs nor the gradients of later chunks may see the caller's later changes.
    arguments = map_leaves(arguments, lambda v: framework.copy(v) if is_foreign(v) else deepcopy(v))
    searches = _route(framework, arguments).chunks(framework, arguments, max_pairs)
    found = (_finished(framework, results, arguments, False) for results in searches)
    return iter(lambda: framework.untraced(next, arguments["positions"])(found, None), None)


def _route(framework: Framework, arguments: Arguments) -> Any:
    """For arrays whose values are at hand."""
    if not framework.on_gpu(arguments["positions"]):
        return eager
    from . import gpu

    return gpu


def _finished(framework: Framework, results: list[Any], arguments: Arguments, traced: bool) -> Any:
    if "pair_fn" in arguments:
        inputs, others = _varied_inputs(framework, arguments, traced)
        for result in results if inputs else ():
            checked = bool(arguments.get("check", True))
            tie_pair_values(_binding(framework), result, checked, inputs, others)
    if results[0].vectors is not None or results[0].distances is not None:
        if "tied_cell" in arguments:
            arguments = arguments | {"cell": arguments["tied_cell"]}
        positions, cell = arguments["positions"], arguments.get("cell")
        if framework.may_differentiate(positions, cell, traced):
            for result in results:
                _binding(framework).add_gradients(result, arguments, traced)
    return like_cutoff(results, arguments)


def _binding(framework: Framework) -> Any:
    # Import statements, as `torch.compile` cannot follow `importlib`.
    if framework.name == "JAX":
        import vicinal._neighbors.bindings.jax

        return vicinal._neighbors.bindings.jax
    if framework.name == "MLX":
        import vicinal._neighbors.bindings.mlx

        return vicinal._neighbors.bindings.mlx
    import vicinal._neighbors.bindings.torch

    return vicinal._neighbors.bindings.torch
