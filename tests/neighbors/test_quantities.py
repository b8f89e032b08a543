"""Lengths that carry a unit, from the real packages."""

import ase.build
import numpy as np
import pytest

import vicinal
from tests.helpers.support import table
from vicinal import SystemCutoffs
from vicinal.potentials import lennard_jones

pint = pytest.importorskip("pint")
REGISTRY = pint.UnitRegistry()
COPPER = ase.build.bulk("Cu", cubic=True).repeat(4)
POSITIONS, CELL = COPPER.positions, COPPER.cell.array
PAIRS = 256 * 12  # each atom of an fcc crystal has 12 nearest neighbors


@pytest.fixture(params=["pint", "openmm.unit", "astropy.units", "unyt"])
def units(request):
    """Functions that give a length in Å as a quantity in Å, and as one in nm."""
    module = REGISTRY if request.param == "pint" else pytest.importorskip(request.param)
    nm = module.nanometer
    angstrom = module.Angstrom if request.param == "astropy.units" else module.angstrom
    return (lambda length: length * angstrom), (lambda length: length / 10 * nm)


def test_each_length_is_converted_to_the_unit_of_the_positions(units):
    for own, other in (units, units[::-1]):
        cutoffs = [
            other(3.0),
            vicinal.Radii(other(np.full(256, 1.5))),
            vicinal.Radii([other(1.5), own(1.5)] * 128),
            vicinal.TypeCutoffs(COPPER.numbers, {(29, 29): other(3.0)}),
            vicinal.TypeCutoffs(COPPER.numbers, {}, default=other(3.0)),
            SystemCutoffs(other(np.array([3.0]))),
        ]
        for cutoff in cutoffs:
            assert vicinal.neighbor_list(own(POSITIONS), cutoff, other(CELL)).num_pairs == PAIRS
        rows = [other(row) for row in CELL]
        near, far = vicinal.neighbor_matrix(own(POSITIONS), (other(3.0), own(3.7)), rows)
        assert set(near.counts) == {12} and set(far.counts) == {18}
        tied = {"nearest": 1, "tie_tolerance": other(0.5)}
        assert vicinal.neighbor_list(own(POSITIONS), own(9.0), own(CELL), **tied).num_pairs == PAIRS


def test_queries_and_the_lengths_of_a_box_are_converted(units):
    angstroms, nm = units
    rules = (
        3.0,
        vicinal.Radii(np.ones(256), nm(np.full(5, 2.0))),
        vicinal.TypeCutoffs(COPPER.numbers, {(0, 29): nm(3.0)}, query_types=0),
    )
    for cutoff in rules:
        assert vicinal.neighbor_list(COPPER, cutoff, queries=nm(POSITIONS[:5])).num_pairs == 5 * 13
    frames, lengths = angstroms(POSITIONS[None]), CELL.diagonal()
    for box in (nm(lengths), [*map(nm, lengths.tolist()), 90, 90, 90]):
        assert vicinal.neighbor_list(frames, angstroms(3.0), box).num_pairs == PAIRS
    with pytest.raises(vicinal.InputError, match="three plain angles"):
        vicinal.neighbor_list(frames, angstroms(3.0), nm(COPPER.cell.cellpar()))


def test_plain_numbers_and_results_are_in_the_unit_of_the_positions(units):
    angstroms, nm = units
    pairs = vicinal.neighbor_list(nm(POSITIONS), 0.3, nm(CELL), distances=True)
    assert type(pairs.distances) is np.ndarray
    np.testing.assert_allclose(pairs.distances, np.full(PAIRS, 0.361 / 2**0.5))
    with pytest.warns(UserWarning, match="plain cutoff 0.3 is taken to be in n"):
        assert vicinal.neighbor_list(nm(POSITIONS), 0.3, angstroms(CELL)).num_pairs == PAIRS
    energy = lennard_jones(nm(POSITIONS), angstroms(5.0), nm(CELL), params=[[1, 0.23]]).energy
    np.testing.assert_allclose(energy, lennard_jones(COPPER, 5.0, params=[[1, 2.3]]).energy)


def test_systems_and_atoms_have_a_unit_too(units):
    angstroms, nm = units
    system = vicinal.System(COPPER.numbers, nm(POSITIONS), angstroms(CELL))
    assert vicinal.units.factor(system.length_unit, "nm") == 1
    np.testing.assert_allclose(system.cell, CELL / 10)
    for positions, cutoff in ((system, 0.3), (system, angstroms(3.0)), ([COPPER], nm(3.0))):
        assert vicinal.neighbor_list(positions, cutoff).num_pairs == PAIRS
    converted = vicinal.System(COPPER.numbers, nm(POSITIONS), nm(CELL), length_unit="angstrom")
    np.testing.assert_allclose(converted.positions, POSITIONS)
    assert type(vicinal.System([1], [[0.0, 0.0, 0.0]]).length_unit) is str

    arrays = COPPER.numbers, nm(POSITIONS), angstroms(CELL)
    pairs = vicinal.neighbor_list(COPPER, 3.0)
    assert vicinal.validate(*arrays, neighbors=pairs, cutoff=angstroms(3.0)) == []
    assert {p.code for p in vicinal.validate(*arrays, overlap=angstroms(3.0))} == {"overlap"}


def test_bonds_are_found_in_angstroms(units):
    water = ase.build.molecule("H2O")
    graph = vicinal.mcs.Graph.from_coordinates(water.numbers, units[1](water.positions))
    assert graph.bonds.tolist() == [[0, 1], [0, 2]]


def test_the_cell_of_a_job(units, tmp_path):
    ase.Atoms(COPPER.numbers, POSITIONS).write(tmp_path / "a.xyz")
    data = vicinal.datasets.neighbors(
        tmp_path / "a.xyz", tmp_path / "out", 3.0, cell=units[1](CELL)
    )
    assert [len(row["i"]) for row in data] == [PAIRS]


def test_a_verlet_list_keeps_its_unit(units):
    angstroms, nm = units
    start = nm(POSITIONS), angstroms(3.0), angstroms(CELL)
    verlet = vicinal.verlet_list(*start, skin=angstroms(0.5), sort=True)
    expected = table(vicinal.neighbor_list(COPPER, 3.0, sort=True))
    for move, rebuilds in ((0.2, False), (0.3, True)):
        moved = POSITIONS.copy()
        moved[0, 0] += move
        updated = verlet.update(angstroms(moved), angstroms(CELL))
        assert updated.rebuilt.tolist() == [rebuilds]
        np.testing.assert_array_equal(table(updated.neighbors), expected)
    with pytest.raises(vicinal.InputError, match="its unit is not known"):
        vicinal.verlet_list(POSITIONS, 3.0, CELL, skin=0.5).update(nm(POSITIONS))


def test_a_unit_that_cannot_be_converted_is_refused(units):
    _, nm = units
    plain = {"positions": POSITIONS, "cutoff": 3.0, "cell": CELL}
    for name, changes in (
        ("cell", {"cell": nm(CELL)}),
        ("cell", {"cell": [nm(row) for row in CELL]}),
        ("cutoff", {"cutoff": nm(3.0)}),
        ("radii", {"cutoff": vicinal.Radii(nm(np.ones(256)))}),
        ("params", {"positions": nm(POSITIONS), "pair_fn": lennard_jones, "params": nm(CELL)}),
    ):
        for search, more in ((vicinal.neighbor_list, {}), (vicinal.verlet_list, {"skin": 1.0})):
            with pytest.raises(vicinal.InputError, match=f"{name} has a unit"):
                search(**plain | changes | more)
    with pytest.raises(vicinal.InputError, match="cell has a unit"):
        vicinal.System(COPPER.numbers, POSITIONS / 10, nm(CELL))
    with pytest.raises(vicinal.InputError, match=r"cutoff cannot be converted.* an energy"):
        vicinal.neighbor_list(COPPER, 3.0 * REGISTRY.eV)


def test_the_state_of_an_openmm_context():
    openmm = pytest.importorskip("openmm")
    system = openmm.System()
    system.setDefaultPeriodicBoxVectors(*CELL / 10)
    for _ in POSITIONS:
        system.addParticle(63.5)
    reference = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), reference)
    context.setPositions(POSITIONS / 10)
    state, cutoff = context.getState(getPositions=True), 3.0 * openmm.unit.angstrom
    for cell in (state.getPeriodicBoxVectors(), system.getDefaultPeriodicBoxVectors()):
        for positions in (state.getPositions(), state.getPositions(asNumpy=True)):
            assert vicinal.neighbor_list(positions, cutoff, cell).num_pairs == PAIRS
    in_angstrom = state.getPositions().in_units_of(openmm.unit.angstrom)
    assert (
        vicinal.neighbor_list(in_angstrom, cutoff, state.getPeriodicBoxVectors()).num_pairs == PAIRS
    )
