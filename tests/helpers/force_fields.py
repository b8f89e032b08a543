"""Small force fields, and their sums by brute force."""

import math

import numpy as np

import vicinal
from tests.helpers.oracle import reference_pairs
from vicinal.potentials import damped_shifted_force, lennard_jones

KOB_ANDERSEN = {("A", "A"): (1.0, 1.0), ("A", "B"): (1.5, 0.8), ("B", "B"): (0.5, 0.88)}
# SPC/E in eV and Å, with a small core on the hydrogens so that every row matters.
WATER_ROWS = {("O", "O"): (0.00674, 3.166), ("H", "O"): (0.001, 1.6), ("H", "H"): (0.0005, 0.9)}
COULOMB = damped_shifted_force()
WATER = lennard_jones + COULOMB


def jittered_grid(side, spacing, jitter, seed=0):
    """Positions on a simple cubic grid, and its cell."""
    grid = spacing * np.array(list(np.ndindex(side, side, side)), float)
    moves = np.random.default_rng(seed).uniform(-jitter, jitter, grid.shape)
    return grid + moves, side * spacing * np.eye(3)


def kob_andersen(side=6):
    positions, cell = jittered_grid(side, 1.2 ** (-1 / 3), 0.05)
    types = np.where(np.random.default_rng(1).random(len(positions)) < 0.8, "A", "B")
    return positions, cell, types


def water(side=2):
    """The arguments of `WATER`, with the types as strings."""
    oxygens, cell = jittered_grid(side, 3.1, 0.1)
    turns = np.linalg.qr(np.random.default_rng(2).normal(size=(len(oxygens), 3, 3)))[0]
    molecule = np.array([[0, 0, 0], [0.816, 0.577, 0], [-0.816, 0.577, 0]])
    types = np.tile(["O", "H", "H"], len(oxygens))
    return {
        "positions": (oxygens[:, None] + molecule @ turns).reshape(-1, 3),
        "cutoff": 4.5,
        "cell": cell,
        "params": (vicinal.TypeParams(types, WATER_ROWS), np.where(types == "O", -0.8476, 0.4238)),
        "exclude": vicinal.Groups(np.arange(len(types)) // 3),
    }


def with_numbered_types(call):
    """`water` with atomic numbers, which any framework can hold."""
    (typed, charges), numbers = call["params"], {"H": 1, "O": 8}
    rows = {(numbers[a], numbers[b]): row for (a, b), row in typed.params.items()}
    return call | {
        "params": (vicinal.TypeParams(np.where(typed.types == "O", 8, 1), rows), charges)
    }


def water_pair(r, types, charge_product, cutoff):
    """The energy of one pair and its derivative, written out anew."""
    epsilon, sigma = WATER_ROWS[tuple(sorted(types))]

    def unshifted(r):
        scale, damping = 14.399645468667815 * charge_product, math.erfc(0.2 * r)
        slope = -scale * (damping / r + 0.4 / math.sqrt(math.pi) * math.exp(-0.04 * r * r)) / r
        return 4 * epsilon * ((sigma / r) ** 12 - (sigma / r) ** 6) + scale * damping / r, slope

    (energy, slope), (last_energy, last_slope) = unshifted(r), unshifted(cutoff)
    core_slope = 24 * epsilon * ((sigma / r) ** 6 - 2 * (sigma / r) ** 12) / r
    return energy - last_energy - last_slope * (r - cutoff), core_slope + slope - last_slope


def water_sums(call):
    """The sums of `WATER` over the oracle's pairs."""
    positions, cutoff, cell = call["positions"], call["cutoff"], call["cell"]
    (typed, charges), ids = call["params"], call["exclude"].ids
    pairs = reference_pairs(positions, cutoff, cell, True)
    energies, forces, virial = np.zeros(len(ids)), np.zeros((len(ids), 3)), np.zeros((1, 3, 3))
    for i, j, *shift in pairs[ids[pairs[:, 0]] != ids[pairs[:, 1]]]:
        vector = positions[j] - positions[i] + shift @ cell
        r = np.linalg.norm(vector)
        energy, slope = water_pair(r, typed.types[[i, j]], charges[i] * charges[j], cutoff)
        energies[i] += energy / 2
        forces[i] += slope * vector / r
        virial -= np.outer(vector, vector) * slope / r / 2
    return {
        "energy": [energies.sum()],
        "atom_energies": energies,
        "forces": forces,
        "virial": virial,
    }
