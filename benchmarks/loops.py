"""Verlet lists and fused Lennard-Jones along one trajectory of liquid argon, beside their peers."""

import statistics
import time
import tracemalloc

import ase.build
import ase.units
import numpy as np

import vicinal
from vicinal.potentials import lennard_jones

from . import lammps_process
from .timing import fingerprint, milliseconds, print_table

EPSILON, SIGMA, MASS = 0.0104, 3.4, 39.948
CUTOFF, SKIN, FEMTOSECONDS, KELVIN = 8.5, 1.0, 5.0, 90.0
STEPS, ROUNDS = 200, 5


def integrate(positions, velocities, forces_at, steps, timestep=FEMTOSECONDS * ase.units.fs):
    """Leapfrog, in place. Yields after each step."""
    for _ in range(steps):
        velocities += timestep / MASS * forces_at(positions)
        positions += timestep * velocities
        yield positions


def with_verlet_list(positions, cell, params):
    verlet = vicinal.verlet_list(positions, CUTOFF, cell, skin=SKIN, layout=None)
    return lambda moved: lennard_jones(verlet.update(moved, inplace=True), params=params).forces


def melted(repeats=(15, 20, 25)):
    """30,000 atoms at the density of the triple point: positions, velocities, cell and params."""
    argon = ase.build.bulk("Ar", "fcc", a=5.71, cubic=True).repeat(repeats)
    positions, cell, params = argon.positions, argon.cell.array, np.array([[EPSILON, SIGMA]])
    velocities = np.random.default_rng(0).normal(size=positions.shape)
    forces_at = with_verlet_list(positions, cell, params)
    for kelvin in (400, 400, 300, KELVIN, KELVIN, KELVIN, KELVIN):
        velocities *= np.sqrt(ase.units.kB * kelvin / MASS / np.mean(velocities**2))
        for _ in integrate(positions, velocities, forces_at, 100, 10 * ase.units.fs):
            pass
    return positions % cell.diagonal(), velocities, cell, params


def per_step(runs):
    """The median over rounds, which alternate, of each run's mean time for a step."""
    seconds = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(0.05)
            start = time.perf_counter()
            steps = sum(1 for _ in run())
            seconds[name].append((time.perf_counter() - start) / steps)
    return {name: statistics.median(times) for name, times in seconds.items()}


def list_times(frames, cell):
    import vesin

    def ours(inplace=False, **options):
        verlet = vicinal.verlet_list(frames[0], CUTOFF, cell, skin=SKIN, **options)
        for positions in frames[1:]:
            verlet = verlet.update(positions, inplace=inplace)
            yield verlet

    def theirs():
        calculator = vesin.NeighborList(cutoff=CUTOFF, full_list=True, skin=SKIN)
        return (calculator.compute(each, cell, True, "ijS", copy=False) for each in frames)

    def fresh():
        return (vicinal.neighbor_list(each, CUTOFF, cell) for each in frames[1:])

    def within_cutoff(pairs, positions):
        vectors = positions[pairs.j] - positions[pairs.i] + pairs.shifts @ cell
        kept = np.linalg.norm(vectors, axis=1) < CUTOFF
        return pairs.i[kept], pairs.j[kept], pairs.shifts[kept]

    runs = {
        "fresh": fresh,
        "`strict=False`": lambda: ours(strict=False),
        "`strict=False`, in place": lambda: ours(True, strict=False),
        "strict": ours,
        "vesin": theirs,
    }
    rebuilds, (*own, _) = 0, runs.values()
    steps = zip(*(run() for run in own), _after_first(theirs()), strict=True)
    for step, (pairs, *verlets, peer) in enumerate(steps):
        rebuilds += int(verlets[0].rebuilt[0])
        if step % 40 == 39:
            lists = [within_cutoff(each.neighbors, frames[step + 1]) for each in verlets[:2]]
            lists += [(each.i, each.j, each.shifts) for each in (verlets[2].neighbors, pairs)]
            if len({fingerprint(*each) for each in (*lists, peer)}) > 1:
                raise SystemExit(f"the lists disagree in step {step}")
    return rebuilds, per_step(runs)


def _after_first(items):
    next(items)
    return items


def with_numpy(positions, cell):
    """As a user would write it for one kind of atom, from a half list."""
    pairs = vicinal.neighbor_list(positions, CUTOFF, cell, half=True, vectors=True, distances=True)
    inverse = 1 / (pairs.distances * pairs.distances)
    sixth = SIGMA**6 * inverse * inverse * inverse
    pulls = pairs.vectors * (4 * EPSILON * sixth * (6 - 12 * sixth) * inverse)[:, None]
    size = len(positions)
    forces = [np.bincount(pairs.i, f, size) - np.bincount(pairs.j, f, size) for f in pulls.T]
    return 4 * EPSILON * np.dot(sixth, sixth - 1), np.transpose(forces), -pairs.vectors.T @ pulls


_LAMMPS_MODEL = f"""
pair_style lj/cut {CUTOFF}
pair_coeff 1 1 {EPSILON} {SIGMA}
pair_modify shift yes
fix 1 all nve
timestep {FEMTOSECONDS / 1000}
"""


def peak_megabytes(call):
    """With empty pools, as recycled memory would go uncounted."""
    vicinal._neighbors.cpu.search._idle.clear()
    vicinal._runtime.pool.free_idle_blocks()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def report_lists(frames, cell):
    wrapped, order = frames % cell.diagonal(), np.random.default_rng(0).permutation(frames.shape[1])

    paths = {
        "unwrapped": frames,
        "wrapped": wrapped,
        "wrapped, shuffled": np.ascontiguousarray(wrapped[:, order]),
    }
    rows = []
    for name, path in paths.items():
        rebuilds, seconds = list_times(path, cell)
        fresh = seconds.pop("fresh")
        others = [f"{milliseconds(each)} ({fresh / each:.2f}×)" for each in seconds.values()]
        rows.append([name, rebuilds, milliseconds(fresh), *others])
    print_table(["ms per step (gain over fresh)", "rebuilds", "fresh", *seconds], rows)


def report_potentials(positions, velocities, cell, params):
    def fused(positions, cutoff=CUTOFF):
        return lennard_jones(positions, cutoff, cell, params=params)

    def dynamics(forces_at, steps=STEPS):
        return integrate(positions.copy(), velocities.copy(), forces_at, steps)

    first, each_atoms = fused(positions), params.repeat(len(positions), axis=0)
    for ours, theirs in zip(
        (first.forces, first.virial[0]), with_numpy(positions, cell)[1:], strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)
    seconds = per_step(
        {
            "fused, over a Verlet list": lambda: dynamics(
                with_verlet_list(positions, cell, params)
            ),
            "fused, with no list": lambda: dynamics(lambda moved: fused(moved).forces),
            "over a Verlet list, `params` per atom": lambda: dynamics(
                with_verlet_list(positions, cell, each_atoms)
            ),
            "a list and NumPy": lambda: dynamics(lambda moved: with_numpy(moved, cell)[1], 20),
        }
    )
    argon = ase.Atoms(["Ar"] * len(positions), positions, cell=cell, pbc=True)
    argon.set_velocities(velocities)
    expected = first.energy[0], first.forces, first.virial[0]
    seconds |= lammps_process.step_times(argon, _LAMMPS_MODEL, SKIN, STEPS, expected)
    ours = list(seconds.values())[:2]
    print_table(
        ["a step of dynamics", "ms", "Verlet list's gain", "no list's gain"],
        (
            [name, milliseconds(each), *(f"{each / own:.2f}×" for own in ours)]
            for name, each in seconds.items()
        ),
    )
    peaks = [
        peak_megabytes(lambda c=cutoff: fused(positions, c)) for cutoff in (CUTOFF, 2 * CUTOFF)
    ]
    print("\nPeak MB with no list: {:.1f}, and {:.1f} with eight times the pairs.".format(*peaks))


def report() -> None:
    positions, velocities, cell, params = melted()
    path = integrate(
        positions.copy(), velocities.copy(), with_verlet_list(positions, cell, params), STEPS + 1
    )
    report_lists(np.array([each.copy() for each in path]), cell)
    report_potentials(positions, velocities, cell, params)
