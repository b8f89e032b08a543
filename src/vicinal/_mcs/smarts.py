"""A common substructure as a SMARTS pattern that matches it in each molecule."""

import itertools
from typing import NamedTuple

import numpy as np

from . import rdkit_molecules, rules
from .tables import (
    AROMATIC,
    CHARGE,
    ELEMENT,
    END,
    FIRST_SPECIAL_TYPE,
    HAND,
    IN_RING,
    ISOTOPE,
    TYPE,
    VALENCE,
    Library,
    hand_of_ranks,
)

_BOND_SYMBOLS = {1: "-", 2: "=", 3: "#", 4: "$", AROMATIC: ":"}


class _Occurrence(NamedTuple):
    """A whole molecule's tables, and where the substructure lies in them."""

    atoms: np.ndarray
    bonds: np.ndarray
    atom_map: np.ndarray
    bond_map: np.ndarray


def write_smarts(
    library: Library, flags: int, members: np.ndarray, atom_map: np.ndarray, bond_map: np.ndarray
) -> str:
    """The columns of `atom_map` are in the order of a depth-first walk, which the pattern keeps."""
    if not atom_map.size:
        return ""
    found = []
    for member, atoms, bonds in zip(members.tolist(), atom_map, bond_map, strict=True):
        if atoms[0] >= 0:
            (atom, bond), (atom_end, bond_end) = library.starts[member : member + 2]
            tables = library.atoms[atom:atom_end], library.bonds[bond:bond_end]
            found.append(_Occurrence(*tables, atoms, bonds))
    if any((each.bonds[:, TYPE] >= FIRST_SPECIAL_TYPE).any() for each in found):
        flags &= ~(rules.RING_MATCHES_RING | rules.COMPLETE_RINGS)  # RDKit sees no ring in those
    first = found[0]
    places = np.empty(len(first.atoms), int)
    places[first.atom_map] = np.arange(len(first.atom_map))
    ends = places[first.bonds[first.bond_map, : END + 1]].tolist()
    bonds = {(min(pair), max(pair)): _bond(found, flags, k) for k, pair in enumerate(ends)}
    atoms = [_atom(found, flags, k) for k in range(len(first.atom_map))]
    if flags & rules.MATCH_CHIRALITY:
        atoms = _with_chirality(first, atoms, bonds)
    return _joined(atoms, bonds)


def _links(found: _Occurrence, atom: int) -> np.ndarray:
    return np.flatnonzero((found.bonds[:, : END + 1] == atom).any(axis=1))


def _atom(found: list[_Occurrence], flags: int, k: int) -> str:
    first = found[0]
    row = first.atoms[first.atom_map[k]].tolist()
    elements = sorted({int(each.atoms[each.atom_map[k], ELEMENT]) for each in found})
    terms = [",".join(f"#{element}" for element in elements)]
    if flags & rules.MATCH_ISOTOPE:
        terms.append(f"{row[ISOTOPE]}*")
    if flags & rules.MATCH_CHARGE:
        terms.append(f"{row[CHARGE]:+d}")
    if flags & rules.MATCH_VALENCE:
        terms.append(f"v{row[VALENCE]}")
    if flags & rules.RING_MATCHES_RING:
        terms.append("R" if first.bonds[_links(first, first.atom_map[k]), IN_RING].any() else "!R")
    return ";".join(terms)


def _bond(found: list[_Occurrence], flags: int, k: int) -> str:
    types = sorted({int(each.bonds[each.bond_map[k], TYPE]) for each in found})
    known = all(each in _BOND_SYMBOLS for each in types)
    symbol = ",".join(_BOND_SYMBOLS[each] for each in types) if known else "~"
    if flags & (rules.RING_MATCHES_RING | rules.COMPLETE_RINGS):
        symbol += ";@" if found[0].bonds[found[0].bond_map[k], IN_RING] else ";!@"
    return symbol


def _joined(atoms: list[str], bonds: dict[tuple[int, int], str]) -> str:
    """In such a walk an atom comes from its last earlier neighbor; the others close rings."""
    parents = {later: earlier for earlier, later in sorted(bonds)}
    last_children = {parent: child for child, parent in sorted(parents.items())}
    rings: dict[int, list[tuple[int, int]]] = {}
    for pair in sorted(pair for pair in bonds if parents[pair[1]] != pair[0]):
        for atom in pair:
            rings.setdefault(atom, []).append(pair)
    parts, labels = [], dict[tuple[int, int], int]()
    for atom, text in enumerate(atoms):
        if atom:
            parent = parents[atom]
            parts.append(")" * (parent != atom - 1) + "(" * (last_children[parent] != atom))
            parts.append(bonds[parent, atom])
        parts.append(f"[{text}]")
        for pair in rings.get(atom, ()):
            if pair not in labels:
                taken = {label for (_, later), label in labels.items() if later >= atom}
                labels[pair] = next(label for label in itertools.count(1) if label not in taken)
            label = labels[pair]
            parts.append(
                bonds[pair]
                + ("{}" if label < 10 else "%{}" if label < 100 else "%({})").format(label)
            )
    return "".join(parts)


def _with_chirality(
    found: _Occurrence, atoms: list[str], bonds: dict[tuple[int, int], str]
) -> list[str]:
    """RDKit has rules of its own for the sense of an atom with three neighbors, so it is asked."""
    centres = {}
    for k, atom in enumerate(found.atom_map.tolist()):
        if found.atoms[atom, HAND] and sum(k in pair for pair in bonds) >= 3:
            neighbors = found.bonds[_links(found, atom), : END + 1].sum(axis=1) - atom
            if len(neighbors) <= 4:
                centres[k] = neighbors.tolist()
    if not centres:
        return atoms
    atoms = [text + ";@" * (k in centres) for k, text in enumerate(atoms)]
    read_atoms, read_bonds = rdkit_molecules.columns_of_pattern(_joined(atoms, bonds))
    read = _Occurrence(read_atoms, read_bonds, found.atom_map, found.bond_map)
    for k, neighbors in centres.items():
        written = read_bonds[_links(read, k)[:3], : END + 1].sum(axis=1) - k
        ranks = [neighbors.index(atom) for atom in found.atom_map[written].tolist()]
        if hand_of_ranks(*ranks) * found.atoms[found.atom_map[k], HAND] != read_atoms[k, HAND]:
            atoms[k] += "@"
    return atoms
