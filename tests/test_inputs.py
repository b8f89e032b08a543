"""The forms that input may take, and the errors for those that it may not."""

import math
import re

import ase
import ase.build
import numpy as np
import pytest
from support import as_batch, assert_same_pairs, liquid, table

import vicinal
from vicinal._neighbors.cpu import faults
from vicinal._runtime import memory

POSITIONS, CELL, _ = STRUCTURE = liquid(12)
CUBE = 3.0 * np.eye(3)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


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


def with_value(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


class ForeignArray:
    def __dlpack__(self): ...


BAD_INPUT = [
    ({"positions": with_value(POSITIONS, (7, 1), np.nan)}, "atom 7 is at .*nan"),
    ({"positions": with_value(POSITIONS, (7, 1), -np.inf), "cell": None}, "atom 7 is at .*-inf"),
    (
        {"positions": with_value(POSITIONS, 7, np.inf), "batch_ptr": [0, 5, 5, 12]},
        r"atom 7 \(system 2",
    ),
    (
        {"positions": with_value(POSITIONS, 7, np.nan), "batch_idx": [1, 0] * 6},
        r"atom 7 \(system 0",
    ),
    ({"positions": with_value(POSITIONS, 0, np.nan), "nearest": 3}, "atom 0 is at .*nan"),
    ({"positions": POSITIONS[:, :2]}, r"positions must have shape \(N, 3\), got \(12, 2\)"),
    ({"positions": POSITIONS.reshape(2, 6, 3)}, "pass batch_ptr"),
    ({"positions": [[0, 0, 0], [1, 1]]}, "positions is not a rectangular array"),
    ({"positions": POSITIONS.astype(np.float16)}, "positions must hold .*float16"),
    ({"positions": POSITIONS + 1j}, "complex"),
    ({"positions": "water.xyz"}, "got a str"),
    ({"positions": ForeignArray()}, "cannot be read as an array"),
    ({"positions": np.ma.masked_greater(POSITIONS, 2)}, "masked"),
    ({"positions": ase.Atoms("H")}, "cell cannot be passed with ase.Atoms"),
    ({"positions": [ase.Atoms("H"), 3], "cell": None}, "item 1 is a int"),
    ({"positions": ase.Atoms("H", pbc=True), "cell": None}, "zero or linearly dependent"),
    ({"positions": with_value(POSITIONS, (4, 0), 1e11)}, "shifts must fit int32.* atom 4"),
    ({"positions": with_value(POSITIONS, (4, 0), 1e30)}, "atom 4 .*shifts must fit int32"),
    ({"positions": with_value(POSITIONS, 4, 1e308)}, "atom 4 .*shifts must fit int32"),
    *[
        ({"cutoff": value}, "cutoff must be positive and finite")
        for value in (0, -1.0, np.nan, np.inf, 10**400)
    ],
    *[
        ({"cutoff": value}, "cutoff must be a number")
        for value in ("5", None, True, 1j, [1.0], np.ones(12))
    ],
    ({"cutoff": ()}, "empty tuple"),
    ({"cutoff": (3.0, -1.0)}, r"cutoff\[1\] must be positive"),
    ({"cutoff": vicinal.Radii([1.0] * 11)}, r"radii must have shape \(12,\)"),
    ({"cutoff": vicinal.Radii([1.0] * 11 + [-1.0])}, "atom 11 has -1"),
    ({"cutoff": vicinal.TypeCutoffs([1] * 12, {("H", "H"): 1.0})}, "two integers"),
    ({"cutoff": vicinal.TypeCutoffs([1] * 12, {(1, 8): 1.0, (8, 1): 2.0})}, "its reverse 1.0"),
    ({"cutoff": vicinal.TypeCutoffs([1] * 12, {(1, 1): np.nan})}, r"types \(1, 1\) must be"),
    ({"cutoff": vicinal.TypeCutoffs([1.5] * 12, {})}, "types must hold integers"),
    ({"cell": [[1, 2, 3], [4, 5, 6], [7, 8, 9]]}, "linearly dependent"),
    (
        {"cell": [[0.1, 0.2, 0.3], [0.3, 0.6, 0.9], [0, 0, 1]], "pbc": [True, True, False]},
        "linearly dependent",
    ),
    (
        {"cell": np.float32([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]) * 10 / 3},
        "linearly dependent",
    ),
    ({"cell": [CELL, 0 * CELL], "batch_ptr": [0, 6, 12]}, "vectors of system 1 are zero"),
    ({"cell": with_value(CELL, (1, 2), np.nan)}, "cell is not finite.* vector 1"),
    ({"cell": [5, 5, 5]}, "numpy.diag"),
    ({"cell": [CELL, CELL]}, "pass batch_ptr or batch_idx"),
    ({"cell": [CELL] * 3, "batch_ptr": [0, 6, 12]}, r"for 2 systems, \(2, 3, 3\)"),
    ({"cell": None, "pbc": True}, "no cell is given"),
    ({"pbc": [True, False]}, r"pbc must have shape \(3,\)"),
    ({"pbc": "TTF"}, "pbc must hold booleans"),
    ({"pbc": [2, 0, 0]}, "pbc must hold booleans"),
    ({"batch_ptr": [1, 12]}, "batch_ptr must run from 0"),
    ({"batch_ptr": [0, 6]}, "number of atoms, 12"),
    ({"batch_ptr": np.uint8([0, 8, 4, 12])}, "system 1 runs from 8 to 4"),
    ({"batch_ptr": [0.0, 12.0]}, "batch_ptr must hold integers"),
    ({"batch_ptr": []}, "batch_ptr must have shape"),
    ({"batch_ptr": [0, 12], "batch_idx": [0] * 12}, "only one"),
    ({"batch_ptr": [0, 12], "num_systems": 2}, "num_systems is 2"),
    ({"batch_idx": [0] * 11}, r"batch_idx must have shape \(12,\)"),
    ({"batch_idx": [0] * 11 + [-1]}, "atom 11 in system -1"),
    ({"batch_idx": [0] * 11 + [10**12]}, "atom 11 in system 1000000000000"),
    ({"batch_idx": [0] * 11 + [2], "cell": [CELL] * 2}, "there are 2 systems"),
    ({"targets": [0, 12]}, r"targets\[1\] is 12"),
    ({"targets": [-1]}, r"targets\[0\] is -1"),
    ({"targets": np.ones(12, bool)}, "flatnonzero"),
    ({"exclude": [[0, 1], [2, 12]]}, r"exclude\[1, 1\] is 12"),
    ({"exclude": [[0, 1, 2]]}, "exclude must have shape"),
    ({"nearest": 0}, "nearest must be an integer from 1"),
    ({"nearest": 3, "half": True}, "half cannot be combined with nearest"),
    ({"tie_tolerance": 0.1}, "nearest=k, which is not given"),
    ({"half": "no"}, "half must be True or False"),
    ({"method": "kd_tree"}, "one of 'auto', 'naive'"),
    ({"capacity": -1}, "capacity must be an integer"),
    ({"capacity": 10**13}, "capacity of .* does not fit in memory"),
    ({"segments": 10**13}, "segments of .* does not fit in memory"),
    ({"batch_idx": [0] * 12, "num_systems": 2**31 - 1}, "num_systems=.* does not fit in memory"),
    (
        {
            "positions": [[0, -0.05, 0], [0, 0.05, 0]],
            "cutoff": 1.2,
            "cell": [[1, 0, 0], [1.5e9, 1, 0], [0, 0, 1]],
        },
        "shifts must fit int32",
    ),
    ({"cutoff": 1e4, "cell": CUBE, "nearest": 10**9}, "pairs.* do not fit in memory"),
    (
        {"cutoff": 1e4, "cell": CUBE, "nearest": 12, "tie_tolerance": 1e4},
        "pairs.* do not fit in memory",
    ),
    (
        {"positions": np.zeros((10**6, 3)), "nearest": 1, "tie_tolerance": 0},
        "pairs.* do not fit in memory",
    ),
    ({"capacity": 5, "segments": [5]}, "only one"),
    ({"segments": [5, 5]}, r"segments must have shape \(1,\)"),
    ({"segments": [-5]}, "must not be negative"),
    ({"cutoff": (2.0, 3.0), "capacity": (5, 5, 5)}, "each of the 2 cutoffs"),
    ({"rebuild": [True]}, "pass that as out"),
]


@pytest.mark.parametrize(("changes", "message"), BAD_INPUT, ids=[m[:30] for _, m in BAD_INPUT])
def test_bad_input_is_named(changes, message):
    with pytest.raises(vicinal.InputError, match=message) as caught:
        vicinal.neighbor_list(**{"positions": POSITIONS, "cutoff": 3.0, "cell": CELL} | changes)
    assert isinstance(caught.value, ValueError) and isinstance(caught.value, vicinal.VicinalError)
    assert_same_pairs(vicinal.neighbor_list(POSITIONS, 3.0, CELL), STRUCTURE.reference(3.0))


def ball(radius):
    return 4 / 3 * np.pi * radius**3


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
