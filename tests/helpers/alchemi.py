"""A small batch for the tests of the alchemi adapter, and readers of the package's tuples."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from tests.helpers.support import Structure, as_batch, in_order, joined, to_numpy
from vicinal.integrations.alchemi import jax as our_jax
from vicinal.integrations.alchemi import torch as our_torch
from vicinal.integrations.alchemi._modules import framework_names

CUTOFF = 2.0
POINTS = np.random.default_rng(0).uniform(-1, 5, (30, 3)).astype("f4")
POINTS[:2] = [[0, 0, 0], [0, CUTOFF, 0]]  # a pair at the cutoff
CRYSTAL = Structure(
    POINTS[:20], np.array([[4, 0, 0], [1, 5, 0], [0, 1, 1.5]], "f4"), np.ones(3, bool)
)
SLAB = Structure(POINTS[20:], 4 * np.eye(3, dtype="f4"), np.array([True, False, True]))
ONE = {"positions": CRYSTAL.positions, "cell": CRYSTAL.cell[None], "pbc": CRYSTAL.pbc[None]}
BATCH = as_batch([CRYSTAL, SLAB])
LABELS = np.repeat([0, 1], [20, 10])
MATRIX = ("neighbor_matrix", "num_neighbors", "neighbor_matrix_shifts")
SEGMENTS = ("neighbor_list", "pair_offsets", "pair_counts", "neighbor_list_shifts")
UNTOUCHED = -7


class Installed:
    """The functions that `install` hands out, which this leaves to the other tests unchanged."""

    def __init__(self, framework):
        vars(self).update(framework_names(framework))


installed_torch, installed_jax = Installed("torch"), Installed("jax")
ARRAY = dict.fromkeys((our_torch, installed_torch), torch.tensor)
ARRAY |= dict.fromkeys((our_jax, installed_jax), jnp.asarray)
both = pytest.mark.parametrize("ours", [our_torch, our_jax], ids=["torch", "jax"])
both_installed = pytest.mark.parametrize(
    "ours", [installed_torch, installed_jax], ids=["torch", "jax"]
)


def eager(function):
    return function


def fullgraph(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


each_route = pytest.mark.parametrize(
    ("ours", "wrap"),
    [
        (installed_torch, eager),
        (installed_torch, fullgraph),
        (installed_jax, eager),
        (installed_jax, jax.jit),
    ],
    ids=["torch", "torch.compile", "jax", "jax.jit"],
)


def arrays(ours, arguments):
    return {
        name: ARRAY[ours](value.astype("i4") if value.dtype == int else value)
        if isinstance(value, np.ndarray)
        else value
        for name, value in arguments.items()
    }


def in_batch(cutoff=CUTOFF):
    return joined([CRYSTAL.reference(cutoff), SLAB.reference(cutoff)], [CRYSTAL, SLAB])


def table(indices, sizes, shifts=None, *values):
    """A matrix or a list as sorted rows `i, j, Sa, Sb, Sc`, each followed by its values."""
    indices, sizes = to_numpy(indices), to_numpy(sizes)
    if len(sizes) == len(indices):
        slots = np.arange(indices.shape[1]) < sizes[:, None]
        i, j = slots.nonzero()[0], indices[slots]
    else:
        slots = slice(sizes[-1])
        i, j = indices[:, slots]
        np.testing.assert_array_equal(i, np.arange(len(sizes) - 1).repeat(np.diff(sizes)))
    shifts = np.zeros((len(i), 3), int) if shifts is None else to_numpy(shifts)[slots]
    return in_order(np.column_stack([i, j, shifts, *(to_numpy(each)[slots] for each in values)]))


def assert_pairs(found, expected):
    assert len(expected)
    np.testing.assert_array_equal(table(*found), expected)


def layout(found):
    return [(type(array), array.shape, array.dtype) for array in found]


def segment_table(indices, offsets, counts, shifts):
    """The pairs that the counts cover, as sorted rows `i, j, Sa, Sb, Sc`."""
    indices, offsets, counts, shifts = map(to_numpy, (indices, offsets, counts, shifts))
    slots = np.concatenate(
        [begin + np.arange(count) for begin, count in zip(offsets, counts, strict=False)]
    )
    return in_order(np.column_stack([indices.T[slots], shifts[slots]]))


def untouched(*shape):
    return np.full(shape, UNTOUCHED, np.int32)


def row_counts(pairs, rows=30):
    return np.bincount(pairs[:, 0], minlength=rows)
