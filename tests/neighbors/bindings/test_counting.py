"""Counts and histograms of other frameworks' arrays, eager and compiled."""

import io

import array_api_strict as strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.counting import check_any_count
from tests.helpers.strategies import fewer
from tests.helpers.support import converted, to_numpy
from vicinal._arrays.framework import Framework

NAMES = ["O", "H", "H"] * 4


@pytest.mark.parametrize("convert", [torch.tensor, strict.asarray])
@fewer(20)
@given(data=st.data())
def test_any_count(convert, data):
    check_any_count(data.draw, lambda function, **given: function(**converted(given, convert)))


def statistics(frames, probes, types):
    box = [5.0, 5.0, 6.0]
    found = vicinal.pair_histogram(frames, 3.0, box, bins=7, types=types, num_types=2)
    named = vicinal.pair_histogram(frames[0, :12], 3.0, box, types=NAMES)
    counts = vicinal.count_neighbors(frames, (2.0, 3.0), box, queries=probes)
    return found.edges, found.counts, found.rdf, found.ok, named.rdf, *counts


def arrays_for(frames, atoms, probes):
    random = np.random.default_rng(atoms)
    points = random.uniform(0, 5, (frames, atoms, 3)), random.uniform(0, 5, (probes, 3))
    return *points, np.arange(atoms) % 2


def assert_as_in_numpy(found, arrays):
    for array, right in zip(found, statistics(*arrays), strict=True):
        np.testing.assert_allclose(to_numpy(array), right, 1e-12)


def test_one_compiled_graph_serves_all_sizes():
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    function = torch.compile(statistics, fullgraph=True, dynamic=True, backend=counter)
    counts = set()  # PyTorch 2.11 compiles twice within the first call, to specialize a float.
    for sizes in ((2, 17, 5), (4, 19, 8)):
        arrays = arrays_for(*sizes)
        assert_as_in_numpy(function(*map(torch.tensor, arrays)), arrays)
        counts.add(counter.frame_count)
    assert len(counts) == 1


@pytest.mark.slow
def test_an_exported_program():
    class Model(torch.nn.Module):
        def forward(self, frames, probes, types):
            return statistics(frames, probes, types)

    arrays, file = arrays_for(2, 17, 5), io.BytesIO()
    inputs = tuple(map(torch.tensor, arrays))
    torch.export.save(torch.export.export(Model(), inputs), file)
    assert_as_in_numpy(torch.export.load(file).module()(*inputs), arrays)


def test_a_compiled_batch_may_leave_its_number_of_systems_open():
    def counts(positions, labels):
        cell = [[5.0, 0.0, 0.0], [0.0, 5.0, 0.0], [0.0, 0.0, 6.0]]
        histogram = vicinal.pair_histogram(positions, 3.0, cell, batch_idx=labels)
        return vicinal.count_neighbors(positions, 3.0, cell, batch_idx=labels), histogram.counts

    _, positions, labels = arrays_for(1, 20, 20)
    compiled = torch.compile(counts, fullgraph=True, dynamic=True, backend="aot_eager")
    found = compiled(torch.tensor(positions), torch.tensor(labels))
    for array, right in zip(found, counts(positions, labels), strict=True):
        np.testing.assert_array_equal(array, right)


def test_jit_and_vmap():
    def histogram(frame):
        return vicinal.pair_histogram(frame, 3.0, [5, 5, 6], bins=7, types=NAMES)

    arrays = arrays_for(2, 12, 5)
    expected = [histogram(frame).rdf for frame in arrays[0]]
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        assert_as_in_numpy(jax.jit(statistics)(*arrays), arrays)
        np.testing.assert_allclose(jax.vmap(histogram)(jnp.asarray(arrays[0])).rdf, expected)
    mapped = torch.vmap(lambda frame: histogram(frame).rdf)(torch.tensor(arrays[0]))
    np.testing.assert_allclose(mapped, expected)


def test_types_of_a_framework_are_numbered_unless_they_are_traced():
    def histogram(types):
        return vicinal.pair_histogram(jnp.eye(3), 2.0, bins=1, types=types)

    assert histogram(jnp.array([8, 1, 1])).counts[..., 0].tolist() == [[2, 2], [2, 0]]
    with pytest.raises(vicinal.InputError, match="pass num_types="):
        jax.jit(histogram)(jnp.array([8, 1, 1]))


def test_unusable_traced_values_are_marked():
    @jax.jit
    def both(types, targets):
        call = {"positions": jnp.eye(3), "cutoff": 2.0, "targets": targets, "check": False}
        found = vicinal.pair_histogram(**call, types=types, num_types=2)
        return found.ok, vicinal.count_neighbors(**call)

    for types, targets, right in (([0, 1, 1], [2], 2), ([0, 1, 2], [2], 2), ([0, 1, 1], [3], -1)):
        ok, counts = both(jnp.array(types), jnp.array(targets))
        assert ok == (max(types) + max(targets) == 3) and counts.tolist() == [right]


def test_counts_beyond_the_integers_of_jax_are_refused(monkeypatch):
    monkeypatch.setattr(Framework, "largest_count", lambda _: 5)
    with pytest.raises(vicinal.InputError, match="jax_enable_x64"):
        vicinal.pair_histogram(jnp.eye(3), 2.0)
    assert not jax.jit(lambda r: vicinal.pair_histogram(r, 2.0, check=False).ok)(jnp.eye(3))
