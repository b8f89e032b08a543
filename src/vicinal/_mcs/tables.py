"""Molecules as flat tables, which the kernels of every device read."""

from typing import Any, NamedTuple

from .._runtime.compiler import helper
from .._runtime.native import window

LIMIT = 1024  # of a molecule's atoms, and of its bonds

# The columns of an atom. The first five are given; the others are worked out for the rules.
ELEMENT, ISOTOPE, CHARGE, VALENCE, HAND, FIRST_LINK, DEGREE, CENTRALITY, ATOM = range(9)
GIVEN_OF_ATOM = FIRST_LINK
# Those of a bond, of which three are given. Bonds match if their kinds and their ends' labels do.
BEGIN, END, TYPE, KIND, IN_RING, BOND = range(6)
GIVEN_OF_BOND = KIND
# An atom's 64-bit keys. Atoms match if their labels are equal.
LABEL, SURROUNDINGS, KEYS = range(3)
STEREOCENTRE, RING_ATOM = 1, 2  # bits of a label
# Types of bonds have RDKit's numbers, where 1 to 6 are whole orders.
SINGLE, ONE_AND_A_HALF, AROMATIC, FIRST_SPECIAL_TYPE = 1, 7, 12, 13

_INDEX_BITS = 10
_INDEX_MASK = (1 << _INDEX_BITS) - 1


class Library(NamedTuple):
    starts: Any  # the first atom and the first bond of each molecule, and the totals
    atoms: Any
    keys: Any
    bonds: Any
    links: Any  # each atom's bonds in rising order, with their far ends and kinds


class Molecule(NamedTuple):
    atom_count: int
    bond_count: int
    atoms: Any
    keys: Any
    bonds: Any
    links: Any


@helper
def molecule_at(library: Library, index: int) -> Molecule:
    atom, bond = library.starts[2 * index], library.starts[2 * index + 1]
    atoms, bonds = library.starts[2 * index + 2] - atom, library.starts[2 * index + 3] - bond
    return Molecule(
        atoms,
        bonds,
        window(library.atoms, ATOM * atom, ATOM * atoms),
        window(library.keys, KEYS * atom, KEYS * atoms),
        window(library.bonds, BOND * bond, BOND * bonds),
        window(library.links, 2 * bond, 2 * bonds),
    )


@helper
def label_of(molecule: Molecule, atom: int) -> int:
    return molecule.keys[KEYS * atom + LABEL]


@helper
def is_stereocentre(molecule: Molecule, atom: int) -> bool:
    """Never, unless the rules ask for chirality."""
    return label_of(molecule, atom) & STEREOCENTRE != 0


@helper
def degree_of(molecule: Molecule, atom: int) -> int:
    return molecule.atoms[ATOM * atom + DEGREE]


@helper
def centrality_of(molecule: Molecule, atom: int) -> int:
    return molecule.atoms[ATOM * atom + CENTRALITY]


@helper
def ends_of(molecule: Molecule, bond: int) -> tuple[int, int]:
    return molecule.bonds[BOND * bond + BEGIN], molecule.bonds[BOND * bond + END]


@helper
def links_of(molecule: Molecule, atom: int) -> tuple[int, int]:
    first = molecule.atoms[ATOM * atom + FIRST_LINK]
    return first, first + degree_of(molecule, atom)


@helper
def packed_link(neighbor: int, bond: int, kind: int) -> int:
    return neighbor | bond << _INDEX_BITS | kind << 2 * _INDEX_BITS


@helper
def link_at(molecule: Molecule, place: int) -> tuple[int, int, int]:
    link = molecule.links[place]
    return link & _INDEX_MASK, link >> _INDEX_BITS & _INDEX_MASK, link >> 2 * _INDEX_BITS


@helper
def link_between(molecule: Molecule, atom: int, neighbor: int) -> int:
    """Its place, or -1."""
    first, end = links_of(molecule, atom)
    for place in range(first, end):
        if molecule.links[place] & _INDEX_MASK == neighbor:
            return place
    return -1


@helper
def bond_between(molecule: Molecule, atom: int, neighbor: int) -> int:
    """Of two atoms that are bonded."""
    return link_at(molecule, link_between(molecule, atom, neighbor))[1]


@helper
def hand_of(molecule: Molecule, atom: int, neighbors: tuple[int, int, int]) -> int:
    """Which way, 1 or -1, three neighbors of a stereocentre turn around it."""
    first = molecule.atoms[ATOM * atom + FIRST_LINK]
    p = link_between(molecule, atom, neighbors[0]) - first
    q = link_between(molecule, atom, neighbors[1]) - first
    r = link_between(molecule, atom, neighbors[2]) - first
    return molecule.atoms[ATOM * atom + HAND] * hand_of_ranks(p, q, r)


@helper
def hand_of_ranks(p: int, q: int, r: int) -> int:
    """The sign of the permutation of four ligands that begins with these."""
    s = 6 - p - q - r  # which may be a hydrogen or a lone pair
    return 1 if (q - p) * (r - p) * (s - p) * (r - q) * (s - q) * (s - r) > 0 else -1
