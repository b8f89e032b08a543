"""The pytest plugin behind `--on-gpu`: it runs the host's tests with their calls sent to the GPU.

A test takes part if it or its module has the marker `also_on_gpu`, unless it is `host_only`, or is
`slow_to_simulate` and there is no real GPU. The public functions are replaced by wrappers that
take and return NumPy's arrays, so the test needs no change. The marker says which functions:

- `also_on_gpu("searches")`: `neighbor_list`, `neighbor_matrix` and `iter_neighbor_list`.
- `also_on_gpu("loops")`: Verlet lists and potentials. The searches stay on the host, where they
  give such a test its expected values.
"""

from pathlib import Path

import jax
import pytest

import vicinal
from tests.cuda.gpus import FRAMEWORKS, ON_HARDWARE, STRATEGIES, by_way_of_the_gpu, tensor
from tests.helpers.support import converted, on_host, to_numpy
from tests.selection import keep_only, lacks_marker

pytest_plugins = ["tests.cuda.device"]


def _is_gpu_test(path):
    return path.is_relative_to(Path(__file__).parent)


def _functions_to_send(test):
    marker = test.get_closest_marker("also_on_gpu")
    return marker and marker.args[0]


def pytest_ignore_collect(collection_path):
    if not _is_gpu_test(collection_path) and lacks_marker(collection_path, "also_on_gpu"):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    exclusions = ["host_only"] if ON_HARDWARE else ["host_only", "slow_to_simulate"]

    def runs(test):
        is_excluded = any(map(test.get_closest_marker, exclusions))
        return (_is_gpu_test(test.path) or _functions_to_send(test)) and not is_excluded

    keep_only(runs, config, items)


def pytest_generate_tests(metafunc):
    if _functions_to_send(metafunc.definition) == "searches":
        frameworks = list(FRAMEWORKS) if ON_HARDWARE else ["torch"]
        metafunc.parametrize("_calls_go_to_the_gpu", frameworks, indirect=True)


@pytest.fixture(autouse=True)
def _calls_go_to_the_gpu(request):
    if functions := _functions_to_send(request.node):
        request.getfixturevalue("gpu")
        {"searches": _send_searches, "loops": _send_loops}[functions](request)


def _send_searches(request):
    # Two of the host's methods have two strategies each on a GPU. The test's name picks one.
    choice = sum(request.node.name.encode()) % 2
    strategies = {"naive": STRATEGIES[choice], "cell_list": STRATEGIES[2 + choice]}
    for name in ("neighbor_list", "neighbor_matrix", "iter_neighbor_list"):
        function = by_way_of_the_gpu(getattr(vicinal, name), FRAMEWORKS[request.param], strategies)
        request.getfixturevalue("monkeypatch").setattr(vicinal, name, function)
    request.getfixturevalue("_jax_in_64_bits")


@pytest.fixture
def _jax_in_64_bits():
    with jax.enable_x64():
        yield


class _ListOnTheGpu:
    """A Verlet list on the GPU that takes and returns NumPy's arrays."""

    def __init__(self, verlet):
        self.verlet = verlet

    def update(self, positions, cell=None, force=None, inplace=False):
        moved = converted({"positions": positions, "cell": cell, "force": force}, tensor)
        updated = self.verlet.update(**moved, inplace=inplace)
        return self if updated is self.verlet else _ListOnTheGpu(updated)

    def __getattr__(self, name):
        value = getattr(self.verlet, name)
        return on_host(value) if name == "neighbors" else to_numpy(value)


def _send_loops(request):
    make, add_up = vicinal.verlet_list, vicinal.PairPotential.__call__

    def verlet_list(*values, **options):
        options |= dict(zip(("positions", "cutoff", "cell", "pbc"), values, strict=False))
        return _ListOnTheGpu(make(**converted(options, tensor)))

    def potential(self, *values, **options):
        if values and isinstance(values[0], _ListOnTheGpu):
            return on_host(add_up(self, values[0].verlet, *values[1:], **options))
        call = by_way_of_the_gpu(lambda **given: add_up(self, **given), tensor, {})
        return call(*values, **options)

    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setattr(vicinal, "verlet_list", verlet_list)
    monkeypatch.setattr(vicinal.PairPotential, "__call__", potential)
