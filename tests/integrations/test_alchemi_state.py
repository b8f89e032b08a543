"""`prepare_neighbor_list`, and searches with its state."""

import jax
import numpy as np
import pytest
import torch

import vicinal
from tests.helpers.alchemi import (
    BATCH,
    CRYSTAL,
    CUTOFF,
    ONE,
    POINTS,
    SLAB,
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
)
from tests.helpers.oracle import reference_pairs
from tests.helpers.support import as_batch, joined

MOVED = SLAB._replace(positions=0.8 * SLAB.positions)
LATER = as_batch([CRYSTAL._replace(positions=np.nan * CRYSTAL.positions), MOVED])["positions"]


def prepared(ours, system=BATCH, **options):
    return ours.prepare_neighbor_list(cutoff=CUTOFF, **arrays(ours, system | options))


def step(ours, wrap=eager):
    """A search that returns the result and the state in both frameworks."""
    search = wrap(lambda state, given: ours.neighbor_list(state=state, **given))

    def run(state, **given):
        found = search(state, arrays(ours, given))
        return found if ours is installed_jax else (found, state)

    return run


@each_route
@pytest.mark.parametrize("layout", ["matrix", "list", "segments"])
def test_a_selective_state_keeps_the_unflagged_systems(ours, wrap, layout):
    options = {"selective": True, "max_neighbors": 32, "return_neighbor_list": layout != "matrix"}
    if layout == "list" and ours is installed_jax:
        options["coo_capacity"] = 600
    state = prepared(ours, method="cluster_tile" if layout == "segments" else None, **options)
    assert not state.initialized.any() and state.num_systems == 2 and state.is_batched
    run = step(ours, wrap)
    _, state = run(state, positions=POINTS, rebuild_flags=np.array([True, True]))
    found, state = run(state, positions=LATER, rebuild_flags=np.array([False, True]))

    expected = joined([CRYSTAL.reference(CUTOFF), MOVED.reference(CUTOFF)], [CRYSTAL, SLAB])
    if layout == "segments":
        np.testing.assert_array_equal(segment_table(*found[:4]), expected)
    else:
        assert_pairs(found[:3], expected)
    shown, absent = state.neighbor_matrix, state.neighbor_list
    shown, absent = (shown, absent) if layout == "matrix" else (absent, shown)
    np.testing.assert_array_equal(shown, found[0])
    assert absent is None and state.initialized.all()
    assert state.coo_layout == {"matrix": None, "list": "compact", "segments": "segmented"}[layout]


@both_installed
def test_a_state_has_two_cutoffs_and_takes_a_new_cell(ours):
    state = prepared(ours, ONE, cutoff2=2.5, method="naive", atomic_density=1.5)
    larger = CRYSTAL._replace(cell=1.1 * CRYSTAL.cell)
    found, state = step(ours)(state, positions=larger.positions, cell=larger.cell[None])
    assert_pairs(found[:3], larger.reference(CUTOFF))
    assert_pairs(found[3:], larger.reference(2.5))
    assert (state.method, state.cutoff2) == ("naive_dual_cutoff", 2.5)
    assert state.neighbor_matrix1.shape == (20, 64) and state.neighbor_matrix2.shape == (20, 112)
    with pytest.raises(AttributeError):
        state.cutoff = 1.0


def test_pytorch_reuses_the_buffers_and_has_gradients():
    state = prepared(installed_torch, {"positions": POINTS}, return_distances=True)
    buffer, positions = state.neighbor_matrix, torch.tensor(POINTS, requires_grad=True)
    matrix, counts, distances = installed_torch.neighbor_list(positions, state=state)
    assert matrix is buffer and state.neighbor_distances is distances
    assert_pairs((matrix, counts), reference_pairs(POINTS, CUTOFF))
    direct = vicinal.neighbor_list(positions, CUTOFF, distances=True).distances
    slopes = [torch.autograd.grad(each.sum(), positions) for each in (distances, direct)]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize(("wrap", "error"), [(eager, ValueError), (fullgraph, RuntimeError)])
def test_pytorch_refuses_to_keep_a_system_that_was_never_searched(wrap, error):
    state = prepared(installed_torch, selective=True)
    with pytest.raises(error, match="uninitialized"):
        step(installed_torch, wrap)(state, positions=POINTS, rebuild_flags=np.array([True, False]))


@pytest.mark.parametrize(
    ("options", "required"),
    [
        ({"max_neighbors": 3}, row_counts(in_batch()).max()),
        ({"return_neighbor_list": True, "coo_capacity": 9}, len(in_batch())),
    ],
)
def test_jax_remembers_an_overflow_through_a_scan(options, required):
    def advance(state, positions):
        return installed_jax.neighbor_list(positions, state=state)[1], None

    lone = np.arange(30, dtype="f4")[:, None] * [0, 1e3, 0]
    state = prepared(installed_jax, **options)
    state, _ = jax.lax.scan(advance, state, np.stack([POINTS, POINTS + lone], dtype="f4"))
    assert not state.valid[0]
    with pytest.raises(installed_jax.NeighborOverflowError, match="systems") as raised:
        installed_jax.check_neighbor_list_state(state)
    assert (raised.value.num_neighbors, raised.value.system_index) == (required, 0)


@pytest.mark.parametrize("tiled", [False, True])
def test_jax_remembers_other_failures(tiled):
    options = {"method": "cluster_tile", "return_neighbor_list": True} if tiled else {}
    state, run = prepared(installed_jax, selective=True, **options), step(installed_jax)
    for flags, message in (([False, True], "uninitialized system 0"), ([True, True], "validate")):
        _, failed = run(state, positions=LATER, rebuild_flags=np.array(flags))
        assert failed.valid.tolist() == [False, True] and state.valid.all()
        with pytest.raises(RuntimeError, match=message):
            installed_jax.check_neighbor_list_state(failed)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"positions": POINTS[:9]}, "prepared for"),
        ({"positions": POINTS.astype(float)}, "prepared for"),
        ({"cell": CRYSTAL.cell}, "cell must have the shape"),
        ({"rebuild_flags": np.ones(2, bool)}, "selective=True"),
        ({"num_neighbors": np.zeros(30, int)}, "owns its buffers"),
    ],
)
def test_a_call_must_suit_its_state(given, message):
    with pytest.raises(vicinal.InputError, match=message):
        step(installed_torch)(prepared(installed_torch), **{"positions": POINTS} | given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_neighbors": 0}, "must be positive"),
        ({"span_margin": -1.0}, "span_margin"),
        ({"format": "coo"}, "contradicts"),
        ({"format": "tile", "method": "cluster_tile"}, "'matrix' and 'coo'"),
        ({"pair_fn": print}, "@vicinal.pair_function"),
        ({"return_neighbor_list": True}, "needs coo_capacity"),
    ],
)
def test_unusable_settings_are_refused(options, message):
    with pytest.raises(vicinal.InputError, match=message):
        prepared(installed_jax, **options)


def test_a_state_comes_only_from_preparation():
    with pytest.raises(TypeError, match="prepare_neighbor_list"):
        installed_torch.NeighborListState()
    with pytest.raises(TypeError, match="prepare_neighbor_list"):
        installed_torch.neighbor_list(torch.eye(3), state=object())
