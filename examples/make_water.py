"""Writes water.extxyz: 1,000 rigid water molecules at 0.997 g/cm³, after a short Monte Carlo run.

The energy is a soft repulsion between atoms of different molecules. That gives a liquid with no
overlaps, not an equilibrated model of water.
"""

from pathlib import Path

import ase
import ase.build
import numpy as np

import vicinal

MOLECULES, SIDE = 1000, 31.07
random = np.random.default_rng(0)
shape = ase.build.molecule("H2O").positions
centres = (np.array(list(np.ndindex(10, 10, 10))) + 0.5) * SIDE / 10
contact = np.tile([1.45, 0.75, 0.75], MOLECULES)


def turned(arms, spread):
    turns, signs = np.linalg.qr(np.eye(3) + spread * random.normal(size=(MOLECULES, 3, 3)))
    return arms @ (turns * np.sign(signs.diagonal(axis1=1, axis2=2))[:, None])


def atom_positions(centres, arms):
    return (centres[:, None] + arms).reshape(-1, 3)


def overlaps(positions):
    pairs = vicinal.neighbor_list(
        positions, vicinal.Radii(contact), SIDE * np.eye(3), distances=True
    )
    depth = (contact[pairs.i] + contact[pairs.j] - pairs.distances) * (pairs.i // 3 != pairs.j // 3)
    return np.bincount(pairs.i // 3, depth**2, MOLECULES)


arms = turned(shape - shape[0], spread=10)
for _ in range(3000):
    moving = random.random(MOLECULES) < 0.1
    new_centres = centres + moving[:, None] * random.normal(scale=0.2, size=(MOLECULES, 3))
    new_arms = np.where(moving[:, None, None], turned(arms, spread=0.2), arms)
    rise = overlaps(atom_positions(new_centres, new_arms)) - overlaps(atom_positions(centres, arms))
    accepted = rise < random.exponential(0.02, MOLECULES)
    centres[accepted], arms[accepted] = new_centres[accepted], new_arms[accepted]

positions = atom_positions(centres % SIDE, arms).round(4)
water = ase.Atoms("OH2" * MOLECULES, positions, cell=[SIDE] * 3, pbc=True)
water.write(Path(__file__).with_name("water.extxyz"))
