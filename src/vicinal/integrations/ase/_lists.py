"""The classes of `ase.neighborlist`, which keep a list until the atoms have moved too far.

`install` gives `update` and `build` to ASE's own classes, so those use nothing that only ours have.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from ase import Atoms, neighborlist
from ase.cell import Cell
from ase.geometry import minkowski_reduce, wrap_positions
from numpy.typing import ArrayLike, NDArray

import vicinal

from .._ase_conventions import read_cell, read_cutoff, read_positions
from ._searches import complete_cell

Array = NDArray[Any]


class PrimitiveNeighborList(neighborlist.PrimitiveNeighborList):  # type: ignore[misc]
    """Stands in for ASE's class of this name: `NeighborList` for arrays in place of `Atoms`.

    With `use_scaled_positions=True`, the coordinates are fractions of the cell vectors. The skin is
    still a length.

    Examples:
        >>> import numpy as np
        >>> from vicinal.integrations.ase import PrimitiveNeighborList
        >>> chain = PrimitiveNeighborList([1.0], self_interaction=False)
        >>> chain.update([True, False, False], 2 * np.eye(3), np.zeros((1, 3)))
        True
        >>> chain.get_neighbors(0)
        (array([0]), array([[1, 0, 0]]))
    """

    def update(self, pbc: ArrayLike, cell: ArrayLike, coordinates: ArrayLike) -> bool:
        """Build the list if that is needed, and return whether it was."""
        if self.nupdates > 0 and _still_holds(self, self.coordinates, pbc, cell, coordinates):
            return False
        self.build(pbc, cell, coordinates)
        return True

    def build(self, pbc: ArrayLike, cell: ArrayLike, coordinates: ArrayLike) -> None:
        """Build the list in any case."""
        pbc, cell, coordinates = _copies(pbc, cell, coordinates)
        positions = coordinates @ cell if self.use_scaled_positions else coordinates
        pairs = _search(self, pbc, cell, positions)
        images = None if self.bothways else _reduced_shifts(pairs, pbc, cell, positions)
        _, j, shifts, ptr = _rows(pairs, images)
        rows = list(itertools.starmap(slice, itertools.pairwise(ptr.tolist())))
        self.neighbors, self.displacements = [j[row] for row in rows], [shifts[row] for row in rows]
        self.pbc, self.cell, self.coordinates = pbc, Cell(cell), coordinates
        self.nupdates += 1


class NewPrimitiveNeighborList(neighborlist.NewPrimitiveNeighborList):  # type: ignore[misc]
    """Stands in for ASE's class of this name, which keeps its pairs in flat arrays.

    Examples:
        >>> import numpy as np
        >>> from vicinal.integrations.ase import NewPrimitiveNeighborList
        >>> dimer = NewPrimitiveNeighborList([0.5, 0.5], self_interaction=False, bothways=True)
        >>> dimer.update([False] * 3, np.eye(3), np.array([[0, 0, 0], [0, 0, 1.1]]))
        True
        >>> dimer.pair_first, dimer.pair_second
        (array([0, 1]), array([1, 0]))
    """

    def update(
        self,
        pbc: ArrayLike,
        cell: ArrayLike,
        positions: ArrayLike,
        numbers: ArrayLike | None = None,
    ) -> bool:
        """Build the list if that is needed, and return whether it was. `numbers` has no effect."""
        if self.nupdates > 0 and _still_holds(self, self.positions, pbc, cell, positions):
            return False
        self.build(pbc, cell, positions, numbers=numbers)
        return True

    def build(
        self,
        pbc: ArrayLike,
        cell: ArrayLike,
        positions: ArrayLike,
        numbers: ArrayLike | None = None,
    ) -> None:
        """Build the list in any case."""
        pbc, cell, positions = _copies(pbc, cell, positions)
        pairs = _search(
            self, pbc, cell, positions @ cell if self.use_scaled_positions else positions
        )
        rows = _rows(pairs, None if self.bothways else pairs.shifts)
        self.pair_first, self.pair_second, self.offset_vec, self.first_neigh = rows
        self.pbc, self.cell, self.positions = pbc, cell, positions
        self.nupdates += 1


OURS_BY_THEIRS = {
    ours.__bases__[0]: ours for ours in (PrimitiveNeighborList, NewPrimitiveNeighborList)
}


class NeighborList(neighborlist.NeighborList):  # type: ignore[misc]
    """Stands in for `ase.neighborlist.NeighborList`, of which it is a subclass.

    Two atoms are neighbors if they were closer than the sum of their radii plus twice the skin when
    the list was built. So test the distances yourself, or pass `skin=0`.

    Args:
        cutoffs: a radius for each atom.
        skin: `update` builds the list again once an atom has moved farther than this, or the cell
            has changed.
        sorted: order each atom's neighbors by their index, and then by their offset.
        self_interaction: each atom is also its own neighbor, with no offset.
        bothways: list each pair for both of its atoms.
        primitive: the class that holds the list. ASE's own two are replaced by ours.

    Examples:
        >>> import ase.build
        >>> from vicinal.integrations.ase import NeighborList
        >>> water = ase.build.molecule("H2O")
        >>> bonds = NeighborList([0.7, 0.4, 0.4], skin=0.1, sorted=True, self_interaction=False)
        >>> bonds.update(water), bonds.update(water)
        (True, False)
        >>> bonds.get_neighbors(0)[0]
        array([1, 2])
    """

    def __init__(
        self,
        cutoffs: ArrayLike,
        skin: float = 0.3,
        sorted: bool = False,
        self_interaction: bool = True,
        bothways: bool = False,
        primitive: type = PrimitiveNeighborList,
    ) -> None:
        primitive = OURS_BY_THEIRS.get(primitive, primitive)
        super().__init__(cutoffs, skin, sorted, self_interaction, bothways, primitive)

    def update(self, atoms: Atoms) -> bool:
        """Build the list if that is needed, and return whether it was."""
        return bool(self.nl.update(atoms.pbc, complete_cell(atoms), atoms.positions))


def build_neighbor_list(
    atoms: Atoms, cutoffs: ArrayLike | None = None, **kwargs: Any
) -> NeighborList:
    """A `NeighborList` with these options, built for the atoms. The default radii are covalent.

    Examples:
        >>> import ase.build
        >>> from vicinal.integrations.ase import build_neighbor_list
        >>> bonds = build_neighbor_list(ase.build.molecule("CH4"), self_interaction=False)
        >>> bonds.get_connectivity_matrix(sparse=False)[0].tolist()
        [0, 1, 1, 1, 1]
    """
    radii = neighborlist.natural_cutoffs(atoms) if cutoffs is None else cutoffs
    neighbors = NeighborList(radii, **kwargs)
    neighbors.update(atoms)
    return neighbors


def _copies(pbc: ArrayLike, cell: ArrayLike, coordinates: ArrayLike) -> tuple[Array, Array, Array]:
    return np.array(pbc, bool), read_cell(cell), read_positions(coordinates).copy()


def _still_holds(holder: Any, reference: Array, pbc: Any, cell: Any, coordinates: Any) -> bool:
    vectors, coordinates = getattr(holder.cell, "array", holder.cell), np.asarray(coordinates)
    if coordinates.shape != reference.shape or (holder.pbc != pbc).any():
        return False
    if (vectors != getattr(cell, "array", cell)).any():
        return False
    moves = coordinates - reference
    if holder.use_scaled_positions:
        moves = moves @ vectors
    # A NaN fails this test, so that the search reports it.
    return bool(np.einsum("ij,ij->i", moves, moves).max(initial=0.0) <= holder.skin**2)


def _search(holder: Any, pbc: Array, cell: Array, positions: Array) -> vicinal.NeighborList:
    pairs: vicinal.NeighborList = vicinal.neighbor_list(
        positions,
        read_cutoff(holder.cutoffs, len(positions), None),
        cell,
        pbc,
        self_pairs=bool(holder.self_interaction),
        sort=bool(holder.sorted),
        index_dtype="int64",
    )
    return pairs


def _rows(pairs: vicinal.NeighborList, images: Array | None) -> tuple[Any, Any, Any, Any]:
    """`i`, `j`, `S` and the offsets of the rows. Given each pair's image, only ASE's half of them.

    That half has the images whose first non-zero entry is positive, and `i <= j` in the image 0.
    """
    if images is None:
        return pairs.i, pairs.j, pairs.shifts.astype(int), pairs.ptr
    signs = np.sign(images)
    order = 8 * signs[:, 0] + 4 * signs[:, 1] + 2 * signs[:, 2] + (pairs.i <= pairs.j)
    kept = np.flatnonzero(order > 0)
    shifts = pairs.shifts.take(kept, axis=0).astype(int)
    return pairs.i.take(kept), pairs.j.take(kept), shifts, kept.searchsorted(pairs.ptr)


def _reduced_shifts(pairs: vicinal.NeighborList, pbc: Array, cell: Array, positions: Array) -> Any:
    """The shifts as ASE's class sees them: in the reduced cell, with the atoms wrapped into it."""
    if not pbc.any():
        return pairs.shifts
    reduced, basis = minkowski_reduce(cell, pbc)
    moves = wrap_positions(positions, reduced, pbc=pbc, eps=0) - positions
    wraps = Cell(reduced).scaled_positions(moves).round().astype(np.int32)
    shifts = pairs.shifts
    if not np.array_equal(basis, np.eye(3)):
        shifts = (shifts @ np.linalg.inv(basis).round()).astype(np.int32)
    return shifts + wraps.repeat(pairs.counts, axis=0) - wraps.take(pairs.j, axis=0)
