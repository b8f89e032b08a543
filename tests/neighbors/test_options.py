"""Method × layout × options × dtype × batch, against the oracle filtered in plain NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.scenes import check_any_combination
from tests.helpers.strategies import structures
from tests.helpers.support import METHODS, as_batch, first_half, liquid, table
from vicinal._neighbors.cpu import small

pytestmark = [
    pytest.mark.also_on_gpu("searches"),
    pytest.mark.bounds_build,
    pytest.mark.generic_build,
]


@pytest.mark.host_only("tests/cuda/neighbors has its own version")
@given(st.data())
@pytest.mark.quick
def test_any_combination(use_threads, data):
    use_threads(data.draw(st.integers(1, 3)))
    check_any_combination(data.draw, lambda function, **arguments: function(**arguments))


@pytest.mark.host_only("tests the CPU's fast path")
@given(st.data(), st.booleans(), st.booleans(), st.booleans())
@pytest.mark.quick
def test_small_calls_equal_the_general_path(data, half, vectors, distances):
    dtype = data.draw(st.sampled_from([np.float64, np.float32]))
    parts = data.draw(st.lists(structures(dtype=dtype), min_size=1, max_size=3))
    arguments = as_batch(parts) | {
        "cutoff": 3.0,
        "half": half,
        "vectors": vectors,
        "distances": distances,
    }
    method, pairs = vicinal.plan(**arguments), vicinal.neighbor_list(**arguments).required
    spoiled = vicinal.neighbor_list(**arguments | {"cutoff": 4.0}, capacity=pairs + 5, check=False)
    for size in ({}, {"capacity": pairs + 5}, {"out": spoiled}):
        short = vicinal.neighbor_list(**arguments, **size)
        size = {"capacity": pairs + 5} if size else {}
        general = vicinal.neighbor_list(**arguments, **size, method=method)
        for field in (
            "i",
            "j",
            "shifts",
            "ptr",
            "counts",
            "vectors",
            "distances",
            "ok",
            "required",
        ):
            np.testing.assert_array_equal(
                getattr(short, field), getattr(general, field), strict=True
            )


@pytest.mark.host_only("tests the CPU's fast path")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("pbc", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"half": True, "vectors": True, "distances": True},
        {"capacity": 2000, "check": False},
        {"batch_ptr": [0, 12, 30]},
        {"batch_ptr": range(31)},
    ],
)
@pytest.mark.quick
def test_small_calls_take_the_fast_path(monkeypatch, options, pbc, dtype):
    returned, fast_path = [], small.neighbors

    def spy(*arguments):
        returned.append(fast_path(*arguments))
        return returned[-1]

    monkeypatch.setattr(small, "neighbors", spy)
    positions, cell, _ = liquid(30)
    pairs = vicinal.neighbor_list(positions.astype(dtype), 3.0, cell, pbc, **options)
    assert len(returned) == 1 and returned[0] is pairs


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("periodic", [True, False])
def test_nearest_in_rounds_equals_the_head_of_each_full_row(method, periodic):
    """Dense and dilute parts, so that rows settle in different rounds."""
    positions, cell, _ = liquid(1500, density=0.02)
    positions[:900] *= 0.25
    full = vicinal.neighbor_list(positions, 20.0, cell, periodic, sort=True, distances=True)
    order = np.lexsort([full.distances, full.i])
    closest = np.sort(order[np.arange(full.num_pairs) - full.ptr[full.i] < 7])
    assert full.counts.min() >= 7
    for cutoff in (20.0, 1e4, 1e300, np.inf):
        pairs = vicinal.neighbor_list(positions, cutoff, cell, periodic, nearest=7, method=method)
        np.testing.assert_array_equal(table(pairs), table(full)[closest])
    chunks = vicinal.iter_neighbor_list(
        positions, 1e4, cell, periodic, nearest=7, max_pairs=999, method=method
    )
    np.testing.assert_array_equal(np.concatenate([table(c) for c in chunks]), table(full)[closest])


def test_nearest_with_too_few_atoms_or_all_at_one_point():
    assert vicinal.neighbor_list(np.eye(3), 1e300, nearest=5).counts.tolist() == [2, 2, 2]
    assert vicinal.neighbor_list(np.ones((300, 3)), 5.0, nearest=2).j[:6].tolist() == [
        1,
        2,
        0,
        2,
        0,
        1,
    ]


def test_nearest_with_no_cutoff():
    few = vicinal.neighbor_matrix(np.eye(3), np.inf, nearest=5, width=3, distances=True)
    np.testing.assert_array_equal(few.distances, [[2**0.5, 2**0.5, np.finfo(float).max]] * 3)
    wire = [[0.0, 0.0, 0.0]], (1.5, np.array(np.inf)), np.eye(3), [True, False, False]
    near, nearest = vicinal.neighbor_list(*wire, nearest=6, sort=True)
    assert near.num_pairs == 2 and nearest.shifts[:, 0].tolist() == [-3, -2, -1, 1, 2, 3]
    with pytest.raises(vicinal.InputError, match="positive and finite"):
        vicinal.neighbor_list(np.eye(3), np.inf)
    with pytest.raises(vicinal.InputError, match="Verlet list needs a finite cutoff"):
        vicinal.verlet_list(np.eye(3), np.inf, skin=1.0, nearest=1)


def test_chunks_keep_the_cell_that_they_were_given():
    positions = np.concatenate([liquid(300, density=10).positions, [[10, 10, 19], [10, 10, 0.5]]])
    cell = 20 * np.eye(3)
    expected = table(vicinal.neighbor_list(positions, 15.0, cell, nearest=2))
    chunks = vicinal.iter_neighbor_list(positions, 15.0, cell, nearest=2, max_pairs=50)
    cell *= 2
    np.testing.assert_array_equal(np.concatenate([table(chunk) for chunk in chunks]), expected)


@pytest.mark.host_only("nearest has a limit on a GPU; see docs/gpu.md")
def test_nearest_stops_at_the_cutoff_of_each_row():
    lonely = {"nearest": 5, "exclude": [[0, 0], [0, 1]]}
    pairs = vicinal.neighbor_list(np.eye(2, 3), np.inf, 3 * np.eye(3), **lonely)
    assert pairs.counts.tolist() == [0, 5]
    rule = vicinal.TypeCutoffs([1, 8], {(1, 1): 1e4})
    assert vicinal.neighbor_list(np.eye(2, 3), rule, 4 * np.eye(3), nearest=4).counts.tolist() == [
        4,
        0,
    ]


@pytest.mark.host_only("on a GPU, check=False needs a fixed size")
@pytest.mark.parametrize(("cutoff", "count"), [(vicinal.Radii([0, 0]), 0), (2.0, 1)])
def test_nearest_beside_a_hopeless_cell(cutoff, count):
    cells = [np.eye(3), 1e-160 * np.eye(3)]
    pairs = vicinal.neighbor_list(
        np.zeros((2, 3)), cutoff, cells, batch_ptr=[0, 1, 2], nearest=1, check=False
    )
    assert pairs.counts.tolist() == [count, 0] and not pairs.ok


@pytest.mark.slow_to_simulate("3,000 atoms, with a long cutoff")
@pytest.mark.parametrize("method", METHODS)
def test_a_few_large_cutoffs_among_small_ones(method):
    structure = liquid(3000)._asdict()
    types = np.arange(3000) % 500 == 0
    full = vicinal.neighbor_list(cutoff=15.0, **structure, sort=True, distances=True)
    wanted = full.distances < np.where(types[full.i] & types[full.j], 15.0, 2.0)
    rule = vicinal.TypeCutoffs(types.astype(int).astype(object), {(1, 1): 15.0}, default=2.0)
    pairs = vicinal.neighbor_list(cutoff=rule, **structure, sort=True, method=method)
    np.testing.assert_array_equal(table(pairs), table(full)[wanted])


def test_tie_tolerance_keeps_a_shell_whole():
    fcc = 1.805 * (1 - np.eye(3))
    counts = [
        vicinal.neighbor_list([[0.1, 0.2, 0.3]], 1e3, fcc, nearest=k, tie_tolerance=1e-6).num_pairs
        for k in (1, 12, 13, 19)
    ]
    assert counts == [12, 12, 18, 42]


def test_types_may_be_symbols():
    water = [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]
    bonds = vicinal.neighbor_list(
        water, vicinal.TypeCutoffs(["O", "H", "H"], {("H", "O"): 2.0}), half=True
    )
    assert bonds.edge_index.tolist() == [[0, 0], [1, 2]]


@pytest.mark.slow_to_simulate("5,000 atoms, with the naive method too")
@pytest.mark.parametrize("method", METHODS)
def test_options_on_thousands_of_atoms(method, use_threads):
    use_threads(2)
    structure = liquid(5000)._asdict()
    full = vicinal.neighbor_list(
        cutoff=5.0, **structure, method="cell_list", sort=True, distances=True
    )
    both = vicinal.neighbor_list(cutoff=(3.0, 5.0), **structure, method=method, sort=True)
    np.testing.assert_array_equal(table(both[0]), table(full)[full.distances < 3.0])
    np.testing.assert_array_equal(table(both[1]), table(full))

    halves = [
        table(
            vicinal.neighbor_list(
                cutoff=5.0, **structure, method=method, sort=True, half=True, targets=range(*ends)
            )
        )
        for ends in itertools.pairwise([0, 10, 700, 5000])
    ]
    np.testing.assert_array_equal(np.concatenate(halves), table(full)[first_half(table(full))])

    chunks = vicinal.iter_neighbor_list(cutoff=5.0, **structure, method=method, max_pairs=20_000)
    whole = vicinal.neighbor_list(cutoff=5.0, **structure, method=method)
    structure["positions"][:] = 0  # the iterator has its own copy
    np.testing.assert_array_equal(np.concatenate([table(chunk) for chunk in chunks]), table(whole))
