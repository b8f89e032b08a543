"""The few functions of `torch.cuda` that the manual's snippets and the benchmark call."""

import contextlib

import torch


def simulate_torch_cuda(simulator, patch):
    class Graph(list):
        def replay(self):
            assert not any(work() for work in self), simulator.failure

    @contextlib.contextmanager
    def capture(graph):
        simulator.graph = graph
        try:
            yield
        finally:
            simulator.graph = None

    patch.setattr(torch.Tensor, "cuda", torch.Tensor.clone)
    patch.setattr(torch.cuda, "CUDAGraph", Graph)
    patch.setattr(torch.cuda, "graph", capture)
    patch.setattr(torch.cuda, "synchronize", lambda: None)
    patch.setattr(torch.cuda, "get_device_name", lambda: "The simulator, whose times mean nothing")
