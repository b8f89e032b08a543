"""These tests run in the simulator, or with VICINAL_TEST_GPU=1 on a real GPU."""

import pytest
import torch

from tests.cuda.gpus import ON_HARDWARE


def pytest_configure(config):
    config.pluginmanager.import_plugin("tests.cuda.device")


@pytest.fixture(autouse=True)
def _every_test_has_the_gpu(gpu):
    pass


@pytest.fixture
def simulator(request):
    if ON_HARDWARE:
        pytest.skip("looks into the simulated driver")
    return request.getfixturevalue("installed_simulator")


@pytest.fixture
def hardware():
    if not ON_HARDWARE:
        pytest.skip("needs a GPU: make test-gpu")


@pytest.fixture
def capture(request):
    if not ON_HARDWARE:
        return request.getfixturevalue("simulator").capture

    def on_hardware(function):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            returned = function()
        return returned, graph.replay

    return on_hardware


def pytest_terminal_summary(terminalreporter):
    registers = {}
    for report in terminalreporter.stats.get("passed", []):
        for name, value in report.user_properties:
            if name == "registers":
                kernel, target = report.nodeid.partition("[")[2].rstrip("]").split("-")
                registers.setdefault(kernel, {})[target] = value
    for kernel, counts in sorted(registers.items()):
        used = ", ".join(f"{count} on {target}" for target, count in sorted(counts.items()))
        terminalreporter.write_line(f"registers of {kernel}: {used}")
