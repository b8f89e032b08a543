"""Systems of many shapes: one set to fit the cost model on, and another to judge it by."""

import numpy as np

from . import contenders
from .timing import time_side_by_side
from .workloads import Structure, droplet, periodic, slab

METHODS = ("naive", "cell_list", "cluster_tile")


def clumps(rng, atoms, count, box):
    """Droplets scattered through a periodic vacuum."""
    parts = [droplet(rng, atoms // count).positions + box * rng.random(3) for _ in range(count)]
    return Structure(np.concatenate(parts), box * np.eye(3), np.ones(3, bool))


def mist(rng, atoms):
    """A droplet in its own vapour: half of the atoms each, at very different densities."""
    vapour = periodic(rng, atoms - atoms // 2, 0.0005)
    drop = droplet(rng, atoms // 2).positions + vapour.cell.diagonal() / 2
    return vapour._replace(positions=np.concatenate([drop, vapour.positions]))


def wire(rng, atoms):
    length = atoms / 0.08 / 64
    pbc = np.array([False, False, True])
    return Structure(rng.random((atoms, 3)) * [8, 8, length], np.diag([0, 0, length]), pbc)


BUILDERS = {
    "liquid": lambda rng, n: periodic(rng, n, 0.1),
    "crystal": lambda rng, n: periodic(rng, n, 0.07, skew=0.25),
    "gas": lambda rng, n: periodic(rng, n, 0.002),
    "droplet": droplet,
    "slab": slab,
    "wire": wire,
    "mist": mist,
    "clumps": lambda rng, n: clumps(rng, n, 8, 60 * n ** (1 / 3)),
}

# Kind, atoms, systems and cutoff.
SWEEP = [
    *[
        ("liquid", n, 1, c)
        for n, c in [(10, 3), (100, 5), (300, 3), (300, 12), (1000, 5), (1000, 25)]
    ],
    *[
        ("liquid", n, 1, c)
        for n, c in [(3000, 8), (3000, 20), (10_000, 3), (10_000, 12), (100_000, 5)]
    ],
    *[
        ("droplet", n, 1, c)
        for n, c in [(10, 5), (100, 3), (300, 5), (1000, 8), (1000, 25), (3000, 15)]
    ],
    *[("droplet", n, 1, c) for n, c in [(30_000, 3), (100_000, 6)]],
    *[("crystal", n, 1, c) for n, c in [(10, 25), (50, 12), (200, 6), (5000, 6)]],
    *[("slab", n, 1, c) for n, c in [(100, 6), (1000, 4), (3000, 12), (50_000, 5)]],
    *[("clumps", n, 1, c) for n, c in [(200, 5), (2000, 3), (2000, 15), (20_000, 6), (100_000, 4)]],
    *[("gas", n, 1, c) for n, c in [(500, 3), (5000, 10), (50_000, 3)]],
    *[("mist", n, 1, c) for n, c in [(2000, 5), (20_000, 3), (20_000, 12)]],
    *[("wire", n, 1, c) for n, c in [(200, 8), (20_000, 5)]],
    *[("droplet", n, b, c) for n, b, c in [(20, 1000, 5), (150, 200, 4), (600, 50, 6)]],
    *[("crystal", n, b, c) for n, b, c in [(10, 500, 6), (60, 200, 5), (200, 50, 3), (30, 30, 15)]],
    ("slab", 80, 100, 6),
]


def build(kind, atoms, systems, seed=0):
    rng = np.random.default_rng(seed)
    return [BUILDERS[kind](rng, atoms) for _ in range(systems)]


def time_methods(structures, cutoff, methods, rounds, **options):
    """Seconds for each method. One that is twice ten times slower than the fastest stops there."""
    calls = {m: contenders.with_vicinal(structures, cutoff, method=m, **options) for m in methods}
    trials = [time_side_by_side(calls, rounds=1, block_seconds=1e-3) for _ in range(2)]
    seconds = {method: min(trial[method] for trial in trials) for method in calls}
    close = {m: call for m, call in calls.items() if seconds[m] < 10 * min(seconds.values())}
    return seconds | time_side_by_side(close, rounds, block_seconds=0.01)


def load_kernels():
    for method in METHODS:
        options = {"method": method, "sort": True, "vectors": True, "exclude": [[0, 1]]}
        contenders.with_vicinal(build("liquid", 50, 1), 3.0, **options)()
