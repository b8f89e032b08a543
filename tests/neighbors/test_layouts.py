"""Results as objects, fixed sizes, and the reuse of buffers."""

import dataclasses
import pickle

import numpy as np
import pytest

import vicinal
from tests.helpers.support import METHODS, ROOT, as_batch, liquid, row_slots, table

pytestmark = [
    pytest.mark.also_on_gpu("searches"),
    pytest.mark.bounds_build,
    pytest.mark.generic_build,
    pytest.mark.quick,
]

PARTS = [liquid(20), liquid(0), liquid(30, seed=1), liquid(25, seed=2), liquid(0)]
BATCH = as_batch(PARTS) | {"cutoff": 3.5, "sort": True}
MOVED = BATCH | {"positions": BATCH["positions"][::-1] * 0.9}
GUARD, GUARD_SLOTS = 12345, 64
FIXED = [
    (vicinal.neighbor_list, "capacity", 4000),
    (vicinal.neighbor_list, "segments", [1000, 0, 1500, 1200, 7]),
    (vicinal.neighbor_matrix, "width", 70),
]
each_layout = pytest.mark.parametrize(("search", "name", "size"), FIXED, ids=[f[1] for f in FIXED])


def arrays_of(result):
    computed = ("_",) if np.ndim(result.required) else ("_", "segment_")
    fields = vars(result).items()
    return {n: a for n, a in fields if not n.startswith(computed) and isinstance(a, np.ndarray)}


def guarded(result):
    """The result with its arrays inside larger ones, and a check that their margins are intact."""
    outer, inner = {}, {}
    for name, array in arrays_of(result).items():
        outer[name] = np.pad(array.ravel(), GUARD_SLOTS, constant_values=GUARD)
        inner[name] = outer[name][GUARD_SLOTS:-GUARD_SLOTS].reshape(array.shape)

    def margins_intact():
        return all(
            (a[:GUARD_SLOTS] == GUARD).all() and (a[-GUARD_SLOTS:] == GUARD).all()
            for a in outer.values()
        )

    return dataclasses.replace(result, **inner), margins_intact


def test_fields_of_a_plain_list():
    pairs = vicinal.neighbor_list(**BATCH)
    dtypes = {name: str(array.dtype) for name, array in arrays_of(pairs).items()}
    assert dtypes == {
        "i": "int32",
        "j": "int32",
        "shifts": "int32",
        "counts": "int32",
        "ptr": "int64",
    }
    assert pairs.edge_index.dtype == np.int64
    np.testing.assert_array_equal(pairs.edge_index, [pairs.i, pairs.j])
    assert pairs.ok and pairs.mask.all() and pairs.required == pairs.num_pairs == pairs.ptr[-1]
    assert pairs.vectors is pairs.distances is None
    with pytest.raises(AttributeError):
        pairs.i = pairs.j


def test_systems_of_a_list_without_segments():
    pairs = vicinal.neighbor_list(**BATCH, capacity=4000)
    np.testing.assert_array_equal(pairs.segment_ptr, pairs.ptr[BATCH["batch_ptr"]])
    np.testing.assert_array_equal(pairs.segment_counts, np.diff(pairs.segment_ptr))
    interleaved = vicinal.neighbor_list(np.eye(5, 3), 2.0, batch_idx=[2, 0, 2, 0, 2])
    assert interleaved.segment_ptr is None and interleaved.segment_counts.tolist() == [2, 0, 6]


def test_default_fill_value_follows_the_atoms_of_a_reused_matrix():
    positions, options = PARTS[2].positions, {"cutoff": 3.0, "targets": [0, 1]}
    for fill_value, expected in ((None, 30), (-1, -1)):
        out = vicinal.neighbor_matrix(positions[:9], **options, width=40, fill_value=fill_value)
        assert vicinal.neighbor_matrix(positions, **options, out=out).indices[0, -1] == expected


def test_conversions_refuse_what_cannot_fit():
    with pytest.raises(vicinal.InputError, match="width of"):
        vicinal.neighbor_list(**BATCH).to_matrix(2**31 - 1)
    with pytest.raises(vicinal.InputError, match="capacity of"):
        vicinal.neighbor_matrix(**BATCH).to_pairs(2**62)


@each_layout
def test_pickled_result_can_be_rebuilt(search, name, size):
    result = search(**BATCH, **{name: size}, distances=True)
    twin = pickle.loads(pickle.dumps(result))
    for each in (result, twin):
        search(**MOVED, out=each, rebuild=[True, True, False, False, False])
    np.testing.assert_equal(arrays_of(twin), arrays_of(result))


def test_pickle_of_format_1_opens():
    stored = (ROOT / "tests/data/results-format-1.pickle").read_bytes()
    assert b"_neighbors" not in stored + pickle.dumps(vicinal.neighbor_matrix(**BATCH))
    pairs, matrix = pickle.loads(stored)
    assert table(pairs).tolist() == table(matrix).tolist() == [[0, 1, 0, 0, 0], [1, 0, 0, 0, 0]]
    vicinal.neighbor_list(np.eye(3), 2.0, batch_ptr=[0, 2, 3], out=pairs, rebuild=[False, True])
    assert pairs.segment_counts.tolist() == [2, 0] and pairs.ok.all()


def test_padding():
    pairs = vicinal.neighbor_list(**BATCH, capacity=4000, vectors=True, distances=True)
    matrix = vicinal.neighbor_matrix(**BATCH, vectors=True, distances=True)
    for result in (pairs, matrix, pairs.to_matrix(70), matrix.to_pairs(4000)):
        assert (~result.mask).any()
        assert (result.vectors[~result.mask] == [3.5, 0, 0]).all()
        assert (result.distances[~result.mask] == 3.5).all()
    assert not pairs.edge_index[:, ~pairs.mask].any()
    assert (matrix.indices[~matrix.mask] == 75).all() and matrix.mask[:, -1].any()
    assert (vicinal.neighbor_matrix(**BATCH, fill_value=-1).indices[~matrix.mask] == -1).all()
    for too_small in (lambda: pairs.to_matrix(3), lambda: matrix.to_pairs(3)):
        with pytest.raises(vicinal.CapacityError):
            too_small()


@each_layout
@pytest.mark.parametrize("cutoff", [3.5, (3.5, 2.0)])
def test_required_is_just_enough(search, name, size, cutoff):
    arguments = BATCH | {"cutoff": cutoff}
    with pytest.raises(vicinal.CapacityError, match=f"pass {name}=error.required") as caught:
        search(**arguments, **{name: 1})
    required = pickle.loads(pickle.dumps(caught.value)).required
    results = search(**arguments, **{name: required})
    first = results[0] if isinstance(cutoff, tuple) else results
    np.testing.assert_array_equal(table(first), table(vicinal.neighbor_list(**BATCH)))
    with pytest.raises(vicinal.CapacityError):
        search(**arguments, **{name: np.maximum(np.array(required) - 1, 0)})


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("search", "size"),
    [(vicinal.neighbor_list, {"capacity": n}) for n in (0, 5, 301)]
    + [(vicinal.neighbor_matrix, {"width": n}) for n in (0, 3, 9)],
)
def test_unchecked_overflow(search, size, method, use_threads):
    use_threads(2)
    options = {"check": False, "vectors": True, "distances": True, "method": method}
    out, margins_intact = guarded(search(**BATCH | {"cutoff": 0.01}, **size, **options))
    assert out.ok
    result, whole = search(**BATCH, out=out, **options), search(**BATCH)
    assert result is out and not result.ok and margins_intact()
    assert result.required == whole.required and result.mask.sum() == result.num_pairs
    assert np.isnan(result.vectors).all() and np.isnan(result.distances).all()
    assert {*map(tuple, table(result))} <= {*map(tuple, table(whole))}
    assert not (result.to_pairs() if "width" in size else result.to_matrix()).ok


def test_unchecked_faults_stay_in_their_segment():
    positions = BATCH["positions"].copy()
    positions[25] = np.nan
    options = {"distances": True, "check": False}
    pairs = vicinal.neighbor_list(
        **BATCH | {"positions": positions}, segments=[10, 0, 50, 1200, 0], **options
    )
    assert pairs.ok.tolist() == [False, True, False, True, True]
    whole = vicinal.neighbor_list(**BATCH)
    assert pairs.required[0] == whole.ptr[20]
    assert pairs.segment_counts.tolist() == [10, 0, 0, whole.num_pairs - whole.ptr[50], 0]
    assert np.isnan(pairs.to_matrix().distances).all()
    assert np.isnan(pairs.distances[:60]).all() and np.isfinite(pairs.distances[60:]).all()

    pairs = vicinal.neighbor_list(
        **BATCH, out=pairs, rebuild=[False, True, False, True, True], **options
    )
    assert pairs.ok.tolist() == [False, True, False, True, True]
    with pytest.raises(vicinal.CapacityError):
        vicinal.neighbor_list(**BATCH, out=pairs, rebuild=[False, True, False, True, True])


@pytest.mark.parametrize("value", [np.nan, 1e11, 1e30])
@pytest.mark.parametrize("nearest", [None, 4])
def test_unchecked_bad_positions_clear_ok_until_rebuilt(value, nearest):
    positions = BATCH["positions"].copy()
    positions[3] = value
    options = {"nearest": nearest, "distances": True}
    matrix = vicinal.neighbor_matrix(
        **BATCH | {"positions": positions}, width=70, check=False, **options
    )
    assert not matrix.ok and np.isnan(matrix.distances).all()
    with pytest.raises(vicinal.InputError, match="rebuild that system too"):
        vicinal.neighbor_matrix(
            **BATCH, out=matrix, rebuild=[True, False, False, False, False], **options
        )
    assert vicinal.neighbor_matrix(**BATCH, out=matrix, **options).ok
    assert np.isfinite(matrix.distances).all()


@each_layout
def test_out_is_written_in_place_or_not_at_all(search, name, size):
    out, margins_intact = guarded(search(**BATCH, **{name: size}, vectors=True))
    buffers, before = arrays_of(out), pickle.loads(pickle.dumps(arrays_of(out)))
    with pytest.raises(vicinal.CapacityError):
        search(**MOVED | {"cutoff": 9.0}, out=out)
    np.testing.assert_equal(arrays_of(out), before)
    search(**MOVED, out=out)
    np.testing.assert_equal(buffers, arrays_of(search(**MOVED, **{name: size}, vectors=True)))
    assert margins_intact()


def test_rebuild_neither_reads_nor_writes_a_kept_system():
    pairs = vicinal.neighbor_list(**BATCH, segments=FIXED[1][2])
    pairs.j[:1000] = GUARD
    positions = MOVED["positions"].copy()
    positions[:20] = np.nan
    for flags in ([False, True, True, False, False], [False] * 5, [False, False, True, True, True]):
        vicinal.neighbor_list(**MOVED | {"positions": positions}, out=pairs, rebuild=flags)
        assert (pairs.j[:1000] == GUARD).all() and pairs.ok.all()
        assert pairs.segment_counts[[1, 4]].tolist() == [0, 0]
    moved = vicinal.neighbor_list(**MOVED)
    np.testing.assert_array_equal(
        table(pairs)[pairs.counts[:20].sum() :], table(moved)[moved.ptr[20] :]
    )


def frozen(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.host_only(
    "copying out to the GPU would undo the damage; tests/cuda has its own version"
)
@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (lambda p: {"j": p.j[:-1]}, {}, "out.j has shape"),
        (lambda p: {"shifts": p.shifts.astype(np.int64)}, {}, "dtype int64"),
        (lambda p: {"counts": p.counts[1:]}, {}, "out.counts has shape"),
        (lambda p: {"segment_ptr": p.segment_ptr[1:]}, {}, "out.segment_ptr has shape"),
        (lambda p: {"i": frozen(p.i)}, {}, "writable and contiguous"),
        (lambda p: {"i": p.i.repeat(2)[::2]}, {}, "writable and contiguous"),
        (lambda p: {"segment_ptr": None}, {}, "no segment_ptr"),
        (lambda p: {"i": [[1], [1, 2]]}, {}, "out"),
        (lambda p: {"i": p.j}, {}, "share memory"),
        (lambda p: {}, {"vectors": True}, "no vectors"),
        (lambda p: {}, {"positions": BATCH["positions"].astype(np.float32)}, "dtype float32"),
        (lambda p: {}, {"capacity": 9}, "asks for 9"),
        (lambda p: {}, {"segments": [1500, 0, 1000, 1200, 7]}, "segments differs"),
        (lambda p: {}, {"rebuild": [True]}, "rebuild must have shape"),
        (lambda p: {}, {"rebuild": False, "batch_ptr": [0, 21, 21, 50, 75, 75]}, "whose batch"),
        (lambda p: {}, {"rebuild": False, "targets": range(74, -1, -1)}, "whose targets"),
        (lambda p: {}, {"cutoff": (1.0, 2.0)}, "tuple of results"),
    ],
)
@pytest.mark.parametrize("check", [True, False])
def test_unsuitable_out_is_refused(damage, arguments, message, check):
    pairs = vicinal.neighbor_list(**BATCH, segments=FIXED[1][2], distances=True)
    before = pickle.loads(pickle.dumps(arrays_of(pairs)))
    with pytest.raises(vicinal.InputError, match=message):
        vicinal.neighbor_list(
            **MOVED | arguments, out=dataclasses.replace(pairs, **damage(pairs)), check=check
        )
    np.testing.assert_equal(arrays_of(pairs), before)


@pytest.mark.parametrize(
    ("segment_ptr", "usable"),
    [
        ([0, 1000, 1000, 900, 3700, 3707], [1, 4]),  # reversed, so that two others overlap
        ([-50, 1000, 1000, 2500, 3700, 3707], [1, 2, 3, 4]),
        ([0, 1000, 1000, 2500, 3800, 3807], [0, 1, 2]),
        ([0, 1000, 1000, -(2**62), 2**62, 3707], [0, 1]),
        ([3707, 3700, 2500, 1000, 1000, 0], []),
        ([0, 10, 1000, 2500, 3700, 3707], [1, 2, 3, 4]),  # too small for its pairs
    ],
)
@pytest.mark.parametrize("rebuild", [None, [False, True, True, False, True]])
def test_malformed_segments(segment_ptr, usable, rebuild):
    out, margins_intact = guarded(
        vicinal.neighbor_list(**BATCH, segments=FIXED[1][2], distances=True)
    )
    out.segment_ptr[:] = segment_ptr
    before = pickle.loads(pickle.dumps(arrays_of(out)))
    with pytest.raises((vicinal.InputError, vicinal.CapacityError), match="segment"):
        vicinal.neighbor_list(**BATCH, out=out, rebuild=rebuild)
    np.testing.assert_equal(arrays_of(out), before)

    vicinal.neighbor_list(**BATCH, out=out, rebuild=rebuild, check=False)
    assert margins_intact() and np.flatnonzero(out.ok).tolist() == usable
    assert {*map(tuple, table(out))} <= {*map(tuple, table(vicinal.neighbor_list(**BATCH)))}
    np.testing.assert_array_equal(np.flatnonzero(out.mask), np.sort(row_slots(out)))
    in_a_valid_segment = np.zeros(3707, bool)
    for system in [*usable, 0] if segment_ptr[1] == 10 else usable:
        in_a_valid_segment[segment_ptr[system] : segment_ptr[system + 1]] = True
    for name in ("i", "j", "shifts", "distances"):
        np.testing.assert_array_equal(
            getattr(out, name)[~in_a_valid_segment], before[name][~in_a_valid_segment]
        )


@each_layout
@pytest.mark.parametrize("count", [-3, 10**6])
def test_kept_rows_with_impossible_counts(search, name, size, count):
    out, margins_intact = guarded(search(**BATCH, **{name: size}))
    out.counts[2] = count
    rebuild = [False, True, True, True, True]
    with pytest.raises(vicinal.InputError, match="system 0"):
        search(**BATCH, out=out, rebuild=rebuild)
    search(**BATCH, out=out, rebuild=rebuild, check=False)
    assert margins_intact() and not np.all(out.ok) and not out.counts[:20].any()
