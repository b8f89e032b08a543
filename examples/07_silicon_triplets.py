"""Stillinger-Weber silicon from triplets, with forces and stress compared with matscipy's."""

import ase.build
import numpy as np
import torch
from matscipy.calculators.manybody import Manybody
from matscipy.calculators.manybody.explicit_forms import stillinger_weber

import vicinal

SILICON = stillinger_weber.Stillinger_Weber_PRB_31_5262_Si
EPSILON, SIGMA, A, B = (SILICON[name] for name in ("epsilon", "sigma", "A", "B"))
LAMBDA, GAMMA, COSINE = SILICON["lambda1"], SILICON["gamma"], -SILICON["costheta0"]
CUTOFF = SILICON["a"] * SIGMA


def energy(positions, cell):
    pairs = vicinal.neighbor_list(positions, CUTOFF, cell, vectors=True, distances=True)
    r = pairs.distances
    decay = torch.exp(SIGMA / (r - CUTOFF))
    two_body = A * (B * (SIGMA / r) ** 4 - 1) * decay / 2  # each pair comes twice

    angles = vicinal.triplets(pairs, ordered=False)
    ij, ik, units = angles.ij, angles.ik, pairs.vectors / r[:, None]
    cosines = (units[ij] * units[ik]).sum(dim=1)
    damping = torch.exp(GAMMA * SIGMA / (r - CUTOFF))
    three_body = LAMBDA * (cosines - COSINE) ** 2 * damping[ij] * damping[ik]
    return EPSILON * (two_body.sum() + three_body.sum())


silicon = ase.build.bulk("Si", cubic=True).repeat(2)
silicon.rattle(0.15, seed=0)
positions = torch.tensor(silicon.positions, requires_grad=True)
strain = torch.eye(3, dtype=torch.float64, requires_grad=True)
total = energy(positions @ strain, torch.tensor(silicon.cell.array) @ strain)
by_position, by_strain = torch.autograd.grad(total, (positions, strain))
forces, stress = -by_position, by_strain / silicon.get_volume()

silicon.calc = Manybody(**stillinger_weber.StillingerWeber(SILICON))
np.testing.assert_allclose(total.item(), silicon.get_potential_energy(), rtol=1e-12)
np.testing.assert_allclose(forces, silicon.get_forces(), atol=1e-10)
np.testing.assert_allclose(stress, silicon.get_stress(voigt=False), atol=1e-12)
print(f"energy, forces and stress equal matscipy's: {total.item() / len(silicon):.4f} eV per atom")
