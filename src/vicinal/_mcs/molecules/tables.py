"""Molecules as flat tables of integers, which the kernels of every device read."""

from typing import Any, NamedTuple

from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import window

MAX_SIZE = 1024  # the most atoms, and the most bonds, that a molecule may have

# The columns of an atom. The first five are input. `annotations.py` fills the next two if a rule
# needs them, and `invariants.py` computes the others.
ELEMENT, ISOTOPE, CHARGE, VALENCE, CHIRALITY, OWN_ATOM_LABEL, ATOM_KIND = range(7)
FIRST_ENTRY, DEGREE, CENTRALITY = range(7, 10)
ATOM_INPUTS, ATOM_COLUMNS = CHIRALITY + 1, CENTRALITY + 1
# The same for a bond, with three of input. Bonds match if their labels and their ends match.
BEGIN, END, BOND_TYPE, OWN_BOND_LABEL, BOND_KIND, BOND_LABEL, IN_RING = range(7)
BOND_INPUTS, BOND_COLUMNS = BOND_TYPE + 1, IN_RING + 1
# The 64-bit keys of an atom. Atoms match if their labels are equal.
ATOM_LABEL, ENVIRONMENT, KEY_COLUMNS = range(3)
STEREOCENTRE, RING_ATOM = 1, 2  # the lowest bits of an atom's label
HAS_HANDEDNESS = 1 << 62  # This bit is stored with the label, but is no part of it.
# How many different labels the user's functions may give. The last bond label matches nothing.
MAX_OWN_ATOM_LABELS, MAX_OWN_BOND_LABELS, UNMATCHABLE_BOND = 1 << 20, 1023, 2047
# An entry of a list of rings is a bond, shifted by these two flags.
IN_SEVERAL_RINGS, ENDS_RING, RING_FLAG_BITS = 1, 2, 2
# Squared distances are summed as integers. Within this extent, the sum of a molecule fits 63 bits.
SEPARATION_SCALE, MAX_EXTENT = 2.0**24, 5000.0
# Bond types have RDKit's numbers, in which 1 to 6 are the whole bond orders.
SINGLE, DOUBLE, ONE_AND_A_HALF, AROMATIC, FIRST_SPECIAL_TYPE = 1, 2, 7, 12, 13
# The kinds of bond for `match_bond_stereo`. Cis and trans are Z and E.
NOT_DOUBLE, PLAIN_DOUBLE, EITHER_DOUBLE, CIS_DOUBLE, TRANS_DOUBLE, STEREO_KINDS = range(6)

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

    number: int  # its index in the tables
    first_atom: int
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
        index,
        atom,
        atoms,
        bonds,
        window(tables.atoms, ATOM_COLUMNS * atom, ATOM_COLUMNS * atoms),
        window(tables.keys, KEY_COLUMNS * atom, KEY_COLUMNS * atoms),
        window(tables.bonds, BOND_COLUMNS * bond, BOND_COLUMNS * bonds),
        window(tables.adjacency, 2 * bond, 2 * bonds),
    )


@helper
def label_of(molecule: Molecule, atom: int) -> int:
    return molecule.keys[KEY_COLUMNS * atom + ATOM_LABEL] & ~HAS_HANDEDNESS


@helper
def is_stereocentre(molecule: Molecule, atom: int) -> bool:
    """It is always false unless the rules include `match_chirality`."""
    return molecule.keys[KEY_COLUMNS * atom + ATOM_LABEL] & HAS_HANDEDNESS != 0


@helper
def is_terminal_hydrogen(molecule: Molecule, atom: int) -> bool:
    return molecule.atoms[ATOM_COLUMNS * atom + ELEMENT] == 1 and degree_of(molecule, atom) == 1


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
