"""Counts and histograms on the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.cuda.gpus import STRATEGIES, on_gpu, tensor
from tests.helpers.counting import check_any_count
from tests.helpers.strategies import fewer
from tests.helpers.support import as_batch, converted, liquid, to_numpy
from vicinal._arrays.framework import Framework

BATCH = as_batch([liquid(700), liquid(0), liquid(40, seed=1)]) | {"cutoff": 3.5}
TYPES = np.arange(740) % 3


@fewer(4)
@given(st.data())
def test_any_count(data):
    check_any_count(data.draw, on_gpu)


def assert_as_on_the_host(found, **call):
    right = vicinal.pair_histogram(**call)
    np.testing.assert_array_equal(to_numpy(found.counts), right.counts)
    np.testing.assert_allclose(to_numpy(found.rdf), right.rdf, 1e-12)
    assert found.ok and found.types == right.types


@pytest.mark.parametrize("method", STRATEGIES)
def test_a_batch_that_spans_many_blocks(method):
    counts = on_gpu(vicinal.count_neighbors, **BATCH, method=method)
    np.testing.assert_array_equal(to_numpy(counts), vicinal.count_neighbors(**BATCH))
    call = BATCH | {"types": 7 * TYPES}
    assert_as_on_the_host(on_gpu(vicinal.pair_histogram, **call, method=method), **call)


def test_jit():
    def histogram(positions):
        return vicinal.pair_histogram(**BATCH | {"positions": positions}, types=TYPES)

    with jax.enable_x64():
        assert_as_on_the_host(jax.jit(histogram)(BATCH["positions"]), **BATCH, types=TYPES)


def test_a_cuda_graph(capture):
    def both():
        found = vicinal.pair_histogram(**call, types=types, num_types=3, check=False)
        return found, vicinal.count_neighbors(**call, check=False)

    call, types = converted(BATCH, tensor), tensor(TYPES)
    both()
    (found, counts), replay = capture(both)
    moved = BATCH | {"positions": 0.9 * BATCH["positions"]}
    call["positions"].copy_(tensor(moved["positions"]))
    replay()
    assert_as_on_the_host(found, **moved, types=TYPES)
    call["positions"][720] = np.nan
    replay()
    assert not found.ok and np.isnan(to_numpy(found.rdf)).all()
    assert counts.tolist() == [*vicinal.count_neighbors(**moved)[:700], *[-1] * 40]


def test_bad_values_are_named(monkeypatch):
    call = {"positions": np.eye(3), "cutoff": 2.0, "types": np.array([0, 1, 2]), "num_types": 2}
    with pytest.raises(vicinal.InputError, match="but atom 2 has 2"):
        on_gpu(vicinal.pair_histogram, **call)
    assert not on_gpu(vicinal.pair_histogram, **call, check=False).ok
    call |= {"num_types": 3, "queries": np.eye(3), "query_types": np.array([0, -1, 0])}
    with pytest.raises(vicinal.InputError, match="but query 1 has -1"):
        on_gpu(vicinal.pair_histogram, **call)
    with pytest.raises(vicinal.InputError, match="atom 0"):
        on_gpu(vicinal.count_neighbors, positions=np.full((2, 3), np.inf), cutoff=1.0)
    monkeypatch.setattr(Framework, "largest_count", lambda _: 5)
    with pytest.raises(vicinal.InputError, match="jax_enable_x64"):
        vicinal.pair_histogram(jnp.eye(3), 2.0)
