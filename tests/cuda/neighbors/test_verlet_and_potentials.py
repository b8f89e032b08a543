"""Verlet lists and potentials on the GPU: random walks, CUDA graphs, checkpoints and gradients."""

import pickle

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.cuda.gpus import FRAMEWORKS, ON_HARDWARE, STRATEGIES, tensor
from tests.helpers.strategies import fewer
from tests.helpers.support import as_batch, converted, liquid, to_numpy
from tests.helpers.walks import (
    assert_like_fresh,
    assert_sums,
    check_pair_values,
    check_sums,
    check_walk,
    soft,
    soft_sums,
    tilted,
)
from vicinal._arrays.torch import TORCH

BATCH = as_batch([liquid(150), liquid(0), liquid(70, seed=1)]) | {"cutoff": 3.0}
PARAMS = np.random.default_rng(0).random((220, 2))
# Each potential is compiled for each kernel, which takes seconds.
SOME_STRATEGIES = STRATEGIES if ON_HARDWARE else ("cell_list", "cluster_tile", "naive_tile")


@pytest.mark.parametrize("framework", FRAMEWORKS)
@fewer(6)
@given(data=st.data())
def test_any_walk(framework, data):
    with jax.enable_x64():
        check_walk(data, FRAMEWORKS[framework], STRATEGIES, steps=4)


@fewer(6)
@given(data=st.data())
def test_any_sum(data):
    check_sums(data, tensor, SOME_STRATEGIES)


@fewer(6)
@given(data=st.data())
def test_any_stored_values(data):
    check_pair_values(data, tensor, STRATEGIES)


def _drifted(step):
    """Only the last system leaves its skin, in the third step."""
    return BATCH["positions"] + 0.06 * step * (np.arange(220) > 200)[:, None]


@pytest.mark.parametrize("method", STRATEGIES)
def test_a_graph_carries_a_simulation(capture, method):
    options = {"distances": True, "pair_fn": tilted, "params": PARAMS, "method": method}
    moved = converted(BATCH | options, tensor)
    verlet = vicinal.verlet_list(
        **moved, skin=0.5, skin_capacity=6000, segments=[2500, 0, 1500], check=False
    )
    positions, params = moved["positions"], moved["params"]

    def step():
        return soft(verlet.update(positions, inplace=True), params=params)

    step()
    sums, replay = capture(step)
    for k in range(1, 5):
        positions.copy_(tensor(_drifted(k)))
        replay()
        call = BATCH | {"positions": _drifted(k)}
        assert verlet.rebuilt.tolist() == [False, False, k == 3]
        assert_like_fresh(verlet.neighbors, vicinal.neighbor_list(**call, **options), False)
        assert_sums(sums, soft_sums(call, PARAMS))


def test_unchecked_updates_never_wait(simulator):
    moved = converted(BATCH, tensor) | {"skin": 0.5, "check": False, "capacity": 4000}
    with pytest.raises(vicinal.InputError, match="pass skin_capacity="):
        vicinal.verlet_list(**moved)
    verlet = vicinal.verlet_list(**moved, skin_capacity=6000).update(tensor(_drifted(3)))
    soft(verlet, params=tensor(PARAMS))
    assert simulator.waits == simulator.bytes_read == 0


@pytest.mark.parametrize("method", ["cell_list", "cluster_tile"])
@pytest.mark.parametrize("begins_on_gpu", [False, True])
def test_a_checkpoint_moves_between_devices(monkeypatch, method, begins_on_gpu):
    order = np.random.default_rng(0).permutation(220)
    call = BATCH | {
        "batch_ptr": None,
        "batch_idx": np.repeat([0, 2], [150, 70])[order],
        "half": True,
    }
    on_gpu, verlet = TORCH.on_gpu, None
    for step in range(1, 5):
        gpu = (step % 2 == 1) == begins_on_gpu
        monkeypatch.setattr(TORCH, "on_gpu", on_gpu if gpu else lambda _: False)
        move = tensor if gpu else torch.tensor
        call["positions"] = _drifted(step - 1)[order]
        if verlet is None:
            verlet = vicinal.verlet_list(**converted(call, move), skin=0.5, method=method)
        verlet = torch.utils._pytree.tree_map(lambda leaf, move=move: move(to_numpy(leaf)), verlet)
        verlet = pickle.loads(pickle.dumps(verlet)).update(move(call["positions"]))
        # A CPU stores no candidates of its own, so the first update on a GPU builds them.
        is_first_on_gpu = step == 2 and not begins_on_gpu
        last_has_moved = is_first_on_gpu or (step == 4 and begins_on_gpu)
        assert verlet.rebuilt.tolist() == [is_first_on_gpu, False, last_has_moved]
        assert_like_fresh(verlet.neighbors, vicinal.neighbor_list(**call), False)


def test_scan_and_compile():
    def step(verlet, positions):
        verlet = verlet.update(positions, inplace=True)
        return verlet, (verlet.rebuilt, soft(verlet, params=params))

    path, expected = (
        np.array([_drifted(k) for k in (2, 3)]),
        soft_sums(BATCH | {"positions": _drifted(3)}, PARAMS),
    )
    with jax.enable_x64():
        params = jax.numpy.asarray(PARAMS)
        verlet = vicinal.verlet_list(**converted(BATCH, jax.numpy.asarray), skin=0.5, capacity=4000)
        rebuilt, sums = jax.tree.map(lambda leaf: leaf[-1], jax.lax.scan(step, verlet, path)[1])
        assert rebuilt.tolist() == [False, False, True]
        assert_sums(sums, expected)
    params, verlet = (
        tensor(PARAMS),
        vicinal.verlet_list(**converted(BATCH, tensor), skin=0.5, capacity=4000),
    )
    for positions in path:
        verlet, (rebuilt, sums) = torch.compile(step, fullgraph=True, backend="aot_eager")(
            verlet, tensor(positions)
        )
    assert rebuilt.tolist() == [False, False, True]
    assert_sums(sums, expected)


def test_gradients_and_reproducible_sums():
    call = as_batch([liquid(1100), liquid(9)]) | {
        "cutoff": 3.0,
        "method": "cell_list",
        "params": [[1.0, 2.0]],
    }
    found = []
    for _ in range(2):
        moved = converted(call, tensor)
        inputs = [moved[name].requires_grad_() for name in ("positions", "cell")]
        result = soft(**moved)
        found.append(
            [result.energy, result.virial, *torch.autograd.grad(result.energy.sum(), inputs)]
        )
    np.testing.assert_equal(*([to_numpy(array) for array in each] for each in found))
    expected = soft(**call)
    energy, virial, by_positions, by_cell = map(to_numpy, found[0])
    np.testing.assert_allclose(energy, expected.energy, 1e-12)
    np.testing.assert_allclose(by_positions, -expected.forces, atol=1e-10)
    strain = call["positions"][:1100].T @ by_positions[:1100] + call["cell"][0].T @ by_cell[0]
    np.testing.assert_allclose([virial[0], -strain], [expected.virial[0]] * 2, atol=1e-7)


def test_a_function_that_raises_leaves_nan():
    @vicinal.pair_function
    def picky(vector, r, params_i, params_j):
        return params_i[int(r)], vector

    pairs = vicinal.neighbor_list(
        **converted(BATCH, tensor), distances=True, pair_fn=picky, params=[[1.0, 2.0]]
    )
    energies, distances = to_numpy(pairs.pair_energies), to_numpy(pairs.distances)
    assert np.isnan(energies[distances >= 2]).all()
    written = ~np.isnan(energies)
    np.testing.assert_array_equal(energies[written], 1 + distances[written].astype(int))
