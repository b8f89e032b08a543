"""Whether enough members contain a fragment of the query.

Most fragments are tested only against the *suspects*: the members that have lacked a fragment
before. That lets some fragments pass which should not. It costs time but never gives a wrong
answer, because a fragment that would become the best answer is tested against all members.

Each member also has a cache of its last match and its last failures, which settles many tests
without a search.
"""

from typing import Any

from ..._runtime.numba.bitsets import Bits, empty_like
from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import window
from ..core.bitgraph import BitGraph
from ..core.search import McsSearch, mark_contained, row_length
from .layout import (
    BONDS,
    CACHE_SETS,
    CACHES_ROW,
    END_RANK,
    IS_MATCHING,
    MISSES,
    NEXT_RANK,
    QUERIES_USED,
    RANKING_ROW,
    SUSPECTS_END,
)
from .substructure_match import (
    ABSENT,
    PRESENT,
    UNDECIDED,
    Candidate,
    absent_bonds,
    begin_match,
    find_match,
)


@helper
def ranking_of(search: McsSearch) -> Any:
    """The members in the order of testing: former queries, then suspects, then the others."""
    return window(search.numbers, RANKING_ROW * row_length(search), search.members.size)


@helper
def _cache_of(search: McsSearch, member: int) -> Any:
    """A member's cache of sets of query bonds.

    The first set is the fragment that its partners are valid for, and may be empty. The others are
    the fragments that it was last found to lack, the newest first.
    """
    first = CACHES_ROW * row_length(search)
    return window(search.sets, first + CACHE_SETS * member, CACHE_SETS)


@helper
def _is_known_absent(cache: Any, bonds: Bits) -> bool:
    """Whether these bonds include a fragment that the member lacks."""
    absent = False
    for k in range(1, CACHE_SETS):
        absent |= bool(cache[k]) & (not cache[k] & ~bonds)
    return absent


@helper
def reset_containment(search: McsSearch) -> None:
    """Clear the suspects and the caches, which hold for one query and one match of the seed."""
    search.state[SUSPECTS_END] = search.state[QUERIES_USED]
    for member in range(search.members.size):
        cache = _cache_of(search, member)
        for k in range(CACHE_SETS):
            cache[k] = empty_like(cache[k])
        mark_contained(search, member, False)


@helper
def begin_containment(search: McsSearch, tests_all: bool) -> None:
    """Prepare to test a candidate against the suspects, or against all members.

    Former queries count as misses, because all that they contain has already been searched.
    """
    state = search.state
    state[NEXT_RANK] = state[QUERIES_USED]
    state[MISSES] = state[QUERIES_USED] - 1
    state[IS_MATCHING] = False
    state[END_RANK] = search.members.size if tests_all else state[SUSPECTS_END]


@helper
def check_containment(
    search: McsSearch, query: BitGraph, candidate: Candidate, steps: int
) -> tuple[int, int]:
    """Continue the test, and return its outcome and the steps that are left."""
    state, ranking = search.state, ranking_of(search)
    while state[NEXT_RANK] < state[END_RANK]:
        member = ranking[state[NEXT_RANK]]
        cache = _cache_of(search, member)
        if candidate.fragment[BONDS] and not candidate.fragment[BONDS] & ~cache[0]:
            outcome = PRESENT
        elif _is_known_absent(cache, candidate.fragment[BONDS]):
            outcome = ABSENT
        else:
            if not state[IS_MATCHING]:
                extends = bool(candidate.parent[BONDS]) and not candidate.parent[BONDS] & ~cache[0]
                begin_match(search, extends)
            outcome, steps = find_match(search, query, candidate, member, steps)
            state[IS_MATCHING] = outcome == UNDECIDED
            if outcome == UNDECIDED:
                return UNDECIDED, 0
            if outcome == PRESENT:
                cache[0] = candidate.fragment[BONDS]
            else:
                for k in range(CACHE_SETS - 1, 1, -1):
                    cache[k] = cache[k - 1]
                cache[1] = absent_bonds(search, query, candidate)
        mark_contained(search, member, outcome == PRESENT)
        if outcome == ABSENT:
            _promote_to_suspect(search, ranking)
            if state[MISSES] > search.members.size - search.required:
                return ABSENT, steps
        state[NEXT_RANK] += 1
    return PRESENT, steps


@helper
def _promote_to_suspect(search: McsSearch, ranking: Any) -> None:
    """Count a miss, and move that member ahead of the members that have not missed."""
    state = search.state
    rank = state[NEXT_RANK]
    for earlier in (min(rank, state[SUSPECTS_END]), state[MISSES] + 1):
        ranking[rank], ranking[earlier], rank = ranking[earlier], ranking[rank], earlier
    state[SUSPECTS_END] += state[NEXT_RANK] >= state[SUSPECTS_END]
    state[MISSES] += 1
