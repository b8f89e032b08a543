"""What differs between array frameworks. Each has an adapter, a subclass of `Framework`."""

import math
import re
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from ..errors import VicinalError
from .device import ArrayGroup, DeviceArray, Strided
from .host import DLPACK_HOST, INT64, is_foreign, through_dlpack

Array = Any
Function = TypeVar("Function", bound=Callable[..., Any])
Flatten = Callable[[Any], tuple[dict[str, Array], tuple[Any, ...]]]
Unflatten = Callable[[dict[str, Array], tuple[Any, ...]], Any]

# Each class, how to take it apart into arrays and constants, and how to put it together.
PYTREES: list[tuple[type, Flatten, Unflatten]] = []
# For some of those classes, what to make of the constants that an exported program has stored.
STORED_CONSTANTS: dict[type, Callable[[tuple[Any, ...]], tuple[Any, ...]]] = {}

_OWN_THREADS = nullcontext()


class Framework:
    """Any array-API library. PyTorch and JAX refine this, as they can trace and differentiate."""

    writes_in_place = False
    differentiates = False
    lends_its_stream = True

    def __init__(self, name: str, xp: Any) -> None:
        self.name, self.xp = name, xp

    def device(self, array: Array) -> Any:
        """Where the array is, in the form that `xp` takes; `None` if it is free to move."""
        return getattr(array, "device", None)

    def same_device(self, array: Array, other: Array) -> bool:
        here, there = self.device(array), self.device(other)
        return here is None or there is None or bool(here == there)

    def index_dtype(self) -> Any:
        """int64, where the framework has it."""
        return self.xp.int64

    def largest_count(self) -> int:
        """A bound on the totals that `index_dtype` can report."""
        return 2**62 if self.index_dtype() == self.xp.int64 else 2**31 - 1

    def real_dtype(self) -> Any:
        """float64, where the framework has it."""
        return self.xp.float64

    def dtype_of(self, kind: str, real: Any = None) -> Any:
        """The dtype of a kind of number, as `results/fields.py` names them."""
        return (
            self.index_dtype()
            if kind == "index"
            else real
            if kind == "real"
            else getattr(self.xp, kind)
        )

    def is_real_array(self, value: Any) -> bool:
        return is_foreign(value) and bool(self.xp.isdtype(value.dtype, "real floating"))

    def is_recording(self) -> bool:
        """Whether operations are being traced, whatever their arrays are."""
        return False

    def may_be_recording(self) -> bool:
        """Also true where the framework cannot tell, so that no tracer misses a search."""
        return self.is_recording()

    def is_abstract(self, array: Array) -> bool:
        """Whether the array stands for values that it does not hold."""
        return False

    def is_traced(self, array: Array) -> bool:
        """Whether Python may not depend on the array's values."""
        return self.is_recording() or self.is_abstract(array)

    def may_differentiate(self, positions: Array, cell: Any, traced: bool) -> bool:
        """Whether a derivative with respect to either may be asked for."""
        return False

    def untraced(self, function: Function, like: Array) -> Function:
        """The function, hidden from a compiler that would look into its Python."""
        return function

    def note_computed_field(self, result: object, field: object, array: Array) -> None:
        """Called when reading a field of a result has made a new array."""

    def to_host(self, name: str, array: Array) -> np.ndarray:
        """A NumPy view, or a copy if the array is on another device."""
        return through_dlpack(name, array)

    def plain_views(self, values: Any, wanted: Container[str]) -> dict[str, Any] | None:
        """A short cut past the checks of a call: the values, with `to_host` applied to the arrays.

        It is `None` unless each value is a constant, or an ordinary CPU array with a `wanted` name.
        """
        return None

    def from_host(self, arrays: dict[str, np.ndarray], like: Array) -> dict[str, Array]:
        """The arrays on the device of `like`, sharing their memory if they can."""
        device = self.device(like)
        return {name: self.xp.asarray(array, device=device) for name, array in arrays.items()}

    def asarray(self, value: Any, like: Array) -> Array:
        """An array of this framework as it is, and any other value on the device of `like`."""
        if is_foreign(value):
            return value
        return self.from_host({"value": np.array(value)}, like)["value"]

    def can_overwrite(self, old: Array, new: Array) -> bool:
        """Whether `old[...] = new` makes them alike, derivatives included."""
        if not self.writes_in_place or old.dtype != new.dtype:
            return False
        return not self.may_differentiate(old, new, False)

    def written(self, arrays: dict[Any, Array], views: Any = None) -> dict[Any, Array]:
        """Tell a framework that `writes_in_place` that these arrays, or their views, changed."""
        raise NotImplementedError

    def on_host(self, array: Array) -> bool:
        """Whether `to_host` is a view."""
        return bool(array.__dlpack_device__()[0] == DLPACK_HOST)

    def on_gpu(self, array: Array) -> bool:
        """Whether the array is on a CUDA device. The methods on GPUs are for such arrays."""
        return False

    def is_eager_on_gpu(self, array: Array) -> bool:
        """Whether a call on these positions may try `plain_gpu_view`, with no `gpu_scope`."""
        return False

    def plain_gpu_view(self, array: Any, device: Any) -> DeviceArray | None:
        """`gpu_view` for an ordinary, contiguous array on this device; else `None`."""
        return None

    def gpu_index_dtype(self) -> np.dtype:
        """`index_dtype`, as NumPy names it."""
        return INT64

    def gpu_scope(self, like: Array) -> AbstractContextManager[Any]:
        """Within it, operations run at once and on this array's device."""
        return nullcontext()

    def to_device(self, array: Array, like: Array) -> Array:
        """Its values on the device of `like`, where `same_device` leaves that open."""
        return array

    def gpu_stream(self, array: Array) -> tuple[int, int]:
        """The device's ordinal, and the handle of the stream that the caller works on there."""
        raise NotImplementedError

    def gpu_view(self, array: Array) -> DeviceArray:
        """Its `owner` is the array itself, or a contiguous copy."""
        raise NotImplementedError

    def gpu_strided(self, array: Array) -> Strided:
        """A view with strides, which needs no copy in a framework that has them."""
        view = self.gpu_view(array)
        steps = tuple(math.prod(view.shape[axis + 1 :]) for axis in range(view.ndim))
        return DeviceArray.strided(view.address, view.shape, steps, view.dtype, view.owner)

    def gpu_empty(self, shape: tuple[int, ...], dtype: np.dtype, like: Array) -> DeviceArray:
        """The view of a new array, which is its `owner`."""
        raise NotImplementedError

    def gpu_empty_group(
        self,
        names: tuple[str, ...],
        shapes: Sequence[tuple[int, ...]],
        dtypes: tuple[np.dtype, ...],
        like: Array,
    ) -> ArrayGroup:
        """`gpu_empty` for each name."""
        columns = zip(names, shapes, dtypes, strict=True)
        return ArrayGroup.of(
            {name: self.gpu_empty(shape, dtype, like) for name, shape, dtype in columns}
        )

    def team_for(self, positions: Array) -> AbstractContextManager[None]:
        """A context in which a search of these positions uses the framework's threads, if any."""
        return _OWN_THREADS

    def total(self, array: Array) -> Any:
        """A 0-d count or flag as users get it."""
        return array

    def read(self, name: str, scalar: Array) -> Any:
        """A 0-d array as a Python number, which a shape or an option needs."""
        value = self.to_host(name, scalar)
        return value if value.ndim else value.item()

    def require(self, condition: Array, message: str, guarded: Array) -> Array:
        """Make traced code fail where `condition` is false, before `guarded` is used."""
        raise NotImplementedError

    def stop_gradient(self, array: Array) -> Array:
        """The same values with no derivative."""
        return array

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)

    def full(self, shape: tuple[int, ...], value: float, dtype: Any, like: Array) -> Array:
        """Made on the device, as a copy from the host would wait for it."""
        return self.xp.full(shape, value, dtype=dtype, device=self.device(like))

    def arange(self, size: int, like: Array) -> Array:
        return self.xp.arange(size, dtype=self.index_dtype(), device=self.device(like))

    def leading_flags(self, size: int, counts: Array) -> Array:
        """Flags along a new last axis of this size, of which the first `counts` are true."""
        places = self.xp.reshape(self.arange(size, counts), (*[1] * counts.ndim, size))
        return places < counts[..., None]

    def index_rows(self, first: Array, second: Array) -> Array:
        """Both arrays as indices, stacked along a new axis before the last."""
        return self.xp.astype(self.xp.stack([first, second], axis=-2), self.index_dtype())

    def sum_by_label(self, values: Array, labels: Array, count: int) -> Array:
        """The sum of the values that have each label. Needed if the framework `differentiates`."""
        raise NotImplementedError

    def cumsum(self, counts: Array) -> Array:
        """The running sum, from 0 to the total."""
        return self.xp.cumulative_sum(counts, dtype=self.index_dtype(), include_initial=True)

    def searchsorted(self, sorted_values: Array, size: int) -> Array:
        """For each number below `size`, how many of these values are at most that number."""
        found = self.xp.searchsorted(sorted_values, self.arange(size, sorted_values), side="right")
        return self.xp.astype(found, self.index_dtype(), copy=False)


def require_version(name: str, version: str, least: tuple[int, int]) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < least:
        raise VicinalError(f"vicinal needs {name} {least[0]}.{least[1]} or later, not {version}")
