"""Calls whose values are at hand: view the arrays on the host, search, and hand back."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from ..calls import Arguments, host_backend, read_call
from ..procedures import run_on_host
from .arguments import PLAIN_TYPES, as_list, host_result, is_result, map_leaves, present_arrays
from .host import HostArrays, own_arrays, store


def search(framework: Framework, matrix: bool, arguments: Arguments) -> list[Any]:
    views: list[HostArrays] = []
    results = host_backend().neighbors(*read_call(matrix, on_host(framework, arguments, views)))
    if not (views and framework.writes_in_place):
        return handed_back(framework, results, arguments)
    outs = as_list(arguments["out"])
    for out, viewed, result in zip(outs, views, as_list(results), strict=True):
        _overwrite(framework, out, viewed, own_arrays(result, arguments), result._constants())
    return outs


def run(
    framework: Framework, procedure: str, _inplace: bool, arguments: Arguments
) -> dict[str, Array]:
    viewed = on_host(framework, arguments, [])
    found, kept = run_on_host(procedure, viewed), viewed.get("candidates", {})
    changed = {name: array for name, array in found.items() if array is not kept.get(name)}
    arrays = framework.from_host(changed, arguments["positions"])
    return {
        name: arrays[name] if name in arrays else arguments["candidates"][name] for name in found
    }


def plan(framework: Framework, matrix: bool, arguments: Arguments) -> Any:
    return host_backend().plan(read_call(matrix, on_host(framework, arguments, []))[0])


def chunks(framework: Framework, arguments: Arguments, max_pairs: int) -> Iterator[list[Any]]:
    request, _ = read_call(False, on_host(framework, arguments, []))
    found = host_backend().chunks(request, max_pairs)
    return (handed_back(framework, chunk, arguments) for chunk in found)


def on_host(framework: Framework, arguments: Arguments, views: list[HostArrays]) -> Arguments:
    """The same arguments as NumPy's. Adds the arrays of each `out` to `views`."""
    viewed, kind = dict(arguments), type(arguments["positions"])
    for name, value in arguments.items():
        if type(value) is kind:
            viewed[name] = framework.to_host(name, value)
        elif type(value) not in PLAIN_TYPES:
            viewed[name] = map_leaves(value, functools.partial(_view, framework, name, views))
    return viewed


def _view(framework: Framework, name: str, views: list[HostArrays], value: Any) -> Any:
    if not is_result(value):
        return framework.to_host(name, value) if is_foreign(value) else value
    arrays = {n: framework.to_host(name, array) for n, array in present_arrays(value).items()}
    if not framework.writes_in_place:
        arrays = {field: np.array(array, order="C") for field, array in arrays.items()}
    views.append(arrays)
    return host_result(type(value), arrays, value._constants())


def handed_back(framework: Framework, results: Any, arguments: Arguments) -> list[Any]:
    """Turns new NumPy results into the framework's."""
    each = as_list(results)
    for result in each:
        arrays = framework.from_host(own_arrays(result, arguments), arguments["positions"])
        fields = vars(result)
        fields["_padding"] = None
        fields.update(arrays)
    return each


def _overwrite(
    framework: Framework, out: Any, views: HostArrays, arrays: HostArrays, constants: Any
) -> None:
    """Finish what the search wrote through the views of `out`."""
    kept = {n: view for n, view in views.items() if n in arrays and view.shape == arrays[n].shape}
    store(arrays, kept)
    fields: dict[str, Array] = framework.written({n: getattr(out, n) for n in kept}, kept)
    resized = {name: array for name, array in arrays.items() if name not in kept}
    fields |= framework.from_host(resized, out.counts)
    out._replace_arrays(fields, constants)
