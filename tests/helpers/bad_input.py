"""Wrong arguments for a search, for the tests on the host and on the GPU."""

import ase
import numpy as np

import vicinal
from tests.helpers.support import liquid
from vicinal import SystemCutoffs

POSITIONS, CELL, _ = STRUCTURE = liquid(12)
CUBE = 3.0 * np.eye(3)
FRAMES, QUERIES = POSITIONS.reshape(2, 6, 3), POSITIONS[:5] + 0.5
PROBED = {"queries": QUERIES}
HALVES = PROBED | {"batch_ptr": [0, 6, 12]}


def with_value(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


class ForeignArray:
    def __dlpack__(self): ...


# Changes to a valid call on `STRUCTURE`, each with a pattern that its error message must match.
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
    ({"positions": POSITIONS[:, :2]}, r"shape \(N, 3\), got \(12, 2\).* add a column of zeros"),
    ({"positions": FRAMES, "batch_ptr": [0, 12]}, "batch_ptr cannot be passed with frames"),
    ({"positions": FRAMES[..., :2]}, r"got \(2, 6, 2\).* add a column of zeros"),
    ({"positions": FRAMES[None]}, r"positions must have shape \(N, 3\)"),
    ({"positions": FRAMES, "queries": FRAMES[:1]}, "queries has 1 frames, but positions has 2"),
    ({"positions": FRAMES, "cutoff": vicinal.Radii(np.ones((6, 2)))}, "radii must have shape"),
    ({"positions": FRAMES, "cell": np.ones((2, 3))}, "add three angles of 90"),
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
    ({"cell": [5, -5, 5]}, "lengths of the cell must be 0 or more|lengths and angles that no"),
    *[
        ({"cell": [5, 5, 5, *angles]}, "cannot have the angles|lengths and angles that no cell")
        for angles in ([120] * 3, [30, 40, 70], [90, 90, 0], [90, 90, 180], [90, np.nan, 90])
    ],
    ({"cell": [5, 5, 5, 90]}, "cell must have shape"),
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
    ({"sort": "length"}, 'sort must be True, False or "distance"'),
    ({"cutoff": SystemCutoffs([3.0, 3.0])}, r"SystemCutoffs must have shape \(1,\)"),
    ({"cutoff": SystemCutoffs(np.array([3, np.inf])), "batch_ptr": [0, 6, 12]}, "system 1 has inf"),
    ({"queries": with_value(QUERIES, 3, np.nan)}, "queries must be finite.* query 3 is at .*nan"),
    (
        HALVES | {"queries": with_value(QUERIES, 3, np.inf), "query_idx": [1, 0, 0, 1, 0]},
        r"query 3 \(system 1, its query 1\)",
    ),
    (
        HALVES | {"positions": with_value(POSITIONS, 7, np.nan), "query_ptr": [0, 2, 5]},
        r"atom 7 \(system 1, its atom 1\)",
    ),
    ({"queries": with_value(QUERIES, (3, 0), 1e30)}, "query 3 .*shifts must fit int32"),
    ({"queries": QUERIES[0]}, r"queries must have shape \(M, 3\).* for one point"),
    ({"query_ptr": [0, 5]}, "queries is not given"),
    (PROBED | {"half": True}, "half cannot be combined with queries"),
    (PROBED | {"query_idx": [0, 0, 0, 1, 0]}, "query_idx puts query 3 in system 1"),
    (PROBED | {"targets": [4, 5]}, r"targets\[1\] is 5.* 5 queries"),
    (PROBED | {"exclude": [[4, 11], [5, 0]]}, r"exclude\[1, 0\] is 5.* 5 queries"),
    (PROBED | {"exclude": [[4, 11], [0, 12]]}, r"exclude\[1, 1\] is 12.* 12 atoms"),
    (PROBED | {"cutoff": vicinal.Radii(np.ones(12))}, "pass query_radii"),
    (PROBED | {"cutoff": vicinal.Radii(np.ones(12), np.ones(4))}, r"query_radii must have shape"),
    (PROBED | {"cutoff": vicinal.Radii(np.ones(12), 2.0 - np.arange(5))}, "query 3 has -1"),
    (PROBED | {"cutoff": vicinal.TypeCutoffs([1] * 12, {}, 1.0, "X")}, "both hold strings"),
    ({"cutoff": vicinal.Radii(np.ones(12), 1.0)}, "query_radii is given, but queries is not"),
    (HALVES, "pass query_ptr or query_idx"),
    (HALVES | {"query_ptr": [0, 2, 4]}, "query_ptr must run from 0 to the number of queries, 5"),
    (HALVES | {"query_ptr": [0, 7, 5]}, "query_ptr must not decrease.* system 1 runs from 7 to 5"),
    (HALVES | {"query_ptr": [0, 5]}, "query_ptr describes 1 systems"),
    (HALVES | {"query_ptr": [0, 2, 5], "batch_ptr": [0, 6, 11]}, "number of atoms, 12"),
    (HALVES | {"query_ptr": [0, 2, 5], "query_idx": [0] * 5}, "only one"),
]
