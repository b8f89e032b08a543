"""Argon at constant energy, with each step as one graph of `torch.compile`."""

import torch
from argon import CUTOFF, MASS, PARAMS, SKIN, STEPS, TIMESTEP, melting_crystal, report

import vicinal
from vicinal.potentials import lennard_jones

positions, velocities, cell = map(torch.tensor, melting_crystal())
params = torch.tensor(PARAMS, dtype=torch.float64)


@torch.compile(fullgraph=True)
def step(positions, velocities, forces, verlet):
    velocities = velocities + TIMESTEP / (2 * MASS) * forces
    positions = positions + TIMESTEP * velocities
    verlet = verlet.update(positions)
    result = lennard_jones(verlet, params=params)
    velocities = velocities + TIMESTEP / (2 * MASS) * result.forces
    values = result.energy[0], MASS / 2 * (velocities**2).sum(), verlet.rebuilt[0]
    return (positions, velocities, result.forces, verlet), values


# Compiled code cannot grow the candidates' buffer, so leave room for a denser moment.
verlet = vicinal.verlet_list(positions, CUTOFF, cell, skin=SKIN, layout=None, skin_capacity=30_000)
state, history = (positions, velocities, lennard_jones(verlet, params=params).forces, verlet), []
for _ in range(STEPS):
    state, values = step(*state)
    history.append([value.item() for value in values])
report(*zip(*history, strict=True))
