"""Eager calls on the host: view the arrays as NumPy's, run the operation, and convert back."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from ..inputs.leaves import PLAIN_TYPES, as_list, host_result, is_result, map_leaves, present_arrays
from ..operations.operation import Operation, Outputs, cpu_backend
from ..operations.search import NeighborSearch
from ..results.plan import Plan
from .host import HostArrays, store


class _Views:
    """Makes NumPy views of an operation's arrays, and remembers where they came from."""

    def __init__(self, framework: Framework, operation: Operation) -> None:
        self._framework, self._array_type = framework, type(operation.positions)
        self.outs: list[tuple[Any, HostArrays]] = []  # each result in `out`, and its views
        self.sources: dict[int, Array] = {}  # of the views that are nested in an input, by id
        self.operation = operation.map_inputs(self._of_input)

    def _of_input(self, name: str, value: Any) -> Any:
        if type(value) is self._array_type:
            return self._framework.to_host(name, value)
        if type(value) in PLAIN_TYPES:
            return value
        return map_leaves(value, lambda leaf: self._of_leaf(name, leaf))

    def _of_leaf(self, name: str, leaf: Any) -> Any:
        framework = self._framework
        if is_result(leaf):
            views = {n: framework.to_host(name, a) for n, a in present_arrays(leaf).items()}
            if not framework.writes_in_place:
                views = {field: np.array(view, order="C") for field, view in views.items()}
            self.outs.append((leaf, views))
            return host_result(type(leaf), views, leaf._constants())
        if not is_foreign(leaf):
            return leaf
        view = framework.to_host(name, leaf)
        self.sources[id(view)] = leaf
        return view


def run(framework: Framework, operation: Operation) -> Outputs:
    views, like = _Views(framework, operation), operation.positions
    outputs = views.operation.host_outputs()
    outs = views.outs if framework.writes_in_place else []
    new = len(outputs) - len(outs)  # the outputs for `out` come last
    converted = [_converted(framework, arrays, views.sources, like) for arrays in outputs[:new]]
    for (out, out_views), arrays in zip(outs, outputs[new:], strict=True):
        converted.append(_overwritten(framework, out, out_views, arrays))
    return converted


def run_on_views(framework: Framework, operation: Operation, views: Any) -> Outputs:
    """For an operation with no nested arrays, whose arguments `plain_views` has viewed."""
    arguments, operation.arguments = operation.arguments, views
    try:
        outputs = operation.host_outputs()
    finally:
        operation.arguments = arguments
    for index, arrays in enumerate(outputs):
        outputs[index] = framework.from_host(arrays, arguments["positions"])
    return outputs


def _converted(
    framework: Framework, arrays: HostArrays, sources: dict[int, Array], like: Array
) -> dict[str, Array]:
    """An array that is the view of an input is returned as that input."""
    new = {name: array for name, array in arrays.items() if id(array) not in sources}
    converted = framework.from_host(new, like)
    if len(new) == len(arrays):
        return converted
    return {n: converted[n] if n in converted else sources[id(a)] for n, a in arrays.items()}


def _overwritten(
    framework: Framework, out: Any, views: HostArrays, arrays: HostArrays
) -> dict[str, Array]:
    """Finish what the search wrote through the views of `out`. Arrays of a new shape are new."""
    reused = {n: view for n, view in views.items() if n in arrays and view.shape == arrays[n].shape}
    store(arrays, reused)
    fields: dict[str, Array] = framework.written({n: getattr(out, n) for n in reused}, reused)
    resized = {name: array for name, array in arrays.items() if name not in reused}
    return fields | framework.from_host(resized, out.counts)


def plan(framework: Framework | None, search: NeighborSearch) -> Plan:
    viewed = search if framework is None else _Views(framework, search).operation
    chosen: Plan = cpu_backend().plan(viewed.read()[0])
    return chosen


def host_chunks(search: Operation, max_pairs: int) -> Iterator[Any]:
    found: Iterator[Any] = cpu_backend().chunks(search.read()[0], max_pairs)
    return found


def chunks(framework: Framework, search: NeighborSearch, max_pairs: int) -> Iterator[Any]:
    def converted(chunk: Any) -> Any:
        results = [
            result._from_arrays(framework.from_host(arrays, search.positions), result._constants())
            for result, arrays in zip(as_list(chunk), search.outputs_of(chunk), strict=True)
        ]
        return tuple(results) if isinstance(chunk, tuple) else results[0]

    return map(converted, host_chunks(_Views(framework, search).operation, max_pairs))
