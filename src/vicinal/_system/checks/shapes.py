"""Turns the arguments of a `System` into arrays, and checks their shapes, dtypes and devices.

Large arrays are never copied. Only `batch_idx` has its values read, so without it this module also
runs under `jax.jit` and `torch.compile`.
"""

import importlib
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._arrays import units
from ..._arrays.detection import check_together, framework_of, framework_or_numpy, promoted_to_jax
from ..._arrays.framework import Array, Framework
from ..._arrays.host import DLPACK_HOST, as_array, as_flags, is_foreign, through_dlpack
from ..._arrays.quantities import in_unit, own_unit, refuse_quantity
from ..._neighbors.inputs import messages
from ..._neighbors.inputs.batch import MAX_EMPTY_SYSTEMS_WITHOUT_COUNT, stacked_count
from ...errors import InputError
from ..problems import Problem

OFFSETS_REMEDY = "pass offsets, as in [0, *numpy.cumsum(sizes)]"
# What each array must hold: in the words of a message, and as a dtype kind of the array API.
_REQUIRED_DTYPES = {
    "types": ("integers", "integral"),
    "positions": ("float32 or float64 values", "real floating"),
    "cell": ("float32 or float64 values", "real floating"),
    "pbc": ("booleans", "bool"),
    "batch_ptr": ("integers", "integral"),
    "batch_idx": ("integers", "integral"),
}
_NUMPY_KINDS = {"integral": "iu", "real floating": "f", "bool": "b"}


@dataclass
class UsableArrays:
    """The arrays that passed these checks. An array that has a problem is `None` here."""

    types: Array = None
    positions: Array = None
    cell: Array = None
    pbc: Array = None
    batch_ptr: Array = None
    problems: list[Problem] = field(default_factory=list)
    has_valid_batch: bool = True  # False if `batch_ptr` or `batch_idx` is given, but unusable.

    @property
    def num_systems(self) -> int:
        return 1 if self.batch_ptr is None else int(self.batch_ptr.shape[0]) - 1

    def add_error(self, code: str, message: str, remedy: str) -> None:
        self.problems.append(Problem(code, "error", message, remedy))

    def add_input_error(self, code: str, error: InputError, default_remedy: str) -> None:
        self.add_error(code, error.cause, error.remedy or default_remedy)


def read_lengths(unit: str | None, positions: Any, cell: Any) -> tuple[str, Any, Any]:
    """The system's unit, and its positions and cell as plain numbers in that unit."""
    if unit is None and (unit := own_unit(positions)) is None:
        refuse_quantity("cell", cell)
        unit = units.ANGSTROM
    units.factor(unit, units.ANGSTROM)  # This raises unless it is a unit of length.
    positions, cell = in_unit("positions", positions, unit), in_unit("cell", cell, unit)
    return unit, promoted_to_jax(positions, (cell,)), cell


def check_shapes(
    types: Any, positions: Any, cell: Any, pbc: Any, batch_ptr: Any = None, batch_idx: Any = None
) -> UsableArrays:
    arrays = UsableArrays()
    like = _as_array(arrays, "positions", positions)
    arrays.positions = _check_device_and_dtype(arrays, "positions", like, None)
    if arrays.positions is not None and (like.ndim != 2 or like.shape[1] != 3):
        remedy = "give each atom a row; for a batch, concatenate the systems and pass batch_ptr"
        remedy = messages.points_shape("positions", tuple(like.shape)).remedy or remedy
        arrays.add_error(
            "shape", f"positions must have shape (N, 3), got {tuple(like.shape)}", remedy
        )
        arrays.positions = None
    num_atoms = None if arrays.positions is None else like.shape[0]

    framework = framework_of(arrays.positions)

    def read(name: str, value: Any) -> Array:
        # While `torch.compile` traces, NumPy's arrays cannot be inspected, but tensors can.
        if framework is not None and framework.is_recording():
            value = framework.asarray(value, like)
        return _check_device_and_dtype(arrays, name, _as_array(arrays, name, value), like)

    arrays.types = _check_per_atom(arrays, "types", read("types", types), num_atoms)
    pbc = cell is not None if pbc is None else pbc
    if framework is not None and isinstance(pbc, bool):
        pbc = framework.full((3,), pbc, framework.xp.bool, like)
    if cell is None:
        cell = (
            np.zeros((3, 3)) if framework is None else framework.full((3, 3), 0, like.dtype, like)
        )
    arrays.cell, arrays.pbc = read("cell", cell), read("pbc", pbc)
    if batch_ptr is not None and batch_idx is not None:
        arrays.add_error(
            "batch", "batch_ptr and batch_idx both describe the batch", "pass only one"
        )
    elif batch_ptr is not None:
        arrays.batch_ptr = read("batch_ptr", batch_ptr)
        if arrays.batch_ptr is not None and (
            arrays.batch_ptr.ndim != 1 or not arrays.batch_ptr.shape[0]
        ):
            message = f"batch_ptr must have shape (B + 1,), got {tuple(arrays.batch_ptr.shape)}"
            arrays.add_error("shape", message, OFFSETS_REMEDY)
            arrays.batch_ptr = None
    elif batch_idx is not None:
        labels = _check_per_atom(arrays, "batch_idx", read("batch_idx", batch_idx), num_atoms)
        arrays.batch_ptr = None if labels is None else _offsets_from_batch_idx(arrays, labels)
    arrays.has_valid_batch = arrays.batch_ptr is not None or (
        batch_ptr is None and batch_idx is None
    )
    arrays.cell = _check_per_system(arrays, "cell", arrays.cell, (3, 3))
    arrays.pbc = _check_per_system(arrays, "pbc", arrays.pbc, (3,))
    return arrays


def _as_array(arrays: UsableArrays, name: str, value: Any) -> Array:
    if is_foreign(value):
        return value
    try:
        if type(value).__name__ == "PyCapsule":
            return _from_capsule(name, value)
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            on_host = value.__dlpack_device__()[0] == DLPACK_HOST
            return through_dlpack(name, value) if on_host else _import_into_framework(name, value)
        array = as_array(name, value)
    except InputError as error:
        arrays.add_input_error("shape", error, "pass an array")
        return None
    # Python lists have no dtype of their own, and a cell or a pbc is so small that a copy is free.
    # So these are converted, where another array of the wrong dtype is reported.
    is_python_data = not isinstance(value, np.ndarray)
    if name == "pbc":
        if array.dtype.kind in "iu" and np.isin(array, (0, 1)).all():
            array = as_flags(name, array)
        return array if array.ndim else np.full(3, array)
    if name == "positions" and is_python_data and array.shape == (0,):
        return array.reshape(0, 3)
    if array.dtype.kind in "iu" and (name == "cell" or (name == "positions" and is_python_data)):
        return array.astype(np.float64)
    return (
        array.astype(np.int64) if name == "types" and is_python_data and not array.size else array
    )


class _CapsuleWrapper:
    """Gives a bare DLPack capsule the `__dlpack__` method that `numpy.from_dlpack` needs."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_options: Any) -> Any:
        return self._capsule


def _from_capsule(name: str, capsule: Any) -> Array:
    try:
        return np.from_dlpack(_CapsuleWrapper(capsule))
    except (BufferError, RuntimeError, ValueError):  # It is on a device, or was consumed before.
        return _import_into_framework(name, capsule)


def _import_into_framework(name: str, tensor: Any) -> Array:
    """Have PyTorch or CuPy view a DLPack tensor that NumPy cannot. A loaded one goes first."""
    reasons = []
    for package in sorted(("torch", "cupy"), key=lambda each: each not in sys.modules):
        try:
            return importlib.import_module(package).from_dlpack(tensor)
        except (ImportError, BufferError, RuntimeError, TypeError, ValueError) as error:
            # In the message, the only semicolon should be the one before the remedy.
            reasons.append(f"{package}: {error}".replace("; ", ", "))
    raise InputError(
        f"{name} is a DLPack tensor that no installed framework takes ({', '.join(reasons)})",
        "install PyTorch or CuPy, or pass an array",
    )


def _check_device_and_dtype(arrays: UsableArrays, name: str, array: Array, like: Array) -> Array:
    """Return the array, or `None` if it is unusable. NumPy's arrays suit any positions."""
    if array is None:
        return None
    framework = framework_or_numpy(array)
    if like is not None and is_foreign(array):
        try:
            if is_foreign(like):
                check_together(framework_or_numpy(like), name, array, like)
            else:
                as_array(name, array)
        except InputError as error:
            arrays.add_input_error("device", error, "move one of them")
            return None
    words, kind = _REQUIRED_DTYPES[name]
    if not _has_dtype_kind(framework, array, kind):
        arrays.add_error(
            "dtype", f"{name} must hold {words}, got dtype {array.dtype}", "convert it"
        )
        return None
    return array


def _has_dtype_kind(framework: Framework, array: Array, kind: str) -> bool:
    xp, dtype = framework.xp, array.dtype
    if not is_foreign(array):
        return dtype.kind in _NUMPY_KINDS[kind] and (dtype.kind != "f" or dtype.itemsize in (4, 8))
    if kind == "real floating":
        return bool(dtype == xp.float32 or dtype == xp.float64)
    return bool(xp.isdtype(dtype, kind))


def _check_per_atom(arrays: UsableArrays, name: str, array: Array, num_atoms: int | None) -> Array:
    if array is None or (array.ndim == 1 and (num_atoms is None or array.shape[0] == num_atoms)):
        return array
    message = f"{name} must have shape ({'N' if num_atoms is None else num_atoms},), got "
    arrays.add_error("shape", f"{message}{tuple(array.shape)}", "give each atom one number")
    return None


def _check_per_system(
    arrays: UsableArrays, name: str, array: Array, shape_of_one: tuple[int, ...]
) -> Array:
    if array is None or tuple(array.shape) == shape_of_one:
        return array
    shape, is_stack = tuple(array.shape), tuple(array.shape[1:]) == shape_of_one
    if is_stack and (shape[0] == arrays.num_systems or not arrays.has_valid_batch):
        return array if arrays.has_valid_batch else None
    remedy = "give one for all systems, or one for each"
    if is_stack and arrays.batch_ptr is None:
        remedy = "for a batch, pass batch_ptr or batch_idx too"
    elif name == "cell" and shape == (3,):
        remedy = "for box lengths, pass numpy.diag(lengths)"
    elif name == "cell" and shape[-1:] == (6,):
        remedy = "for lengths and angles, pass ase.geometry.cellpar_to_cell(numbers)"
    allowed = f"{shape_of_one} or {(arrays.num_systems, *shape_of_one)}"
    arrays.add_error("shape", f"{name} must have shape {allowed}, got {shape}", remedy)
    return None


def _offsets_from_batch_idx(arrays: UsableArrays, labels: Array) -> Array:
    """Turn `batch_idx` into `batch_ptr`, or return `None` if its labels are unusable."""
    framework, num_atoms = framework_or_numpy(labels), labels.shape[0]
    xp, count = framework.xp, stacked_count(arrays.cell, arrays.pbc)
    if framework.is_abstract(labels):
        arrays.add_error("batch", "batch_idx is traced, and its order is unknown", "pass batch_ptr")
        return None
    if num_atoms:
        if num_atoms > 1 and bool(xp.any(labels[1:] < labels[:-1])):
            remedy = "sort the atoms by it, as a System keeps those of each structure together"
            arrays.add_error("batch", "batch_idx must not decrease", remedy)
            return None
        limit = num_atoms + MAX_EMPTY_SYSTEMS_WITHOUT_COUNT if count is None else count
        for atom in (0, num_atoms - 1):
            if not 0 <= int(labels[atom]) < limit:
                cause = messages.batch_idx_range_cause(atom, int(labels[atom]), count)
                arrays.add_error("batch", cause, "renumber the systems")
                return None
    if count is None:
        count = int(labels[-1]) + 1 if num_atoms else 0
    return framework.searchsorted(xp.astype(labels, framework.index_dtype()) + 1, count + 1)
