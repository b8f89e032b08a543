"""A second set of points. `test_options.py` draws it in every combination with the options."""

import math

import numpy as np
import pytest

import vicinal
from tests.helpers.support import liquid, table
from tests.helpers.walks import tilted
from vicinal import SystemCutoffs

pytestmark = pytest.mark.also_on_gpu("searches")

ATOMS, CELL, _ = liquid(30)
QUERIES = liquid(30, seed=1).positions[:8]
CALL = {"positions": ATOMS, "cutoff": 3.0, "cell": CELL, "queries": QUERIES, "sort": True}
BATCH = {"batch_ptr": [0, 10, 30], "query_idx": [1, 0] * 4}


def test_a_query_on_an_atom_is_a_pair_and_queries_are_none_of_each_other():
    pairs = vicinal.neighbor_list([[0.0, 0, 0]], 1.0, queries=[[0.0, 0, 0]] * 2, distances=True)
    assert table(pairs).tolist() == [[0, 0, 0, 0, 0], [1, 0, 0, 0, 0]]
    assert pairs.distances.tolist() == [0, 0]


def test_either_set_may_be_empty():
    assert vicinal.neighbor_list(**CALL | {"queries": []}).ptr.tolist() == [0]
    for options in ({}, {"nearest": 2, "cutoff": math.inf}):
        matrix = vicinal.neighbor_matrix(**CALL | options | {"positions": []}, width=1)
        assert matrix.indices.tolist() == [[0]] * 8 and matrix.ok and not matrix.counts.any()


@pytest.mark.parametrize("narrow", ["positions", "queries"])
def test_the_wider_dtype_is_never_rounded(narrow):
    points = dict.fromkeys(("positions", "queries"), np.array([[1 - 1e-12, 0, 0]]))
    points[narrow] = np.zeros((1, 3), np.float32)
    distances = vicinal.neighbor_list(**points, cutoff=1.0, distances=True).distances
    assert distances.dtype == np.float64 and distances.tolist() == [1 - 1e-12]


def test_one_radius_or_type_serves_all_queries():
    expected = table(vicinal.neighbor_list(**CALL))
    for cutoff in (
        vicinal.Radii(np.full(30, 2.0), 1.0),
        vicinal.TypeCutoffs(["C"] * 30, {("C", "probe"): 3.0}, query_types="probe"),
        vicinal.TypeCutoffs(np.full(30, 6), {(6, 0): 3.0}, query_types=0),
        vicinal.TypeCutoffs([6] * 30, {(6, 0): 3.0}, query_types=np.zeros(8, int)),
    ):
        pairs = vicinal.neighbor_list(**CALL | {"cutoff": cutoff})
        np.testing.assert_array_equal(table(pairs), expected)


def test_padding_has_the_longest_cutoff_and_points_past_the_atoms():
    call = CALL | {"cutoff": vicinal.Radii(np.full(30, 0.5), 2.5), "distances": True}
    matrix = vicinal.neighbor_matrix(**call, width=40)
    assert set(matrix.indices[:, -1]) == {30} and set(matrix.distances[:, -1]) == {3.0}


@pytest.mark.parametrize("by_system", [False, True])
def test_params_has_the_rows_of_the_atoms_and_then_of_the_queries(by_system):
    params = np.random.default_rng(0).random((38, 2))
    cutoffs = np.array([3.0, 2.5 if by_system else 3.0])
    call = CALL | BATCH | ({"cutoff": SystemCutoffs(cutoffs)} if by_system else {})
    pairs = vicinal.neighbor_list(**call, pair_fn=tilted, params=params, vectors=True)
    rows = params[30 + pairs.i].T, params[pairs.j].T
    lengths = np.linalg.norm(pairs.vectors, axis=1)
    energies, _ = tilted(pairs.vectors.T, lengths, *rows, cutoffs[(pairs.j >= 10) * 1])
    assert pairs.num_pairs > 20
    np.testing.assert_allclose(pairs.pair_energies, energies, 1e-12, 1e-12)


def test_a_faulty_query_spoils_only_its_system():
    queries = QUERIES.copy()
    queries[2, 1] = np.nan
    call = CALL | BATCH | {"segments": 200, "check": False, "distances": True}
    pairs, right = (
        vicinal.neighbor_list(**call | {"queries": queries}),
        vicinal.neighbor_list(**call),
    )
    assert pairs.ok.tolist() == [True, False] and np.isnan(pairs.distances[200:]).all()
    np.testing.assert_array_equal(pairs.distances[:200], right.distances[:200])


def test_a_rebuild_refuses_other_rows():
    out = vicinal.neighbor_list(**CALL | BATCH, capacity=300)
    with pytest.raises(vicinal.InputError, match="was not this call's"):
        call = CALL | BATCH | {"query_idx": [0, 1] * 4}
        vicinal.neighbor_list(**call, out=out, rebuild=[True, False])


@pytest.mark.host_only("Verlet lists and potentials are not sent to the GPU here")
def test_verlet_lists_and_potentials_take_no_queries():
    with pytest.raises(TypeError, match="queries"):
        vicinal.verlet_list(ATOMS, 3.0, skin=0.5, queries=QUERIES)
    with pytest.raises(TypeError, match="queries"):
        vicinal.potentials.lennard_jones(ATOMS, 3.0, params=[[1, 1]], queries=QUERIES)
    with pytest.raises(vicinal.InputError, match="query_radii is given"):
        vicinal.verlet_list(ATOMS, vicinal.Radii(np.ones(30), 1.0), skin=0.5)
