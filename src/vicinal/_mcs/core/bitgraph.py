"""A molecule as bitsets of atoms and bonds, and the graph operations that both methods use.

Atoms with equal labels form a class. So do bonds with equal labels whose ends have equal classes.
The query defines the classes, and the targets use its numbering.
"""

from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import (
    Bits,
    contains,
    empty_like,
    lowest,
    singleton,
    size_of,
    without_lowest,
)
from ..._runtime.numba.compiler import helper
from ..molecules.tables import (
    BOND_COLUMNS,
    BOND_LABEL,
    IN_RING,
    MAX_SIZE,
    RING_ATOM,
    Molecule,
    chirality_of,
    ends_of,
    is_stereocentre,
    label_of,
)
from ..rules import COMPLETE_RINGS, NO_LONE_RING_ATOMS
from .layout import ATOM_CLASS_KEYS, BOND_CLASS_KEYS, GraphRows
from .search import McsSearch, load_wide, number_rows, score_of, set_rows, store_wide


class LabelClasses(NamedTuple):
    """A molecule's atoms, or its bonds, grouped by label. Only members of one class can match."""

    class_of: Any  # the class of each atom or bond; -1 if the query has no such class
    members: Any  # the set of each class
    keys: (
        Any  # the number of classes, and then each key as a wide number; all molecules share these
    )


class BitGraph(NamedTuple):
    molecule: Molecule
    incident: Any  # the set of each atom's bonds
    adjacent: Any  # the set of each atom's neighbors, through bonds that can match
    end_xor: Any  # `begin ^ end` of each bond, so that `end_xor[bond] ^ atom` is its other end
    atoms: LabelClasses
    bonds: LabelClasses


@helper
def graph_at(search: McsSearch, molecule: Molecule, rows: GraphRows) -> BitGraph:
    """A view of these rows. `load_graph` and `connect_atoms` fill them."""
    atom_keys, bond_keys = class_keys(search)
    return BitGraph(
        molecule,
        set_rows(search, rows.incident),
        set_rows(search, rows.adjacent),
        number_rows(search, rows.end_xor),
        LabelClasses(
            number_rows(search, rows.atom_classes), set_rows(search, rows.atom_members), atom_keys
        ),
        LabelClasses(
            number_rows(search, rows.bond_classes), set_rows(search, rows.bond_members), bond_keys
        ),
    )


@helper
def class_keys(search: McsSearch) -> tuple[Any, Any]:
    """The `keys` of the atom classes, and of the bond classes."""
    return number_rows(search, ATOM_CLASS_KEYS), number_rows(search, BOND_CLASS_KEYS)


@helper
def _find_class(keys: Any, key: int, may_add: bool) -> int:
    """The class with this key. An unknown key gets a new class if `may_add`, and otherwise -1."""
    for k in range(keys[0]):
        if load_wide(keys, k + 1) == key:
            return k
    if not may_add:
        return -1
    keys[0] += 1
    store_wide(keys, keys[0], key)
    return keys[0] - 1


@helper
def load_graph(search: McsSearch, graph: BitGraph, is_query: bool) -> None:
    """Fill every field but `adjacent`. Load the query first, because it defines the classes."""
    molecule, none = graph.molecule, empty_like(search.sets[0])
    atom_keys, bond_keys = class_keys(search)
    if is_query:
        atom_keys[0] = bond_keys[0] = 0
    for k in range(molecule.atom_count if is_query else atom_keys[0]):
        graph.atoms.members[k] = none
    for k in range(molecule.bond_count if is_query else bond_keys[0]):
        graph.bonds.members[k] = none
    for atom in range(molecule.atom_count):
        graph.incident[atom] = none
        _add_to_class(graph.atoms, atom, _find_class(atom_keys, label_of(molecule, atom), is_query))
    for bond in range(molecule.bond_count):
        begin, end = ends_of(molecule, bond)
        graph.end_xor[bond] = begin ^ end
        graph.incident[begin] |= singleton(none, bond)
        graph.incident[end] |= singleton(none, bond)
        at_begin, at_end = graph.atoms.class_of[begin], graph.atoms.class_of[end]
        low, high = min(at_begin, at_end), max(at_begin, at_end)
        key = (molecule.bonds[BOND_COLUMNS * bond + BOND_LABEL] * MAX_SIZE + high) * MAX_SIZE + low
        _add_to_class(graph.bonds, bond, _find_class(bond_keys, key, is_query) if low >= 0 else -1)


@helper
def _add_to_class(classes: LabelClasses, member: int, label_class: int) -> None:
    classes.class_of[member] = label_class
    if label_class >= 0:
        classes.members[label_class] |= singleton(classes.members[label_class], member)


@helper
def in_shared_classes(
    first: LabelClasses, second: LabelClasses, class_count: int, none: Bits
) -> Bits:
    """The members of `first` whose class also occurs in `second`."""
    shared = none
    for k in range(class_count):
        if second.members[k]:
            shared |= first.members[k]
    return shared


@helper
def connect_atoms(search: McsSearch, graph: BitGraph, bonds: Bits) -> tuple[Bits, Bits]:
    """Fill `adjacent` from these bonds.

    Returns the bonds that can match, and the bonds that must lie on a cycle. With `complete_rings`,
    a ring bond cannot match if these bonds leave its ring open.
    """
    molecule, rings = graph.molecule, empty_like(bonds)
    if search.flags & COMPLETE_RINGS:
        for bond in bonds:
            if molecule.bonds[BOND_COLUMNS * bond + IN_RING]:
                rings |= singleton(rings, bond)
        bonds ^= rings ^ two_core(graph, rings)
    for atom in range(molecule.atom_count if search.flags & NO_LONE_RING_ATOMS else 0):
        if has_lone_ring_atom(search, graph, singleton(bonds, atom), bonds & rings):
            bonds &= ~graph.incident[atom]
    for atom in range(molecule.atom_count):
        graph.adjacent[atom] = neighbors_via(graph, atom, graph.incident[atom] & bonds)
    return bonds, rings


@helper
def neighbors_via(graph: BitGraph, atom: int, bonds: Bits) -> Bits:
    """The other ends of these bonds, which must all be at `atom`."""
    ends = empty_like(bonds)
    for bond in bonds:
        ends |= singleton(ends, graph.end_xor[bond] ^ atom)
    return ends


@helper
def bonds_at(graph: BitGraph, atoms: Bits) -> Bits:
    """All bonds with an end among these atoms."""
    bonds = empty_like(atoms)
    for atom in atoms:
        bonds |= graph.incident[atom]
    return bonds


@helper
def oriented_ends(graph: BitGraph, bond: int, inside: Bits) -> tuple[int, int]:
    """The end of a bond that lies in `inside`, and then its other end."""
    begin, end = ends_of(graph.molecule, bond)
    return (begin, end) if contains(inside, begin) else (end, begin)


@helper
def flood_fill(graph: BitGraph, sources: Bits, allowed: Bits) -> tuple[Bits, Bits]:
    """The atoms that the sources reach through allowed atoms, and all bonds at those atoms."""
    atoms, bonds, front = sources, empty_like(sources), sources
    # A loop for each layer would end in a mispredicted branch, so there is only one loop.
    while front:
        atom = lowest(front)
        reached = graph.adjacent[atom] & allowed & ~atoms
        atoms |= reached
        bonds |= graph.incident[atom]
        front = without_lowest(front) | reached
    return atoms, bonds


@helper
def farness(graph: BitGraph, atom: int, component: Bits) -> int:
    """One plus the sum of the atom's distances to the other atoms of a connected component."""
    front, total = singleton(component, atom), 1
    while front:
        component &= ~front
        beyond, total = empty_like(front), total + size_of(component)
        for each in front:
            beyond |= graph.adjacent[each]
        front = beyond & component
    return total


@helper
def class_bound(
    first: LabelClasses, second: LabelClasses, first_part: Bits, second_part: Bits
) -> int:
    """How many members of two parts can match at most: in each class, the smaller count."""
    total = 0
    # Empty classes are visited too, so that the CPU can predict the end of the loop.
    for k in range(first.keys[0]):
        total += min(
            size_of(first_part & first.members[k]), size_of(second_part & second.members[k])
        )
    return total


@helper
def score_bound(
    search: McsSearch, first: BitGraph, second: BitGraph, first_part: Any, second_part: Any
) -> int:
    """An upper bound on the score of what two parts share. Each part is `(atoms, bonds)`."""
    bonds = class_bound(first.bonds, second.bonds, first_part[1], second_part[1])
    atoms = class_bound(first.atoms, second.atoms, first_part[0], second_part[0])
    return score_of(search, bonds, min(atoms, bonds + 1))


@helper
def two_core(graph: BitGraph, bonds: Bits) -> Bits:
    """What remains of these bonds when those with a dead end are removed again and again."""
    unchecked = bonds
    while unchecked:
        bond = lowest(unchecked)
        unchecked = without_lowest(unchecked)
        begin, end = ends_of(graph.molecule, bond)
        at_begin, at_end = graph.incident[begin] & bonds, graph.incident[end] & bonds
        if not without_lowest(at_begin) or not without_lowest(at_end):
            bonds ^= singleton(bonds, bond)
            unchecked |= (at_begin | at_end) & bonds
    return bonds


@helper
def all_on_cycles(graph: BitGraph, bonds: Bits) -> bool:
    """Whether each of these bonds lies on a cycle that is made of these bonds."""
    if two_core(graph, bonds) ^ bonds:
        return False
    for bond in bonds:
        begin, end = ends_of(graph.molecule, bond)
        seen = front = singleton(bonds, begin)
        unwalked = bonds ^ singleton(bonds, bond)
        while not contains(seen, end):
            if not front:
                return False
            atom = lowest(front)
            reached = neighbors_via(graph, atom, graph.incident[atom] & unwalked) & ~seen
            unwalked &= ~graph.incident[atom]
            seen, front = seen | reached, without_lowest(front) | reached
    return True


@helper
def has_lone_ring_atom(search: McsSearch, graph: BitGraph, atoms: Bits, ring_bonds: Bits) -> bool:
    """Whether the rules forbid a ring atom with none of these bonds, and there is one."""
    if search.flags & NO_LONE_RING_ATOMS:
        for atom in atoms:
            if label_of(graph.molecule, atom) & RING_ATOM and not graph.incident[atom] & ring_bonds:
                return True
    return False


@helper
def has_whole_rings(search: McsSearch, graph: BitGraph, atoms: Bits, ring_bonds: Bits) -> bool:
    """Whether a fragment with these atoms and these ring bonds obeys `complete_rings`."""
    is_closed = all_on_cycles(graph, ring_bonds)
    return is_closed and not has_lone_ring_atom(search, graph, atoms, ring_bonds)


@helper
def keeps_chirality(
    query: BitGraph, target: Molecule, partners: Any, atom: int, matched: Bits
) -> bool:
    """Whether the mapping keeps the chirality of a query atom.

    It is false only for a stereocentre with at least three matched bonds, whose partners turn the
    other way in the target.
    """
    bonds = query.incident[atom] & matched
    if not is_stereocentre(query.molecule, atom) or size_of(bonds) < 3:
        return True
    p = lowest(bonds)
    q = lowest(without_lowest(bonds))
    r = lowest(without_lowest(without_lowest(bonds)))
    p, q, r = query.end_xor[p] ^ atom, query.end_xor[q] ^ atom, query.end_xor[r] ^ atom
    in_target = chirality_of(target, partners[atom], (partners[p], partners[q], partners[r]))
    return chirality_of(query.molecule, atom, (p, q, r)) == in_target
