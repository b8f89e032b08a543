import inspect

import ase.build
import numpy as np
import pytest
import torch
from matgl.apps.pes import Potential
from matgl.ext import ase as matgl_ase
from matgl.ext import pymatgen as matgl_pymatgen
from matgl.graph import _compute
from matgl.models import CHGNet, M3GNet, _chgnet, _m3gnet
from pymatgen.io.ase import AseAtomsAdaptor
from torch_geometric.data import Batch

import vicinal
from tests.helpers.crystals import CRYSTALS, LONE_ATOM
from tests.helpers.snippets import run_page
from vicinal.integrations import matgl as ours

ELEMENTS = ("H", "Li", "C", "O", "Mg")
ETHANOL = ase.build.molecule("CH3CH2OH")
STRUCTURES = CRYSTALS | {"lone atom": LONE_ATOM}
pytestmark = pytest.mark.usefixtures("matgl_restored")


@pytest.fixture(autouse=True)
def _matgl_searches_with_pymatgen(monkeypatch):
    """As it does by default. Other tests install nvalchemi, which it would prefer."""
    for module in (matgl_ase, matgl_pymatgen):
        monkeypatch.setattr(module, "_alchmtk_available", False)


def sorted_rows(table):
    return sorted(table.tolist())


def assert_same_graph(kind, module, structure, cutoff=5.0):
    (graph, lattice, state), (expected, their_lattice, their_state) = (
        getattr(each, kind)(ELEMENTS, cutoff).get_graph(structure) for each in (ours, module)
    )
    edges = [sorted_rows(torch.cat([g.edge_index.T, g.pbc_offset], 1)) for g in (graph, expected)]
    assert edges[0] == edges[1]
    assert sorted(graph.keys()) == sorted(expected.keys())
    assert graph.edge_index.dtype == expected.edge_index.dtype
    for name in ("node_type", "frac_coords"):
        torch.testing.assert_close(graph[name], expected[name], rtol=0, atol=0)
    torch.testing.assert_close(lattice, their_lattice, rtol=0, atol=0)
    np.testing.assert_allclose(state, their_state)


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_graph_of_a_crystal(name):
    assert_same_graph("Structure2Graph", matgl_pymatgen, STRUCTURES[name])
    assert_same_graph("Atoms2Graph", matgl_ase, STRUCTURES[name].to_ase_atoms())


@pytest.mark.parametrize("cutoff", [2.0, ETHANOL.get_distance(0, 1)])
def test_the_graph_of_a_molecule(cutoff):
    molecule = AseAtomsAdaptor.get_molecule(ETHANOL)
    assert_same_graph("Molecule2Graph", matgl_pymatgen, molecule, cutoff)
    slab = ase.Atoms(ETHANOL, cell=[5, 5, 5], pbc=[True, True, False])
    for atoms in (ETHANOL, slab):
        assert_same_graph("Atoms2Graph", matgl_ase, atoms, cutoff)


def bonds_of(structure):
    graph, (lattice,), _ = matgl_pymatgen.Structure2Graph(ELEMENTS).get_graph(structure)
    edges, offsets = graph.edge_index, graph.pbc_offset
    positions = graph.frac_coords @ lattice
    return (
        edges,
        offsets,
        *_compute.compute_pair_vector_and_distance(positions, edges, offsets @ lattice),
    )


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_line_graph(name):
    edges, offsets, vectors, lengths = bonds_of(STRUCTURES[name])
    for given in (offsets, None):
        arguments = edges, lengths, vectors, given, len(STRUCTURES[name]), 4.0
        found, expected = ours.create_line_graph(*arguments), _compute.create_line_graph(*arguments)
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_directed_line_graph(name):
    """The edges are shuffled, and at the second cutoff some are short in one direction only."""
    edges, *bonds = bonds_of(STRUCTURES[name])
    torch.manual_seed(0)
    order = torch.randperm(edges.shape[1])
    offsets, vectors, lengths = (each[order] for each in bonds)
    for noise in (0.0, 0.3):
        arguments = edges[:, order], offsets, vectors, lengths + noise * torch.rand(len(order)), 3.0
        found = ours.create_directed_line_graph(*arguments)
        expected = _compute.create_directed_line_graph(*arguments)
        assert sorted_rows(found[0].T) == sorted_rows(expected[0].T)
        torch.testing.assert_close(found[1:], expected[1:], rtol=0, atol=0)


def test_the_directed_line_graph_needs_both_directions():
    edges, offsets, vectors, lengths = bonds_of(CRYSTALS["warm rock salt"])
    with pytest.raises(vicinal.InputError, match="has no reverse"):
        ours.create_directed_line_graph(edges[:, 1:], offsets[1:], vectors[1:], lengths[1:], 3.0)


def predictions(potential):
    """Of a batch, and of the calculator for a crystal and for a molecule."""
    converter = matgl_pymatgen.Structure2Graph(ELEMENTS, potential.model.cutoff)
    graphs, lattices, _ = zip(*map(converter.get_graph, CRYSTALS.values()), strict=True)
    found = list(potential(Batch.from_data_list(graphs), torch.cat(lattices))[:3])
    calculator = matgl_ase.PESCalculator(potential, stress_unit="eV/A3")
    for atoms in (CRYSTALS["unwrapped triclinic"].to_ase_atoms(), ETHANOL):
        calculator.calculate(atoms)
        found += [torch.tensor(calculator.results[key]) for key in ("energy", "forces", "stress")]
    return found


@pytest.mark.parametrize("kind", [M3GNet, CHGNet])
def test_energies_forces_and_stress(kind):
    """With random weights, in float64, so that even a weak angular term must agree."""
    torch.manual_seed(0)
    depth = {"nblocks": 2} if kind is M3GNet else {"num_blocks": 2}
    potential = Potential(kind(ELEMENTS, is_intensive=False, **depth)).double()
    expected = predictions(potential)
    ours.install()
    assert _m3gnet.create_line_graph is ours.create_line_graph
    assert _chgnet.create_directed_line_graph is ours.create_directed_line_graph
    assert matgl_ase.Atoms2Graph.get_graph is ours.Atoms2Graph.get_graph
    assert expected[1].abs().max() > 1e-4
    torch.testing.assert_close(predictions(potential), expected, rtol=1e-9, atol=1e-11)


def test_the_signatures():
    for name in ("create_line_graph", "create_directed_line_graph"):
        own, theirs = (inspect.signature(getattr(each, name)) for each in (ours, _compute))
        assert list(own.parameters) == list(theirs.parameters)


def test_the_page():
    run_page("matgl")
