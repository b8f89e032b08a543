"""Bonds and stereocentres from the positions of atoms."""

from typing import Any

import ase
import numpy as np
from ase.data import covalent_radii

from .._arrays.host import as_floats
from .._arrays.scalars import as_length
from .._neighbors.api import neighbor_list
from .._neighbors.cutoffs import Radii
from ..errors import InputError
from .graph import atomic_numbers

_LEAST_VOLUME = 1.0  # of the unit vectors to four ligands: 3.08 in a tetrahedron, 0 in a plane


def perceive(
    elements: Any, positions: Any, cell: Any, pbc: Any, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The atomic numbers, the bonds and the chirality."""
    if isinstance(elements, ase.Atoms):
        if not (positions is None and cell is None and pbc is None):
            raise InputError("an ase.Atoms brings its own positions, cell and pbc; pass it alone")
        numbers, positions = atomic_numbers(elements.numbers), elements
    elif positions is None:
        raise InputError("pass elements and positions, or an ase.Atoms")
    else:
        numbers, positions = atomic_numbers(elements), as_floats("positions", positions)
        if positions.shape != (shape := (len(numbers), 3)):
            raise InputError(f"positions must have shape {shape}, got {positions.shape}")
    radii = Radii(as_length("scale", scale) * covalent_radii[numbers])
    if not len(numbers):
        return numbers, np.empty((0, 2), int), numbers
    pairs = neighbor_list(positions, radii, cell, pbc, sort=True, vectors=True)
    ends = np.column_stack([pairs.i, pairs.j])
    # In a small cell an atom may reach another, or itself, in several images.
    bonds = np.unique(ends[pairs.i < pairs.j], axis=0)
    degrees = np.bincount(bonds.ravel(), minlength=len(numbers))
    centres = np.flatnonzero((degrees == 4) & (pairs.counts == 4))
    slots = pairs.ptr[centres, None] + np.arange(4)  # sorted, as the bonds are
    chirality, has_twins = np.zeros(len(numbers), int), _has_twins(numbers, degrees, pairs.j[slots])
    chirality[centres] = _hands(pairs.vectors[slots]) * ~has_twins
    return numbers, bonds, chirality


def _hands(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    directions = vectors / np.where(lengths > 0, lengths, 1.0)
    volumes = np.linalg.det(directions[:, :3] - directions[:, 3:])
    return np.where(np.abs(volumes) > _LEAST_VOLUME, np.sign(volumes), 0).astype(int)


def _has_twins(numbers: np.ndarray, degrees: np.ndarray, ligands: np.ndarray) -> Any:
    """Two lone ligands of one element, as in CH₂, can change places."""
    kinds = np.sort(np.where(degrees[ligands] == 1, numbers[ligands], -1 - ligands), axis=1)
    return (kinds[:, 1:] == kinds[:, :-1]).any(axis=1)
