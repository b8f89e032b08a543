"""What differs between the PyTorch and JAX modules, and between their two ways to overflow."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal

Call = dict[str, Any]  # The arguments that are not `None`, under the package's names.
Arrays = dict[str, Any]  # The keys are the package's names.
# Where a call runs. Reading a value is free on the host, waits on a device, and is impossible
# while a compiler or a CUDA graph records the call.
Place = Literal["host", "device", "recorded"]
Find = Callable[["FrameworkAdapter", Call, Place], tuple[Arrays, list[str]]]


class FrameworkAdapter(ABC):
    """Unless it is `strict`, a full buffer shows in the counts, as it does in the package."""

    xp: Any
    boolean: Any  # The dtype, whose name NumPy 1 lacks.
    array_type: str  # As `help()` shows it.
    writes_to_buffers: bool  # Whether results go into the caller's buffers.
    asserts_tile_capacity: bool  # Whether the package itself raises if a result of tiles overflows.

    def __init__(self, strict: bool) -> None:
        self.strict = strict

    @abstractmethod
    def place(self, array: Any) -> Place: ...

    @abstractmethod
    def device(self, array: Any) -> Any:
        """What `xp` takes as `device`, to make an array beside this one."""

    @abstractmethod
    def cast(self, array: Any, dtype: Any) -> Any: ...

    @abstractmethod
    def constant(self, array: Any) -> Any:
        """The same values with no derivative."""

    @abstractmethod
    def may_differentiate(self, call: Call) -> bool: ...

    @abstractmethod
    def by_label(self, how: str, values: Any, labels: Any, count: int, initial: float) -> Any:
        """The "sum", "max" or "min" of `initial` and the rows that have each label."""

    @abstractmethod
    def require(self, condition: Any, message: str) -> None:
        """Make recorded code fail where the package does so, without waiting for the device."""

    @abstractmethod
    def lend(self, buffer: Any) -> Any:
        """An array with the buffer's values, which a search may overwrite."""

    @abstractmethod
    def take_back(self, buffer: Any, lent: Any) -> Any:
        """The array to return, once a search has overwritten what `lend` gave."""

    @abstractmethod
    def store(self, buffer: Any, values: Any) -> Any:
        """The array to return for `values`, given the caller's buffer of their shape."""

    @abstractmethod
    def default_width(self, call: Call, tiled: bool) -> int:
        """The width of a matrix that has neither buffers nor its own `max_neighbors`."""

    def with_fastest_arrays(self, find: Find, call: Call, place: Place) -> tuple[Arrays, list[str]]:
        """`find(self, call, place)`, which a framework may run on other views of the arrays."""
        return find(self, call, place)

    def arange(self, size: int, like: Any) -> Any:
        return self.xp.arange(size, dtype=self.xp.int32, device=self.device(like))

    def full(self, shape: tuple[int, ...], value: float, dtype: Any, like: Any) -> Any:
        return self.xp.full(shape, value, dtype=dtype, device=self.device(like))

    def from_host(self, values: Any, dtype: Any, like: Any) -> Any:
        return self.xp.asarray(values, dtype=dtype, device=self.device(like))

    def int32(self, array: Any) -> Any:
        return self.cast(array, self.xp.int32)

    def offsets(self, counts: Any) -> Any:
        """The running sum in int32, from 0 to the total."""
        return self.int32(self.xp.concatenate([self.arange(1, counts), self.xp.cumsum(counts, 0)]))
