"""Every method against the oracle on inputs of the kinds that break neighbor lists."""

import functools

import numpy as np
import pytest

import vicinal
from tests.helpers.support import (
    CASES,
    METHODS,
    as_batch,
    assert_same_pairs,
    case_structure,
    first_half,
    joined,
    table,
    tiled_case,
)

pytestmark = [
    pytest.mark.also_on_gpu("searches"),
    pytest.mark.bounds_build,
    pytest.mark.generic_build,
]

each_case = pytest.mark.parametrize("name", CASES)
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])


@functools.cache
def reference(name, dtype):
    return case_structure(name, dtype).reference(CASES[name]["cutoff"])


def check_every_way(structure, cutoff, expected, use_threads):
    nothing = structure._replace(positions=structure.positions[:0])
    batch = [nothing, structure, nothing, structure]
    expected_twice = joined([expected[:0], expected] * 2, batch)
    for method in METHODS:
        found = []
        for threads in (1, 2):
            use_threads(threads)
            found.append(vicinal.neighbor_list(cutoff=cutoff, **structure._asdict(), method=method))
            pairs = vicinal.neighbor_list(
                cutoff=cutoff, **as_batch(batch), method=method, sort=True
            )
            np.testing.assert_array_equal(table(pairs), expected_twice)
        assert_same_pairs(found[0], expected)
        np.testing.assert_array_equal(table(found[0]), table(found[1]))
        half = vicinal.neighbor_list(cutoff=cutoff, **structure._asdict(), method=method, half=True)
        assert_same_pairs(half, expected[first_half(expected)])


@each_case
@pytest.mark.quick
def test_recorded_counts_and_distances(name):
    case = CASES[name]
    pairs = vicinal.neighbor_list(
        case["positions"], case["cutoff"], case["cell"], case["pbc"], distances=True
    )
    assert pairs.num_pairs == case["pairs"]
    assert pairs.distances.sum() == pytest.approx(case["sum_distances"], rel=1e-9)


@each_case
@each_dtype
@pytest.mark.quick
def test_equals_oracle(name, dtype, use_threads):
    check_every_way(
        case_structure(name, dtype), CASES[name]["cutoff"], reference(name, dtype), use_threads
    )


tileable = pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["positions"]])


@pytest.mark.host_only("tests a helper, and makes no search")
@tileable
@pytest.mark.slow
def test_tiled_reference_is_the_oracles(name):
    structure, expected = tiled_case(name, np.float32, atoms=len(CASES[name]["positions"]) + 1)
    np.testing.assert_array_equal(expected, structure.reference(CASES[name]["cutoff"]))


@pytest.mark.slow_to_simulate("2,000 atoms or more, with the naive method too")
@tileable
@each_dtype
@pytest.mark.slow
def test_tiled_to_thousands_of_atoms(name, dtype, use_threads):
    structure, expected = tiled_case(name, dtype, atoms=2000)
    assert len(structure.positions) >= 2000
    check_every_way(structure, CASES[name]["cutoff"], expected, use_threads)


@each_dtype
@pytest.mark.parametrize("method", [*METHODS, "auto"])
@pytest.mark.quick
def test_all_cases_as_one_batch(method, dtype):
    structures = [case_structure(name, dtype) for name in CASES if name != "small-length-units"]
    expected = joined([structure.reference(3.1) for structure in structures], structures)
    assert_same_pairs(
        vicinal.neighbor_list(cutoff=3.1, **as_batch(structures), method=method), expected
    )
