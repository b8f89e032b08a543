"""The main loop of `mapping`: a depth-first branch and bound.

A frame of the stack holds a partial mapping, and one query bond at its edge. The search matches
that bond to each compatible target bond in turn, the most similar first, and finally skips it. Each
choice makes a new mapping, which gets a frame only if its bound can beat the best answer.

`partial.py` and `leaves.py` make the moves, `bound.py` computes the bound, `focus.py` says which
cluster to work on, `roots.py` gives the first atoms, `rounds.py` restarts a search that takes long,
and `poses.py` breaks ties.
"""

from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import Bits, contains, empty_like, singleton, size_of
from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import window
from ..core.bitgraph import (
    all_on_cycles,
    has_lone_ring_atom,
    has_whole_rings,
    neighbors_via,
    oriented_ends,
)
from ..core.constraints import keeps_fusion
from ..core.layout import BEST_COST, BEST_SCORE, DEPTH, QUERY
from ..core.search import (
    McsSearch,
    mark_contained,
    member_at,
    must_pause,
    number_rows,
    save_best,
    score_of,
    set_rows,
)
from ..molecules.tables import MAX_SIZE, centrality_of
from ..rules import CLOSEST_POSE, MATCH_CHIRALITY, RING_FUSION, STRICT_FUSION
from .bound import bound_after_skip, compute_bound
from .focus import NO_FOCUS, check_foci, choose_cluster
from .layout import (
    BOND,
    BOUND,
    FOCUS,
    FOCUS_COUNT,
    FRAME_NUMBERS,
    FRAME_SETS,
    QUERY_SIDE,
    RING_BONDS,
    SKIP_ATOMS,
    SKIP_BOUND,
    SKIP_COUNT,
    SKIP_LEAF_PARTNERS,
    SKIP_PARTNERS,
    STACK_NUMBERS,
    STACK_SETS,
    TARGET_SIDE,
    UNTRIED,
)
from .leaves import LEAVES_DIFFER, match_leaves
from .partial import (
    GraphPair,
    MappingSide,
    allowed_bonds,
    closing_partner,
    compatible_bonds,
    load_side,
    map_atom,
    match_bond,
    may_do_harm,
    pair_of,
    restricted,
    store_side,
)
from .poses import cost_of, loses_tie
from .roots import EXHAUSTED, VALID, load_pair, next_start, reset_starts, similarity_of
from .rounds import begin_rounds, is_conclusive, is_round_spent, next_round, score_to_beat

_ABOVE_ANY_CENTRALITY = 1 << 32


class Branch(NamedTuple):
    """What the decisions that led to a mapping pass on to the next decision."""

    skip_count: int  # how many skipped bonds have been recorded
    focus: int
    focus_count: int
    in_ring: bool  # whether the last decision was on a bond that must lie on a cycle


@helper
def begin(search: McsSearch) -> None:
    search.state[QUERY] = member_at(search, 1).bond_count < member_at(search, 0).bond_count
    mark_contained(search, 1 - search.state[QUERY], True)
    load_pair(search, pair_of(search))
    begin_rounds(search)
    reset_starts(search)


@helper
def advance(search: McsSearch, steps: int) -> int:
    """Take up to `steps` steps. Returns those left over if the search has ended, or else -1."""
    pair, state, depth = pair_of(search), search.state, search.state[DEPTH]
    for step in range(steps):
        skip_count, focus, focus_count, in_ring = 0, NO_FOCUS, 0, False
        ends_round = is_round_spent(search)
        if depth < 0 or ends_round:
            status, query_side, target_side = next_start(search, pair)
            if status == EXHAUSTED and not ends_round and is_conclusive(search):
                return steps - step - 1
            if status == EXHAUSTED or ends_round:
                next_round(search, pair)
                reset_starts(search)
                depth = -1
                continue
            is_valid = status == VALID
        else:
            sets, numbers = _frame(search, depth)
            query_side, target_side = load_side(sets, QUERY_SIDE), load_side(sets, TARGET_SIDE)
            bound = numbers[BOUND if sets[UNTRIED] else SKIP_BOUND]
            if _is_hopeless(search, pair, query_side, bound):
                depth -= 1
                continue
            skip_count = numbers[SKIP_COUNT]
            focus, focus_count = numbers[FOCUS], numbers[FOCUS_COUNT]
            in_ring = contains(search.sets[RING_BONDS], numbers[BOND])
            if sets[UNTRIED]:
                is_valid, query_side, target_side = _match_next(
                    search, pair, query_side, target_side, numbers[BOND], sets
                )
            else:  # Every partner has been tried, so the bond is skipped.
                is_valid = True
                skip_count = _record_skip(
                    search, pair, query_side, target_side, numbers[BOND], skip_count
                )
                skipped = singleton(query_side.free, numbers[BOND])
                query_side = restricted(query_side, query_side.open, ~skipped)
                depth -= 1
        if is_valid:
            _keep_if_best(search, pair, query_side, target_side)
            branch = Branch(skip_count, focus, focus_count, in_ring)
            depth += _push(search, pair, query_side, target_side, branch, depth + 1)
            if must_pause(search):
                break
    state[DEPTH] = depth
    return -1


@helper
def _keep_if_best(
    search: McsSearch, pair: GraphPair, query_side: MappingSide, target_side: MappingSide
) -> None:
    state, atoms, bonds = search.state, query_side.mapped, query_side.matched
    score = score_of(search, size_of(bonds), size_of(atoms))
    is_better = score > state[BEST_SCORE]
    if search.flags & CLOSEST_POSE and score == state[BEST_SCORE]:
        is_better = cost_of(pair, atoms) < state[BEST_COST]
    if is_better and has_whole_rings(search, pair.query, atoms, bonds & search.sets[RING_BONDS]):
        none = empty_like(bonds)
        if _obeys_fusion(pair, (bonds, target_side.matched), (none, none)):
            save_best(search, bonds, atoms)
            state[BEST_COST] = cost_of(pair, atoms)


@helper
def _obeys_fusion(pair: GraphPair, matched: tuple[Bits, Bits], free: tuple[Bits, Bits]) -> bool:
    """Whether `ring_fusion` can still hold. Each tuple has a set of the query and of the target."""
    constraints = pair.constraints
    if not constraints.flags & RING_FUSION:
        return True
    in_query = keeps_fusion(constraints, pair.query.molecule, matched[0], free[0])
    in_target = keeps_fusion(constraints, pair.target.molecule, matched[1], free[1])
    return in_query and in_target if constraints.flags & STRICT_FUSION else in_query or in_target


@helper
def _is_hopeless(search: McsSearch, pair: GraphPair, query_side: MappingSide, bound: int) -> bool:
    return bound <= score_to_beat(search) or loses_tie(search, pair, query_side, bound)


@helper
def _frame(search: McsSearch, depth: int) -> tuple[Any, Any]:
    """The sets and the numbers of a frame."""
    sets, numbers = set_rows(search, STACK_SETS), number_rows(search, STACK_NUMBERS)
    return (
        window(sets, FRAME_SETS * depth, FRAME_SETS),
        window(numbers, FRAME_NUMBERS * depth, FRAME_NUMBERS),
    )


@helper
def _skips(search: McsSearch) -> tuple[Any, Any, Any]:
    """For each skipped bond: its far end, that atom's possible partners, and those as a leaf.

    Suppose that the far end later gets one of those partners by another route, or that it and one
    of its leaf partners both stay unmapped. The skipped bond could then be added, so that mapping
    cannot be the best, and it is pruned.
    """
    return (
        number_rows(search, SKIP_ATOMS),
        set_rows(search, SKIP_PARTNERS),
        set_rows(search, SKIP_LEAF_PARTNERS),
    )


@helper
def _record_skip(
    search: McsSearch,
    pair: GraphPair,
    query_side: MappingSide,
    target_side: MappingSide,
    bond: int,
    skip_count: int,
) -> int:
    """Record a skipped bond for `_skips`, and return the new number of records."""
    near, far = oriented_ends(pair.query, bond, query_side.mapped)
    options = allowed_bonds(pair, bond, near) & target_side.free
    if may_do_harm(pair, bond, (near, far), options):
        return skip_count
    atoms, partners, leaf_partners = _skips(search)
    atoms[skip_count] = far
    partners[skip_count] = neighbors_via(pair.target, pair.partners[near], options)
    can_end_there = _can_be_a_leaf(search, pair, bond, (near, far), options)
    leaf_partners[skip_count] = partners[skip_count] if can_end_there else empty_like(options)
    return skip_count + 1


@helper
def _can_be_a_leaf(
    search: McsSearch, pair: GraphPair, bond: int, ends: tuple[int, int], options: Bits
) -> bool:
    """Whether an answer stays valid if this bond and its far end are added, with nothing beyond."""
    if contains(search.sets[RING_BONDS], bond) or may_do_harm(pair, bond, ends, options):
        return False
    none = empty_like(options)
    return not has_lone_ring_atom(search, pair.query, singleton(none, ends[1]), none)


@helper
def _match_next(
    search: McsSearch,
    pair: GraphPair,
    query_side: MappingSide,
    target_side: MappingSide,
    bond: int,
    frame: Any,
) -> Any:
    """Match the bond to the untried target bond whose far end is the most similar."""
    near, far = oriented_ends(pair.query, bond, query_side.mapped)
    anchor, chosen, best_similarity = pair.partners[near], 0, -1000
    for option in frame[UNTRIED]:
        similarity = similarity_of(pair, far, pair.target.end_xor[option] ^ anchor)
        if similarity > best_similarity:
            chosen, best_similarity = option, similarity
    frame[UNTRIED] ^= singleton(query_side.free, chosen)
    if not contains(query_side.mapped, far):
        partner = pair.target.end_xor[chosen] ^ anchor
        query_side, target_side = map_atom(pair, query_side, target_side, far, partner)
        query_side, target_side = match_leaves(
            search, pair, query_side, target_side, far, pair.query.incident[far]
        )
        if search.flags & LEAVES_DIFFER:  # The bonds that competed with this one may all be leaves.
            rivals = pair.query.bonds.members[pair.query.bonds.class_of[bond]]
            query_side, target_side = match_leaves(
                search, pair, query_side, target_side, near, pair.query.incident[near] & rivals
            )
    return match_bond(pair, query_side, target_side, bond, chosen)


@helper
def _push(
    search: McsSearch,
    pair: GraphPair,
    query_side: MappingSide,
    target_side: MappingSide,
    branch: Branch,
    depth: int,
) -> bool:
    """Push a frame for the next decision and return true, unless this mapping is hopeless."""
    skip_count, focus, focus_count, in_ring = branch
    may_be_undecided = search.flags & (MATCH_CHIRALITY | RING_FUSION)
    bond = _undecided_closure(pair, query_side) if may_be_undecided else -1
    if bond >= 0:
        bound = skip_bound = score_of(
            search,
            size_of(query_side.matched | query_side.free),
            size_of(query_side.mapped | query_side.open),
        )
        options = closing_partner(pair, bond, oriented_ends(pair.query, bond, query_side.mapped))
    else:
        bound, query_side, target_side, clusters = compute_bound(
            search, pair, query_side, target_side
        )
        if not clusters or _is_hopeless(search, pair, query_side, bound):
            return False
        rings, front = search.sets[RING_BONDS], query_side.free & query_side.touched
        possible = query_side.matched | query_side.free
        if has_lone_ring_atom(search, pair.query, query_side.mapped, possible & rings):
            return False
        matched = query_side.matched, target_side.matched
        if not _obeys_fusion(pair, matched, (query_side.free, target_side.free)):
            return False
        score = score_of(search, size_of(query_side.matched), size_of(query_side.mapped))
        cost = cost_of(pair, query_side.mapped) if focus != NO_FOCUS else 0
        promising, focus = check_foci(search, clusters, score, cost, focus)
        if not promising:
            return False
        leaves_rings = in_ring and not front & rings
        if leaves_rings and not all_on_cycles(pair.query, query_side.matched & rings):
            return False
        # Ring bonds go first. Otherwise a ring that cannot close would be tried again with each
        # combination of its side chains.
        front = front & rings if front & rings else front
        front, focus, focus_count = choose_cluster(search, clusters, front, focus, focus_count)
        bond = _choose_bond(pair, query_side, target_side, front)
        near, far = oriented_ends(pair.query, bond, query_side.mapped)
        options = allowed_bonds(pair, bond, near) & target_side.free
        can_end_there = bool(options) and _can_be_a_leaf(search, pair, bond, (near, far), options)
        skip_bound = bound_after_skip(search, query_side, bond, (near, far), bound, can_end_there)
        atoms, partners, leaf_partners = _skips(search)
        for k in range(skip_count):
            lost_partners = leaf_partners[k] & ~(target_side.mapped | target_side.open)
            if lost_partners and not contains(query_side.mapped | query_side.open, atoms[k]):
                return False
            if atoms[k] == far:
                for partner in partners[k]:
                    if partner != pair.partners[near]:
                        options &= ~pair.target.incident[partner]
    sets, numbers = _frame(search, depth)
    store_side(sets, QUERY_SIDE, query_side)
    store_side(sets, TARGET_SIDE, target_side)
    sets[UNTRIED], numbers[BOND], numbers[BOUND] = options, bond, bound
    numbers[SKIP_BOUND] = skip_bound
    numbers[SKIP_COUNT], numbers[FOCUS], numbers[FOCUS_COUNT] = skip_count, focus, focus_count
    return True


@helper
def _undecided_closure(pair: GraphPair, query_side: MappingSide) -> int:
    """A free bond whose ends are both mapped, or -1. `map_atom` leaves those that may do harm."""
    for bond in query_side.free & query_side.touched:
        if contains(query_side.mapped, oriented_ends(pair.query, bond, query_side.mapped)[1]):
            return bond
    return -1


@helper
def _choose_bond(
    pair: GraphPair, query_side: MappingSide, target_side: MappingSide, front: Bits
) -> int:
    """The bond of `front` to branch on.

    It prefers few options and many free bonds at the far end. A central far end breaks ties.
    """
    chosen, best_merit = 0, -_ABOVE_ANY_CENTRALITY * MAX_SIZE
    for bond in front:
        near, far = oriented_ends(pair.query, bond, query_side.mapped)
        onward = pair.query.incident[far] & query_side.free
        options = compatible_bonds(pair, bond, near) & target_side.free
        merit = _ABOVE_ANY_CENTRALITY * (2 * size_of(onward) - size_of(options))
        merit += centrality_of(pair.query.molecule, far)
        if merit > best_merit:
            chosen, best_merit = bond, merit
    return chosen
