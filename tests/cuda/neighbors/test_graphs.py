"""Reverse pairs and triplets on the GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import vicinal
from tests.cuda.gpus import FRAMEWORKS, on_gpu, tensor
from tests.helpers.graphs import (
    BATCH,
    INNER,
    LAYOUTS,
    assert_reverse,
    assert_triplets,
    check_graph,
    search,
)
from tests.helpers.support import liquid, to_numpy


def moved(pairs, move=tensor):
    """A result of the CPU on the GPU, which spares the simulator a search."""
    return jax.tree.map(move, pairs)


def changed(pairs, **arrays):
    return type(pairs)(**vars(pairs) | arrays)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout):
    check_graph(moved(search(**BATCH | LAYOUTS[layout], distances=True)))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_float32_vectors_from_a_search_on_the_gpu(framework):
    single = BATCH | {"positions": BATCH["positions"].astype(np.float32)}
    check_graph(on_gpu(move=FRAMEWORKS[framework], **single, vectors=True))


def test_many_rows_long_rows_and_no_rows():
    positions, cell, _ = liquid(700, density=0.03)
    check_graph(moved(vicinal.neighbor_list(positions, 3.0, cell, distances=True)))
    check_graph(moved(vicinal.neighbor_list(positions[:1], 2.9, np.eye(3), vectors=True)))
    check_graph(moved(vicinal.neighbor_list(positions[:0], 3.0, distances=True)))


def test_the_cutoff_of_the_search_keeps_a_float32_length_that_was_rounded_up_to_it():
    atom, cell = np.zeros((1, 3), np.float32), (3 - 1e-9) * np.eye(3)
    for cutoff, expected in ((3.0, 30), (3.5, 0)):
        pairs = moved(vicinal.neighbor_list(atom, cutoff, cell, distances=True))
        assert vicinal.triplets(pairs, 3.0).num_triplets == expected


@pytest.mark.parametrize(
    "options",
    [
        {"half": True},
        {"nearest": 3},
        {"targets": [0, 1]},
        {"half": True, "segments": [9, 0, 90, 80, 9], "check": False},
    ],
)
def test_a_missing_reverse_raises_as_on_the_cpu(options):
    pairs = search(**BATCH | options)
    with pytest.raises(vicinal.InputError, match="has no reverse") as expected:
        _ = pairs.reverse
    with pytest.raises(vicinal.InputError) as found:
        _ = moved(pairs).reverse
    assert str(found.value) == str(expected.value)


def test_a_result_that_is_not_ok():
    for size in ({"capacity": 200}, {"segments": [99, 0, 90, 80, 9]}):
        check_graph(moved(search(**BATCH | size, distances=True, check=False)))


def test_capacity():
    pairs = moved(search(**BATCH, distances=True))
    required = int(vicinal.triplets(pairs, INNER).required)
    for capacity in (0, required // 2, required + 500):
        angles = vicinal.triplets(pairs, INNER, capacity=capacity, check=False)
        assert_triplets(angles, pairs, INNER, capacity=capacity)
    with pytest.raises(vicinal.CapacityError) as error:
        vicinal.triplets(pairs, INNER, capacity=required - 1)
    assert error.value.required == required
    with pytest.raises(vicinal.InputError, match="needs a fixed shape"):
        vicinal.triplets(pairs, check=False)


def test_changed_arrays_are_refused():
    pairs = moved(search(**BATCH))
    bad_rows = changed(pairs, counts=pairs.counts + 1)
    assert not vicinal.triplets(bad_rows, capacity=9000, check=False).ok
    with pytest.raises(vicinal.InputError, match="that no search returns"):
        vicinal.triplets(bad_rows)
    for bad in (
        bad_rows,
        changed(pairs, j=pairs.j + 9),
        changed(pairs, shifts=pairs.shifts.long()),
    ):
        with pytest.raises(vicinal.InputError, match="that no search returns"):
            _ = bad.reverse


def graph_of(pairs):
    return pairs.reverse, vicinal.triplets(pairs, INNER, capacity=3000, check=False)


def test_compiled_code():
    pairs = search(**BATCH, distances=True, capacity=700)
    in_torch = torch.compile(graph_of, fullgraph=True, backend="aot_eager")
    for function, move in ((jax.jit(graph_of), jnp.asarray), (in_torch, tensor)):
        on_device = moved(pairs, move)
        reverse, angles = function(on_device)
        assert_reverse(reverse, on_device)
        assert_triplets(angles, on_device, INNER, capacity=3000)


def test_a_cuda_graph(capture):
    def overwrite(**options):
        new = moved(search(**BATCH | options, distances=True, capacity=700))
        for old, array in zip(jax.tree.leaves(pairs), jax.tree.leaves(new), strict=True):
            old.copy_(array)
        replay()

    pairs = moved(search(**BATCH, distances=True, capacity=700))
    graph_of(pairs)
    (reverse, angles), replay = capture(lambda: graph_of(pairs))
    overwrite(cutoff=2.6)
    assert_reverse(reverse, pairs)
    assert_triplets(angles, pairs, INNER, capacity=3000)
    overwrite(half=True)
    assert (to_numpy(reverse)[to_numpy(pairs.mask)] == 700).all()


def test_a_cuda_graph_cannot_check_the_capacity(simulator):
    pairs = moved(search(**BATCH))
    with pytest.raises(vicinal.InputError, match="cannot wait for a check"):
        simulator.capture(lambda: vicinal.triplets(pairs, capacity=9000))


def test_a_search_and_its_graph_in_one_jitted_function():
    @jax.jit
    def step(positions):
        pairs = search(**BATCH | {"positions": positions}, vectors=True, capacity=700)
        return pairs, graph_of(pairs)

    pairs, (reverse, angles) = step(BATCH["positions"])
    assert_reverse(reverse, pairs)
    assert_triplets(angles, pairs, INNER, capacity=3000)
