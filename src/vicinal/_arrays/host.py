"""Arguments as contiguous NumPy arrays, with no value changed on the way and no input touched."""

import numpy as np

from ..errors import InputError

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32, INT64, BOOL = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.bool_)


def as_array(name: str, value: object) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        kind = f"{type(value).__module__}.{type(value).__name__}"
        raise InputError(
            f"{name} is a {kind}, but only NumPy arrays and lists are supported; convert it"
        )
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise InputError(f"{name} has masked entries; fill or remove them")
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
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
