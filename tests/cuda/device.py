"""A pytest plugin that provides the GPU: the simulator, or with VICINAL_TEST_GPU=1 a real one.

It is not part of `conftest.py`, because `host_tests.py` needs it for tests outside this folder.
"""

import os
import traceback

import pytest
import torch

from tests.cuda.gpus import ON_HARDWARE


@pytest.fixture(scope="session")
def installed_simulator():
    from tests.cuda.simulator import Simulator

    simulator = Simulator()
    with pytest.MonkeyPatch.context() as patch:
        simulator.install(patch)
        yield simulator


@pytest.fixture
def gpu(request):
    """Gives the test a clean device, and checks that the test leaves it so."""
    if ON_HARDWARE:
        assert torch.cuda.is_available()
        yield
        _require_a_working_context(request.config.pluginmanager.getplugin("capturemanager"))
        return
    simulator = request.getfixturevalue("installed_simulator")
    simulator.reset()
    simulator.arrays.clear()
    yield
    assert simulator.failure is None and not simulator.contexts and not simulator.allocations


def _require_a_working_context(capture_manager):
    """After a fault in a kernel all CUDA calls of a process fail, so pytest must replace it."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        if "PYTEST_XDIST_WORKER" not in os.environ:
            raise
        with capture_manager.global_and_fixture_disabled():
            traceback.print_exc()
        os._exit(1)
