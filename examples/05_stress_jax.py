"""Lennard-Jones forces and stress under `jax.jit`, compared with ASE's."""

import ase.build
import jax
import jax.numpy as jnp
import numpy as np
from ase.calculators.lj import LennardJones

import vicinal

jax.config.update("jax_enable_x64", True)
EPSILON, SIGMA, CUTOFF = 0.0104, 3.4, 8.5

argon = ase.build.bulk("Ar", "fcc", a=5.26, cubic=True).repeat(3)
argon.rattle(0.1, seed=0)
# Compiled code needs a fixed size: measure it once, and leave room to spare.
CAPACITY = int(1.25 * vicinal.neighbor_list(argon, CUTOFF, half=True).required)


def pair_energy(distance):
    return 4 * EPSILON * ((SIGMA / distance) ** 12 - (SIGMA / distance) ** 6)


def energy(positions, cell, strain):
    pairs = vicinal.neighbor_list(
        positions @ strain, CUTOFF, cell @ strain, half=True, distances=True, capacity=CAPACITY
    )
    return (pairs.mask * (pair_energy(pairs.distances) - pair_energy(CUTOFF))).sum()


@jax.jit
def forces_and_stress(positions, cell):
    by_position, by_strain = jax.grad(energy, (0, 2))(positions, cell, jnp.eye(3))
    return -by_position, by_strain / jnp.abs(jnp.linalg.det(cell))


forces, stress = forces_and_stress(argon.positions, argon.cell.array)
argon.calc = LennardJones(epsilon=EPSILON, sigma=SIGMA, rc=CUTOFF)
np.testing.assert_allclose(forces, argon.get_forces(), atol=1e-12)
np.testing.assert_allclose(stress, argon.get_stress(voigt=False), atol=1e-12)
print(f"forces and stress equal ASE's; the pressure is {-stress.trace() / 3:.3e} eV/Å³")
