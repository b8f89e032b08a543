"""A molecule as plain arrays, which needs no RDKit."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.host import as_array, as_floats, as_integers
from ..errors import InputError
from . import rdkit_molecules
from .pickles import VERSION, check_version
from .tables import (
    AROMATIC,
    CHARGE,
    ELEMENT,
    END,
    GIVEN_OF_ATOM,
    HAND,
    ISOTOPE,
    TYPE,
    VALENCE,
)

_TYPE_OF_ORDER = {1.0: 1, 1.5: AROMATIC, 2.0: 2, 3.0: 3, 4.0: 4}
_LAST_ELEMENT = 118


class Graph:
    """A molecule for `find` and `pairwise`. It is immutable.

    Args:
        elements: `(N,)` atomic numbers or symbols; 0 or `"*"` is a dummy atom.
        bonds: `(M, 2)` atom indices, each bond once.
        orders: `(M,)` of 1, 2, 3, 4, or 1.5 for aromatic. By default all are 1.
        charges: `(N,)` formal charges.
        isotopes: `(N,)` mass numbers, or any classes up to 65535 for `atoms="isotopes"`.
        valences: `(N,)`; by default the sums of the atoms' bond orders, rounded down.
        chirality: `(N,)`, 0 but for a stereocentre. Seen from its first neighbor in `bonds`, the
            next ones run counterclockwise for 1 and clockwise for -1; an unlisted one comes last.
    """

    __slots__ = ("_atoms", "_bonds")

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
    ) -> None:
        numbers = atomic_numbers(elements)
        count, ends = len(numbers), _read_bonds(bonds, len(numbers))
        orders = np.ones(len(ends)) if orders is None else as_floats("orders", orders)
        if orders.shape != (len(ends),):
            raise InputError(f"orders must have shape ({len(ends)},), got {orders.shape}")
        for bond in np.flatnonzero(~np.isin(orders, list(_TYPE_OF_ORDER)))[:1]:
            raise InputError(f"orders[{bond}] is {orders[bond]}; use 1, 2, 3, 4, or 1.5 (aromatic)")
        if valences is None:
            valences = np.bincount(ends.ravel(), orders.repeat(2), count).astype(int)
        atoms = np.empty((count, GIVEN_OF_ATOM), np.int32)
        atoms[:, ELEMENT] = numbers
        atoms[:, ISOTOPE] = _per_atom("isotopes", isotopes, count, 0, 2**16 - 1)
        atoms[:, CHARGE] = _per_atom("charges", charges, count, -128, 127)
        atoms[:, VALENCE] = _per_atom("valences", valences, count, 0, 2**16 - 1)
        atoms[:, HAND] = _per_atom("chirality", chirality, count, -1, 1)
        degrees = np.bincount(ends.ravel(), minlength=count)
        for atom in np.flatnonzero((atoms[:, HAND] != 0) & ((degrees < 3) | (degrees > 4)))[:1]:
            raise InputError(f"atom {atom} has a chirality, but {degrees[atom]} bonds; 3 or 4 can")
        types = [_TYPE_OF_ORDER[order] for order in orders.tolist()]
        self._hold(atoms, np.column_stack([ends, types]).astype(np.int32))

    def _hold(self, atoms: np.ndarray, bonds: np.ndarray) -> Self:
        atoms.flags.writeable = bonds.flags.writeable = False
        self._atoms, self._bonds = atoms, bonds
        return self

    @classmethod
    def from_rdkit(cls, molecule: Any) -> Self:
        """Of an RDKit `Mol` or a SMILES, with its atoms and bonds in their order."""
        if isinstance(molecule, str):
            molecule = rdkit_molecules.from_smiles(molecule)
        if not rdkit_molecules.is_molecule(molecule):
            raise InputError(f"an RDKit Mol or a SMILES is needed, got {molecule!r}")
        return object.__new__(cls)._hold(*rdkit_molecules.columns_of(molecule))

    @classmethod
    def from_coordinates(
        cls,
        elements: Any,
        positions: ArrayLike | None = None,
        cell: ArrayLike | None = None,
        pbc: ArrayLike | None = None,
        *,
        scale: float = 1.2,
    ) -> Self:
        """With a single bond between atoms closer than `scale` times their covalent radii.

        Args:
            elements: as for `Graph`, with `positions` in Å; or an `ase.Atoms` alone.
        """
        from .coordinates import perceive

        numbers, bonds, chirality = perceive(elements, positions, cell, pbc, scale)
        return cls(numbers, bonds, chirality=chirality)

    @property
    def elements(self) -> np.ndarray:
        """`(N,)` atomic numbers."""
        return self._atoms[:, ELEMENT]

    @property
    def bonds(self) -> np.ndarray:
        """`(M, 2)` atom indices. A `bond_map` counts these rows."""
        return self._bonds[:, : END + 1]

    @property
    def orders(self) -> np.ndarray:
        """`(M,)`; NaN for RDKit's other types, such as dative bonds."""
        known = {bond_type: order for order, bond_type in _TYPE_OF_ORDER.items()}
        return np.array([known.get(each, np.nan) for each in self._bonds[:, TYPE].tolist()])

    @property
    def num_atoms(self) -> int:
        return len(self._atoms)

    @property
    def num_bonds(self) -> int:
        return len(self._bonds)

    def __getstate__(self) -> dict[str, Any]:
        return {"atoms": self._atoms, "bonds": self._bonds, "format_version": VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state, "graph")
        self._hold(state["atoms"], state["bonds"])

    def __repr__(self) -> str:
        return f"Graph(num_atoms={self.num_atoms}, num_bonds={self.num_bonds})"


def atomic_numbers(elements: Any) -> np.ndarray:
    array = as_array("elements", elements)
    if array.ndim != 1:
        raise InputError(f"elements must have shape (N,), one for each atom; got {array.shape}")
    if array.dtype.kind in "UO":
        from ase.data import atomic_numbers as known

        numbers = known | {"*": 0}
        for atom, symbol in enumerate(array.tolist()):
            if not isinstance(symbol, str) or symbol not in numbers:
                raise InputError(f"elements[{atom}] is {symbol!r}, which is no element's symbol")
        array = np.array([numbers[symbol] for symbol in array.tolist()], int)
    return _per_atom("elements", array, len(array), 0, _LAST_ELEMENT)


def _per_atom(name: str, values: Any, count: int, least: int, most: int) -> np.ndarray:
    array = np.zeros(count, int) if values is None else as_integers(name, values)
    if array.shape != (count,):
        raise InputError(f"{name} must have shape ({count},), one for each atom; got {array.shape}")
    for atom in np.flatnonzero((array < least) | (array > most))[:1]:
        raise InputError(f"{name}[{atom}] is {array[atom]}, but must be from {least} to {most}")
    return array


def _read_bonds(bonds: Any, count: int) -> np.ndarray:
    ends = as_integers("bonds", bonds)
    if ends.shape == (0,):
        ends = ends.reshape(0, 2)
    if ends.ndim != 2 or ends.shape[1] != 2:
        raise InputError(f"bonds must have shape (M, 2), got {ends.shape}; give orders apart")
    low, high = np.sort(ends, axis=1).T
    for bond in np.flatnonzero((low < 0) | (high >= count) | (low == high))[:1]:
        raise InputError(
            f"bonds[{bond}] is {ends[bond].tolist()}, but must join two atoms from 0 to {count - 1}"
        )
    firsts = np.unique(low * count + high, return_index=True)[1]
    for bond in np.setdiff1d(np.arange(len(ends)), firsts)[:1]:
        raise InputError(f"bonds[{bond}] repeats {ends[bond].tolist()}; list each bond once")
    return ends
