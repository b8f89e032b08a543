"""Every method against the oracle on inputs of the kinds that break neighbor lists."""

import functools

import numpy as np
import pytest
from support import (
    CASES,
    METHODS,
    Structure,
    as_batch,
    assert_same_pairs,
    case_structure,
    first_half,
    in_order,
    joined,
    lengths,
    table,
)

import vicinal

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
def test_recorded_counts_and_distances(name):
    case = CASES[name]
    pairs = vicinal.neighbor_list(
        case["positions"], case["cutoff"], case["cell"], case["pbc"], distances=True
    )
    assert pairs.num_pairs == case["pairs"]
    assert pairs.distances.sum() == pytest.approx(case["sum_distances"], rel=1e-9)


@each_case
@each_dtype
def test_equals_oracle(name, dtype, use_threads):
    check_every_way(
        case_structure(name, dtype), CASES[name]["cutoff"], reference(name, dtype), use_threads
    )


def tiled(name, dtype, atoms):
    """A case repeated to about so many atoms, and its pairs.

    Brute force would take minutes here. So the oracle's pairs of one tile, at a cutoff wider by
    the rounding of the move, are repeated and then put to the defining test.
    """
    (positions, cell, pbc), cutoff = case_structure(name), CASES[name]["cutoff"]
    count = len(positions)
    axes = pbc if pbc.any() else ~pbc
    repeats = np.where(axes, int(np.ceil((atoms / count) ** (1 / axes.sum()))), 1)
    steps = (
        cell * pbc[:, None] if pbc.any() else np.diag(1.1 * np.ptp(positions, axis=0) + 2 * cutoff)
    )
    tiles = np.array(list(np.ndindex(*repeats)))
    moved = ((tiles @ steps)[:, None] + positions).reshape(-1, 3)
    structure = Structure(moved.astype(dtype), cell * repeats[:, None], pbc)

    margin = 1e-6 * cutoff + 8 * np.abs(structure.positions - moved).max()
    wide = case_structure(name).reference(cutoff + margin)
    shifts, reached = np.divmod(tiles[:, None] + wide[:, 2:], repeats)
    i = count * np.arange(len(tiles))[:, None] + wide[:, 0]
    j = count * np.ravel_multi_index(np.moveaxis(reached, 2, 0), repeats) + wide[:, 1]
    pairs = np.column_stack([i.ravel(), j.ravel(), shifts.reshape(-1, 3)])
    return structure, in_order(pairs[lengths(structure.vectors(pairs)) < cutoff])


tileable = pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["positions"]])


@tileable
def test_tiled_reference_is_the_oracles(name):
    structure, expected = tiled(name, np.float32, atoms=len(CASES[name]["positions"]) + 1)
    np.testing.assert_array_equal(expected, structure.reference(CASES[name]["cutoff"]))


@tileable
@each_dtype
def test_tiled_to_thousands_of_atoms(name, dtype, use_threads):
    structure, expected = tiled(name, dtype, atoms=2000)
    assert len(structure.positions) >= 2000
    check_every_way(structure, CASES[name]["cutoff"], expected, use_threads)


@each_dtype
@pytest.mark.parametrize("method", [*METHODS, "auto"])
def test_all_cases_as_one_batch(method, dtype):
    structures = [case_structure(name, dtype) for name in CASES if name != "small-length-units"]
    expected = joined([structure.reference(3.1) for structure in structures], structures)
    assert_same_pairs(
        vicinal.neighbor_list(cutoff=3.1, **as_batch(structures), method=method), expected
    )
