"""Reverse pairs and triplets by brute force, and results of every layout to try them on."""

import itertools

import numpy as np

import vicinal
from tests.helpers.support import (
    Structure,
    as_batch,
    lengths,
    liquid,
    on_host,
    row_slots,
    table,
    to_numpy,
)

CUTOFF, INNER = 3.0, 2.2
_TINY_CELL = Structure(
    np.array([[0.1, 0.2, 0.3], [9.2, -4.1, 1.0]]), np.eye(3) * 1.9 + 0.2, np.ones(3, bool)
)
_MOLECULE = liquid(9, seed=2)._replace(pbc=np.zeros(3, bool))
BATCH = as_batch([liquid(30), liquid(0), _TINY_CELL, _MOLECULE, liquid(1)]) | {"cutoff": CUTOFF}
_ORDER = np.random.default_rng(0).permutation(42)
_INTERLEAVED = {
    "positions": BATCH["positions"][_ORDER],
    "batch_idx": np.repeat(np.arange(5), np.diff(BATCH["batch_ptr"]))[_ORDER],
    "batch_ptr": None,
}
# Shifts that are too large for the kernels' keys, and that differ by whole powers of two.
_FAR = BATCH["positions"].copy()
_FAR[:30] += np.random.default_rng(1).integers(-3, 4, (30, 3)) * 2**12 @ BATCH["cell"][0]
LAYOUTS = {
    "list": {},
    "sorted, int64": {"sort": True, "index_dtype": "int64"},
    "capacity": {"capacity": 700, "self_pairs": True},
    "segments": {"segments": [400, 3, 90, 80, 20]},
    "interleaved segments": _INTERLEAVED | {"segments": [400, 3, 90, 80, 20]},
    "matrix": {"width": 40, "fill_value": -1},
    "int64 matrix": _INTERLEAVED | {"width": 40, "index_dtype": "int64"},
    "targets": {"targets": _ORDER[_ORDER >= 30]},
    "repeated targets": {"targets": np.array([30, 31, 30, 30]), "capacity": 200},
    "far outside the cell": {"positions": _FAR},
    "no pairs": {"cutoff": 1e-3, "capacity": 2},
    "no slots": {"cutoff": 1e-3},
}


def search(**arguments):
    return (vicinal.neighbor_matrix if "width" in arguments else vicinal.neighbor_list)(**arguments)


def neighbors_of(pairs):
    return pairs.indices if isinstance(pairs, vicinal.NeighborMatrix) else pairs.j


def expected_reverse(pairs):
    """A slot maps to itself unless it holds a pair that has a reverse."""
    pairs = on_host(pairs)
    rows, slots = table(pairs).tolist(), row_slots(pairs)
    slot_of = dict(zip(map(tuple, rows), slots, strict=True))
    reverse = np.arange(neighbors_of(pairs).size, dtype=neighbors_of(pairs).dtype)
    for (i, j, a, b, c), slot in zip(rows, slots, strict=True):
        reverse[slot] = slot_of.get((j, i, -a, -b, -c), slot)
    return reverse.reshape(neighbors_of(pairs).shape)


def assert_reverse(reverse, pairs):
    np.testing.assert_array_equal(to_numpy(reverse), expected_reverse(pairs), strict=True)


def expected_triplets(pairs, cutoff=None, ordered=True):
    """The `(T, 2)` slots, and `ptr`."""
    pairs = on_host(pairs)
    rows = np.split(row_slots(pairs), np.cumsum(pairs.counts))[:-1]
    if cutoff is not None:
        stored = pairs.distances
        stored = lengths(pairs.vectors.reshape(-1, 3).astype(float)) if stored is None else stored
        rows = [row[stored.ravel()[row].astype(float) < cutoff] for row in rows]
    choose = itertools.permutations if ordered else itertools.combinations
    by_row = [list(choose(row.tolist(), 2)) for row in rows]
    slots = np.array(list(itertools.chain(*by_row)), int).reshape(-1, 2)
    return slots, np.cumsum([0, *map(len, by_row)])


def assert_triplets(angles, pairs, cutoff=None, ordered=True, capacity=None):
    slots, ptr = expected_triplets(pairs, cutoff, ordered)
    size = len(slots) if capacity is None else capacity
    kept, dtype = min(size, len(slots)), to_numpy(neighbors_of(pairs)).dtype
    padded = np.concatenate([slots[:kept], np.zeros((size - kept, 2))]).astype(dtype)
    assert type(angles.ij) is type(angles.ptr) is type(pairs.counts)
    np.testing.assert_array_equal(to_numpy(angles.ij), padded[:, 0], strict=True)
    np.testing.assert_array_equal(to_numpy(angles.ik), padded[:, 1], strict=True)
    np.testing.assert_array_equal(to_numpy(angles.ptr), np.minimum(ptr, size))
    np.testing.assert_array_equal(to_numpy(angles.mask), np.arange(size) < kept)
    assert (int(angles.num_triplets), int(angles.required)) == (kept, len(slots))
    assert bool(angles.ok) == (kept == len(slots) and np.all(to_numpy(pairs.ok)))


def check_graph(pairs):
    """Everything that the result's arrays allow."""
    assert_reverse(pairs.reverse, pairs)
    for cutoff, ordered in itertools.product((None, INNER), (True, False)):
        assert_triplets(vicinal.triplets(pairs, cutoff, ordered), pairs, cutoff, ordered)
