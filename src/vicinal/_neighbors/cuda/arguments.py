"""Putting a call's arguments into the fields of a `CudaJob`."""

import functools
from typing import Any, Self

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_array, as_flags, as_floats, as_integers
from ..._runtime.cuda.parameters import Parameters
from ...errors import InputError
from ..core.verlet_state import kernel_name, state_shapes
from ..inputs.call import Call
from ..inputs.cutoffs import Radii, TypeCutoffs
from ..inputs.options import Arguments
from ..inputs.type_cutoffs import read_entries, type_table, warn_of_unmatched
from .records import CudaJob, EntryRanges

_BATCH_ARGUMENTS = ("positions", "batch_ptr", "batch_idx", "targets", "rebuild")
STATE_FIELDS = {
    key: f"verlet.ranges.{key}" if key in EntryRanges._fields else f"verlet.{kernel_name(key)}"
    for key in state_shapes(0, 0, 0)
}
_READERS = {
    **dict.fromkeys(("batch.positions", "batch.cell", "rules.radii"), as_floats),
    **dict.fromkeys(("rules.tolerance", "out.cutoff", "pair_values.params"), as_floats),
    **dict.fromkeys(("batch.pbc", "batch.rebuild"), as_flags),
}


@functools.cache
def parts_of(field: str) -> tuple[tuple[str, ...], str | None]:
    """The names of a field's pointers, and that of its width if it takes several dtypes."""
    blank = Parameters(CudaJob)
    if field in blank:
        return (field,), None
    names = [f"{field}.{part}" for part in ("single", "double", "words", "bytes")]
    return tuple(name for name in names if name in blank), f"{field}.width"


def bind(job: Parameters, field: str, address: int, dtype: np.dtype) -> None:
    """Point a field at an array."""
    pointers, width = parts_of(field)
    for name in pointers:
        job[name] = address
    if width is not None:
        job[width] = dtype.itemsize


class ZeroWidthCall(Call):
    """A search for a matrix of width 0, on which a Verlet update or a potential is built."""

    matrix = True

    @classmethod
    def of(cls, arguments: Arguments, call: Call) -> Self:
        return cls(arguments | {"width": 0}, call.verlet_state)


def fields_of(call: Call) -> list[dict[str, Any]]:
    """For each cutoff, the arguments that the kernels read, by the name of their field."""
    arguments, cutoff, cell = call.arguments, call.arguments["cutoff"], call.cell
    shared = {f"batch.{name}": arguments.get(name) for name in _BATCH_ARGUMENTS}
    shared |= {STATE_FIELDS[name]: array for name, array in (call.verlet_state or {}).items()}
    shared["pair_values.params"] = arguments.get("params")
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
        for length, (_, segments, _) in zip(cutoffs, call.layout_arguments(), strict=True)
    ]


def shape_of(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, DeviceArray) else as_array("an argument", value).shape


def rank_of(value: Any) -> int:
    return len(shape_of(value))


def type_tables(cutoff: TypeCutoffs) -> dict[str, np.ndarray]:
    """The arrays in which the kernels look up the cutoff of two types."""
    if any(isinstance(v, DeviceArray) for v in (cutoff.default, *cutoff.cutoffs.values())):
        raise InputError("on a GPU, the lengths of TypeCutoffs must be plain numbers")
    lengths = read_entries(cutoff.cutoffs, None)
    named_types = sorted({first for first, _ in lengths})
    rows = {name: row for row, name in enumerate([*named_types, None])}
    table = type_table(lengths, cutoff.default, rows)
    tables = {"rules.type_lengths": table.lengths, "rules.type_keys": table.keys}
    if isinstance(cutoff.types, DeviceArray):
        return tables | {"rules.type_names": as_integers("the keys of TypeCutoffs", named_types)}
    present, types = np.unique(as_array("types", cutoff.types), return_inverse=True)
    warn_of_unmatched(lengths, present.tolist())
    numbers = np.array([rows.get(name, len(named_types)) for name in present.tolist()], np.int64)
    return tables | {"rules.type_names": np.arange(len(named_types)), "rules.types": numbers[types]}


def host_values(field: str, value: Any) -> np.ndarray:
    """An argument that is on the host, in the form in which it is sent to the device."""
    return np.atleast_1d(_READERS.get(field, as_integers)(field, value))
