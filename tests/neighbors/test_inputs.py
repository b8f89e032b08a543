"""The forms that input may take, and the errors for those that it may not."""

import math
import re

import ase
import ase.build
import numpy as np
import pytest

import vicinal
from tests.helpers.bad_input import BAD_INPUT, CELL, CUBE, POSITIONS, STRUCTURE
from tests.helpers.support import as_batch, assert_same_pairs, liquid, table
from vicinal._neighbors.cpu import faults
from vicinal._runtime import memory

pytestmark = pytest.mark.also_on_gpu("searches")


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.host_only("tests forms that only NumPy's arrays have")
@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        unaligned,
        lambda array: array.repeat(2, axis=0)[::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(array.dtype.newbyteorder()),
        np.ma.masked_array,
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.quick
def test_array_forms(form, dtype):
    arguments = as_batch([STRUCTURE, liquid(5)])
    arguments["positions"] = arguments["positions"].astype(dtype)
    given = {name: form(array.copy()) for name, array in arguments.items()}
    expected = table(vicinal.neighbor_list(cutoff=3.0, **arguments))
    np.testing.assert_array_equal(table(vicinal.neighbor_list(cutoff=3.0, **given)), expected)
    for name, array in arguments.items():
        np.testing.assert_array_equal(given[name], array)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_dtypes(dtype):
    positions = np.array([[0, 0, 0], [9, 9, 9], [3, 0, 0], [9, 9, 8]], dtype)
    arguments = (
        positions,
        np.dtype(dtype).type(2),
        np.diag([4, 4, 4]).astype(dtype),
        np.array([1, 0, 0], dtype),
    )
    pairs = vicinal.neighbor_list(
        *arguments, batch_idx=np.array([1, 0, 1, 0], dtype), distances=True
    )
    assert table(pairs).tolist() == [
        [0, 2, -1, 0, 0],
        [1, 3, 0, 0, 0],
        [2, 0, 1, 0, 0],
        [3, 1, 0, 0, 0],
    ]
    assert pairs.distances.dtype == np.float64
    assert vicinal.neighbor_list(*arguments, batch_ptr=np.array([0, 1, 4], dtype)).num_pairs == 2


def test_pbc_follows_the_cell_by_default():
    assert_same_pairs(vicinal.neighbor_list(POSITIONS, 3.0, CELL), STRUCTURE.reference(3.0))
    apart = STRUCTURE._replace(pbc=np.zeros(3, bool)).reference(3.0)
    assert_same_pairs(vicinal.neighbor_list(POSITIONS, 3.0), apart)
    assert_same_pairs(vicinal.neighbor_list(POSITIONS, 3.0, CELL, np.False_), apart)


@pytest.mark.host_only("ase.Atoms are always on the host")
@pytest.mark.quick
def test_atoms_and_lists_of_them():
    copper, water = ase.build.bulk("Cu"), ase.build.molecule("H2O")
    assert vicinal.neighbor_list(copper, 3.0).num_pairs == 12
    assert vicinal.neighbor_list([water, ase.Atoms(), copper], 3.0).counts.tolist() == [2, 2, 2, 12]


@pytest.mark.parametrize(
    "batch", [{}, {"batch_ptr": [0]}, {"batch_ptr": [0, 0, 0]}, {"batch_idx": []}]
)
def test_no_atoms(batch):
    pairs = vicinal.neighbor_list([], 3.0, vectors=True, **batch)
    assert (pairs.ptr.tolist(), pairs.shifts.shape, pairs.vectors.shape) == ([0], (0, 3), (0, 3))
    assert vicinal.neighbor_matrix([], 3.0, nearest=2, **batch).indices.shape == (0, 0)


@pytest.mark.host_only("tests/cuda/neighbors has its own version")
@pytest.mark.parametrize(("changes", "message"), BAD_INPUT, ids=[m[:30] for _, m in BAD_INPUT])
@pytest.mark.quick
def test_bad_input_is_named(changes, message):
    with pytest.raises(vicinal.InputError, match=message) as caught:
        vicinal.neighbor_list(**{"positions": POSITIONS, "cutoff": 3.0, "cell": CELL} | changes)
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, vicinal.VicinalError)
    assert_same_pairs(vicinal.neighbor_list(POSITIONS, 3.0, CELL), STRUCTURE.reference(3.0))


def ball(radius):
    return 4 / 3 * np.pi * radius**3


@pytest.mark.host_only("only the host estimates the size by sampling")
@pytest.mark.parametrize(
    ("arguments", "pairs"),
    [
        (lambda: (np.zeros((1, 3)), 1e4, CUBE), ball(1e4) / 27),
        (lambda: (POSITIONS, 1e3, CUBE), 144 * ball(1e3) / 27),
        (lambda: (POSITIONS, vicinal.Radii([500] * 12), CUBE), 144 * ball(1e3) / 27),
        (lambda: (POSITIONS, 1e5, CUBE, [True, True, False]), 144 * np.pi * 1e10 / 9),
        (lambda: (POSITIONS * 1e-10, 5.0, CUBE * 1e-10), 144 * ball(5e10) / 27),
        (lambda: (np.zeros((10**6, 3)), 5.0), 1e12),
        (lambda: (np.zeros((10**6, 3), np.float32), 5.0, 1e3 * CUBE), 1e12),
        (lambda: (liquid(10**6).positions, 50.0, liquid(10**6).cell), 1e5 * ball(50)),
        (lambda: ([ase.Atoms("H", cell=CUBE, pbc=True)] * 10**4, 300.0), 1e4 * ball(300) / 27),
    ],
)
def test_result_that_cannot_fit_is_estimated(arguments, pairs):
    with pytest.raises(
        vicinal.InputError, match=r"do not fit in memory.*check the units"
    ) as caught:
        vicinal.neighbor_list(*arguments())
    assert float(re.search(r"about (\S+) pairs", str(caught.value))[1]) == pytest.approx(
        pairs, rel=0.2
    )


@pytest.mark.host_only("tests the limit of the host's memory")
def test_small_memory_refuses_only_what_does_not_fit(monkeypatch):
    monkeypatch.setattr(faults, "available_bytes", lambda: 150e6)
    monkeypatch.setattr(memory, "_last_look", (math.inf, 150e6))
    positions, cell, _ = liquid(100_000)
    assert vicinal.neighbor_list(positions, 5.0, cell).num_pairs > 5e6
    assert vicinal.neighbor_list(positions, 9.0, cell, targets=range(100)).num_pairs > 3e4
    assert sum(chunk.num_pairs for chunk in vicinal.iter_neighbor_list(positions, 6.0, cell)) > 9e6
    monkeypatch.setattr(faults, "refuse_if_too_large", lambda *_: None)  # as if sampling missed it
    with pytest.raises(vicinal.InputError, match="do not fit in memory"):
        vicinal.neighbor_list(positions, 9.0, cell)


def test_unknown_keyword_names_the_function():
    with pytest.raises(TypeError, match=r"neighbor_matrix\(\) .* 'capacity'"):
        vicinal.neighbor_matrix(POSITIONS, 3.0, capacity=5)
