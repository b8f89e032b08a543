"""The CPU's shortcuts must be taken, and must give what the long way gives."""

import numpy as np
import pytest

import vicinal
from tests.helpers.support import as_batch, lengths, liquid, run_python, table
from vicinal._neighbors.cpu import pieces, small
from vicinal._neighbors.cpu.phases import nearest_filter, selection
from vicinal._neighbors.cpu.search import CpuSearch
from vicinal._runtime.numba import simd


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [0, 40], ids=["wrapped", "unwrapped"])
@pytest.mark.bounds_build
def test_eight_pairs_at_once_have_the_bits_of_the_definition(dtype, spread):
    random = np.random.default_rng(0)
    cell = np.eye(3) * 9 - random.random((3, 3))
    positions = (
        (random.random((60, 3)) + random.integers(spread + 1, size=(60, 3))) @ cell
    ).astype(dtype)
    for cutoff in (2.5, 3.3, 11.0):  # rows of fewer than eight pairs, of about eight, and long ones
        pairs = vicinal.neighbor_list(positions, cutoff, cell, vectors=True, distances=True)
        a, b, c = (pairs.shifts[:, [k]] * cell[k] for k in range(3))
        vectors = (positions[pairs.j].astype(float) - positions[pairs.i]) + ((a + b) + c)
        assert pairs.vectors.tobytes() == vectors.astype(dtype).tobytes()
        assert pairs.distances.tobytes() == lengths(vectors).astype(dtype).tobytes()


def shells(random, size, noise):
    """A lattice whose ties are broken by about so much."""
    points = np.indices((size,) * 3).reshape(3, -1).T + noise * random.normal(size=(size**3, 3))
    return {"positions": random.permutation(points), "cell": size * np.eye(3)}


@pytest.mark.parametrize("k", [1, 4, 6, 12, 64])
@pytest.mark.bounds_build
def test_the_filter_chooses_the_nearest_as_the_exact_lengths_do(k, monkeypatch):
    random = np.random.default_rng(k)
    scenes = [shells(random, 7, noise) for noise in (0, 1e-15, 1e-9, 1e-7, 1e-6, 1e-5, 0.1)]
    scenes.append({"positions": np.r_[np.zeros((300, 3)), 50 * random.random((300, 3))]})
    scenes += [shells(random, 7, 1e-6) | {"cell": 1e5 * np.eye(3)}]
    scenes += [
        {"positions": unit * shells(random, 5, 0.01)["positions"]} for unit in (1e-161, 1e150)
    ]
    for scene in scenes:
        found = vicinal.neighbor_list(**scene, cutoff=np.inf, nearest=k)
        with monkeypatch.context() as patch:
            patch.setattr(nearest_filter, "MAX_NEAREST", 0)
            right = vicinal.neighbor_list(**scene, cutoff=np.inf, nearest=k)
        np.testing.assert_array_equal(table(found), table(right))


def test_the_filter_is_used_only_where_nearest_is_the_only_rule(monkeypatch):
    used, release = [], CpuSearch.release
    monkeypatch.setattr(
        CpuSearch, "release", lambda s: used.append(s.job.select_kernel) or release(s)
    )
    for more, kernel in (
        ({}, nearest_filter.select_nearest),
        ({"exclude": [[0, 1]]}, selection.select_row),
    ):
        vicinal.neighbor_list(**liquid(50)._asdict(), cutoff=3.0, nearest=2, **more)
        assert used.pop() == kernel.address


@pytest.fixture
def tiny_systems(monkeypatch):
    """A batch that is searched in pieces, some of them empty, and the results of those searches."""
    sizes = [*np.random.default_rng(0).integers(0, 12, 40), *[0] * 9, 30, 2]
    parts = [liquid(max(size, 1), seed) for seed, size in enumerate(sizes)]
    parts = [
        each._replace(positions=each.positions[:size] - 3, pbc=each.pbc & (size % 3 > 0))
        for each, size in zip(parts, sizes, strict=True)
    ]
    results, search = [], pieces.neighbor_list
    monkeypatch.setattr(small, "_MAX_SYSTEMS", 0)
    monkeypatch.setattr(pieces, "_PIECE_SYSTEMS", 4)
    monkeypatch.setattr(pieces, "_FEWEST_SYSTEMS", 20)
    monkeypatch.setattr(pieces, "neighbor_list", lambda r: results.append(search(r)) or results[-1])
    return as_batch(parts) | {"cutoff": 2.5}, results


@pytest.mark.parametrize(
    "options", [{}, {"half": True, "distances": True}, {"vectors": True, "index_dtype": "int64"}]
)
@pytest.mark.bounds_build
def test_pieces_give_the_list_of_the_whole_batch(tiny_systems, options, monkeypatch, use_threads):
    use_threads(2)
    call, results = tiny_systems
    found = vicinal.neighbor_list(**call, **options)
    monkeypatch.setattr(pieces, "_FEWEST_SYSTEMS", 999)
    whole = vicinal.neighbor_list(**call, **options)
    assert results == [found, None] and whole.num_pairs > 100
    for name in ("i", "ptr", "counts", "segment_ptr"):
        np.testing.assert_array_equal(getattr(found, name), getattr(whole, name), name)
    orders = [np.lexsort(table(each).T) for each in (found, whole)]  # the methods may differ
    for name in ("j", "shifts", *{"vectors", "distances"} & options.keys()):
        np.testing.assert_array_equal(
            getattr(found, name)[orders[0]], getattr(whole, name)[orders[1]]
        )


def test_a_fault_in_a_later_piece_is_named_by_its_place_in_the_batch(tiny_systems):
    call, results = tiny_systems
    call["positions"][-1] = np.nan
    with pytest.raises(vicinal.InputError, match=f"atom {len(call['positions']) - 1} .*system 50"):
        vicinal.neighbor_list(**call)
    assert results == [None]


CHECKSUM = """
import zlib, numpy as np, vicinal
positions, cell = 20 * np.random.default_rng(0).random((900, 3)) - 1, 20 * np.eye(3)
for pairs in vicinal.neighbor_list(positions, (3.0, 5.0), cell, distances=True, method="cell_list"):
    arrays = pairs.i, pairs.j, pairs.shifts, pairs.distances
    print(zlib.crc32(b"".join(array.tobytes() for array in arrays)))
"""


@pytest.mark.slow
def test_the_code_for_avx2_gives_the_same_bytes_as_that_for_avx512():
    """Otherwise a machine with both would never run it."""
    if not simd.cpu_has("avx512vl"):
        pytest.skip("the other tests run the only code that this CPU has")
    narrow = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    assert run_python("-c", CHECKSUM, **narrow).stdout == run_python("-c", CHECKSUM).stdout != ""


@pytest.mark.parametrize("options", [{}, {"half": True, "distances": True, "index_dtype": "int64"}])
@pytest.mark.bounds_build
def test_a_small_matrix_of_a_fixed_width_skips_the_phases(options, monkeypatch):
    given = as_batch([liquid(20), liquid(0), liquid(9)]) | options | {"cutoff": 3.0}
    right = vicinal.neighbor_matrix(**given, method="naive", fill_value=-1)
    with pytest.raises(vicinal.CapacityError):
        vicinal.neighbor_matrix(**given, width=right.required - 1)
    monkeypatch.setattr(CpuSearch, "survey", None)
    found = vicinal.neighbor_matrix(**given, width=right.required, fill_value=-1)
    for name in ("indices", "shifts", "counts", "distances", "fill_value", "ok"):
        np.testing.assert_array_equal(getattr(found, name), getattr(right, name))


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.bounds_build
def test_a_small_cell_list_skips_the_phases(half, monkeypatch):
    given = as_batch([liquid(500), liquid(7)]) | {"cutoff": 2.0, "half": half, "vectors": True}
    plan = vicinal.plan(**given)
    assert list(plan.methods) == ["cell_list", "naive"]
    right = vicinal.neighbor_list(**given, method=plan)
    monkeypatch.setattr(CpuSearch, "survey", None)
    found = vicinal.neighbor_list(**given)
    np.testing.assert_array_equal(table(found), table(right))
    np.testing.assert_array_equal(found.vectors, right.vectors)
