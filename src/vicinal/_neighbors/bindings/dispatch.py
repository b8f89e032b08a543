"""The way of a call whose positions come from a framework."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from ..._arrays.framework import Framework
from ..._arrays.host import is_foreign
from ..calls import Arguments, host_backend, read_call
from ..planning import Plan
from . import eager
from .arguments import check_arrays, like_cutoff, map_leaves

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
        results = _binding(framework).traced_search(matrix, arguments)
    else:
        results = _route(framework, arguments).search(framework, matrix, arguments)
    return _finished(framework, results, arguments, traced)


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
    if results[0]._padding is not None:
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
    import vicinal._neighbors.bindings.torch

    return vicinal._neighbors.bindings.torch
