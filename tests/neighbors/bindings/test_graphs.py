"""Reverse pairs and triplets in PyTorch, JAX and other frameworks, eager and compiled."""

import io
import pickle

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import vicinal
from tests.helpers.graphs import (
    BATCH,
    CUTOFF,
    INNER,
    LAYOUTS,
    assert_reverse,
    assert_triplets,
    check_graph,
    search,
)
from tests.helpers.support import converted, liquid

POSITIONS, CELL, _ = liquid(20)
FIXED = ("capacity", "interleaved segments", "int64 matrix", "repeated targets")


def graph_of(pairs, capacity=None, check=True):
    return pairs.reverse, vicinal.triplets(pairs, INNER, capacity=capacity, check=check)


def assert_graph(graph, pairs, capacity=None):
    assert_reverse(graph[0], pairs)
    assert_triplets(graph[1], pairs, INNER, capacity=capacity)


def energy(positions, cell, capacity=None):
    size = {} if capacity is None else {"capacity": 300}
    pairs = vicinal.neighbor_list(positions, CUTOFF, cell, vectors=True, **size)
    reverse, angles = graph_of(pairs, capacity)
    products = (pairs.vectors[reverse[angles.ij]] * pairs.vectors[angles.ik]).sum(1)
    return (angles.mask * products**2).sum()


def expected_gradient():
    steps = 1e-6 * np.eye(POSITIONS.size).reshape(-1, *POSITIONS.shape)
    changes = [energy(POSITIONS + step, CELL) - energy(POSITIONS - step, CELL) for step in steps]
    return np.reshape(changes, POSITIONS.shape) / 2e-6


@pytest.mark.parametrize("layout", LAYOUTS)
def test_eager_pytorch(layout):
    check_graph(search(**converted(BATCH | LAYOUTS[layout], torch.tensor), distances=True))


def test_eager_jax_and_the_array_api():
    check_graph(search(**converted(BATCH, jnp.asarray), vectors=True, width=40))
    pairs = vicinal.neighbor_list(array_api_strict.asarray(POSITIONS), CUTOFF, distances=True)
    assert_graph(graph_of(pairs), pairs)


def test_mlx():
    mx = pytest.importorskip("mlx.core")
    pairs = vicinal.neighbor_list(mx.array(POSITIONS), CUTOFF, distances=True)
    assert_graph(graph_of(pairs), pairs)


def test_options_may_be_tensors_and_results_pickle():
    pairs = vicinal.neighbor_list(torch.tensor(POSITIONS), CUTOFF, CELL, distances=True)
    required = vicinal.triplets(pairs, INNER).required
    angles = vicinal.triplets(pairs, torch.tensor(INNER, dtype=torch.float64), capacity=required)
    assert_triplets(pickle.loads(pickle.dumps(angles)), pairs, INNER)


def test_a_list_of_the_callers_own_tensors():
    found = vicinal.neighbor_list(torch.tensor(POSITIONS).float(), CUTOFF, CELL, distances=True)
    names = "i", "j", "shifts", "counts", "ptr", "distances"
    pairs = vicinal.NeighborList(**{name: getattr(found, name) for name in names})
    assert_graph(graph_of(pairs), found)


@pytest.mark.parametrize("layout", FIXED)
def test_jit(layout):
    with jax.enable_x64("int64" in layout):
        pairs = jax.tree.map(jnp.asarray, search(**BATCH | LAYOUTS[layout], distances=True))
        assert_graph(jax.jit(graph_of, static_argnums=1)(pairs, 3000), pairs, 3000)


def test_faults_under_jit():
    pairs = vicinal.neighbor_list(jnp.asarray(POSITIONS), CUTOFF, CELL, distances=True)
    assert_graph(jax.jit(lambda p: graph_of(p, 9, check=False))(pairs), pairs, 9)
    with pytest.raises(jax.errors.JaxRuntimeError, match="triplets are required"):
        jax.block_until_ready(jax.jit(lambda p: graph_of(p, 9))(pairs))
    with pytest.raises(vicinal.InputError, match="fixed shape; pass capacity="):
        jax.jit(graph_of)(pairs)
    with pytest.raises(vicinal.InputError, match="cutoff is traced"):
        jax.jit(vicinal.triplets)(pairs, 2.0)
    half = vicinal.neighbor_list(jnp.asarray(POSITIONS), CUTOFF, CELL, half=True)
    with pytest.raises(jax.errors.JaxRuntimeError, match="has no reverse"):
        jax.block_until_ready(jax.jit(lambda p: p.reverse)(half))


def test_more_triplets_than_int32_can_count():
    pairs = vicinal.neighbor_list(jnp.zeros((1, 3)), 23.0, np.eye(3))
    angles = vicinal.triplets(pairs, capacity=4, check=False)
    assert int(pairs.num_pairs) ** 2 > 2**31 and angles.required == 2**31 - 1 and not angles.ok


@pytest.mark.parametrize(("vmap", "convert"), [(jax.vmap, jnp.asarray), (torch.vmap, torch.tensor)])
def test_vmap(vmap, convert):
    def pairs_of(positions):
        return vicinal.neighbor_list(positions, CUTOFF, distances=True, capacity=300)

    frames = convert(np.stack([POSITIONS, 1.1 * POSITIONS]))
    reverse, angles = vmap(lambda each: graph_of(pairs_of(each), 600))(frames)
    assert angles.mask.shape == (2, 600) and angles.ok.tolist() == [True, True]
    for k in range(2):
        picked = vicinal.Triplets(**{name: a[k] for name, a in vars(angles).items()})
        assert_graph((reverse[k], picked), pairs_of(frames[k]), 600)
    with pytest.raises(vicinal.InputError, match="holds several"):
        vicinal.triplets(vmap(pairs_of)(frames))


def test_gradients_pass_by():
    expected, positions = expected_gradient(), torch.tensor(POSITIONS, requires_grad=True)
    found = [torch.autograd.grad(energy(positions, CELL), positions)[0]]
    found.append(torch.func.grad(energy)(positions.detach(), CELL))
    with jax.enable_x64():
        found.append(jax.jit(jax.grad(energy), static_argnums=2)(POSITIONS, CELL, 900))
    for gradient in found:
        np.testing.assert_allclose(gradient, expected, atol=1e-5)


@pytest.mark.parametrize("capacity", [None, 900])
def test_torch_compile(capacity):
    torch.compiler.reset()
    compiled = torch.compile(energy, fullgraph=True, backend="aot_eager", dynamic=capacity is None)
    for atoms in (20, 17):
        positions, cell = torch.tensor(POSITIONS[:atoms], requires_grad=True), torch.tensor(CELL)
        found, expected = (each(positions, cell, capacity) for each in (compiled, energy))
        gradients = [torch.autograd.grad(each, positions) for each in (found, expected)]
        torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]))


@pytest.mark.parametrize("layout", ["interleaved segments", "matrix"])
def test_torch_compile_takes_and_returns_results(layout):
    pairs = search(**converted(BATCH | LAYOUTS[layout], torch.tensor), distances=True)
    compiled = torch.compile(graph_of, fullgraph=True, backend="eager")
    assert_graph(compiled(pairs, 3000), pairs, 3000)


def test_an_exported_program():
    class Graph(torch.nn.Module):
        def forward(self, positions):
            return graph_of(vicinal.neighbor_list(positions, CUTOFF, distances=True))

    positions, stored = torch.tensor(POSITIONS), io.BytesIO()
    shapes = {"positions": {0: torch.export.Dim("atoms")}}
    torch.export.save(torch.export.export(Graph(), (positions,), dynamic_shapes=shapes), stored)
    graph = torch.export.load(stored).module()(positions[:15])
    assert_graph(graph, vicinal.neighbor_list(positions[:15], CUTOFF, distances=True))
