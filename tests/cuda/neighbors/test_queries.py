"""Queries on the GPU: what they cost, and what `test_search.py` does not draw."""

import math

import jax
import numpy as np
import pytest
import torch

import vicinal
from tests.cuda.gpus import STRATEGIES, on_gpu, tensor
from tests.helpers.derivatives import (
    QUERY_CALLS,
    assert_close,
    query_energy_function,
    slopes_in_each,
)
from tests.helpers.support import as_batch, liquid, table
from vicinal import SystemCutoffs

RANDOM = np.random.default_rng(0)


def instructions(simulator, monkeypatch, **call):
    """Those of all launches. The pairs must be those of the CPU."""
    monkeypatch.setattr(simulator, "profiles", [])
    found, right = on_gpu(**call, sort=True), vicinal.neighbor_list(**call, sort=True)
    np.testing.assert_array_equal(table(found), table(right))
    return sum(profile.lane_instructions for profile in simulator.profiles)


@pytest.mark.parametrize("method", ["auto", "naive_tile", "cell_list", "cluster_tile"])
def test_the_work_is_linear_in_the_queries(simulator, monkeypatch, method):
    call = liquid(64)._asdict() | {"cutoff": 2.0, "method": method}
    few, many = (
        instructions(simulator, monkeypatch, **call, queries=RANDOM.random((count, 3)))
        for count in (1000, 4000)
    )
    assert many < 4.4 * few


def test_a_stray_atom_does_not_crowd_the_bins_of_nearest(simulator, monkeypatch):
    call = {"positions": liquid(3000).positions, "cutoff": math.inf, "nearest": 4}
    even = instructions(simulator, monkeypatch, **call)
    call["positions"][-1] = 1e4
    assert instructions(simulator, monkeypatch, **call) < 2 * even


@pytest.mark.parametrize("method", STRATEGIES)
def test_a_batch_that_spans_many_bins_and_blocks(method):
    call = as_batch([liquid(900), liquid(0), liquid(70, seed=1), liquid(200, seed=2)])
    call |= {"queries": RANDOM.uniform(-5, 25, (700, 3)), "query_idx": RANDOM.integers(0, 3, 700)}
    call |= {"cutoff": SystemCutoffs(np.array([3.0, 1.0, 6.0, 2.0])), "sort": "distance"}
    for options in ({}, {"nearest": 5, "pbc": False}):
        found = on_gpu(**call | options, method=method)
        np.testing.assert_array_equal(table(found), table(vicinal.neighbor_list(**call | options)))


def test_queries_take_no_bits_of_a_code():
    """Twenty-one bits name the images of this chain, which leaves too few for 3,000 points."""
    call = {"positions": np.zeros((1, 3)), "cell": np.eye(3), "pbc": [True, False, False]}
    call |= {"cutoff": 6e5, "queries": RANDOM.random((3000, 3)), "targets": [7]}
    matrix = on_gpu(vicinal.neighbor_matrix, **call, width=0, check=False)
    assert matrix.required == 1_200_000


def test_system_cutoffs_take_the_lean_scans(simulator):
    on_gpu(**as_batch([liquid(9)] * 2), cutoff=SystemCutoffs(np.array([2.0, 3.0])))
    assert len(simulator.kernels) == 4 and simulator.kernels[-1] == "vicinal_scan_bins_write"


@pytest.mark.parametrize("name", [name for name in QUERY_CALLS if name != "pair_fn"])
def test_gradients_equal_finite_differences(name):
    energy, point = query_energy_function(name)
    expected = slopes_in_each(energy, point)
    inputs = [tensor(each, requires_grad=True) for each in point]
    assert_close(torch.autograd.grad(energy(*inputs), inputs), expected)
    with jax.enable_x64():
        assert_close(jax.jit(jax.grad(energy, (0, 1, 2)))(*point), expected)


def test_a_graph_follows_its_queries(capture):
    positions, cell, _ = liquid(40)
    call = {"cutoff": 3.0, "cell": cell, "batch_ptr": [0, 15, 40], "query_ptr": [0, 4, 9]}
    call |= {"sort": "distance", "capacity": 300, "check": False}
    atoms, queries = tensor(positions), tensor(positions[:9] + 0.5)
    vicinal.neighbor_list(atoms, queries=queries, **call)
    pairs, replay = capture(lambda: vicinal.neighbor_list(atoms, queries=queries, **call))
    queries += 1.0
    replay()
    right = vicinal.neighbor_list(positions, queries=positions[:9] + 0.5 + 1.0, **call)
    np.testing.assert_array_equal(table(pairs), table(right))


def test_a_plan_counts_the_pairs_and_sees_only_the_atoms():
    call = as_batch([liquid(20), liquid(200)]) | {"cutoff": 3.0, "query_ptr": [0, 300, 310]}
    call["queries"] = RANDOM.random((310, 3))
    plan = on_gpu(vicinal.plan, **call)
    assert plan.expected_pairs == vicinal.neighbor_list(**call).num_pairs
    assert plan.methods == ("naive_tile", "cell_list_atom_centric")
