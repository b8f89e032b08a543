"""`vicinal.torch`: the search in scripted, traced and saved models."""

import io
import math

import numpy as np
import pytest
import torch

import vicinal
import vicinal.torch
from tests.helpers.docstrings import public_objects, run_examples
from tests.helpers.support import ROOT, in_order, liquid, run_python
from vicinal.torch import NeighborList

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")
PUBLIC = public_objects(vicinal.torch)
BATCH = {"batch_ptr": torch.tensor([0, 8, 20])}
QUERIES = {"queries": 5 * torch.eye(3).double()}
LABELS = {"batch_idx": torch.arange(20) % 2, "query_idx": torch.tensor([1, 0, 1])}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.search = NeighborList(3.0, half=True)

    def forward(self, positions, cell):
        pairs = self.search(positions, cell)
        return (3 - pairs.distances).pow(3).sum() + pairs.vectors[:, 0].pow(2).sum()


def tensors(atoms, seed=0):
    return [torch.tensor(array, requires_grad=True) for array in liquid(atoms, seed)[:2]]


def reloaded(module):
    return torch.jit.load(io.BytesIO(module.save_to_buffer()))


def energy_and_gradients(model, positions, cell):
    energy = model(positions, cell)
    return energy, *torch.autograd.grad(energy, (positions, cell))


def by_brute_force(atoms, seed):
    pairs = torch.tensor(liquid(atoms, seed).reference(3.0))
    i, j, shifts = pairs[:, 0], pairs[:, 1], pairs[:, 2:].double()

    def model(positions, cell):
        vectors = positions[j] - positions[i] + shifts @ cell
        return ((3 - vectors.norm(dim=1)).pow(3).sum() + vectors[:, 0].pow(2).sum()) / 2

    return energy_and_gradients(model, *tensors(atoms, seed))


MODES = {
    "eager": lambda model: model,
    "scripted": torch.jit.script,
    "saved": lambda model: reloaded(torch.jit.script(model)),
    "frozen": lambda model: reloaded(torch.jit.freeze(torch.jit.script(model.eval()))),
    "traced": lambda model: reloaded(torch.jit.trace(model, tuple(tensors(9)))),
    "compiled": lambda model: torch.compile(model, fullgraph=True, backend="aot_eager"),
    "exported": lambda model: torch.export.export(model, tuple(tensors(20))).module(),
}


@pytest.mark.parametrize("mode", MODES)
def test_a_model_gives_the_energy_and_gradients_of_brute_force(mode):
    model = MODES[mode](Model())
    for seed in range(1, 5):  # TorchScript optimizes the graph after a few calls
        found = energy_and_gradients(model, *tensors(20, seed))
        torch.testing.assert_close(found, by_brute_force(20, seed))


def test_a_saved_model_can_be_trained_on_forces():
    assert torch.autograd.gradgradcheck(MODES["saved"](Model()), tensors(4))


@pytest.mark.parametrize(
    ("options", "arrays"),
    [
        ({}, {"pbc": torch.tensor([True, False, True])}),
        ({"half": 1, "self_pairs": np.True_, "sort": True, "cutoff": 3}, BATCH),
        ({"sort": "distance", "capacity": np.int64(500)}, {"targets": torch.tensor([3, 1])}),
        ({"nearest": 2, "tie_tolerance": 1, "cutoff": math.inf}, {}),
        ({}, {"exclude": torch.tensor([[0, k] for k in range(1, 20)])}),
        ({}, BATCH | QUERIES | {"query_ptr": torch.tensor([0, 1, 3])}),
        ({}, QUERIES | LABELS),
    ],
)
def test_every_option_reaches_the_search(options, arrays):
    options, (positions, cell) = {"cutoff": 3.0} | options, tensors(20)
    arrays = arrays | {"cell": cell.expand(2, 3, 3) if "batch_idx" in arrays else cell}
    found = MODES["saved"](NeighborList(**options))(positions, **arrays)
    measures = {"vectors": True, "distances": True, "index_dtype": "int64"}
    expected = vicinal.neighbor_list(positions, **options, **arrays, **measures)
    assert len(found.i) > 0
    torch.testing.assert_close(found._asdict(), {n: getattr(expected, n) for n in found._fields})


def test_float32_and_inference_mode():
    structure, search = liquid(20), torch.jit.script(NeighborList(3.0).half())
    with torch.inference_mode():
        pairs = search(*(torch.tensor(array).float() for array in structure[:2]))
    found = np.column_stack([pairs.i, pairs.j, pairs.shifts])
    np.testing.assert_array_equal(in_order(found), structure.reference(3.0))
    assert pairs.vectors.dtype == pairs.distances.dtype == torch.float32


@pytest.mark.parametrize(
    "options",
    [{"cutoff": -1}, {"cutoff": math.inf}, {"sort": "index"}, {"nearest": 0}, {"half": "yes"}],
)
def test_an_unusable_option_is_refused_at_once(options):
    with pytest.raises(vicinal.InputError, match=next(iter(options))):
        NeighborList(**{"cutoff": 3.0} | options)


def test_an_error_keeps_its_message():
    with pytest.raises(RuntimeError, match="capacity is 1, but"):
        torch.jit.script(NeighborList(3.0, capacity=1))(*tensors(20))
    with pytest.raises(RuntimeError, match=r"(?i)atom 0 .*nan"):
        torch.jit.script(NeighborList(3.0))(torch.full((1, 3), math.nan))


def test_a_file_of_format_1_still_runs():
    """It holds the scripted `Model`. Never write it again."""
    model = torch.jit.load(ROOT / "tests/data/torchscript-format-1.pt")
    assert "vicinal::neighbor_list_v1" in str(model.inlined_graph)
    torch.testing.assert_close(energy_and_gradients(model, *tensors(20)), by_brute_force(20, 0))


def test_a_saved_model_runs_in_a_new_process_once_vicinal_is_imported(tmp_path):
    torch.jit.script(Model()).save(tmp_path / "model.pt")
    torch.save(tensors(20), tmp_path / "input.pt")
    program = """
import os, sys, torch
os.chdir(sys.argv[1])
try:
    torch.jit.load("model.pt")
except RuntimeError as error:
    print("vicinal::neighbor_list_v1" in str(error))
import vicinal.torch
inputs = torch.load("input.pt")
energy = torch.jit.load("model.pt")(*inputs)
torch.save((energy, *torch.autograd.grad(energy, inputs)), "output.pt")
"""
    assert run_python("-c", program, tmp_path).stdout.split() == ["True"]
    torch.testing.assert_close(torch.load(tmp_path / "output.pt"), by_brute_force(20, 0))


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_prints_what_it_shows(name):
    run_examples(name, PUBLIC[name])
