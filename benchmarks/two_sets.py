"""Searches of `queries` among atoms, beside SciPy and freud. All return indices and distances."""

import freud
import numpy as np
from scipy.spatial import cKDTree

import vicinal

from .timing import milliseconds, print_table, time_side_by_side
from .uneven import liquid

# The atoms, the queries, and the cutoff or the number of nearest atoms.
CASES = {
    "157,464 probes on a grid, 64 atoms, 4 Å": (64, "grid", 4.0),
    "10,000 among 10,000, 5 Å": (10_000, 10_000, 5.0),
    "100,000 among 100,000, 5 Å": (100_000, 100_000, 5.0),
    "100,000 among 3,000, 3.5 Å": (3_000, 100_000, 3.5),
    "1,000 among 100,000, 5 Å": (100_000, 1_000, 5.0),
    "100,000 among 10,000, the nearest": (10_000, 100_000, 1),
    "100,000 among 10,000, the 12 nearest": (10_000, 100_000, 12),
}


def contenders(atoms, count, reach):
    """Each returns the distances that it found."""
    (positions, side), is_count = liquid(atoms), isinstance(reach, int)
    if count == "grid":
        queries = (np.indices((54, 54, 54)).reshape(3, -1).T + 0.5) * (side / 54)
        queries = np.ascontiguousarray(queries)
    else:
        queries = side * np.random.default_rng(1).random((count, 3))
    cell, threads = side * np.eye(3), vicinal.get_num_threads()
    options = {"cutoff": np.inf, "nearest": reach} if is_count else {"cutoff": reach}
    box, centred = freud.Box.cube(side), [np.float32(x - side / 2) for x in (positions, queries)]
    freud.parallel.set_num_threads(threads)

    def ours():
        found = vicinal.neighbor_list(
            positions, cell=cell, queries=queries, distances=True, **options
        )
        return found.distances

    def with_scipy():
        tree = cKDTree(positions, boxsize=side, balanced_tree=False)  # faster than balanced
        if is_count:
            return tree.query(queries, reach, workers=threads)[0].ravel()
        other = cKDTree(queries, boxsize=side, balanced_tree=False)
        return other.sparse_distance_matrix(tree, reach, output_type="ndarray")["v"]

    def with_freud():
        query = {"num_neighbors": reach} if is_count else {"r_max": reach}
        return freud.AABBQuery(box, centred[0]).query(centred[1], query).toNeighborList().distances

    return {"vicinal": ours, "`cKDTree`": with_scipy, "freud": with_freud}


def measure(name):
    calls = contenders(*CASES[name])
    totals = [call().sum(dtype=float) for call in calls.values()]
    if not np.allclose(totals, totals[0], rtol=1e-4):  # freud works in float32
        raise SystemExit(f"{name}: the distances add up to {totals}")
    ours, *peers = time_side_by_side(calls, rounds=3, block_seconds=0.05).values()
    return [name, *map(milliseconds, (ours, *peers)), f"{min(peers) / ours:.1f}×"]


def report() -> None:
    header = ["ms per call", "vicinal", "`cKDTree`", "freud", "the faster over vicinal"]
    print_table(header, map(measure, CASES))
