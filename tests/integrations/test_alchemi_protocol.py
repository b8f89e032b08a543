"""The package's protocol, as the installed modules follow it: counts, flags and segments."""

import jax
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import vicinal
from tests.helpers.alchemi import (
    BATCH,
    CRYSTAL,
    CUTOFF,
    LABELS,
    MATRIX,
    ONE,
    POINTS,
    SEGMENTS,
    SLAB,
    UNTOUCHED,
    arrays,
    assert_pairs,
    both_installed,
    each_route,
    eager,
    fullgraph,
    in_batch,
    installed_jax,
    installed_torch,
    row_counts,
    segment_table,
    table,
    untouched,
)
from tests.helpers.oracle import reference_pairs
from tests.helpers.support import as_batch, joined, liquid, to_numpy
from vicinal.integrations.alchemi import torch as our_torch

EMPTY = liquid(0)
TILED = [liquid(40), EMPTY, liquid(25, seed=1), EMPTY]
OFFSETS = np.array([0, 300, 300, 500, 510])


def as_set(pairs):
    return set(map(tuple, pairs.tolist()))


@each_route
def test_a_full_matrix_shows_in_the_counts(ours, wrap):
    def search(given):
        return ours.neighbor_list(cutoff=CUTOFF, max_neighbors=3, **given)

    matrix, counts, shifts = map(to_numpy, wrap(search)(arrays(ours, BATCH)))
    np.testing.assert_array_equal(counts, row_counts(in_batch()))
    stored = table(matrix, counts.clip(max=3), shifts)
    assert len(as_set(stored)) == counts.clip(max=3).sum() < counts.sum()
    assert as_set(stored) < as_set(in_batch())


@pytest.mark.parametrize("wrap", [eager, jax.jit])
def test_a_full_fixed_list_shows_in_the_counts(wrap):
    def search(given):
        options = {"return_neighbor_list": True, "coo_capacity": 50}
        return installed_jax.neighbor_list(cutoff=CUTOFF, **given, **options)

    pairs, ptr, shifts, counts, is_valid = wrap(search)(arrays(installed_jax, BATCH))
    np.testing.assert_array_equal(counts, row_counts(in_batch()))
    assert is_valid and ptr[-1] == 50 and as_set(table(pairs, ptr, shifts)) < as_set(in_batch())


@both_installed
def test_a_list_raises_if_a_row_exceeds_max_neighbors(ours):
    given = arrays(ours, BATCH) | {"cutoff": CUTOFF, "return_neighbor_list": True}
    with pytest.raises(ours.NeighborOverflowError) as raised:
        ours.neighbor_list(**given, max_neighbors=3)
    assert raised.value.num_neighbors == row_counts(in_batch()).max()
    assert_pairs(ours.neighbor_list(**given, max_neighbors=raised.value.num_neighbors), in_batch())


def test_a_matrix_of_tiles_raises_in_pytorch_as_the_package_does():
    def search(positions, cell):
        return installed_torch.cluster_tile_neighbor_list(positions, CUTOFF, cell, 3)

    positions, cell, _ = arrays(installed_torch, ONE).values()
    with pytest.raises(installed_torch.NeighborOverflowError):
        search(positions, cell)
    with pytest.raises(RuntimeError, match="too narrow"):
        fullgraph(search)(positions, cell)


@each_route
def test_a_system_that_cannot_be_searched_is_never_silent(ours, wrap):
    def search(given):
        return ours.neighbor_list(cutoff=CUTOFF, max_neighbors=32, **given)

    given = arrays(
        ours, BATCH | {"positions": np.where(np.arange(30)[:, None] == 25, np.nan, POINTS)}
    )
    if wrap is eager:
        with pytest.raises(vicinal.InputError, match="atom 25"):
            search(given)
        return
    matrix, counts, _ = wrap(search)(given)
    np.testing.assert_array_equal(counts, np.where(LABELS, -1, row_counts(in_batch())))
    with pytest.raises(vicinal.InputError, match="could not be searched"):
        ours.get_neighbor_list_from_neighbor_matrix(matrix, counts, fill_value=30)


@each_route
@pytest.mark.parametrize("width", [32, 3000], ids=["copied", "lent"])
def test_an_unflagged_system_is_neither_read_nor_written(ours, wrap, width):
    def search(given):
        return ours.neighbor_list(
            cutoff=CUTOFF, method="cell_list" if is_torch else "naive", **given
        )

    is_torch, lost = ours is installed_torch, CRYSTAL._replace(positions=np.nan * POINTS[:20])
    buffers = untouched(30, width), untouched(30), untouched(30, width, 3)
    given = as_batch([lost, SLAB]) | dict(zip(MATRIX, buffers, strict=True))
    given = arrays(ours, given | {"batch_idx": LABELS, "rebuild_flags": np.array([False, True])})
    found = wrap(search)(given)
    assert all((to_numpy(array)[:20] == UNTOUCHED).all() for array in found)
    assert_pairs(
        [array[20:] for array in found], SLAB.reference(CUTOFF) + np.array([0, 20, 0, 0, 0])
    )
    for name, array in zip(MATRIX, found, strict=True):  # JAX leaves its inputs as they are
        np.testing.assert_array_equal(given[name], array if is_torch else UNTOUCHED)


@pytest.mark.parametrize("wrap", [eager, fullgraph])
@pytest.mark.parametrize("method", ["naive", "cell_list"])
def test_an_open_system_needs_no_buffer_for_shifts(wrap, method):
    def search(given):
        return installed_torch.neighbor_list(cutoff=CUTOFF, method=method, **given)

    given = {"positions": POINTS, "batch_idx": 0 * LABELS, "rebuild_flags": np.ones(1, bool)}
    given |= {"neighbor_matrix": untouched(16, 30).T, "num_neighbors": untouched(30)}
    given = arrays(installed_torch, given)
    assert not given["neighbor_matrix"].is_contiguous()
    for _ in range(2):
        assert_pairs(wrap(search)(given), reference_pairs(POINTS, CUTOFF))
        assert_pairs([given[name] for name in MATRIX[:2]], reference_pairs(POINTS, CUTOFF))
        given["rebuild_flags"].fill_(False)
        given["positions"].mul_(0.1)


def test_flags_keep_the_distances_of_the_other_systems():
    given = arrays(installed_torch, BATCH) | {"cutoff": CUTOFF, "return_distances": True}
    earlier = installed_torch.neighbor_list(**given, max_neighbors=32)
    given |= zip((*MATRIX, "neighbor_distances"), [a.clone() for a in earlier], strict=True)
    given |= {"positions": 0.9 * given["positions"], "rebuild_flags": torch.tensor([False, True])}
    distances = installed_torch.neighbor_list(**given)[3]
    assert torch.equal(distances[:20], earlier[3][:20])
    assert not torch.equal(distances[20:], earlier[3][20:])
    given["positions"].requires_grad_()
    with pytest.raises(vicinal.InputError, match="does not combine"):
        installed_torch.neighbor_list(**given)


def test_cpu_tensors_are_searched_as_numpys_arrays_unless_traced(monkeypatch):
    def search(positions):
        return installed_torch.neighbor_list(positions, CUTOFF, neighbor_matrix=buffer)

    def spy(positions, *rest, **options):
        seen.append(type(positions))
        return original(positions, *rest, **options)

    seen, original, buffer = [], vicinal.neighbor_matrix, torch.tensor(untouched(30, 16))
    monkeypatch.setattr(vicinal, "neighbor_matrix", spy)
    saved = (torch.ones(1, requires_grad=True) * buffer).sum()
    assert search(torch.tensor(POINTS, requires_grad=True))[0] is buffer
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()
    traced = make_fx(search)(torch.tensor(9 * POINTS))
    assert_pairs(traced(torch.tensor(POINTS)), reference_pairs(POINTS, CUTOFF))
    assert seen == [np.ndarray, torch.Tensor]


def test_a_cell_list_without_reach_is_empty():
    positions, cell, pbc = arrays(installed_torch, ONE).values()
    matrix, counts, _ = installed_torch.cell_list(positions, 0.0, cell, pbc)
    assert matrix.shape == (20, 0) and not counts.any()
    pairs, ptr, _ = installed_torch.cell_list(positions, -1, cell, pbc, return_neighbor_list=True)
    assert pairs.shape == (2, 0) and ptr.tolist() == [0] * 21


def tile_arguments(ours, parts, flags, offsets=OFFSETS, counts=(0, 0, 0, 0)):
    given = as_batch(parts)
    given = {
        "positions": given["positions"],
        "cell_batch": given["cell"],
        "batch_ptr": given["batch_ptr"],
    }
    given |= {"rebuild_flags": np.array(flags), "pair_offsets": np.array(offsets)}
    state = {"neighbor_list": untouched(2, 520), "neighbor_list_shifts": untouched(520, 3)}
    state["pair_counts"] = np.array(counts)
    prefix = "previous_" if ours is installed_jax else ""
    return arrays(ours, given | {prefix + name: array for name, array in state.items()})


def selective_tiles(ours):
    def search(given):
        state = {} if ours is installed_jax else {"return_state": True}
        return ours.batch_cluster_tile_neighbor_list(cutoff=2.2, format="coo", **given, **state)

    return search


def pairs_in(parts):
    return joined([part.reference(2.2) for part in parts], parts)


@each_route
def test_segments_are_rebuilt_by_system(ours, wrap):
    search, given = wrap(selective_tiles(ours)), tile_arguments(ours, TILED, [True] * 4)
    first = [to_numpy(array).copy() for array in search(given)]
    assert len(first) == 10
    np.testing.assert_array_equal(segment_table(*first[:4]), pairs_in(TILED))

    moved = TILED[2]._replace(positions=TILED[2].positions[::-1] * 0.95)
    lost = TILED[0]._replace(positions=np.nan * TILED[0].positions)
    later = tile_arguments(ours, [lost, EMPTY, moved, EMPTY], [False, True, True, False])
    if ours is installed_jax:
        earlier = {f"previous_{SEGMENTS[k]}": first[k] for k in (0, 2, 3)}
    else:
        earlier = {name: given[name] for name in SEGMENTS}
    second = search(later | (arrays(ours, earlier)))
    expected = pairs_in([TILED[0], EMPTY, moved, EMPTY])
    np.testing.assert_array_equal(segment_table(*second[:4]), expected)
    np.testing.assert_array_equal(second[0][:, :300], first[0][:, :300])
    assert (to_numpy(second[0])[:, 510:] == UNTOUCHED).all()
    if ours is installed_torch:
        assert [array.data_ptr() for array in second[:4]] == [given[n].data_ptr() for n in SEGMENTS]


def test_the_search_writes_into_the_callers_segments():
    """No operation of the call makes or copies an array as large as the list."""
    given, sizes = tile_arguments(installed_torch, TILED, [True, False, False, False]), []

    class Sizes(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, _types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            if torch.is_tensor(result) and not function.is_view:
                sizes.append(result.numel())
            return result

    with Sizes(), torch.device("cpu"):  # Under such a mode, the adapter uses PyTorch's operations.
        selective_tiles(installed_torch)(given)
    assert 0 < max(sizes) < 100 and given["pair_counts"][0] == len(TILED[0].reference(2.2))


BAD_OFFSETS = {
    "undersized": [0, 300, 300, 310, 510],
    "reversed": [0, 300, 500, 400, 510],
    "beyond the end": [0, 300, 300, 600, 600],
}


@both_installed
@pytest.mark.parametrize("fault", BAD_OFFSETS)
def test_a_bad_segment_is_refused_eagerly(ours, fault):
    given = tile_arguments(ours, TILED, [True] * 4, BAD_OFFSETS[fault])
    kind = ours.NeighborOverflowError if fault == "undersized" else vicinal.InputError
    with pytest.raises(kind, match="system 2") as raised:
        selective_tiles(ours)(given)
    if fault == "undersized":
        error = raised.value
        assert (error.max_neighbors, error.num_neighbors) == (10, len(TILED[2].reference(2.2)))
    assert all((given[name] == UNTOUCHED).all() for name in given if "neighbor_list" in name)


def test_a_kept_count_must_lie_within_its_segment():
    given = tile_arguments(installed_torch, TILED, [False] * 4, counts=[301, 0, 0, 0])
    with pytest.raises(vicinal.InputError, match="keeps 301 pairs for system 0"):
        selective_tiles(installed_torch)(given)
    assert not fullgraph(selective_tiles(installed_torch))(given)[2].any()


@pytest.mark.parametrize(
    ("ours", "wrap"),
    [(installed_torch, fullgraph), (installed_jax, jax.jit)],
    ids=["torch.compile", "jax.jit"],
)
def test_compiled_code_stays_within_a_bad_segment(ours, wrap):
    search = wrap(selective_tiles(ours))
    for fault, offsets in BAD_OFFSETS.items():
        if fault == "undersized":
            continue
        found = search(tile_arguments(ours, TILED, [True, False, True, False], offsets))[:4]
        counts, kept = [len(TILED[0].reference(2.2)), 0, 0, 0], 300
        assert found[2].tolist() == counts, fault
        stored = segment_table(*found)
        assert len(as_set(stored)) == sum(counts) and as_set(stored) < as_set(pairs_in(TILED))
        assert (found[0][:, kept:] == UNTOUCHED).all() and (found[3][kept:] == UNTOUCHED).all()


def test_a_small_segment_never_looks_full_under_torch_compile():
    given = tile_arguments(installed_torch, TILED, [True] * 4, BAD_OFFSETS["undersized"])
    with pytest.raises(RuntimeError, match="a segment of pairs is too small"):
        fullgraph(selective_tiles(installed_torch))(given)


def test_a_small_segment_shows_in_the_counts_under_jit_until_it_is_rebuilt():
    search, offsets = jax.jit(selective_tiles(installed_jax)), BAD_OFFSETS["undersized"]
    found = search(tile_arguments(installed_jax, TILED, [True, False, True, False], offsets))
    required = [len(TILED[0].reference(2.2)), 0, len(TILED[2].reference(2.2)), 0]
    assert found[2].tolist() == required and required[2] > 10
    assert (found[0][:, 310:] == UNTOUCHED).all() and (found[3][310:] == UNTOUCHED).all()
    kept = search(tile_arguments(installed_jax, TILED, [False] * 4, offsets, required))
    assert kept[2].tolist() == required


def test_the_released_module_raises_for_a_small_segment_in_compiled_code_too():
    given = tile_arguments(installed_torch, TILED, [True] * 4, BAD_OFFSETS["undersized"])
    with pytest.raises(vicinal.CapacityError):
        fullgraph(selective_tiles(our_torch))(given)


@pytest.mark.parametrize("batched", [False, True])
def test_a_first_selective_call_makes_its_own_state(batched):
    parts = TILED if batched else TILED[:1]
    given = arrays(installed_torch, as_batch(parts) if batched else parts[0]._asdict())
    given |= {"method": "cluster_tile", "return_neighbor_list": True, "return_state": True}
    given |= {"cutoff": 2.2, "max_neighbors": 9, "rebuild_flags": torch.ones(len(parts)).bool()}
    found = installed_torch.neighbor_list(**given)
    assert len(found) == (10 if batched else 7) and found[1][1] == 360
    np.testing.assert_array_equal(segment_table(*found[:4]), pairs_in(parts))
    given["rebuild_flags"][0] = False
    with pytest.raises(vicinal.InputError, match="pass its neighbor_list"):
        installed_torch.neighbor_list(**given)


def test_jax_returns_the_state_of_tiles_after_previous_matrices():
    positions, cell, _ = arrays(installed_jax, ONE).values()
    first = installed_jax.cluster_tile_neighbor_list(positions, 1.5, cell, 32, cutoff2=CUTOFF)
    names = [f"previous_{name}{suffix}" for suffix in ("", "2") for name in MATRIX]
    previous = dict(zip(names, first, strict=True)) | {"rebuild_flags": jax.numpy.zeros(1, bool)}
    second = installed_jax.cluster_tile_neighbor_list(
        0 * positions, 1.5, cell, cutoff2=CUTOFF, **previous
    )
    assert len(second) == 9
    assert_pairs(second[:3], CRYSTAL.reference(1.5))
    assert_pairs(second[3:6], CRYSTAL.reference(CUTOFF))
