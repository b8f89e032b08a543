"""What every method works on: one task, the memory of one thread, and the best answer so far.

A *task* asks for the common substructure of some molecules, its *members*. The search chooses atoms
and bonds in one member, the *query*, and looks for them in the others, the *targets*. The target
atom that a query atom is mapped to is its *partner*. A task's *floor* is a score that any answer
must beat. It is usually 0.

A method is two functions of an `McsSearch`. `begin` prepares it, and `advance` takes a given number
of steps. All that must outlast a pause is in the search's arrays, so it can stop after any step.
"""

from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import (
    Bits,
    contains,
    empty_like,
    lowest,
    singleton,
    size_of,
    width_of,
)
from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import window
from ..molecules.tables import (
    MAX_SIZE,
    Molecule,
    MoleculeTables,
    adjacency_entry,
    adjacency_range,
    bond_between,
    molecule_at,
)
from ..rules import MAXIMIZE_ATOMS, PROPOSES
from .constraints import Constraints
from .layout import (
    BEST_ATOMS,
    BEST_BONDS,
    BEST_COST,
    BEST_QUERY,
    BEST_SCORE,
    HAS_PROPOSAL,
    QUERY,
    ROW_MARGIN,
    WALK_BOND_BEGINS,
    WALK_BOND_ENDS,
    WALK_ORDER,
    WALK_PARENTS,
    WALK_POSITIONS,
    NumberRows,
    SetRows,
)

# A score is this times the count that is maximized, plus the count that breaks ties.
PRIMARY_WEIGHT = 2 * MAX_SIZE
_HALF_BITS = 31


class Seed(NamedTuple):
    """The matches of the seed, a SMARTS pattern, in every molecule."""

    size: int  # the number of atoms in the pattern; 0 if there is no seed
    bonds: Any  # pairs of the pattern's atoms
    starts: Any  # the index of each molecule's first match
    matches: Any  # for each match, the molecule's atoms in the pattern's order


class McsSearch(NamedTuple):
    """One task, and the memory of the thread that works on it."""

    tables: MoleculeTables
    seed: Seed
    constraints: Constraints
    flags: int  # the rules
    members: Any  # the task's molecules, as indices into `tables`
    required: int  # how many of them must contain the answer
    state: Any  # `layout.py` describes these five arrays.
    sets: Any
    numbers: Any
    partners: Any
    best_partners: Any


@helper
def row_length(search: McsSearch) -> int:
    return width_of(search.sets) + ROW_MARGIN


@helper
def rows_of(search: McsSearch, array: Any, first: int, count: int) -> Any:
    return window(array, first * row_length(search), count * row_length(search))


@helper
def set_rows(search: McsSearch, region: SetRows) -> Any:
    return rows_of(search, search.sets, region.first, region.size)


@helper
def number_rows(search: McsSearch, region: NumberRows) -> Any:
    return rows_of(search, search.numbers, region.first, region.size)


@helper
def store_wide(numbers: Any, k: int, value: int) -> None:
    """Store a number of up to 62 bits, which takes two entries."""
    numbers[2 * k], numbers[2 * k + 1] = value & (1 << _HALF_BITS) - 1, value >> _HALF_BITS


@helper
def load_wide(numbers: Any, k: int) -> int:
    return numbers[2 * k] | numbers[2 * k + 1] << _HALF_BITS


@helper
def member_at(search: McsSearch, member: int) -> Molecule:
    return molecule_at(search.tables, search.members[member])


@helper
def seed_count(search: McsSearch, member: int) -> int:
    """The number of matches of the seed in a member."""
    index = search.members[member]
    return search.seed.starts[index + 1] - search.seed.starts[index]


@helper
def seed_at(search: McsSearch, member: int, match: int) -> Any:
    """The member's atoms in one match of the seed. It is empty if there is no seed."""
    seed = search.seed
    first = seed.starts[search.members[member]] + match if seed.size else 0
    return window(seed.matches, seed.size * first, seed.size)


@helper
def score_of(search: McsSearch, bonds: int, atoms: int) -> int:
    """One number that orders substructures by the maximized count, and then by the other."""
    if search.flags & MAXIMIZE_ATOMS:
        return atoms * PRIMARY_WEIGHT + bonds
    return bonds * PRIMARY_WEIGHT + atoms


@helper
def partners_of(search: McsSearch, member: int) -> Any:
    """For each query atom, its partner in this member."""
    return rows_of(search, search.partners, member, 1)


@helper
def best_partners_of(search: McsSearch, member: int) -> Any:
    return rows_of(search, search.best_partners, member, 1)


@helper
def mark_contained(search: McsSearch, member: int, contained: bool) -> None:
    """Note whether the member's partners are valid. The flag follows them in their row."""
    partners_of(search, member)[width_of(search.sets)] = contained


@helper
def save_best(search: McsSearch, bonds: Bits, atoms: Bits) -> None:
    """Make these bonds and atoms of the query the best answer, with the present partners."""
    state, sets = search.state, search.sets
    if search.flags & PROPOSES:  # The score to beat rises only if the caller accepts it.
        state[HAS_PROPOSAL] = True
    else:
        state[BEST_SCORE] = score_of(search, size_of(bonds), size_of(atoms))
    state[BEST_QUERY] = state[QUERY]
    sets[BEST_BONDS], sets[BEST_ATOMS] = bonds, atoms
    # Only what `write_maps` reads is copied, because on a GPU the other lanes wait for this one.
    for member in range(search.members.size):
        if member != state[QUERY]:
            partners, best = partners_of(search, member), best_partners_of(search, member)
            best[width_of(sets)] = partners[width_of(sets)]
            for atom in atoms:
                best[atom] = partners[atom]


@helper
def must_pause(search: McsSearch) -> bool:
    return search.flags & PROPOSES != 0 and search.state[HAS_PROPOSAL] != 0


@helper
def reset_best(search: McsSearch, floor: int) -> None:
    search.state[BEST_SCORE] = floor
    search.state[BEST_QUERY] = search.state[BEST_COST] = search.state[HAS_PROPOSAL] = 0
    search.sets[BEST_BONDS] = search.sets[BEST_ATOMS] = empty_like(search.sets[0])


@helper
def write_maps(search: McsSearch, maps: Any) -> None:
    """Write a row for each member: its atoms in the best answer, and then its bonds.

    A member that does not contain the answer gets a row of -1. The atoms come in the order of a
    depth-first walk, which is the order in which a SMARTS pattern names them.
    """
    atoms, bonds = search.sets[BEST_ATOMS], search.sets[BEST_BONDS]
    order = number_rows(search, WALK_ORDER)
    bond_begins = number_rows(search, WALK_BOND_BEGINS)
    bond_ends = number_rows(search, WALK_BOND_ENDS)
    _walk(search, member_at(search, search.state[BEST_QUERY]), order, bond_begins, bond_ends)
    atom_count, bond_count = size_of(atoms), size_of(bonds)
    for member in range(search.members.size):
        row = window(maps, member * (atom_count + bond_count), atom_count + bond_count)
        partners = best_partners_of(search, member)
        molecule, is_query = member_at(search, member), member == search.state[BEST_QUERY]
        is_contained = is_query or partners[width_of(search.sets)] != 0
        for k in range(atom_count):
            row[k] = order[k] if is_query else partners[order[k]] if is_contained else -1
        for k in range(bond_count):
            begin, end = row[bond_begins[k]], row[bond_ends[k]]
            row[atom_count + k] = bond_between(molecule, begin, end) if is_contained else -1


@helper
def _walk(
    search: McsSearch, molecule: Molecule, order: Any, bond_begins: Any, bond_ends: Any
) -> None:
    """List the best answer's atoms depth first, and its bonds as positions in that list."""
    positions, parents = number_rows(search, WALK_POSITIONS), number_rows(search, WALK_PARENTS)
    unvisited, bonds = search.sets[BEST_ATOMS], search.sets[BEST_BONDS]
    atom, parent, atom_count, bond_count = lowest(unvisited) if unvisited else -1, -1, 0, 0
    while atom >= 0:
        is_new, next_atom = contains(unvisited, atom), -1
        if is_new:
            order[atom_count], positions[atom], parents[atom] = atom, atom_count, parent
            unvisited ^= singleton(unvisited, atom)
            atom_count += 1
        first, end = adjacency_range(molecule, atom)
        for entry in range(end - 1, first - 1, -1):
            neighbor, bond, _ = adjacency_entry(molecule, entry)
            if contains(bonds, bond) and contains(unvisited, neighbor):
                next_atom = neighbor
            elif contains(bonds, bond) and is_new:
                bond_begins[bond_count] = positions[neighbor]
                bond_ends[bond_count] = positions[atom]
                bond_count += 1
        atom, parent = next_atom if next_atom >= 0 else parents[atom], atom
