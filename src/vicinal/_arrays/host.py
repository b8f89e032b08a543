"""Arguments as contiguous NumPy arrays, with no value changed on the way and no input touched."""

from typing import Any

import numpy as np

from ..errors import InputError
from .quantities import refuse_quantity

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32, INT64, BOOL = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.bool_)
BYTE = np.dtype(np.uint8)
DLPACK_HOST = 1


def joined_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """A view with these two rows, if they are int64 and follow each other in one array."""
    if first.dtype != INT64 or first.base is None or first.base is not second.base:
        return None
    alike = first.dtype == second.dtype and first.shape == second.shape
    if not (alike and first.strides == second.strides == (8,)):
        return None
    if second.ctypes.data != first.ctypes.data + first.nbytes:
        return None
    return np.lib.stride_tricks.as_strided(first, (2, len(first)), (first.nbytes, 8))


def is_foreign(value: object) -> bool:
    """Whether this is an array of a framework other than NumPy, in which results can be made."""
    if isinstance(value, (np.ndarray, np.generic, tuple, list, dict)):
        return False
    return (
        hasattr(type(value), "__torch_function__")
        or hasattr(value, "__array_namespace__")
        # CuPy before it had a namespace:
        or (hasattr(type(value), "__cuda_array_interface__") and hasattr(value, "__array_ufunc__"))
    )


def through_dlpack(name: str, value: Any) -> np.ndarray:
    """A view of any array on the host; one on another device is asked for a copy."""
    try:
        if not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        if value.__dlpack_device__()[0] == DLPACK_HOST:
            return np.from_dlpack(value)
        return np.from_dlpack(value, device="cpu")
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be read as an array on the host: {error}") from None


def as_array(name: str, value: object) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    refuse_quantity(name, value)
    if isinstance(value, np.ndarray):
        if np.any(getattr(value, "mask", False)):
            raise InputError(f"{name} has masked entries", "fill or remove them")
    elif is_foreign(value):
        package = type(value).__module__.partition(".")[0]
        raise InputError(
            f"{name} comes from {package}, but positions does not", "convert one of them"
        )
    elif hasattr(value, "__dlpack__"):
        return through_dlpack(name, value)
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers: {error}") from None


def _contiguous(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        return array
    return np.array(array, dtype, order="C")


def as_floats(name: str, value: object, keep_float32: bool = False) -> np.ndarray:
    """Real numbers as float64. With `keep_float32` that dtype is left as it is."""
    if type(value) is np.ndarray and value.dtype is FLOAT64 and value.flags.carray:
        return value
    array = as_array(name, value)
    dtype = array.dtype
    if dtype.kind not in "iu" and (dtype.kind != "f" or dtype.itemsize not in (4, 8)):
        raise InputError(
            f"{name} must hold float32, float64 or integer values, got {_describe(value, dtype)}"
        )
    single = keep_float32 and dtype.kind == "f" and dtype.itemsize == 4
    return _contiguous(array, FLOAT32 if single else FLOAT64)


def as_integers(name: str, value: object) -> np.ndarray:
    """Integers of any width as int64."""
    array = as_array(name, value)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integers, got {_describe(value, array.dtype)}")
    if array.size and array.dtype.kind == "u" and array.max() > np.iinfo(INT64).max:
        raise InputError(f"{name} holds {array.max()}, which is out of range")
    return _contiguous(array, INT64)


def as_flags(name: str, value: object) -> np.ndarray:
    """Booleans, or integers that are 0 or 1, as booleans."""
    if type(value) is np.ndarray and value.dtype is BOOL and value.flags.carray:
        return value
    array = as_array(name, value)
    kind = array.dtype.kind
    if kind != "b" and array.size and (kind not in "iu" or array.min() < 0 or array.max() > 1):
        shown = repr(value) if array.size <= 3 else _describe(value, array.dtype)
        raise InputError(f"{name} must hold booleans (or 0 and 1), got {shown}")
    return _contiguous(array, BOOL)


def _describe(value: object, dtype: np.dtype) -> str:
    if isinstance(value, np.ndarray | list | tuple):
        return "text" if dtype.kind in "SU" else f"dtype {dtype}"
    return f"a {type(value).__name__}"
