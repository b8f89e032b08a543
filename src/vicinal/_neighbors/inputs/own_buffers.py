"""`out` as a dict of the caller's own arrays, which become a result that holds no pair yet."""

from typing import Any

import numpy as np

from ..._arrays.detection import framework_or_numpy
from ..._arrays.framework import Array, Framework
from ...errors import InputError, _quoted
from ..results.fields import FIELDS, MEASURES, Extents, field_names, shapes_and_kinds
from ..results.lists import NeighborList, NeighborMatrix
from .batch import length, stacked_count
from .options import Arguments


def with_own_buffers(arguments: Arguments, matrix: bool) -> Arguments:
    """The arguments with a result as `out`. The search checks it like any other."""
    given: Any = arguments.get("out")
    if type(given) is not dict:
        return arguments
    first = "indices" if matrix else "j"
    if not hasattr(given.get(first), "shape") or given[first].ndim != 1 + matrix:
        raise InputError(f"a dict as out needs the {1 + matrix}-D array {first!r}")
    if "queries" in arguments or isinstance(arguments["cutoff"], tuple):
        raise InputError(
            "a dict as out does not combine with queries or a tuple of cutoffs",
            "pass an earlier result",
        )

    like, positions = given[first], arguments["positions"]
    framework, atoms = framework_or_numpy(like), length(positions)
    vectors, distances = [bool(arguments.get(name)) or name in given for name in MEASURES]
    labelled, targeted = "batch_idx" in arguments, "targets" in arguments
    kind = matrix, "segment_ptr" in given and not matrix, vectors, distances, "pair_fn" in arguments
    names = field_names(*kind, targeted, labelled or "batch_ptr" in arguments, labelled)
    for name in given:
        if name not in names or not (name == "segment_ptr" or FIELDS[name][0].startswith("pair")):
            raise InputError(f"out has {_quoted(name)}, which is no array of pairs of this call")

    systems, arrays = _count_systems(framework, arguments), dict(given)
    if "rebuild" in arguments:  # otherwise the search only writes these
        arrays.update(_row_record(framework, arguments, systems, like))
    if "segment_ptr" in given:
        bounds = _as_indices(framework, given["segment_ptr"], like)
        arrays.update(segment_ptr=bounds, _written_segment_ptr=framework.copy(bounds))
    rows = length(arguments["targets"]) if targeted else atoms
    extents, wide = Extents(like.shape[-1], rows, atoms, systems), like.dtype.itemsize == 8
    is_single = getattr(positions, "dtype", None) == framework.xp.float32
    real = framework.xp.float32 if is_single else framework.real_dtype()
    for name, (shape, number) in shapes_and_kinds(names, extents, wide).items():
        if name not in arrays:
            dtype = framework.dtype_of(number, real)
            arrays[name] = framework.full(shape, name == "_intact", dtype, like)
    constants = atoms if targeted else None, arguments.get("fill_value")
    arguments["out"] = (NeighborMatrix if matrix else NeighborList)._from_arrays(arrays, constants)
    return arguments


def _as_indices(framework: Framework, values: Any, like: Array) -> Array:
    """A new array, because the search writes to it."""
    array = framework.asarray(values, like)
    return framework.copy(framework.xp.asarray(array, dtype=framework.index_dtype()))


def _count_systems(framework: Framework, arguments: Arguments) -> Any:
    if "batch_ptr" in arguments:
        return max(length(arguments["batch_ptr"]) - 1, 0)
    if "batch_idx" not in arguments:
        return 1
    count: Any = arguments.get(
        "num_systems", stacked_count(arguments.get("cell"), arguments.get("pbc"))
    )
    if not framework.is_recording() and (not isinstance(count, (int, np.integer)) or count < 0):
        count = None
    if count is None:
        raise InputError("a dict as out needs the number of systems", "pass num_systems=")
    return count


def _row_record(
    framework: Framework, arguments: Arguments, systems: Any, like: Array
) -> dict[str, Array]:
    """The batch and the targets, as an earlier search would have stored them."""
    record = {}
    if "targets" in arguments:
        record["_targets"] = _as_indices(framework, arguments["targets"], like)
    if "batch_idx" in arguments:
        labels = _as_indices(framework, arguments["batch_idx"], like).reshape(-1)
        order = record["_labels"] = framework.xp.argsort(labels, stable=True)
        record["_offsets"] = framework.searchsorted(labels[order] + 1, systems + 1)
    elif "batch_ptr" in arguments:
        record["_offsets"] = _as_indices(framework, arguments["batch_ptr"], like)
    return record
