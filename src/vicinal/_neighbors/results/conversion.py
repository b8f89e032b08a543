"""The arrays of a pair list from those of a matrix, and the reverse, in any framework."""

import math
from typing import Any

from ..._arrays.detection import framework_or_numpy
from ..._arrays.framework import Array, Framework
from ..._arrays.scalars import as_count
from ..._runtime import memory
from ...errors import CapacityError
from .fields import FLOATS, MEASURES
from .slots import gather, largest, require_unstacked

_CALL_FIELDS = ("_padding", "_targets", "_offsets", "_labels")
_BYTES_PER_SLOT = 80  # the result's, and those of the indices that gather it


def matrix_arrays(pairs: Any, width: Any, fill_value: Any, check: bool) -> dict[str, Any]:
    framework = _framework(pairs)
    xp, counts = framework.xp, pairs.counts
    width, counts = _size(framework, "width", width, largest(framework, counts), counts, check)
    _require_memory(framework, counts, counts.shape[0], "width", width)
    columns, counts = framework.arange(width, counts), xp.where(counts < width, counts, width)
    source = xp.where(
        columns[None, :] < counts[:, None],
        pairs.ptr[:-1][:, None] + columns[None, :],
        pairs.i.shape[0],
    )
    fields = _moved(framework, pairs, source, counts)
    fields["_written_counts"] = framework.copy(counts)
    filler = pairs._atom_count() if fill_value is None else fill_value
    fields["indices"] = xp.where(
        source < pairs.i.shape[0], gather(framework, pairs.j, source), filler
    )
    return fields


def list_arrays(matrix: Any, capacity: Any, check: bool) -> dict[str, Any]:
    framework = _framework(matrix)
    xp, (rows, width) = framework.xp, matrix.indices.shape
    ptr = framework.cumsum(matrix.counts)
    capacity, ptr = _size(framework, "capacity", capacity, ptr[-1], ptr, check)
    _require_memory(framework, ptr, 1, "capacity", capacity)
    ptr = xp.where(ptr < capacity, ptr, capacity)
    row = framework.searchsorted(ptr[1:], capacity)
    column = framework.arange(capacity, ptr) - xp.take(ptr, row)
    source = xp.where(row < rows, row * width + column, rows * width)
    fields = _moved(framework, matrix, source, xp.astype(xp.diff(ptr), xp.int32))
    fields["i"] = gather(framework, xp.astype(matrix.row_atoms, matrix.indices.dtype), row)
    fields["j"] = gather(framework, xp.reshape(matrix.indices, (rows * width,)), source)
    fields["ptr"] = ptr
    return fields


def _framework(result: Any) -> Framework:
    require_unstacked(result)
    return framework_or_numpy(result.counts)


def _size(
    framework: Framework, name: str, size: Any, needed: Array, guarded: Array, check: bool
) -> tuple[Any, Array]:
    if size is None:
        return framework.read(f"without {name}=, the size of this conversion", needed), guarded
    if not framework.is_traced(needed):
        size = as_count(name, size, most=2**31 - 1 if name == "width" else 2**62)
        if check and size < int(needed):
            raise CapacityError(
                f"{name} is {size}, but {int(needed)} slots are required", int(needed)
            )
    elif check:
        message = f"{name} is too small for this conversion; pass the result's .required or more"
        guarded = framework.require(needed <= size, message, guarded)
    return size, guarded


def _require_memory(framework: Framework, like: Array, rows: int, name: str, size: int) -> None:
    if not (framework.is_traced(like) or framework.on_gpu(like)):
        memory.require(rows * size * _BYTES_PER_SLOT, f"{name} of {size} slots")


def _moved(framework: Framework, result: Any, source: Array, counts: Array) -> dict[str, Any]:
    """The fields that both layouts have, with slots taken from flat slots `source`."""
    xp, slots = framework.xp, math.prod(result.shifts.shape[:-1])
    fields = {
        "shifts": gather(framework, xp.reshape(result.shifts, (slots, 3)), source),
        "counts": counts,
        "_needed": framework.copy(result._needed_by_row()),
    }
    for name in _CALL_FIELDS:
        value = getattr(result, name)
        fields[name] = value if value is None or type(value) is float else framework.copy(value)

    whole = xp.all(counts == result.counts)
    intact = result._intact_systems(framework) & whole
    for name in FLOATS:
        values = getattr(result, name)
        if values is not None:
            tail = tuple(values.shape[result.shifts.ndim - 1 :])
            intact = intact & xp.all(intact)  # no system can be kept by a later rebuild
            one = framework.full((), 1.0, values.dtype, values)
            # Multiply by NaN before any slot is dropped, so that every gradient becomes NaN too.
            factor = xp.where(xp.all(intact), one, math.nan)
            values = gather(framework, xp.reshape(values * factor, (slots, *tail)), source)
            direction = xp.astype(framework.arange(math.prod(tail), values) == 0, values.dtype)
            padding = direction * (result._padding if name in MEASURES else 0.0) * factor
            padded = xp.reshape(source == slots, (*source.shape, *[1] * len(tail)))
            fields[name] = xp.where(
                padded, xp.reshape(padding, (*[1] * source.ndim, *tail)), values
            )
    fields["_intact"] = intact
    return fields
