"""Verlet lists with `strict=False` in PyTorch and JAX: eager, compiled and differentiated."""

import io

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend

import vicinal
from tests.helpers.inclusive_walks import assert_includes, check_inclusive_walk, wrapped_step
from tests.helpers.strategies import fewer
from tests.helpers.support import to_numpy
from tests.helpers.trajectory import CELL, PARAMS, POSITIONS, REBUILT, REST, start, sums_at
from tests.helpers.walks import assert_sums, soft

MOVES = {"torch": torch.tensor, "jax": jnp.asarray}
WRAPPED = np.array([wrapped_step(step)["positions"] for step in range(6)])
CASES = [
    ({"capacity": 1000}, False),
    ({"segments": [800, 0, 400], "check": False}, True),
    ({"layout": "matrix", "width": 28}, True),
]


@pytest.fixture(autouse=True)
def _fresh_compilers():
    torch._dynamo.reset()
    with jax.enable_x64():
        yield


def inclusive(move, **options):
    return start(move, strict=False, distances=True, **options)


def assert_step(verlet, step):
    assert_includes(verlet.neighbors, wrapped_step(step) | {"distances": True})
    assert to_numpy(verlet.rebuilt).tolist() == REBUILT[step] and to_numpy(verlet.ok).all()


@pytest.mark.parametrize("framework", MOVES)
@fewer(30)
@given(data=st.data())
def test_any_walk_eagerly(framework, data):
    check_inclusive_walk(data, MOVES[framework], steps=5)


def test_any_array_library():
    verlet = inclusive(array_api_strict.asarray)
    for step in (1, 3):
        verlet = verlet.update(array_api_strict.asarray(WRAPPED[step]))
        assert_step(jax.tree.map(np.from_dlpack, verlet), step)


@pytest.mark.parametrize(("sizes", "inplace"), CASES)
def test_carried_through_scan(sizes, inplace):
    def step(verlet, positions):
        verlet = verlet.update(positions, inplace=inplace)
        return verlet, (verlet, soft(verlet, params=PARAMS))

    _, history = jax.lax.scan(step, inclusive(jnp.asarray, **sizes), WRAPPED)
    history = jax.tree.map(np.asarray, history)
    for k, positions in enumerate(WRAPPED):
        verlet, sums = jax.tree.map(lambda leaf, k=k: leaf[k], history)
        assert_step(verlet, k)
        assert_sums(sums, sums_at(positions))


def test_made_and_mapped_under_jit():
    def run(positions, batch_ptr=REST["batch_ptr"], **sizes):
        options = REST | {"batch_ptr": batch_ptr, "skin": 0.5, "strict": False, "distances": True}
        verlet = vicinal.verlet_list(POSITIONS + 0 * positions, cell=CELL, **options, **sizes)
        return verlet.update(positions)

    mapped = jax.jit(jax.vmap(lambda positions: run(positions, capacity=1000)))(WRAPPED[:4])
    for k in range(4):
        assert_step(jax.tree.map(lambda leaf, k=k: np.asarray(leaf)[k], mapped), k)
    with pytest.raises(vicinal.InputError, match="pass capacity="):
        jax.jit(run)(POSITIONS)
    unchecked = jax.jit(lambda *given: run(*given, capacity=1000, check=False))
    failed = unchecked(POSITIONS, np.array([0, 40, 30, 50]))
    assert not failed.ok.any() and jnp.isnan(failed.neighbors.distances).all()


def test_without_x64_the_cell_keeps_its_digits():
    cell, positions = np.diag([3.0 - 1e-12, 9, 9]), np.zeros((1, 3), np.float32)
    with jax.enable_x64(False):
        verlet = vicinal.verlet_list(
            jnp.asarray(positions), 2.5, cell, skin=0.5, strict=False, capacity=4, vectors=True
        )
        verlet = jax.jit(type(verlet).update)(verlet, positions + 1.0)
    assert verlet.rebuilt.all() and verlet.neighbors.num_pairs == 2


@pytest.mark.parametrize(("sizes", "inplace"), CASES)
def test_carried_through_torch_compile(sizes, inplace):
    def step(verlet, positions):
        verlet = verlet.update(positions, inplace=inplace)
        return verlet, soft(verlet, params=params)

    counter, params = CompileCounterWithBackend("aot_eager"), torch.tensor(PARAMS)
    step = torch.compile(step, fullgraph=True, backend=counter)
    first = verlet = inclusive(torch.tensor, **sizes)
    for k, positions in enumerate(WRAPPED):
        verlet, sums = step(verlet, torch.tensor(positions))
        assert_step(verlet, k)
        assert_sums(sums, sums_at(positions))
    assert counter.frame_count == 1 and (verlet is first) == inplace


def test_compiled_code_without_fixed_sizes_always_rebuilds():
    update = torch.compile(lambda v, p: v.update(p), fullgraph=True, backend="aot_eager")
    verlet = update(inclusive(torch.tensor), torch.tensor(WRAPPED[1]))
    assert verlet.rebuilt.all()
    verlet = verlet.update(torch.tensor(WRAPPED[4]))
    assert verlet.rebuilt.tolist() == [True, False, False]
    assert_includes(verlet.neighbors, wrapped_step(4) | {"distances": True})


class Overwrite(torch.nn.Module):
    def forward(self, verlet, positions):
        return verlet.update(positions, inplace=True).ok


@pytest.mark.parametrize("exports", [False, True])
def test_an_earlier_list_outlives_compiled_overwriting(exports):
    sizes, moved = {"capacity": 1000, "check": False}, torch.tensor(WRAPPED[3])
    overwrite = torch.compile(Overwrite(), fullgraph=True, backend="aot_eager")
    if exports:
        example, saved = (inclusive(torch.tensor, **sizes), moved), io.BytesIO()
        program = torch.export.export(Overwrite(), example)
        program.example_inputs = None
        torch.export.save(program, saved)
        overwrite = torch.export.load(saved).module()
    first = inclusive(torch.tensor, **sizes).update(torch.tensor(WRAPPED[0]))
    second = first.update(torch.tensor(WRAPPED[0]))
    overwrite(second, moved)
    assert_step(second, 3)
    assert_step(first, 0)
    assert_step(first.update(moved), 3)


def test_mapped_in_torch():
    verlet = inclusive(torch.tensor, capacity=1000)
    mapped = torch.vmap(verlet.update)(torch.tensor(WRAPPED[2:4]))
    for k in range(2):
        assert_step(torch.utils._pytree.tree_map(lambda leaf, k=k: leaf[k], mapped), k + 2)


def smooth_energy(pairs):
    return (((3.0 - pairs.distances) * (pairs.distances < 3.0)) ** 3).sum()


def expected_gradients(step):
    inputs = [torch.tensor(each, requires_grad=True) for each in (WRAPPED[step], CELL)]
    pairs = vicinal.neighbor_list(inputs[0], cell=inputs[1], **REST, distances=True)
    return [each.numpy() for each in torch.autograd.grad(smooth_energy(pairs), inputs)]


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(("sizes", "inplace"), [({}, True), *CASES[:2]])
def test_gradients_in_torch(sizes, inplace, compiles):
    def energy(verlet, positions, cell):
        verlet = verlet.update(positions, cell, inplace=inplace)
        return verlet, smooth_energy(verlet.neighbors)

    if compiles and sizes:
        energy = torch.compile(energy, fullgraph=True, backend="aot_eager")
    verlet = inclusive(torch.tensor, **sizes)
    for step in (2, 3):
        inputs = [torch.tensor(each, requires_grad=True) for each in (WRAPPED[step], CELL)]
        verlet, value = energy(verlet, *inputs)
        found = torch.autograd.grad(value, inputs)
        for ours, theirs in zip(found, expected_gradients(step), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("sizes", [{}, {"capacity": 1000}])
def test_gradients_in_jax(sizes):
    verlet = inclusive(jnp.asarray, **sizes)
    gradients = jax.grad(lambda *given: smooth_energy(verlet.update(*given).neighbors), (0, 1))
    gradients = jax.jit(gradients) if sizes else gradients
    for step in (2, 3):
        found = gradients(jnp.asarray(WRAPPED[step]), jnp.asarray(CELL))
        for ours, theirs in zip(found, expected_gradients(step), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-10)


def test_a_gradient_through_overwritten_pairs_raises():
    positions = torch.tensor(WRAPPED[1], requires_grad=True)
    verlet = inclusive(torch.tensor, capacity=1000)
    total = verlet.update(positions, inplace=True).neighbors.distances.sum()
    verlet.update(torch.tensor(WRAPPED[2]), inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()
