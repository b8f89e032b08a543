"""A small batch and an energy, with finite differences of the NumPy call as the right answer."""

import numpy as np

import vicinal
from tests.helpers.support import as_batch, liquid, to_numpy
from tests.helpers.walks import soft

CUTOFF = 2.9
_parts = [liquid(5, seed=3), liquid(0), liquid(4, seed=4)]
_skew = np.eye(3) + 0.15 * np.random.default_rng(5).uniform(-1, 1, (3, 3))
BATCH = as_batch([p._replace(positions=p.positions @ _skew, cell=p.cell @ _skew) for p in _parts])
BATCH["positions"][1] += 2 * BATCH["cell"][0, 0]
BATCH["pbc"][2, 1] = False
POSITIONS, CELLS = BATCH.pop("positions"), BATCH.pop("cell")
BATCH = {name: array.tolist() for name, array in BATCH.items()}
LABELLED = {"pbc": BATCH["pbc"], "batch_idx": np.array([2, 0, 0, 2, 0, 2, 0, 0, 2])}

# The function, whether each system has its own cell, and the options.
CALLS = {
    "exact": (vicinal.neighbor_list, True, BATCH),
    "one system": (vicinal.neighbor_list, False, {"half": True, "self_pairs": True}),
    "capacity": (vicinal.neighbor_list, False, BATCH | {"capacity": 200, "check": False}),
    "segments": (vicinal.neighbor_list, True, LABELLED | {"segments": [90, 3, 70]}),
    "matrix": (vicinal.neighbor_matrix, True, LABELLED | {"targets": np.array([8, 0, 4, 0])}),
    "width": (vicinal.neighbor_matrix, True, BATCH | {"width": 24, "fill_value": -1}),
}
FIXED_CALLS = ("capacity", "segments", "width")
MEASURES = [("vectors",), ("distances",), ("vectors", "distances")]


def energy_of(result):
    """Depends on each measure that is there. Padding is left in: its gradient must be zero."""
    energy = 0.0
    if result.distances is not None:
        energy = energy + (result.distances + (1.0 + result.distances) ** -2).sum()
    if result.vectors is not None:
        x, y, z = (result.vectors[..., axis] for axis in range(3))
        energy = energy + (0.3 * x + 0.1 * x * y * z + 0.2 * z * z).sum()
    return energy


def energy_function(name, measures=("vectors", "distances")):
    """A function of positions and cell, and NumPy's values for these."""
    search, stacked, options = CALLS[name]

    def energy(positions, cell):
        asked = dict.fromkeys(measures, True)
        return energy_of(search(positions, CUTOFF, cell, **options, **asked))

    return energy, POSITIONS, CELLS if stacked else CELLS[0]


QUERIES = np.random.default_rng(6).uniform(0, 4, (4, 3))
BOXES = np.array(
    [[4.0, 4.5, 5.0, 80, 90, 105], [4.2, 4.2, 4.2, 90, 90, 90], [5, 4, 4, 90, 90, 120]]
)
# The function, the positions, the cell and the options of calls with `QUERIES`.
QUERY_CALLS = {
    "one system": (vicinal.neighbor_list, POSITIONS, CELLS[0], {"capacity": 200}),
    "segments": (
        vicinal.neighbor_list,
        POSITIONS,
        CELLS,
        LABELLED | {"query_idx": [2, 0, 1, 2], "segments": [90, 3, 70], "sort": "distance"},
    ),
    "matrix": (
        vicinal.neighbor_matrix,
        POSITIONS,
        CELLS,
        BATCH | {"query_ptr": [0, 1, 1, 4], "targets": [3, 0, 3], "width": 24},
    ),
    "frames": (vicinal.neighbor_list, POSITIONS.reshape(3, 3, 3), BOXES, {"capacity": 200}),
    "pair_fn": (
        vicinal.neighbor_list,
        POSITIONS,
        CELLS[0],
        {"capacity": 200, "pair_fn": soft, "params": np.linspace([1, 2], [2, 1], 13)},
    ),
}


def query_energy_function(name):
    """A function of positions, queries and cell, and NumPy's values for these."""
    search, positions, cell, options = QUERY_CALLS[name]

    def energy(positions, queries, cell):
        asked = {} if "pair_fn" in options else {"vectors": True, "distances": True}
        result = search(positions, CUTOFF, cell, queries=queries, **options, **asked)
        return energy_of(result) if asked else result.pair_energies.sum()

    return energy, (positions, QUERIES, cell)


def slopes_in_each(function, point):
    return [
        slopes(lambda value, k=k: function(*point[:k], value, *point[k + 1 :]), point[k])
        for k in range(len(point))
    ]


def slopes(function, point, step=1e-5):
    """Central differences; the axes of the point come last."""
    columns = []
    for offset in step * np.eye(point.size).reshape(-1, *point.shape):
        columns.append((function(point + offset) - function(point - offset)) / (2 * step))
    return np.stack(columns, axis=-1).reshape(*np.shape(columns[0]), *point.shape)


def gradients(energy, positions, cell):
    return slopes(lambda p: energy(p, cell), positions), slopes(
        lambda c: energy(positions, c), cell
    )


def hessian(energy, positions, cell):
    """In the positions, then the cell."""
    return slopes(lambda c: slopes(lambda p: energy(p, c), positions, 1e-4), cell, 1e-4)


def assert_close(found, expected, tolerance=1e-6):
    for each, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            to_numpy(each), to_numpy(right), rtol=tolerance, atol=tolerance, equal_nan=False
        )
