"""`count_neighbors` and `pair_histogram`."""

import math
import pickle
import tracemalloc

import ase.build
import ase.io
import numpy as np
import pytest
from ase.geometry.rdf import get_rdf
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.counting import check_any_count
from tests.helpers.support import METHODS, ROOT, as_batch, liquid


@given(st.data())
@pytest.mark.quick
@pytest.mark.bounds_build
@pytest.mark.generic_build
def test_any_count(use_threads, data):
    use_threads(data.draw(st.integers(1, 3)))
    check_any_count(data.draw, lambda function, **arguments: function(**arguments))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options", [{}, {"nearest": 9}, {"targets": np.arange(6000) // 3}], ids=len
)
@pytest.mark.bounds_build
def test_many_atoms_on_several_threads(use_threads, method, options):
    use_threads(3)
    call = as_batch([liquid(3000), liquid(0), liquid(500, 1)]) | {"cutoff": 5.0, "method": method}
    pairs = vicinal.neighbor_list(**call, **options, distances=True)
    np.testing.assert_array_equal(vicinal.count_neighbors(**call, **options), pairs.counts)
    found = vicinal.pair_histogram(**call, **options)
    np.testing.assert_array_equal(found.counts, np.histogram(pairs.distances, found.edges)[0])


@pytest.mark.parametrize("bins", [3, 7, 10, 30, 49, 100, 1000])
def test_a_length_on_an_edge_belongs_to_the_bin_above(bins):
    for cutoff in (0.7, 1.0, 3.3, 4.9, 1e-100, 1e100):
        edges = np.linspace(0, cutoff, bins + 1)
        lengths = np.concatenate(
            [edges, np.nextafter(edges[1:], 0), np.nextafter(edges[1:], np.inf)]
        )
        found = vicinal.pair_histogram(
            np.outer(lengths, [1, 0, 0]), cutoff, bins=bins, queries=[[0, 0, 0]]
        )
        assert found.counts.tolist() == [2] + [3] * (bins - 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("box", [None, 40.0, 4e3, 4e7])
def test_lengths_that_float32_cannot_place_are_measured(method, box):
    random = np.random.default_rng(0)
    directions = random.normal(size=(3000, 3))
    lengths = 0.05 * random.integers(1, 101, 3000) + random.normal(
        size=3000
    ) * 10.0 ** random.uniform(-9, -4, 3000)
    positions = directions * (lengths / np.linalg.norm(directions, axis=1))[:, None] + 11.3
    call = {"positions": positions, "queries": [[11.3] * 3], "cutoff": 5.0, "method": method}
    call["cell"] = box and [box, box, box]
    found, pairs = vicinal.pair_histogram(**call), vicinal.neighbor_list(**call, distances=True)
    np.testing.assert_array_equal(found.counts, np.histogram(pairs.distances, found.edges)[0])


def test_the_rdf_of_water_equals_that_of_ase():
    water = ase.io.read(ROOT / "examples/water.extxyz")[:900]
    found = vicinal.pair_histogram(water, 6.0, bins=60, types=water.symbols)
    assert found.types == ("H", "O")
    np.testing.assert_allclose(
        vicinal.pair_histogram(water, 6.0, bins=60).rdf, get_rdf(water, 6.0, 60)[0]
    )
    np.testing.assert_allclose(found.rdf[1, 0], get_rdf(water, 6.0, 60, elements=(8, 1))[0])


def test_frames_share_their_types():
    frames = np.random.default_rng(0).uniform(0, 9, (3, 30, 3))
    probes, names = frames[0, :4] + 0.1, ["O", "H", "H"] * 10
    for call in ({}, {"queries": probes, "query_types": "X"}):
        call |= {"cutoff": 4.0, "cell": [9, 9, 9]}
        apart = [vicinal.pair_histogram(frame, types=names, **call) for frame in frames]
        for types in (names, np.array(names), [names] * 3):
            found = vicinal.pair_histogram(frames, types=types, **call)
            assert found.types == apart[0].types == ("H", "O", "X")[: len(found.types)]
            np.testing.assert_array_equal(found.counts, sum(each.counts for each in apart))
            np.testing.assert_allclose(found.rdf, np.mean([each.rdf for each in apart], axis=0))


def test_integer_types_are_taken_in_rising_order():
    found = vicinal.pair_histogram(
        [[0, 0, 0], [1, 0, 0], [2, 0, 0]], 1.5, bins=1, types=[8, -3, -3]
    )
    assert found.types == (-3, 8) and found.counts[..., 0].tolist() == [[2, 1], [1, 0]]
    assert np.isnan(found.rdf).all()


def test_no_atoms():
    nothing = np.zeros((0, 3))
    assert vicinal.count_neighbors(nothing, 1.0).shape == (0,)
    assert vicinal.pair_histogram(nothing, 1.0, bins=2).counts.tolist() == [0, 0]
    assert vicinal.pair_histogram(nothing, 1.0, types=[]).rdf.shape == (0, 0, 100)


def test_a_tiny_cutoff():
    assert vicinal.pair_histogram(np.zeros((3, 3)), 5e-324).counts.sum() == 6


def test_no_pair_is_stored():
    call = liquid(4000)._asdict() | {"cutoff": 20.0}
    for function in (vicinal.count_neighbors, vicinal.pair_histogram):
        function(**call | {"cutoff": 8.0})
        tracemalloc.start()
        found = function(**call)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < getattr(found, "counts", found).sum() / 2  # less than a byte for each pair


def test_an_unusable_system_raises_or_is_marked():
    call = as_batch([liquid(5), liquid(4, 1)]) | {"cutoff": 3.0}
    sound = vicinal.count_neighbors(**call)
    call["positions"][7, 0] = np.nan
    for function in (vicinal.count_neighbors, vicinal.pair_histogram):
        with pytest.raises(vicinal.InputError, match="atom 7"):
            function(**call)
    assert vicinal.count_neighbors(**call, check=False).tolist() == [*sound[:5], *[-1] * 4]
    found = vicinal.pair_histogram(**call, check=False)
    assert not found.ok and found.counts.sum() == sound[:5].sum() and np.isnan(found.rdf).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 0}, "bins must"),
        ({"bins": [0, 1, 2]}, "bins must"),
        ({"bins": 2**31 - 2, "types": [0, 1, 2], "num_types": 999}, "histogram of shape"),
        ({"types": [1, 2]}, r"types must have shape \(3,\)"),
        ({"types": [1.0, 2.0, 1.0]}, "types must hold integers"),
        ({"types": ["O", None, "H"]}, "atom 1 has None"),
        ({"types": [0, 1, 2], "num_types": 2}, "from 0 to 1, but atom 2 has 2"),
        ({"types": ["O", "H", "H"], "num_types": 2}, "types must hold integers"),
        ({"num_types": 2}, "pass types="),
        ({"types": [0, 1, 2], "queries": [[0, 0, 0]]}, "pass query_types"),
        ({"types": [0, 1, 2], "query_types": 1}, "but queries is not"),
        ({"cutoff": math.inf, "nearest": 1}, "must be finite"),
        ({"cutoff": ()}, "empty tuple"),
        ({"cutoff": 5000.0, "cell": [3, 3, 3]}, "same unit|units"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(vicinal.InputError, match=message):
        vicinal.pair_histogram(**{"positions": np.eye(3), "cutoff": 2.0} | options)


def test_a_histogram_can_be_pickled():
    found = vicinal.pair_histogram(ase.build.bulk("NaCl", "rocksalt", 5.6), 6.0, types=[11, 17])
    loaded = pickle.loads(pickle.dumps(found))
    assert loaded.types == (11, 17) and b"_neighbors" not in pickle.dumps(found)
    np.testing.assert_array_equal(loaded.rdf, found.rdf)
