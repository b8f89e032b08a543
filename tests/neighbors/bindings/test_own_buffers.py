"""A dict of the caller's arrays as `out`, and `required_counts`."""

import jax
import numpy as np
import pytest
import torch

import vicinal
from tests.helpers.support import as_batch, assert_same_pairs, converted, joined, liquid, to_numpy

PARTS = [liquid(20), liquid(0), liquid(12, seed=1)]
BATCH, CUTOFF = as_batch(PARTS), 3.0
PAIRS = joined([part.reference(CUTOFF) for part in PARTS], PARTS)
LABELS = np.repeat([0, 2], [20, 12])
UNTOUCHED = -7


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


each_route = pytest.mark.parametrize(
    ("convert", "wrap"),
    [
        (np.array, lambda function: function),
        (torch.tensor, lambda function: function),
        (torch.tensor, compiled),
        (jax.numpy.asarray, jax.jit),
    ],
    ids=["numpy", "torch", "torch.compile", "jax.jit"],
)


def untouched(*shape):
    return np.full(shape, UNTOUCHED, np.int32)


@each_route
def test_a_matrix_is_written_for_the_flagged_systems_only(convert, wrap):
    def search(indices, given):
        return vicinal.neighbor_matrix(cutoff=CUTOFF, **given, out={"indices": indices})

    order = np.random.default_rng(0).permutation(32)
    given = BATCH | {"positions": BATCH["positions"][order], "batch_idx": LABELS[order]}
    given |= {"targets": np.argsort(order), "rebuild": np.array([False, True, True])}
    del given["batch_ptr"]
    indices = convert(untouched(32, 24))
    matrix = wrap(search)(indices, converted(given, convert))
    written, counts = to_numpy(matrix.indices), to_numpy(matrix.counts)
    assert (written[:20] == UNTOUCHED).all() and not counts[:20].any()
    for row in range(20, 32):
        assert sorted(order[written[row, : counts[row]]]) == list(PAIRS[PAIRS[:, 0] == row, 1])
    if convert is not jax.numpy.asarray:
        np.testing.assert_array_equal(indices, written)


@each_route
def test_a_list_fills_the_callers_segments(convert, wrap):
    def search(both, bounds, given):
        out = {"i": both[0], "j": both[1], "segment_ptr": bounds}
        return vicinal.neighbor_list(cutoff=CUTOFF, **given, out=out, distances=True)

    both, bounds = convert(untouched(2, 700)), convert(np.array([0, 400, 400, 650], np.int32))
    pairs = wrap(search)(both, bounds, converted(BATCH, convert))
    assert_same_pairs(pairs, PAIRS)
    assert (to_numpy(pairs.j)[650:] == UNTOUCHED).all()
    if convert is not jax.numpy.asarray:
        np.testing.assert_array_equal(both, to_numpy(pairs.edge_index))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": {"j": untouched(9)}}, "needs the 2-D array 'indices'"),
        ({"out": {"indices": untouched(32, 9), "counts": untouched(32)}}, "has 'counts'"),
        ({"out": {"indices": untouched(31, 9)}}, r"needs shape \(32, 9\)"),
        ({"out": {"indices": untouched(32, 9)}, "cutoff": (1.0, 2.0)}, "an earlier result"),
        ({"out": {"indices": untouched(32, 9)}, "batch_idx": LABELS}, "num_systems="),
    ],
)
def test_unusable_arrays_are_refused(options, message):
    with pytest.raises(vicinal.InputError, match=message):
        vicinal.neighbor_matrix(**{"positions": BATCH["positions"], "cutoff": CUTOFF} | options)


@pytest.mark.parametrize("size", [{}, {"capacity": 9}, {"segments": 9}, {"width": 2}], ids=str)
def test_required_counts_include_the_pairs_that_did_not_fit(size):
    search = vicinal.neighbor_matrix if "width" in size else vicinal.neighbor_list
    found = search(cutoff=CUTOFF, **BATCH, **size, check=False)
    np.testing.assert_array_equal(found.required_counts, np.bincount(PAIRS[:, 0], minlength=32))
