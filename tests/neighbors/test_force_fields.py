"""`TypeParams` and sums of potentials. The property tests combine them with the other options."""

import pickle

import numpy as np
import pytest

import vicinal
from tests.helpers.force_fields import (
    COULOMB,
    KOB_ANDERSEN,
    WATER,
    WATER_ROWS,
    kob_andersen,
    water,
    water_pair,
    water_sums,
    with_numbered_types,
)
from tests.helpers.walks import assert_sums, soft, soft_sums, tilted
from vicinal import TypeParams
from vicinal._neighbors.cpu.potential.sums import summing_kernel
from vicinal.potentials import damped_shifted_force, lennard_jones

CALL = water()
EXPECTED = water_sums(CALL)
TYPED, CHARGES = CALL["params"]
SEARCH = {name: value for name, value in CALL.items() if name != "params"}
STIFFNESS = 1.0


@vicinal.pair_potential
def spring(r, params_i, params_j):
    return STIFFNESS * r * r, 2 * STIFFNESS * r


@pytest.mark.parametrize(
    "types",
    [TYPED.types, TYPED.types.tolist(), tuple(TYPED.types), TYPED.types.astype(object)],
    ids=["array", "list", "tuple", "objects"],
)
def test_water(types):
    rows = WATER_ROWS | {("O", "H"): [0.001, 1.6], ("Na", "O"): np.ones(2)}
    assert_sums(WATER(**SEARCH, params=[TypeParams(types, rows), CHARGES[:, None]]), EXPECTED)


@pytest.mark.parametrize("numbers", [(0, 1), (2, 1), (8, 1), (0, 63), (-1, 5), (7, 2**40)])
def test_any_integers_as_types(numbers):
    number = dict(zip("OH", numbers, strict=True))
    rows = {(number[a], number[b]): row for (a, b), row in WATER_ROWS.items()}
    typed = TypeParams([number[name] for name in TYPED.types], rows)
    assert_sums(WATER(**SEARCH, params=(typed, CHARGES)), EXPECTED)


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist])
def test_types_and_rows_may_change_in_place(container):
    positions, cell, types = kob_andersen(4)
    types, rows = container(types), dict(KOB_ANDERSEN)
    params = TypeParams(types, rows)
    energies = {lennard_jones(positions, 1.8, cell, params=params).energy[0]}
    for changed, key, value in (
        (types, 0, "B" if types[0] == "A" else "A"),
        (rows, ("B", "B"), (1, 1)),
    ):
        changed[key] = value
        fresh = lennard_jones(positions, 1.8, cell, params=TypeParams(list(types), dict(rows)))
        assert lennard_jones(positions, 1.8, cell, params=params).energy == fresh.energy
        energies.add(fresh.energy[0])
    assert len(energies) == 3


def test_names_are_numbered_once(monkeypatch):
    monkeypatch.setattr("vicinal._neighbors.inputs.terms.numbered", None)
    assert_sums(WATER(**CALL), EXPECTED)


@pytest.mark.parametrize("call", [CALL, with_numbered_types(CALL)], ids=["names", "numbers"])
def test_frames_and_verlet_lists(call):
    frames = np.stack([CALL["positions"], 1.01 * CALL["positions"]])
    both = EXPECTED, water_sums(CALL | {"positions": frames[1]})
    expected = {name: np.concatenate([each[name] for each in both]) for name in EXPECTED}
    assert_sums(WATER(**call | {"positions": frames}), expected)
    verlet = vicinal.verlet_list(**SEARCH | {"positions": frames[::-1]}, skin=0.5, layout=None)
    verlet = pickle.loads(pickle.dumps(verlet)).update(frames)
    assert_sums(WATER(verlet, params=call["params"]), expected)


def test_a_sum_as_pair_fn():
    verlet = vicinal.verlet_list(**CALL, pair_fn=WATER, skin=0.5)
    stored = pickle.dumps(verlet)
    assert b"_neighbors" not in stored
    chunks = vicinal.iter_neighbor_list(**CALL, pair_fn=WATER, max_pairs=100)
    for parts in ([pickle.loads(stored).update(CALL["positions"]).neighbors], chunks):
        forces = np.zeros((len(CHARGES), 3))
        for pairs in parts:
            np.add.at(forces, pairs.i, pairs.pair_forces)
        np.testing.assert_allclose(forces, EXPECTED["forces"], atol=1e-11)


def test_queries_need_rows_only_with_the_atoms():
    positions, rows = (
        CALL["positions"],
        {("X", "O"): WATER_ROWS["O", "O"], ("H", "X"): WATER_ROWS["H", "O"]},
    )
    frames, points = np.stack([positions, positions + 0.2]), positions[:2] + 1.3
    params = TypeParams(TYPED.types, rows, query_types="X"), np.append(CHARGES, [1.0, 1.0])
    pairs = vicinal.neighbor_list(
        frames, 4.5, queries=points, pair_fn=WATER, params=params, distances=True
    )
    expected = [
        water_pair(r, ("O", TYPED.types[j]), CHARGES[j], 4.5)[0]
        for r, j in zip(pairs.distances, pairs.j % len(positions), strict=True)
    ]
    assert len(expected) > 20
    np.testing.assert_allclose(pairs.pair_energies, expected, 1e-10, 1e-12)


def test_lengths_in_rows_may_have_units():
    units, cell = pytest.importorskip("pint").UnitRegistry(), CALL["cell"]
    rows = {key: (epsilon, sigma / 10 * units.nm) for key, (epsilon, sigma) in WATER_ROWS.items()}
    params, positions = (TypeParams(TYPED.types, rows), CHARGES), CALL["positions"] * units.angstrom
    assert_sums(WATER(positions, 4.5, cell, exclude=CALL["exclude"], params=params), EXPECTED)
    verlet = vicinal.verlet_list(positions, 4.5, cell, exclude=CALL["exclude"], skin=0.3)
    assert_sums(WATER(verlet, params=params), EXPECTED)
    with pytest.raises(vicinal.InputError, match="has a unit"):
        WATER(**SEARCH, params=params)
    rows["O", "O"] = 0.00674 * units.eV, 3.166
    with pytest.raises(vicinal.InputError, match="params cannot be converted"):
        WATER(positions, 4.5, cell, params=params)


def test_a_sum_compiles_once_however_it_is_formed():
    WATER(**CALL)
    kernels = summing_kernel.cache_info().misses
    for again in (
        lennard_jones + damped_shifted_force(),
        sum([lennard_jones, COULOMB]),
        sum([lennard_jones]) + sum([COULOMB]),
        pickle.loads(pickle.dumps(WATER)),
    ):
        assert_sums(again(**pickle.loads(pickle.dumps(CALL))), EXPECTED)
    assert summing_kernel.cache_info().misses == kernels


def test_a_sum_follows_the_globals_of_its_terms(monkeypatch):
    dimer, both = [[0, 0, 0], [2, 0, 0]], spring + spring
    assert both(dimer, 3.0).energy.tolist() == [8.0]
    monkeypatch.setitem(globals(), "STIFFNESS", 3.0)
    assert both(dimer, 3.0, params=(None, None)).energy.tolist() == [24.0]
    assert both.function(2.0, ((), ()), ((), ()), 3.0) == (24.0, 24.0)


def test_shared_rows_beside_rows_by_atom():
    random, both = np.random.default_rng(0), soft + soft
    params = random.random((len(CHARGES), 2)), random.random((1, 2))
    assert_sums(both(**SEARCH, params=params), soft_sums(SEARCH, params))


def test_no_atoms():
    result = WATER(np.empty((0, 3)), 3.0, params=(TypeParams([], WATER_ROWS), []))
    assert result.energy.tolist() == [0.0]


def _typed(rows, types=TYPED.types, **more):
    return lambda: lennard_jones(**SEARCH, params=TypeParams(types, rows, **more))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (_typed({("O", "O"): (1, 1), ("H", "H"): (1, 1)}), r"no row for the types \('H', 'O'\);"),
        (_typed({(0, 0): (1, 1)}, np.arange(24)), r"types \(0, 1\), .* \(0, 5\), and more"),
        (_typed(WATER_ROWS | {("O", "H"): (1, 2)}), "but its reverse"),
        (_typed(WATER_ROWS | {("O", "N"): 1.0}), "must have one length"),
        (_typed(WATER_ROWS | {("O", "O"): np.eye(2)}), "must have one axis"),
        (_typed(WATER_ROWS | {("O", "O"): ("a", 1)}), "got text"),
        (_typed(WATER_ROWS | {(1, 8): (1, 2)}), "all be two strings"),
        (_typed({"O": (1, 2)}), "all be two strings"),
        (_typed({}), "needs a dict"),
        (_typed(WATER_ROWS, [1] * 24), "its types must be strings"),
        (_typed({(1, 1): (1, 1)}), "must hold integers, got text"),
        (_typed(WATER_ROWS, ["O"]), r"types must have shape \(24,\)"),
        (_typed(WATER_ROWS, query_types="O"), "queries is not"),
        (_typed(dict.fromkeys(WATER_ROWS, (1.0,) * 65)), "65 columns"),
        (_typed(dict.fromkeys(WATER_ROWS, (1, 2, 3))), "(?s)lennard_jones.*here 3 in each row"),
        (lambda: lennard_jones(**CALL), "is not a sum"),
        (lambda: WATER(**SEARCH, params=TYPED), "each of its 2 terms, got a TypeParams"),
        (lambda: WATER(**SEARCH, params=(TYPED,)), "each of its 2 terms, got 1"),
        (
            lambda: WATER(**SEARCH, params=(TYPED, [1, 2])),
            r"params\[1\] must have shape \(24,\) or",
        ),
        (lambda: WATER(**SEARCH, params=(TYPED, None)), "(?s)compile coulomb.*here 0 in each row"),
        (lambda: lennard_jones + damped_shifted_force, r"write damped_shifted_force\(\)"),
        (lambda: vicinal.neighbor_list(**SEARCH, params=TYPED), "pass that as pair_fn"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(vicinal.InputError, match=message):
        call()


@pytest.mark.parametrize("other", [1, 0.0, tilted])
def test_only_potentials_can_be_added(other):
    with pytest.raises(TypeError):
        lennard_jones + other
    with pytest.raises(TypeError):
        other + lennard_jones
