"""Reverse pairs and triplets of NumPy results."""

import pickle

import numpy as np
import pytest

import vicinal
from tests.helpers.graphs import (
    BATCH,
    INNER,
    LAYOUTS,
    assert_reverse,
    assert_triplets,
    check_graph,
    expected_reverse,
    search,
)
from tests.helpers.support import CASES, as_batch, case_structure, liquid, table
from vicinal._neighbors.cpu.graphs import backend

pytestmark = [pytest.mark.bounds_build, pytest.mark.generic_build]


def changed(pairs, **arrays):
    return type(pairs)(**vars(pairs) | arrays)


@pytest.mark.quick
@pytest.mark.parametrize("measure", ["distances", "vectors"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, measure):
    check_graph(search(**BATCH | LAYOUTS[layout] | {measure: True}))


@pytest.mark.parametrize("name", CASES)
def test_the_reverse_in_the_hard_cases(name):
    positions, cell, pbc = case_structure(name)
    pairs = vicinal.neighbor_list(positions, CASES[name]["cutoff"], cell, pbc)
    assert_reverse(pairs.reverse, pairs)


def test_float32_conversions_chunks_and_verlet_lists():
    single = BATCH | {"positions": BATCH["positions"].astype(np.float32)}
    for measure in ("distances", "vectors"):
        check_graph(vicinal.neighbor_list(**single, **{measure: True}))
    check_graph(vicinal.neighbor_list(**BATCH, vectors=True).to_matrix())
    check_graph(vicinal.neighbor_matrix(**BATCH, distances=True).to_pairs(600))
    verlet = vicinal.verlet_list(**BATCH, skin=0.5, distances=True)
    moved = np.random.default_rng(0).normal(BATCH["positions"], 0.05)
    check_graph(verlet.update(moved).neighbors)
    for chunk in vicinal.iter_neighbor_list(**BATCH, max_pairs=200):
        assert_triplets(vicinal.triplets(chunk), chunk)


def test_no_atoms():
    for function in (vicinal.neighbor_list, vicinal.neighbor_matrix):
        check_graph(function(np.empty((0, 3)), 3.0, distances=True))


def test_the_reverse_follows_a_result_that_is_overwritten():
    pairs = vicinal.neighbor_list(**BATCH, capacity=700)
    before = pairs.reverse
    vicinal.neighbor_list(**BATCH | {"cutoff": 2.5}, out=pairs)
    assert_reverse(pairs.reverse, pairs)
    assert (pairs.reverse != before).any()


def test_pairs_whose_keys_are_equal_are_told_apart():
    """With so many atoms, a key has four bits for each component of a shift."""
    atoms, cell = 2**17, np.diag([1.0, 1.0, 1e9])
    positions = np.zeros((atoms, 3))
    positions[:, 2] = 100 * np.arange(atoms)
    pairs = vicinal.neighbor_list(positions, 19.5, cell, targets=[0], pbc=[True, True, False])
    assert {(16, 0), (0, 1)} <= set(map(tuple, pairs.shifts[:, :2].tolist()))
    assert_reverse(pairs.reverse, pairs)


@pytest.mark.parametrize("options", [{}, {"width": 30}, {"index_dtype": "int64"}])
def test_any_number_of_threads_gives_the_same(options, use_threads, monkeypatch):
    for name in ("_REVERSES_PER_THREAD", "_LENGTHS_PER_THREAD", "_TRIPLETS_PER_THREAD"):
        monkeypatch.setattr(backend, name, 1)
    use_threads(5)
    batch = as_batch([liquid(1500), liquid(300, seed=1)])
    pairs = search(**batch, cutoff=3.0, distances=True, **options)
    assert_reverse(pairs.reverse, pairs)
    assert_triplets(vicinal.triplets(pairs, 2.8), pairs, 2.8)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_rows_of_every_short_length(dtype):
    clusters = as_batch([liquid(n, n)._replace(pbc=np.zeros(3, bool)) for n in range(28)])
    check_graph(vicinal.neighbor_list(**clusters, cutoff=20.0, vectors=True, index_dtype=dtype))


def test_a_record_of_an_earlier_row_is_no_reverse():
    """Atoms 0 and 1 are neighbors, and a later row claims atom 0 too. A table has 4096 turns."""
    atoms = 9000
    for last in (1, 4094, 4095, 4096):
        i, j = np.r_[0, 1, last + 1], np.r_[1, 0, 0]
        counts = np.bincount(i, minlength=atoms).astype(np.int32)
        ptr, shifts = np.r_[0, counts.cumsum()], np.zeros((3, 3), np.int32)
        edges = vicinal.NeighborList(i=i, j=j, shifts=shifts, counts=counts, ptr=ptr)
        with pytest.raises(vicinal.InputError, match="slot 2 has no reverse"):
            _ = edges.reverse


def test_a_row_longer_than_a_task_and_than_the_direct_table():
    pairs = vicinal.neighbor_list([[0.0, 0.0, 0.0]], 20.0, np.eye(3), distances=True)
    assert pairs.num_pairs > 2**15
    assert_reverse(pairs.reverse, pairs)
    assert_triplets(vicinal.triplets(pairs, 4.1), pairs, 4.1)


@pytest.mark.parametrize(
    "options", [{"half": True}, {"nearest": 3}, {"targets": [0, 1]}, {"half": True, "width": 40}]
)
def test_a_missing_reverse_raises_and_triplets_still_work(options):
    pairs = search(**BATCH | options)
    lonely = (expected_reverse(pairs).ravel() == np.arange(pairs.mask.size)) & pairs.mask.ravel()
    with pytest.raises(vicinal.InputError, match=f"slot {lonely.argmax()} has no reverse.*half"):
        _ = pairs.reverse
    assert_triplets(vicinal.triplets(pairs), pairs)


def test_the_opposite_pair_in_another_image_is_no_reverse():
    pairs = vicinal.neighbor_list([[0, 0, 0], [1, 0, 0]], 1.5, np.diag([2.0, 9, 9]), nearest=1)
    assert table(pairs).tolist() == [[0, 1, -1, 0, 0], [1, 0, 0, 0, 0]]
    with pytest.raises(vicinal.InputError, match="slot 0 has no reverse"):
        _ = pairs.reverse


def test_rows_that_are_not_atoms_have_triplets_but_no_reverse():
    pairs = vicinal.neighbor_list(**BATCH)
    pairs = changed(pairs, _targets=42 + np.arange(42), _num_atoms=42)
    assert_triplets(vicinal.triplets(pairs), pairs)
    with pytest.raises(vicinal.InputError, match=r"slot 0 has no reverse.*queries"):
        _ = pairs.reverse


@pytest.mark.parametrize(
    "size", [{"capacity": 200}, {"width": 8}, {"segments": [99, 0, 90, 80, 9]}]
)
def test_a_result_that_is_not_ok_raises_nothing_and_passes_that_on(size):
    pairs = search(**BATCH | size, distances=True, check=False)
    assert not np.all(pairs.ok) and not vicinal.triplets(pairs).ok
    check_graph(pairs)


def test_a_segment_that_is_ok_is_checked_beside_one_that_is_not():
    pairs = search(**BATCH, half=True, segments=[9, 0, 90, 80, 9], check=False)
    with pytest.raises(vicinal.InputError, match="slot 9 has no reverse"):
        _ = pairs.reverse


@pytest.mark.parametrize("ordered", [True, False])
def test_capacity(ordered):
    pairs = vicinal.neighbor_list(**BATCH, distances=True)
    required = vicinal.triplets(pairs, INNER, ordered).required
    for capacity in (0, 1, required // 2, required - 1, required, required + 70_000):
        angles = vicinal.triplets(pairs, INNER, ordered, capacity, check=False)
        assert_triplets(angles, pairs, INNER, ordered, capacity)
    assert vicinal.triplets(pairs, INNER, ordered, required).ok
    with pytest.raises(vicinal.CapacityError, match=f"{required} triplets") as error:
        vicinal.triplets(pairs, INNER, ordered, required - 1)
    assert error.value.required == required


@pytest.mark.parametrize("measure", ["distances", "vectors"])
def test_the_inner_cutoff_is_the_definition_of_a_pair(measure):
    positions, cell, _ = liquid(20)
    pairs = vicinal.neighbor_list(positions, 4.0, cell, sort=True, **{measure: True})
    for tie in np.unique(vicinal.neighbor_list(positions, 3.0, cell, distances=True).distances)[
        ::9
    ]:
        for cutoff in (tie, np.nextafter(tie, 9)):
            inner = vicinal.neighbor_list(positions, cutoff, cell, sort=True)
            ours, theirs = vicinal.triplets(pairs, cutoff), vicinal.triplets(inner)
            np.testing.assert_array_equal(table(pairs)[ours.ik], table(inner)[theirs.ik])


@pytest.mark.parametrize("measure", ["distances", "vectors"])
def test_the_cutoff_of_the_search_keeps_a_float32_length_that_was_rounded_up_to_it(measure):
    atom, cell = np.zeros((1, 3), np.float32), (3 - 1e-9) * np.eye(3)
    pairs = vicinal.neighbor_list(atom, 3.0, cell, **{measure: True})
    assert getattr(pairs, measure).max() == 3
    assert vicinal.triplets(pairs, 3.0).num_triplets == 30
    longer = vicinal.neighbor_list(atom, 3.5, 3 * np.eye(3), **{measure: True})
    assert vicinal.triplets(longer, 3.0).num_triplets == 0
    assert vicinal.triplets(longer, 1e300).num_triplets == 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cutoff": 0}, "cutoff must be positive"),
        ({"cutoff": np.ones(2)}, "cutoff must be a number"),
        ({"capacity": -1}, "capacity must be an integer"),
        ({"capacity": 10**15}, "does not fit in memory"),
        ({"ordered": None}, "ordered must be True or False"),
        ({"check": "no"}, "check must be True or False"),
        ({"pairs": np.eye(3)}, "must be a NeighborList or a NeighborMatrix"),
        ({"pairs": "plain", "cutoff": 1.0}, "distances=True or vectors=True"),
    ],
)
def test_bad_arguments(arguments, message):
    pairs = vicinal.neighbor_list(**BATCH, distances="pairs" not in arguments)
    if isinstance(arguments.get("pairs", ""), str):
        arguments = arguments | {"pairs": pairs}
    with pytest.raises(vicinal.InputError, match=message):
        vicinal.triplets(**arguments)


def test_changed_arrays_are_refused():
    pairs = vicinal.neighbor_list(**BATCH)
    rows = [{"counts": pairs.counts + 1}, {"ptr": pairs.ptr - 1}, {"ptr": pairs.ptr[:-1]}]
    rows.append({"ptr": 0 * pairs.ptr, "counts": 0 * pairs.counts + 400})
    for arrays in rows:
        with pytest.raises(vicinal.InputError, match="that no search returns"):
            vicinal.triplets(changed(pairs, **arrays))
    for arrays in (*rows, {"j": pairs.j - 1}, {"j": pairs.j + 9}, {"shifts": pairs.shifts[1:]}):
        with pytest.raises(vicinal.InputError, match="that no search returns"):
            _ = changed(pairs, **arrays).reverse


def test_pickles_and_repr():
    pairs = vicinal.neighbor_list(**BATCH)
    angles = vicinal.triplets(pairs, capacity=50, check=False)
    assert_triplets(pickle.loads(pickle.dumps(angles)), pairs, capacity=50)
    assert repr(angles) == "Triplets(rows=42, slots=50, num_triplets=50, ok=False)"
    with pytest.raises(vicinal.VicinalError, match="later release"):
        angles.__setstate__(angles.__getstate__() | {"format_version": 2})
