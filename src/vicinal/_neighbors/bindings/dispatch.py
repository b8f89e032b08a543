"""Choosing the route of an operation from its arrays."""

import functools
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from ..._arrays.detection import framework_of, register_pytrees
from ..._arrays.framework import Framework
from ..._arrays.host import is_foreign
from ..inputs.leaves import map_leaves
from ..inputs.options import ARRAY_NAMES
from ..operations.operation import Operation, Outputs
from ..operations.search import NeighborSearch
from ..results.plan import Plan
from . import eager
from .array_checks import check_arrays

_PLAIN_ARRAYS = frozenset(("positions", "cell", *ARRAY_NAMES))


def run(operation: Operation) -> Any:
    """The operation's result, in the framework of its positions and with its derivatives."""
    positions = operation.arguments["positions"]
    framework = None if type(positions) is np.ndarray else framework_of(positions)
    if framework is None:
        register_pytrees()
        return operation.run_on_host()

    # Ordinary tensors skip the checks, which take half as long as searching a molecule.
    if framework.is_eager_on_gpu(positions):
        gpu = _gpu()
        viewed = gpu.plain_on_device(framework, operation)
        if viewed is not None:
            variables = operation.variables(framework, False)
            operation.prepare(variables, False)
            viewed.prepare(variables, False)
            outputs = gpu.run_on_views(framework, operation, viewed)
            return _result(framework, operation, outputs, False, variables)
    may_be_plain = not (operation.has_own_arrays() or "pair_fn" in operation.arguments)
    views = framework.plain_views(operation.arguments, _PLAIN_ARRAYS) if may_be_plain else None
    is_plain = views is not None
    is_abstract = not is_plain and check_arrays(framework, operation)
    traced = not is_plain and (is_abstract or framework.may_be_recording())
    variables = operation.variables(framework, traced)
    operation.prepare(variables, traced and (is_abstract or framework.is_recording()))
    if is_plain:
        with framework.team_for(positions):  # a plain call has no pair function, which could raise
            outputs = eager.run_on_views(framework, operation, views)
    elif traced:
        outputs = _binding(framework).run_traced(operation)
    else:
        outputs = _eager_route(framework, operation).run(framework, operation)
    return _result(framework, operation, outputs, traced, variables)


def run_on_result(operation: Operation) -> Any:
    """`run` for an operation that reads a result's arrays, and has no derivatives."""
    framework = framework_of(operation.positions)
    if framework is None:
        register_pytrees()
        return operation.run_on_host()
    traced = check_arrays(framework, operation) or framework.may_be_recording()
    if traced:
        outputs = _binding(framework).run_traced(operation)
    else:
        outputs = _eager_route(framework, operation).run(framework, operation)
    return operation.result(framework, outputs, traced)


def _result(
    framework: Framework, operation: Operation, outputs: Outputs, traced: bool, variables: Any
) -> Any:
    result = operation.result(framework, outputs, traced)
    if variables is not None:
        operation.add_derivatives(_binding(framework), result, outputs, variables)
    return result


def is_eager_on_host(operation: Operation) -> bool:
    framework = framework_of(operation.positions)
    if framework is None:
        return True
    if framework.on_gpu(operation.positions) or framework.may_be_recording():
        return False
    return not check_arrays(framework, operation)


def _with_derivatives(framework: Framework, search: NeighborSearch, result: Any) -> Any:
    """For a result that was found eagerly, as a part of some other call."""
    variables = search.variables(framework, False)
    if variables is not None:
        search.add_derivatives(_binding(framework), result, [], variables)
    return result


def plan(search: NeighborSearch) -> Plan:
    framework = framework_of(search.positions)
    if framework is None:
        return eager.plan(None, search)
    return framework.untraced(_plan, search.positions)(framework, search)


def _plan(framework: Framework, search: NeighborSearch) -> Plan:
    check_arrays(framework, search)
    chosen: Plan = _eager_route(framework, search).plan(framework, search)
    return chosen


def chunks(search: NeighborSearch, max_pairs: int) -> Iterator[Any]:
    framework = framework_of(search.positions)
    if framework is None:
        register_pytrees()
        return eager.host_chunks(search, max_pairs)
    return framework.untraced(_chunks, search.positions)(framework, search, max_pairs)


def _chunks(framework: Framework, search: NeighborSearch, max_pairs: int) -> Iterator[Any]:
    def copied(leaf: Any) -> Any:
        return framework.copy(leaf) if is_foreign(leaf) else deepcopy(leaf)

    check_arrays(framework, search)
    # Neither the pairs nor the gradients of later chunks may see the caller's later changes.
    search = search.map_inputs(lambda _, value: map_leaves(value, copied))
    route = _eager_route(framework, search)
    plain_chunks = route.chunks(framework, search, max_pairs)
    found = (_with_derivatives(framework, search, chunk) for chunk in plain_chunks)
    return iter(lambda: framework.untraced(next, search.positions)(found, None), None)


def _eager_route(framework: Framework, operation: Operation) -> Any:
    return _gpu() if framework.on_gpu(operation.positions) else eager


@functools.cache
def _gpu() -> Any:
    """Only eager calls come here, so `torch.compile` never meets the cache."""
    from . import gpu

    return gpu


def _binding(framework: Framework) -> Any:
    # These are import statements, as `torch.compile` cannot follow `importlib`.
    if framework.name == "JAX":
        import vicinal._neighbors.bindings.jax.binding

        return vicinal._neighbors.bindings.jax.binding
    if framework.name == "MLX":
        import vicinal._neighbors.bindings.mlx

        return vicinal._neighbors.bindings.mlx
    import vicinal._neighbors.bindings.torch.binding

    return vicinal._neighbors.bindings.torch.binding
