import pickle

import ase.build
import ase.io
import ase.neighborlist
import ase.units
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.lj import LennardJones
from ase.calculators.morse import MorsePotential
from ase.md.verlet import VelocityVerlet

import vicinal
from tests.helpers.adapters import assert_same_arrays, parameters
from tests.helpers.snippets import run_page
from vicinal.integrations.ase import PairPotentialCalculator, neighbor_list, primitive_neighbor_list
from vicinal.potentials import lennard_jones

ARGON = {"epsilon": 0.0104, "sigma": 3.4}


def scattered(pbc, cell=((4, 0, 0), (1.5, 3.5, 0), (-1, 0.5, 2.5))):
    positions = np.random.default_rng(0).uniform(-2, 5, (12, 3))
    return Atoms("H6O3C3", positions, cell=cell, pbc=pbc)


def argon():
    atoms = ase.build.bulk("Ar", cubic=True).repeat(2)
    atoms.set_cell(atoms.cell @ [[1, 0.03, 0], [0, 1.02, 0.05], [0.01, 0, 0.97]], scale_atoms=True)
    atoms.rattle(0.1, seed=1)
    return atoms


def assert_as_in_ase(atoms, cutoff, self_interaction=False):
    searches = neighbor_list, ase.neighborlist.neighbor_list
    return assert_same_arrays(
        *(each("ijSdD", atoms, cutoff, self_interaction) for each in searches)
    )


@pytest.mark.parametrize("name", ["neighbor_list", "primitive_neighbor_list"])
def test_the_signature_is_that_of_ase(name):
    ours = getattr(vicinal.integrations.ase, name)
    assert parameters(ours) == parameters(getattr(ase.neighborlist, name))


@pytest.mark.parametrize("self_interaction", [False, True])
@pytest.mark.parametrize("pbc", [True, False, (True, False, True)])
@pytest.mark.parametrize(
    "cutoff",
    [
        3,
        tuple(np.linspace(0, 2, 12)),
        [1.4] * 12,
        {("H", "O"): 3.0, (6, "C"): 4.0, (1, 6): 2.5, ("Cu", "H"): 5.0},
        {("H", "O"): 1.0, (8, 1): 3.5},
    ],
    ids=["length", "radii", "equal radii", "pairs", "pair given twice"],
)
def test_the_pairs_are_those_of_ase(cutoff, pbc, self_interaction):
    assert assert_as_in_ase(scattered(pbc), cutoff, self_interaction) > 0


@pytest.mark.parametrize("scaled", [False, True])
def test_the_primitive_function_takes_arrays(scaled):
    atoms = scattered((True, False, True))
    positions = atoms.get_scaled_positions(wrap=False) if scaled else atoms.positions
    arguments = "ijSdD", (1, 0, 1), atoms.cell, positions, {("H", 8): 3.0}, atoms.numbers, True
    ours = primitive_neighbor_list(*arguments, use_scaled_positions=scaled)
    theirs = ase.neighborlist.primitive_neighbor_list(*arguments, use_scaled_positions=scaled)
    assert assert_same_arrays(ours, theirs) > 0


@pytest.mark.parametrize(
    ("cell", "positions", "cutoff", "message"),
    [
        (np.eye(3), np.eye(3), {(1, 1): 1.0}, "needs the atomic numbers"),
        (np.eye(3), np.ones((2, 3, 3)), 1.0, r"positions must have shape \(N, 3\)"),
        (np.ones(3), np.eye(3), 1.0, r"cell must have shape \(3, 3\)"),
        (np.zeros((3, 3)), np.eye(3), 1.0, "cell"),
    ],
)
def test_the_primitive_function_refuses_unusable_arrays(cell, positions, cutoff, message):
    with pytest.raises(vicinal.InputError, match=message):
        primitive_neighbor_list("i", [True] * 3, cell, positions, cutoff)


def test_a_missing_cell_vector_is_completed_as_in_ase():
    assert assert_as_in_ase(scattered(False, cell=None), 3.0) > 0
    assert assert_as_in_ase(scattered(True, cell=[4, 5, 0]), 2.0) > 0


def test_a_pair_at_the_cutoff_is_left_out():
    atoms = Atoms("H", cell=[2, 2, 2], pbc=True)
    assert assert_as_in_ase(atoms, 2.0) == 0
    assert assert_as_in_ase(atoms, np.nextafter(2.0, 3.0)) == 6


@pytest.mark.parametrize("self_interaction", [False, True])
def test_no_atoms_and_no_cutoff_give_empty_arrays(self_interaction):
    assert assert_as_in_ase(Atoms(), 3.0, self_interaction) == 0
    assert assert_as_in_ase(scattered(True), 0.0, self_interaction) == 0


def test_the_letters_choose_and_order_the_arrays():
    i, _, d, _, shifts = neighbor_list("ijdDS", scattered(True), 3.0)
    np.testing.assert_array_equal(neighbor_list("d", scattered(True), 3.0), d, strict=True)
    np.testing.assert_equal(neighbor_list("Si", scattered(True), 3.0), (shifts, i))


@pytest.mark.parametrize(
    ("quantities", "cutoff", "message"),
    [
        ("ix", 3.0, "holds 'x'"),
        ("i", {("H", "Oxygen"): 1.0}, "'Oxygen' is no element"),
        ("i", {"H": 1.0}, "two elements"),
        ("i", [1.0, 2.0], "one per atom"),
        ("i", -1.0, "cutoff"),
    ],
)
def test_unusable_arguments_are_refused(quantities, cutoff, message):
    with pytest.raises(vicinal.InputError, match=message):
        neighbor_list(quantities, scattered(True), cutoff)


def assert_same_properties(atoms, ours, theirs):
    for name in ("energy", "free_energy", "energies", "forces", "stress"):
        expected = theirs.get_property(name, atoms)
        assert np.abs(expected).max() > 1e-5
        np.testing.assert_allclose(ours.get_property(name, atoms), expected, rtol=1e-9, atol=1e-13)


def test_the_morse_potential_of_ase_takes_it():
    assert_same_properties(
        argon(), MorsePotential(neighbor_list=neighbor_list, r0=3.7), MorsePotential(r0=3.7)
    )


@pytest.mark.parametrize("params", [[[0.0104, 3.4]], {"Ar": (0.0104, 3.4), "Kr": (1, 1)}])
def test_the_calculator_agrees_with_that_of_ase(params):
    ours = PairPotentialCalculator(lennard_jones, 7.0, params=params)
    assert_same_properties(argon(), pickle.loads(pickle.dumps(ours)), LennardJones(**ARGON, rc=7.0))


def test_dynamics_follow_the_same_trajectory(tmp_path):
    ours = PairPotentialCalculator(lennard_jones, 7.0, params=[list(ARGON.values())])
    ends = []
    for calculator in (ours, LennardJones(**ARGON, rc=7.0)):
        atoms = argon()
        atoms.set_velocities(np.random.default_rng(2).normal(0, 0.02, (len(atoms), 3)))
        atoms.calc = calculator
        with VelocityVerlet(atoms, 10 * ase.units.fs, trajectory=str(tmp_path / "md.traj")) as md:
            md.run(20)
        ends.append(ase.io.read(tmp_path / "md.traj"))
    assert np.abs(ends[0].positions - argon().positions).max() > 0.3
    np.testing.assert_allclose(ends[0].positions, ends[1].positions, atol=1e-10)
    assert ends[0].get_potential_energy() == pytest.approx(ends[1].get_potential_energy())


def test_rows_and_cutoffs_by_element_follow_the_atoms():
    def shifted(epsilon, r, cutoff):
        return 4 * epsilon * (r**-12 - r**-6 - cutoff**-12 + cutoff**-6)

    atoms = Atoms("OHHC", [[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]])
    cutoffs, rows = {("O", "H"): 2.5, ("C", "O"): 3.5}, {"O": (4, 1), 6: (25, 1), "H": (9, 1)}
    atoms.calc = PairPotentialCalculator(lennard_jones, cutoffs, params=rows, exclude=[[0, 1]])
    rows["O"] = (0, 1)
    assert atoms.get_potential_energy() == pytest.approx(shifted(6, 2, 2.5) + shifted(10, 3, 3.5))
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_stress()
    atoms.symbols[3] = "H"
    assert atoms.get_potential_energy() == pytest.approx(shifted(6, 2, 2.5))
    atoms.symbols[3] = "N"
    with pytest.raises(vicinal.InputError, match="no row for N"):
        atoms.get_potential_energy()


def test_the_calculator_refuses_a_plain_function_and_ragged_rows():
    with pytest.raises(vicinal.InputError, match="pair_potential"):
        PairPotentialCalculator(lennard_jones.function, 3.0)
    ragged = PairPotentialCalculator(lennard_jones, 3.0, params={"Ar": (1, 1), "Kr": (1,)})
    with pytest.raises(vicinal.InputError, match="one length"):
        ragged.get_potential_energy(argon())


def test_the_manuals_examples_run():
    with run_page("ase")["installed"]:
        assert ase.neighborlist.primitive_neighbor_list is primitive_neighbor_list
