"""The classes of `ase.neighborlist`, and ASE's own calculators and tests on them."""

import inspect
import itertools
import os
import pickle
from pathlib import Path

import ase.build
import ase.neighborlist
import ase.units
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.eam import EAM
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.calculators.morse import MorsePotential
from ase.md.verlet import VelocityVerlet

import vicinal
from tests.helpers.adapters import parameters, running_on_vicinal
from tests.helpers.support import run_python
from vicinal.integrations import ase as ours

PRIMITIVES = ["PrimitiveNeighborList", "NewPrimitiveNeighborList"]
SKEWED = [[3, 0, 0], [7.5, 3.5, 0], [-4, 4.5, 2.5]]  # far from reduced
STRUCTURES = {
    "skewed": Atoms("H9", np.random.default_rng(0).uniform(-6, 9, (9, 3)), cell=SKEWED, pbc=True),
    "slab": ase.build.fcc111("Cu", (2, 2, 2)),  # it has no third cell vector
    "atoms on the faces": ase.build.bulk("Mg").repeat((2, 1, 1)),
    "molecule": ase.build.molecule("C2H6"),
    "no atoms": Atoms(),
}


def rows(neighbors, atoms):
    return [np.column_stack(neighbors.get_neighbors(a)) for a in range(len(atoms))]


def test_every_public_name_of_ase_is_there():
    defined = vars(ase.neighborlist).items()
    names = {n for n, v in defined if getattr(v, "__module__", "") == "ase.neighborlist"}
    assert len(names) > 10
    assert {name for name in names if name[0] != "_"} <= set(dir(ours))


@pytest.mark.parametrize("name", ["NeighborList", *PRIMITIVES])
def test_the_parameters_are_those_of_ase(name):
    kind, theirs = getattr(ours, name), getattr(ase.neighborlist, name)
    assert issubclass(kind, theirs)
    for method, function in inspect.getmembers(theirs, inspect.isfunction):
        found = [(n, k, getattr(d, "__name__", d)) for n, k, d in parameters(getattr(kind, method))]
        assert found == [(n, k, getattr(d, "__name__", d)) for n, k, d in parameters(function)]


@pytest.mark.parametrize("primitive", PRIMITIVES)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_atom_has_the_neighbors_that_ase_gives_it(structure, primitive):
    """This includes which atom of a pair has it in a half list."""
    atoms = STRUCTURES[structure]
    radii = np.linspace(0.9, 1.9, len(atoms))
    for options in itertools.product([False, True], repeat=3):
        lists = [
            module.NeighborList(radii, 0.2, *options, getattr(ase.neighborlist, primitive))
            for module in (ours, ase.neighborlist)
        ]
        assert type(lists[0].nl) is getattr(ours, primitive)
        assert [each.update(atoms) for each in lists] == [True, True]
        for found, expected in zip(*(rows(each, atoms) for each in lists), strict=True):
            found = found if options[0] else found[np.lexsort(found.T[::-1])]
            np.testing.assert_array_equal(
                found, expected[np.lexsort(expected.T[::-1])], strict=True
            )


@pytest.mark.parametrize("primitive", PRIMITIVES)
def test_the_attributes_are_those_of_ase(primitive):
    atoms, states = ase.build.bulk("Cu", cubic=True).repeat(2), []
    for module in (ours, ase.neighborlist):
        holder = getattr(module, primitive)([1.0] * 32, sorted=True, use_scaled_positions=True)
        holder.update(atoms.pbc, atoms.cell, atoms.get_scaled_positions())
        states.append(vars(holder))
    assert list(map(type, map(states[0].get, states[1]))) == list(map(type, states[1].values()))
    np.testing.assert_equal(*({**state, "cell": state["cell"][:]} for state in states))


def test_it_rebuilds_when_ase_does():
    atoms, random = ase.build.bulk("Cu", cubic=True), np.random.default_rng(0)
    lists, rebuilt = [module.NeighborList([1.3] * 4) for module in (ours, ase.neighborlist)], []
    for step in range(30):
        atoms.positions += random.normal(0, 0.05, (4, 3))
        atoms.cell[0, 0] += 0.01 * (step == 10)
        atoms.pbc[2] = step < 20
        rebuilt.append([each.update(atoms) for each in lists])
    found, expected = zip(*rebuilt, strict=True)
    assert found == expected and found[10] and found[20] and 3 < lists[0].nupdates < 15


@pytest.mark.parametrize("primitive", PRIMITIVES)
def test_no_change_leaves_a_stale_list(primitive):
    """ASE misses each of these, in one class or in both."""
    holder = getattr(ours, primitive)([1, 1], 0.3, False, False, True, use_scaled_positions=True)
    pbc, cell, fractions = np.ones(3, bool), 20 * np.eye(3), np.array([[0, 0, 0], [0.25, 0, 0]])
    assert holder.update(pbc, cell, fractions) and len(holder.get_neighbors(0)[0]) == 0
    fractions[1, 0] = 0.24
    assert not holder.update(pbc, cell, fractions)
    fractions[1, 0] = 0.05
    assert holder.update(pbc, cell, fractions) and len(holder.get_neighbors(0)[0]) == 1
    cell *= 5
    assert holder.update(pbc, cell, fractions) and len(holder.get_neighbors(0)[0]) == 0
    with pytest.raises(vicinal.InputError, match="one per atom"):
        holder.update(pbc, cell, fractions[:1])
    fractions[1, 0] = np.nan
    for _ in range(2):  # a failed build must not count as one
        with pytest.raises(vicinal.InputError, match=r"(?i)nan"):
            holder.update(pbc, cell, fractions)


def test_a_pickle_names_no_private_module():
    atoms = STRUCTURES["molecule"]
    neighbors = ours.build_neighbor_list(atoms, bothways=True)
    stored = pickle.dumps([neighbors, ours.NewPrimitiveNeighborList, ours.PairPotentialCalculator])
    assert b"vicinal.integrations.ase._" not in stored
    copy = pickle.loads(stored)[0]
    assert not copy.update(atoms)
    expected = ase.neighborlist.build_neighbor_list(atoms, bothways=True).get_connectivity_matrix()
    assert (copy.get_connectivity_matrix() != expected).nnz == 0


def embedded_atom():
    return EAM(
        elements=["Cu"],
        cutoff=5.0,
        embedded_energy=np.array([lambda density: -np.sqrt(density)]),
        d_embedded_energy=np.array([lambda density: -0.5 / np.sqrt(density)]),
        electron_density=np.array([lambda r: (5 - r) ** 2 / 10]),
        d_electron_density=np.array([lambda r: (r - 5) / 5]),
        phi=np.array([[lambda r: (5 - r) ** 4 / 200]]),
        d_phi=np.array([[lambda r: (r - 5) ** 3 / 50]]),
        form="alloy",
    )


CALCULATORS = {
    "EMT": EMT,
    "EAM": embedded_atom,
    "Lennard-Jones": lambda: LennardJones(sigma=2.3, epsilon=0.1, rc=5.0),
    "Morse": lambda: MorsePotential(r0=2.6, rcut1=1.5, rcut2=1.9),
}


@pytest.mark.parametrize("name", CALCULATORS)
def test_the_calculators_of_ase_give_the_same_dynamics(name):
    def run():
        atoms = ase.build.bulk("Cu").repeat(2)
        atoms.set_velocities(np.random.default_rng(0).normal(0, 0.08, (8, 3)))
        atoms.calc = CALCULATORS[name]()
        VelocityVerlet(atoms, 4 * ase.units.fs).run(12)
        return atoms.positions, atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()

    with running_on_vicinal(ours.install):
        found = run()
    for values, expected in zip(found, run(), strict=True):
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(values, expected, rtol=0, atol=1e-10)


def test_the_end_of_the_block_gives_ase_its_own_code_back():
    classes = [getattr(ase.neighborlist, name) for name in PRIMITIVES]
    before = [dict(vars(each)) for each in (ase.neighborlist, *classes)]
    with ours.install():
        with ours.install():
            pass
        assert classes[0].build is ours.PrimitiveNeighborList.build
        assert ase.neighborlist.primitive_neighbor_list is ours.primitive_neighbor_list
    assert [dict(vars(each)) for each in (ase.neighborlist, *classes)] == before


def test_the_tests_of_ase_pass(tmp_path):
    """Those of its lists, and of the calculators and tools that use them."""
    names = """
        neighbor emt build_/test_connected.py dft/test_min_distance_monkhorst_pack.py
        calculator/test_bond_polarizability.py calculator/test_eam.py calculator/test_lj.py
        calculator/test_morse.py calculator/test_tersoff.py fio/test_gpumd.py fio/test_opls.py
        geometry/test_analysis.py geometry/test_dimensionality.py geometry/test_geometry_rdf.py
        precon/test_precon_assembly.py test_cluster.py test_minimum_image_convention.py
    """
    folder = Path(ase.__file__).with_name("test")
    program = f"""
import sys, pytest
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.helpers.adapters import running_on_vicinal
from vicinal.integrations.ase import install
with running_on_vicinal(install):
    status = pytest.main(sys.argv[1:])
sys.exit(status)
"""
    options = "-q", "-c", os.devnull, f"--rootdir={folder}", "-p", "no:cacheprovider"
    paths = [folder / name for name in names.split()]
    printed = run_python("-c", program, *options, f"--basetemp={tmp_path}", *paths).stdout
    assert int(printed.partition(" passed")[0].split()[-1]) > 100
