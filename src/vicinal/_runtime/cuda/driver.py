"""Devices, streams and kernel launches, through the CUDA driver API.

A launch is a single call of the driver. When the arrays come from a framework, the framework also
provides the memory and the stream.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import numpy as np

from ...errors import VicinalError
from .intrinsics import BLOCK, Pointer, thread_index
from .machine_code import entry_name, machine_code
from .parameters import Parameters

THREAD_STREAM = 2  # the handle of the calling thread's own stream
_BLOCKS_PER_PROCESSOR = 32
_UPLOAD_WORDS = 64
_MAX_UPLOAD_LAUNCHES = 4
_compiling, _per_thread = threading.Lock(), threading.local()


@functools.cache
def require_extra() -> Any:
    """The bindings of the driver API. Raises if vicinal's `cuda` extra is not installed."""
    try:
        version("numba-cuda")
        from cuda.bindings import driver
    except (ImportError, PackageNotFoundError):
        raise VicinalError(
            "a search on a GPU needs vicinal's cuda extra: run pip install '.[cuda]' in its "
            "repository (or '.[cuda12]' for CUDA 12), or search on the CPU"
        ) from None
    return driver


def _checked(returned: tuple[Any, ...]) -> Any:
    """The value that a call of the driver returned after its status. Raises if the call failed."""
    if returned[0]:
        raise VicinalError(f"the CUDA driver reports {returned[0].name}")
    return returned[-1]


class Limits(NamedTuple):
    capability: tuple[int, int]
    processors: int
    memory_bytes: int


def describe_device(ordinal: int) -> tuple[Any, Limits]:
    """A device's handle and limits. This creates no context, so it takes no device memory."""
    api = require_extra()
    try:
        _checked(api.cuInit(0))
        handle = _checked(api.cuDeviceGet(ordinal))
    except Exception as error:  # the bindings raise several types if the driver is missing
        cause = str(error).partition("\n")[0]
        raise VicinalError(f"there is no usable CUDA device {ordinal}: {cause}") from None

    def attribute(name: str) -> int:
        key = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(api.cuDeviceGetAttribute(key, handle)))

    return handle, Limits(
        (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        attribute("MULTIPROCESSOR_COUNT"),
        int(_checked(api.cuDeviceTotalMem(handle))),
    )


class Gpu:
    """One device, in its primary context, which is the one that the frameworks use."""

    def __init__(self, ordinal: int) -> None:
        handle, self.limits = describe_device(ordinal)
        self.context = _checked(require_extra().cuDevicePrimaryCtxRetain(handle))
        self.max_blocks = _BLOCKS_PER_PROCESSOR * self.limits.processors
        self.max_threads = BLOCK * self.max_blocks
        self._functions: dict[Callable[..., None], Any] = {}

    def function(self, kernel: Callable[..., None]) -> Any:
        """The handle of a kernel, which is loaded on first use. `context` must be current."""
        if kernel not in self._functions:
            with _compiling:
                module = _checked(
                    require_extra().cuModuleLoadData(machine_code(kernel, self.limits.capability))
                )
                self._functions[kernel] = _checked(
                    require_extra().cuModuleGetFunction(module, entry_name(kernel).encode())
                )
        return self._functions[kernel]


gpu = functools.cache(Gpu)


class Upload(NamedTuple):
    target: Pointer[np.int64]
    size: int
    values: tuple[*(int,) * _UPLOAD_WORDS]  # type: ignore[valid-type]


def upload(words: Upload) -> None:
    """A kernel that copies its own parameters to device memory; see `Stream.write`."""
    if thread_index() < words.size:
        words.target[thread_index()] = words.values[thread_index()]


class Stream:
    """A CUDA stream. Use it in a `with` block, which makes its device the current one."""

    def __init__(self, ordinal: int, handle: int) -> None:
        self.gpu, self._api = gpu(ordinal), require_extra()
        self._handle = self._api.CUstream(handle)

    def __enter__(self) -> "Stream":
        _checked(self._api.cuCtxPushCurrent(self.gpu.context))
        status, capture = self._api.cuStreamIsCapturing(self._handle)
        # For the default stream, the query itself fails while another stream is being captured.
        self.is_capturing = bool(status or capture)
        return self

    def __exit__(self, *_error: object) -> None:
        self._api.cuCtxPopCurrent()

    def parameters(self, kind: Any, index: int = 0) -> Parameters:
        """Parameters to fill for a launch. Each thread reuses one for each kind and index."""
        made = _per_thread.__dict__
        found: Parameters | None = made.get((kind, index))  # type: ignore[call-overload]
        if found is None:
            found = made[kind, index] = Parameters(kind)  # type: ignore[index]
        return found

    def launch(self, kernel: Callable[..., None], threads: int, parameters: Parameters) -> None:
        """Launch enough blocks for `threads` threads, but no more than fill the device."""
        if threads > 0:
            gpu = self.gpu
            function = gpu._functions.get(kernel) or gpu.function(kernel)
            blocks = (threads - 1) // BLOCK + 1 if threads < gpu.max_threads else gpu.max_blocks
            returned = self._api.cuLaunchKernel(
                function, blocks, 1, 1, BLOCK, 1, 1, 0, self._handle, parameters.address_table, 0
            )
            if returned[0]:
                _checked(returned)

    @contextlib.contextmanager
    def allocated(self, size: int) -> Iterator[int]:
        """Yield the address of `size` bytes of device memory, where no framework can provide it."""
        address = int(_checked(self._api.cuMemAlloc(max(size, 1))))
        try:
            yield address
        finally:
            self._api.cuStreamSynchronize(self._handle)
            self._api.cuMemFree(address)

    def send(self, address: int, values: np.ndarray) -> None:
        """Copy a contiguous array to the device.

        The array may be freed afterwards, as the driver reads pageable memory before it returns.
        """
        if values.size:
            _checked(
                self._api.cuMemcpyHtoDAsync(
                    address, values.ctypes.data, values.nbytes, self._handle
                )
            )

    def clear(self, address: int, size: int, byte: int = 0) -> None:
        if size:
            _checked(self._api.cuMemsetD8Async(address, byte, size, self._handle))

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            _checked(self._api.cuMemcpyDtoDAsync(target, source, size, self._handle))

    def write(self, address: int, words: np.ndarray) -> None:
        """Copy int64 words to the device.

        A few words travel as the parameters of a kernel. Unlike a copy, a launch never makes the
        host wait, and a CUDA graph stores its parameters. During a capture all words go that way.
        """
        if len(words) > _UPLOAD_WORDS * _MAX_UPLOAD_LAUNCHES and not self.is_capturing:
            self.gpu.function(upload)  # loaded now, in case the same call is captured next
            self.send(address, words)
            return
        parameters, source = self.parameters(Upload), words.data
        for first in range(0, len(source), _UPLOAD_WORDS):
            part, target = source[first : first + _UPLOAD_WORDS], parameters.integers
            target[0], target[1], target[2 : 2 + len(part)] = address + 8 * first, len(part), part
            self.launch(upload, len(part), parameters)

    def read(self, address: int, count: int, dtype: Any) -> np.ndarray:
        """Copy `count` values to the host, and wait for the stream."""
        values = np.empty(count, dtype)
        if count:
            _checked(
                self._api.cuMemcpyDtoHAsync(
                    values.ctypes.data, address, values.nbytes, self._handle
                )
            )
        self.wait()
        return values

    def wait(self) -> None:
        _checked(self._api.cuStreamSynchronize(self._handle))
