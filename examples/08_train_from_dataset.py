"""Write a dataset once, and train on its forces from a DataLoader with workers."""

import tempfile
from pathlib import Path

import ase.build
import ase.io
import torch
from ase.calculators.morse import MorsePotential
from torch.utils.data import DataLoader

from vicinal import datasets
from vicinal.torch import ShardSampler, StructureDataset

CUTOFF = 5.0


def write_labelled_frames(path, seeds):
    """Rattled copper, with the forces of a Morse potential that ends at the cutoff."""
    for seed in seeds:
        atoms = ase.build.bulk("Cu", a=3.55 + 0.004 * seed, cubic=True)
        atoms.rattle(0.1, seed=seed)
        atoms.calc = MorsePotential(epsilon=0.34, r0=2.6, rho0=3.7, rcut1=1.4, rcut2=CUTOFF / 2.6)
        atoms.get_forces()
        ase.io.write(path, atoms, append=True)


def as_dataset(path):
    """The same as `vicinal neighbors FILE --cutoff 5 --half --properties forces -o FOLDER`."""
    folder = path.with_suffix(".parquet")
    datasets.neighbors(path, folder, CUTOFF, half=True, properties=["forces"])
    return StructureDataset(folder)


def force_error(network, batch):
    """The vectors are computed from the positions, because the forces are their gradient."""
    positions, i, j = batch["positions"].requires_grad_(), batch["i"], batch["j"]
    cells = batch["cell"][batch["batch_idx"][i]]
    offsets = torch.einsum("pa,pab->pb", batch["shifts"].double(), cells)
    distances = (positions[j] - positions[i] + offsets).norm(dim=1, keepdim=True)
    features = torch.exp(-4 * (distances - torch.linspace(1.8, CUTOFF, 16)) ** 2)
    energy = (network(features) * (1 - (distances / CUTOFF) ** 2) ** 2).sum()
    (gradient,) = torch.autograd.grad(energy, positions, create_graph=True)
    return (gradient + batch["forces"]).square().mean().sqrt()


def train(folder):
    write_labelled_frames(folder / "train.extxyz", [seed for seed in range(40) if seed % 5])
    write_labelled_frames(folder / "test.extxyz", range(0, 40, 5))
    data, test = as_dataset(folder / "train.extxyz"), as_dataset(folder / "test.extxyz")
    held_out = test.collate([test[k] for k in range(len(test))])
    workers = {"num_workers": 2, "persistent_workers": True}
    loader = DataLoader(data, 8, sampler=ShardSampler(data), collate_fn=data.collate, **workers)

    torch.manual_seed(0)
    layers = torch.nn.Linear(16, 32), torch.nn.SiLU(), torch.nn.Linear(32, 1)
    network = torch.nn.Sequential(*layers).double()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    before = force_error(network, held_out).item()
    for _epoch in range(50):
        for batch in loader:
            optimizer.zero_grad()
            force_error(network, batch).square().backward()
            optimizer.step()
    after = force_error(network, held_out).item()
    print(f"held-out force error: {before:.3f} eV/Å before training, {after:.3f} eV/Å after")
    assert after < before / 5


# On macOS and Windows, the loader's workers import this file.
if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        train(Path(name))
