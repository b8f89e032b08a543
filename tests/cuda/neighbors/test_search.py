"""Every strategy against the oracle."""

import copy
import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.cuda.gpus import FRAMEWORKS, STRATEGIES, by_way_of_the_gpu, on_gpu, tensor
from tests.helpers.bad_input import BAD_INPUT, CELL, POSITIONS, STRUCTURE
from tests.helpers.scenes import check_any_combination
from tests.helpers.strategies import fewer, seeds, structures
from tests.helpers.support import (
    CASES,
    as_batch,
    assert_same_pairs,
    case_structure,
    in_order,
    liquid,
    on_host,
    table,
    tiled_case,
)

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


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["positions"]])
def test_hard_cases_tiled_over_many_blocks(name):
    structure, expected = tiled_case(name, np.float32, atoms=300)
    for method in STRATEGIES:
        pairs = on_gpu(**structure._asdict(), cutoff=CASES[name]["cutoff"], method=method)
        assert_same_pairs(pairs, expected)


@each_strategy
def test_a_batch_that_takes_several_passes_of_the_sorts_and_sums(method):
    random = np.random.default_rng(0)
    arguments = as_batch([liquid(n, n) for n in (2300, *random.integers(0, 5, 600))])
    labels = np.arange(601).repeat(np.diff(arguments.pop("batch_ptr")))
    order = random.permutation(len(labels))
    arguments |= {"positions": arguments["positions"][order], "batch_idx": labels[order]}
    arguments |= {"cutoff": 3.0, "sort": True, "targets": random.integers(0, len(order), 5000)}
    arguments["segments"] = vicinal.neighbor_list(**arguments).segment_counts + 1
    found, right = on_host(on_gpu(**arguments, method=method)), vicinal.neighbor_list(**arguments)
    for name in ("i", "j", "shifts", "ptr", "counts", "segment_counts", "required"):
        np.testing.assert_array_equal(getattr(found, name), getattr(right, name))


@given(st.data(), st.sets(st.sampled_from(["cell", "pbc", "cutoff", "segments", "targets"])))
def test_any_combination(data, left_on_the_host):
    check_any_combination(data.draw, lambda f, **given: on_gpu(f, left_on_the_host, **given))


@fewer(40)
@pytest.mark.parametrize("name", [name for name in FRAMEWORKS if name != "torch"])
@given(data=st.data())
def test_other_frameworks(name, data):
    with jax.enable_x64():
        check_any_combination(
            data.draw, lambda f, **given: on_gpu(f, (), FRAMEWORKS[name], **given)
        )


def _is_small_array(positions):
    # A million atoms at one point are counted before they are refused, which is slow to simulate.
    return type(positions) is np.ndarray and len(positions) < 99


# The GPU finds these faults by other means, and says so.
OTHER_WORDS = {
    "shifts must fit int32.* atom 4": "atom 4 .*shifts must fit int32",
    "pairs.* do not fit in memory": "lower nearest|exceed the limit",
}
ARRAY_INPUT = [
    (changes, OTHER_WORDS.get(message, message))
    for changes, message in BAD_INPUT
    if _is_small_array(changes.get("positions", POSITIONS)) and message not in ("complex", "masked")
]


def test_large_shifts_that_fit():
    positions, cell = np.array([[0, -0.05, 0], [0, 0.05, 0]]), [[1, 0, 0], [1.5e9, 1, 0], [0, 0, 9]]
    found = table(on_gpu(positions=positions, cutoff=0.95, cell=cell, half=True, sort=True))
    assert found.tolist() == [[0, 1, 0, 0, 0], [0, 1, 1_500_000_000, -1, 0]]


@pytest.mark.parametrize(("changes", "message"), ARRAY_INPUT, ids=[m[:30] for _, m in ARRAY_INPUT])
def test_bad_input_gets_the_hosts_error(changes, message):
    search = by_way_of_the_gpu(vicinal.neighbor_list, tensor, {})
    with pytest.raises(vicinal.InputError, match=message):
        search(**{"positions": POSITIONS, "cutoff": 3.0, "cell": CELL} | changes)
    assert_same_pairs(search(POSITIONS, 3.0, CELL), STRUCTURE.reference(3.0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cutoff": np.array(-1.0)}, "cutoff must be positive and finite, got -1"),
        ({"cutoff": (2.0, np.array(np.nan))}, r"cutoff\[1\] must be positive"),
        ({"nearest": 1, "tie_tolerance": np.array(-1.0)}, "tie_tolerance must be zero or positive"),
        ({"segments": np.array([-5])}, "system 0 has -5"),
        ({"cutoff": 1e3}, "pairs.* do not fit in memory"),
        ({"cutoff": vicinal.TypeCutoffs([1] * 12, {(1, 1): 1e5})}, "exceed the limit of"),
        ({"positions": POSITIONS[:1], "cell": 0.02 * np.eye(3)}, "images .* on a GPU"),
    ],
)
def test_more_bad_values_on_the_device(changes, message):
    with pytest.raises(vicinal.InputError, match=message):
        on_gpu(**{"positions": POSITIONS, "cutoff": 3.0, "cell": CELL} | changes)


@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (lambda p: {"j": p.j[:-1]}, {}, "out.j has shape"),
        (lambda p: {"shifts": p.shifts.long()}, {}, "dtype int64"),
        (lambda p: {"i": p.i.repeat(2)[::2]}, {}, "writable and contiguous"),
        (lambda p: {"segment_ptr": None}, {}, "no segment_ptr"),
        (lambda p: {"i": p.j}, {}, "share memory"),
        (lambda p: {}, {"vectors": True}, "no vectors"),
        (lambda p: {}, {"segments": [99]}, "segments must have shape"),
        (lambda p: {}, {"segments": [100, 98]}, "segments differs"),
        (lambda p: {}, {"rebuild": np.array([2, 0])}, "rebuild must hold booleans"),
        (lambda p: {}, {"rebuild": False, "batch_ptr": [0, 6, 12]}, "whose batch"),
        (lambda p: {}, {"rebuild": False, "batch_ptr": [0, 6, 9, 12]}, "segment_ptr has shape"),
        (lambda p: {}, {"rebuild": False, "targets": range(11, -1, -1)}, "whose targets"),
    ],
)
def test_unsuitable_out_is_refused_and_left_alone(damage, arguments, message):
    call = {"positions": POSITIONS, "cutoff": 3.0, "cell": CELL, "batch_ptr": [0, 5, 12]}
    pairs = on_gpu(**call, targets=np.arange(12), segments=99, distances=True)
    before = copy.deepcopy(vars(on_host(pairs)))
    with pytest.raises(vicinal.InputError, match=message):
        changes = {"cutoff": 2.0, "targets": range(12)} | arguments
        on_gpu(**call | changes, out=dataclasses.replace(pairs, **damage(pairs)))
    np.testing.assert_equal(vars(on_host(pairs)), before)


def test_strided_input():
    positions, cell = tensor(np.asfortranarray(POSITIONS.repeat(2, axis=0)))[::2], tensor(CELL.T).T
    assert_same_pairs(vicinal.neighbor_list(positions, 3.0, cell), STRUCTURE.reference(3.0))


@fewer(2)
@given(st.data(), seeds)
def test_unchecked_faults_leave_what_the_host_leaves(data, seed):
    """Over several rebuilds, with too few slots, unusable systems and damaged books."""
    random, parts = (
        np.random.default_rng(seed),
        data.draw(st.lists(structures(20), min_size=1, max_size=4)),
    )
    options = as_batch(parts) | {
        "cutoff": 3.0,
        "check": False,
        "distances": data.draw(st.booleans()),
    }
    positions, search = options.pop("positions"), vicinal.neighbor_list
    size = data.draw(st.sampled_from(["capacity", "segments", "width"]))
    if size == "width":
        search = vicinal.neighbor_matrix
    needed = search(positions, **options, **{"segments": 0} if size == "segments" else {}).required
    sizes = {
        size: (np.array(needed) * random.choice([0.5, 1, 3, 3], np.shape(needed)))
        .astype(int)
        .tolist()
    }
    right, found = (
        search(positions, **options, **sizes),
        on_gpu(search, positions=positions, **options, **sizes),
    )
    compared = {"ok", "required", "counts", "mask"}
    for _ in range(3):
        moved, flags = (
            positions + random.normal(0, 0.1, positions.shape),
            random.random(len(parts)) < 0.6,
        )
        if len(moved) and random.random() < 0.3:
            moved[random.integers(len(moved))] = np.nan
        if len(moved) and random.random() < 0.2:
            row = random.integers(len(moved))
            right.counts[row] += 1
            found.counts[row] += 1
            compared.discard("required")  # the host may have no other record of it
        search(moved, **options, out=right, rebuild=flags)
        on_gpu(search, positions=moved, **options, out=found, rebuild=flags)
        fetched = on_host(found)
        for name in compared:
            np.testing.assert_array_equal(getattr(fetched, name), getattr(right, name), name)
        if options["distances"]:
            np.testing.assert_array_equal(np.isnan(fetched.distances), np.isnan(right.distances))
        if np.all(right.ok):
            np.testing.assert_array_equal(in_order(table(fetched)), in_order(table(right)))
