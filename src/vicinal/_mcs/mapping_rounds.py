"""When a mapping begins anew, and what it must beat.

In a cage or a long chain, an early mistake costs little of the bound, and so is undone late. A
search that runs long therefore breaks off to *aim* at the bound itself, then ever lower: that
prunes each mistake at once. If this runs long too, a last round takes any improvement again.
"""

from .._runtime.bitsets import width_of
from .._runtime.compiler import helper
from .bitgraph import score_bound
from .matching import FIRST_FREE_SET, USABLE_ATOMS, USABLE_BONDS, Pair
from .search import BEST, FIRST_PLACE, OWN_STATE, Search

_AIM, _SLACK, _PATIENCE, FIRST_FREE_STATE = range(OWN_STATE, OWN_STATE + 4)
_FIRST_ROUND = 2**26  # steps, over the square of the width
_AIMING = 2**13  # steps
_USABLE_AT_FIRST = FIRST_FREE_SET


@helper
def to_beat(search: Search) -> int:
    return max(search.state[BEST], search.state[_AIM])


@helper
def begin_rounds(search: Search) -> None:
    state, width = search.state, width_of(search.sets)
    state[_AIM], state[_SLACK], state[_PATIENCE] = 0, -1, _FIRST_ROUND // (width * width)
    for k in range(4):
        search.sets[_USABLE_AT_FIRST + k] = search.sets[USABLE_ATOMS + k]


@helper
def is_conclusive(search: Search) -> bool:
    """Whether this round has pruned nothing that is better than the best."""
    return search.state[_AIM] <= search.state[BEST]


@helper
def runs_long(search: Search) -> bool:
    """Counts a step."""
    search.state[_PATIENCE] -= 1
    return search.state[_PATIENCE] == 0 and (search.state[_SLACK] < 0 or not is_conclusive(search))


@helper
def next_round(search: Search, pair: Pair) -> None:
    state, sets = search.state, search.sets
    for k in range(4):
        sets[USABLE_ATOMS + k] = sets[_USABLE_AT_FIRST + k]
    if state[_SLACK] < 0:
        state[_PATIENCE] = _AIMING
    state[_SLACK] += 1 + max(state[_SLACK], 0) // 2
    ours = sets[USABLE_ATOMS], sets[USABLE_BONDS]
    theirs = sets[USABLE_ATOMS + 1], sets[USABLE_BONDS + 1]
    most = score_bound(search, pair.ours, pair.theirs, ours, theirs) // FIRST_PLACE
    state[_AIM] = (most - state[_SLACK]) * FIRST_PLACE - 1 if state[_PATIENCE] > 0 else 0
