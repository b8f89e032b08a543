import collections
import sys

import ase.build
import numpy as np
import pytest
from ase import Atoms
from matscipy import neighbours as theirs
from matscipy.calculators.manybody import Manybody, newmb, potentials
from matscipy.calculators.manybody.explicit_forms import StillingerWeber
from matscipy.calculators.manybody.explicit_forms.stillinger_weber import (
    Stillinger_Weber_PRB_31_5262_Si as SILICON,
)
from matscipy.calculators.pair_potential import LennardJonesQuadratic, PairPotential
from matscipy.rings import ring_statistics

import vicinal
from tests.helpers.adapters import assert_same_arrays, parameters, running_on_vicinal
from tests.helpers.snippets import run_page
from vicinal.integrations import matscipy as ours

TABLE = np.random.default_rng(1).uniform(0, 3, (9, 9))
CUTOFFS = {
    "length": lambda atoms: 2.5,
    "integer": lambda atoms: np.int64(3),
    "radii": lambda atoms: list(np.linspace(0, 1.5, len(atoms))),
    "equal radii": lambda atoms: np.ones(len(atoms), int),
    "dict": lambda atoms: {("H", "O"): 1.0, (8, 1): 3.0, (6, "C"): 2.0, ("Cu", "H"): 5.0},
    "defaultdict": lambda atoms: collections.defaultdict(lambda: 2.0, {(1, 1): 3.0}),
    "table": lambda atoms: np.minimum(TABLE, TABLE.T),
    "one-sided table": lambda atoms: TABLE,
    "table without oxygen": lambda atoms: TABLE[:7, :7],
}


def scattered(count=12, pbc=True):
    """Some atoms lie outside the cell."""
    cell = np.array([[4, 0, 0], [1.5, 3.5, 0], [-1, 0.5, 4]]) * (count / 12) ** (1 / 3)
    fractions = np.random.default_rng(0).uniform(-0.3, 1.3, (count, 3))
    return Atoms(np.resize([1, 8, 1, 6], count), fractions @ cell, cell=cell, pbc=pbc)


def assert_as_in_matscipy(*arguments, **keywords):
    found = (module.neighbour_list("ijSdD", *arguments, **keywords) for module in (ours, theirs))
    assert assert_same_arrays(*found) > 0


@pytest.mark.parametrize("name", ["neighbour_list", "triplet_list", "coordination"])
def test_the_signature_is_that_of_matscipy(name):
    assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name))


@pytest.mark.parametrize("count", [12, 600])  # many atoms take another route
@pytest.mark.parametrize("pbc", [True, False, (True, False, True)])
@pytest.mark.parametrize("cutoff", CUTOFFS)
def test_the_pairs_are_those_of_matscipy(cutoff, pbc, count):
    atoms = scattered(count, pbc)
    assert_as_in_matscipy(atoms, CUTOFFS[cutoff](atoms))


def test_arrays_can_replace_the_atoms():
    atoms, pbc = scattered(), [True, False, True]
    positions, cell, numbers = atoms.positions, atoms.cell.array, atoms.numbers.astype(np.int32)
    assert_as_in_matscipy(cutoff=3.0, positions=positions.astype(np.float32), cell=cell)
    assert_as_in_matscipy(cutoff={(1, 1): 3.0}, positions=positions.tolist())
    assert_as_in_matscipy(cutoff=3.0, positions=positions, pbc=pbc)
    assert_as_in_matscipy(None, {(1, 8): 3.0}, positions, atoms.cell, pbc, numbers, np.ones(3))


def test_the_letters_choose_and_order_the_arrays():
    atoms, cutoff = scattered(), CUTOFFS["dict"](None)
    i, _, shifts, d = ours.neighbour_list("ijSd", atoms, cutoff)
    np.testing.assert_array_equal(ours.neighbour_list("d", atoms, cutoff), d, strict=True)
    np.testing.assert_equal(ours.neighbour_list("Si", atoms, cutoff), (shifts, i))
    expected = theirs.coordination(atoms, cutoff)
    np.testing.assert_array_equal(ours.coordination(atoms, cutoff), expected, strict=True)


@pytest.mark.parametrize(
    ("atoms", "cutoff"),
    [(Atoms(), 1.0), (Atoms(), {(1, 1): 1.0}), (Atoms(), []), (scattered(), {("Cu", "Cu"): 3.0})],
)
def test_a_list_may_be_empty(atoms, cutoff):
    i, j, d = ours.neighbour_list("ijd", atoms, cutoff)
    first = ours.first_neighbours(len(atoms), i)
    assert (len(i), first.tolist()) == (0, [0] * (len(atoms) + 1))
    slots = ours.triplet_list(first, d, 1.0, i, j)
    assert [(each.shape, each.dtype) for each in slots] == [((0,), np.int32)] * 3


@pytest.mark.parametrize("i", [[0, 0, 1, 4], [2, 2, 3], [5], [0, 1, 2, 3, 4, 5]])
@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_the_offsets_are_those_of_matscipy(i, dtype):
    found, expected = ours.first_neighbours(6, np.array(i, dtype)), theirs.first_neighbours(6, i)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("cutoff", [None, 1.8, np.inf])
def test_the_triplets_are_those_of_matscipy(cutoff):
    atoms = scattered()
    atoms.symbols[0] = "He"  # it has no neighbors, so the offsets begin with -1
    i, j, d = theirs.neighbour_list("ijd", atoms, {(1, 1): 2.5, (1, 8): 2.5, (1, 6): 2.0})
    arguments = theirs.first_neighbours(len(atoms), i), d, cutoff, i, j
    expected = theirs.triplet_list(*arguments)
    assert arguments[0][0] == -1 and expected[2].min() == -1 < expected[2].max()
    for found, slots in zip(ours.triplet_list(*arguments), expected, strict=True):
        np.testing.assert_array_equal(found, slots, strict=True)
    np.testing.assert_equal(ours.triplet_list(*arguments[:3]), expected[:2])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (ours.neighbour_list, ("ix", scattered(), 1.0), "holds 'x'"),
        (ours.neighbour_list, ("i", scattered()), "cutoff is required"),
        (ours.neighbour_list, ("i", None, 1.0), "no structure"),
        (ours.neighbour_list, ("i", scattered(), 1.0, None, np.eye(3)), "cannot be combined"),
        (ours.neighbour_list, ("i", scattered(), [1.0] * 11), r"have shape \(12,\)"),
        (ours.neighbour_list, ("i", scattered(), [1.0] * 11 + [-1.0]), "positive .* got -1"),
        (ours.neighbour_list, ("i", scattered(), {(1, 1): np.nan}), "finite, got nan"),
        (ours.neighbour_list, ("i", scattered(), {(1, "Oxygen"): 1.0}), "no element"),
        (ours.neighbour_list, ("i", None, TABLE, np.eye(3), None, None, [1, 1]), "numbers must"),
        (ours.neighbour_list, ("i", None, TABLE, np.eye(3), None, None, [1, 1, -1]), "negative"),
        (ours.neighbour_list, ("i", None, 1.0, np.eye(3), np.ones(3)), "cell must have shape"),
        (ours.first_neighbours, (3, [1, 0]), "must be sorted"),
        (ours.first_neighbours, (3, [0, 3]), "of the 3 atoms"),
        (ours.first_neighbours, (3, [0.0, 1.0]), "integers"),
        (ours.triplet_list, ([0, 3, 2],), "in order"),
        (ours.triplet_list, ([0, 3], [1.0, 1.0], 2.0), "each of the 3 pairs"),
        (ours.triplet_list, ([0, 2], None, None, [0, 0], [1]), "j_p needs"),
        (ours.triplet_list, ([0, 2], [1.0, 1.0], {(1, 1): 2.0}), "cutoff must be a number"),
    ],
)
def test_unusable_arguments_are_refused(function, arguments, message):
    with pytest.raises(vicinal.InputError, match=message):
        function(*arguments)


def test_the_wrong_number_of_radii_is_a_type_error_as_in_matscipy():
    for module in (ours, theirs):
        with pytest.raises(TypeError):
            module.neighbour_list("i", scattered(), np.ones(11))


CALCULATORS = {
    "Stillinger-Weber": lambda: Manybody(**StillingerWeber(SILICON)),
    "Stillinger-Weber by neighbourhood": lambda: newmb.Manybody(
        {1: potentials.StillingerWeberPair(SILICON | {"q": 0})},
        {1: potentials.StillingerWeberAngle(SILICON | {"q": 0})},
        theirs.CutoffNeighbourhood(cutoff=SILICON["a"] * SILICON["sigma"]),
    ),
    "pair potential": lambda: PairPotential({(14, 14): LennardJonesQuadratic(1.0, 2.2, 4.5)}),
}


@pytest.mark.parametrize("noise", [0.0, 0.1])  # without it, many distances are equal
@pytest.mark.parametrize("name", CALCULATORS)
def test_the_calculators_of_matscipy_give_the_same_hessians(name, noise):
    def run():
        atoms = ase.build.bulk("Si", a=5.3)
        atoms.rattle(noise)
        atoms.calc = calculator = CALCULATORS[name]()
        first = atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()
        hessian = calculator.get_hessian(atoms, format="sparse").toarray()
        return *first, calculator.get_born_elastic_constants(atoms), hessian

    with running_on_vicinal(ours.install):
        found = run()
    assert np.abs(found[-1]).max() > 1
    for values, expected in zip(found, run(), strict=True):
        np.testing.assert_allclose(values, expected, rtol=0, atol=1e-10)


def test_the_compiled_tools_of_matscipy_take_the_lists():
    with running_on_vicinal(ours.install):
        rings = ring_statistics(ase.build.molecule("C60"), 1.6)
    assert rings.tolist()[:7] == [0, 0, 0, 0, 0, 12, 20]


def test_install_reaches_modules_imported_before_and_during_the_block(monkeypatch):
    original = theirs.neighbour_list
    monkeypatch.delitem(sys.modules, "matscipy.hydrogenate", raising=False)
    with ours.install():
        from matscipy import hydrogenate, rings

        assert hydrogenate.neighbour_list is rings.neighbour_list is ours.neighbour_list
    assert hydrogenate.neighbour_list is rings.neighbour_list is theirs.neighbour_list is original
    assert ours.neighbour_list is not original


def test_the_manuals_examples_run():
    with run_page("matscipy")["installed"]:
        assert theirs.neighbour_list is ours.neighbour_list
