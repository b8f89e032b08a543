"""Putting a call's arguments into the fields of a `CudaJob`."""

import functools
from typing import Any, Self

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_array, as_flags, as_floats, as_integers
from ..._runtime.cuda.parameters import Parameters, word_indices
from ...errors import InputError
from ..core.inclusive_state import wrap_shapes
from ..core.verlet_state import kernel_name, state_shapes
from ..inputs.call import Call
from ..inputs.cutoffs import Radii, SystemCutoffs, TypeCutoffs
from ..inputs.options import Arguments
from ..inputs.selection import Groups
from ..inputs.terms import TermParams, TypedTerm
from ..inputs.type_cutoffs import read_entries, type_table, warn_of_unmatched
from .records import CudaJob, EntryRanges

_BATCH_ARGUMENTS = ("positions", "cell", "pbc", "batch_ptr", "batch_idx", "targets", "rebuild")
ARGUMENT_FIELDS = {name: f"batch.{name}" for name in _BATCH_ARGUMENTS} | {
    "params": "pair_values.params",
    "exclude": "rules.exclude",
    "tie_tolerance": "rules.tolerance",
    "cutoff": "out.cutoff",
    "segments": "out.segments",
}
_ABSENT = dict.fromkeys(ARGUMENT_FIELDS.values())
# Those that begin with "queries." are fields of a `JoinJob`.
ARGUMENT_FIELDS |= {
    "system_cutoffs": "rules.system_cutoffs",
    "queries": "queries.positions",
    "query_ptr": "queries.ptr",
    "query_idx": "queries.idx",
    "groups": "rules.groups",
    "query_groups": "queries.groups",
}
STATE_FIELDS = {
    key: f"verlet.ranges.{key}" if key in EntryRanges._fields else f"verlet.{kernel_name(key)}"
    for key in state_shapes(0, 0, 0) | wrap_shapes(0)
}
_READERS = {
    **dict.fromkeys(("batch.positions", "batch.cell", "rules.radii"), as_floats),
    **dict.fromkeys(("rules.tolerance", "out.cutoff", "pair_values.params"), as_floats),
    **dict.fromkeys(("rules.system_cutoffs", "queries.positions", "queries.radii"), as_floats),
    **dict.fromkeys(("batch.pbc", "batch.rebuild"), as_flags),
    "terms.table": as_floats,
}


@functools.cache
def words_of(field: str, record: type = CudaJob) -> tuple[tuple[int, ...], int | None]:
    """The places of a field's pointers in a job, and of its width if it takes several dtypes."""
    indices = word_indices(record)
    names = [field, *(f"{field}.{part}" for part in ("single", "double", "words", "bytes"))]
    return tuple(indices[name] for name in names if name in indices), indices.get(f"{field}.width")


def bind(job: Parameters, field: str, address: int, dtype: np.dtype) -> None:
    """Point a field at an array."""
    (pointers, width), words = words_of(field, job.kind), job.integers
    for pointer in pointers or (word_indices(job.kind)[field],):  # which raises for a wrong name
        words[pointer] = address
    if width is not None:
        words[width] = dtype.itemsize


class ZeroWidthCall(Call):
    """A search for a matrix of width 0, on which a Verlet update or a potential is built."""

    matrix = True

    @classmethod
    def of(cls, arguments: Arguments, call: Call) -> Self:
        return cls(arguments | {"width": 0}, call.verlet_state)


def fields_of(call: Call) -> list[dict[str, Any]]:
    """For each cutoff, the arguments that the kernels read, by the name of their field."""
    arguments, shared = call.arguments, _ABSENT.copy()
    for name in arguments:
        if name in ARGUMENT_FIELDS:
            shared[ARGUMENT_FIELDS[name]] = arguments[name]  # type: ignore[literal-required]
    if call.verlet_state is not None:
        shared["batch.cell"] = call.cell
        shared |= {STATE_FIELDS[name]: array for name, array in call.verlet_state.items()}
    if "pbc" not in arguments:
        shared["batch.pbc"] = shared["batch.cell"] is not None
    if isinstance(groups := shared["rules.exclude"], Groups):
        shared["rules.groups"], shared["rules.exclude"] = groups.ids, None
        shared["queries.groups"] = groups.query_ids
    if isinstance(params := shared["pair_values.params"], TermParams):
        shared |= term_arrays(params) | {"pair_values.params": None}
    cutoff = arguments["cutoff"]
    if isinstance(cutoff, tuple):
        return [
            shared | {"out.cutoff": length, "out.segments": segments}
            for length, (_, segments, _) in zip(cutoff, call.layout_arguments(), strict=True)
        ]
    if isinstance(cutoff, Radii):
        shared["rules.radii"], shared["out.cutoff"] = cutoff.radii, None
        shared["queries.radii"] = cutoff.query_radii
    elif isinstance(cutoff, TypeCutoffs):
        shared["rules.types"], shared["out.cutoff"] = cutoff.types, None
        shared["queries.types"] = cutoff.query_types
    elif isinstance(cutoff, SystemCutoffs):
        shared["rules.system_cutoffs"], shared["out.cutoff"] = cutoff.cutoffs, None
    return [shared]


def term_field(name: str, index: int) -> str:
    """The name of what a field of one term's `TermJob` points to."""
    return f"terms.{name}#{index}"


def term_arrays(params: TermParams) -> dict[str, Any]:
    arrays = {}
    for index, term in enumerate(params.terms):
        if isinstance(term, TypedTerm):
            arrays[term_field("types", index)] = term.types
            arrays[term_field("query_types", index)] = term.query_types
        else:
            arrays[term_field("table", index)] = term
    return arrays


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
    if isinstance(cutoff.types, DeviceArray) or isinstance(cutoff.query_types, DeviceArray):
        return tables | {"rules.type_names": as_integers("the keys of TypeCutoffs", named_types)}
    found = []
    for field, given in (("rules.types", cutoff.types), ("queries.types", cutoff.query_types)):
        if given is not None:
            present, types = np.unique(as_array("types", given).ravel(), return_inverse=True)
            numbers = [rows.get(name, len(named_types)) for name in present.tolist()]
            tables[field] = np.array(numbers, np.int64)[types]
            found += present.tolist()
    warn_of_unmatched(lengths, found)
    return tables | {"rules.type_names": np.arange(len(named_types))}


def host_values(field: str, value: Any) -> np.ndarray:
    """An argument that is on the host, in the form in which it is sent to the device."""
    array = _READERS.get(field.partition("#")[0], as_integers)(field, value)
    return array if array.ndim else array[None]
