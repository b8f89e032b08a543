"""Running a call on NumPy views of its arrays. Eager calls and compiled code both end here."""

from collections.abc import Container
from typing import Any

import numpy as np

from ..._arrays.host import INT32, INT64
from ...errors import InputError
from ..calls import Arguments, host_backend, read_call
from ..fields import FIELDS, MEASURES, field_names, field_shapes
from ..layout import Layout, extents_of, read_rebuild
from ..request import Request
from .arguments import as_list, map_leaves, present_arrays

HostArrays = dict[str, np.ndarray]
_CALL_FIELDS = frozenset(("_targets", "_offsets", "_labels"))
_INDEX_FIELDS = frozenset(name for name, (_, kind) in FIELDS.items() if kind == "index")


def host_result(kind: Any, views: HostArrays, constants: tuple[Any, ...]) -> Any:
    """A NumPy result on a framework's memory. Only int32 that stands for int64 is copied."""
    arrays = dict(views)
    for name in _INDEX_FIELDS.intersection(views):
        if views[name].dtype == INT32:
            arrays[name] = views[name].astype(INT64)
    return kind._from_arrays(arrays, constants)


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


def result_names(arguments: Arguments, matrix: bool, segments: Any, out: Any) -> list[str]:
    """The arrays of one cutoff's result."""
    outs = [] if out is None else as_list(arguments["out"])
    vectors, distances = [
        bool(arguments.get(name)) or any(getattr(each, name) is not None for each in outs)
        for name in MEASURES
    ]
    segmented = segments is not None if out is None else out._segments_needed is not None
    labelled = "batch_idx" in arguments
    batched = labelled or "batch_ptr" in arguments
    return field_names(
        matrix, segmented, vectors, distances, "targets" in arguments, batched, labelled
    )


def check_outs(arguments: Arguments, request: Request, layouts: list[Layout]) -> None:
    """Compiled code cannot resize what a result remembers of its call, as an eager call can."""
    for layout in layouts:
        if layout.out is not None:
            names = result_names(arguments, layout.matrix, None, layout.out)
            shapes = {name: array.shape for name, array in present_arrays(layout.out).items()}
            same_atoms = layout.out._atom_count() == len(request.batch.positions)
            if shapes != field_shapes(names, extents_of(request, layout.size)) or not same_atoms:
                raise InputError(
                    "in compiled code, out must come from a call with the same numbers of atoms "
                    "and systems, and the same use of batch_ptr, batch_idx and targets"
                )


def stand_in(name: str, array: Any, atoms: int) -> np.ndarray:
    """Acceptable values for an array of this argument, of which only shape and dtype are known."""
    values = np.full(array.shape, name in ("cutoff", "tie_tolerance"), array.dtype)
    if name == "batch_ptr" and values.ndim == 1:
        values[-1:] = atoms
    return values


def read_without_rebuild(matrix: bool, arguments: Arguments) -> tuple[Request, list[Layout]]:
    """For stand-ins, whose rows are not those that `out` remembers."""
    arguments = arguments | {"check": False}
    rebuild = arguments.pop("rebuild", None)
    request, layouts = read_call(matrix, arguments)
    if rebuild is not None:
        read_rebuild(rebuild, arguments.get("out"), request)
    check_outs(arguments, request, layouts)
    return request, layouts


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
        if not outs_checked:
            check_outs(arguments, request, layouts)
        if buffers is not None and request.batch.positions is arguments["positions"]:
            layouts = [
                layout._replace(buffers=each) for layout, each in zip(layouts, buffers, strict=True)
            ]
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
    positions, stand_ins = arguments["positions"], dict(arguments)
    atoms = len(positions) if positions.ndim else 0
    for name in arguments:
        if name in traced and name not in ("out", "segments"):
            stand_ins[name] = map_leaves(arguments[name], lambda a, n=name: stand_in(n, a, atoms))  # type: ignore[misc]
    request, layouts = read_without_rebuild(matrix, stand_ins)
    request.batch.positions = np.full_like(request.batch.positions, np.nan)
    results = host_backend().neighbors(request, layouts)
    failed = [own_arrays(result, arguments) for result in as_list(results)]
    for arrays in failed:
        arrays["_intact"][:] = False
        for name in arrays.keys() & MEASURES:
            arrays[name][...] = np.nan
    return failed
