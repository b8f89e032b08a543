"""Cheap upper bounds on the similarity of pairs, and the floors that a similarity gives a search.

Two molecules share no more bonds of a class than the one with fewer has. A molecule's *signature*
counts its bonds in `_BUCKETS` buckets. Rare classes may share a bucket, which only loosens a bound.
"""

import numpy as np

from ..._runtime import pool
from ..._runtime.numba.compiler import kernel
from ..._runtime.numba.native import Span, window
from ..core.search import PRIMARY_WEIGHT
from ..molecules.library import MoleculeLibrary
from ..molecules.tables import (
    BOND_COLUMNS,
    BOND_LABEL,
    MoleculeTables,
    degree_of,
    ends_of,
    label_of,
    molecule_at,
)
from ..rules import MAXIMIZE_ATOMS

_BUCKETS, _SLOT_BITS = 64, 12
_MIXER, _HASH_MULTIPLIER = 0x1E3779B97F4A7C15, 0x2545F4914F6CDD1D


@kernel
def count_classes(
    starts: Span[np.int64],
    atoms: Span[np.int32],
    keys: Span[np.int64],
    bonds: Span[np.int32],
    adjacency: Span[np.int32],
    buckets: Span[np.int32],
    signatures: Span[np.int16],
    branchings: Span[np.int32],
) -> None:
    """`buckets` starts as -1, and gives each new hash of a class the next bucket."""
    tables, used = MoleculeTables(starts, atoms, keys, bonds, adjacency), 0
    for index in range(branchings.size):
        molecule = molecule_at(tables, index)
        signature = window(signatures, _BUCKETS * index, _BUCKETS)
        for bucket in range(_BUCKETS):
            signature[bucket] = 0
        for bond in range(molecule.bond_count):
            begin, end = ends_of(molecule, bond)
            first, second = label_of(molecule, begin), label_of(molecule, end)
            key = min(first, second) * _MIXER + max(first, second)
            key = key * _MIXER + molecule.bonds[BOND_COLUMNS * bond + BOND_LABEL]
            slot = key * _HASH_MULTIPLIER >> 64 - _SLOT_BITS & (1 << _SLOT_BITS) - 1
            if buckets[slot] < 0:
                buckets[slot], used = used % _BUCKETS, used + 1
            signature[buckets[slot]] += 1
        branchings[index] = 0
        for atom in range(molecule.atom_count):
            branchings[index] += max(degree_of(molecule, atom) - 2, 0)


@kernel
def bound_pairs(
    starts: Span[np.int64],
    signatures: Span[np.int16],
    tasks: Span[np.int32],
    bounds: Span[np.float64],
) -> None:
    for task in range(bounds.size):
        i, j, common = tasks[2 * task], tasks[2 * task + 1], 0
        for bucket in range(_BUCKETS):
            common += min(signatures[_BUCKETS * i + bucket], signatures[_BUCKETS * j + bucket])
        total = starts[2 * i + 3] - starts[2 * i + 1] + starts[2 * j + 3] - starts[2 * j + 1]
        bounds[task] = common / (total - common) if total else 1.0


class SimilarityBounds:
    def __init__(self, molecules: MoleculeLibrary) -> None:
        self._molecules, self._bonds = molecules, molecules.sizes()[:, 1]
        self._signatures = pool.empty((len(self._bonds), _BUCKETS), np.dtype(np.int16))
        self._branchings = np.empty(len(self._bonds), np.int32)
        buckets = np.full(1 << _SLOT_BITS, -1, np.int32)
        count_classes.run(*molecules.tables, buckets, self._signatures, self._branchings)

    def of(self, tasks: np.ndarray) -> np.ndarray:
        bounds = np.empty(len(tasks))
        bound_pairs.run(self._molecules.tables.starts, self._signatures, tasks, bounds)
        return bounds

    def floors(self, tasks: np.ndarray, least: np.ndarray | float) -> np.ndarray:
        """For each pair, a score that its answer beats if its similarity is at least `least`."""
        totals = self._bonds[tasks].sum(axis=1)
        # The margin is far above any rounding, and far below one bond.
        needed = np.ceil(least * totals / (1 + least) - 1e-6).astype(np.int32)
        if self._molecules.flags & MAXIMIZE_ATOMS:
            # A fragment's bonds outnumber its atoms by at most half of its branchings.
            needed -= self._branchings[tasks].min(axis=1) // 2
        return np.maximum(needed * PRIMARY_WEIGHT - 1, 0)
