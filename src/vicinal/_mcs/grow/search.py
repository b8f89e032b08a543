"""The main loop of `grow`: enlarge fragments of the query while enough members contain them.

This is the algorithm of fMCS. A fragment grows in layers. The *new* bonds of a layer are the free
bonds at the atoms that the last layer added. They are tried in three stages: all together, then
singly, and then the survivors in every combination, by first adding each and then skipping it. The
fragments wait on a stack that gains at least one bond with each level, so it cannot overflow.

`roots.py` gives the first fragments, and `containment.py` tests each candidate with the help of
`substructure_match.py`.
"""

from typing import Any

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
from ..core.bitgraph import (
    BitGraph,
    all_on_cycles,
    bonds_at,
    flood_fill,
    has_lone_ring_atom,
    has_whole_rings,
    oriented_ends,
    two_core,
)
from ..core.constraints import keeps_fusion
from ..core.layout import BEST_SCORE, DEPTH
from ..core.search import McsSearch, must_pause, number_rows, save_best, score_of, set_rows
from ..molecules.tables import MAX_SIZE, degree_of, ends_of, is_stereocentre, is_terminal_hydrogen
from ..rules import PAIR_TESTS, PROPOSES, STRICT_FUSION
from .containment import begin_containment, check_containment, ranking_of
from .layout import (
    ATOMS,
    BONDS,
    DEFERRED,
    EXPANDED,
    FRAME_SETS,
    FREE,
    IS_BEST,
    NEW,
    PHASE,
    QUERIES_USED,
    RING_BONDS,
    STACK,
    STAGES,
    UNTRIED,
    USABLE_ATOMS,
)
from .roots import (
    current_seed,
    farness_of,
    fragment_bound,
    next_query,
    next_root_fragment,
    query_graph,
)
from .substructure_match import PRESENT, UNDECIDED, Candidate

# The stages of a frame. In the last one no new bond has been skipped yet. If it stays so, the
# result is the whole layer, which has been grown already and must not be grown again.
_WHOLE, _SINGLY, _COMBINED, _COMBINED_NONE_SKIPPED = range(4)
_NEEDS_QUERY, _NEEDS_CANDIDATE, _NEEDS_CONTAINMENT = range(3)  # the phases of the search


@helper
def _frame(search: McsSearch, depth: int) -> Any:
    """The sets of a frame. That of depth -1 is empty, and that above the top is the candidate."""
    frames = set_rows(search, STACK)
    return window(frames, FRAME_SETS * (depth + 1), FRAME_SETS)


@helper
def copy_frame(destination: Any, source: Any) -> None:
    for k in range(FRAME_SETS):
        destination[k] = source[k]


@helper
def _stages(search: McsSearch) -> Any:
    return number_rows(search, STAGES)


@helper
def begin(search: McsSearch) -> None:
    ranking, bottom = ranking_of(search), _frame(search, -1)
    for member in range(ranking.size):
        ranking[member] = member
    bottom[ATOMS] = bottom[BONDS] = empty_like(bottom[ATOMS])
    search.state[QUERIES_USED], search.state[PHASE] = 0, _NEEDS_QUERY


@helper
def advance(search: McsSearch, steps: int) -> int:
    """Take up to `steps` steps. Returns those left over if the search has ended, or else -1."""
    state = search.state
    while steps > 0:
        if state[PHASE] == _NEEDS_QUERY:
            if not next_query(search):
                return steps
            state[PHASE], steps = _NEEDS_CANDIDATE, steps - 8 * search.members.size
        if state[PHASE] == _NEEDS_CANDIDATE:
            state[PHASE], steps = _propose(search, query_graph(search)), steps - 1
        if state[PHASE] == _NEEDS_CONTAINMENT:
            parent, fragment = _frame(search, state[DEPTH]), _frame(search, state[DEPTH] + 1)
            candidate = Candidate(fragment, parent, current_seed(search))
            outcome, steps = check_containment(search, query_graph(search), candidate, steps)
            if outcome != UNDECIDED:
                _apply_outcome(search, candidate, outcome == PRESENT)
                if must_pause(search):
                    break
    return -1


@helper
def _propose(search: McsSearch, query: BitGraph) -> int:
    """Make the next candidate, or pop a frame that has none left. Returns the next phase."""
    state, depth, stages = search.state, search.state[DEPTH], _stages(search)
    frame, fragment = _frame(search, depth), _frame(search, depth + 1)
    if depth < 0:
        fragment[ATOMS], fragment[BONDS], fragment[FREE] = next_root_fragment(search, query)
        fragment[NEW] = fragment[DEFERRED] = fragment[EXPANDED] = frame[ATOMS]
        stages[0] = _COMBINED
        if not fragment[ATOMS]:
            return _NEEDS_QUERY
    elif not (_can_beat_best(search, query, frame) and _has_new_bonds(search, query, frame, depth)):
        state[DEPTH] -= 1
        return _NEEDS_CANDIDATE
    else:
        added, stages[depth + 1] = frame[NEW], _COMBINED
        if stages[depth] == _SINGLY and frame[UNTRIED] & frame[NEW]:
            added = singleton(added, lowest(frame[UNTRIED] & frame[NEW]))
        elif stages[depth] != _WHOLE:
            stages[depth + 1] = max(stages[depth], _COMBINED)
            added, stages[depth] = singleton(added, _choose_bond(search, query, frame)), _COMBINED
        copy_frame(fragment, frame)
        fragment[BONDS] |= added
        fragment[FREE] &= ~added
        fragment[NEW] &= ~added
        for bond in added:
            for atom in ends_of(query.molecule, bond):
                fragment[ATOMS] |= singleton(added, atom)
        if stages[depth] == _COMBINED:
            _skip_bond(search, query, frame, lowest(added))
    score = score_of(search, size_of(fragment[BONDS]), size_of(fragment[ATOMS]))
    better = score > state[BEST_SCORE]
    rings = fragment[BONDS] & search.sets[RING_BONDS]
    state[IS_BEST] = better and has_whole_rings(search, query, fragment[ATOMS], rings)
    if search.flags & STRICT_FUSION and state[IS_BEST]:  # The caller tests the other members.
        none = empty_like(rings)
        state[IS_BEST] = keeps_fusion(search.constraints, query.molecule, fragment[BONDS], none)
    begin_containment(search, state[IS_BEST] != 0)
    return _NEEDS_CONTAINMENT


@helper
def _apply_outcome(search: McsSearch, candidate: Candidate, present: bool) -> None:
    """Update the best answer and the top frame, and push the candidate if it is to grow on."""
    state, depth, stages = search.state, search.state[DEPTH], _stages(search)
    frame, stage = _frame(search, depth), stages[depth] if depth >= 0 else _COMBINED
    if present and state[IS_BEST]:
        save_best(search, candidate.fragment[BONDS], candidate.fragment[ATOMS])
    if stage == _WHOLE:
        stages[depth], frame[UNTRIED] = _COMBINED_NONE_SKIPPED if present else _SINGLY, frame[NEW]
    elif stage == _SINGLY:
        frame[UNTRIED] &= ~candidate.fragment[BONDS]
        if not present:
            frame[FREE] &= ~candidate.fragment[BONDS]
            frame[NEW] &= ~candidate.fragment[BONDS]
    state[DEPTH] += present and stage != _SINGLY
    state[PHASE] = _NEEDS_CANDIDATE


@helper
def _can_beat_best(search: McsSearch, query: BitGraph, frame: Any) -> bool:
    """Restrict the frame's free bonds to those within reach, and bound its score with them."""
    rings, free = search.sets[RING_BONDS], frame[FREE]
    if rings:
        lost = rings & ~two_core(query, (frame[BONDS] | free) & rings)
        if lost & frame[BONDS]:
            return False
        free &= ~lost
    if has_lone_ring_atom(search, query, frame[ATOMS], (frame[BONDS] | free) & rings):
        return False
    is_strict = search.flags & STRICT_FUSION
    if is_strict and not keeps_fusion(search.constraints, query.molecule, frame[BONDS], free):
        return False
    sources, waiting = frame[ATOMS] & ~frame[EXPANDED], frame[NEW] | frame[DEFERRED]
    for bond in waiting & free:
        sources |= singleton(sources, oriented_ends(query, bond, frame[EXPANDED])[1])
    atoms, bonds = flood_fill(query, sources, search.sets[USABLE_ATOMS] & ~frame[EXPANDED])
    frame[FREE] = free & (bonds | waiting)
    frame[NEW] &= free
    bound = fragment_bound(search, query, frame[ATOMS] | atoms, frame[BONDS] | frame[FREE])
    return bound > search.state[BEST_SCORE]


@helper
def _has_new_bonds(search: McsSearch, query: BitGraph, frame: Any, depth: int) -> bool:
    """Whether the frame has a bond to decide on. It begins the next layer if this one is done.

    Ring bonds go first. Otherwise a ring that cannot close would be tried again with each
    combination of its side chains.
    """
    stages, rings = _stages(search), search.sets[RING_BONDS]
    if not frame[NEW] and stages[depth] != _COMBINED_NONE_SKIPPED:
        waiting = (bonds_at(query, frame[ATOMS] & ~frame[EXPANDED]) | frame[DEFERRED]) & frame[FREE]
        leaves_rings = bool(frame[DEFERRED]) and not waiting & rings
        if leaves_rings and not all_on_cycles(query, frame[BONDS] & rings):
            return False
        frame[NEW] = waiting & rings if waiting & rings else waiting
        frame[DEFERRED] = waiting ^ frame[NEW]
        frame[EXPANDED] = frame[ATOMS]
        stages[depth] = _WHOLE if without_lowest(frame[NEW]) else _COMBINED
    return bool(frame[NEW])


@helper
def _choose_bond(search: McsSearch, query: BitGraph, frame: Any) -> int:
    """A new bond that closes a ring, or else the one that leads to the most central atom."""
    chosen, least = 0, MAX_SIZE * MAX_SIZE
    for bond in frame[NEW]:
        _, far = oriented_ends(query, bond, frame[EXPANDED])
        cost = 0 if contains(frame[ATOMS], far) else farness_of(search)[far]
        if cost < least:
            chosen, least = bond, cost
    return chosen


@helper
def _skip_bond(search: McsSearch, query: BitGraph, frame: Any, bond: int) -> None:
    """Remove a bond from the frame's choices.

    If it leads to a leaf, the equivalent leaves at the same atom go too. A fragment with one of
    them instead would be the same fragment.
    """
    near, far = oriented_ends(query, bond, frame[EXPANDED])
    dropped: Bits = singleton(frame[NEW], bond)
    if _is_plain_leaf(search, query, frame, far) and not is_stereocentre(query.molecule, near):
        same_class = query.bonds.members[query.bonds.class_of[bond]]
        for twin in frame[NEW] & query.incident[near] & same_class:
            if _is_plain_leaf(search, query, frame, query.end_xor[twin] ^ near):
                dropped |= singleton(dropped, twin)
    frame[FREE] &= ~dropped
    frame[NEW] &= ~dropped


@helper
def _is_plain_leaf(search: McsSearch, query: BitGraph, frame: Any, atom: int) -> bool:
    """Whether it is a leaf outside the fragment, for which any other of its class could stand."""
    if search.flags & PAIR_TESTS:
        return False
    if search.flags & PROPOSES and not is_terminal_hydrogen(query.molecule, atom):
        return False
    return degree_of(query.molecule, atom) == 1 and not contains(frame[ATOMS], atom)
