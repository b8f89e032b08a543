"""The snippets of the manual that need a GPU."""

import pytest

from tests.cuda.gpus import ON_HARDWARE
from tests.cuda.simulator.torch_cuda import simulate_torch_cuda
from tests.helpers.snippets import PAGES, blocks_of

BLOCKS = [block for page in PAGES.values() for block in blocks_of(page) if block.needs_gpu]


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.page.name)
def test_snippets(block, request, monkeypatch):
    if not ON_HARDWARE:
        simulate_torch_cuda(request.getfixturevalue("simulator"), monkeypatch)
    block.run({})
