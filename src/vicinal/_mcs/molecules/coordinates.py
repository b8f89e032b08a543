"""Bonds and stereocentres from the positions of atoms."""

from typing import Any

import ase
import numpy as np
from ase.data import covalent_radii

from ..._arrays.host import as_floats
from ..._arrays.quantities import in_unit
from ..._arrays.scalars import as_length
from ..._arrays.units import ANGSTROM
from ..._neighbors.api import neighbor_list
from ..._neighbors.inputs.cutoffs import Radii
from ...errors import InputError
from .atom_arrays import atomic_numbers
from .stereocentres import find_chirality


def perceive_molecule(
    elements: Any, positions: Any, cell: Any, pbc: Any, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The atomic numbers, the bonds, the chirality and the positions, as `Graph` takes them."""
    if isinstance(elements, ase.Atoms):
        if not (positions is None and cell is None and pbc is None):
            raise InputError("an ase.Atoms brings its own positions, cell and pbc", "pass it alone")
        numbers, positions = atomic_numbers(elements.numbers), elements
    elif positions is None:
        raise InputError("pass elements and positions, or an ase.Atoms")
    else:
        positions, cell = in_unit("positions", positions, ANGSTROM), in_unit("cell", cell, ANGSTROM)
        numbers, positions = atomic_numbers(elements), as_floats("positions", positions)
        if positions.shape != (shape := (len(numbers), 3)):
            raise InputError(f"positions must have shape {shape}, got {positions.shape}")
    radii = Radii(as_length("scale", scale) * covalent_radii[numbers])
    if not len(numbers):
        return numbers, np.empty((0, 2), int), numbers, np.empty((0, 3))
    pairs = neighbor_list(positions, radii, cell, pbc, sort=True, vectors=True)
    ends = np.column_stack([pairs.i, pairs.j])
    # In a small cell an atom can reach several images of another atom, or its own images.
    bonds = np.unique(ends[pairs.i < pairs.j], axis=0)
    rows = pairs.ptr[1:-1]  # Each row is sorted, so its ligands are in the order of the bonds.
    ligands = [row.tolist() for row in np.split(pairs.j, rows)]
    chirality = find_chirality(numbers, ligands, np.split(pairs.vectors, rows))
    return numbers, bonds, chirality, getattr(positions, "positions", positions)
