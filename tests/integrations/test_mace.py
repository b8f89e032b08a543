import inspect

import ase.build
import mace.data  # before e3nn, whose constants load only with a setting that MACE makes
import numpy as np
import pytest
import torch
from mace.calculators import MACECalculator
from mace.modules import MACE, RealAgnosticInteractionBlock

import vicinal
from tests.helpers.snippets import run_page
from tests.helpers.support import CASES, case_structure
from vicinal.integrations.mace import get_neighborhood

CUTOFF = 3.5
POSITIONS = np.random.default_rng(0).uniform(-4, 7, (24, 3))
TRICLINIC = np.array([[4.0, 0.3, -0.5], [1.1, 3.2, 0.4], [-0.7, 0.9, 5.0]])
# Each periodic vector lies along the Cartesian axis of another row.
PERMUTED = np.array([[0, 0, 4.0], [5.0, 0, 0], [0, 3.0, 0]])
FLAGS = [tuple(map(bool, flags)) for flags in np.ndindex(2, 2, 2)]


def rows(edge_index, shifts, unit_shifts):
    table = np.column_stack([edge_index.T, unit_shifts, shifts])
    return table[np.lexsort(table.T[4::-1])]


def assert_as_in_mace(*arguments, **keywords):
    found = get_neighborhood(*arguments, **keywords)
    expected = mace.data.get_neighborhood(*arguments, **keywords)
    assert [(a.shape, a.dtype) for a in found] == [(a.shape, a.dtype) for a in expected]
    np.testing.assert_allclose(rows(*found[:3]), rows(*expected[:3]), rtol=0, atol=1e-12)
    np.testing.assert_allclose(found[3], expected[3], rtol=0, atol=1e-12)


def test_the_parameters_are_those_of_mace():
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(get_neighborhood) == parameters(mace.data.get_neighborhood)


@pytest.mark.parametrize("pbc", FLAGS, ids=str)
@pytest.mark.parametrize("cell", [TRICLINIC, PERMUTED], ids=["triclinic", "permuted"])
def test_edges_and_cell_are_maces_whichever_open_rows_are_zero(cell, pbc):
    for kept in {tuple(np.logical_or(pbc, flags)) for flags in FLAGS}:
        assert_as_in_mace(POSITIONS, CUTOFF, pbc, cell * np.array(kept)[:, None])


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"cell": TRICLINIC},
        {"pbc": (True, False, False)},
        {"pbc": (True, False, False), "cell": np.zeros((3, 3))},
        {"pbc": np.ones(3, bool), "cell": 4 * np.eye(3, dtype=int)},
        {"pbc": (True, True, True), "cell": TRICLINIC, "true_self_interaction": True},
    ],
    ids=["bare", "cell only", "pbc only", "zero cell", "integer cell", "self interaction"],
)
def test_defaults_are_maces(keywords):
    assert_as_in_mace(POSITIONS, CUTOFF, **keywords)


@pytest.mark.parametrize("positions", [POSITIONS[:1], POSITIONS.astype(np.float32)])
def test_one_atom_and_float32_are_as_in_mace(positions):
    assert_as_in_mace(positions, CUTOFF)


@pytest.mark.parametrize("name", CASES)
def test_hard_cases_are_exact(name):
    structure, cutoff = case_structure(name), CASES[name]["cutoff"]
    *edges, cell = get_neighborhood(structure.positions, cutoff, structure.pbc, structure.cell)
    table = rows(*edges)
    np.testing.assert_array_equal(table[:, :5], structure.reference(cutoff))
    np.testing.assert_allclose(table[:, 5:], table[:, 2:5] @ cell, atol=1e-9 * cutoff)


def test_the_callers_cell_is_left_alone():
    cell = TRICLINIC * [[1], [1], [0]]
    get_neighborhood(POSITIONS, CUTOFF, (True, True, False), cell)
    assert not cell[2].any()


def test_a_periodic_axis_without_a_vector_is_refused():
    with pytest.raises(vicinal.InputError, match="cell"):
        get_neighborhood(POSITIONS, CUTOFF, (True, True, True), TRICLINIC * [[1], [1], [0]])


@pytest.fixture(scope="module")
def calculator():
    from e3nn.o3 import Irreps

    default_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    model = MACE(
        r_max=CUTOFF,
        num_bessel=4,
        num_polynomial_cutoff=5,
        max_ell=1,
        interaction_cls=RealAgnosticInteractionBlock,
        interaction_cls_first=RealAgnosticInteractionBlock,
        num_interactions=2,
        num_elements=2,
        hidden_irreps=Irreps("4x0e + 4x1o"),
        MLP_irreps=Irreps("4x0e"),
        atomic_energies=np.zeros(2),
        avg_num_neighbors=4.0,
        atomic_numbers=[1, 6],
        correlation=2,
        gate=torch.nn.functional.silu,
        radial_MLP=[8],
    )
    yield MACECalculator(models=model, default_dtype="float64")
    torch.set_default_dtype(default_dtype)


@pytest.mark.parametrize(
    "atoms",
    [
        ase.build.bulk("CH", "zincblende", a=3.6) * (2, 1, 1),
        ase.build.graphene("CH", size=(2, 1, 1)),
        ase.build.molecule("C2H6"),
    ],
    ids=["crystal", "sheet with a zero row", "molecule"],
)
def test_a_model_gives_the_same_energy_forces_and_stress(calculator, atoms, monkeypatch):
    def results():
        calculator.calculate(atoms)
        return {name: np.array(calculator.results[name]) for name in ("energy", "forces", "stress")}

    atoms.rattle(0.1)
    expected = results()
    assert np.abs(expected["forces"]).max() > 1e-4
    monkeypatch.setattr(mace.data.atomic_data, "get_neighborhood", get_neighborhood)
    for name, value in results().items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-10, atol=1e-14, err_msg=name)

    # Only vicinal raises this error, so the calculator does go through the replaced name.
    broken = atoms.copy()
    broken.positions[0] = np.nan
    with pytest.raises(vicinal.InputError):
        calculator.calculate(broken)


def test_the_manuals_example_runs(monkeypatch):
    # Has the example's replacement undone afterwards.
    monkeypatch.setattr(mace.data.atomic_data, "get_neighborhood", None)
    run_page("mace")
    assert mace.data.atomic_data.get_neighborhood is get_neighborhood
