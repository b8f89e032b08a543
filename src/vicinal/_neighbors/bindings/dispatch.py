"""The way of a call whose positions come from a framework."""

from collections.abc import Iterator
from typing import Any

from ..._arrays.framework import Framework
from ..calls import Arguments, host_backend, read_call
from ..planning import Plan
from . import eager
from .arguments import check_arrays, like_cutoff


def search(framework: Framework, matrix: bool, arguments: Arguments) -> Any:
    if check_arrays(framework, arguments) or framework.is_recording():
        return _finished(
            framework, _binding(framework).traced_search(matrix, arguments), arguments, True
        )
    return _finished(framework, eager.search(framework, matrix, arguments), arguments, False)


def plan(framework: Framework, matrix: bool, arguments: Arguments) -> Plan:
    check_arrays(framework, arguments)
    request, _ = read_call(matrix, eager.on_host(framework, arguments, []))
    chosen: Plan = host_backend().plan(request)
    return chosen


def chunks(framework: Framework, arguments: Arguments, max_pairs: int) -> Iterator[Any]:
    check_arrays(framework, arguments)
    request, _ = read_call(False, eager.on_host(framework, arguments, []))
    if framework.writes_in_place:  # the gradients of later chunks must not see later changes
        for name in arguments.keys() & {"positions", "cell"}:
            arguments[name] = _binding(framework).snapshot(arguments[name])
    found = (
        _finished(framework, eager.handed_back(framework, chunk, arguments), arguments, False)
        for chunk in host_backend().chunks(request, max_pairs)
    )
    return iter(lambda: framework.untraced(next, arguments["positions"])(found, None), None)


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
