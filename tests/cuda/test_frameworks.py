"""Gradients and compiled code on the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from derivatives import CALLS, FIXED_CALLS, assert_close, energy_function, gradients
from gpus import tensor
from hypothesis import given
from hypothesis import strategies as st
from scenes import FIXED_LAYOUTS, check_any_combination
from strategies import fewer
from support import jitted, liquid, table

import vicinal
from vicinal._arrays.jax import JAX

LIQUID = liquid(40)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("compiled", [False, True])
def test_torch_gradients(name, compiled):
    torch._dynamo.reset()
    energy, *point = energy_function(name)
    inputs = [tensor(each, requires_grad=True) for each in point]
    function = torch.compile(energy, fullgraph=True, backend="aot_eager") if compiled else energy
    assert_close(torch.autograd.grad(function(*inputs), inputs), gradients(energy, *point))


def test_torch_rebuilds_in_compiled_code():
    torch._dynamo.reset()
    options = {"cutoff": 3.0, "cell": LIQUID.cell.tolist(), "batch_ptr": [0, 15, 40], "sort": True}
    out = vicinal.neighbor_list(tensor(LIQUID.positions), **options, segments=400)
    twin = vicinal.neighbor_list(LIQUID.positions, **options, segments=400)

    def step(positions, out, flags):
        return vicinal.neighbor_list(positions, **options, out=out, rebuild=flags, check=False)

    moved, flags = liquid(40, seed=1).positions, [False, True]
    torch.compile(step, fullgraph=True, backend="aot_eager")(tensor(moved), out, tensor(flags))
    np.testing.assert_array_equal(table(out), table(step(moved, twin, flags)))


@fewer(40)
@pytest.mark.parametrize("x64", [False, True])
@given(data=st.data())
def test_any_combination_under_jit(data, x64):
    constants, dtypes = (
        {"segments"} if x64 else {"segments", "cell"},
        [np.float32, np.float64][: 1 + x64],
    )
    with jax.enable_x64(x64):
        check_any_combination(
            data.draw, lambda f, **a: jitted(f, constants, **a), FIXED_LAYOUTS, dtypes
        )


@pytest.mark.parametrize("name", FIXED_CALLS)
def test_jax_gradients_under_vmap(name):
    energy, positions, cell = energy_function(name)
    frames = np.array([positions, 0.98 * positions])
    with jax.enable_x64():
        found = jax.jit(jax.vmap(jax.grad(lambda p: energy(p, cell))))(frames)
    assert_close(found, [gradients(energy, frame, cell)[0] for frame in frames])


@pytest.mark.parametrize("fault", ["batch_ptr", "targets", "exclude", "cutoff", "capacity"])
def test_faults_in_a_scan(fault):
    good = {"batch_ptr": [0, 15, 40], "targets": [1, 20], "exclude": [[1, 2]], "cutoff": 3.0}
    bad = {"batch_ptr": [0, 99, 40], "targets": [1, 40], "exclude": [[-1, 2]], "cutoff": -3.0}
    bad = good | ({fault: bad[fault]} if fault in bad else {"cutoff": 9.0})
    steps = {name: jnp.array([good[name], bad[name], good[name]]) for name in good}

    def run(check):
        def step(out, values):
            out = vicinal.neighbor_list(positions, **values, out=out, check=check)
            return out, (out.ok, out.distances)

        positions = jnp.asarray(LIQUID.positions)
        first = vicinal.neighbor_list(positions, **good, capacity=30, distances=True)
        return jax.block_until_ready(jax.lax.scan(step, first, steps)[1])

    ok, distances = run(check=False)
    assert ok.tolist() == [True, False, True]
    assert np.isnan(distances[1]).all() and np.array_equal(distances[0], distances[2])
    with pytest.raises(jax.errors.JaxRuntimeError, match=fault):
        run(check=True)


def test_jax_arrays_that_a_jitted_function_closes_over():
    positions, cell = jnp.asarray(LIQUID.positions), 7 * jnp.eye(3, dtype=int)
    labels = jnp.arange(40) % 2

    def count():
        return vicinal.neighbor_list(positions, 3.0, cell, batch_idx=labels).num_pairs

    right = vicinal.neighbor_list(
        np.array(positions), 3.0, 7 * np.eye(3), batch_idx=np.array(labels)
    )
    assert jax.jit(count)() == right.num_pairs


def test_the_host_branch_of_code_that_could_run_on_a_gpu(simulator, monkeypatch):
    monkeypatch.delattr(JAX, "by_platform")  # leaves the real one

    def count(positions, length):
        rule = vicinal.TypeCutoffs([1] * 40, {(1, 1): length})
        return vicinal.neighbor_list(positions, rule, LIQUID.cell, capacity=900).num_pairs

    positions = LIQUID.positions.astype(np.float32)
    counts = jax.vmap(count)(np.array([positions] * 2), np.array([2.0, 3.0]))
    assert (
        counts.tolist() == [count(positions, 2.0), count(positions, 3.0)] and not simulator.kernels
    )
