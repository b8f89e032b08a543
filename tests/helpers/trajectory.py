"""A short trajectory of a small batch, for Verlet lists and potentials in any framework."""

import numpy as np

import vicinal
from tests.helpers.support import as_batch, converted, liquid
from tests.helpers.walks import soft_sums

BATCH = as_batch([liquid(30), liquid(0), liquid(20, seed=1)])
BATCH["pbc"][2, 1], BATCH["cell"][2, 1] = False, np.nan
POSITIONS, CELL = BATCH["positions"], BATCH["cell"]
REST = {"cutoff": 3.0, "pbc": BATCH["pbc"], "batch_ptr": BATCH["batch_ptr"]}
PARAMS = np.random.default_rng(0).random((50, 2))
# The first system drifts out of its skin after a few steps, while the last one stays.
PATH = POSITIONS + np.arange(6)[:, None, None] * 0.06 * (np.arange(50) < 9)[:, None]
REBUILT = [[step == 3, False, False] for step in range(6)]


def start(move, **options):
    call = {"positions": POSITIONS, "cell": CELL, "skin": 0.5} | REST | options
    return vicinal.verlet_list(**converted(call, move))


def sums_at(positions):
    return soft_sums(BATCH | {"positions": positions, "cutoff": 3.0}, PARAMS)
