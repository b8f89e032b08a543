"""Queries, system cutoffs, frames and cells of six numbers: their derivatives, and under traces."""

import io

import array_api_strict as strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import vicinal
from tests.helpers.derivatives import (
    QUERY_CALLS,
    assert_close,
    energy_of,
    query_energy_function,
    slopes,
    slopes_in_each,
)
from tests.helpers.support import liquid, table
from vicinal import SystemCutoffs
from vicinal.potentials import lennard_jones

BOX = np.array([4.0, 4.5, 5.0, 80.0, 90.0, 105.0])


@pytest.fixture
def x64():
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        yield


@pytest.mark.parametrize("name", QUERY_CALLS)
def test_gradients_equal_finite_differences(name, x64):
    energy, point = query_energy_function(name)
    expected = slopes_in_each(energy, point)
    inputs = [torch.tensor(each, requires_grad=True) for each in point]
    assert_close(torch.autograd.grad(energy(*inputs), inputs), expected)
    assert_close(jax.jit(jax.grad(energy, (0, 1, 2)))(*point), expected)


@pytest.mark.parametrize("name", ["one system", "segments", "frames"])
def test_the_queries_alone_have_derivatives_of_every_order_in_both_modes(name, x64):
    energy, (positions, queries, cell) = query_energy_function(name)
    second = slopes(lambda q: slopes(lambda p: energy(positions, p, cell), q, 1e-4), queries, 1e-4)

    def of_tensor(queries):
        return energy(torch.tensor(positions), queries, cell)

    tensor = torch.tensor(queries)
    found = [
        torch.autograd.functional.hessian(of_tensor, tensor),
        torch.func.hessian(of_tensor)(tensor),
        jax.jit(jax.hessian(lambda q: energy(positions, q, cell)))(queries),
    ]
    assert_close(found, [second] * 3, 1e-4)
    functional = torch.func.grad(torch.func.functionalize(of_tensor))(tensor)
    assert_close([functional], [slopes(lambda q: energy(positions, q, cell), queries)])


def test_mlx_gradients_equal_finite_differences():
    mx = pytest.importorskip("mlx.core")
    for name in ("one system", "matrix", "frames"):
        energy, point = query_energy_function(name)
        found = mx.grad(energy, (0, 1, 2))(*(mx.array(each, mx.float32) for each in point))
        assert_close(map(np.array, found), slopes_in_each(energy, point), 1e-3)


def search_frames(frames, queries, box, radii, cutoffs):
    """Every new form of argument, some of them as constants."""
    options = {"queries": queries, "sort": "distance", "distances": True, "capacity": 999}
    return (
        vicinal.neighbor_list(frames, vicinal.Radii(radii, 1.5), box, **options),
        vicinal.neighbor_list(frames, SystemCutoffs(cutoffs), [4.1, 4.6, 5.1], **options),
        vicinal.neighbor_list(frames[0, ...], 3.0, BOX, **options | {"queries": [[0.1, 0.2, 0.3]]}),
    )


def arrays_for(frames, atoms, queries):
    random = np.random.default_rng(atoms)
    points = random.uniform(0, 5, (frames, atoms, 3)), random.uniform(0, 5, (queries, 3))
    return *points, BOX, random.uniform(1, 2, atoms), random.uniform(2, 3, frames)


def assert_as_in_numpy(found, arrays):
    for pairs, right in zip(found, search_frames(*arrays), strict=True):
        np.testing.assert_array_equal(table(pairs), table(right))
        assert_close([pairs.distances], [right.distances], 1e-12)


@pytest.mark.parametrize("convert", [torch.tensor, jnp.asarray, strict.asarray])
def test_eager_calls(convert, x64):
    arrays = arrays_for(2, 7, 5)
    assert_as_in_numpy(search_frames(*map(convert, arrays)), arrays)


def test_one_compiled_graph_serves_all_sizes():
    from torch._dynamo.testing import CompileCounterWithBackend

    def converted(*arrays):  # a conversion relies on the shapes that the trace believes
        return [pairs.to_matrix(40).to_pairs(999) for pairs in search_frames(*arrays)]

    counter = CompileCounterWithBackend("aot_eager")
    function = torch.compile(converted, fullgraph=True, dynamic=True, backend=counter)
    for sizes in ((2, 7, 5), (4, 9, 8)):
        arrays = arrays_for(*sizes)
        assert_as_in_numpy(function(*map(torch.tensor, arrays)), arrays)
    assert counter.frame_count == 1


@pytest.mark.slow
def test_an_exported_program_takes_other_sizes_and_has_gradients():
    class Model(torch.nn.Module):
        def forward(self, frames, queries, box, radii, cutoffs):
            return sum(map(energy_of, search_frames(frames, queries, box, radii, cutoffs)))

    auto, file = torch.export.Dim.AUTO, io.BytesIO()
    shapes = {0: auto, 1: auto}, {0: auto}, None, {0: auto}, {0: auto}
    example = tuple(map(torch.tensor, arrays_for(2, 7, 5)))
    torch.export.save(torch.export.export(Model(), example, dynamic_shapes=shapes), file)
    inputs = [torch.tensor(each, requires_grad=k < 3) for k, each in enumerate(arrays_for(4, 9, 8))]
    found, right = torch.export.load(file).module()(*inputs), Model()(*inputs)
    assert_close([found], [right])
    assert_close(*(torch.autograd.grad(energy, inputs[:3]) for energy in (found, right)))


def test_jit_and_vmap(x64):
    arrays = arrays_for(2, 7, 5)
    assert_as_in_numpy(jax.jit(search_frames)(*arrays), arrays)

    def distances(convert):
        positions, call = convert(arrays[0][0]), {"width": 9, "distances": True}
        return lambda points: (
            vicinal.neighbor_matrix(positions, 3.0, queries=points, **call).distances
        )

    expected = np.stack(list(map(distances(np.asarray), arrays[0])))
    assert_close([jax.vmap(distances(jnp.asarray))(arrays[0])], [expected], 1e-12)
    assert_close([torch.vmap(distances(torch.tensor))(torch.tensor(arrays[0]))], [expected], 1e-12)


@pytest.mark.parametrize(
    "bad",
    [{"query_idx": [0, 2]}, {"cutoffs": [3.0, 0.0]}, {"box": [5, 5, 5, 20, 20, 90]}],
    ids=str,
)
def test_unusable_traced_values_clear_ok_or_raise(bad):
    def search(query_idx, cutoffs, box, check):
        frames = jnp.asarray(arrays_for(2, 7, 5)[0])
        call = {"queries": frames[0, :2], "query_idx": query_idx, "capacity": 99, "check": check}
        return vicinal.neighbor_list(frames, SystemCutoffs(cutoffs), box, distances=True, **call)

    given = {"query_idx": [0, 1], "cutoffs": [3.0, 2.0], "box": BOX} | bad
    given = {name: jnp.asarray(value) for name, value in given.items()}
    pairs = jax.jit(search, static_argnames="check")(**given, check=False)
    assert not pairs.ok and np.isnan(pairs.distances).all()
    with pytest.raises(
        vicinal.InputError, match=r"query 1 in|system 1 has 0|cannot have the angles"
    ):
        search(**given, check=True)


@pytest.mark.parametrize("convert", [torch.tensor, jnp.asarray])
def test_dtypes_are_promoted(convert, x64):
    single, double = np.zeros((1, 3), np.float32), np.array([[1 - 1e-12, 0, 0]])
    for positions, queries in (
        (single, convert(double)),
        (single, double),
        (single, double.tolist()),
        (double, convert(single)),
        (single.astype(int), convert(double)),
    ):
        pairs = vicinal.neighbor_list(convert(positions), 1.0, queries=queries, distances=True)
        assert pairs.distances.tolist() == [1 - 1e-12]
    pairs = vicinal.neighbor_list(convert(single), 1.0, queries=single, distances=True)
    assert pairs.distances.dtype == convert(single).dtype


def test_jax_without_x64_says_that_it_rounds_the_queries():
    with pytest.warns(UserWarning, match="queries is rounded to float32"):
        vicinal.neighbor_list(jnp.zeros((1, 3)), 1.0, queries=[[0.1, 0, 0]])


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (torch.zeros(4, 2, requires_grad=True), r"queries must have shape \(M, 3\).* zeros"),
        (torch.zeros(4, 3, dtype=torch.float16), "queries must hold float32"),
        (torch.zeros(4, 3, device="meta"), "queries is on device meta"),
        (jnp.zeros((4, 3)), "queries comes from JAX"),
    ],
)
def test_unusable_queries_are_named(queries, message):
    with pytest.raises(vicinal.InputError, match=message):
        vicinal.neighbor_list(torch.zeros(2, 3), 1.0, queries=queries, distances=True)


def test_a_verlet_list_of_frames_passes_gradients_to_the_box(x64):
    frames = np.array([liquid(6, seed).positions for seed in (3, 4)])
    cutoff, params = SystemCutoffs([2.9, 3.3]), [[1.0, 0.4]]

    def energy(frames, box):
        verlet = vicinal.verlet_list(frames, cutoff, BOX, skin=0.5, layout=None, skin_capacity=999)
        return lennard_jones(verlet.update(frames, box), params=params).energy.sum()

    expected = slopes_in_each(
        lambda r, box: lennard_jones(r, cutoff, box, params=params).energy.sum(), (frames, BOX)
    )
    inputs = [torch.tensor(each, requires_grad=True) for each in (frames, BOX)]
    assert_close(torch.autograd.grad(energy(*inputs), inputs), expected)
    assert_close(jax.jit(jax.grad(energy, (0, 1)))(frames, BOX), expected)
