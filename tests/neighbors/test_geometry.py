"""Random systems, real structures, and the edges of floating point."""

import ase.build
import ase.collections
import ase.neighborlist
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.strategies import seeds, structures
from tests.helpers.support import (
    METHODS,
    Structure,
    assert_same_pairs,
    in_order,
    lengths,
    liquid,
    table,
)

pytestmark = [
    pytest.mark.also_on_gpu("searches"),
    pytest.mark.bounds_build,
    pytest.mark.generic_build,
    pytest.mark.quick,
]

each_method = pytest.mark.parametrize("method", METHODS)
OPEN = np.zeros((3, 3)), np.zeros(3, bool)


def check(structure, cutoff, expected=None):
    expected = structure.reference(cutoff) if expected is None else expected
    for method in (*METHODS, "auto"):
        assert_same_pairs(
            vicinal.neighbor_list(cutoff=cutoff, **structure._asdict(), method=method), expected
        )


@given(st.sampled_from([np.float64, np.float32]).flatmap(lambda t: structures(120, t)), seeds)
def test_cutoff_on_a_random_pair(structure, seed):
    wide = structure.reference(3.5)
    distances = lengths(structure.vectors(wide))
    random = np.random.default_rng(seed)
    cutoff = random.choice([3.0, *distances[distances > 0.1]])
    for length in (cutoff, np.nextafter(cutoff, 4)):
        check(structure, length, wide[distances < length])
    several = (
        cutoff,
        3.5,
        np.nextafter(cutoff, 4),
        cutoff,
        distances[distances > 0].min(initial=1),
    )
    for length, pairs in zip(
        several, vicinal.neighbor_list(cutoff=several, **structure._asdict()), strict=True
    ):
        if length <= 3.5:
            assert_same_pairs(pairs, wide[distances < length])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("element", "repeat"), [("Cu", 1), ("Cu", 5), ("Fe", 4), ("Si", 3), ("Mg", 4)]
)
def test_crystal_with_its_shells_on_the_cutoff(element, repeat, dtype):
    atoms = ase.build.bulk(element).repeat(repeat)
    structure = Structure(atoms.positions.astype(dtype), atoms.cell.array, atoms.pbc)
    wide = structure.reference(6.0)
    distances = lengths(structure.vectors(wide))
    shells = distances[np.unique(distances.round(3), return_index=True)[1]]
    for shell in shells[:4]:
        for cutoff in (np.nextafter(shell, 0), shell, np.nextafter(shell, 7)):
            check(structure, cutoff, wide[distances < cutoff])


@each_method
@pytest.mark.parametrize("name", ["g2", "s22", "dcdft"])
def test_real_structures_equal_ase(name, method):
    collection, cutoff, first, expected = list(getattr(ase.collections, name)), 4.7123, 0, []
    for atoms in collection:
        i, j, shifts = ase.neighborlist.neighbor_list("ijS", atoms, cutoff)
        expected.append(in_order(np.column_stack([i + first, j + first, shifts])))
        first += len(atoms)
    assert_same_pairs(
        vicinal.neighbor_list(collection, cutoff, method=method), np.concatenate(expected)
    )


@pytest.mark.parametrize("scale", [2.0**-400, 1e-10, 1e10, 2.0**400])
@pytest.mark.parametrize("pbc", [(True, True, True), (True, False, True), (False, False, False)])
def test_any_length_unit(scale, pbc):
    positions, cell, _ = liquid(60)
    check(Structure(positions * scale, cell * scale, np.array(pbc)), 4.0 * scale)


@pytest.mark.parametrize("cutoff", [5e-324, 1e-200, 1e-14, 1e30, 1e200, np.finfo(float).max])
def test_extreme_cutoffs(cutoff):
    positions = liquid(30).positions[[*range(30), 3, 4]]
    positions[-1, 0] += 3e-15
    with np.errstate(all="ignore"):
        check(Structure(positions, *OPEN), cutoff)
    if cutoff < 1:
        check(Structure(positions, *liquid(30)[1:]), cutoff)


def test_cutoffs_many_orders_of_magnitude_apart():
    positions = liquid(60).positions
    positions[30:] = positions[:30] + np.logspace(-12, 0, 30)[:, None]
    structure = Structure(positions, *liquid(60)[1:])
    wide = structure.reference(9.0)
    distances = lengths(structure.vectors(wide))
    shortest = np.unique(distances)[:30]
    cutoffs = (9.0, *shortest, *np.nextafter(shortest, 9))
    for cutoff, pairs in zip(
        cutoffs, vicinal.neighbor_list(cutoff=cutoffs, **structure._asdict()), strict=True
    ):
        assert_same_pairs(pairs, wide[distances < cutoff])


@pytest.mark.parametrize("far", [1e7, -1e12, 1e20, 1e200, -1.7e308])
@pytest.mark.parametrize("pbc", [(False, False, False), (True, True, False)])
def test_stray_atoms_on_an_open_axis(far, pbc):
    positions, cell, _ = liquid(250)
    positions[[0, 7, 8], 2] = far
    positions[8, :2] = positions[7, :2] + 1
    with np.errstate(all="ignore"):
        check(Structure(positions, cell, np.array(pbc)), 3.0)


@pytest.mark.parametrize("gap", [2**20 * 3.000003, 2**20 * 0.75, 1e7])
def test_clumps_that_fold_onto_each_other(gap):
    clump = liquid(150, density=0.4).positions
    check(Structure(np.concatenate([clump + k * gap - 3 * k for k in range(3)]), *OPEN), 3.0)


@pytest.mark.parametrize("wrapped", [False, True])
def test_clump_across_the_corner_of_a_vast_cell(wrapped):
    clump = liquid(300).positions - 7
    clump[:, 0] += 1e8 * wrapped * (clump[:, 0] < 0)
    check(
        Structure(clump, 1e8 * np.array([[1, 0, 0], [0.3, 1, 0], [0, 0.2, 1]]), np.ones(3, bool)),
        3.0,
    )


@pytest.mark.parametrize("vacuum", [2.9, np.nextafter(3, 0), 3.0, 3.005, 3.02, 9.0])
def test_vacuum_about_as_wide_as_the_cutoff(vacuum):
    positions = np.array(list(np.ndindex(4, 4, 4))) * 2.0 - 1
    check(
        Structure(
            positions,
            np.array([[8, 0, 0], [3, 6 + vacuum, 0], [0, 0, 6 + vacuum]]),
            np.ones(3, bool),
        ),
        3.0,
    )


def test_far_from_the_origin_but_close_together():
    positions, cell, pbc = liquid(40)
    check(Structure(positions + 2e10 * cell[0], cell, pbc), 3.0)


def test_largest_shifts():
    positions = np.array([[0.5 - 2**30, 0, 0], [2**30 - 3.25, 0, 0]])
    structure = Structure(positions, np.eye(3), np.array([True, False, False]))
    assert np.abs(structure.reference(0.9)[:, 2]).max() == 2**31 - 3
    check(structure, 0.9)


@each_method
def test_wildly_unreduced_cell_equals_its_reduced_twin(method):
    positions, cell = np.round(liquid(30).positions * 64) / 64, np.diag([6.0, 7.0, 8.0])
    change = np.array([[1, 0, 0], [700, 1, 0], [-350, 4000, 1]])
    found = table(vicinal.neighbor_list(positions, 5.0, change @ cell, method=method))
    found[:, 2:] = found[:, 2:] @ change
    np.testing.assert_array_equal(
        in_order(found), Structure(positions, cell, np.ones(3, bool)).reference(5.0)
    )


def test_three_long_vectors_with_a_short_sum():
    cell = np.array([[40.0, 0, 0.5], [-20, 35, 0.5], [-20, -35, 0.5]])
    check(Structure(np.random.default_rng(0).random((25, 3)) @ cell, cell, np.ones(3, bool)), 4.0)


def test_rows_longer_than_a_block_of_hits():
    check(
        Structure(np.array([[0.1, 0.2, 0.3], [0.5, 0.5, 0.5]]), np.eye(3), np.ones(3, bool)), 21.0
    )
