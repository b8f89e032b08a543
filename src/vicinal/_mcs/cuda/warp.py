"""The parts of `grow` that the lanes of a warp divide among themselves.

For everything else, all lanes run the CPU's code in step, on the same values. So each substitute
here is called by the whole warp, and must give every lane the same result.
"""

from typing import Any

from ..._runtime.cuda.intrinsics import WARP, ballot, lane, lowest_bit, shuffle, sync_warp, warp_max
from ..._runtime.cuda.spans import of_one_lane
from ..._runtime.numba.bitsets import Bits, contains, empty_like, from_word
from ..._runtime.numba.native import window
from .. import tasks
from ..core import bitgraph
from ..core.bitgraph import BitGraph
from ..core.search import McsSearch, partners_of, row_length
from ..grow import search as grow
from ..grow import substructure_match
from ..grow.layout import (
    DEEPEST_STEP,
    LANE_CURSORS,
    LANE_NUMBER_ROWS,
    LANE_PARTNERS,
    LANE_PROGRESS,
    LANE_SET_ROWS,
    LANE_USED,
    PROGRESS_SIZE,
)
from ..grow.substructure_match import (
    ABSENT,
    PRESENT,
    UNDECIDED,
    Candidate,
    MatchOrder,
    MatchState,
    reset_progress,
    try_starts,
)
from ..molecules.tables import ends_of
from ..tasks import add_to_counter

_STEPS_BETWEEN_VOTES = 4


def warp_part(memory: Any, worker: int, size: int) -> Any:
    """The shuffle stops the compiler from holding the address of each row in its own register."""
    return window(memory, shuffle(worker * size, 0), size)


def _add_once(shared: Any, counter: int, amount: int) -> int:
    return shuffle(add_to_counter(shared, counter, amount) if lane() == 0 else 0, 0)


def _bonds_at(graph: BitGraph, atoms: Bits) -> Bits:
    """Each lane tests one bond, and a ballot packs the 32 results into the set."""
    bonds, count = empty_like(atoms), graph.molecule.bond_count
    for first in range(0, count, WARP):
        begin, end = ends_of(graph.molecule, min(first + lane(), count - 1))
        touches = first + lane() < count and (contains(atoms, begin) or contains(atoms, end))
        bonds |= from_word(bonds, ballot(touches), first)
    return bonds


def _flood_fill(graph: BitGraph, sources: Bits, allowed: Bits) -> tuple[Bits, Bits]:
    atoms, front, count = sources, sources, graph.molecule.atom_count
    while front:
        beyond = empty_like(front)
        for first in range(0, count, WARP):
            reached = first + lane() < count and bool(graph.adjacent[first + lane()] & front)
            beyond |= from_word(beyond, ballot(reached), first)
        front = beyond & allowed & ~atoms
        atoms |= front
    return atoms, _bonds_at(graph, atoms)


def _copy(destination: Any, source: Any) -> None:
    sync_warp()
    for k in range(lane(), source.size, WARP):
        of_one_lane(destination)[k] = source[k]
    sync_warp()


def _match_state_of(search: McsSearch, lane_index: int) -> MatchState:
    """One lane's block, as `LANE` lays it out."""
    row, sets, numbers = row_length(search), search.sets, search.numbers
    first_set = sets.size - LANE_SET_ROWS * row * (lane_index + 1)
    first = numbers.size - LANE_NUMBER_ROWS * row * (lane_index + 1)
    return MatchState(
        of_one_lane(window(numbers, first + LANE_PROGRESS.first * row, PROGRESS_SIZE)),
        of_one_lane(window(numbers, first + LANE_CURSORS.first * row, row)),
        of_one_lane(window(sets, first_set + LANE_USED.first * row, row)),
        of_one_lane(window(numbers, first + LANE_PARTNERS.first * row, row)),
    )


def _own_match_state(search: McsSearch) -> MatchState:
    """The shuffle changes no value. It stops the compiler from keeping these addresses in
    registers for the whole kernel, which would spill on sm_80.
    """
    return _match_state_of(search, shuffle(lane(), lane()))


def _reset_match_state(search: McsSearch) -> None:
    reset_progress(_own_match_state(search), lane())


def _run_match(
    search: McsSearch,
    query: BitGraph,
    candidate: Candidate,
    member: int,
    order: MatchOrder,
    steps: int,
) -> tuple[int, int]:
    """Each lane tries different starts, and ballots combine their outcomes."""
    match_state = _own_match_state(search)
    while steps > 0:
        outcome, _ = try_starts(
            search, query, candidate, member, order, match_state, WARP, _STEPS_BETWEEN_VOTES
        )
        winners, steps = ballot(outcome == PRESENT), max(steps - _STEPS_BETWEEN_VOTES, 0)
        if winners:
            partners = _match_state_of(search, lowest_bit(winners)).partners
            _copy(partners_of(search, member), window(partners, 0, query.molecule.atom_count))
            return PRESENT, steps
        if not ballot(outcome == UNDECIDED):
            return ABSENT, steps
    return UNDECIDED, 0


def _deepest_step(search: McsSearch) -> int:
    return warp_max(_own_match_state(search).progress[DEEPEST_STEP])


SUBSTITUTES = {
    tasks.add_to_counter: _add_once,
    bitgraph.bonds_at: _bonds_at,
    bitgraph.flood_fill: _flood_fill,
    grow.copy_frame: _copy,
    substructure_match.reset_match_state: _reset_match_state,
    substructure_match.run_match: _run_match,
    substructure_match.deepest_step: _deepest_step,
}
