"""A partial mapping of the query into the target, and the moves that extend it."""

from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import Bits, contains, lowest, singleton
from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import window
from ..core.bitgraph import BitGraph, graph_at, keeps_chirality, oriented_ends
from ..core.constraints import Constraints, atoms_may_match, bonds_may_match
from ..core.layout import QUERY, QUERY_GRAPH, TARGET_GRAPH
from ..core.search import McsSearch, member_at, partners_of
from ..molecules.tables import is_stereocentre
from ..rules import MATCH_CHIRALITY, PAIR_TESTS, RING_FUSION
from .layout import FUSED_BONDS, USABLE_ATOMS


class GraphPair(NamedTuple):
    query: BitGraph  # the molecule with fewer bonds; the search decides on them one by one
    target: BitGraph
    partners: Any  # of the query's mapped atoms
    constraints: Constraints
    fused: Any  # the two sets of `FUSED_BONDS`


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
        search.constraints,
        window(search.sets, FUSED_BONDS, 2),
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
def with_atom(graph: BitGraph, side: MappingSide, atom: int) -> MappingSide:
    one, touched = singleton(side.mapped, atom), side.touched | graph.incident[atom]
    return MappingSide(side.mapped | one, side.open & ~one, side.matched, side.free, touched)


@helper
def with_bond(side: MappingSide, bond: int) -> MappingSide:
    one = singleton(side.free, bond)
    return MappingSide(side.mapped, side.open, side.matched | one, side.free & ~one, side.touched)


@helper
def compatible_bonds(pair: GraphPair, bond: int, atom: int) -> Bits:
    """The target bonds with the labels of a query bond, at the partner of its end `atom`."""
    same_class = pair.target.bonds.members[pair.query.bonds.class_of[bond]]
    return pair.target.incident[pair.partners[atom]] & same_class


@helper
def allowed_bonds(pair: GraphPair, bond: int, atom: int) -> Bits:
    """The compatible bonds that the constraints allow too, and whose far ends they allow."""
    options, constraints = compatible_bonds(pair, bond, atom), pair.constraints
    if constraints.flags & PAIR_TESTS:
        query, target = pair.query.molecule, pair.target.molecule
        for option in options:
            far = pair.query.end_xor[bond] ^ atom
            partner = pair.target.end_xor[option] ^ pair.partners[atom]
            if not (
                bonds_may_match(constraints, query, bond, target, option)
                and atoms_may_match(constraints, query, far, target, partner)
            ):
                options ^= singleton(options, option)
    return options


@helper
def possible_partners(search: McsSearch, pair: GraphPair, atom: int) -> Bits:
    """The usable target atoms that a query atom may match."""
    same_class = pair.target.atoms.members[pair.query.atoms.class_of[atom]]
    partners = same_class & search.sets[USABLE_ATOMS + 1]
    if search.flags & PAIR_TESTS:
        query, target = pair.query.molecule, pair.target.molecule
        for partner in partners:
            if not atoms_may_match(pair.constraints, query, atom, target, partner):
                partners ^= singleton(partners, partner)
    return partners


@helper
def closing_partner(pair: GraphPair, bond: int, ends: tuple[int, int]) -> Bits:
    """The target bond that matches a query bond with both ends mapped, as a set of one or none."""
    return allowed_bonds(pair, bond, ends[0]) & pair.target.incident[pair.partners[ends[1]]]


@helper
def may_do_harm(pair: GraphPair, bond: int, ends: tuple[int, int], options: Bits) -> bool:
    """Whether matching this bond to one of these may break a rule, so that skipping may be better.

    That happens only at a stereocentre, and in fused rings.
    """
    tests_fusion = pair.constraints.flags & RING_FUSION
    if tests_fusion and (contains(pair.fused[0], bond) or options & pair.fused[1]):
        return True
    if not pair.constraints.flags & MATCH_CHIRALITY:
        return False
    molecule = pair.query.molecule
    return is_stereocentre(molecule, ends[0]) or is_stereocentre(molecule, ends[1])


@helper
def map_atom(
    pair: GraphPair, query_side: MappingSide, target_side: MappingSide, atom: int, partner: int
) -> tuple[MappingSide, MappingSide]:
    """Map a query atom to a partner, and match the bonds whose ends are now both mapped.

    Such a bond stays undecided if it may do harm.
    """
    pair.partners[atom] = partner
    for bond in pair.query.incident[atom] & query_side.touched & query_side.free:
        ends = atom, pair.query.end_xor[bond] ^ atom
        closing = closing_partner(pair, bond, ends)
        if not closing:
            query_side = restricted(query_side, query_side.open, ~singleton(query_side.free, bond))
        elif not may_do_harm(pair, bond, ends, closing):
            query_side = with_bond(query_side, bond)
            target_side = with_bond(target_side, lowest(closing))
    target_side = restricted(
        target_side, target_side.open, ~(pair.target.incident[partner] & target_side.touched)
    )
    return with_atom(pair.query, query_side, atom), with_atom(pair.target, target_side, partner)


@helper
def match_bond(
    pair: GraphPair, query_side: MappingSide, target_side: MappingSide, bond: int, partner: int
) -> tuple[bool, MappingSide, MappingSide]:
    """Match a bond whose ends are mapped. The first result is false if a stereocentre inverts."""
    query_side = with_bond(query_side, bond)
    target_side = with_bond(target_side, partner)
    is_valid = True
    if not pair.constraints.flags & MATCH_CHIRALITY:
        return True, query_side, target_side
    for atom in oriented_ends(pair.query, bond, query_side.mapped):
        is_valid &= keeps_chirality(
            pair.query, pair.target.molecule, pair.partners, atom, query_side.matched
        )
    return is_valid, query_side, target_side
