"""The argon that three examples simulate, in eV, Å and atomic mass units."""

import ase.build
import ase.units
import numpy as np

CUTOFF, SKIN, PARAMS = 8.5, 1.0, [[0.0104, 3.4]]  # one ε and σ for all atoms
MASS, TIMESTEP, STEPS = 39.948, 5 * ase.units.fs, 400


def melting_crystal():
    """The positions, velocities and cell of 256 atoms."""
    crystal = ase.build.bulk("Ar", "fcc", a=5.7, cubic=True).repeat(4)
    speed = np.sqrt(ase.units.kB * 200 / MASS)
    velocities = np.random.default_rng(0).normal(0, speed, (len(crystal), 3))
    return crystal.positions, velocities, crystal.cell.array


def report(potential, kinetic, rebuilt):
    """Takes a value of each for every step."""
    potential, kinetic = np.array(potential), np.array(kinetic)
    drift, exchanged = np.ptp(potential + kinetic), np.ptp(kinetic)
    print(f"{sum(rebuilt)} rebuilds in {len(rebuilt)} steps")
    print(f"the kinetic energy varied by {exchanged:.2f} eV, and the total by {drift:.4f} eV")
    assert drift < 1e-3 * exchanged and 0 < sum(rebuilt) < len(rebuilt) / 5
