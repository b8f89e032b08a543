"""`exclude=Groups(...)`. The property tests combine it with every other option."""

import math
import pickle

import numpy as np
import pytest

import vicinal
from tests.helpers.support import METHODS, as_batch, assert_same_pairs, lengths, liquid, table
from vicinal import Groups

pytestmark = pytest.mark.also_on_gpu("searches")


def _between_groups(pairs, ids):
    return pairs[ids[pairs[:, 0]] != ids[pairs[:, 1]]]


def test_an_atom_is_in_its_own_group():
    positions, cell = np.array([[0.0, 0, 0], [1, 0, 0]]), 2 * np.eye(3)
    pairs = vicinal.neighbor_list(positions, 2.1, cell, exclude=Groups([5, 6]), self_pairs=True)
    assert (
        sorted(zip(pairs.i.tolist(), pairs.j.tolist(), strict=True)) == [(0, 1)] * 2 + [(1, 0)] * 2
    )


@pytest.mark.parametrize("method", METHODS)
def test_ids_of_64_bits_may_repeat_between_systems(method):
    parts, ids = [liquid(60), liquid(60, seed=1)], 2**32 * (np.arange(60) // 20) - 2**62
    pairs = vicinal.neighbor_list(
        **as_batch(parts), cutoff=3.0, exclude=Groups(np.tile(ids, 2)), method=method
    )
    expected = [_between_groups(part.reference(3.0), ids) for part in parts]
    assert_same_pairs(pairs, np.concatenate([expected[0], expected[1] + [60, 60, 0, 0, 0]]))


def test_the_ids_of_one_frame_serve_all():
    system, ids = liquid(30), np.arange(30) // 3
    frames, points = np.stack([system.positions, system.positions[::-1]]), system.positions[:4]
    for options, batched in (
        ({"exclude": Groups(ids.tolist())}, {"exclude": Groups(np.tile(ids, 2))}),
        (
            {"exclude": Groups(ids, ids[:4]), "queries": points},
            {"exclude": Groups(np.tile(ids, 2), np.tile(ids[:4], 2)), "query_ptr": [0, 4, 8]}
            | {"queries": np.tile(points, (2, 1))},
        ),
    ):
        found = vicinal.neighbor_list(frames, 3.0, system.cell, sort=True, **options)
        expected = vicinal.neighbor_list(
            frames.reshape(-1, 3), 3.0, system.cell, batch_ptr=[0, 30, 60], sort=True, **batched
        )
        np.testing.assert_array_equal(table(found), table(expected))


@pytest.mark.parametrize("pbc", [False, True])
def test_nearest_ends_where_a_system_is_one_group(pbc):
    parts = [liquid(atoms)._replace(pbc=np.full(3, pbc)) for atoms in (9, 12)]
    ids = np.array([0] * 20 + [1])
    pairs = vicinal.neighbor_list(
        **as_batch(parts), cutoff=math.inf, nearest=4, exclude=Groups(ids)
    )
    assert pairs.counts.tolist() == [0] * 9 + [4 if pbc else 1] * 11 + [4]
    assert ((pairs.i == 20) != (pairs.j == 20)).all()


@pytest.mark.host_only("a GPU refuses this")
def test_nearest_ends_where_all_pairs_are_listed_or_in_the_querys_group():
    call = as_batch([liquid(2), liquid(1)]) | {"cutoff": math.inf, "nearest": 2}
    listed = vicinal.neighbor_list(**call, exclude=[[0, 0], [0, 1], [2, 0]])
    assert listed.counts.tolist() == [0, 2, 2]
    points = {"queries": np.zeros((3, 3)), "query_idx": [1, 0, 0]}
    grouped = vicinal.neighbor_list(**call, **points, exclude=Groups([4, 4, 5], [4, 4, 5]))
    assert grouped.counts.tolist() == [2, 0, 2]


@pytest.mark.host_only("it tests the walk of a tree")
def test_nearest_looks_beyond_a_large_group():
    positions = liquid(3000).positions
    ids = (positions[:, 0] > 28).astype(int)
    found = vicinal.neighbor_matrix(
        positions, math.inf, nearest=2, sort="distance", exclude=Groups(ids)
    )
    for atom in range(0, 3000, 29):
        distances = np.where(ids == ids[atom], np.inf, lengths(positions - positions[atom]))
        assert found.indices[atom].tolist() == distances.argsort()[:2].tolist()


@pytest.mark.host_only("counts are not sent to the GPU")
def test_counts_and_histograms_of_groups_too_large_to_list():
    system = liquid(100_000)
    ids = (system.positions[:, 0] > 50).astype(int)
    pairs = vicinal.neighbor_list(system.positions, 2.0, system.cell, distances=True)
    kept, exclude = ids[pairs.i] != ids[pairs.j], pickle.loads(pickle.dumps(Groups(ids)))
    counts = vicinal.count_neighbors(system.positions, 2.0, system.cell, exclude=exclude)
    np.testing.assert_array_equal(counts, np.bincount(pairs.i[kept], minlength=len(ids)))
    histogram = vicinal.pair_histogram(system.positions, 2.0, system.cell, bins=4, exclude=exclude)
    np.testing.assert_array_equal(
        histogram.counts, np.histogram(pairs.distances[kept], 4, (0, 2))[0]
    )


@pytest.mark.parametrize("size", [3, 17, 18, 65, 66, 150])
def test_listed_pairs_in_scattered_groups_of_any_size(size):
    """The look-up of listed pairs changes its ways at 16 and at 64 for one atom."""
    system, ids = liquid(300), np.random.default_rng(size).permutation(300) // size
    listed = np.argwhere(np.triu(ids[:, None] == ids, 1))
    pairs = vicinal.neighbor_list(system.positions, 4.0, system.cell, exclude=listed)
    assert_same_pairs(pairs, _between_groups(system.reference(4.0), ids))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": Groups([0, 1])}, r"ids must have shape \(3,\)"),
        ({"exclude": Groups([0.5, 1, 2])}, "ids of Groups must hold integers"),
        ({"exclude": Groups(["a", "b", "c"])}, "ids of Groups must hold integers, got text"),
        ({"exclude": Groups([0, 1, 2], 0)}, "query_ids is given, but queries is not"),
        ({"exclude": Groups([0, 1, 2]), "queries": np.eye(3)}, "pass query_ids"),
        ({"exclude": [0, 0, 1]}, r"pass vicinal.Groups\(ids\)"),
    ],
)
def test_bad_groups(options, message):
    with pytest.raises(vicinal.InputError, match=message):
        vicinal.neighbor_list(np.eye(3), 2.0, **options)
