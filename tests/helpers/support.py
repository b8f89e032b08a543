"""Independent answers and comparisons. Nothing here uses vicinal's own search."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import vicinal
from tests.helpers.oracle import reference_pairs
from vicinal._neighbors.inputs.cutoffs import RULES

ROOT = Path(__file__).parents[2]
METHODS = ("naive", "cell_list", "cluster_tile")
CASES = {
    case["name"]: case for case in json.loads((ROOT / "tests/data/neighbors.json").read_text())
}


class Structure(NamedTuple):
    positions: np.ndarray
    cell: np.ndarray
    pbc: np.ndarray

    def reference(self, cutoff):
        return reference_pairs(self.positions, cutoff, self.cell, self.pbc)

    def vectors(self, pairs):
        """The defining formula, for rows `i, j, Sa, Sb, Sc`."""
        r = self.positions.astype(float)
        cell = np.where(self.pbc[:, None], self.cell, 0.0)
        a, b, c = (pairs[:, [2 + axis]] * cell[axis] for axis in range(3))
        return (r[pairs[:, 1]] - r[pairs[:, 0]]) + ((a + b) + c)


def lengths(vectors):
    x, y, z = vectors.T
    return np.sqrt((x * x + y * y) + z * z)


def case_structure(name, dtype=np.float64):
    case = CASES[name]
    positions = np.array(case["positions"], dtype).reshape(-1, 3)
    return Structure(positions, np.array(case["cell"] or np.zeros((3, 3))), np.array(case["pbc"]))


def liquid(atoms, seed=0, density=0.1):
    side = (max(atoms, 1) / density) ** (1 / 3)
    positions = side * np.random.default_rng(seed).random((atoms, 3))
    return Structure(positions, side * np.eye(3), np.ones(3, bool))


def as_batch(structures):
    positions, cells, pbc = zip(*structures, strict=True)
    return {
        "positions": np.concatenate(positions),
        "cell": np.array(cells),
        "pbc": np.array(pbc),
        "batch_ptr": np.cumsum([0, *map(len, positions)]),
    }


def joined(references, structures):
    offsets = np.cumsum([0, *(len(s.positions) for s in structures)])
    moved = [
        pairs + np.array([k, k, 0, 0, 0]) for pairs, k in zip(references, offsets, strict=False)
    ]
    return np.concatenate(moved)


def in_order(pairs):
    return pairs[np.lexsort(pairs.T[::-1])]


def tiled_case(name, dtype, atoms):
    """A case repeated to about so many atoms, and its pairs.

    Brute force would take minutes here. So the oracle's pairs of one tile, at a cutoff wider by
    the rounding of the move, are repeated and then put to the defining test.
    """
    (positions, cell, pbc), cutoff = case_structure(name), CASES[name]["cutoff"]
    count = len(positions)
    axes = pbc if pbc.any() else ~pbc
    repeats = np.where(axes, int(np.ceil((atoms / count) ** (1 / axes.sum()))), 1)
    steps = (
        cell * pbc[:, None] if pbc.any() else np.diag(1.1 * np.ptp(positions, axis=0) + 2 * cutoff)
    )
    tiles = np.array(list(np.ndindex(*repeats)))
    moved = ((tiles @ steps)[:, None] + positions).reshape(-1, 3)
    structure = Structure(moved.astype(dtype), cell * repeats[:, None], pbc)

    margin = 1e-6 * cutoff + 8 * np.abs(structure.positions - moved).max()
    wide = case_structure(name).reference(cutoff + margin)
    shifts, reached = np.divmod(tiles[:, None] + wide[:, 2:], repeats)
    i = count * np.arange(len(tiles))[:, None] + wide[:, 0]
    j = count * np.ravel_multi_index(np.moveaxis(reached, 2, 0), repeats) + wide[:, 1]
    pairs = np.column_stack([i.ravel(), j.ravel(), shifts.reshape(-1, 3)])
    return structure, in_order(pairs[lengths(structure.vectors(pairs)) < cutoff])


def first_half(pairs):
    """Flags the rows with i < j, or with i == j and no negative first shift."""
    signs = np.sign(pairs[:, 2:]) @ [4, 2, 1]
    return (pairs[:, 0] < pairs[:, 1]) | ((pairs[:, 0] == pairs[:, 1]) & (signs >= 0))


def to_numpy(value):
    if not hasattr(value, "shape") or isinstance(value, np.ndarray):
        return value
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    return value.get() if hasattr(value, "get") else np.array(np.asarray(value))


def on_host(result):
    """Any framework's result with NumPy's arrays."""
    return type(result)(**{name: to_numpy(value) for name, value in vars(result).items()})


def converted(arguments, convert, keep=()):
    """A call's arguments with `convert` applied to NumPy's arrays, but for those named."""

    def visit(value):
        if isinstance(value, (*RULES, vicinal.Groups, vicinal.TypeParams)):
            return type(value)(*[visit(getattr(value, name)) for name in value.__match_args__])
        if isinstance(value, tuple):
            return tuple(map(visit, value))
        return convert(value) if isinstance(value, np.ndarray) else value

    return {name: value if name in keep else visit(value) for name, value in arguments.items()}


def jitted(function, constants, **arguments):
    """Calls it under `jax.jit`, with `out` and all NumPy's arrays traced but for those named."""
    import jax

    def run(arrays, out):
        supply = iter(arrays)
        return function(**converted(arguments, lambda _: next(supply), constants) | {"out": out})

    arrays = []
    converted(arguments, arrays.append, constants)
    return jax.jit(run)(arrays, arguments.get("out"))


def row_slots(result):
    """The flat slots of a result's pairs, row after row."""
    if isinstance(result, vicinal.NeighborMatrix):
        starts = np.arange(len(result.counts)) * result.indices.shape[1]
    else:
        starts = result.ptr[:-1]
    packed = np.cumsum(result.counts) - result.counts
    return np.repeat(starts - packed, result.counts) + np.arange(result.counts.sum())


def table(result):
    """A result's pairs as rows `i, j, Sa, Sb, Sc`, row after row."""
    result = on_host(result)
    slots = row_slots(result)
    if isinstance(result, vicinal.NeighborMatrix):
        i, j = result.row_atoms.repeat(result.counts), result.indices.reshape(-1)[slots]
    else:
        i, j = result.i[slots], result.j[slots]
    return np.column_stack([i, j, result.shifts.reshape(-1, 3)[slots]]).astype(np.int64)


def assert_same_pairs(result, expected):
    result = on_host(result)
    np.testing.assert_array_equal(result.row_atoms.repeat(result.counts), expected[:, 0])
    np.testing.assert_array_equal(in_order(table(result)), expected)


def run_python(*arguments, check=True, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert not (check and done.returncode), done.stdout[-4000:] + done.stderr[-4000:]
    return done
