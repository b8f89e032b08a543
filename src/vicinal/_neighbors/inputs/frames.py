"""`(T, N, 3)` frames as a batch of `T` systems, in the operations of their own framework."""

from typing import Any

import numpy as np

from ..._arrays.detection import framework_of, framework_or_numpy, in_framework
from ..._arrays.framework import Array
from ..._arrays.host import as_array, as_floats, is_foreign
from ...errors import InputError
from . import messages
from .batch import length, rank
from .cutoffs import Radii, TypeCutoffs
from .selection import Groups
from .terms import TermParams, TypedTerm
from .type_cutoffs import read_types

Parts = dict[str, Any]
_BOX_CHANGE = 1.25  # by which the frames of a simulation may well differ


def with_frames(arguments: Parts) -> Parts:
    """A call's arguments, with any frames joined, and any arrays of one frame repeated."""
    has_frames, queries = rank(arguments["positions"]) == 3, arguments.get("queries")
    if not has_frames and rank(queries) != 3:
        return arguments
    arguments = dict(arguments)
    atom_shape = _join(arguments, "positions", messages.ATOMS) if has_frames else None
    if atom_shape is not None and isinstance(arguments.get("cell"), (np.ndarray, list, tuple)):
        _refuse_three_boxes(arguments["cell"], atom_shape[0], arguments["positions"])
    query_shape = None
    if queries is not None:
        is_divided = "query_ptr" in arguments or "query_idx" in arguments
        if atom_shape is not None and rank(queries) == 2 and not is_divided:
            arguments["queries"] = _repeated(_points("queries", queries), atom_shape[0])
        if rank(arguments["queries"]) == 3:
            query_shape = _join(arguments, "queries", messages.QUERIES)
    if atom_shape is not None and query_shape is not None and atom_shape[0] != query_shape[0]:
        raise InputError(f"queries has {query_shape[0]} frames, but positions has {atom_shape[0]}")
    if "cutoff" in arguments:
        arguments["cutoff"] = _cutoff_by_point(arguments, atom_shape, query_shape)
    if "params" in arguments:
        shapes, params = (atom_shape, query_shape), arguments["params"]
        arguments["params"] = _params_by_point(
            params, arguments["positions"], *shapes, queries is not None
        )
    if isinstance(groups := arguments.get("exclude"), Groups):
        ids = _by_point("ids", groups.ids, atom_shape, arguments["positions"])
        query_ids = _by_point("query_ids", groups.query_ids, query_shape, arguments["positions"])
        arguments["exclude"] = Groups(ids, query_ids)
    for name, shape in (("types", atom_shape), ("query_types", query_shape)):
        if name in arguments:
            arguments[name] = _by_point(name, arguments[name], shape, arguments["positions"])
    return arguments


def _refuse_three_boxes(cell: Any, frames: Any, positions: Array) -> None:
    """The box lengths of three frames have the shape of one cell, whose vectors nearly coincide."""
    framework = framework_of(positions)
    if (framework is not None and framework.is_recording()) or frames != 3 or rank(cell) != 2:
        return
    rows = as_floats("cell", cell)
    if rows.shape == (3, 3) and (rows.max(axis=0) < _BOX_CHANGE * rows.min(axis=0)).all():
        raise InputError(
            f"cell {rows.tolist()} seems to hold the box lengths of the three frames",
            "add three angles of 90 to each row; if they are one cell's vectors, pass it for each "
            "frame",
        )


def joined_frames(name: str, frames: Array) -> Array:
    if frames.shape[2] != 3:
        raise messages.points_shape(name, tuple(frames.shape))
    return _flattened(frames)


def params_of_frames(params: Any, frames: Any, positions: Array) -> Any:
    """The parameters for positions that were joined from so many frames."""
    shape = (frames, positions.shape[0] // frames) if frames else None
    return _params_by_point(params, positions, shape, None, False)


def _join(arguments: Parts, name: str, points: messages.PointSet) -> tuple[Any, Any]:
    """Replace frames by their points and offsets. Returns the numbers of frames and of points."""
    for other in (points.ptr, points.idx):
        if arguments.get(other) is not None:
            raise InputError(
                f"{other} cannot be passed with frames of {name}, as each frame is a system",
                f"leave it out, or pass {name}.reshape(-1, 3)",
            )
    frames = _points(name, arguments[name])
    framework, (count, size, _) = framework_of(frames), frames.shape
    # A traced count must stay a symbol, and a copy to a GPU may wait for it.
    if framework is not None and (framework.is_traced(frames) or framework.on_gpu(frames)):
        numbers = framework.arange(count + 1, frames)
    else:
        numbers = np.arange(count + 1)
    arguments[name], arguments[points.ptr] = joined_frames(name, frames), numbers * size
    return count, size


def _points(name: str, value: Any) -> Array:
    return value if is_foreign(value) else as_floats(name, value, True)


def _flattened(array: Array) -> Array:
    shape = array.shape[0] * array.shape[1], *array.shape[2:]
    return framework_or_numpy(array).xp.reshape(array, shape)


def _repeated(array: Array, count: Any) -> Array:
    return framework_or_numpy(array).xp.broadcast_to(array[None, ...], (count, *array.shape))


def _array(name: str, value: Any, positions: Array) -> Array:
    framework = framework_of(positions)
    if is_foreign(value):
        return value
    if framework is None or not framework.is_recording():
        return read_types(value, name) if name.endswith("types") else as_array(name, value)
    if name.endswith(("types", "ids")):
        return framework.asarray(value, positions)
    return in_framework(framework, name, value, positions)


def _by_point(name: str, value: Any, shape: Any, positions: Array, axes: int = 1) -> Any:
    """An array with `axes` axes for one frame, or with one more for each frame, for the batch.

    Any other is left to the checks of the call.
    """
    if shape is None:
        return value
    if rank(value) == axes and length(value) == shape[1]:
        if isinstance(value, (list, tuple)) and len(value) > 0 and isinstance(value[0], str):
            return list(value) * shape[0]  # a trace cannot hold an array of strings
        return _flattened(_repeated(_array(name, value, positions), shape[0]))
    if rank(value) == axes + 1:
        array = _array(name, value, positions)
        return _flattened(array) if tuple(array.shape[:2]) == shape else array
    return value


def _cutoff_by_point(arguments: Parts, atom_shape: Any, query_shape: Any) -> Any:
    cutoff, positions = arguments["cutoff"], arguments["positions"]
    if isinstance(cutoff, Radii):
        radii = _by_point("radii", cutoff.radii, atom_shape, positions)
        return Radii(radii, _by_point("query_radii", cutoff.query_radii, query_shape, positions))
    if isinstance(cutoff, TypeCutoffs):
        types = _by_point("types", cutoff.types, atom_shape, positions)
        query_types = _by_point("query_types", cutoff.query_types, query_shape, positions)
        return TypeCutoffs(types, cutoff.cutoffs, cutoff.default, query_types)
    return cutoff


def _params_by_point(
    params: Any, positions: Array, atom_shape: Any, query_shape: Any, has_queries: bool
) -> Any:
    if not isinstance(params, TermParams):
        return _table_by_point(params, positions, atom_shape, query_shape, has_queries)

    def table(given: Any) -> Any:
        points = sum([shape[1] for shape in (atom_shape, query_shape) if shape is not None])
        if rank(given) == 1 and length(given) == points:
            given = _array("params", given, positions)[:, None]
        return _table_by_point(given, positions, atom_shape, query_shape, has_queries)

    def typed(term: TypedTerm) -> TypedTerm:
        types = _by_point("types", term.types, atom_shape, positions)
        query_types = _by_point("query_types", term.query_types, query_shape, positions)
        return TypedTerm(types, query_types, term.entries, term.names)

    return params.mapped(table, typed)


def _table_by_point(
    params: Any, positions: Array, atom_shape: Any, query_shape: Any, has_queries: bool
) -> Any:
    if not has_queries:
        return _by_point("params", params, atom_shape, positions, 2)
    if atom_shape is None or query_shape is None:
        return params
    # A frame's rows are those of its atoms and then of its queries. The batch has all atoms first.
    (count, atoms), points = atom_shape, atom_shape[1] + query_shape[1]
    if rank(params) == 2 and length(params) == points:
        params = _repeated(_array("params", params, positions), count)
    if rank(params) == 3:
        params = _array("params", params, positions)
        if tuple(params.shape[:2]) == (count, points):
            parts = [_flattened(params[:, :atoms, :]), _flattened(params[:, atoms:, :])]
            return framework_or_numpy(params).xp.concat(parts)
    return params
