"""Compute the invariants of atoms and bonds: all columns of the tables that are not input.

The rules become *labels*, so that a search only has to compare integers. The centrality and the
environment of an atom never change the size of an answer. They only tell `mapping` what to try
first.
"""

import numpy as np

from ..._runtime.numba.compiler import helper, kernel
from ..._runtime.numba.native import Span, window
from .. import rules
from .tables import (
    AROMATIC,
    ATOM_COLUMNS,
    ATOM_LABEL,
    BOND_COLUMNS,
    BOND_LABEL,
    BOND_TYPE,
    CENTRALITY,
    CHARGE,
    CHIRALITY,
    DEGREE,
    ELEMENT,
    ENVIRONMENT,
    FIRST_ENTRY,
    HAS_HANDEDNESS,
    IN_RING,
    ISOTOPE,
    KEY_COLUMNS,
    MAX_SIZE,
    ONE_AND_A_HALF,
    OWN_ATOM_LABEL,
    OWN_BOND_LABEL,
    RING_ATOM,
    SINGLE,
    STEREOCENTRE,
    VALENCE,
    Molecule,
    MoleculeTables,
    adjacency_entry,
    adjacency_range,
    degree_of,
    ends_of,
    label_of,
    molecule_at,
    pack_entry,
)

# A graph walk's queue, each atom's depth and parent, and one more number for each atom.
Walk = tuple[Span[np.int64], Span[np.int64], Span[np.int64], Span[np.int64]]
SCRATCH_SIZE = 4 * MAX_SIZE
_ENVIRONMENT_RADIUS, _ROTATION = 5, 9
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@kernel
def compute_invariants(
    starts: Span[np.int64],
    atoms: Span[np.int32],
    keys: Span[np.int64],
    bonds: Span[np.int32],
    adjacency: Span[np.int32],
    flags: int,
    for_mapping: bool,
    scratch: Span[np.int64],
    first: int,
    end: int,
) -> None:
    """Complete the molecules from `first` to `end`. `for_mapping` adds what only `mapping` uses."""
    tables = MoleculeTables(starts, atoms, keys, bonds, adjacency)
    walk = _walk_in(scratch)
    for index in range(first, end):
        molecule = molecule_at(tables, index)
        _build_adjacency(molecule)
        if flags & (rules.LABELS_RING_ATOMS | rules.LABELS_RING_BONDS):
            _find_rings(molecule, walk)
        _assign_labels(molecule, flags)
        if for_mapping:
            _compute_centrality(molecule, walk)
            _compute_environments(molecule, scratch)


@kernel
def complete_for_mapping(
    starts: Span[np.int64],
    atoms: Span[np.int32],
    keys: Span[np.int64],
    bonds: Span[np.int32],
    adjacency: Span[np.int32],
    indices: Span[np.int64],
    scratch: Span[np.int64],
) -> None:
    """Add what `for_mapping` would have added, for these molecules."""
    for k in range(indices.size):
        molecule = molecule_at(MoleculeTables(starts, atoms, keys, bonds, adjacency), indices[k])
        _compute_centrality(molecule, _walk_in(scratch))
        _compute_environments(molecule, scratch)


@helper
def _walk_in(scratch: Span[np.int64]) -> Walk:
    return (
        window(scratch, 0, MAX_SIZE),
        window(scratch, MAX_SIZE, MAX_SIZE),
        window(scratch, 2 * MAX_SIZE, MAX_SIZE),
        window(scratch, 3 * MAX_SIZE, MAX_SIZE),
    )


@helper
def _build_adjacency(molecule: Molecule) -> None:
    atoms, total = molecule.atoms, 0
    for atom in range(molecule.atom_count):
        atoms[ATOM_COLUMNS * atom + DEGREE] = atoms[ATOM_COLUMNS * atom + CENTRALITY] = 0
    for bond in range(molecule.bond_count):
        molecule.bonds[BOND_COLUMNS * bond + IN_RING] = 0
        for atom in ends_of(molecule, bond):
            atoms[ATOM_COLUMNS * atom + DEGREE] += 1
    for atom in range(molecule.atom_count):
        atoms[ATOM_COLUMNS * atom + FIRST_ENTRY] = total
        total += degree_of(molecule, atom)
        atoms[ATOM_COLUMNS * atom + DEGREE] = 0
    for bond in range(molecule.bond_count):
        begin, end = ends_of(molecule, bond)
        for atom in (begin, end):
            molecule.adjacency[adjacency_range(molecule, atom)[1]] = pack_entry(
                atom ^ begin ^ end, bond, 0
            )
            atoms[ATOM_COLUMNS * atom + DEGREE] += 1


@helper
def _breadth_first(molecule: Molecule, source: int, walk: Walk) -> int:
    """Visit the atoms that `source` reaches and whose depth is negative. Returns their number."""
    queue, depths, parents, _ = walk
    queue[0], depths[source], parents[source] = source, 0, -1
    head, tail = 0, 1
    while head < tail:
        atom = queue[head]
        head += 1
        first, end = adjacency_range(molecule, atom)
        for entry in range(first, end):
            neighbor = adjacency_entry(molecule, entry)[0]
            if depths[neighbor] < 0:
                queue[tail], depths[neighbor], parents[neighbor] = neighbor, depths[atom] + 1, atom
                tail += 1
    return tail


@helper
def _find_rings(molecule: Molecule, walk: Walk) -> None:
    """Mark the bonds that lie in a ring.

    Each bond outside a spanning tree forms a ring with the tree's path between its ends.
    """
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
        molecule.bonds[BOND_COLUMNS * bond + IN_RING] = (
            in_ring_with_parent[child] if child >= 0 else 1
        )


@helper
def _bond_label(row: Span[np.int32], flags: int) -> int:
    """Unless bonds must match exactly, an aromatic or fractional order is rounded down."""
    bond_type = row[BOND_TYPE]
    if flags & rules.ANY_BOND:
        bond_type = row[OWN_BOND_LABEL] if flags & rules.OWN_BOND_LABELS else 0
    elif not flags & rules.EXACT_BONDS and ONE_AND_A_HALF <= bond_type <= AROMATIC:
        bond_type = SINGLE if bond_type == AROMATIC else bond_type - ONE_AND_A_HALF + SINGLE
    return 2 * bond_type + (row[IN_RING] if flags & rules.LABELS_RING_BONDS else 0)


@helper
def _assign_labels(molecule: Molecule, flags: int) -> None:
    """Pack all that the rules compare into a label for each bond and each atom."""
    bonds = molecule.bonds
    for row in range(0, bonds.size, BOND_COLUMNS):
        bonds[row + BOND_LABEL] = _bond_label(window(bonds, row, BOND_COLUMNS), flags)
    for atom in range(molecule.atom_count):
        row = window(molecule.atoms, ATOM_COLUMNS * atom, ATOM_COLUMNS)
        first, end = adjacency_range(molecule, atom)
        element = row[ELEMENT] if flags & rules.MATCH_ELEMENT else 0
        label = (min(row[ELEMENT], 2) if flags & rules.ANY_HEAVY else element) << 2
        label |= row[VALENCE] << 10 if flags & rules.MATCH_VALENCE else 0
        label |= (row[CHARGE] & 0xFF) << 26 if flags & rules.MATCH_CHARGE else 0
        label |= row[ISOTOPE] << 34 if flags & rules.MATCH_ISOTOPE else 0
        if flags & rules.OWN_ATOM_LABELS:  # It takes the element's bits, and those left at the top.
            label |= (row[OWN_ATOM_LABEL] & 0xFF) << 2 | row[OWN_ATOM_LABEL] >> 8 << 50
        if flags & rules.MATCH_CHIRALITY and row[CHIRALITY] and 3 <= end - first <= 4:
            label |= HAS_HANDEDNESS | (0 if flags & rules.FROM_SMALLEST else STEREOCENTRE)
        for entry in range(first, end):
            neighbor, bond, _ = adjacency_entry(molecule, entry)
            molecule.adjacency[entry] = pack_entry(
                neighbor, bond, bonds[BOND_COLUMNS * bond + BOND_LABEL]
            )
            if flags & rules.LABELS_RING_ATOMS and bonds[BOND_COLUMNS * bond + IN_RING]:
                label |= RING_ATOM
        molecule.keys[KEY_COLUMNS * atom + ATOM_LABEL] = label


@helper
def _compute_centrality(molecule: Molecule, walk: Walk) -> None:
    """An atom is central if it divides a spanning tree evenly."""
    queue, depths, parents, subtree_sizes = walk
    for atom in range(molecule.atom_count):
        depths[atom], subtree_sizes[atom] = -1, 1
    for source in range(molecule.atom_count):
        size = _breadth_first(molecule, source, walk) if depths[source] < 0 else 0
        for position in range(size - 1, 0, -1):
            atom = queue[position]
            subtree_sizes[parents[atom]] += subtree_sizes[atom]
            molecule.atoms[ATOM_COLUMNS * atom + CENTRALITY] = subtree_sizes[atom] * (
                size - subtree_sizes[atom] + 1
            )


@helper
def _compute_environments(molecule: Molecule, scratch: Span[np.int64]) -> None:
    """Give each atom a 64-bit fingerprint of its environment.

    Each atom hashes its label and degree to one bit. The bits then spread along the bonds, and are
    rotated at each step, so that the same atom at another distance sets another bit.
    """
    nearer, farther = window(scratch, 0, MAX_SIZE), window(scratch, MAX_SIZE, MAX_SIZE)
    for atom in range(molecule.atom_count):
        invariant = label_of(molecule, atom) * 31 + degree_of(molecule, atom)
        molecule.keys[KEY_COLUMNS * atom + ENVIRONMENT] = 0
        farther[atom] = 1 << (8 * invariant * _HASH_MULTIPLIER >> 58 & 63)
    for _ in range(_ENVIRONMENT_RADIUS + 1):
        for atom in range(molecule.atom_count):
            bits, farther[atom] = farther[atom], 0
            molecule.keys[KEY_COLUMNS * atom + ENVIRONMENT] |= bits
            nearer[atom] = bits << _ROTATION | bits >> 64 - _ROTATION & (1 << _ROTATION) - 1
        for bond in range(molecule.bond_count):
            begin, end = ends_of(molecule, bond)
            farther[begin] |= nearer[end]
            farther[end] |= nearer[begin]
