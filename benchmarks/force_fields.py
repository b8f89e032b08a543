"""Exclusions, sums of potentials and parameters by type, each beside the plain call and LAMMPS.

The atoms stand still, so no Verlet list is rebuilt, in either program.
"""

import math
from pathlib import Path

import ase
import ase.io
import numpy as np

import vicinal
from vicinal.potentials import damped_shifted_force, lennard_jones

from . import lammps_process
from .timing import milliseconds, print_table, time_side_by_side

CUTOFF, SKIN, ALPHA = 10.0, 1.0, 0.2
OXYGEN, CHARGE = (0.00674, 3.166), 0.4238  # SPC/E
COULOMB_CONSTANT = 14.399645  # as LAMMPS has it
_WATER_MODEL = f"""
pair_style lj/cut/coul/dsf {ALPHA} {CUTOFF}
pair_coeff * * 0 1
pair_coeff 2 2 {OXYGEN[0]} {OXYGEN[1]}
pair_modify shift yes
neigh_modify exclude molecule/intra all
"""
KOB_ANDERSEN = {(1, 1): (1.0, 1.0), (1, 2): (1.5, 0.8), (2, 2): (0.5, 0.88)}


def both_ways(potential, positions, cutoff, cell, skin, params, **options):
    """The call with no list, and that with an update of a Verlet list."""
    verlet = vicinal.verlet_list(positions, cutoff, cell, skin=skin, layout=None, **options)
    return (
        lambda: potential(positions, cutoff, cell, params=params, **options),
        lambda: potential(verlet.update(positions), params=params),
    )


def print_times(title, calls, peers):
    """Each row is compared with the first."""
    flat = {(name, k): call for name, both in calls.items() for k, call in enumerate(both)}
    for call in flat.values():
        call()
    seconds, first = time_side_by_side(flat, rounds=5), next(iter(calls))

    def text(time, k):
        return f"{milliseconds(time)} ({time / seconds[first, k]:.2f})"

    rows = [[name, *(text(seconds[name, k], k) for k in range(2))] for name in calls]
    rows += [[name, "", text(time, 1)] for name, time in peers.items()]
    print_table([f"{title}: ms (over the first row)", "no list", "Verlet list"], rows)


def report_water():
    water = ase.io.read(Path(__file__).parent.parent / "examples/water.extxyz").repeat((2, 2, 3))
    is_oxygen, molecules = water.numbers == 8, np.arange(len(water)) // 3
    charges = np.where(is_oxygen, -2 * CHARGE, CHARGE)
    cores = np.where(is_oxygen[:, None], OXYGEN, (0.0, 1.0))
    typed = vicinal.TypeParams(water.numbers, {(8, 8): OXYGEN, (1, 8): (0, 1), (1, 1): (0, 1)})
    bonded = (3 * molecules[::3, None, None] + [[0, 1], [0, 2], [1, 2]]).reshape(-1, 2)
    nonbonded = lennard_jones + damped_shifted_force(ALPHA, COULOMB_CONSTANT)
    geometry, groups = (water.positions, CUTOFF, water.cell.array, SKIN), vicinal.Groups(molecules)
    calls = {
        "with `Groups`": both_ways(nonbonded, *geometry, (typed, charges), exclude=groups),
        "with a list of exclusions": both_ways(
            nonbonded, *geometry, (typed, charges), exclude=bonded
        ),
        "with no exclusions": both_ways(nonbonded, *geometry, (typed, charges)),
        "with `Groups` and ε, σ by atom": both_ways(
            nonbonded, *geometry, (cores, charges), exclude=groups
        ),
        "one Lennard-Jones type, with `Groups`": both_ways(
            lennard_jones, *geometry, [OXYGEN], exclude=groups
        ),
        "the same with no exclusions": both_ways(lennard_jones, *geometry, [OXYGEN]),
    }
    result = calls["with `Groups`"][0]()
    energy = result.energy[0] + COULOMB_CONSTANT * _self_energy() * (charges @ charges)
    water.set_initial_charges(charges)
    water.set_array("mol-id", molecules + 1)
    expected = energy, result.forces, result.virial[0]
    # LAMMPS has its erfc to 1.5e-7.
    peers = lammps_process.step_times(water, _WATER_MODEL, SKIN, 10, expected, 1e-4)
    print_times(f"Water, {len(water):,} atoms", calls, peers)


def _self_energy():
    """LAMMPS adds this for each unit charge. It exerts no force."""
    gaussian = 2 * ALPHA / math.sqrt(math.pi) * math.exp(-((ALPHA * CUTOFF) ** 2))
    return -(math.erfc(ALPHA * CUTOFF) / CUTOFF + gaussian / 2 + ALPHA / math.sqrt(math.pi))


def report_mixture():
    random, spacing, side = np.random.default_rng(0), 1.2 ** (-1 / 3), 32
    positions = spacing * random.normal(np.indices((side,) * 3).reshape(3, -1).T + 0.5, 0.07)
    types, cell = 1 + (random.random(len(positions)) < 0.2), side * spacing * np.eye(3)
    params = vicinal.TypeParams(types, KOB_ANDERSEN)
    lengths = {pair: 2.5 * sigma for pair, (_, sigma) in KOB_ANDERSEN.items()}
    cutoffs, skin = vicinal.TypeCutoffs(types, lengths), 0.3
    calls = {
        "one type": both_ways(lennard_jones, positions, 2.5, cell, skin, [[1.0, 1.0]]),
        "`TypeParams`": both_ways(lennard_jones, positions, 2.5, cell, skin, params),
        "and `TypeCutoffs`": both_ways(lennard_jones, positions, cutoffs, cell, skin, params),
    }
    model = ["pair_style lj/cut 2.5", "pair_modify shift yes"] + [
        f"pair_coeff {a} {b} {epsilon} {sigma} {lengths[a, b]}"
        for (a, b), (epsilon, sigma) in KOB_ANDERSEN.items()
    ]
    mixture, result = (
        ase.Atoms(types, positions, cell=cell, pbc=True),
        calls["and `TypeCutoffs`"][0](),
    )
    expected = result.energy[0], result.forces, result.virial[0]
    peers = lammps_process.step_times(mixture, "\n".join(model), skin, 100, expected)
    print_times(f"Kob-Andersen, {len(types):,} atoms", calls, peers)


def report() -> None:
    report_water()
    report_mixture()
