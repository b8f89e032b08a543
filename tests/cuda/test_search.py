"""Every strategy against the oracle."""

import numpy as np
import pytest
from gpus import STRATEGIES, on_gpu
from hypothesis import given
from hypothesis import strategies as st
from scenes import check_any_combination
from strategies import structures
from support import CASES, as_batch, assert_same_pairs, case_structure, liquid, on_host, table

import vicinal

each_strategy = pytest.mark.parametrize("method", STRATEGIES)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", CASES)
def test_hard_cases(name, dtype):
    structure, cutoff = case_structure(name, dtype), CASES[name]["cutoff"]
    expected = structure.reference(cutoff)
    for method in STRATEGIES:
        pairs = on_gpu(**structure._asdict(), cutoff=cutoff, method=method, vectors=True)
        assert_same_pairs(pairs, expected)
        vectors = structure.vectors(table(pairs)).astype(dtype)
        np.testing.assert_array_equal(on_host(pairs).vectors, vectors)


@given(st.data(), st.sets(st.sampled_from(["cell", "pbc", "cutoff", "segments", "targets"])))
def test_any_combination(data, left_on_the_host):
    def call(function, **arguments):
        return on_gpu(function, left_on_the_host, **arguments)

    check_any_combination(data.draw, call)
