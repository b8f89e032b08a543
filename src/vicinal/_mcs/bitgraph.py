"""A molecule as sets of atoms and of bonds, and what both methods ask of it."""

from typing import Any, NamedTuple

from .._runtime.bitsets import Bits, empty_like, has, lowest, only, rest, size_of
from .._runtime.compiler import helper
from .rules import COMPLETE_RINGS
from .search import Search, rows_of, score_of
from .tables import (
    BOND,
    IN_RING,
    KIND,
    LIMIT,
    Molecule,
    ends_of,
    hand_of,
    is_stereocentre,
    label_of,
)

GRAPH_SET_ROWS, GRAPH_NUMBER_ROWS, CATALOG_ROWS = 4, 3, 2


class Classes(NamedTuple):
    """Of atoms, or of bonds. Only those of one class can match."""

    of: Any  # each one's class, or -1 if the catalog has none like it
    members: Any
    keys: Any  # of the catalog


class BitGraph(NamedTuple):
    molecule: Molecule
    incident: Any  # each atom's bonds
    adjacent: Any  # its neighbors by the bonds that may match
    joins: Any  # the exclusive or of each bond's ends
    atoms: Classes
    bonds: Classes


@helper
def graph_at(search: Search, molecule: Molecule, set_row: int, number_row: int) -> BitGraph:
    sets, numbers = search.sets, search.numbers
    atom_keys, bond_keys = catalog_of(search)
    return BitGraph(
        molecule,
        rows_of(search, sets, set_row, 1),
        rows_of(search, sets, set_row + 1, 1),
        rows_of(search, numbers, number_row, 1),
        Classes(
            rows_of(search, numbers, number_row + 1, 1),
            rows_of(search, sets, set_row + 2, 1),
            atom_keys,
        ),
        Classes(
            rows_of(search, numbers, number_row + 2, 1),
            rows_of(search, sets, set_row + 3, 1),
            bond_keys,
        ),
    )


@helper
def catalog_of(search: Search) -> tuple[Any, Any]:
    """The keys of the classes of atoms and of bonds, each after their number."""
    return rows_of(search, search.numbers, 0, 1), rows_of(search, search.numbers, 1, 1)


@helper
def _class_in(keys: Any, key: int, extends: bool) -> int:
    for k in range(keys[0]):
        if keys[k + 1] == key:
            return k
    if not extends:
        return -1
    keys[0] += 1
    keys[keys[0]] = key
    return keys[0] - 1


@helper
def load(search: Search, graph: BitGraph, leads: bool) -> None:
    """Fill in all but `adjacent`. The classes are those of the latest graph that `leads`."""
    molecule, none = graph.molecule, empty_like(search.sets[0])
    atom_keys, bond_keys = catalog_of(search)
    if leads:
        atom_keys[0] = bond_keys[0] = 0
    for k in range(molecule.atom_count if leads else atom_keys[0]):
        graph.atoms.members[k] = none
    for k in range(molecule.bond_count if leads else bond_keys[0]):
        graph.bonds.members[k] = none
    for atom in range(molecule.atom_count):
        graph.incident[atom] = none
        _enrol(graph.atoms, atom, _class_in(atom_keys, label_of(molecule, atom), leads))
    for bond in range(molecule.bond_count):
        begin, end = ends_of(molecule, bond)
        graph.joins[bond] = begin ^ end
        graph.incident[begin] |= only(none, bond)
        graph.incident[end] |= only(none, bond)
        a, b = graph.atoms.of[begin], graph.atoms.of[end]
        key = (molecule.bonds[BOND * bond + KIND] * LIMIT + max(a, b)) * LIMIT + min(a, b)
        _enrol(graph.bonds, bond, _class_in(bond_keys, key, leads) if min(a, b) >= 0 else -1)


@helper
def _enrol(classes: Classes, member: int, its_class: int) -> None:
    classes.of[member] = its_class
    if its_class >= 0:
        classes.members[its_class] |= only(classes.members[its_class], member)


@helper
def with_a_match(ours: Classes, theirs: Classes, class_count: int, none: Bits) -> Bits:
    """Our members of the classes that they have too."""
    shared = none
    for k in range(class_count):
        if theirs.members[k]:
            shared |= ours.members[k]
    return shared


@helper
def connect(search: Search, graph: BitGraph, bonds: Bits) -> tuple[Bits, Bits]:
    """Fill in `adjacent`. Returns the bonds that may match, and those that must lie on a cycle."""
    molecule, rings = graph.molecule, empty_like(bonds)
    if search.flags & COMPLETE_RINGS:
        for bond in bonds:
            if molecule.bonds[BOND * bond + IN_RING]:
                rings |= only(rings, bond)
        bonds ^= rings ^ without_loose_ends(graph, rings)
    for atom in range(molecule.atom_count):
        graph.adjacent[atom] = far_ends(graph, atom, graph.incident[atom] & bonds)
    return bonds, rings


@helper
def far_ends(graph: BitGraph, atom: int, bonds: Bits) -> Bits:
    ends = empty_like(bonds)
    for bond in bonds:
        ends |= only(ends, graph.joins[bond] ^ atom)
    return ends


@helper
def bonds_at(graph: BitGraph, atoms: Bits) -> Bits:
    bonds = empty_like(atoms)
    for atom in atoms:
        bonds |= graph.incident[atom]
    return bonds


@helper
def ends_from(graph: BitGraph, bond: int, inside: Bits) -> tuple[int, int]:
    """A bond's end that lies `inside`, then its other end."""
    begin, end = ends_of(graph.molecule, bond)
    return (begin, end) if has(inside, begin) else (end, begin)


@helper
def flood(graph: BitGraph, sources: Bits, allowed: Bits) -> tuple[Bits, Bits]:
    """The atoms that the sources reach through allowed ones, and all their bonds."""
    atoms, bonds, front = sources, empty_like(sources), sources
    while front:  # one loop, as the end of each layer would be a mispredicted branch
        atom = lowest(front)
        reached = graph.adjacent[atom] & allowed & ~atoms
        atoms, bonds, front = atoms | reached, bonds | graph.incident[atom], rest(front) | reached
    return atoms, bonds


@helper
def remoteness(graph: BitGraph, atom: int, piece: Bits) -> int:
    """One more than the sum of its distances to the other atoms of a connected piece."""
    front, total = only(piece, atom), 1
    while front:
        piece &= ~front
        beyond, total = empty_like(front), total + size_of(piece)
        for each in front:
            beyond |= graph.adjacent[each]
        front = beyond & piece
    return total


@helper
def most_matches(ours: Classes, theirs: Classes, our_part: Bits, their_part: Bits) -> int:
    """A bound from the sizes of the classes alone."""
    total = 0
    for k in range(ours.keys[0]):  # all of them, so that the loop's end can be predicted
        total += min(size_of(our_part & ours.members[k]), size_of(their_part & theirs.members[k]))
    return total


@helper
def score_bound(
    search: Search, ours: BitGraph, theirs: BitGraph, our_part: Any, their_part: Any
) -> int:
    """Of what two parts, each as atoms and bonds, can have in common."""
    bonds = most_matches(ours.bonds, theirs.bonds, our_part[1], their_part[1])
    atoms = most_matches(ours.atoms, theirs.atoms, our_part[0], their_part[0])
    return score_of(search, bonds, min(atoms, bonds + 1))


@helper
def without_loose_ends(graph: BitGraph, bonds: Bits) -> Bits:
    """What is left when each bond that is the last at one of its atoms has been dropped."""
    doubtful = bonds
    while doubtful:
        bond = lowest(doubtful)
        doubtful = rest(doubtful)
        begin, end = ends_of(graph.molecule, bond)
        at_begin, at_end = graph.incident[begin] & bonds, graph.incident[end] & bonds
        if not rest(at_begin) or not rest(at_end):
            bonds ^= only(bonds, bond)
            doubtful |= (at_begin | at_end) & bonds
    return bonds


@helper
def all_on_cycles(graph: BitGraph, bonds: Bits) -> bool:
    if without_loose_ends(graph, bonds) ^ bonds:
        return False
    for bond in bonds:
        begin, end = ends_of(graph.molecule, bond)
        seen = front = only(bonds, begin)
        unwalked = bonds ^ only(bonds, bond)
        while not has(seen, end):
            if not front:
                return False
            atom = lowest(front)
            reached = far_ends(graph, atom, graph.incident[atom] & unwalked) & ~seen
            unwalked &= ~graph.incident[atom]
            seen, front = seen | reached, rest(front) | reached
    return True


@helper
def keeps_hand(graph: BitGraph, other: Molecule, partners: Any, atom: int, matched: Bits) -> bool:
    """False for a stereocentre whose matched bonds turn the other way in the other molecule."""
    bonds = graph.incident[atom] & matched
    if not is_stereocentre(graph.molecule, atom) or size_of(bonds) < 3:
        return True
    p, q, r = lowest(bonds), lowest(rest(bonds)), lowest(rest(rest(bonds)))
    p, q, r = graph.joins[p] ^ atom, graph.joins[q] ^ atom, graph.joins[r] ^ atom
    theirs = hand_of(other, partners[atom], (partners[p], partners[q], partners[r]))
    return hand_of(graph.molecule, atom, (p, q, r)) == theirs
