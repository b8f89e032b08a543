"""Whether enough members contain a piece of the leader.

Most pieces are tried only on the *suspects*: the members that have lacked one before. That lets
too many through, which costs time alone, as a piece that would be the best goes to all members.
"""

from typing import Any

from .._runtime.bitsets import Bits, empty_like, width_of
from .._runtime.compiler import helper
from .._runtime.native import window
from .bitgraph import BitGraph
from .embedding import (
    ABSENT,
    BONDS,
    FIRST_FREE_STATE,
    PRESENT,
    UNDECIDED,
    Trial,
    absent_part,
    begin_embedding,
    embed,
)
from .search import MEMBER_SETS, ROW_MARGIN, ROWS, Search, mark_contained

# `ranking` has the members that have led, then the suspects, then the others.
LED, _SUSPECTS_END, _NEXT, _END, _MISSES, _EMBEDS, FIRST_GROW_STATE = range(
    FIRST_FREE_STATE, FIRST_FREE_STATE + 7
)


@helper
def ranking_of(search: Search) -> Any:
    first = ROWS * (width_of(search.sets) + ROW_MARGIN)
    return window(search.numbers, first, search.members.size)


@helper
def _memory_of(search: Search, member: int) -> Any:
    """The bonds that its partners are valid for, or none; then pieces that it was found to lack."""
    first = ROWS * (width_of(search.sets) + ROW_MARGIN)
    return window(search.sets, first + MEMBER_SETS * member, MEMBER_SETS)


@helper
def _is_known_absent(memory: Any, bonds: Bits) -> bool:
    absent = False
    for k in range(1, MEMBER_SETS):
        absent |= bool(memory[k]) & (not memory[k] & ~bonds)
    return absent


@helper
def forget_verdicts(search: Search) -> None:
    search.state[_SUSPECTS_END] = search.state[LED]
    for member in range(search.members.size):
        memory = _memory_of(search, member)
        for k in range(MEMBER_SETS):
            memory[k] = empty_like(memory[k])
        mark_contained(search, member, False)


@helper
def begin_verdict(search: Search, asks_all: bool) -> None:
    """Earlier leaders count as misses, as all that they contain is known."""
    state = search.state
    state[_NEXT], state[_MISSES], state[_EMBEDS] = state[LED], state[LED] - 1, False
    state[_END] = search.members.size if asks_all else state[_SUSPECTS_END]


@helper
def verdict(search: Search, ours: BitGraph, trial: Trial, steps: int) -> tuple[int, int]:
    """And the steps that are left."""
    state, ranking = search.state, ranking_of(search)
    while state[_NEXT] < state[_END]:
        member = ranking[state[_NEXT]]
        memory = _memory_of(search, member)
        if memory[0] and not trial.piece[BONDS] & ~memory[0]:
            found = PRESENT
        elif _is_known_absent(memory, trial.piece[BONDS]):
            found = ABSENT
        else:
            if not state[_EMBEDS]:
                extends = bool(trial.parent[BONDS]) and not trial.parent[BONDS] & ~memory[0]
                begin_embedding(search, extends)
            found, steps = embed(search, ours, trial, member, steps)
            state[_EMBEDS] = found == UNDECIDED
            if found == UNDECIDED:
                return UNDECIDED, 0
            if found == PRESENT:
                memory[0] = trial.piece[BONDS]
            else:
                for k in range(MEMBER_SETS - 1, 1, -1):
                    memory[k] = memory[k - 1]
                memory[1] = absent_part(search, ours, trial)
        mark_contained(search, member, found == PRESENT)
        if found == ABSENT:
            _suspect(search, ranking)
            if state[_MISSES] > search.members.size - search.required:
                return ABSENT, steps
        state[_NEXT] += 1
    return PRESENT, steps


@helper
def _suspect(search: Search, ranking: Any) -> None:
    """Move the member that has just missed ahead of those that have not."""
    state = search.state
    place = state[_NEXT]
    for earlier in (min(place, state[_SUSPECTS_END]), state[_MISSES] + 1):
        ranking[place], ranking[earlier], place = ranking[earlier], ranking[place], earlier
    state[_SUSPECTS_END] += state[_NEXT] >= state[_SUSPECTS_END]
    state[_MISSES] += 1
