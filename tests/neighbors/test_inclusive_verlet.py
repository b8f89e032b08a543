"""Verlet lists with `strict=False`, on NumPy's arrays."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.inclusive_walks import assert_includes, check_inclusive_walk, wrapped_step
from tests.helpers.strategies import fewer
from tests.helpers.support import Structure, as_batch, in_order, lengths, liquid, table
from tests.helpers.trajectory import CELL, PARAMS, PATH, POSITIONS, REBUILT, REST, start
from tests.helpers.walks import assert_like_fresh, tilted
from vicinal._neighbors.cpu.inclusive import backend

SIZES = [{}, {"capacity": 1000}, {"segments": [800, 0, 400]}, {"layout": "matrix", "width": 28}]


def inclusive(**options):
    return start(np.asarray, strict=False, **options)


@fewer(2)
@given(data=st.data())
def test_any_walk(data):
    check_inclusive_walk(data)


@pytest.mark.quick
@pytest.mark.parametrize("side", [0.6, 7.0])
def test_against_brute_force(side):
    """The first cell is thinner than the skin, so an atom's wraps are not unique."""
    random, pbc, rebuilds = np.random.default_rng(0), np.array([True, True, False]), 0
    cell = np.array([[side, 0, 0], [2 * side + 1, 6, 0], [0, 0, 5]])
    fractions = random.uniform(-2, 2, (12, 3)) * [1, 1, 0.2]
    verlet = vicinal.verlet_list(fractions @ cell, 2.5, cell, pbc, skin=1.6, strict=False)
    for step in range(60):
        cell = cell @ (np.eye(3) + random.uniform(-0.004, 0.004, (3, 3)))
        fractions = fractions + random.normal(0, 0.08, (12, 3)) @ np.linalg.inv(cell)
        structure = Structure(np.where(pbc, fractions % 1, fractions) @ cell, cell, pbc)
        verlet = verlet.update(structure.positions, cell, inplace=step % 7 > 3)
        pairs, rebuilds = table(verlet.neighbors), rebuilds + verlet.rebuilt[0]
        within = pairs[lengths(structure.vectors(pairs)) < 2.5]
        np.testing.assert_array_equal(in_order(within), structure.reference(2.5))
    assert 0 < rebuilds < 20


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("sizes", SIZES)
def test_only_the_systems_that_need_it_are_rebuilt(sizes, inplace):
    first = verlet = inclusive(**sizes, distances=True)
    for step in range(6):
        verlet = verlet.update(wrapped_step(step)["positions"], inplace=inplace)
        assert verlet.rebuilt.tolist() == REBUILT[step] and (verlet is first) == inplace
        assert_includes(verlet.neighbors, wrapped_step(step) | {"distances": True})


@pytest.mark.quick
def test_arrays_are_shared_until_they_must_change():
    first = inclusive()
    assert first.update(PATH[1]).neighbors is first.neighbors
    wrapped = first.update(wrapped_step(1)["positions"]).neighbors
    assert wrapped.j is first.neighbors.j and wrapped.shifts is not first.neighbors.shifts
    own = inclusive()
    shifts = own.neighbors.shifts
    assert own.update(wrapped_step(1)["positions"], inplace=True).neighbors.shifts is shifts
    np.testing.assert_array_equal(shifts, wrapped.shifts)


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("keeps_all", [False, True])
def test_dropped_shifts_are_reused_and_others_never(monkeypatch, use_threads, keeps_all, half):
    use_threads(3)
    copies, copy_array = [], backend._copy
    monkeypatch.setattr(backend, "_copy", lambda *given: copies.append(1) or copy_array(*given))
    call, kept = as_batch([liquid(17_000)]) | {"cutoff": 1.8, "half": half}, []
    verlet = vicinal.verlet_list(**call, skin=0.5, strict=False)
    for _ in range(5):
        kept += [(verlet.neighbors.shifts[1:], verlet.neighbors.shifts[1:].copy())] * keeps_all
        call = call | {"positions": (call["positions"] + 0.02) % call["cell"][0, 0, 0]}
        verlet = verlet.update(call["positions"])
        assert_includes(verlet.neighbors, call)
    assert len(copies) == (5 if keeps_all else 1)
    assert all(np.array_equal(*each) for each in kept)


@pytest.mark.parametrize("sizes", SIZES)
def test_lists_that_share_arrays_survive_each_other(sizes):
    for overwritten in range(2):
        lists = [inclusive(**sizes)]
        lists.append(lists[0].update(POSITIONS))
        for each in (lists, pickle.loads(pickle.dumps(lists))):
            for step in (1, 3, 4):
                each[overwritten].update(wrapped_step(step)["positions"], inplace=True)
            assert_includes(each[overwritten].neighbors, wrapped_step(4))
            other = each[1 - overwritten]
            assert_includes(other.neighbors, REST | {"positions": POSITIONS, "cell": CELL})
            assert_includes(other.update(wrapped_step(2)["positions"]).neighbors, wrapped_step(2))


def test_a_checkpoint_goes_on_without_a_rebuild():
    saved = inclusive(vectors=True).update(wrapped_step(1)["positions"])
    for verlet in (pickle.loads(pickle.dumps(saved)), copy.deepcopy(saved)):
        for step in (2, 3):
            verlet = verlet.update(wrapped_step(step)["positions"])
            assert verlet.rebuilt.tolist() == REBUILT[step]
            assert_includes(verlet.neighbors, wrapped_step(step) | {"vectors": True})


def test_reverse_pairs_and_triplets_follow_the_wrapping():
    pairs = inclusive(distances=True).update(wrapped_step(1)["positions"]).neighbors
    np.testing.assert_array_equal(pairs.shifts[pairs.reverse], -pairs.shifts)
    exact = vicinal.neighbor_list(**wrapped_step(1))
    assert vicinal.triplets(pairs, 3.0).num_triplets == vicinal.triplets(exact).num_triplets
    np.testing.assert_array_equal(table(pairs.to_matrix()), table(pairs))


@pytest.mark.parametrize(
    "options",
    [
        {"nearest": 3},
        {"sort": "distance"},
        {"pair_fn": tilted, "params": PARAMS},
        {"exclude": table(vicinal.neighbor_list(POSITIONS, cell=CELL, **REST))[:99]},
    ],
)
def test_options_that_need_the_exact_pairs_get_them(options):
    verlet = inclusive(**options).update(wrapped_step(1)["positions"])
    fresh = vicinal.neighbor_list(**wrapped_step(1), **options)
    assert_like_fresh(verlet.neighbors, fresh, "sort" in options)


@pytest.mark.parametrize("sizes", SIZES)
def test_an_update_that_raises_changes_nothing(sizes):
    verlet, broken = inclusive(**sizes, vectors=True), wrapped_step(1)["positions"]
    before, broken[:30] = pickle.dumps(verlet), 0.0
    if sizes:
        with pytest.raises(vicinal.CapacityError):
            verlet.update(broken, inplace=True)
    broken[7, 1] = np.nan
    with pytest.raises(vicinal.InputError, match="atom 7"):
        verlet.update(broken, inplace=True)
    with pytest.raises(vicinal.InputError, match="cell"):
        verlet.update(POSITIONS, np.zeros((3, 3)), inplace=True)
    assert pickle.dumps(verlet) == before


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("fault", [0.0, np.nan])
@pytest.mark.parametrize("sizes", SIZES[1:])
def test_unchecked_faults_are_flagged_and_mended(sizes, fault, inplace):
    verlet, broken = inclusive(**sizes, distances=True, check=False), wrapped_step(1)["positions"]
    broken[:30] = fault
    for _ in range(2):
        verlet = verlet.update(broken, inplace=inplace)
        assert verlet.ok[[0, 2]].tolist() == [False, "segments" in sizes]
        assert np.isnan(verlet.neighbors.distances.ravel()[:800]).all()
    verlet = verlet.update(wrapped_step(2)["positions"], inplace=inplace)
    assert verlet.ok.all() and verlet.rebuilt[0]
    assert_includes(verlet.neighbors, wrapped_step(2) | {"distances": True})


def test_another_dtype_rebuilds():
    single = PATH[1].astype(np.float32)
    verlet = inclusive(capacity=1000, distances=True).update(single, inplace=True)
    assert verlet.rebuilt.all() and verlet.neighbors.distances.dtype == np.float32


def test_float32_radii_are_widened_by_no_less_than_the_skin():
    radii = np.random.default_rng(0).uniform(1, 2, 200).astype(np.float32)
    positions = np.zeros((200, 3))
    positions[1::2, 0] = radii[::2].astype(float) + radii[1::2] + 0.3 - 1e-12
    verlet = vicinal.verlet_list(
        positions, vicinal.Radii(radii), batch_ptr=np.arange(0, 201, 2), skin=0.3, strict=False
    )
    assert verlet.neighbors.counts.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strict": "no"}, "strict must be"),
        ({"cutoff": -0.1}, "cutoff must be"),
        ({"cutoff": vicinal.Radii(np.full(50, -0.1))}, "radi"),
        ({"skin_capacity": -1}, "skin_capacity"),
        ({"exclude": [[0, 50]]}, "exclude"),
        ({"method": "fastest"}, "method must be"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(vicinal.InputError, match=message):
        start(np.asarray, **{"strict": False} | options)


def test_changed_indices_are_refused():
    verlet = inclusive(distances=True)
    verlet.neighbors.j[3] = 50
    with pytest.raises(vicinal.InputError, match="that no search returns"):
        verlet.update(PATH[1])
