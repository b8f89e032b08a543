"""Verlet lists with `strict=False` on the GPU."""

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.cuda.gpus import FRAMEWORKS, STRATEGIES, tensor
from tests.helpers.inclusive_walks import assert_includes, check_inclusive_walk, wrapped_step
from tests.helpers.strategies import fewer
from tests.helpers.support import to_numpy
from tests.helpers.trajectory import PARAMS, REBUILT, start, sums_at
from tests.helpers.walks import assert_sums, soft
from vicinal._arrays.torch import TORCH

WRAPPED = np.array([wrapped_step(step)["positions"] for step in range(6)])
SIZES = [{"capacity": 1000}, {"segments": [800, 0, 400]}, {"layout": "matrix", "width": 28}]


def inclusive(move=tensor, **options):
    return start(move, strict=False, distances=True, **options)


def assert_step(verlet, step):
    assert_includes(verlet.neighbors, wrapped_step(step) | {"distances": True})
    assert to_numpy(verlet.rebuilt).tolist() == REBUILT[step] and to_numpy(verlet.ok).all()


@pytest.mark.parametrize("framework", FRAMEWORKS)
@fewer(12)
@given(data=st.data())
def test_any_walk(framework, data):
    with jax.enable_x64():
        check_inclusive_walk(data, FRAMEWORKS[framework], STRATEGIES, steps=4)


@pytest.mark.parametrize("sizes", SIZES)
def test_a_graph_carries_a_simulation(capture, sizes):
    verlet, params = inclusive(**sizes, check=False), tensor(PARAMS)
    positions = tensor(WRAPPED[0])

    def step():
        return soft(verlet.update(positions, inplace=True), params=params)

    step()
    sums, replay = capture(step)
    for k in range(1, 6):
        positions.copy_(tensor(WRAPPED[k]))
        replay()
        assert_step(verlet, k)
        assert_sums(sums, sums_at(WRAPPED[k]))


def test_unchecked_updates_never_wait(simulator):
    verlet = inclusive(capacity=1000, check=False).update(tensor(WRAPPED[3]))
    assert simulator.waits == simulator.bytes_read == 0
    assert_step(verlet, 3)


def test_checked_updates_share_arrays_and_raise_before_they_write():
    first, broken = inclusive(capacity=1000).update(tensor(WRAPPED[0])), WRAPPED[1].copy()
    shared = first.update(tensor(WRAPPED[0])).neighbors
    assert shared.j is first.neighbors.j and shared.shifts is first.neighbors.shifts
    verlet = inclusive(capacity=1000).update(tensor(WRAPPED[0]), inplace=True)
    for fault, error in ((0.0, vicinal.CapacityError), (np.nan, vicinal.InputError)):
        broken[:30] = fault
        with pytest.raises(error):
            verlet.update(tensor(broken), inplace=True)
        assert_step(verlet, 0)
    assert_step(verlet.update(tensor(WRAPPED[1]), inplace=True), 1)


@pytest.mark.parametrize("fault", [0.0, np.nan])
def test_unchecked_faults_are_flagged_and_mended(fault):
    verlet, broken = inclusive(**SIZES[1], check=False), WRAPPED[1].copy()
    broken[:30] = fault
    verlet.update(tensor(broken), inplace=True)
    assert verlet.ok.tolist() == [False, True, True]
    assert verlet.neighbors.distances[:800].isnan().all()
    assert verlet.update(tensor(WRAPPED[2]), inplace=True).ok.all()
    assert_includes(verlet.neighbors, wrapped_step(2) | {"distances": True})


def test_a_list_moves_between_devices(monkeypatch):
    on_gpu, verlet = TORCH.on_gpu, inclusive()
    for step in range(1, 6):
        monkeypatch.setattr(TORCH, "on_gpu", on_gpu if step % 3 == 0 else lambda _: False)
        move = tensor if step % 3 == 0 else torch.tensor
        verlet = torch.utils._pytree.tree_map(lambda leaf, move=move: move(to_numpy(leaf)), verlet)
        verlet = verlet.update(move(WRAPPED[step]))
        assert_includes(verlet.neighbors, wrapped_step(step) | {"distances": True})


def test_scan_and_compile():
    def step(verlet, positions):
        return verlet.update(positions, inplace=True), None

    with jax.enable_x64():
        verlet = inclusive(jax.numpy.asarray, capacity=1000)
        assert_step(jax.lax.scan(step, verlet, WRAPPED[2:5])[0], 4)
    verlet = inclusive(**SIZES[1], check=False)
    for positions in WRAPPED[2:5]:
        torch.compile(step, fullgraph=True, backend="aot_eager")(verlet, tensor(positions))
    assert_step(verlet, 4)
