"""The host's own tests, with every call sent to the GPU."""

import jax
import pytest
import test_geometry
import test_hard_cases
import test_inputs
import test_layouts
import test_options
from gpus import FRAMEWORKS, ON_HARDWARE, STRATEGIES, by_way_of_the_gpu

import vicinal

# The start of a test's name, and why it does not apply.
NOT_HERE = {
    "test_any_combination": "test_search.py has it",
    "test_array_forms": "NumPy's own forms",
    "test_atoms_and_lists_of_them": "ase.Atoms are on the host",
    "test_small_": "the host's short way and memory",
    "test_result_that_cannot_fit": "the host's sampling",
    "test_nearest_stops_at_the_cutoff_of_each_row": "a limit of nearest in docs/gpu.md",
    "test_nearest_beside_a_hopeless_cell": "check=False without a size",
    "test_unsuitable_out_is_refused": "copies hide the damage; test_search.py has it",
    "test_bad_input_is_named": "test_search.py has it",
}
TOO_SLOW_TO_SIMULATE = ("test_tiled_", "test_a_few_large_cutoffs", "test_options_on_thousands")
_left_out = (*NOT_HERE, *(() if ON_HARDWARE else TOO_SLOW_TO_SIMULATE))
for _module in (test_geometry, test_hard_cases, test_inputs, test_layouts, test_options):
    for _name, _test in vars(_module).items():
        if _name.startswith("test_") and not _name.startswith(_left_out):
            globals()[_name] = _test


@pytest.fixture(autouse=True, params=list(FRAMEWORKS) if ON_HARDWARE else ["torch"])
def _through_the_gpu(request, monkeypatch):
    second = sum(request.node.name.encode()) % 2  # which strategy of a family this test gets
    strategies = {"naive": STRATEGIES[second], "cell_list": STRATEGIES[2 + second]}
    for name in ("neighbor_list", "neighbor_matrix", "iter_neighbor_list"):
        function = by_way_of_the_gpu(getattr(vicinal, name), FRAMEWORKS[request.param], strategies)
        monkeypatch.setattr(vicinal, name, function)
    with jax.enable_x64():
        yield
