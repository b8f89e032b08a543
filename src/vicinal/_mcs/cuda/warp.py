"""The parts of growth that a warp's lanes share among them.

For all the rest they run the CPU's code in step, on the same values. So each function here is
called by the whole warp, and gives each lane the same result.
"""

from typing import Any

from ..._runtime.bitsets import Bits, empty_like, from_word, has, width_of
from ..._runtime.cuda.intrinsics import WARP, ballot, lane, lowest_bit, shuffle, sync_warp, warp_max
from ..._runtime.cuda.spans import of_one_lane
from ..._runtime.native import window
from .. import bitgraph, embedding, grow, tasks
from ..bitgraph import BitGraph
from ..embedding import (
    ABSENT,
    DEEPEST,
    PRESENT,
    PROGRESS,
    UNDECIDED,
    Attempt,
    Plan,
    Trial,
    begin_attempt,
    try_starts,
)
from ..search import ROW_MARGIN, Search, partners_of
from ..tables import ends_of
from ..tasks import take

LANE_SET_ROWS, LANE_NUMBER_ROWS = WARP, 3 * WARP  # at the ends of `sets` and `numbers`
_STEPS_BETWEEN_VOTES = 4


def own_part(memory: Any, worker: int, size: int) -> Any:
    return window(memory, worker * size, size)


def _own_part(memory: Any, worker: int, size: int) -> Any:
    """The shuffle keeps the compiler from holding each row's address in a register of its own."""
    return window(memory, shuffle(worker * size, 0), size)


def _take_once(shared: Any, counter: int, amount: int) -> int:
    return shuffle(take(shared, counter, amount) if lane() == 0 else 0, 0)


def _bonds_at(graph: BitGraph, atoms: Bits) -> Bits:
    """A lane looks at a bond, and a ballot packs 32 findings into the set."""
    found, count = empty_like(atoms), graph.molecule.bond_count
    for first in range(0, count, WARP):
        begin, end = ends_of(graph.molecule, min(first + lane(), count - 1))
        touches = first + lane() < count and (has(atoms, begin) or has(atoms, end))
        found |= from_word(found, ballot(touches), first)
    return found


def _flood(graph: BitGraph, sources: Bits, allowed: Bits) -> tuple[Bits, Bits]:
    atoms, front, count = sources, sources, graph.molecule.atom_count
    while front:
        beyond = empty_like(front)
        for first in range(0, count, WARP):
            reached = first + lane() < count and bool(graph.adjacent[first + lane()] & front)
            beyond |= from_word(beyond, ballot(reached), first)
        front = beyond & allowed & ~atoms
        atoms |= front
    return atoms, _bonds_at(graph, atoms)


def _copy(target: Any, source: Any) -> None:
    sync_warp()
    for k in range(lane(), source.size, WARP):
        of_one_lane(target)[k] = source[k]
    sync_warp()


def _attempt_of(search: Search, its_lane: int) -> Attempt:
    row, sets, numbers = width_of(search.sets) + ROW_MARGIN, search.sets, search.numbers
    first = numbers.size - 3 * row * (its_lane + 1)
    return Attempt(
        of_one_lane(window(numbers, first, PROGRESS)),
        of_one_lane(window(numbers, first + row, row)),
        of_one_lane(window(sets, sets.size - row * (its_lane + 1), row)),
        of_one_lane(window(numbers, first + 2 * row, row)),
    )


def _begin_matching(search: Search) -> None:
    begin_attempt(_attempt_of(search, lane()), lane())


def _match(
    search: Search, ours: BitGraph, trial: Trial, member: int, plan: Plan, steps: int
) -> tuple[int, int]:
    """Each lane tries other starts, and votes make one verdict of what they find."""
    attempt = _attempt_of(search, lane())
    while steps > 0:
        found, _ = try_starts(
            search, ours, trial, member, plan, attempt, WARP, _STEPS_BETWEEN_VOTES
        )
        winners, steps = ballot(found == PRESENT), max(steps - _STEPS_BETWEEN_VOTES, 0)
        if winners:
            partners = _attempt_of(search, lowest_bit(winners)).partners
            _copy(partners_of(search, member), window(partners, 0, ours.molecule.atom_count))
            return PRESENT, steps
        if not ballot(found == UNDECIDED):
            return ABSENT, steps
    return UNDECIDED, 0


def _deepest_step(search: Search) -> int:
    return warp_max(_attempt_of(search, lane()).progress[DEEPEST])


SUBSTITUTES = {
    own_part: _own_part,
    tasks.take: _take_once,
    bitgraph.bonds_at: _bonds_at,
    bitgraph.flood: _flood,
    grow.copy_frame: _copy,
    embedding.begin_matching: _begin_matching,
    embedding.match: _match,
    embedding.deepest_step: _deepest_step,
}
