import inspect
import pickle

import numpy as np
import pytest
import torch
from chgnet import graph
from chgnet.data.dataset import StructureData
from chgnet.model import CHGNet, CHGNetCalculator
from pymatgen.core import Lattice, Structure

from tests.helpers.crystals import CRYSTALS, LONE_ATOM
from tests.helpers.snippets import run_page
from vicinal.integrations.chgnet import CrystalGraphConverter

SLAB = Structure(
    Lattice(np.diag([2.5, 2.8, 3.0]), (True, True, False)),
    ["Li", "O"],
    [[0, 0, 0], [0.5, 0.4, 0.4]],
)
STRUCTURES = CRYSTALS | {"slab": SLAB}


@pytest.fixture(scope="module")
def model():
    """With the pretrained weights that come in the package."""
    return CHGNet.load(verbose=False, use_device="cpu")


def edges_and_angles(found):
    """In terms of `(i, j, S)`, as the two converters number the edges differently."""
    edges = list(map(tuple, torch.cat([found.atom_graph, found.neighbor_image], 1).int().tolist()))
    undirected = found.directed2undirected.tolist()
    for edge, number in zip(edges, undirected, strict=True):
        i, j, a, b, c = edges[found.undirected2directed[number]]
        assert edge in ((i, j, a, b, c), (j, i, -a, -b, -c))
    angles = []
    for centre, first_number, first, second_number, second in found.bond_graph.tolist():
        assert (first_number, second_number) == (undirected[first], undirected[second])
        angles.append((centre, edges[first], edges[second]))
    return sorted(edges), sorted(angles)


@pytest.mark.parametrize("cutoffs", [(6, 3), (3.5, None)])
@pytest.mark.parametrize("name", STRUCTURES)
def test_the_graph_is_chgnets(name, cutoffs):
    theirs = graph.CrystalGraphConverter(
        atom_graph_cutoff=cutoffs[0], bond_graph_cutoff=cutoffs[1], on_isolated_atoms="ignore"
    )
    ours = pickle.loads(pickle.dumps(CrystalGraphConverter.like(theirs)))
    found, expected = (each(STRUCTURES[name], "name", "mp-1") for each in (ours, theirs))
    assert edges_and_angles(found) == edges_and_angles(expected)
    for field, value in expected.to_dict().items():
        own = getattr(found, field)
        if torch.is_tensor(value):
            assert (own.dtype, len(own)) == (value.dtype, len(value))
            assert own.requires_grad == value.requires_grad
        if field in ("atomic_number", "atom_frac_coord", "lattice"):
            assert torch.equal(own, value)
        elif not torch.is_tensor(value):
            assert own == value


def test_energies_forces_and_stress(model):
    structures, theirs = [*STRUCTURES.values(), LONE_ATOM], model.graph_converter
    theirs.set_isolated_atom_response("ignore")
    found, expected = (
        model.predict_graph([converter(each) for each in structures])
        for converter in (CrystalGraphConverter.like(theirs), theirs)
    )
    assert np.abs(expected[0]["f"]).max() > 0.1
    for own, other in zip(found, expected, strict=True):
        for key in "efsm":
            np.testing.assert_allclose(own[key], other[key], rtol=1e-4, atol=1e-4)


def test_isolated_atoms(capsys):
    messages = []
    for kind in (CrystalGraphConverter, graph.CrystalGraphConverter):
        with pytest.raises(ValueError, match="1 isolated atom") as error:
            kind()(LONE_ATOM, "lone")
        kind(on_isolated_atoms="warn")(LONE_ATOM)
        kind(on_isolated_atoms="ignore")(LONE_ATOM)
        messages.append((str(error.value), capsys.readouterr().err))
    assert messages[0] == messages[1]


def test_a_dataset_takes_it():
    structure = CRYSTALS["warm rock salt"]
    data = StructureData(
        [structure], [0.0], [np.zeros((8, 3))], graph_converter=CrystalGraphConverter()
    )
    expected = graph.CrystalGraphConverter()(structure)
    assert edges_and_angles(data[0][0]) == edges_and_angles(expected)


def test_the_signature():
    ours, theirs = CrystalGraphConverter.forward, graph.CrystalGraphConverter.forward
    assert list(inspect.signature(ours).parameters) == list(inspect.signature(theirs).parameters)


def test_the_page(model):
    atoms = run_page("chgnet")["atoms"]
    assert isinstance(atoms.calc.model.graph_converter, CrystalGraphConverter)
    expected = CHGNetCalculator(model, use_device="cpu").get_forces(atoms)
    np.testing.assert_allclose(atoms.get_forces(), expected, atol=1e-4)
