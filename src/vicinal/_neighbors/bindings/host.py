"""Running a call on NumPy views of its arrays. Eager calls and compiled code both end here."""

from collections.abc import Container
from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ...errors import InputError
from ..calls import Arguments, host_backend, read_call
from ..fields import MEASURES
from ..layout import Layout, check_memory
from .arguments import as_list, map_leaves
from .stand_ins import OUT_DOES_NOT_FIT, outs_fit, read_stand_ins

HostArrays = dict[str, np.ndarray]
_CALL_FIELDS = frozenset(("_targets", "_offsets", "_labels"))


def own_arrays(result: Any, arguments: Arguments) -> HostArrays:
    """A NumPy result's arrays, shared with no other. No array's values decide which there are."""
    arrays = {name: array for name, array in vars(result).items() if type(array) is np.ndarray}
    result._complete(arrays)
    if "_offsets" in arrays or "_targets" in arrays:
        for name in _CALL_FIELDS.intersection(arrays):
            arrays[name] = arrays[name].copy()
        if "batch_idx" in arguments and "_labels" not in arrays:
            arrays["_labels"] = np.arange(result._atom_count())
    return arrays


def store(arrays: HostArrays, buffers: HostArrays) -> None:
    for name, buffer in buffers.items():
        if arrays[name] is not buffer:
            buffer[...] = arrays[name]


def run_compiled(
    matrix: bool,
    arguments: Arguments,
    traced: Container[str],
    buffers: list[HostArrays] | None = None,
    outs_checked: bool = False,
) -> list[HostArrays]:
    """The arrays of each result. The pairs go straight into `buffers` where their dtypes allow."""
    try:
        request, layouts = read_call(matrix, arguments)
        if not (outs_checked or outs_fit(arguments, request, layouts)):
            raise InputError(OUT_DOES_NOT_FIT)
        if buffers is not None and request.batch.positions is arguments["positions"]:
            layouts = [Layout(*layout[:-1], buffers[k]) for k, layout in enumerate(layouts)]
        results = host_backend().neighbors(request, layouts)
    except InputError as error:
        if arguments.get("check", True):
            raise
        try:
            return _failed(matrix, arguments, traced)
        except InputError:  # not the values were wrong, but the call
            raise error from None
    return [own_arrays(result, arguments) for result in as_list(results)]


def _failed(matrix: bool, arguments: Arguments, traced: Container[str]) -> list[HostArrays]:
    """Results with no pairs that are not ok, for traced values that make no search possible."""
    unknown = {
        name: map_leaves(value, lambda array: DeviceArray(0, array.shape, array.dtype))
        for name, value in arguments.items()
        if name in traced and name not in ("out", "segments")
    }
    request, layouts = read_stand_ins(matrix, arguments | unknown)
    if not outs_fit(arguments, request, layouts):
        raise InputError(OUT_DOES_NOT_FIT)
    if "out" in arguments:
        check_memory([layout.out for layout in layouts], request)
    request.batch.positions = np.full_like(request.batch.positions, np.nan)
    results = host_backend().neighbors(request, layouts)
    failed = [own_arrays(result, arguments) for result in as_list(results)]
    for arrays in failed:
        arrays["_intact"][:] = False
        for name in arrays.keys() & MEASURES:
            arrays[name][...] = np.nan
    return failed
