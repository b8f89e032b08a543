"""Argon at constant energy, with the whole run as one `lax.scan`."""

import jax
from argon import CUTOFF, MASS, PARAMS, SKIN, STEPS, TIMESTEP, melting_crystal, report

import vicinal
from vicinal.potentials import lennard_jones

jax.config.update("jax_enable_x64", True)
positions, velocities, cell = map(jax.numpy.asarray, melting_crystal())


def step(state, _):
    positions, velocities, forces, verlet = state
    velocities += TIMESTEP / (2 * MASS) * forces
    positions += TIMESTEP * velocities
    verlet = verlet.update(positions)
    result = lennard_jones(verlet, params=PARAMS)
    velocities += TIMESTEP / (2 * MASS) * result.forces
    values = result.energy[0], MASS / 2 * (velocities**2).sum(), verlet.rebuilt[0]
    return (positions, velocities, result.forces, verlet), values


# Compiled code cannot grow the candidates' buffer, so leave room for a denser moment.
verlet = vicinal.verlet_list(positions, CUTOFF, cell, skin=SKIN, layout=None, skin_capacity=30_000)
state = positions, velocities, lennard_jones(verlet, params=PARAMS).forces, verlet
_, history = jax.lax.scan(step, state, length=STEPS)
report(*(values.tolist() for values in history))
