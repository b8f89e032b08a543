"""Running a call on NumPy views of its arrays. Eager calls and compiled code both end here."""

from collections.abc import Container
from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ...errors import InputError
from ..calls import Arguments, cell_of, host_backend, read_call
from ..fields import FLOATS
from ..kept import as_float64
from ..layout import Layout, check_memory, dtype_of
from ..procedures import REFRESH, SUMS, output_shapes, run_on_host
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


def run_compiled_procedure(
    procedure: str, arguments: Arguments, traced: Container[str]
) -> HostArrays:
    try:
        return run_on_host(procedure, arguments)
    except InputError as error:
        if arguments.get("check", True):
            raise
        try:
            request, _ = read_stand_ins(False, _with_unknown_values(arguments, traced))
            if procedure == SUMS:  # no fault of the values keeps the function from compiling
                host_backend().compile_sums(request)
        except InputError:
            raise error from None
    batch = request.batch
    shapes = output_shapes(procedure, arguments, len(batch.positions), batch.num_systems)
    failed = {
        name: np.full(shape, np.nan if kind == "real" else 0, dtype_of(kind, batch.positions.dtype))
        for name, (shape, kind) in shapes.items()
    }
    if procedure == REFRESH and (cell := cell_of(arguments)) is not None:
        as_float64(failed["cells"])[:] = cell
    return failed


def _with_unknown_values(arguments: Arguments, traced: Container[str]) -> Arguments:
    return arguments | {
        name: map_leaves(value, lambda array: DeviceArray(0, array.shape, array.dtype))
        for name, value in arguments.items()
        if name in traced and name not in ("out", "segments")
    }


def _failed(matrix: bool, arguments: Arguments, traced: Container[str]) -> list[HostArrays]:
    """Results with no pairs that are not ok, for traced values that make no search possible."""
    request, layouts = read_stand_ins(matrix, _with_unknown_values(arguments, traced))
    if not outs_fit(arguments, request, layouts):
        raise InputError(OUT_DOES_NOT_FIT)
    if "out" in arguments:
        check_memory([layout.out for layout in layouts], request)
    request.candidates = None
    request.batch.positions = np.full_like(request.batch.positions, np.nan)
    results = host_backend().neighbors(request, layouts)
    failed = [own_arrays(result, arguments) for result in as_list(results)]
    for arrays in failed:
        arrays["_intact"][:] = False
        for name in arrays.keys() & FLOATS:
            arrays[name][...] = np.nan
    return failed
