"""`method="mapping"`: branch and bound over the mappings of two molecules.

Each step takes one of our bonds at the edge of the mapping, and matches it to each of their like
bonds in turn, then leaves it out.
"""

from typing import Any, NamedTuple

from .._runtime.bitsets import Bits, empty_like, has, only, size_of
from .._runtime.compiler import helper
from .._runtime.native import window
from .bitgraph import all_on_cycles, ends_from, far_ends
from .mapping_bound import assess
from .mapping_focus import (
    FIRST_NUMBER_ROW_AFTER_FOCI,
    FIRST_SET_ROW_AFTER_FOCI,
    NO_FOCUS,
    choose_cluster,
    innermost_open,
)
from .mapping_roots import EXHAUSTED, SOUND, forget_starts, likeness, load_pair, next_start
from .mapping_rounds import begin_rounds, is_conclusive, next_round, runs_long, to_beat
from .matching import (
    HALF,
    RINGS,
    Half,
    Pair,
    closing_partner,
    half_at,
    is_near_a_stereocentre,
    like_bonds,
    map_atom,
    match_bond,
    match_leaves,
    narrowed,
    pair_of,
    put_half,
)
from .rules import MATCH_CHIRALITY
from .search import (
    BEST,
    DEPTH,
    LEADER,
    Search,
    keep_as_best,
    mark_contained,
    member_at,
    rows_of,
    score_of,
)
from .tables import LIMIT, centrality_of

# A frame of the stack has both halves, their bonds that are still to try, and these numbers.
_UNTRIED, _FRAME_SETS = 2 * HALF, 2 * HALF + 1
_BOND, _BOUND, _SKIPS, _FOCUS, _FOCI, _FRAME_NUMBERS = range(6)
_DECISIVE = 1 << 32  # more than any centrality


class Path(NamedTuple):
    """What the decisions that led to a mapping leave for the next."""

    skips: int
    focus: int
    foci: int
    in_ring: bool  # whether the last was on a bond that must lie on a cycle


@helper
def begin(search: Search) -> None:
    search.state[LEADER] = member_at(search, 1).bond_count < member_at(search, 0).bond_count
    mark_contained(search, 1 - search.state[LEADER], True)
    load_pair(search, pair_of(search))
    begin_rounds(search)
    forget_starts(search)


@helper
def advance(search: Search, steps: int) -> int:
    """Returns the steps that are left when the search has ended, or else -1."""
    pair, state, depth = pair_of(search), search.state, search.state[DEPTH]
    for step in range(steps):
        skips, focus, foci, in_ring, ends_round = 0, NO_FOCUS, 0, False, runs_long(search)
        if depth < 0 or ends_round:
            status, a, b = next_start(search, pair)
            if status == EXHAUSTED and not ends_round and is_conclusive(search):
                return steps - step - 1
            if status == EXHAUSTED or ends_round:
                next_round(search, pair)
                forget_starts(search)
                depth = -1
                continue
            sound = status == SOUND
        else:
            sets, numbers = _frame(search, depth)
            if numbers[_BOUND] <= to_beat(search):
                depth -= 1
                continue
            a, b, skips = half_at(sets, 0), half_at(sets, HALF), numbers[_SKIPS]
            focus, foci = numbers[_FOCUS], numbers[_FOCI]
            in_ring = has(search.sets[RINGS], numbers[_BOND])
            if sets[_UNTRIED]:
                sound, a, b = _match_next(search, pair, a, b, numbers[_BOND], sets)
            else:
                sound, skips = True, _note_skip(search, pair, a, b, numbers[_BOND], skips)
                a, depth = narrowed(a, a.open, ~only(a.free, numbers[_BOND])), depth - 1
        if sound:
            better = score_of(search, size_of(a.matched), size_of(a.mapped)) > state[BEST]
            if better and all_on_cycles(pair.ours, a.matched & search.sets[RINGS]):
                keep_as_best(search, a.matched, a.mapped)
            depth += _push(search, pair, a, b, Path(skips, focus, foci, in_ring), depth + 1)
    state[DEPTH] = depth
    return -1


@helper
def _frame(search: Search, depth: int) -> tuple[Any, Any]:
    sets = rows_of(search, search.sets, FIRST_SET_ROW_AFTER_FOCI, _FRAME_SETS)
    numbers = rows_of(search, search.numbers, FIRST_NUMBER_ROW_AFTER_FOCI, _FRAME_NUMBERS)
    return (
        window(sets, _FRAME_SETS * depth, _FRAME_SETS),
        window(numbers, _FRAME_NUMBERS * depth, _FRAME_NUMBERS),
    )


@helper
def _skips(search: Search) -> tuple[Any, Any, Any]:
    """For each bond that was left out: its far end, the partners that this could have had, and
    those of them that it could have had as a leaf.

    If it gets one of the first by another way, or if it and one of the second both stay unmapped,
    the bond could be added. Such a mapping is never the best.
    """
    return (
        rows_of(search, search.numbers, FIRST_NUMBER_ROW_AFTER_FOCI + _FRAME_NUMBERS, 1),
        rows_of(search, search.sets, FIRST_SET_ROW_AFTER_FOCI + _FRAME_SETS, 1),
        rows_of(search, search.sets, FIRST_SET_ROW_AFTER_FOCI + _FRAME_SETS + 1, 1),
    )


@helper
def _note_skip(search: Search, pair: Pair, a: Half, b: Half, bond: int, skips: int) -> int:
    near, far = ends_from(pair.ours, bond, a.mapped)
    if is_near_a_stereocentre(pair, (near, far)):
        return skips
    atoms, partners, as_leaf = _skips(search)
    atoms[skips], options = far, like_bonds(pair, bond, near) & b.free
    partners[skips] = far_ends(pair.theirs, pair.partners[near], options)
    as_leaf[skips] = empty_like(a.free) if has(search.sets[RINGS], bond) else partners[skips]
    return skips + 1


@helper
def _match_next(search: Search, pair: Pair, a: Half, b: Half, bond: int, frame: Any) -> Any:
    near, far = ends_from(pair.ours, bond, a.mapped)
    anchor, chosen, most = pair.partners[near], 0, -1000
    for option in frame[_UNTRIED]:
        similar = likeness(pair, far, pair.theirs.joins[option] ^ anchor)
        if similar > most:
            chosen, most = option, similar
    frame[_UNTRIED] ^= only(a.free, chosen)
    if not has(a.mapped, far):
        a, b = map_atom(pair, a, b, far, pair.theirs.joins[chosen] ^ anchor)
        a, b = match_leaves(search, pair, a, b, far)
    return match_bond(pair, a, b, bond, chosen)


@helper
def _push(search: Search, pair: Pair, a: Half, b: Half, path: Path, depth: int) -> bool:
    """A frame for the next decision, unless nothing better can come of this mapping."""
    skips, focus, foci, in_ring = path
    bond = _undecided_closure(pair, a) if search.flags & MATCH_CHIRALITY else -1
    if bond >= 0:
        bound = score_of(search, size_of(a.matched | a.free), size_of(a.mapped | a.open))
        options = closing_partner(pair, bond, ends_from(pair.ours, bond, a.mapped))
    else:
        bound, a, b, clusters = assess(search, pair, a, b)
        if bound <= to_beat(search) or not clusters:
            return False
        score = score_of(search, size_of(a.matched), size_of(a.mapped))
        promising, focus = innermost_open(search, clusters, score, focus)
        if not promising:
            return False
        rings, front = search.sets[RINGS], a.free & a.touched
        if in_ring and not front & rings and not all_on_cycles(pair.ours, a.matched & rings):
            return False
        # Rings that must close go first, or each that cannot would be tried with all side chains.
        front = front & rings if front & rings else front
        front, focus, foci = choose_cluster(search, clusters, front, focus, foci)
        bond = _most_telling(pair, a, b, front)
        near, far = ends_from(pair.ours, bond, a.mapped)
        options, (atoms, partners, as_leaf) = like_bonds(pair, bond, near) & b.free, _skips(search)
        for k in range(skips):
            if as_leaf[k] & ~(b.mapped | b.open) and not has(a.mapped | a.open, atoms[k]):
                return False
            if atoms[k] == far:
                for partner in partners[k]:
                    if partner != pair.partners[near]:
                        options &= ~pair.theirs.incident[partner]
    sets, numbers = _frame(search, depth)
    put_half(sets, 0, a)
    put_half(sets, HALF, b)
    sets[_UNTRIED], numbers[_BOND], numbers[_BOUND], numbers[_SKIPS] = options, bond, bound, skips
    numbers[_FOCUS], numbers[_FOCI] = focus, foci
    return True


@helper
def _undecided_closure(pair: Pair, a: Half) -> int:
    for bond in a.free & a.touched:
        if has(a.mapped, ends_from(pair.ours, bond, a.mapped)[1]):
            return bond
    return -1


@helper
def _most_telling(pair: Pair, a: Half, b: Half, front: Bits) -> int:
    """A bond with few options, to an atom with many free bonds, and then to a central one."""
    chosen, most = 0, -_DECISIVE * LIMIT
    for bond in front:
        near, far = ends_from(pair.ours, bond, a.mapped)
        onward, options = pair.ours.incident[far] & a.free, like_bonds(pair, bond, near) & b.free
        merit = _DECISIVE * (2 * size_of(onward) - size_of(options))
        merit += centrality_of(pair.ours.molecule, far)
        if merit > most:
            chosen, most = bond, merit
    return chosen
