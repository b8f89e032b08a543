"""Train a small pair potential on forces, in batches, with PyTorch."""

import ase.build
import numpy as np
import torch
from ase.calculators.morse import MorsePotential

import vicinal

CUTOFF = 5.0
torch.manual_seed(0)


def labelled_frames(count):
    """Rattled copper, with the forces of a Morse potential that ends at the cutoff."""
    frames = []
    for seed in range(count):
        atoms = ase.build.bulk("Cu", a=3.55 + 0.01 * seed, cubic=True).repeat((1 + seed % 2, 1, 1))
        atoms.rattle(0.1, seed=seed)
        atoms.calc = MorsePotential(epsilon=0.34, r0=2.6, rho0=3.7, rcut1=1.4, rcut2=CUTOFF / 2.6)
        frames.append(atoms)
    return frames


def as_batch(frames):
    arguments = {
        "positions": np.concatenate([atoms.positions for atoms in frames]),
        "cell": np.array([atoms.cell.array for atoms in frames]),
        "batch_ptr": np.cumsum([0, *map(len, frames)]),
    }
    forces = np.concatenate([atoms.get_forces() for atoms in frames])
    return {name: torch.tensor(array) for name, array in arguments.items()}, torch.tensor(forces)


class PairPotential(torch.nn.Module):
    def __init__(self, features=16):
        super().__init__()
        self.register_buffer("centers", torch.linspace(1.8, CUTOFF, features))
        self.network = torch.nn.Sequential(
            torch.nn.Linear(features, 32), torch.nn.SiLU(), torch.nn.Linear(32, 1)
        )

    def forward(self, positions, cell, batch_ptr):
        """The forces, which stay differentiable in the weights."""
        positions = positions.detach().requires_grad_()
        pairs = vicinal.neighbor_list(
            positions, CUTOFF, cell, batch_ptr=batch_ptr, half=True, distances=True
        )
        features = torch.exp(-4 * (pairs.distances[:, None] - self.centers) ** 2)
        envelope = (1 - (pairs.distances / CUTOFF) ** 2) ** 2
        energy = (self.network(features)[:, 0] * envelope).sum()
        return -torch.autograd.grad(energy, positions, create_graph=True)[0]


def error(model, batch):
    arguments, forces = batch
    return (model(**arguments) - forces).square().mean().sqrt()


frames = labelled_frames(16)
training, held_out = [as_batch(frames[k::4]) for k in range(3)], as_batch(frames[3::4])
model = PairPotential().double()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
before = error(model, held_out).item()
for step in range(300):
    optimizer.zero_grad()
    error(model, training[step % 3]).square().backward()
    optimizer.step()
after = error(model, held_out).item()
print(f"held-out force error: {before:.3f} eV/Å before training, {after:.3f} eV/Å after")
assert after < before / 5
