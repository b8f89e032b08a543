"""The snippets of the manual that need a GPU."""

import contextlib

import pytest
import torch
from gpus import ON_HARDWARE
from snippets import PAGES, blocks_of

BLOCKS = [block for page in PAGES.values() for block in blocks_of(page) if block.needs_gpu]


def simulate_torch_cuda(simulator, patch):
    class Graph(list):
        def replay(self):
            assert not any(work() for work in self), simulator.failure

    @contextlib.contextmanager
    def capture(graph):
        simulator.graph = graph
        yield
        simulator.graph = None

    patch.setattr(torch.Tensor, "cuda", torch.Tensor.clone)
    patch.setattr(torch.cuda, "CUDAGraph", Graph)
    patch.setattr(torch.cuda, "graph", capture)


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.page.name)
def test_snippets(block, request, monkeypatch):
    if not ON_HARDWARE:
        simulate_torch_cuda(request.getfixturevalue("simulator"), monkeypatch)
    block.run({})
