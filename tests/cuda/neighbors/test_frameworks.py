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
from tests.helpers import vector_maps
from tests.helpers.derivatives import (
    BATCH,
    CALLS,
    CELLS,
    CUTOFF,
    FIXED_CALLS,
    POSITIONS,
    assert_close,
    energy_function,
    gradients,
    hessian,
)
from tests.helpers.scenes import FIXED_LAYOUTS, check_any_combination
from tests.helpers.strategies import fewer
from tests.helpers.support import jitted, liquid, table
from vicinal._arrays.jax import JAX
from vicinal._arrays.torch import TORCH

LIQUID = liquid(40)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("compiled", [False, True])
def test_torch_gradients(name, compiled):
    torch._dynamo.reset()
    energy, *point = energy_function(name)
    inputs = [tensor(each, requires_grad=True) for each in point]
    function = torch.compile(energy, fullgraph=True, backend="aot_eager") if compiled else energy
    assert_close(torch.autograd.grad(function(*inputs), inputs), gradients(energy, *point))


@pytest.mark.parametrize(
    ("layout", "dtype", "wide"),
    list(zip(vector_maps.LAYOUTS, [np.float64, np.float32] * 2, [0, 0, 1, 1], strict=True)),
)
def test_derivatives_have_the_same_bits_in_every_run(layout, dtype, wide, monkeypatch):
    monkeypatch.setattr("vicinal._neighbors.cuda.gradients._MAX_RUNS", 16)  # of several rows each
    run = vector_maps.checked_maps(layout, 100, dtype, tensor, wide)
    assert run() == run()


def test_an_index_out_of_range_makes_every_derivative_nan():
    for value, variable in vector_maps.changed_results(tensor):
        assert torch.autograd.grad(value, variable, retain_graph=True)[0].isnan().all()


@pytest.mark.parametrize("slope", [5e-324, 1e-310, 1e305, np.inf, np.nan])
def test_sums_in_fixed_point_take_any_float(slope):
    positions = tensor(np.eye(3), requires_grad=True)
    pairs = vicinal.neighbor_list(positions, 2.0, half=True, vectors=True)
    slopes = tensor([[slope, 1.0, 0.0]] * 3)
    expected = np.outer([-2, 0, 2], [slope if np.isfinite(slope) else np.nan, 1.0, 0.0])
    found = torch.autograd.grad(pairs.vectors, positions, slopes)[0]
    np.testing.assert_array_equal(found.cpu(), expected)


@pytest.mark.parametrize("cell", [CELLS, CELLS[0]], ids=["own", "shared"])
def test_a_fault_shows_in_the_gradients_of_its_system(cell):
    inputs = [tensor(each, requires_grad=True) for each in (POSITIONS, cell)]
    options = BATCH | {"segments": [90, 0, 1], "distances": True, "check": False}
    pairs = vicinal.neighbor_list(inputs[0], CUTOFF, inputs[1], **options)
    forces, stresses = torch.autograd.grad((pairs.distances * pairs.mask).sum(), inputs)
    assert forces[:5].isfinite().all() and forces[5:].isnan().all()
    assert stresses[-1].isnan().all() and stresses[0].isfinite().all() == (cell.ndim == 3)


def test_a_graph_replays_a_backward_pass(capture, monkeypatch):
    # PyTorch gives a graph a memory pool of its own, and the simulator does not.
    pool, empty = [], TORCH.gpu_empty
    monkeypatch.setattr(TORCH, "gpu_empty", lambda *given: pool.append(empty(*given)) or pool[-1])
    positions, cell = tensor(LIQUID.positions, requires_grad=True), tensor(LIQUID.cell)
    slopes = tensor(np.ones((900, 3)))

    def step():
        options = {"capacity": 900, "check": False, "half": True, "vectors": True}
        pairs = vicinal.neighbor_list(positions, 3.0, cell, **options)
        return pairs, torch.autograd.grad(pairs.vectors, positions, slopes)[0]

    step()
    (_pairs, found), replay = capture(step)
    positions.data[:] = tensor(liquid(40, seed=1).positions)
    replay()
    assert found.equal(step()[1])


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


def test_hessians():
    energy, *point = energy_function("one system")
    expected = [hessian(energy, *point)]
    assert_close([torch.func.hessian(energy, (0, 1))(*map(tensor, point))[0][1]], expected, 1e-4)
    with jax.enable_x64():
        assert_close([jax.hessian(energy, (0, 1))(*map(jnp.asarray, point))[0][1]], expected, 1e-4)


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
