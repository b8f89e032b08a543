"""A partial mapping of one molecule into another, and the moves that extend it."""

from typing import Any, NamedTuple

from .._runtime.bitsets import Bits, lowest, only, rest
from .._runtime.compiler import helper
from .bitgraph import (
    CATALOG_ROWS,
    GRAPH_NUMBER_ROWS,
    GRAPH_SET_ROWS,
    BitGraph,
    ends_from,
    graph_at,
    keeps_hand,
)
from .search import LEADER, OWN_SETS, Search, member_at, partners_of
from .tables import is_stereocentre

# Sets of our molecule, each followed by the same of theirs.
USABLE_ATOMS, USABLE_BONDS, RINGS, LEAF_BONDS = range(OWN_SETS, OWN_SETS + 8, 2)
ROOT_PARTNERS, FIRST_FREE_SET = range(OWN_SETS + 8, OWN_SETS + 10)
FIRST_FREE_SET_ROW = 1 + 2 * GRAPH_SET_ROWS
FIRST_FREE_NUMBER_ROW = CATALOG_ROWS + 2 * GRAPH_NUMBER_ROWS
HALF = 5


class Pair(NamedTuple):
    ours: BitGraph  # the smaller molecule, whose bonds are decided one by one
    theirs: BitGraph
    partners: Any  # of our mapped atoms


class Half(NamedTuple):
    """One molecule's side of a mapping."""

    mapped: Bits  # atoms
    open: Bits  # atoms that may yet be mapped
    matched: Bits  # bonds
    free: Bits  # bonds that may yet be matched
    touched: Bits  # all bonds of the mapped atoms


@helper
def pair_of(search: Search) -> Pair:
    leader = search.state[LEADER]
    ours, theirs = member_at(search, leader), member_at(search, 1 - leader)
    return Pair(
        graph_at(search, ours, 1, CATALOG_ROWS),
        graph_at(search, theirs, 1 + GRAPH_SET_ROWS, CATALOG_ROWS + GRAPH_NUMBER_ROWS),
        partners_of(search, 1 - leader),
    )


@helper
def half_at(sets: Any, k: int) -> Half:
    return Half(sets[k], sets[k + 1], sets[k + 2], sets[k + 3], sets[k + 4])


@helper
def put_half(sets: Any, k: int, half: Half) -> None:
    sets[k], sets[k + 1], sets[k + 2], sets[k + 3], sets[k + 4] = half


@helper
def narrowed(half: Half, atoms: Bits, bonds: Bits) -> Half:
    return Half(half.mapped, half.open & atoms, half.matched, half.free & bonds, half.touched)


@helper
def _with_atom(graph: BitGraph, half: Half, atom: int) -> Half:
    one, touched = only(half.mapped, atom), half.touched | graph.incident[atom]
    return Half(half.mapped | one, half.open & ~one, half.matched, half.free, touched)


@helper
def _with_bond(half: Half, bond: int) -> Half:
    one = only(half.free, bond)
    return Half(half.mapped, half.open, half.matched | one, half.free & ~one, half.touched)


@helper
def like_bonds(pair: Pair, bond: int, atom: int) -> Bits:
    """Their bonds of this one's class, at the partner of its end `atom`."""
    theirs = pair.theirs
    return theirs.incident[pair.partners[atom]] & theirs.bonds.members[pair.ours.bonds.of[bond]]


@helper
def closing_partner(pair: Pair, bond: int, ends: tuple[int, int]) -> Bits:
    """Of a bond whose ends are both mapped: a set of one, or none."""
    return like_bonds(pair, bond, ends[0]) & pair.theirs.incident[pair.partners[ends[1]]]


@helper
def is_near_a_stereocentre(pair: Pair, ends: tuple[int, int]) -> bool:
    """Only then can matching one more bond ever do harm."""
    molecule = pair.ours.molecule
    return is_stereocentre(molecule, ends[0]) or is_stereocentre(molecule, ends[1])


@helper
def map_atom(pair: Pair, a: Half, b: Half, atom: int, partner: int) -> tuple[Half, Half]:
    """Also matches the bonds that this closes, but leaves those at a stereocentre undecided."""
    pair.partners[atom] = partner
    for bond in pair.ours.incident[atom] & a.touched & a.free:
        ends = atom, pair.ours.joins[bond] ^ atom
        theirs = closing_partner(pair, bond, ends)
        if not theirs:
            a = narrowed(a, a.open, ~only(a.free, bond))
        elif not is_near_a_stereocentre(pair, ends):
            a, b = _with_bond(a, bond), _with_bond(b, lowest(theirs))
    b = narrowed(b, b.open, ~(pair.theirs.incident[partner] & b.touched))
    return _with_atom(pair.ours, a, atom), _with_atom(pair.theirs, b, partner)


@helper
def match_bond(pair: Pair, a: Half, b: Half, bond: int, partner: int) -> tuple[bool, Half, Half]:
    """Of a bond whose ends are mapped. Fails if that inverts a stereocentre."""
    a, b, sound = _with_bond(a, bond), _with_bond(b, partner), True
    for atom in ends_from(pair.ours, bond, a.mapped):
        sound &= keeps_hand(pair.ours, pair.theirs.molecule, pair.partners, atom, a.matched)
    return sound, a, b


@helper
def match_leaves(search: Search, pair: Pair, a: Half, b: Half, atom: int) -> tuple[Half, Half]:
    """A leaf at a mapped atom does best with a leaf, and any will do: no need to try each order."""
    ours, theirs, partner = pair.ours, pair.theirs, pair.partners[atom]
    branches = bool(rest(ours.adjacent[atom])) and bool(rest(theirs.adjacent[partner]))
    if branches and not is_stereocentre(ours.molecule, atom):
        for bond in ours.incident[atom] & a.free & search.sets[LEAF_BONDS]:
            leaf = ours.joins[bond] ^ atom
            options = like_bonds(pair, bond, atom) & b.free & search.sets[LEAF_BONDS + 1]
            if options and a.open & only(a.open, leaf):
                pair.partners[leaf] = theirs.joins[lowest(options)] ^ partner
                a = _with_atom(ours, _with_bond(a, bond), leaf)
                b = _with_atom(theirs, _with_bond(b, lowest(options)), pair.partners[leaf])
    return a, b
