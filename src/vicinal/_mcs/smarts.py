"""Write a common substructure as a SMARTS pattern that matches it in each molecule."""

import itertools
from typing import NamedTuple

import numpy as np

from . import rules
from .molecules import rdkit_molecules
from .molecules.library import MoleculeLibrary
from .molecules.tables import (
    AROMATIC,
    BOND_TYPE,
    CHARGE,
    CHIRALITY,
    ELEMENT,
    END,
    FIRST_SPECIAL_TYPE,
    IN_RING,
    ISOTOPE,
    VALENCE,
    permutation_sign,
)

_BOND_SYMBOLS = {1: "-", 2: "=", 3: "#", 4: "$", AROMATIC: ":"}


class Occurrence(NamedTuple):
    """A whole molecule's tables, and where the substructure lies in them."""

    atoms: np.ndarray
    bonds: np.ndarray
    atom_map: np.ndarray
    bond_map: np.ndarray


def write_smarts(
    molecules: MoleculeLibrary, members: np.ndarray, atom_map: np.ndarray, bond_map: np.ndarray
) -> str:
    """The pattern's atoms follow the columns of `atom_map`, which are in depth-first order."""
    if not atom_map.size:
        return ""
    occurrences, flags = occurrences_of(molecules, members, atom_map, bond_map)
    bonds = {
        pair: _bond_pattern(occurrences, flags, k)
        for k, pair in enumerate(bond_ends(occurrences[0]))
    }
    atoms = [_atom_pattern(occurrences, flags, k) for k in range(atom_map.shape[1])]
    if flags & rules.MATCH_CHIRALITY:
        atoms = _with_chirality(occurrences[0], atoms, bonds)
    return join_pattern(atoms, bonds)


def occurrences_of(
    molecules: MoleculeLibrary, members: np.ndarray, atom_map: np.ndarray, bond_map: np.ndarray
) -> tuple[list[Occurrence], int]:
    """Those in the molecules that have the fragment, and the rules that a pattern can state."""
    tables, flags, occurrences = molecules.tables, molecules.flags, []
    for member, atoms, bonds in zip(members.tolist(), atom_map, bond_map, strict=True):
        if atoms[0] >= 0:
            (atom, bond), (atom_end, bond_end) = tables.starts[member : member + 2]
            own_rows = tables.atoms[atom:atom_end], tables.bonds[bond:bond_end]
            occurrences.append(Occurrence(*own_rows, atoms, bonds))
    if any((each.bonds[:, BOND_TYPE] >= FIRST_SPECIAL_TYPE).any() for each in occurrences):
        # RDKit sees no ring through such a bond, so a pattern with ring terms would not match.
        flags &= ~(rules.LABELS_RING_ATOMS | rules.LABELS_RING_BONDS)
    return occurrences, flags


def bond_ends(occurrence: Occurrence) -> list[tuple[int, int]]:
    """Each bond of the fragment as two atoms of the pattern, the lower first."""
    positions = np.empty(len(occurrence.atoms), int)
    positions[occurrence.atom_map] = np.arange(len(occurrence.atom_map))
    ends = positions[occurrence.bonds[occurrence.bond_map, : END + 1]].tolist()
    return [(min(pair), max(pair)) for pair in ends]


def _bonds_at(occurrence: Occurrence, atom: int) -> np.ndarray:
    return np.flatnonzero((occurrence.bonds[:, : END + 1] == atom).any(axis=1))


def _atom_pattern(occurrences: list[Occurrence], flags: int, k: int) -> str:
    first = occurrences[0]
    row = first.atoms[first.atom_map[k]].tolist()
    elements = sorted({int(each.atoms[each.atom_map[k], ELEMENT]) for each in occurrences})
    terms = [",".join(f"#{element}" for element in elements)]
    if flags & rules.MATCH_ISOTOPE:
        terms.append(f"{row[ISOTOPE]}*")
    if flags & rules.MATCH_CHARGE:
        terms.append(f"{row[CHARGE]:+d}")
    if flags & rules.MATCH_VALENCE:
        terms.append(f"v{row[VALENCE]}")
    if flags & rules.LABELS_RING_ATOMS:
        terms.append(
            "R" if first.bonds[_bonds_at(first, first.atom_map[k]), IN_RING].any() else "!R"
        )
    return ";".join(terms)


def bond_symbols(occurrences: list[Occurrence], k: int) -> str:
    types = sorted({int(each.bonds[each.bond_map[k], BOND_TYPE]) for each in occurrences})
    known = all(each in _BOND_SYMBOLS for each in types)
    return ",".join(_BOND_SYMBOLS[each] for each in types) if known else "~"


def _bond_pattern(occurrences: list[Occurrence], flags: int, k: int) -> str:
    pattern = bond_symbols(occurrences, k)
    if flags & rules.LABELS_RING_BONDS:
        pattern += ";@" if occurrences[0].bonds[occurrences[0].bond_map[k], IN_RING] else ";!@"
    return pattern


def join_pattern(atoms: list[str], bonds: dict[tuple[int, int], str]) -> str:
    """Join the patterns of atoms and bonds, with branches and ring closures.

    In depth-first order, an atom's parent is the last of its earlier neighbors. Its bonds to the
    other earlier neighbors close rings.
    """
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
    occurrence: Occurrence, atoms: list[str], bonds: dict[tuple[int, int], str]
) -> list[str]:
    """Add `@` or `@@` to the stereocentres.

    RDKit has its own conventions for an atom with three neighbors. So the pattern is written with
    `@` throughout and read back by RDKit, and the centres that came out wrong are flipped.
    """
    centres = {}
    for k, atom in enumerate(occurrence.atom_map.tolist()):
        if occurrence.atoms[atom, CHIRALITY] and sum(k in pair for pair in bonds) >= 3:
            neighbors = occurrence.bonds[_bonds_at(occurrence, atom), : END + 1].sum(axis=1) - atom
            if len(neighbors) <= 4:
                centres[k] = neighbors.tolist()
    if not centres:
        return atoms
    atoms = [text + ";@" * (k in centres) for k, text in enumerate(atoms)]
    read_atoms, read_bonds = rdkit_molecules.pattern_columns(join_pattern(atoms, bonds))
    read = Occurrence(read_atoms, read_bonds, occurrence.atom_map, occurrence.bond_map)
    for k, neighbors in centres.items():
        written = read_bonds[_bonds_at(read, k)[:3], : END + 1].sum(axis=1) - k
        ranks = [neighbors.index(atom) for atom in occurrence.atom_map[written].tolist()]
        if (
            permutation_sign(*ranks) * occurrence.atoms[occurrence.atom_map[k], CHIRALITY]
            != read_atoms[k, CHIRALITY]
        ):
            atoms[k] += "@"
    return atoms
