"""Where pieces begin to grow: in which member, and at which root atom or match of the seed."""

from typing import Any

from .._runtime.bitsets import Bits, empty_like, lowest, only, size_of
from .._runtime.compiler import helper
from .bitgraph import (
    CATALOG_ROWS,
    GRAPH_NUMBER_ROWS,
    GRAPH_SET_ROWS,
    BitGraph,
    Classes,
    catalog_of,
    connect,
    flood,
    graph_at,
    load,
    remoteness,
    score_bound,
    with_a_match,
)
from .embedding import FIRST_FREE_NUMBER_ROW
from .search import BEST, LEADER, OWN_SETS, Search, member_at, rows_of, seed_at, seed_count
from .tables import Molecule, bond_between
from .verdicts import FIRST_GROW_STATE, LED, forget_verdicts, ranking_of

USABLE_ATOMS, USABLE_BONDS, RINGS = range(OWN_SETS, OWN_SETS + 3)
_SEEDS_TRIED, FIRST_OWN_STATE = range(FIRST_GROW_STATE, FIRST_GROW_STATE + 2)
ROOT_NUMBER_ROWS = 3


@helper
def leader_of(search: Search) -> BitGraph:
    return graph_at(search, member_at(search, search.state[LEADER]), 1, CATALOG_ROWS)


@helper
def _second_graph(search: Search, molecule: Molecule) -> BitGraph:
    return graph_at(search, molecule, 1 + GRAPH_SET_ROWS, CATALOG_ROWS + GRAPH_NUMBER_ROWS)


@helper
def remoteness_of(search: Search) -> Any:
    """Of the leader's atoms, within the part where pieces grow."""
    return rows_of(search, search.numbers, FIRST_FREE_NUMBER_ROW + 2, 1)


@helper
def piece_bound(search: Search, ours: BitGraph, atoms: Bits, bonds: Bits) -> int:
    """The second graph's classes are as large as enough members have them."""
    everything = ~empty_like(atoms)
    quotas = _second_graph(search, ours.molecule)
    return score_bound(search, ours, quotas, (atoms, bonds), (everything, everything))


@helper
def next_leader(search: Search) -> bool:
    """Of any members that are more than may miss the answer, one contains it. Take small ones."""
    state, ranking, led = search.state, ranking_of(search), search.state[LED]
    if led > ranking.size - search.required:
        return False
    for place in range(led + 1, ranking.size):
        smallest = member_at(search, ranking[led])
        if member_at(search, ranking[place]).bond_count < smallest.bond_count:
            ranking[place], ranking[led] = ranking[led], ranking[place]
    state[LEADER], state[LED], state[_SEEDS_TRIED] = ranking[led], led + 1, 0
    forget_verdicts(search)
    _set_quotas(search, ranking)
    ours, (atom_keys, bond_keys) = leader_of(search), catalog_of(search)
    quotas, sets = _second_graph(search, ours.molecule), search.sets
    none = empty_like(sets[0])
    sets[USABLE_ATOMS] = with_a_match(ours.atoms, quotas.atoms, atom_keys[0], none)
    bonds = with_a_match(ours.bonds, quotas.bonds, bond_keys[0], none)
    sets[USABLE_BONDS], sets[RINGS] = connect(search, ours, bonds)
    for atom in range(ours.molecule.atom_count if search.seed.size else 0):
        part, _ = flood(ours, only(none, atom), ~none)
        remoteness_of(search)[atom] = remoteness(ours, atom, part)
    return True


@helper
def _set_quotas(search: Search, ranking: Any) -> None:
    """An atom or a bond, as the n-th of its class, gets a vote from each member that has n."""
    ours, led = leader_of(search), search.state[LED]
    votes = (
        rows_of(search, search.numbers, FIRST_FREE_NUMBER_ROW, 1),
        rows_of(search, search.numbers, FIRST_FREE_NUMBER_ROW + 1, 1),
    )
    for k in range(max(ours.molecule.atom_count, ours.molecule.bond_count)):
        votes[0][k] = votes[1][k] = 0
    keys, own = catalog_of(search), (ours.atoms, ours.bonds)
    for place in range(led - 1, ranking.size):
        leads, molecule = place < led, member_at(search, ranking[place])
        graph = ours if leads else _second_graph(search, molecule)
        load(search, graph, leads)
        for kind in range(2):
            _vote(own[kind], (graph.atoms, graph.bonds)[kind], keys[kind][0], votes[kind])
    second = _second_graph(search, ours.molecule)
    for kind in range(2):
        quotas = (second.atoms, second.bonds)[kind].members
        for k in range(keys[kind][0]):
            quotas[k] = own[kind].members[k]
            for each in own[kind].members[k]:
                if votes[kind][each] < search.required:
                    quotas[k] ^= only(quotas[k], each)


@helper
def _vote(ours: Classes, theirs: Classes, class_count: int, votes: Any) -> None:
    for k in range(class_count):
        left = size_of(theirs.members[k])
        for each in ours.members[k]:
            votes[each] += left > 0
            left -= 1


@helper
def current_seed(search: Search) -> Any:
    """Empty if there is no seed."""
    return seed_at(search, search.state[LEADER], search.state[_SEEDS_TRIED] - 1)


@helper
def next_piece(search: Search, ours: BitGraph) -> tuple[Bits, Bits, Bits]:
    """Its atoms, which are none if the leader is done, its bonds, and those that may join it."""
    sets, state = search.sets, search.state
    atoms = bonds = empty_like(sets[0])
    free = sets[USABLE_BONDS]
    if not search.seed.size:
        root = _best_root(search, ours)
        if root >= 0:  # later pieces do without it
            atoms = only(atoms, root)
            sets[USABLE_ATOMS] ^= atoms
            sets[USABLE_BONDS] &= ~ours.incident[root]
    elif state[_SEEDS_TRIED] < seed_count(search, state[LEADER]):
        state[_SEEDS_TRIED] += 1
        forget_verdicts(search)  # which were for another match
        seed, pairs = current_seed(search), search.seed.bonds
        for k in range(seed.size):
            atoms |= only(atoms, seed[k])
        for k in range(0, pairs.size, 2):
            bonds |= only(bonds, bond_between(ours.molecule, seed[pairs[k]], seed[pairs[k + 1]]))
    return atoms, bonds, free & ~bonds


@helper
def _best_root(search: Search, ours: BitGraph) -> int:
    """The most central atom of the most promising part, if that can beat the best answer."""
    left, most, root = search.sets[USABLE_ATOMS], search.state[BEST], -1
    while left:
        atoms, bonds = flood(ours, only(left, lowest(left)), left)
        left &= ~atoms
        bound = piece_bound(search, ours, atoms, bonds & search.sets[USABLE_BONDS])
        if bound > most:
            most, root = bound, lowest(atoms)
            for atom in atoms:
                remoteness_of(search)[atom] = remoteness(ours, atom, atoms)
                if remoteness_of(search)[atom] < remoteness_of(search)[root]:
                    root = atom
    return root
