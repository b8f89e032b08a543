"""Molecules as flat tables of integers, which the kernels of every device read."""

from typing import Any, NamedTuple

from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import window

MAX_SIZE = 1024  # the most atoms, and the most bonds, that a molecule may have

# The columns of an atom. The first five are input, and `invariants.py` computes the others.
ELEMENT, ISOTOPE, CHARGE, VALENCE, CHIRALITY, FIRST_ENTRY, DEGREE, CENTRALITY = range(8)
ATOM_INPUTS, ATOM_COLUMNS = CHIRALITY + 1, CENTRALITY + 1
# The columns of a bond, of which three are input. Bonds match if their labels and ends match.
BEGIN, END, BOND_TYPE, BOND_LABEL, IN_RING = range(5)
BOND_INPUTS, BOND_COLUMNS = BOND_TYPE + 1, IN_RING + 1
# The 64-bit keys of an atom. Atoms match if their labels are equal.
ATOM_LABEL, ENVIRONMENT, KEY_COLUMNS = range(3)
STEREOCENTRE, RING_ATOM = 1, 2  # the lowest bits of an atom's label
# Bond types have RDKit's numbers, in which 1 to 6 are the whole bond orders.
SINGLE, ONE_AND_A_HALF, AROMATIC, FIRST_SPECIAL_TYPE = 1, 7, 12, 13

_INDEX_BITS = 10
_INDEX_MASK = (1 << _INDEX_BITS) - 1


class MoleculeTables(NamedTuple):
    """The rows of many molecules, one molecule after another."""

    starts: Any  # the first atom and the first bond of each molecule, and then the totals
    atoms: Any
    keys: Any
    bonds: Any
    adjacency: Any  # for each atom, an entry for each of its bonds in rising order


class Molecule(NamedTuple):
    """One molecule's part of the tables. Its atoms and bonds are numbered from 0."""

    atom_count: int
    bond_count: int
    atoms: Any
    keys: Any
    bonds: Any
    adjacency: Any


@helper
def molecule_at(tables: MoleculeTables, index: int) -> Molecule:
    atom, bond = tables.starts[2 * index], tables.starts[2 * index + 1]
    atoms, bonds = tables.starts[2 * index + 2] - atom, tables.starts[2 * index + 3] - bond
    return Molecule(
        atoms,
        bonds,
        window(tables.atoms, ATOM_COLUMNS * atom, ATOM_COLUMNS * atoms),
        window(tables.keys, KEY_COLUMNS * atom, KEY_COLUMNS * atoms),
        window(tables.bonds, BOND_COLUMNS * bond, BOND_COLUMNS * bonds),
        window(tables.adjacency, 2 * bond, 2 * bonds),
    )


@helper
def label_of(molecule: Molecule, atom: int) -> int:
    return molecule.keys[KEY_COLUMNS * atom + ATOM_LABEL]


@helper
def is_stereocentre(molecule: Molecule, atom: int) -> bool:
    """It is always false unless the rules include `match_chirality`."""
    return label_of(molecule, atom) & STEREOCENTRE != 0


@helper
def degree_of(molecule: Molecule, atom: int) -> int:
    return molecule.atoms[ATOM_COLUMNS * atom + DEGREE]


@helper
def centrality_of(molecule: Molecule, atom: int) -> int:
    return molecule.atoms[ATOM_COLUMNS * atom + CENTRALITY]


@helper
def ends_of(molecule: Molecule, bond: int) -> tuple[int, int]:
    return molecule.bonds[BOND_COLUMNS * bond + BEGIN], molecule.bonds[BOND_COLUMNS * bond + END]


@helper
def adjacency_range(molecule: Molecule, atom: int) -> tuple[int, int]:
    """The atom's first entry in `adjacency`, and the one after its last."""
    first = molecule.atoms[ATOM_COLUMNS * atom + FIRST_ENTRY]
    return first, first + degree_of(molecule, atom)


@helper
def pack_entry(neighbor: int, bond: int, bond_label: int) -> int:
    return neighbor | bond << _INDEX_BITS | bond_label << 2 * _INDEX_BITS


@helper
def adjacency_entry(molecule: Molecule, entry: int) -> tuple[int, int, int]:
    """The neighbor, the bond that leads to it, and that bond's label."""
    value = molecule.adjacency[entry]
    return value & _INDEX_MASK, value >> _INDEX_BITS & _INDEX_MASK, value >> 2 * _INDEX_BITS


@helper
def _entry_between(molecule: Molecule, atom: int, neighbor: int) -> int:
    """The atom's entry for this neighbor, or -1."""
    first, end = adjacency_range(molecule, atom)
    for entry in range(first, end):
        if molecule.adjacency[entry] & _INDEX_MASK == neighbor:
            return entry
    return -1


@helper
def bond_between(molecule: Molecule, atom: int, neighbor: int) -> int:
    """The bond between two atoms, which must be bonded."""
    return adjacency_entry(molecule, _entry_between(molecule, atom, neighbor))[1]


@helper
def chirality_of(molecule: Molecule, atom: int, neighbors: tuple[int, int, int]) -> int:
    """Which way, 1 or -1, three neighbors of a stereocentre turn around it."""
    first = molecule.atoms[ATOM_COLUMNS * atom + FIRST_ENTRY]
    p = _entry_between(molecule, atom, neighbors[0]) - first
    q = _entry_between(molecule, atom, neighbors[1]) - first
    r = _entry_between(molecule, atom, neighbors[2]) - first
    return molecule.atoms[ATOM_COLUMNS * atom + CHIRALITY] * permutation_sign(p, q, r)


@helper
def permutation_sign(p: int, q: int, r: int) -> int:
    """The sign of the permutation of 0, 1, 2 and 3 that begins with these three."""
    s = 6 - p - q - r  # The fourth ligand may be an implicit hydrogen or a lone pair.
    return 1 if (q - p) * (r - p) * (s - p) * (r - q) * (s - q) * (s - r) > 0 else -1
