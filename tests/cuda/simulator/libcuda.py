"""A CUDA driver for two small GPUs whose memory is the host's, with stream capture."""

import ctypes
import sys
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

from . import ptx
from .kernel import Kernel, garbage
from .library import engine

MEMORY_BYTES = 4 * 10**9
CAPABILITY = 9, 0
_PROCESSOR_COUNT, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 75, 76  # a device's attributes
_INVALID_VALUE, _INVALID_CONTEXT, _INVALID_HANDLE, _LAUNCH_FAILED = 1, 201, 400, 719
_OUT_OF_MEMORY, _INVALID_PTX, _NOT_FOUND, _CAPTURE_UNSUPPORTED = 2, 218, 500, 900
_SIGNATURES = {}


def _takes(*kinds):
    def register(method):
        _SIGNATURES[method.__name__] = ctypes.CFUNCTYPE(c_int, *kinds)
        return method

    return register


class Driver:
    """A process can have only one. The functions named in `stubbed` return at once."""

    def __init__(self, processors=1, stubbed=()):
        self._attributes = {
            _PROCESSOR_COUNT: processors,
            _CAPABILITY_MAJOR: CAPABILITY[0],
            _CAPABILITY_MINOR: CAPABILITY[1],
        }
        self._callbacks = {name: kind(self._guarded(name)) for name, kind in _SIGNATURES.items()}
        self._callbacks |= dict.fromkeys(stubbed, engine().sim_do_nothing)
        self._find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self._callbacks.get(name.decode()), c_void_p).value
        )
        finder = c_void_p.in_dll(engine(), "sim_find_function")
        finder.value = ctypes.cast(self._find, c_void_p).value
        self._local, self._lock = threading.local(), threading.Lock()
        self._modules, self._functions = [None], [None]  # each with its context, by its handle
        self.arrays = {}  # the sizes of those that kernels may index, by their address
        self.profiles = None  # or a list, to which each launch adds its own
        self.reset()

    def reset(self):
        self.seed, self.failure, self.graph = 0, None, None
        self.waits, self.bytes_read, self.streams, self.kernels = 0, 0, set(), []
        self.allocations, self.peak_bytes, self.free_bytes = {}, 0, MEMORY_BYTES

    def parameter_names(self, name):
        """Of a kernel, for the text of its faults."""
        raise NotImplementedError

    def _guarded(self, name):
        """ctypes would only print an exception, and the call could seem to have succeeded."""
        function = getattr(self, name)

        def guarded(*arguments):
            try:
                return function(*arguments)
            except Exception as error:
                self.failure = f"{type(error).__name__}: {error}"
                print(self.failure, file=sys.stderr)
                return _INVALID_PTX if isinstance(error, ptx.UnsupportedPtx) else _LAUNCH_FAILED

        return guarded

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
        value[0] = self._attributes.get(attribute, 0)
        return 0 if attribute in self._attributes else _INVALID_VALUE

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

    @_takes(POINTER(c_void_p), c_char_p)
    def cuModuleLoadData(self, module, image):
        """The image is PTX, which a real driver takes as well."""
        self._modules.append((self.contexts[-1], ptx.parse(image.decode())))
        module[0] = len(self._modules) - 1
        return 0

    @_takes(POINTER(c_void_p), c_void_p, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        (context, code), name = self._modules[module], name.decode()
        if name not in code.functions:
            return _NOT_FOUND
        self._functions.append((context, Kernel(code, name, self.parameter_names(name))))
        function[0] = len(self._functions) - 1
        return 0

    @_takes(c_void_p, *[c_uint] * 7, c_void_p, POINTER(POINTER(c_uint64)), c_void_p)
    def cuLaunchKernel(
        self, function, blocks, _y, _z, threads, _ty, _tz, _bytes, stream, table, _more
    ):
        context, kernel = self._functions[function]
        if self.contexts[-1:] != [context]:
            return _INVALID_HANDLE
        if not (0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0):
            return _INVALID_VALUE
        words = {position: table[position][0] for position in kernel.program.parameters.values()}
        # An empty tensor has the address 0, which must not make a pointer of each zero.
        # Where two arrays begin at one address, the key of one also has its parameter's name.
        sizes = {
            k: self.arrays.get((word, kernel.parameter_names[k]), self.arrays[word])
            for k, word in words.items()
            if word and word in self.arrays
        }

        def run():
            with self._lock:
                self.seed += 1
                self.kernels.append(kernel.name)
                profiled = self.profiles is not None
                profile = kernel.run(words, sizes, blocks, threads, self.seed, profiled)
                if profiled:
                    self.profiles.append(profile)

        return self._enqueue(stream, run)

    @_takes(POINTER(c_void_p), c_size_t)
    def cuMemAlloc(self, address, size):
        if not self.contexts:
            return _INVALID_CONTEXT
        used = size + sum(block.size for block in self.allocations.values())
        if used > self.free_bytes:
            return _OUT_OF_MEMORY
        block = garbage(size)
        address[0] = block.ctypes.data
        self.arrays[address[0]] = size
        self.allocations[address[0]], self.peak_bytes = block, max(self.peak_bytes, used)
        return 0

    @_takes(c_void_p)
    def cuMemFree(self, address):
        self.arrays.pop(address, None)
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
