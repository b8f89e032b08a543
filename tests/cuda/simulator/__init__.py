"""Runs the real kernels, through the real launch code, on arrays that only claim to be on a GPU."""

import functools
import gc
import weakref

import numpy as np
import torch

from vicinal._arrays.device import DeviceArray
from vicinal._arrays.jax import JAX
from vicinal._arrays.torch import TORCH
from vicinal._neighbors.cuda.search import CudaSearch
from vicinal._runtime.cuda import driver, machine_code
from vicinal._runtime.cuda.parameters import word_names

from .kernel import GARBAGE
from .libcuda import CAPABILITY, Driver


@functools.cache
def stored_ptx(kernel, capability=CAPABILITY):
    """The PTX from which a user's machine code is assembled, cached on disk like that code."""
    suffix = "ptx{}{}".format(*capability)
    code = machine_code.load_or_build(
        kernel, suffix, lambda: machine_code.ptx_of(kernel, capability).encode()
    )
    return code.decode()


class Simulator(Driver):
    stream = 0, 7  # the device and the stream that the frameworks pretend to work on

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.sources = {}  # the Python function of each kernel, by its name in PTX

    def parameter_names(self, name):
        (record, _) = self.sources[name].__annotations__.values()
        return [field for field, _ in word_names(record)]

    def reset(self):
        super().reset()
        self.freed = []

    def install(self, patch, watch_memory=True):
        """From here on, tensors and JAX arrays count as CUDA arrays.

        Kernels can use only memory that is watched.
        """

        def image_of(kernel, capability):
            self.sources[machine_code.entry_name(kernel)] = kernel
            return stored_ptx(kernel, capability).encode() + b"\0"

        patch.setattr(driver, "machine_code", image_of)
        if watch_memory:
            self._watch_memory(patch)
        for framework in (TORCH, JAX):
            patch.setattr(framework, "on_gpu", lambda array, f=framework: not f.is_abstract(array))
            patch.setattr(framework, "gpu_stream", lambda _: self.stream)
        patch.setattr(JAX, "has_gpu", lambda: True)
        patch.setattr(JAX, "by_platform", lambda operands, _, on_gpu: on_gpu(*operands))
        patch.setattr(JAX, "gpu_context", lambda *_: self.stream)
        patch.setattr(JAX, "gpu_buffer", _jax_buffer)

    def _watch_memory(self, patch):
        describe, start = DeviceArray.__init__, CudaSearch.__init__
        empty, empty_group, latest_scratch = TORCH.gpu_empty, TORCH.gpu_empty_group, None

        def describing(array, *arguments):
            describe(array, *arguments)
            # XLA can give an empty array the address of the scratch memory.
            if array.owner is not None and (array.nbytes or array.address != latest_scratch):
                self.arrays[array.address] = array.nbytes

        def starting(search, launch_plan, arguments, stream, scratch):
            nonlocal latest_scratch
            start(search, launch_plan, arguments, stream, latest_scratch := scratch)
            for key, region in launch_plan.regions.items():
                size = launch_plan.elements_of(key) * region.dtype.itemsize
                self.arrays[scratch + launch_plan.offset_of(key)] = size
            self.arrays[scratch, "constants.target"] = launch_plan.constants.nbytes
            write = stream.write

            def writing(address, words):  # to the first regions at once, in pieces
                places = range(address, address + words.nbytes, 8 * driver._UPLOAD_WORDS)
                regions, self.arrays = self.arrays, {k: address + words.nbytes - k for k in places}
                write(address, words)
                self.arrays = regions

            stream.write = writing

        def with_garbage(view):
            view.owner.numpy().reshape(-1).view(np.uint8)[:] = GARBAGE
            weakref.finalize(view.owner.untyped_storage(), self.freed.append, view.address)
            return view

        def group_with_garbage(*arguments):
            group = empty_group(*arguments)
            for _, view in group.items():
                with_garbage(view)
            return group

        patch.setattr(DeviceArray, "__init__", describing)
        patch.setattr(CudaSearch, "__init__", starting)
        patch.setattr(TORCH, "gpu_empty", lambda *arguments: with_garbage(empty(*arguments)))
        patch.setattr(TORCH, "gpu_empty_group", group_with_garbage)

    def capture(self, function):
        """What the function returns, and a function that replays its work."""
        graph = self.graph = []
        gc.collect()
        self.freed.clear()
        try:
            with _Recorder(graph):
                returned = function()
        finally:
            self.graph = None

        assert not self.freed, "a graph's memory was given back"

        def replay():
            assert not any(work() for work in graph), self.failure

        return returned, replay


class _Recorder(torch.overrides.TorchFunctionMode):
    """Adds PyTorch's own operations to a graph, which writes to the same tensors at each replay."""

    def __init__(self, graph):
        super().__init__()
        self.graph = graph

    def __torch_function__(self, function, _types, arguments=(), options=None):
        def run():
            return function(*arguments, **options or {})

        result = run()
        if function.__name__ in ("__setitem__", "_assert_async"):
            self.graph.append(run)
        elif torch.is_tensor(result) and function is not torch.empty:
            self.graph.append(lambda: result.copy_(run()) is None)
        return result


def _jax_buffer(buffer):
    view = np.asarray(buffer)
    return DeviceArray(view.ctypes.data, view.shape, view.dtype, view)
