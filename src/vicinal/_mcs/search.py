"""What every method works on: one task, the memory of one thread, and the best answer so far.

All that must outlast a pause is in that memory, so a search can stop after any step.
"""

from typing import Any, NamedTuple

from .._runtime.bitsets import Bits, empty_like, has, lowest, only, size_of, width_of
from .._runtime.compiler import helper
from .._runtime.native import window
from .rules import MOST_ATOMS
from .tables import LIMIT, Library, Molecule, bond_between, link_at, links_of, molecule_at

# In `state`. A method's own entries follow.
TASK, BEST, STEPS, STARTED, BEST_LEADER, LEADER, DEPTH, OWN_STATE = range(8)
STATE = 32
# In the first row of `sets`, as bonds and atoms of the leader. A method's own sets follow.
BEST_BONDS, BEST_ATOMS, OWN_SETS = range(3)
# Rows of `sets` and `numbers`, each a little longer than a set is wide.
ROWS, ROW_MARGIN = 32, 2
MEMBER_SETS = 16  # after them `sets` has so many for each member, and `numbers` one

FIRST_PLACE = 2 * LIMIT  # of a score


class Seed(NamedTuple):
    """The matches of a SMARTS pattern. With no pattern, `size` is 0."""

    size: int
    bonds: Any  # pairs of the pattern's atoms
    starts: Any  # each molecule's first match
    matches: Any


class Search(NamedTuple):
    library: Library
    seed: Seed
    flags: int
    members: Any  # the task's molecules
    required: int  # how many of them must contain the answer
    state: Any
    sets: Any
    numbers: Any
    # For each member, the partners of the leader's atoms, then whether they are valid.
    partners: Any
    best_partners: Any


@helper
def rows_of(search: Search, arena: Any, first: int, count: int) -> Any:
    length = width_of(search.sets) + ROW_MARGIN
    return window(arena, first * length, count * length)


@helper
def member_at(search: Search, member: int) -> Molecule:
    return molecule_at(search.library, search.members[member])


@helper
def seed_count(search: Search, member: int) -> int:
    index = search.members[member]
    return search.seed.starts[index + 1] - search.seed.starts[index]


@helper
def seed_at(search: Search, member: int, match: int) -> Any:
    seed = search.seed
    first = seed.starts[search.members[member]] + match if seed.size else 0
    return window(seed.matches, seed.size * first, seed.size)


@helper
def score_of(search: Search, bonds: int, atoms: int) -> int:
    if search.flags & MOST_ATOMS:
        return atoms * FIRST_PLACE + bonds
    return bonds * FIRST_PLACE + atoms


@helper
def partners_of(search: Search, member: int) -> Any:
    return rows_of(search, search.partners, member, 1)


@helper
def mark_contained(search: Search, member: int, contained: bool) -> None:
    partners_of(search, member)[width_of(search.sets)] = contained


@helper
def keep_as_best(search: Search, bonds: Bits, atoms: Bits) -> None:
    state, sets = search.state, search.sets
    state[BEST] = score_of(search, size_of(bonds), size_of(atoms))
    state[BEST_LEADER] = state[LEADER]
    sets[BEST_BONDS], sets[BEST_ATOMS] = bonds, atoms
    for k in range(search.members.size * (width_of(search.sets) + ROW_MARGIN)):
        search.best_partners[k] = search.partners[k]


@helper
def forget_best(search: Search) -> None:
    search.state[BEST] = search.state[BEST_LEADER] = 0
    search.sets[BEST_BONDS] = search.sets[BEST_ATOMS] = empty_like(search.sets[0])


@helper
def write_maps(search: Search, maps: Any) -> None:
    """For each member the best answer's atoms, then its bonds, or -1 if it does not contain it.

    The atoms come in the order of a depth-first walk, as a SMARTS names them.
    """
    atoms, bonds = search.sets[BEST_ATOMS], search.sets[BEST_BONDS]
    order, begins, ends = (
        rows_of(search, search.numbers, 0, 1),
        rows_of(search, search.numbers, 1, 1),
        rows_of(search, search.numbers, 2, 1),
    )
    _walk(search, member_at(search, search.state[BEST_LEADER]), order, begins, ends)
    atom_count, bond_count = size_of(atoms), size_of(bonds)
    for member in range(search.members.size):
        row = window(maps, member * (atom_count + bond_count), atom_count + bond_count)
        partners = rows_of(search, search.best_partners, member, 1)
        molecule, leads = member_at(search, member), member == search.state[BEST_LEADER]
        contains = leads or partners[width_of(search.sets)] != 0
        for k in range(atom_count):
            row[k] = order[k] if leads else partners[order[k]] if contains else -1
        for k in range(bond_count):
            bond = bond_between(molecule, row[begins[k]], row[ends[k]]) if contains else -1
            row[atom_count + k] = bond


@helper
def _walk(search: Search, molecule: Molecule, order: Any, begins: Any, ends: Any) -> None:
    """List the best answer's atoms, and its bonds as places in that list."""
    places, parents = rows_of(search, search.numbers, 3, 1), rows_of(search, search.numbers, 4, 1)
    unseen, bonds = search.sets[BEST_ATOMS], search.sets[BEST_BONDS]
    atom, parent, atom_count, bond_count = lowest(unseen) if unseen else -1, -1, 0, 0
    while atom >= 0:
        arrives, onward = has(unseen, atom), -1
        if arrives:
            order[atom_count], places[atom], parents[atom] = atom, atom_count, parent
            unseen ^= only(unseen, atom)
            atom_count += 1
        first, end = links_of(molecule, atom)
        for place in range(end - 1, first - 1, -1):
            neighbor, bond, _ = link_at(molecule, place)
            if has(bonds, bond) and has(unseen, neighbor):
                onward = neighbor
            elif has(bonds, bond) and arrives:
                begins[bond_count], ends[bond_count] = places[neighbor], places[atom]
                bond_count += 1
        atom, parent = onward if onward >= 0 else parents[atom], atom
