"""A CUDA driver for two small GPUs whose memory is the host's, with stream capture."""

import ctypes
import struct
import subprocess
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np

GARBAGE = 0xA5
MEMORY_BYTES = 4 * 10**9
_ATTRIBUTES = {16: 1, 75: 9, 76: 0}  # processors, and the compute capability
_INVALID_VALUE, _INVALID_CONTEXT, _INVALID_HANDLE, _LAUNCH_FAILED = 1, 201, 400, 719
_OUT_OF_MEMORY, _CAPTURE_UNSUPPORTED = 2, 900
_FAILURES = (None, "an index out of bounds", "an unknown pointer", "a negative index", "a deadlock")
_SIGNATURES = {}


def _takes(*kinds):
    def register(method):
        _SIGNATURES[method.__name__] = ctypes.CFUNCTYPE(c_int, *kinds)
        return method

    return register


class Driver:
    def __init__(self, folder):
        path = Path(folder, "libcuda.so.1")
        source = Path(__file__).with_name("threads.c")
        flags = "-O2 -U_FORTIFY_SOURCE -fcf-protection=none -shared -fPIC -Wl,-soname,libcuda.so.1"
        subprocess.run(["cc", *flags.split(), source, "-lm", "-o", path], check=True)
        self.library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        self.library.sim_allow.argtypes = c_void_p, ctypes.c_int64
        self.library.sim_launch.argtypes = c_void_p, c_void_p, c_int, c_int, c_uint64
        self._callbacks = {name: kind(getattr(self, name)) for name, kind in _SIGNATURES.items()}
        self._find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self._callbacks.get(name.decode()), c_void_p).value
        )
        c_void_p.in_dll(self.library, "sim_find_function").value = ctypes.cast(
            self._find, c_void_p
        ).value
        self._local, self._lock, self._modules = threading.local(), threading.Lock(), [None]
        self.arrays = {}  # the sizes of those that kernels may index, by their address
        self.reset()

    def reset(self):
        self.seed, self.failure, self.graph = 0, None, None
        self.waits, self.bytes_read, self.streams, self.kernels = 0, 0, set(), []
        self.allocations, self.peak_bytes, self.free_bytes = {}, 0, MEMORY_BYTES

    @property
    def contexts(self):
        return vars(self._local).setdefault("contexts", [])

    def _enqueue(self, stream, work):
        if not self.contexts:
            return _INVALID_CONTEXT
        self.streams.add((self.contexts[-1] - 1, stream or 0))
        if self.graph is None:
            return work() or 0
        self.graph.append(work)
        return 0

    @_takes(c_uint)
    def cuInit(self, _flags):
        return 0

    @_takes(POINTER(c_int))
    def cuDriverGetVersion(self, version):
        version[0] = 13000
        return 0

    @_takes(POINTER(c_int), c_int)
    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal
        return 0 if ordinal in (0, 1) else _INVALID_VALUE

    @_takes(POINTER(c_int), c_int, c_int)
    def cuDeviceGetAttribute(self, value, attribute, _device):
        value[0] = _ATTRIBUTES.get(attribute, 0)
        return 0 if attribute in _ATTRIBUTES else _INVALID_VALUE

    @_takes(POINTER(c_size_t), c_int)
    def cuDeviceTotalMem(self, size, _device):
        size[0] = MEMORY_BYTES
        return 0

    @_takes(POINTER(c_void_p), c_int)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = device + 1
        return 0

    @_takes(c_void_p)
    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return 0

    @_takes(POINTER(c_void_p))
    def cuCtxPopCurrent(self, context):
        context[0] = self.contexts.pop()
        return 0

    @_takes(POINTER(c_void_p), c_void_p)
    def cuModuleLoadData(self, module, image):
        """An image holds the address of host code, the number of its parameters, and its name."""
        module[0] = len(self._modules)
        code, words = struct.unpack("qq", ctypes.string_at(image, 16))
        self._modules.append(
            (self.contexts[-1], code, words, ctypes.string_at(image + 16).decode())
        )
        return 0

    @_takes(POINTER(c_void_p), c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, _name):
        function[0] = module
        return 0

    @_takes(c_void_p, *[c_uint] * 7, c_void_p, POINTER(POINTER(c_uint64)), c_void_p)
    def cuLaunchKernel(
        self, function, blocks, _y, _z, threads, _ty, _tz, _bytes, stream, table, _more
    ):
        context, code, count, name = self._modules[function]
        if self.contexts[-1:] != [context]:
            return _INVALID_HANDLE
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            return _INVALID_VALUE
        words = (c_uint64 * count)(*(table[k][0] for k in range(count)))
        arrays = [(word, self.arrays[word]) for word in {*words} if word in self.arrays]

        def run():
            first = ctypes.addressof(words)
            copied = (c_void_p * count)(*range(first, first + 8 * count, 8))
            with self._lock:
                self.library.sim_forget()
                for address, size in arrays:
                    self.library.sim_allow(address, size)
                self.seed += 1
                failure = _FAILURES[
                    self.library.sim_launch(code, copied, blocks, threads, self.seed)
                ]
            self.kernels.append(name)
            self.failure = (failure and f"{failure} in {name}") or self.failure
            return failure and _LAUNCH_FAILED

        return self._enqueue(stream, run)

    @_takes(POINTER(c_void_p), c_size_t)
    def cuMemAlloc(self, address, size):
        if not self.contexts:
            return _INVALID_CONTEXT
        used = size + sum(block.size for block in self.allocations.values())
        if used > self.free_bytes:
            return _OUT_OF_MEMORY
        block = np.full(size + 255, GARBAGE, np.uint8)
        block = block[-block.ctypes.data % 256 :][:size]
        address[0] = block.ctypes.data
        self.allocations[address[0]], self.peak_bytes = block, max(self.peak_bytes, used)
        return 0

    @_takes(c_void_p)
    def cuMemFree(self, address):
        return _INVALID_VALUE if self.allocations.pop(address, None) is None else 0

    @_takes(c_void_p, c_ubyte, c_size_t, c_void_p)
    def cuMemsetD8Async(self, address, value, size, stream):
        return self._enqueue(stream, lambda: not ctypes.memset(address, value, size))

    @_takes(c_void_p, c_void_p, c_size_t, c_void_p)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        return self._enqueue(stream, lambda: not ctypes.memmove(target, source, size))

    @_takes(c_void_p, c_void_p, c_size_t, c_void_p)
    def cuMemcpyHtoDAsync(self, *copy):
        return self.cuMemcpyDtoDAsync(*copy) if self.graph is None else _CAPTURE_UNSUPPORTED

    @_takes(c_void_p, c_void_p, c_size_t, c_void_p)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.bytes_read += size
        return self.cuMemcpyHtoDAsync(target, source, size, stream)

    @_takes(c_void_p)
    def cuStreamSynchronize(self, _stream):
        self.waits += 1
        return 0 if self.graph is None else _CAPTURE_UNSUPPORTED

    @_takes(c_void_p, POINTER(c_int))
    def cuStreamIsCapturing(self, _stream, status):
        status[0] = self.graph is not None
        return 0
