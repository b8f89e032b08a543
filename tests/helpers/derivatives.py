"""A small batch and an energy, with finite differences of the NumPy call as the right answer."""

import numpy as np

import vicinal
from tests.helpers.support import as_batch, liquid, to_numpy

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
