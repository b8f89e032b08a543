"""`min_similarity` and `top_k` against the filtered full table, and the flat maps of tables."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given

import vicinal
from tests.helpers.mcs_oracle import assert_valid
from tests.helpers.mcs_scenes import (
    SERIES,
    assert_selected,
    each_method,
    limit_maps,
    posed_family,
    random_constraints,
    random_selection,
    stored_molecules,
    tangle,
)
from tests.helpers.strategies import fewer, seeds
from vicinal import mcs
from vicinal._mcs import api
from vicinal._mcs.cpu import solving
from vicinal._mcs.screening import hits

GRAPHS = [each.graph() for each in stored_molecules()]


@pytest.mark.bounds_build
@fewer(2)
@given(seed=seeds)
@pytest.mark.quick
def test_hits_are_the_filtered_table_in_blocks_and_rounds_of_any_size(monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(api, "PAIRS_PER_BLOCK", random.choice([1, 20, 999]))
    monkeypatch.setattr(hits, "_SEARCHES_AT_ONCE", random.choice([1, 999]))
    monkeypatch.setattr(hits, "_FIRST_ROUND", 1)
    plains = [*posed_family(random, 4, 9, 11), *posed_family(random, 4, random.choice([2, 9]), 11)]
    plains = [plains[k] for k in random.integers(0, 8, random.integers(0, 12))]
    rules = random_constraints(random)
    given = {"mols": [each.graph() for each in plains], "method": random.choice(["auto", "grow"])}
    if random.random() < 0.5:
        given["others"] = given["mols"][: random.integers(12)]
    if given.get("others", plains) and random.random() < 0.3:
        limits = len(plains), len(given.get("others", plains))
        given["pairs"] = random.permutation(np.argwhere(random.random(limits) < 0.5))
    table = assert_selected(given | rules, random_selection(random))
    for pair, common in zip(table.pairs, table, strict=True):
        assert_valid(common, [plains[k] for k in pair], rules)


@pytest.mark.parametrize("rules", [{}, {"complete_rings": True}, {"maximize": "atoms"}], ids=str)
def test_hits_among_real_molecules(rules):
    for selection in ({"min_similarity": 0.5}, {"min_similarity": 0.7}, {"top_k": 3}):
        assert len(assert_selected({"mols": GRAPHS[:60]} | rules, selection)) > 10
    assert_selected({"mols": GRAPHS[::150], "others": GRAPHS} | rules, {"top_k": 10})


def test_a_similarity_that_equals_the_threshold_is_a_hit():
    chains = ["C" * length for length in range(2, 25)]
    for least in np.unique(mcs.pairwise(chains).similarity)[::5]:
        for each in (least, np.nextafter(least, 1)):
            assert_selected({"mols": chains}, {"min_similarity": each})


def test_bounds_and_floors_spare_most_of_the_work(monkeypatch):
    calls = []

    def counted(problem, pairs, timeout, report, floors):
        calls.append(floors)
        return solving.solve(problem, pairs, timeout, report, floors)

    monkeypatch.setattr(api, "solve", counted)
    mcs.pairwise(GRAPHS[:200], min_similarity=0.7)
    floors = np.concatenate(calls)
    assert len(floors) < 0.2 * 200 * 199 / 2 and floors.all()


def test_the_memory_follows_the_hits(monkeypatch):
    monkeypatch.setattr(api, "PAIRS_PER_BLOCK", 2**14)
    graphs = [mcs.Graph([6, 8], [(0, 1)], isotopes=[k // 2, 0]) for k in range(2000)]
    mcs.pairwise(graphs[:2], min_similarity=1)
    monkeypatch.setattr(hits, "_SEARCHES_AT_ONCE", 2**10)
    tracemalloc.start()
    table = mcs.pairwise(graphs, min_similarity=1, match_isotope=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.pairs.ravel().tolist() == list(range(2000))
    assert peak < 2 * 2000 * 1999 / 2  # two bytes for each pair


@each_method
@pytest.mark.parametrize("selection", [{"min_similarity": 0.6}, {"top_k": 1}], ids=str)
def test_a_pair_that_timed_out_stays_and_is_marked(monkeypatch, method, selection):
    monkeypatch.setattr(solving, "STEPS_BETWEEN_PAUSES", 2**12)
    query, others = tangle(0).graph(), [tangle(1).graph(), "CCO", tangle(2).graph()]
    table = mcs.pairwise([query], others, timeout=0.01, method=method, **selection)
    assert sorted(table.pairs[:, 1]) == [0, 2] and not table.optimal.any()
    copy = pickle.loads(pickle.dumps(table))
    assert [each.num_bonds for each in copy] == table.num_bonds.tolist()
    assert_flat_maps(table)


def test_an_open_pair_that_cannot_reach_the_top_is_dropped():
    query, smaller = tangle(0).graph(), tangle(1, size=60).graph()
    table = mcs.pairwise([query], [smaller, query], timeout=0.2, top_k=1)
    assert (table.pairs.tolist(), table.optimal.tolist()) == ([[0, 1]], [True])


def assert_flat_maps(table):
    for name, ptr in (("atom_map", table.atom_ptr), ("bond_map", table.bond_ptr)):
        flat = getattr(table, name)
        assert flat.shape == (2, ptr[-1]) and len(ptr) == len(table) + 1
        for k, common in enumerate(table):
            np.testing.assert_array_equal(flat[:, ptr[k] : ptr[k + 1]], getattr(common, name))


@pytest.mark.parametrize("selection", [{}, {"top_k": 2}, {"min_similarity": 1.0}], ids=str)
@pytest.mark.parametrize("entries", [2**27, 300])
def test_flat_maps_are_those_of_each_pair_even_if_they_did_not_fit(monkeypatch, selection, entries):
    limit_maps(monkeypatch, entries)
    assert_flat_maps(mcs.pairwise([*SERIES, "", "C", "[Na+]"], **selection))


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"min_similarity": 70}, "from 0 to 1"),
        ({"min_similarity": np.nan}, "min_similarity"),
        ({"top_k": 0}, "top_k must be an integer"),
        ({"top_k": 2.5}, "top_k must be an integer"),
    ],
)
def test_bad_selections_are_named(selection, message):
    with pytest.raises(vicinal.InputError, match=message):
        mcs.pairwise(["C", "C"], **selection)
