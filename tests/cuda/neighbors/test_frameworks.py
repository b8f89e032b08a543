"""Gradients and compiled code on the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.cuda.gpus import tensor
from tests.helpers.derivatives import CALLS, FIXED_CALLS, assert_close, energy_function, gradients
from tests.helpers.scenes import FIXED_LAYOUTS, check_any_combination
from tests.helpers.strategies import fewer
from tests.helpers.support import jitted, liquid, table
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


@pytest.fixture
def compilations():
    """The names of the programs that XLA has compiled, which a test may clear."""
    names = []

    def note(event, _seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


def test_eager_jax_compiles_nothing_for_new_numbers_of_pairs_or_atoms(compilations):
    for atoms, seed in [(57, 0), (57, 1), (58, 0), (91, 0)]:
        positions, cell, _ = liquid(atoms, seed)
        positions = positions.astype(np.float32)
        for search in (vicinal.neighbor_list, vicinal.neighbor_matrix):
            options = {"sort": True, "vectors": True, "distances": True}
            found = search(jax.device_put(positions), 3.0, cell, **options)
            np.testing.assert_array_equal(
                table(found), table(search(positions, 3.0, cell, **options))
            )
    assert compilations == []


def test_eager_jax_stops_copying_a_shape_that_keeps_coming(compilations, monkeypatch):
    monkeypatch.setattr("vicinal._arrays.jax._BYTES_WORTH_A_COMPILATION", 2500)
    like, counts = jax.device_put(np.zeros(1)), []
    for _ in range(4):
        array = JAX.gpu_empty((997,), np.dtype(np.uint8), like).owner
        assert array.shape == (997,) and array.devices() == like.devices()
        counts.append(len(compilations))
    assert 0 == counts[0] == counts[1] < counts[2] == counts[3]


def test_an_eager_jax_gradient_compiles_one_program_each_way(compilations):
    def distances(positions):
        return vicinal.neighbor_list(positions, 3.0, LIQUID.cell, distances=True).distances

    for seed in (11, 12):
        compilations.clear()
        values, pull_back = jax.vjp(distances, jax.device_put(liquid(40, seed).positions))
        pull_back(values)
    assert len(compilations) == 2
