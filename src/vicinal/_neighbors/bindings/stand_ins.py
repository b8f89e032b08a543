"""Checking a call of whose arrays only shapes and dtypes are known, by the host's own rules."""

from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_integers
from .. import refusals
from ..calls import Arguments, choices, read_call
from ..fields import MEASURES, field_names, field_shapes
from ..layout import Layout, extents_of, per_system, read_rebuild
from ..request import Request
from .arguments import as_list, host_result, is_result, map_leaves, present_arrays

OUT_DOES_NOT_FIT = (
    "in compiled code, out must come from a call with the same numbers of atoms and systems, "
    "and the same use of batch_ptr, batch_idx and targets"
)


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
    floats = vectors, distances, "pair_fn" in arguments
    return field_names(matrix, segmented, *floats, "targets" in arguments, batched, labelled)


def outs_fit(arguments: Arguments, request: Request, layouts: list[Layout]) -> bool:
    """Compiled code cannot resize what a result remembers of its call, as an eager call can."""
    for layout in layouts:
        if layout.out is not None:
            names = result_names(arguments, layout.matrix, None, layout.out)
            shapes = {name: array.shape for name, array in present_arrays(layout.out).items()}
            same_atoms = layout.out._atom_count() == len(request.batch.positions)
            if shapes != field_shapes(names, extents_of(request, layout.size)) or not same_atoms:
                return False
    return True


def _stand_in(name: str, value: Any, atoms: int) -> Any:
    """Acceptable values for an argument. Untouched zeros take no memory."""
    if is_result(value) and type(value.counts) is DeviceArray:
        arrays = {
            n: np.broadcast_to(a.dtype.type(0), a.shape) for n, a in present_arrays(value).items()
        }
        return host_result(type(value), arrays, value._constants())
    if not isinstance(value, DeviceArray):
        return value
    values = np.zeros(value.shape, value.dtype)
    if name in ("cutoff", "tie_tolerance"):
        values[...] = 1
    elif name == "batch_ptr" and values.ndim == 1:
        values[-1:] = atoms
    return values


def read_stand_ins(matrix: bool, arguments: Arguments) -> tuple[Request, list[Layout]]:
    """With stand-ins for the `DeviceArray`s. Their rows are not those that `out` remembers."""
    atoms = (*arguments["positions"].shape, 0)[0]
    call = {
        name: map_leaves(value, lambda leaf, name=name: _stand_in(name, leaf, atoms))  # type: ignore[misc]
        for name, value in arguments.items()
    }
    reused = choices(matrix, call) if "out" in call else []
    rebuild = call.pop("rebuild", None)
    if reused:
        call.pop("segments", None)
    request, layouts = read_call(matrix, call | {"check": False}, writes=False)
    if rebuild is not None:
        read_rebuild(rebuild, call.get("out"), request)
    for _, segments, out in reused:  # their values are compared when the search runs
        if segments is not None:
            per_system("segments", as_integers("segments", segments), request)
            if out._segments_needed is None:
                raise refusals.other_segments()
    return request, layouts
