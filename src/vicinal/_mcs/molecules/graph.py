"""`Graph`: a molecule as plain arrays, which needs no RDKit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._arrays.host import as_floats, as_integers
from ..._arrays.quantities import in_unit
from ..._arrays.units import ANGSTROM
from ..._runtime.pickles import PickleFormat
from ...errors import InputError
from . import binary, rdkit_molecules
from .atom_arrays import atomic_numbers, per_atom_integers
from .tables import (
    AROMATIC,
    ATOM_INPUTS,
    BOND_TYPE,
    CHARGE,
    CHIRALITY,
    CIS_DOUBLE,
    DOUBLE,
    ELEMENT,
    END,
    ISOTOPE,
    PLAIN_DOUBLE,
    TRANS_DOUBLE,
    VALENCE,
)

_PICKLE_FORMAT = PickleFormat("graph", 2)

_TYPE_OF_ORDER = {1.0: 1, 1.5: AROMATIC, 2.0: 2, 3.0: 3, 4.0: 4}


class Graph:
    """A molecule as atoms and bonds, for `find` and `pairwise`. It is immutable.

    Use it when RDKit is not installed, or when your graphs are not molecules that RDKit accepts.
    Hydrogens count only if they are listed as atoms, and the search is faster without them.

    Args:
        elements: `(N,)` atomic numbers or symbols. 0 or `"*"` is a dummy atom.
        bonds: `(M, 2)` atom indices, with each bond listed once.
        orders: `(M,)` bond orders: 1, 2, 3, 4, or 1.5 for aromatic. By default all are 1.
        charges: `(N,)` formal charges, for `match_charge`.
        isotopes: `(N,)` mass numbers, for `match_isotope`. With `atoms="isotopes"` they can be
            classes of your own, from 0 to 65535.
        valences: `(N,)` total valences, for `match_valence`. By default each is the sum of the
            atom's bond orders, rounded down.
        chirality: `(N,)` of 1 or -1 for a stereocentre, and 0 for other atoms. Look at the atom
            from its first neighbor in `bonds`: the next neighbors run counterclockwise for 1 and
            clockwise for -1. An implicit hydrogen or a lone pair comes last.
        bond_stereo: `(M,)` of `"E"` or `"Z"` for such a double bond, and `None` for other bonds.
            It is for `match_bond_stereo`.
        positions: `(N, 3)`, the pose for `max_distance` and `tie_break`.

    Examples:
        >>> from vicinal import mcs
        >>> ethanol = mcs.Graph(["C", "C", "O"], bonds=[(0, 1), (1, 2)])
        >>> ethanal = mcs.Graph(["C", "C", "O"], bonds=[(0, 1), (1, 2)], orders=[1, 2])
        >>> mcs.find([ethanol, ethanal]).num_bonds
        1
        >>> mcs.find([ethanol, ethanal], bonds="any").num_bonds
        2
    """

    __slots__ = (
        "_atoms",
        "_binary",
        "_bonds",
        "_from_coordinates",
        "_original",
        "_positions",
        "_stereo",
    )

    def __init__(
        self,
        elements: ArrayLike,
        bonds: ArrayLike,
        orders: ArrayLike | None = None,
        *,
        charges: ArrayLike | None = None,
        isotopes: ArrayLike | None = None,
        valences: ArrayLike | None = None,
        chirality: ArrayLike | None = None,
        bond_stereo: Sequence[str | None] | None = None,
        positions: ArrayLike | None = None,
    ) -> None:
        numbers = atomic_numbers(elements)
        count, ends = len(numbers), _read_bonds(bonds, len(numbers))
        orders = np.ones(len(ends)) if orders is None else as_floats("orders", orders)
        if orders.shape != (len(ends),):
            raise InputError(f"orders must have shape ({len(ends)},), got {orders.shape}")
        for bond in np.flatnonzero(~np.isin(orders, list(_TYPE_OF_ORDER)))[:1]:
            raise InputError(
                f"orders[{bond}] is {orders[bond]}", "use 1, 2, 3, 4, or 1.5 (aromatic)"
            )
        if valences is None:
            valences = np.bincount(ends.ravel(), orders.repeat(2), count).astype(int)
        atoms = np.empty((count, ATOM_INPUTS), np.int32)
        atoms[:, ELEMENT] = numbers
        atoms[:, ISOTOPE] = per_atom_integers("isotopes", isotopes, count, 0, 2**16 - 1)
        atoms[:, CHARGE] = per_atom_integers("charges", charges, count, -128, 127)
        atoms[:, VALENCE] = per_atom_integers("valences", valences, count, 0, 2**16 - 1)
        atoms[:, CHIRALITY] = per_atom_integers("chirality", chirality, count, -1, 1)
        degrees = np.bincount(ends.ravel(), minlength=count)
        is_impossible = (atoms[:, CHIRALITY] != 0) & ((degrees < 3) | (degrees > 4))
        for atom in np.flatnonzero(is_impossible)[:1]:
            raise InputError(f"atom {atom} has a chirality, but {degrees[atom]} bonds; 3 or 4 can")
        types = [_TYPE_OF_ORDER[order] for order in orders.tolist()]
        if positions is not None:
            positions = np.array(
                as_floats("positions", in_unit("positions", positions, ANGSTROM)), float
            )
            if positions.shape != (count, 3):
                raise InputError(f"positions must have shape ({count}, 3), got {positions.shape}")
        stereo = None if bond_stereo is None else _read_stereo(bond_stereo, orders)
        table = np.column_stack([ends, types]).astype(np.int32)
        self._set_tables(atoms, table, False, stereo, positions)

    def _set_tables(
        self,
        atoms: np.ndarray,
        bonds: np.ndarray,
        from_coordinates: bool,
        stereo: np.ndarray | None,
        positions: np.ndarray | None,
        original: bytes | None = None,
    ) -> Self:
        """The tables become views of the binary form, which is all that most searches read.

        `original` is RDKit's own form of the molecule. Seeds and label functions need it, as the
        tables cannot tell, for one, which aromatic nitrogen has a hydrogen.
        """
        self._binary, self._from_coordinates = (
            binary.graph_to_binary(atoms, bonds),
            from_coordinates,
        )
        self._atoms, self._bonds = binary.graph_tables(self._binary)
        if positions is not None:
            positions.flags.writeable = False
        self._stereo, self._positions, self._original = stereo, positions, original
        return self

    def _stereo_kinds(self) -> np.ndarray:
        if self._stereo is not None:
            return self._stereo
        return np.int8(PLAIN_DOUBLE) * (self._bonds[:, BOND_TYPE] == DOUBLE)

    @classmethod
    def from_rdkit(cls, molecule: Any) -> Graph:
        """Make a graph from an RDKit `Mol` or a SMILES. Atoms and bonds keep their order.

        `find` and `pairwise` take those directly. Convert them if you want to store the molecules,
        to search them many times, or to send them to a process that has no RDKit. The first
        conformer becomes its `positions`.

        Examples:
            >>> from vicinal import mcs
            >>> graph = mcs.Graph.from_rdkit("CC=O")
            >>> graph.elements.tolist(), graph.bonds.tolist(), graph.orders.tolist()
            ([6, 6, 8], [[0, 1], [1, 2]], [1.0, 2.0])
        """
        if isinstance(molecule, str):
            molecule = rdkit_molecules.from_smiles(molecule)
        if not rdkit_molecules.is_molecule(molecule):
            raise InputError(f"an RDKit Mol or a SMILES is needed, got {molecule!r}")
        atoms, bonds = rdkit_molecules.input_columns(molecule)
        stereo, pose = (
            rdkit_molecules.stereo_kinds(molecule),
            rdkit_molecules.positions_of(molecule),
        )
        original = rdkit_molecules.to_whole_binary(molecule)
        return object.__new__(cls)._set_tables(atoms, bonds, False, stereo, pose, original)

    @classmethod
    def from_coordinates(
        cls,
        elements: Any,
        positions: ArrayLike | None = None,
        cell: ArrayLike | None = None,
        pbc: ArrayLike | None = None,
        *,
        scale: float = 1.2,
    ) -> Graph:
        """Make a graph from a structure, with its bonds and stereocentres found from distances.

        All bonds are single, so compare the graph with a SMILES under `bonds="any"`. `find` and
        `pairwise` warn if the rules compare something that coordinates do not give.

        Args:
            elements: atomic numbers or symbols, or an `ase.Atoms`. That brings its own positions,
                cell and pbc, so pass it alone.
            positions: `(N, 3)` in Å.
            cell: the lattice vectors as rows. Bonds may then cross the faces of the cell.
            pbc: which lattice vectors are periodic, as for `neighbor_list`.
            scale: two atoms are bonded if they are closer than this times the sum of their
                covalent radii. Raise it if stretched bonds are missed, and lower it if atoms that
                merely touch are bonded.

        Examples:
            >>> from vicinal import mcs
            >>> positions = [[0.0, 0.0, 0.0], [0.96, 0.0, 0.0], [-0.24, 0.93, 0.0]]
            >>> mcs.Graph.from_coordinates(["O", "H", "H"], positions).bonds.tolist()
            [[0, 1], [0, 2]]
        """
        from .coordinates import perceive_molecule  # This imports ASE, which takes long.

        numbers, bonds, chirality, pose = perceive_molecule(elements, positions, cell, pbc, scale)
        graph = cls(numbers, bonds, chirality=chirality, positions=pose)
        graph._from_coordinates = True
        return graph

    @property
    def elements(self) -> np.ndarray:
        """`(N,)` atomic numbers."""
        return self._atoms[:, ELEMENT]

    @property
    def bonds(self) -> np.ndarray:
        """`(M, 2)` atom indices. A result's `bond_map` refers to these rows."""
        return self._bonds[:, : END + 1]

    @property
    def orders(self) -> np.ndarray:
        """`(M,)` bond orders. RDKit's other bond types, such as dative bonds, give NaN."""
        known = {bond_type: order for order, bond_type in _TYPE_OF_ORDER.items()}
        return np.array([known.get(each, np.nan) for each in self._bonds[:, BOND_TYPE].tolist()])

    @property
    def positions(self) -> np.ndarray | None:
        """`(N, 3)` coordinates, or `None` if it has no pose."""
        return self._positions

    @property
    def num_atoms(self) -> int:
        """The number of atoms, `N`."""
        return len(self._atoms)

    @property
    def num_bonds(self) -> int:
        """The number of bonds, `M`."""
        return len(self._bonds)

    def __getstate__(self) -> dict[str, Any]:
        state = {"atoms": self._atoms, "bonds": self._bonds, "original": self._original}
        state |= {"stereo": self._stereo, "positions": self._positions}
        return _PICKLE_FORMAT.stamp(state | {"from_coordinates": self._from_coordinates})

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, state = _PICKLE_FORMAT.read(state)
        optional = state.get("from_coordinates", False), state.get("stereo"), state.get("positions")
        self._set_tables(state["atoms"], state["bonds"], *optional, state.get("original"))

    def __repr__(self) -> str:
        return f"Graph(num_atoms={self.num_atoms}, num_bonds={self.num_bonds})"


def _read_stereo(bond_stereo: Sequence[str | None], orders: np.ndarray) -> np.ndarray:
    if np.shape(bond_stereo) != orders.shape:  # type: ignore[arg-type]
        raise InputError(f"bond_stereo must have shape {orders.shape}, one entry for each bond")
    kinds = np.int8(PLAIN_DOUBLE) * (orders == 2)
    for bond, stereo in enumerate(bond_stereo):
        if stereo is not None:
            if stereo not in ("E", "Z") or not kinds[bond]:
                raise InputError(
                    f"bond_stereo[{bond}] is {stereo!r}",
                    "use None, or 'E' or 'Z' for a double bond",
                )
            kinds[bond] = TRANS_DOUBLE if stereo == "E" else CIS_DOUBLE
    return kinds


def _read_bonds(bonds: Any, count: int) -> np.ndarray:
    ends = as_integers("bonds", bonds)
    if ends.shape == (0,):
        ends = ends.reshape(0, 2)
    if ends.ndim != 2 or ends.shape[1] != 2:
        raise InputError(f"bonds must have shape (M, 2), got {ends.shape}", "give orders apart")
    low, high = np.sort(ends, axis=1).T
    for bond in np.flatnonzero((low < 0) | (high >= count) | (low == high))[:1]:
        raise InputError(
            f"bonds[{bond}] is {ends[bond].tolist()}, but must join two atoms from 0 to {count - 1}"
        )
    firsts = np.unique(low * count + high, return_index=True)[1]
    for bond in np.setdiff1d(np.arange(len(ends)), firsts)[:1]:
        raise InputError(f"bonds[{bond}] repeats {ends[bond].tolist()}", "list each bond once")
    return ends
