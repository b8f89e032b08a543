"""Restarts of the search, and the score that each round must beat.

In a cage or a long chain, an early mistake lowers the bound only a little, so the search undoes it
late. If the first round takes long, the search therefore restarts with an *aim*: it accepts only
answers that reach the bound itself, and in later rounds a little less each time. A high aim prunes
each mistake at once. If the aiming rounds take long too, a last round accepts any improvement
again, and has no limit on its steps.
"""

from ..._runtime.numba.bitsets import width_of
from ..._runtime.numba.compiler import helper
from ..core.bitgraph import score_bound
from ..core.layout import BEST_COST, BEST_SCORE
from ..core.search import PRIMARY_WEIGHT, McsSearch
from ..rules import CLOSEST_POSE, PROPOSES
from .layout import (
    AIM,
    AIM_GAP,
    INITIAL_USABLE,
    STEPS_LEFT,
    USABLE_ATOMS,
    USABLE_BONDS,
    USABLE_SETS,
)
from .partial import GraphPair

_FIRST_ROUND_WORK = 2**26  # The first round has this many steps, divided by the width squared.
_AIMING_STEPS = 2**13  # All aiming rounds together have this many.


@helper
def score_to_beat(search: McsSearch) -> int:
    """A mapping whose bound is no higher than this is hopeless."""
    may_tie = search.flags & CLOSEST_POSE != 0 and search.state[BEST_COST] > 0
    return max(search.state[BEST_SCORE] - may_tie, search.state[AIM])


@helper
def begin_rounds(search: McsSearch) -> None:
    state, width = search.state, width_of(search.sets)
    state[AIM], state[AIM_GAP], state[STEPS_LEFT] = 0, -1, _FIRST_ROUND_WORK // (width * width)
    if search.flags & PROPOSES:  # A second round would propose the same answers again.
        state[STEPS_LEFT] = -1
    for k in range(USABLE_SETS):
        search.sets[INITIAL_USABLE + k] = search.sets[USABLE_ATOMS + k]


@helper
def is_conclusive(search: McsSearch) -> bool:
    """Whether this round has pruned nothing that is better than the best answer."""
    return search.state[AIM] <= search.state[BEST_SCORE]


@helper
def is_round_spent(search: McsSearch) -> bool:
    """Count one step, and tell whether the round must now break off."""
    search.state[STEPS_LEFT] -= 1
    return search.state[STEPS_LEFT] == 0 and (
        search.state[AIM_GAP] < 0 or not is_conclusive(search)
    )


@helper
def next_round(search: McsSearch, pair: GraphPair) -> None:
    """Restore the usable atoms and bonds, and lower the aim."""
    state, sets = search.state, search.sets
    for k in range(USABLE_SETS):
        sets[USABLE_ATOMS + k] = sets[INITIAL_USABLE + k]
    if state[AIM_GAP] < 0:
        state[STEPS_LEFT] = _AIMING_STEPS
    state[AIM_GAP] += 1 + max(state[AIM_GAP], 0) // 2
    query_part = sets[USABLE_ATOMS], sets[USABLE_BONDS]
    target_part = sets[USABLE_ATOMS + 1], sets[USABLE_BONDS + 1]
    bound = score_bound(search, pair.query, pair.target, query_part, target_part) // PRIMARY_WEIGHT
    state[AIM] = (bound - state[AIM_GAP]) * PRIMARY_WEIGHT - 1 if state[STEPS_LEFT] > 0 else 0
