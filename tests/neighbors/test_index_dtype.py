"""`index_dtype`. Random combinations with the other options are in `helpers/scenes.py`."""

import pickle

import numpy as np
import pytest

import vicinal
from tests.helpers.support import liquid, table

WIDE = {"cutoff": 3.0, "index_dtype": "int64"}


@pytest.mark.parametrize("size", [0, 9, 3000])
@pytest.mark.parametrize("layout", [{}, {"capacity": 10**5}, {"segments": [10**5]}])
def test_the_edge_index_is_the_memory_of_i_and_j(size, layout):
    call = liquid(max(size, 1))._asdict() | layout
    call["positions"] = call["positions"][:size]
    narrow, wide = vicinal.neighbor_list(**call, cutoff=3.0), vicinal.neighbor_list(**call, **WIDE)
    assert wide.i.dtype == wide.j.dtype == np.int64 and wide.shifts.dtype == np.int32
    np.testing.assert_array_equal(wide.edge_index, [narrow.i, narrow.j])
    assert wide.edge_index.flags.c_contiguous
    if wide.i.size:
        assert wide.edge_index[1].ctypes.data == wide.j.ctypes.data
        assert not np.shares_memory(narrow.edge_index, narrow.j)


def test_an_edge_index_outlives_its_list():
    call = liquid(3000)._asdict() | WIDE
    edges = vicinal.neighbor_list(**call).edge_index
    saved = edges.copy()
    vicinal.neighbor_list(**call | {"positions": call["positions"][::-1]})
    np.testing.assert_array_equal(edges, saved)


def test_arrays_that_only_look_alike_are_stacked():
    pairs = vicinal.neighbor_list(**liquid(50)._asdict(), **WIDE)
    for i, j in ((pairs.j, pairs.i), (pairs.i[:9], pairs.j[:9]), (pairs.i[::-1], pairs.j[::-1])):
        changed = vicinal.NeighborList(**vars(pairs) | {"i": i, "j": j})
        np.testing.assert_array_equal(changed.edge_index, [i, j])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pairs)).edge_index, pairs.edge_index)


def test_out_conversions_and_verlet_lists_keep_the_dtype():
    call = liquid(50)._asdict() | {"cutoff": 3.0}
    out = vicinal.neighbor_list(**call, capacity=9999, index_dtype=np.int64)
    assert vicinal.neighbor_list(**call, out=out).j.dtype == np.int64
    again = out.to_matrix().to_pairs()
    assert again.i.dtype == again.j.dtype == np.int64
    np.testing.assert_array_equal(table(again), table(out))
    verlet = vicinal.verlet_list(**call, skin=0.5, index_dtype=np.dtype(np.int64))
    verlet = pickle.loads(pickle.dumps(verlet)).update(call["positions"] + 0.01)
    assert verlet.neighbors.j.dtype == np.int64
    with pytest.raises(
        vicinal.InputError, match=r"out\.i has .* int64, but this call needs .*int32"
    ):
        vicinal.neighbor_list(**call, out=out, index_dtype="int32")


@pytest.mark.parametrize("dtype", ["int16", np.uint64, float, 64])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(vicinal.InputError, match='index_dtype must be "int32" or "int64"'):
        vicinal.neighbor_list(np.zeros((1, 3)), 1.0, index_dtype=dtype)
