"""From a call's arguments to the fields of a `Job` that hold them."""

import functools
from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_array, as_flags, as_floats, as_integers
from ..._runtime.cuda.parameters import Parameters
from ...errors import InputError
from ..calls import Arguments, cell_of, choices
from ..cutoffs import Radii, TypeCutoffs, read_type_lengths, type_table
from ..kept import kept_shapes
from ..procedures import REFRESH
from .records import (
    Job,
)

_BATCH_ARGUMENTS = ("positions", "batch_ptr", "batch_idx", "targets", "rebuild")
KEPT_FIELDS = {
    name: f"kept.places.{name}" if name in ("begins", "needed", "valid") else f"kept.{name}"
    for name in kept_shapes(0, 0, 0)
}
_THINNING = ("half", "sort", "nearest", "tie_tolerance", "vectors", "distances")
_READERS = {
    **dict.fromkeys(("batch.positions", "batch.cell", "rules.radii"), as_floats),
    **dict.fromkeys(("rules.tolerance", "out.cutoff", "pairing.params"), as_floats),
    **dict.fromkeys(("batch.pbc", "batch.rebuild"), as_flags),
}


@functools.cache
def parts_of(field: str) -> tuple[tuple[str, ...], str | None]:
    """The pointers of a field, and its width if it takes any dtype."""
    blank = Parameters(Job)
    if field in blank:
        return (field,), None
    names = [f"{field}.{part}" for part in ("single", "double", "words", "bytes")]
    return tuple(name for name in names if name in blank), f"{field}.width"


def bind(job: Parameters, field: str, address: int, dtype: np.dtype) -> None:
    pointers, width = parts_of(field)
    for name in pointers:
        job[name] = address
    if width is not None:
        job[width] = dtype.itemsize


def as_search(procedure: str, arguments: Arguments) -> Arguments:
    """A procedure's call as one for a matrix with no slots."""
    if procedure != REFRESH:
        return arguments | {"width": 0}
    cutoff = arguments["cutoff"]
    return {name: value for name, value in arguments.items() if name not in _THINNING} | {
        "cutoff": max(cutoff) if isinstance(cutoff, tuple) else cutoff,
        "halved": arguments.get("half", False),
        "width": 0,
    }


def fields_of(matrix: bool, arguments: Arguments) -> list[dict[str, Any]]:
    """For each cutoff, the arguments that kernels read, by their field."""
    cutoff, cell = arguments["cutoff"], cell_of(arguments)
    shared = {f"batch.{name}": arguments.get(name) for name in _BATCH_ARGUMENTS}
    shared |= {KEPT_FIELDS[name]: array for name, array in arguments.get("candidates", {}).items()}
    shared["kept.force"], shared["pairing.params"] = arguments.get("force"), arguments.get("params")
    shared["batch.cell"] = cell
    shared["batch.pbc"] = arguments.get("pbc", cell is not None)
    shared["rules.exclude"] = arguments.get("exclude")
    shared["rules.tolerance"] = arguments.get("tie_tolerance")
    if isinstance(cutoff, Radii):
        shared["rules.radii"], cutoff = cutoff.radii, None
    elif isinstance(cutoff, TypeCutoffs):
        shared["rules.types"], cutoff = cutoff.types, None
    cutoffs = cutoff if isinstance(cutoff, tuple) else (cutoff,)
    return [
        shared | {"out.cutoff": length, "out.segments": segments}
        for length, (_, segments, _) in zip(cutoffs, choices(matrix, arguments), strict=True)
    ]


def shape_of(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, DeviceArray) else as_array("an argument", value).shape


def rank_of(value: Any) -> int:
    return len(shape_of(value))


def type_tables(cutoff: TypeCutoffs) -> dict[str, np.ndarray]:
    if any(isinstance(v, DeviceArray) for v in (cutoff.default, *cutoff.cutoffs.values())):
        raise InputError("on a GPU, the lengths of TypeCutoffs must be plain numbers")
    lengths = read_type_lengths(cutoff, None)
    listed = sorted({first for first, _ in lengths})
    rows = {name: row for row, name in enumerate([*listed, None])}
    tables = {"rules.type_table": type_table(cutoff, lengths, rows)}
    if isinstance(cutoff.types, DeviceArray):
        return tables | {"rules.type_names": as_integers("the keys of TypeCutoffs", listed)}
    present, types = np.unique(as_array("types", cutoff.types), return_inverse=True)
    numbers = np.array([rows.get(name, len(listed)) for name in present.tolist()], np.int64)
    return tables | {"rules.type_names": np.arange(len(listed)), "rules.types": numbers[types]}


def host_values(field: str, value: Any) -> np.ndarray:
    """An argument that is not on the device, as it is sent there."""
    return np.atleast_1d(_READERS.get(field, as_integers)(field, value))
