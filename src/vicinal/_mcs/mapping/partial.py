"""A partial mapping of the query into the target, and the moves that extend it."""

from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import Bits, lowest, singleton, without_lowest
from ..._runtime.numba.compiler import helper
from ..core.bitgraph import BitGraph, graph_at, keeps_chirality, oriented_ends
from ..core.layout import QUERY, QUERY_GRAPH, TARGET_GRAPH
from ..core.search import McsSearch, member_at, partners_of
from ..molecules.tables import is_stereocentre
from .layout import LEAF_BONDS


class GraphPair(NamedTuple):
    query: BitGraph  # the molecule with fewer bonds; the search decides on them one by one
    target: BitGraph
    partners: Any  # of the query's mapped atoms


class MappingSide(NamedTuple):
    """One molecule's side of a partial mapping."""

    mapped: Bits  # the atoms that have a partner
    open: Bits  # the atoms that may still get one
    matched: Bits  # the bonds that have a partner
    free: Bits  # the bonds that may still get one
    touched: Bits  # all bonds at the mapped atoms


@helper
def pair_of(search: McsSearch) -> GraphPair:
    query = search.state[QUERY]
    return GraphPair(
        graph_at(search, member_at(search, query), QUERY_GRAPH),
        graph_at(search, member_at(search, 1 - query), TARGET_GRAPH),
        partners_of(search, 1 - query),
    )


@helper
def load_side(sets: Any, k: int) -> MappingSide:
    return MappingSide(sets[k], sets[k + 1], sets[k + 2], sets[k + 3], sets[k + 4])


@helper
def store_side(sets: Any, k: int, side: MappingSide) -> None:
    sets[k], sets[k + 1], sets[k + 2], sets[k + 3], sets[k + 4] = side


@helper
def restricted(side: MappingSide, atoms: Bits, bonds: Bits) -> MappingSide:
    """The side with only these atoms still open, and only these bonds still free."""
    return MappingSide(
        side.mapped, side.open & atoms, side.matched, side.free & bonds, side.touched
    )


@helper
def _has_several(bits: Bits) -> bool:
    return bool(without_lowest(bits))


@helper
def _with_atom(graph: BitGraph, side: MappingSide, atom: int) -> MappingSide:
    one, touched = singleton(side.mapped, atom), side.touched | graph.incident[atom]
    return MappingSide(side.mapped | one, side.open & ~one, side.matched, side.free, touched)


@helper
def _with_bond(side: MappingSide, bond: int) -> MappingSide:
    one = singleton(side.free, bond)
    return MappingSide(side.mapped, side.open, side.matched | one, side.free & ~one, side.touched)


@helper
def compatible_bonds(pair: GraphPair, bond: int, atom: int) -> Bits:
    """The target bonds that could match a query bond, given the partner of its end `atom`."""
    same_class = pair.target.bonds.members[pair.query.bonds.class_of[bond]]
    return pair.target.incident[pair.partners[atom]] & same_class


@helper
def closing_partner(pair: GraphPair, bond: int, ends: tuple[int, int]) -> Bits:
    """The target bond that matches a query bond with both ends mapped, as a set of one or none."""
    return compatible_bonds(pair, bond, ends[0]) & pair.target.incident[pair.partners[ends[1]]]


@helper
def is_near_a_stereocentre(pair: GraphPair, ends: tuple[int, int]) -> bool:
    """Whether either end is a stereocentre. Only then can matching one more bond do harm."""
    molecule = pair.query.molecule
    return is_stereocentre(molecule, ends[0]) or is_stereocentre(molecule, ends[1])


@helper
def map_atom(
    pair: GraphPair, query_side: MappingSide, target_side: MappingSide, atom: int, partner: int
) -> tuple[MappingSide, MappingSide]:
    """Map a query atom to a partner, and match the bonds whose ends are now both mapped.

    Such a bond at a stereocentre stays undecided, because leaving it out may be better.
    """
    pair.partners[atom] = partner
    for bond in pair.query.incident[atom] & query_side.touched & query_side.free:
        ends = atom, pair.query.end_xor[bond] ^ atom
        closing = closing_partner(pair, bond, ends)
        if not closing:
            query_side = restricted(query_side, query_side.open, ~singleton(query_side.free, bond))
        elif not is_near_a_stereocentre(pair, ends):
            query_side = _with_bond(query_side, bond)
            target_side = _with_bond(target_side, lowest(closing))
    target_side = restricted(
        target_side, target_side.open, ~(pair.target.incident[partner] & target_side.touched)
    )
    return _with_atom(pair.query, query_side, atom), _with_atom(pair.target, target_side, partner)


@helper
def match_bond(
    pair: GraphPair, query_side: MappingSide, target_side: MappingSide, bond: int, partner: int
) -> tuple[bool, MappingSide, MappingSide]:
    """Match a bond whose ends are mapped. The first result is false if a stereocentre inverts."""
    query_side = _with_bond(query_side, bond)
    target_side = _with_bond(target_side, partner)
    is_valid = True
    for atom in oriented_ends(pair.query, bond, query_side.mapped):
        is_valid &= keeps_chirality(
            pair.query, pair.target.molecule, pair.partners, atom, query_side.matched
        )
    return is_valid, query_side, target_side


@helper
def match_leaves(
    search: McsSearch, pair: GraphPair, query_side: MappingSide, target_side: MappingSide, atom: int
) -> tuple[MappingSide, MappingSide]:
    """Match the leaves at a mapped atom to leaves at its partner.

    A leaf is best matched with a leaf, and any such leaf will do. So the search does not try the
    orders in which, say, the hydrogens of a methyl group could be paired.
    """
    query, target, partner = pair.query, pair.target, pair.partners[atom]
    has_branches = _has_several(query.adjacent[atom]) and _has_several(target.adjacent[partner])
    if has_branches and not is_stereocentre(query.molecule, atom):
        for bond in query.incident[atom] & query_side.free & search.sets[LEAF_BONDS]:
            leaf = query.end_xor[bond] ^ atom
            options = compatible_bonds(pair, bond, atom) & target_side.free
            options &= search.sets[LEAF_BONDS + 1]
            if options and query_side.open & singleton(query_side.open, leaf):
                pair.partners[leaf] = target.end_xor[lowest(options)] ^ partner
                query_side = _with_atom(query, _with_bond(query_side, bond), leaf)
                target_side = _with_atom(
                    target, _with_bond(target_side, lowest(options)), pair.partners[leaf]
                )
    return query_side, target_side
