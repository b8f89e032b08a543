"""Apply the rules to molecules, and work out what guides a search through them."""

import numpy as np

from .._runtime.compiler import helper, kernel
from .._runtime.native import Span, window
from . import rules
from .tables import (
    AROMATIC,
    ATOM,
    BOND,
    CENTRALITY,
    CHARGE,
    DEGREE,
    ELEMENT,
    FIRST_LINK,
    HAND,
    IN_RING,
    ISOTOPE,
    KEYS,
    KIND,
    LABEL,
    LIMIT,
    ONE_AND_A_HALF,
    RING_ATOM,
    SINGLE,
    STEREOCENTRE,
    SURROUNDINGS,
    TYPE,
    VALENCE,
    Library,
    Molecule,
    degree_of,
    ends_of,
    label_of,
    link_at,
    links_of,
    molecule_at,
    packed_link,
)

SCRATCH = 4 * LIMIT
_SURROUNDINGS_DEPTH, _ROTATION = 5, 9
_MIXER = 0x2545F4914F6CDD1D


@kernel
def describe(
    starts: Span[np.int64],
    atoms: Span[np.int32],
    keys: Span[np.int64],
    bonds: Span[np.int32],
    links: Span[np.int32],
    flags: int,
    in_pairs: bool,
    scratch: Span[np.int64],
    first: int,
    end: int,
) -> None:
    library = Library(starts, atoms, keys, bonds, links)
    walk = (
        window(scratch, 0, LIMIT),
        window(scratch, LIMIT, LIMIT),
        window(scratch, 2 * LIMIT, LIMIT),
        window(scratch, 3 * LIMIT, LIMIT),
    )
    for index in range(first, end):
        molecule = molecule_at(library, index)
        _link_atoms(molecule)
        if flags & (rules.RING_MATCHES_RING | rules.COMPLETE_RINGS):
            _find_rings(molecule, walk)
        _label(molecule, flags)
        if in_pairs:  # only a mapping is guided so
            _rate_centrality(molecule, walk)
            _sense_surroundings(molecule, scratch)


Walk = tuple[Span[np.int64], Span[np.int64], Span[np.int64], Span[np.int64]]


@helper
def _link_atoms(molecule: Molecule) -> None:
    atoms, total = molecule.atoms, 0
    for atom in range(molecule.atom_count):
        atoms[ATOM * atom + DEGREE] = atoms[ATOM * atom + CENTRALITY] = 0
    for bond in range(molecule.bond_count):
        molecule.bonds[BOND * bond + IN_RING] = 0
        for atom in ends_of(molecule, bond):
            atoms[ATOM * atom + DEGREE] += 1
    for atom in range(molecule.atom_count):
        atoms[ATOM * atom + FIRST_LINK] = total
        total += degree_of(molecule, atom)
        atoms[ATOM * atom + DEGREE] = 0
    for bond in range(molecule.bond_count):
        begin, end = ends_of(molecule, bond)
        for atom in (begin, end):
            molecule.links[links_of(molecule, atom)[1]] = packed_link(atom ^ begin ^ end, bond, 0)
            atoms[ATOM * atom + DEGREE] += 1


@helper
def _breadth_first(molecule: Molecule, source: int, walk: Walk) -> int:
    """Over the atoms whose depth is negative; returns how many it has queued."""
    queue, depths, parents, _ = walk
    queue[0], depths[source], parents[source] = source, 0, -1
    head, tail = 0, 1
    while head < tail:
        atom = queue[head]
        head += 1
        first, end = links_of(molecule, atom)
        for place in range(first, end):
            neighbor = link_at(molecule, place)[0]
            if depths[neighbor] < 0:
                queue[tail], depths[neighbor], parents[neighbor] = neighbor, depths[atom] + 1, atom
                tail += 1
    return tail


@helper
def _find_rings(molecule: Molecule, walk: Walk) -> None:
    """Each bond outside a spanning tree closes a ring with the tree's path between its ends."""
    _, depths, parents, in_ring_with_parent = walk
    for atom in range(molecule.atom_count):
        depths[atom], in_ring_with_parent[atom] = -1, 0
    for atom in range(molecule.atom_count):
        if depths[atom] < 0:
            _breadth_first(molecule, atom, walk)
    for bond in range(molecule.bond_count):
        a, b = ends_of(molecule, bond)
        if parents[a] != b and parents[b] != a:
            while a != b:
                deeper, other = (a, b) if depths[a] > depths[b] else (b, a)
                in_ring_with_parent[deeper] = 1
                a, b = parents[deeper], other
    for bond in range(molecule.bond_count):
        a, b = ends_of(molecule, bond)
        child = a if parents[a] == b else b if parents[b] == a else -1
        molecule.bonds[BOND * bond + IN_RING] = in_ring_with_parent[child] if child >= 0 else 1


@helper
def _bond_kind(bond_type: int, in_ring: int, flags: int) -> int:
    if flags & rules.ANY_BOND:
        bond_type = 0
    elif not flags & rules.EXACT_BONDS and ONE_AND_A_HALF <= bond_type <= AROMATIC:
        bond_type = SINGLE if bond_type == AROMATIC else bond_type - ONE_AND_A_HALF + SINGLE
    return 2 * bond_type + in_ring


@helper
def _label(molecule: Molecule, flags: int) -> None:
    bonds = molecule.bonds
    for row in range(0, bonds.size, BOND):
        bonds[row + KIND] = _bond_kind(bonds[row + TYPE], bonds[row + IN_RING], flags)
    for atom in range(molecule.atom_count):
        row, (first, end) = window(molecule.atoms, ATOM * atom, ATOM), links_of(molecule, atom)
        element = row[ELEMENT] if flags & rules.ELEMENTS else 0
        label = (min(row[ELEMENT], 2) if flags & rules.HEAVINESS else element) << 2
        label |= row[VALENCE] << 10 if flags & rules.MATCH_VALENCE else 0
        label |= (row[CHARGE] & 0xFF) << 26 if flags & rules.MATCH_CHARGE else 0
        label |= row[ISOTOPE] << 34 if flags & rules.MATCH_ISOTOPE else 0
        if flags & rules.MATCH_CHIRALITY and row[HAND] and 3 <= end - first <= 4:
            label |= STEREOCENTRE
        for place in range(first, end):
            neighbor, bond, _ = link_at(molecule, place)
            molecule.links[place] = packed_link(neighbor, bond, bonds[BOND * bond + KIND])
            if flags & rules.RING_MATCHES_RING and bonds[BOND * bond + IN_RING]:
                label |= RING_ATOM
        molecule.keys[KEYS * atom + LABEL] = label


@helper
def _rate_centrality(molecule: Molecule, walk: Walk) -> None:
    """An atom is central if it divides a spanning tree evenly."""
    queue, depths, parents, beyond = walk
    for atom in range(molecule.atom_count):
        depths[atom], beyond[atom] = -1, 1
    for source in range(molecule.atom_count):
        size = _breadth_first(molecule, source, walk) if depths[source] < 0 else 0
        for place in range(size - 1, 0, -1):
            atom = queue[place]
            beyond[parents[atom]] += beyond[atom]
            molecule.atoms[ATOM * atom + CENTRALITY] = beyond[atom] * (size - beyond[atom] + 1)


@helper
def _sense_surroundings(molecule: Molecule, scratch: Span[np.int64]) -> None:
    """A bit for each sort of atom that a walk of each length ends at; a step rotates the bits."""
    nearer, farther = window(scratch, 0, LIMIT), window(scratch, LIMIT, LIMIT)
    for atom in range(molecule.atom_count):
        sort = label_of(molecule, atom) * 31 + degree_of(molecule, atom)
        molecule.keys[KEYS * atom + SURROUNDINGS] = 0
        farther[atom] = 1 << (8 * sort * _MIXER >> 58 & 63)
    for _ in range(_SURROUNDINGS_DEPTH + 1):
        for atom in range(molecule.atom_count):
            bits, farther[atom] = farther[atom], 0
            molecule.keys[KEYS * atom + SURROUNDINGS] |= bits
            nearer[atom] = bits << _ROTATION | bits >> 64 - _ROTATION & (1 << _ROTATION) - 1
        for bond in range(molecule.bond_count):
            begin, end = ends_of(molecule, bond)
            farther[begin] |= nearer[end]
            farther[end] |= nearer[begin]
