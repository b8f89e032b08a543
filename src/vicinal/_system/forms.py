"""A system's arguments as arrays, uncopied, and what their shapes, dtypes and devices tell."""

import importlib
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays.framework import Array, Framework, check_together, framework_of, framework_or_numpy
from .._arrays.host import DLPACK_HOST, as_array, as_flags, is_foreign, through_dlpack
from .._neighbors import refusals
from .._neighbors.batch import MOST_UNANNOUNCED_EMPTY_SYSTEMS, stacked_count
from ..errors import InputError
from .problems import Problem

# What each array must hold, in words, and as a kind of dtype.
_CONTENTS = {
    "types": ("integers", "integral"),
    "positions": ("float32 or float64 values", "real floating"),
    "cell": ("float32 or float64 values", "real floating"),
    "pbc": ("booleans", "bool"),
    "batch_ptr": ("integers", "integral"),
    "batch_idx": ("integers", "integral"),
}
_NUMPY_KINDS = {"integral": "iu", "real floating": "f", "bool": "b"}


@dataclass
class Form:
    """The arrays that can be used. Those that a problem is about are `None`."""

    types: Array = None
    positions: Array = None
    cell: Array = None
    pbc: Array = None
    batch_ptr: Array = None
    problems: list[Problem] = field(default_factory=list)
    is_grouped: bool = True  # false if the batch is described, but not usably

    @property
    def systems(self) -> int:
        return 1 if self.batch_ptr is None else int(self.batch_ptr.shape[0]) - 1

    def refuse(self, code: str, message: str, remedy: str) -> None:
        self.problems.append(Problem(code, "error", message, remedy))

    def refuse_for(self, code: str, error: InputError, remedy: str) -> None:
        message, _, own_remedy = str(error).partition("; ")
        self.refuse(code, message, own_remedy or remedy)


def read_form(
    types: Any, positions: Any, cell: Any, pbc: Any, batch_ptr: Any = None, batch_idx: Any = None
) -> Form:
    form = Form()
    like = _as_array(form, "positions", positions)
    form.positions = _usable(form, "positions", like, None)
    if form.positions is not None and (like.ndim != 2 or like.shape[1] != 3):
        remedy = "give each atom a row; for a batch, concatenate the systems and pass batch_ptr"
        form.refuse("shape", f"positions must have shape (N, 3), got {tuple(like.shape)}", remedy)
        form.positions = None
    atoms = None if form.positions is None else like.shape[0]

    own = framework_of(form.positions)

    def read(name: str, value: Any) -> Array:
        if own is not None and own.is_recording():  # where NumPy's arrays cannot be looked at
            value = own.asarray(value, like)
        return _usable(form, name, _as_array(form, name, value), like)

    form.types = _of_each_atom(form, "types", read("types", types), atoms)
    pbc = cell is not None if pbc is None else pbc
    if own is not None and isinstance(pbc, bool):
        pbc = own.full((3,), pbc, own.xp.bool, like)
    if cell is None:
        cell = np.zeros((3, 3)) if own is None else own.full((3, 3), 0, like.dtype, like)
    form.cell, form.pbc = read("cell", cell), read("pbc", pbc)
    if batch_ptr is not None and batch_idx is not None:
        form.refuse("batch", "batch_ptr and batch_idx both describe the batch", "pass only one")
    elif batch_ptr is not None:
        form.batch_ptr = read("batch_ptr", batch_ptr)
        if form.batch_ptr is not None and (form.batch_ptr.ndim != 1 or not form.batch_ptr.shape[0]):
            message = f"batch_ptr must have shape (B + 1,), got {tuple(form.batch_ptr.shape)}"
            form.refuse("shape", message, "pass offsets, as in [0, *numpy.cumsum(sizes)]")
            form.batch_ptr = None
    elif batch_idx is not None:
        labels = _of_each_atom(form, "batch_idx", read("batch_idx", batch_idx), atoms)
        form.batch_ptr = None if labels is None else _offsets(form, labels)
    form.is_grouped = form.batch_ptr is not None or (batch_ptr is None and batch_idx is None)
    form.cell = _of_each_system(form, "cell", form.cell, (3, 3))
    form.pbc = _of_each_system(form, "pbc", form.pbc, (3,))
    return form


def _as_array(form: Form, name: str, value: Any) -> Array:
    if is_foreign(value):
        return value
    try:
        if type(value).__name__ == "PyCapsule":
            return _from_capsule(name, value)
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            on_host = value.__dlpack_device__()[0] == DLPACK_HOST
            return through_dlpack(name, value) if on_host else _adopted(name, value)
        array = as_array(name, value)
    except InputError as error:
        form.refuse_for("shape", error, "pass an array")
        return None
    # What was typed in has no dtype of its own, and a cell or a pbc is too small to mind a copy.
    typed_in = not isinstance(value, np.ndarray)
    if name == "pbc":
        if array.dtype.kind in "iu" and np.isin(array, (0, 1)).all():
            array = as_flags(name, array)
        return array if array.ndim else np.full(3, array)
    if name == "positions" and typed_in and array.shape == (0,):
        return array.reshape(0, 3)
    if array.dtype.kind in "iu" and (name == "cell" or (name == "positions" and typed_in)):
        return array.astype(np.float64)
    return array.astype(np.int64) if name == "types" and typed_in and not array.size else array


class _Capsule:
    """An exported DLPack tensor, as NumPy takes it."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_wishes: Any) -> Any:
        return self._capsule


def _from_capsule(name: str, capsule: Any) -> Array:
    try:
        return np.from_dlpack(_Capsule(capsule))
    except (BufferError, RuntimeError, ValueError):  # it is on a device, or was used before
        return _adopted(name, capsule)


def _adopted(name: str, tensor: Any) -> Array:
    """A DLPack tensor that NumPy cannot view, in a framework that can."""
    reasons = []
    for package in sorted(("torch", "cupy"), key=lambda each: each not in sys.modules):
        try:
            return importlib.import_module(package).from_dlpack(tensor)
        except (ImportError, BufferError, RuntimeError, TypeError, ValueError) as error:
            reasons.append(f"{package}: {error}".replace("; ", ", "))
    raise InputError(
        f"{name} is a DLPack tensor that no installed framework takes ({', '.join(reasons)}); "
        "install PyTorch or CuPy, or pass an array"
    )


def _usable(form: Form, name: str, array: Array, like: Array) -> Array:
    """NumPy's arrays go with any positions, as in a search."""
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
            form.refuse_for("device", error, "move one of them")
            return None
    words, kind = _CONTENTS[name]
    if not _holds(framework, array, kind):
        form.refuse("dtype", f"{name} must hold {words}, got dtype {array.dtype}", "convert it")
        return None
    return array


def _holds(framework: Framework, array: Array, kind: str) -> bool:
    xp, dtype = framework.xp, array.dtype
    if not is_foreign(array):
        return dtype.kind in _NUMPY_KINDS[kind] and (dtype.kind != "f" or dtype.itemsize in (4, 8))
    if kind == "real floating":
        return bool(dtype == xp.float32 or dtype == xp.float64)
    return bool(xp.isdtype(dtype, kind))


def _of_each_atom(form: Form, name: str, array: Array, atoms: int | None) -> Array:
    if array is None or (array.ndim == 1 and (atoms is None or array.shape[0] == atoms)):
        return array
    message = f"{name} must have shape ({'N' if atoms is None else atoms},), got "
    form.refuse("shape", f"{message}{tuple(array.shape)}", "give each atom one number")
    return None


def _of_each_system(form: Form, name: str, array: Array, one: tuple[int, ...]) -> Array:
    if array is None or tuple(array.shape) == one:
        return array
    shape, is_stack = tuple(array.shape), tuple(array.shape[1:]) == one
    if is_stack and (shape[0] == form.systems or not form.is_grouped):
        return array if form.is_grouped else None
    remedy = "give one for all systems, or one for each"
    if is_stack and form.batch_ptr is None:
        remedy = "for a batch, pass batch_ptr or batch_idx too"
    elif name == "cell" and shape == (3,):
        remedy = "for box lengths, pass numpy.diag(lengths)"
    form.refuse(
        "shape", f"{name} must have shape {one} or {(form.systems, *one)}, got {shape}", remedy
    )
    return None


def _offsets(form: Form, labels: Array) -> Array:
    framework, atoms = framework_or_numpy(labels), labels.shape[0]
    xp, count = framework.xp, stacked_count(form.cell, form.pbc)
    if framework.is_abstract(labels):
        form.refuse("batch", "batch_idx is traced, and its order is unknown", "pass batch_ptr")
        return None
    if atoms:
        if atoms > 1 and bool(xp.any(labels[1:] < labels[:-1])):
            remedy = "sort the atoms by it, as a System keeps those of each structure together"
            form.refuse("batch", "batch_idx must not decrease", remedy)
            return None
        limit = atoms + MOST_UNANNOUNCED_EMPTY_SYSTEMS if count is None else count
        for atom in (0, atoms - 1):
            if not 0 <= int(labels[atom]) < limit:
                error = refusals.batch_idx_range(atom, int(labels[atom]), count)
                form.refuse("batch", str(error).partition(" (")[0], "renumber the systems")
                return None
    if count is None:
        count = int(labels[-1]) + 1 if atoms else 0
    return framework.count_reached(xp.astype(labels, framework.index_dtype()) + 1, count + 1)
