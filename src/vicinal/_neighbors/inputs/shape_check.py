"""Checking a call when only the shapes and dtypes of its arrays are known.

That is so under a trace and on a GPU. Each such array gets a stand-in with acceptable values, and
the host's own checks run on those, so every route refuses the same calls with the same words.
"""

from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_integers
from ..results.fields import MEASURES, field_names, field_shapes
from . import messages
from .batch import length
from .call import Call
from .layout import Layout, extents_of, per_system, read_rebuild
from .leaves import as_list, host_result, is_result, map_leaves, present_arrays
from .request import Request

OUT_DOES_NOT_FIT = (
    "in compiled code, out must come from a call with the same numbers of atoms and systems, "
    "and the same use of batch_ptr, batch_idx, targets and queries"
)


def result_names(call: Call, segments: Any, out: Any) -> list[str]:
    """The arrays of one cutoff's result."""
    arguments = call.arguments
    outs = [] if out is None else as_list(arguments["out"])
    vectors, distances = [
        bool(arguments.get(name)) or any(getattr(each, name) is not None for each in outs)
        for name in MEASURES
    ]
    segmented = segments is not None if out is None else out._segments_needed is not None
    batched = "batch_idx" in arguments or "batch_ptr" in arguments
    labelled = "batch_idx" in arguments or (batched and "queries" in arguments)
    targeted = "targets" in arguments or "queries" in arguments
    floats = vectors, distances, "pair_fn" in arguments
    return field_names(call.matrix, segmented, *floats, targeted, batched, labelled)


def outs_fit(call: Call, request: Request, layouts: list[Layout]) -> bool:
    """Whether the private arrays of `out` have the right shapes. Only eager calls resize them."""
    for layout in layouts:
        if layout.out is not None:
            names = result_names(call, None, layout.out)
            shapes = {name: array.shape for name, array in present_arrays(layout.out).items()}
            same_atoms = layout.out._atom_count() == request.batch.num_atoms
            if shapes != field_shapes(names, extents_of(request, layout.size)) or not same_atoms:
                return False
    return True


def _stand_in(name: str, value: Any, points: Any) -> Any:
    """Acceptable values for an argument. Offsets end at the number of `points`.

    Untouched zeros take no memory.
    """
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
    elif name in ("batch_ptr", "query_ptr") and values.ndim == 1:
        values[-1:] = length(points)
    return values


def read_stand_ins(call: Call) -> tuple[Request, list[Layout]]:
    """`call.read()` with a stand-in for each `DeviceArray`."""
    divided = {"batch_ptr": call.positions, "query_ptr": call.arguments.get("queries")}
    call = call.map_inputs(
        lambda name, value: map_leaves(value, lambda leaf: _stand_in(name, leaf, divided.get(name)))
    )
    arguments = call.arguments
    reused = call.layout_arguments() if "out" in arguments else []
    # The stand-ins would differ from the rows and segments that `out` remembers.
    rebuild, arguments["check"] = arguments.pop("rebuild", None), False
    if reused:
        arguments.pop("segments", None)
    request, layouts = call.read(has_values=False)
    if rebuild is not None:
        read_rebuild(rebuild, arguments.get("out"), request)
    for _, segments, out in reused:  # their values are compared when the search runs
        if segments is not None:
            per_system("segments", as_integers("segments", segments), request)
            if out._segments_needed is None:
                raise messages.other_segments()
    return request, layouts
