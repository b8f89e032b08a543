"""Argon at constant energy, by velocity Verlet in NumPy."""

from argon import CUTOFF, MASS, PARAMS, SKIN, STEPS, TIMESTEP, melting_crystal, report

import vicinal
from vicinal.potentials import lennard_jones

positions, velocities, cell = melting_crystal()
verlet = vicinal.verlet_list(positions, CUTOFF, cell, skin=SKIN, layout=None)
result = lennard_jones(verlet, params=PARAMS)

history = []
for _ in range(STEPS):
    velocities += TIMESTEP / (2 * MASS) * result.forces
    positions = (positions + TIMESTEP * velocities) % cell.diagonal()  # wrapping needs no rebuild
    verlet = verlet.update(positions)
    result = lennard_jones(verlet, params=PARAMS)
    velocities += TIMESTEP / (2 * MASS) * result.forces
    history.append((result.energy[0], MASS / 2 * (velocities**2).sum(), verlet.rebuilt[0]))
report(*zip(*history, strict=True))
