"""The functions of `ase.neighborlist` that return the arrays of a list."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

import vicinal

from .._ase_conventions import read_cell, read_cutoff, read_positions
from .._quantities import FIELDS, check_quantities


def neighbor_list(
    quantities: str,
    a: Atoms,
    cutoff: ArrayLike | Mapping[Any, float],
    self_interaction: bool = False,
    max_nbins: float = 1e6,
) -> NDArray[Any] | tuple[NDArray[Any], ...]:
    """Stands in for `ase.neighborlist.neighbor_list`.

    Ask only for the letters that you need: `d` and `D` cost extra time and memory. For many
    structures, one batched call of `vicinal.neighbor_list` is faster than a loop over this.

    Args:
        quantities: letters for the arrays to return: `i`, `j`, the distance `d`, the vector `D`
            and the cell shift `S`.
        a: the atoms.
        cutoff: a length, a radius for each atom, or a dict such as `{("H", "O"): 1.2}`.
        self_interaction: also pair each atom with itself, at no shift.
        max_nbins: has no effect.

    Returns:
        A tuple with an array for each letter, ordered by `i`; for one letter, that array.

    Examples:
        >>> import ase.build
        >>> from vicinal.integrations.ase import neighbor_list
        >>> i, j, d = neighbor_list("ijd", ase.build.bulk("Cu", a=3.6), 3.0)
        >>> len(i), round(float(d.max()), 3)
        (12, 2.546)
    """
    return primitive_neighbor_list(
        quantities, a.pbc, complete_cell(a), a.positions, cutoff, a.numbers, self_interaction
    )


def primitive_neighbor_list(
    quantities: str,
    pbc: ArrayLike,
    cell: ArrayLike,
    positions: ArrayLike,
    cutoff: ArrayLike | Mapping[Any, float],
    numbers: ArrayLike | None = None,
    self_interaction: bool = False,
    use_scaled_positions: bool = False,
    max_nbins: float = 1e6,
) -> NDArray[Any] | tuple[NDArray[Any], ...]:
    """Stands in for ASE's function of this name: `neighbor_list` for arrays in place of `Atoms`.

    Args:
        numbers: the atomic numbers, which only a dict of cutoffs needs.
        use_scaled_positions: `positions` are fractions of the cell vectors.

    Examples:
        >>> import numpy as np
        >>> from vicinal.integrations.ase import primitive_neighbor_list
        >>> chain, cell = [[0.1, 0, 0], [0.9, 0, 0]], 5 * np.eye(3)
        >>> primitive_neighbor_list("S", [True] * 3, cell, chain, 2.0, use_scaled_positions=True)
        array([[-1,  0,  0],
               [ 1,  0,  0]])
    """
    check_quantities(quantities)
    cell, positions = read_cell(cell), read_positions(positions)
    pairs = vicinal.neighbor_list(
        positions @ cell if use_scaled_positions else positions,
        read_cutoff(cutoff, len(positions), numbers),
        cell,
        np.asarray(pbc, bool),
        self_pairs=bool(self_interaction),
        vectors="D" in quantities,
        distances="d" in quantities,
        index_dtype="int64",
    )
    arrays = tuple(
        pairs.shifts.astype(int) if letter == "S" else getattr(pairs, FIELDS[letter])
        for letter in quantities
    )
    return arrays[0] if len(arrays) == 1 else arrays


def complete_cell(atoms: Atoms) -> Any:
    """ASE gives a periodic axis that has no cell vector one of length 1."""
    return (atoms.cell if atoms.cell.array.any(axis=1).all() else atoms.cell.complete()).array
