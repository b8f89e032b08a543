"""Relax several rattled crystals as one batch. Only those that move far are searched again."""

import ase.build
import numpy as np

import vicinal
from vicinal.potentials import morse

COPPER = [[0.343, 1.359, 2.866]]  # D, a and r₀ by Girifalco and Weizer (1959)
CUTOFF, STEP_SIZE = 6.0, 0.03

crystals = [ase.build.bulk("Cu", cubic=True).repeat(size) for size in (2, 3, 2, 3)]
perfect = morse(crystals, CUTOFF, params=COPPER).energy
for seed, (crystal, spread) in enumerate(zip(crystals, (0.01, 0.06, 0.1, 0.15), strict=True)):
    crystal.rattle(spread, seed)

verlet = vicinal.verlet_list(crystals, CUTOFF, skin=0.3, layout=None)
positions, rebuilt = np.concatenate([crystal.positions for crystal in crystals]), []
while np.abs((result := morse(verlet, params=COPPER)).forces).max() > 1e-4:
    positions = positions + STEP_SIZE * result.forces
    verlet = verlet.update(positions)
    rebuilt.append(verlet.rebuilt)

steps = [tuple(np.flatnonzero(flags).tolist()) for flags in np.transpose(rebuilt)]
for system, own in enumerate(steps):
    print(f"system {system}: {result.energy[system]:.4f} eV, rebuilt in steps {list(own)}")
assert np.allclose(result.energy, perfect, rtol=0, atol=1e-5) and len(set(steps)) == len(crystals)
