"""Real CuPy arrays over the host's memory, so that vicinal's adapter for them can run.

CuPy's own operations need CUDA's runtime, which the simulated driver cannot serve. So these arrays
can be made, searched and read, and no more.
"""

import contextlib
import math
from types import SimpleNamespace

import cupy
import numpy as np

from .kernel import garbage


class _Device(contextlib.nullcontext):
    id = 0


class _Array(cupy.ndarray):
    device = _Device()

    def get(self):
        return self.on_host.copy()


def _empty(shape, dtype):
    memory = garbage(math.prod(shape) * dtype.itemsize)
    unowned = cupy.cuda.UnownedMemory(memory.ctypes.data, memory.size, memory, _Device.id)
    array = _Array(shape, dtype, cupy.cuda.MemoryPointer(unowned, 0))
    array.on_host = memory.view(dtype).reshape(shape)
    return array


def _asarray(values):
    array = _empty(np.shape(values), np.asarray(values).dtype)
    array.on_host[...] = values
    return array


def simulate_cupy(simulator, patch):
    patch.setattr(cupy, "empty", _empty)
    patch.setattr(cupy, "asarray", _asarray)
    patch.setattr(cupy.cuda, "Device", _Device)
    patch.setattr(cupy.cuda, "get_current_stream", lambda: SimpleNamespace(ptr=simulator.stream[1]))
