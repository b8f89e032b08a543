"""`method="grow"`: grow pieces of one member, as long as enough members contain them.

A piece grows by layers. The *new* bonds of a layer are the free ones at the atoms that the last
layer added. They are tried all together, then singly, and then the survivors in combinations, by
taking each in and leaving it out. The pieces in waiting form a stack that gains a bond with each
level, so it cannot overflow.
"""

from typing import Any

from .._runtime.bitsets import Bits, empty_like, has, lowest, only, rest, size_of
from .._runtime.compiler import helper
from .._runtime.native import window
from .bitgraph import BitGraph, all_on_cycles, bonds_at, ends_from, flood, without_loose_ends
from .embedding import (
    ATOMS,
    BONDS,
    FIRST_FREE_NUMBER_ROW,
    FIRST_FREE_SET_ROW,
    PRESENT,
    UNDECIDED,
    Trial,
)
from .grow_roots import (
    FIRST_OWN_STATE,
    RINGS,
    ROOT_NUMBER_ROWS,
    USABLE_ATOMS,
    current_seed,
    leader_of,
    next_leader,
    next_piece,
    piece_bound,
    remoteness_of,
)
from .search import BEST, DEPTH, Search, keep_as_best, rows_of, score_of
from .tables import LIMIT, degree_of, ends_of, is_stereocentre
from .verdicts import LED, begin_verdict, ranking_of, verdict

# A frame's other sets. `_OLD` are the atoms whose bonds have been, or are, new or put off.
_FREE, _NEW, _PUT_OFF, _OLD, _UNTRIED, _FRAME = range(BONDS + 1, BONDS + 7)
# Its stage. While no bond has been left out, the layer may still turn out as it was tried whole.
_WHOLE, _SINGLY, _COMBINED, _COMBINED_TO_WHOLE = range(4)
_PHASE, _IS_BEST = range(FIRST_OWN_STATE, FIRST_OWN_STATE + 2)
_NEEDS_LEADER, _NEEDS_TRIAL, _NEEDS_VERDICT = range(3)


@helper
def _frame(search: Search, depth: int) -> Any:
    """That of depth -1 is empty. The one above the top holds the piece on trial."""
    frames = rows_of(search, search.sets, FIRST_FREE_SET_ROW, _FRAME + 1)
    return window(frames, _FRAME * (depth + 1), _FRAME)


@helper
def copy_frame(target: Any, source: Any) -> None:
    for k in range(_FRAME):
        target[k] = source[k]


@helper
def _stages(search: Search) -> Any:
    return rows_of(search, search.numbers, FIRST_FREE_NUMBER_ROW + ROOT_NUMBER_ROWS, 1)


@helper
def begin(search: Search) -> None:
    ranking, bottom = ranking_of(search), _frame(search, -1)
    for member in range(ranking.size):
        ranking[member] = member
    bottom[ATOMS] = bottom[BONDS] = empty_like(bottom[ATOMS])
    search.state[LED], search.state[_PHASE] = 0, _NEEDS_LEADER


@helper
def advance(search: Search, steps: int) -> int:
    """Returns the steps that are left when the search has ended, or else -1."""
    state = search.state
    while steps > 0:
        if state[_PHASE] == _NEEDS_LEADER:
            if not next_leader(search):
                return steps
            state[_PHASE], steps = _NEEDS_TRIAL, steps - 8 * search.members.size
        if state[_PHASE] == _NEEDS_TRIAL:
            state[_PHASE], steps = _propose(search, leader_of(search)), steps - 1
        if state[_PHASE] == _NEEDS_VERDICT:
            parent, piece = _frame(search, state[DEPTH]), _frame(search, state[DEPTH] + 1)
            trial = Trial(piece, parent, current_seed(search))
            found, steps = verdict(search, leader_of(search), trial, steps)
            if found != UNDECIDED:
                _conclude(search, trial, found == PRESENT)
    return -1


@helper
def _propose(search: Search, ours: BitGraph) -> int:
    """Put a piece on trial, or else drop a frame. Returns the next phase."""
    state, depth, stages = search.state, search.state[DEPTH], _stages(search)
    frame, piece = _frame(search, depth), _frame(search, depth + 1)
    if depth < 0:
        piece[ATOMS], piece[BONDS], piece[_FREE] = next_piece(search, ours)
        piece[_NEW] = piece[_PUT_OFF] = piece[_OLD] = frame[ATOMS]
        stages[0] = _COMBINED
        if not piece[ATOMS]:
            return _NEEDS_LEADER
    elif not _can_win(search, ours, frame) or not _has_new_bonds(search, ours, frame, depth):
        state[DEPTH] -= 1
        return _NEEDS_TRIAL
    else:
        added, stages[depth + 1] = frame[_NEW], _COMBINED
        if stages[depth] == _SINGLY and frame[_UNTRIED] & frame[_NEW]:
            added = only(added, lowest(frame[_UNTRIED] & frame[_NEW]))
        elif stages[depth] != _WHOLE:
            stages[depth + 1] = max(stages[depth], _COMBINED)
            added, stages[depth] = only(added, _most_telling(search, ours, frame)), _COMBINED
        copy_frame(piece, frame)
        piece[BONDS] |= added
        piece[_FREE] &= ~added
        piece[_NEW] &= ~added
        for bond in added:
            for atom in ends_of(ours.molecule, bond):
                piece[ATOMS] |= only(added, atom)
        if stages[depth] == _COMBINED:
            _leave_out(ours, frame, lowest(added))
    better = score_of(search, size_of(piece[BONDS]), size_of(piece[ATOMS])) > state[BEST]
    state[_IS_BEST] = better and all_on_cycles(ours, piece[BONDS] & search.sets[RINGS])
    begin_verdict(search, state[_IS_BEST] != 0)
    return _NEEDS_VERDICT


@helper
def _conclude(search: Search, trial: Trial, present: bool) -> None:
    state, depth, stages = search.state, search.state[DEPTH], _stages(search)
    frame, stage = _frame(search, depth), stages[depth] if depth >= 0 else _COMBINED
    if present and state[_IS_BEST]:
        keep_as_best(search, trial.piece[BONDS], trial.piece[ATOMS])
    if stage == _WHOLE:
        stages[depth], frame[_UNTRIED] = _COMBINED_TO_WHOLE if present else _SINGLY, frame[_NEW]
    elif stage == _SINGLY:
        frame[_UNTRIED] &= ~trial.piece[BONDS]
        if not present:
            frame[_FREE] &= ~trial.piece[BONDS]
            frame[_NEW] &= ~trial.piece[BONDS]
    state[DEPTH] += present and stage != _SINGLY
    state[_PHASE] = _NEEDS_TRIAL


@helper
def _can_win(search: Search, ours: BitGraph, frame: Any) -> bool:
    """Narrows the free bonds to those within reach, and bounds the score by them."""
    rings, free = search.sets[RINGS], frame[_FREE]
    if rings:
        lost = rings & ~without_loose_ends(ours, (frame[BONDS] | free) & rings)
        if lost & frame[BONDS]:
            return False
        free &= ~lost
    sources, waiting = frame[ATOMS] & ~frame[_OLD], frame[_NEW] | frame[_PUT_OFF]
    for bond in waiting & free:
        sources |= only(sources, ends_from(ours, bond, frame[_OLD])[1])
    atoms, bonds = flood(ours, sources, search.sets[USABLE_ATOMS] & ~frame[_OLD])
    frame[_FREE] = free & (bonds | waiting)
    frame[_NEW] &= free
    bound = piece_bound(search, ours, frame[ATOMS] | atoms, frame[BONDS] | frame[_FREE])
    return bound > search.state[BEST]


@helper
def _has_new_bonds(search: Search, ours: BitGraph, frame: Any, depth: int) -> bool:
    """Begins the next layer once this one is decided.

    Rings that must close go first, or each that cannot would be tried with all its side chains.
    """
    stages, rings = _stages(search), search.sets[RINGS]
    if not frame[_NEW] and stages[depth] != _COMBINED_TO_WHOLE:
        waiting = (bonds_at(ours, frame[ATOMS] & ~frame[_OLD]) | frame[_PUT_OFF]) & frame[_FREE]
        leaves_rings = bool(frame[_PUT_OFF]) and not waiting & rings
        if leaves_rings and not all_on_cycles(ours, frame[BONDS] & rings):
            return False
        frame[_NEW] = waiting & rings if waiting & rings else waiting
        frame[_PUT_OFF] = waiting ^ frame[_NEW]
        frame[_OLD], stages[depth] = frame[ATOMS], _WHOLE if rest(frame[_NEW]) else _COMBINED
    return bool(frame[_NEW])


@helper
def _most_telling(search: Search, ours: BitGraph, frame: Any) -> int:
    """A new bond that closes a ring, or else the one to the least remote atom."""
    chosen, least = 0, LIMIT * LIMIT
    for bond in frame[_NEW]:
        _, far = ends_from(ours, bond, frame[_OLD])
        cost = 0 if has(frame[ATOMS], far) else remoteness_of(search)[far]
        if cost < least:
            chosen, least = bond, cost
    return chosen


@helper
def _leave_out(ours: BitGraph, frame: Any, bond: int) -> None:
    """And, of a leaf, its twins: a piece with one of them is like one with this leaf."""
    near, far = ends_from(ours, bond, frame[_OLD])
    dropped: Bits = only(frame[_NEW], bond)
    if _is_new_leaf(ours, frame, far) and not is_stereocentre(ours.molecule, near):
        for twin in frame[_NEW] & ours.incident[near] & ours.bonds.members[ours.bonds.of[bond]]:
            if _is_new_leaf(ours, frame, ours.joins[twin] ^ near):
                dropped |= only(dropped, twin)
    frame[_FREE] &= ~dropped
    frame[_NEW] &= ~dropped


@helper
def _is_new_leaf(ours: BitGraph, frame: Any, atom: int) -> bool:
    return degree_of(ours.molecule, atom) == 1 and not has(frame[ATOMS], atom)
