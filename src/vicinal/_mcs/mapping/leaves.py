"""Match the leaves at an atom at once, so that the search does not try their orders.

A leaf is an atom with one usable bond. Without this, each methyl group with hydrogens would
multiply the search by six.
"""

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
from ..._runtime.numba.native import window
from ..core.bitgraph import BitGraph, neighbors_via
from ..core.constraints import separation
from ..core.search import McsSearch
from ..molecules.tables import is_stereocentre, is_terminal_hydrogen
from ..rules import CLOSEST_POSE, EVERY_HYDROGEN, PAIR_TESTS, POSES, PROPOSES, RING_FUSION
from .layout import ASSIGNMENT_TOTALS, LEAF_ATOMS, LEAF_BONDS, LEAF_GAINS, MAX_LEAVES
from .partial import (
    GraphPair,
    MappingSide,
    allowed_bonds,
    compatible_bonds,
    restricted,
    with_atom,
    with_bond,
)

# Under these rules it matters which leaf gets which partner.
LEAVES_DIFFER = PAIR_TESTS | CLOSEST_POSE | RING_FUSION | PROPOSES
_GAIN_OF_A_MATCH = 1 << 55  # more than the separations of all leaves at one atom
_SUBSETS = 1 << MAX_LEAVES


@helper
def match_leaves(
    search: McsSearch,
    pair: GraphPair,
    query_side: MappingSide,
    target_side: MappingSide,
    atom: int,
    bonds: Bits,
) -> tuple[MappingSide, MappingSide]:
    """Match the leaves behind some bonds of a mapped atom to leaves at its partner.

    Under most rules, a leaf is best matched with a leaf, and any such leaf will do.
    """
    query, target, partner = pair.query, pair.target, pair.partners[atom]
    has_branches = _has_several(query.adjacent[atom]) and _has_several(target.adjacent[partner])
    if not has_branches or is_stereocentre(query.molecule, atom):
        return query_side, target_side
    for bond in bonds & query_side.free & search.sets[LEAF_BONDS]:
        leaf = query.end_xor[bond] ^ atom
        options = compatible_bonds(pair, bond, atom) & target_side.free
        if search.flags & LEAVES_DIFFER:
            group = bonds & query_side.free & query.bonds.members[query.bonds.class_of[bond]]
            if (
                contains(group, bond)
                and _can_assign(search, pair, query, query_side, atom, group, 0)
                and _can_assign(search, pair, target, target_side, partner, options, 1)
            ):
                query_side, target_side = _assign(
                    search, pair, query_side, target_side, atom, group, options
                )
        elif options & search.sets[LEAF_BONDS + 1] and contains(query_side.open, leaf):
            chosen = lowest(options & search.sets[LEAF_BONDS + 1])
            query_side, target_side = _match_leaf(pair, query_side, target_side, atom, bond, chosen)
    return query_side, target_side


@helper
def _has_several(bits: Bits) -> bool:
    return bool(without_lowest(bits))


@helper
def _match_leaf(
    pair: GraphPair,
    query_side: MappingSide,
    target_side: MappingSide,
    atom: int,
    bond: int,
    target_bond: int,
) -> tuple[MappingSide, MappingSide]:
    leaf = pair.query.end_xor[bond] ^ atom
    partner = pair.partners[leaf] = pair.target.end_xor[target_bond] ^ pair.partners[atom]
    return (
        with_atom(pair.query, with_bond(query_side, bond), leaf),
        with_atom(pair.target, with_bond(target_side, target_bond), partner),
    )


@helper
def _can_assign(
    search: McsSearch,
    pair: GraphPair,
    graph: BitGraph,
    side: MappingSide,
    atom: int,
    group: Bits,
    k: int,
) -> bool:
    """Whether all these bonds lead to open leaves, whose partners then affect nothing else.

    `k` is 0 for the query, and 1 for the target.
    """
    ends = neighbors_via(graph, atom, group)
    if size_of(group) > MAX_LEAVES or ends & ~(side.open & search.sets[LEAF_ATOMS + k]):
        return False
    if search.flags & PROPOSES:  # Other orders are other answers, except those of hydrogens.
        for leaf in ends:
            if search.flags & EVERY_HYDROGEN or not is_terminal_hydrogen(graph.molecule, leaf):
                return False
    return not search.flags & RING_FUSION or not group & pair.fused[k]


@helper
def _assign(
    search: McsSearch,
    pair: GraphPair,
    query_side: MappingSide,
    target_side: MappingSide,
    atom: int,
    group: Bits,
    options: Bits,
) -> tuple[MappingSide, MappingSide]:
    """Match as many of the leaves as the rules allow, and those as closely as can be.

    `totals[i, subset]` is the most that the leaves from `i` on gain from a subset of the options.
    """
    gains = window(search.state, LEAF_GAINS, MAX_LEAVES * MAX_LEAVES)
    totals = window(search.state, ASSIGNMENT_TOTALS, (MAX_LEAVES + 1) * _SUBSETS)
    _find_gains(search, pair, atom, group, options)
    rows, columns = size_of(group), size_of(options)
    for subset in range(1 << columns):
        totals[_SUBSETS * rows + subset] = 0
    for i in range(rows - 1, -1, -1):
        for subset in range(1 << columns):
            most = totals[_SUBSETS * (i + 1) + subset]
            for j in range(columns):
                rest = totals[_SUBSETS * (i + 1) + (subset & ~(1 << j))]
                most = max(most, rest + (subset >> j & 1) * gains[MAX_LEAVES * i + j])
            totals[_SUBSETS * i + subset] = most
    subset, i = (1 << columns) - 1, 0
    for bond in group:
        j = 0
        for option in options:
            gain, left = (subset >> j & 1) * gains[MAX_LEAVES * i + j], subset & ~(1 << j)
            if gain and totals[_SUBSETS * i + subset] == totals[_SUBSETS * (i + 1) + left] + gain:
                query_side, target_side = _match_leaf(
                    pair, query_side, target_side, atom, bond, option
                )
                subset = left
                break
            j += 1  # noqa: SIM113
        i += 1  # noqa: SIM113  A kernel cannot enumerate a set.
    return restricted(query_side, ~empty_like(group), ~group), target_side


@helper
def _find_gains(search: McsSearch, pair: GraphPair, atom: int, group: Bits, options: Bits) -> None:
    """Fill a row for each bond of the group, with 0 for an option that is not allowed."""
    query, target, row = pair.query, pair.target, LEAF_GAINS
    for bond in group:
        allowed, entry = allowed_bonds(pair, bond, atom), row
        for option in options:
            gain = _GAIN_OF_A_MATCH
            if search.flags & POSES:
                leaf = query.end_xor[bond] ^ atom
                partner = target.end_xor[option] ^ pair.partners[atom]
                gain -= separation(pair.constraints, query.molecule, leaf, target.molecule, partner)
            search.state[entry] = gain if allowed & singleton(allowed, option) else 0
            entry += 1
        row += MAX_LEAVES
