"""`index_dtype` in PyTorch and JAX."""

import jax
import numpy as np
import pytest
import torch

import vicinal
from tests.helpers.support import liquid

POSITIONS, CELL, _ = liquid(40)
RIGHT = vicinal.neighbor_list(POSITIONS, 3.0, CELL, sort=True).edge_index
SIZE = RIGHT.shape[1]


def search(positions, cell, **options):
    return vicinal.neighbor_list(positions, 3.0, cell, sort=True, **options)


def test_the_edge_index_of_tensors_is_a_view():
    positions, cell = torch.tensor(POSITIONS), torch.tensor(CELL)
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            pairs = search(positions, cell, index_dtype=torch.int64)
            assert pairs.edge_index[1].data_ptr() == pairs.j.data_ptr()
        np.testing.assert_array_equal(pairs.edge_index, RIGHT)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_code_makes_and_overwrites_int64(dynamic):
    def both(positions, cell, out):
        new = search(positions, cell, index_dtype=torch.int64, capacity=SIZE)
        return new.j, new.edge_index, search(positions, cell, out=out).edge_index

    positions, cell = torch.tensor(POSITIONS), torch.tensor(CELL)
    out = search(positions.flip(0), cell, index_dtype="int64", capacity=SIZE)
    compiled = torch.compile(both, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    j, new, overwritten = compiled(positions, cell, out)
    assert j.dtype == torch.int64
    np.testing.assert_array_equal([new, overwritten, out.edge_index], [RIGHT] * 3)


@pytest.mark.parametrize("x64", [False, True])
def test_jax_has_int64_only_with_x64(x64):
    def wide(positions):
        return search(positions, CELL, index_dtype=jax.numpy.int64, capacity=SIZE)

    with jax.enable_x64(x64):
        for call in (wide, jax.jit(wide)):
            pairs = call(jax.numpy.asarray(POSITIONS))
            assert pairs.j.dtype == (np.int64 if x64 else np.int32)
            np.testing.assert_array_equal(pairs.edge_index, RIGHT)
