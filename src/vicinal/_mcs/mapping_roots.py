"""Where the mappings of two molecules begin: at a root atom, or at the matches of a seed."""

from typing import Any

from .._runtime.bitsets import Bits, empty_like, has, lowest, only, rest, size_of
from .._runtime.compiler import helper
from .bitgraph import (
    BitGraph,
    catalog_of,
    connect,
    flood,
    load,
    remoteness,
    score_bound,
    with_a_match,
)
from .mapping_rounds import FIRST_FREE_STATE, to_beat
from .matching import (
    LEAF_BONDS,
    RINGS,
    ROOT_PARTNERS,
    USABLE_ATOMS,
    USABLE_BONDS,
    Half,
    Pair,
    closing_partner,
    map_atom,
    match_bond,
    match_leaves,
)
from .search import LEADER, Search, seed_at, seed_count
from .tables import KEYS, SURROUNDINGS, bond_between

_ROOT, _SEEDS_TRIED = range(FIRST_FREE_STATE, FIRST_FREE_STATE + 2)
EXHAUSTED, UNSOUND, SOUND = range(3)


@helper
def load_pair(search: Search, pair: Pair) -> None:
    sets, none = search.sets, empty_like(search.sets[0])
    graphs = pair.ours, pair.theirs
    for side in range(2):
        load(search, graphs[side], side == 0)
    atom_keys, bond_keys = catalog_of(search)
    for side in range(2):
        own, other = graphs[side], graphs[1 - side]
        sets[USABLE_ATOMS + side] = with_a_match(own.atoms, other.atoms, atom_keys[0], none)
        bonds = with_a_match(own.bonds, other.bonds, bond_keys[0], none)
        sets[USABLE_BONDS + side], sets[RINGS + side] = connect(search, own, bonds)
        sets[LEAF_BONDS + side] = none
        for atom in sets[USABLE_ATOMS + side]:
            if not rest(own.adjacent[atom]):
                sets[LEAF_BONDS + side] |= own.incident[atom]


@helper
def forget_starts(search: Search) -> None:
    search.sets[ROOT_PARTNERS] = empty_like(search.sets[0])
    search.state[_ROOT], search.state[_SEEDS_TRIED] = -1, 0


@helper
def next_start(search: Search, pair: Pair) -> tuple[int, Half, Half]:
    sets, state, leader = search.sets, search.state, search.state[LEADER]
    if not search.seed.size and not sets[ROOT_PARTNERS]:
        _next_root(search, pair)
    none = empty_like(sets[0])
    a = Half(none, sets[USABLE_ATOMS], none, sets[USABLE_BONDS], none)
    b = Half(none, sets[USABLE_ATOMS + 1], none, sets[USABLE_BONDS + 1], none)
    if search.seed.size:
        tried, their_count = state[_SEEDS_TRIED], seed_count(search, 1 - leader)
        if tried == seed_count(search, leader) * their_count:
            return EXHAUSTED, a, b
        state[_SEEDS_TRIED] += 1
        ours = seed_at(search, leader, tried // their_count)
        return _planted(search, pair, a, b, ours, seed_at(search, 1 - leader, tried % their_count))
    if not sets[ROOT_PARTNERS]:
        return EXHAUSTED, a, b
    root = state[_ROOT]
    partner, most = 0, -1000
    for atom in sets[ROOT_PARTNERS]:
        if likeness(pair, root, atom) > most:
            partner, most = atom, likeness(pair, root, atom)
    sets[ROOT_PARTNERS] ^= only(none, partner)
    a, b = map_atom(pair, a, b, root, partner)
    a, b = match_leaves(search, pair, a, b, root)
    return SOUND, a, b


@helper
def likeness(pair: Pair, atom: int, partner: int) -> int:
    ours = pair.ours.molecule.keys[KEYS * atom + SURROUNDINGS]
    theirs = pair.theirs.molecule.keys[KEYS * partner + SURROUNDINGS]
    return 2 * size_of(ours & theirs) - size_of(ours ^ theirs)


@helper
def _planted(search: Search, pair: Pair, a: Half, b: Half, ours: Any, theirs: Any) -> Any:
    for k in range(ours.size):
        if pair.ours.atoms.of[ours[k]] != pair.theirs.atoms.of[theirs[k]]:
            return UNSOUND, a, b
        a, b = map_atom(pair, a, b, ours[k], theirs[k])
    for k in range(0, search.seed.bonds.size, 2):
        ends = ours[search.seed.bonds[k]], ours[search.seed.bonds[k + 1]]
        bond = bond_between(pair.ours.molecule, ends[0], ends[1])
        if not has(a.matched | a.free, bond):
            return UNSOUND, a, b
        sound, a, b = match_bond(pair, a, b, bond, lowest(closing_partner(pair, bond, ends)))
        if not sound:
            return UNSOUND, a, b
    for k in range(ours.size):
        a, b = match_leaves(search, pair, a, b, ours[k])
    return SOUND, a, b


@helper
def _next_root(search: Search, pair: Pair) -> None:
    """All answers with the last root are known, so it leaves, which may split the molecule."""
    sets, root = search.sets, search.state[_ROOT]
    if root >= 0:
        sets[USABLE_ATOMS] &= ~only(sets[0], root)
        sets[USABLE_BONDS] &= ~pair.ours.incident[root]
    graphs, richest = (pair.ours, pair.theirs), sets[0]
    for side in range(1, -1, -1):
        richest = _drop_poor_pieces(search, graphs[side], graphs[1 - side], side)
    rarest = most = 0.0
    for atom in richest:
        rarest = max(rarest, _rarity(search, pair, atom))
    for atom in richest:
        rarity = _rarity(search, pair, atom)
        if 2 * rarity > rarest:  # remoteness seldom differs by more
            merit = rarity / remoteness(pair.ours, atom, richest)
            if merit > most:
                most, search.state[_ROOT] = merit, atom
                sets[ROOT_PARTNERS] = _partners(search, pair, atom)


@helper
def _drop_poor_pieces(search: Search, own: BitGraph, other: BitGraph, side: int) -> Bits:
    """Those that cannot beat the best answer. Returns the atoms of the most promising piece."""
    sets = search.sets
    left, richest, most = sets[USABLE_ATOMS + side], empty_like(sets[0]), 0
    whole = sets[USABLE_ATOMS + 1 - side], sets[USABLE_BONDS + 1 - side]
    while left:
        atoms, bonds = flood(own, only(left, lowest(left)), left)
        left &= ~atoms
        bound = score_bound(search, own, other, (atoms, bonds & sets[USABLE_BONDS + side]), whole)
        if bound <= to_beat(search):
            sets[USABLE_ATOMS + side] &= ~atoms
            sets[USABLE_BONDS + side] &= ~bonds
        elif bound > most:
            richest, most = atoms, bound
    return richest


@helper
def _rarity(search: Search, pair: Pair, atom: int) -> float:
    """A good root has few partners to try, and takes many bonds with it when it leaves."""
    ours, theirs, sets = pair.ours, pair.theirs, search.sets
    bonds = ours.incident[atom] & sets[USABLE_BONDS]
    partners = size_of(_partners(search, pair, atom))
    degree, rivals = size_of(bonds), partners + 4
    while bonds:
        k = ours.bonds.of[lowest(bonds)]
        rivals += size_of(theirs.bonds.members[k] & sets[USABLE_BONDS + 1])
        bonds &= ~ours.bonds.members[k]
    return (degree + 0.01) / (rivals * rivals) if partners else 0.0


@helper
def _partners(search: Search, pair: Pair, atom: int) -> Bits:
    return pair.theirs.atoms.members[pair.ours.atoms.of[atom]] & search.sets[USABLE_ATOMS + 1]
