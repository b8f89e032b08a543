"""Substructure matching: whether a fragment of the query occurs in one target.

This is a backtracking search, like VF2, that places one bond in each step and can pause after any
step. A fragment is only a little larger than its parent, so the search first tries to extend the
parent's match. It starts from nothing only if that fails.

On a GPU, `cuda/warp.py` replaces `reset_match_state`, `run_match` and `deepest_step`.
"""

from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import Bits, contains, empty_like, lowest, singleton, size_of
from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import window
from ..core.bitgraph import BitGraph, keeps_chirality
from ..core.constraints import Constraints, atoms_may_match, bonds_may_match
from ..core.search import (
    McsSearch,
    member_at,
    number_rows,
    partners_of,
    seed_at,
    seed_count,
    set_rows,
)
from ..molecules.tables import (
    BOND_COLUMNS,
    BOND_LABEL,
    Molecule,
    adjacency_entry,
    adjacency_range,
    degree_of,
    ends_of,
    is_stereocentre,
    label_of,
)
from ..rules import PAIR_TESTS
from .layout import (
    ATOMS,
    BONDS,
    DEEPEST_STEP,
    EXTENDS_PARENT,
    HAS_ORDER,
    MATCH_CURSORS,
    MATCH_PARTNERS,
    MATCH_PROGRESS,
    MATCH_USED,
    NEXT_START,
    ORDER_ATOMS,
    ORDER_BONDS,
    ORDER_DEGREES,
    ORDER_ORIGINS,
    ORDER_PLACED,
    PROGRESS_SIZE,
    STEP,
)

UNDECIDED, ABSENT, PRESENT = range(3)  # the outcomes of a match
_NOT_STARTED = -1  # in place of a cursor


class Candidate(NamedTuple):
    """A fragment to look for. The fields are spans, because sets would take many registers."""

    fragment: Any  # its frame, of which `ATOMS` and `BONDS` are read
    parent: Any  # the frame of the smaller fragment that it has grown from
    seed: Any  # the query's atoms in the match of the seed; empty if there is no seed


class MatchOrder(NamedTuple):
    """The order in which the fragment's bonds are placed in the target, one in each step."""

    bonds: Any
    origins: Any  # the bond's end that already has a partner
    degrees: Any  # the other end's degree in the fragment, or 0 if the bond closes a ring
    placed: Any  # the set of the bonds up to and including this one
    atoms: Any  # the fragment's atoms, in the order in which they get partners


class MatchState(NamedTuple):
    """The stack of a backtracking search along a `MatchOrder`."""

    progress: Any  # `NEXT_START`, `STEP` and `DEEPEST_STEP`
    cursors: Any  # for each step, the next entry to try in the target's adjacency list
    used: Any  # for each step, the set of the target atoms that were taken before it
    partners: Any


@helper
def _order_of(search: McsSearch) -> MatchOrder:
    return MatchOrder(
        number_rows(search, ORDER_BONDS),
        number_rows(search, ORDER_ORIGINS),
        number_rows(search, ORDER_DEGREES),
        set_rows(search, ORDER_PLACED),
        number_rows(search, ORDER_ATOMS),
    )


@helper
def _match_state_of(search: McsSearch) -> MatchState:
    return MatchState(
        window(search.state, MATCH_PROGRESS, PROGRESS_SIZE),
        number_rows(search, MATCH_CURSORS),
        set_rows(search, MATCH_USED),
        number_rows(search, MATCH_PARTNERS),
    )


@helper
def begin_match(search: McsSearch, extends: bool) -> None:
    """Prepare `find_match`. Pass `extends` if the target's partners are valid for the parent."""
    search.state[EXTENDS_PARENT], search.state[HAS_ORDER] = extends, False


@helper
def find_match(
    search: McsSearch, query: BitGraph, candidate: Candidate, member: int, steps: int
) -> tuple[int, int]:
    """Continue the match, and return its outcome and the steps that are left.

    If the fragment is present, the member's partners say where.
    """
    state, order = search.state, _order_of(search)
    while True:
        if not state[HAS_ORDER]:
            _make_order(search, query, candidate, order)
            reset_match_state(search)
            state[HAS_ORDER] = True
        outcome, steps = run_match(search, query, candidate, member, order, steps)
        if outcome != ABSENT or not state[EXTENDS_PARENT]:
            return outcome, steps
        begin_match(search, False)


@helper
def reset_match_state(search: McsSearch) -> None:
    reset_progress(_match_state_of(search), 0)


@helper
def run_match(
    search: McsSearch,
    query: BitGraph,
    candidate: Candidate,
    member: int,
    order: MatchOrder,
    steps: int,
) -> tuple[int, int]:
    """Continue along one order. On success, copy the partners to the member's row."""
    match_state, partners = _match_state_of(search), partners_of(search, member)
    outcome, steps = try_starts(search, query, candidate, member, order, match_state, 1, steps)
    if outcome == PRESENT:
        for atom in candidate.fragment[ATOMS]:
            partners[atom] = match_state.partners[atom]
    return outcome, steps


@helper
def deepest_step(search: McsSearch) -> int:
    return _match_state_of(search).progress[DEEPEST_STEP]


@helper
def reset_progress(match_state: MatchState, first_start: int) -> None:
    progress = match_state.progress
    progress[NEXT_START], progress[STEP], progress[DEEPEST_STEP] = first_start, -1, 0


@helper
def try_starts(
    search: McsSearch,
    query: BitGraph,
    candidate: Candidate,
    member: int,
    order: MatchOrder,
    match_state: MatchState,
    stride: int,
    steps: int,
) -> tuple[int, int]:
    """The backtracking loop. It tries every `stride`-th start, so that lanes can share them."""
    progress, target, outcome = match_state.progress, member_at(search, member), UNDECIDED
    already_placed = search.state[EXTENDS_PARENT] * size_of(candidate.parent[BONDS])
    length = size_of(candidate.fragment[BONDS]) - already_placed
    step = progress[STEP]
    while steps > 0 and outcome == UNDECIDED:
        steps -= 1
        if step == length:
            outcome = PRESENT
        elif step < 0:
            if _next_start(search, query, candidate, member, order, match_state, stride):
                step, match_state.cursors[0] = 0, _NOT_STARTED
            else:
                outcome = ABSENT
        elif _place_bond(search.constraints, query, target, order, match_state, step):
            step += 1
            match_state.cursors[step] = _NOT_STARTED
            progress[DEEPEST_STEP] = max(progress[DEEPEST_STEP], step)
        else:
            step -= 1
    progress[STEP] = step
    return outcome, steps


@helper
def absent_bonds(search: McsSearch, query: BitGraph, candidate: Candidate) -> Bits:
    """The bonds that the failed match has looked at.

    The target lacks every fragment that contains these bonds, so they are worth caching.
    """
    order, part = _order_of(search), empty_like(candidate.fragment[BONDS])
    for step in range(deepest_step(search) + 1 if candidate.fragment[BONDS] else 0):
        for atom in ends_of(query.molecule, order.bonds[step]):
            part |= query.incident[atom] & candidate.fragment[BONDS]
    return part


@helper
def _make_order(
    search: McsSearch, query: BitGraph, candidate: Candidate, order: MatchOrder
) -> None:
    """Order the bonds breadth first, and close each ring as early as possible.

    A match from nothing starts at a bond that the parent lacks, as it is likeliest to fail there.
    """
    placed = reached = empty_like(candidate.fragment[ATOMS])
    if search.state[EXTENDS_PARENT]:
        placed, reached = candidate.parent[BONDS], candidate.parent[ATOMS]
    elif candidate.seed.size:
        for k in range(candidate.seed.size):
            reached |= singleton(reached, candidate.seed[k])
    elif candidate.fragment[BONDS]:
        bond = lowest(candidate.fragment[BONDS] & ~candidate.parent[BONDS])
        reached = singleton(reached, query.molecule.bonds[BOND_COLUMNS * bond])
    else:
        reached = candidate.fragment[ATOMS]
    queued = step = head = 0
    for atom in reached:
        if query.incident[atom] & candidate.fragment[BONDS] & ~placed or not placed:
            order.atoms[queued] = atom
            queued += 1
    closing = empty_like(placed)
    while candidate.fragment[BONDS] & ~placed:
        origin = order.atoms[queued - 1] if closing else order.atoms[head]
        options = (
            closing if closing else query.incident[origin] & candidate.fragment[BONDS] & ~placed
        )
        if not options:
            head += 1
            continue
        bond = lowest(options)
        far, placed = query.end_xor[bond] ^ origin, placed | singleton(placed, bond)
        order.bonds[step], order.origins[step], order.placed[step] = bond, origin, placed
        order.degrees[step], closing = 0, closing & ~placed
        if not contains(reached, far):
            order.degrees[step] = size_of(query.incident[far] & candidate.fragment[BONDS])
            order.atoms[queued] = far
            reached |= singleton(reached, far)
            queued += 1
            for other in query.incident[far] & candidate.fragment[BONDS] & ~placed:
                if contains(reached, query.end_xor[other] ^ far):
                    closing |= singleton(closing, other)
        step += 1


@helper
def _next_start(
    search: McsSearch,
    query: BitGraph,
    candidate: Candidate,
    member: int,
    order: MatchOrder,
    match_state: MatchState,
    stride: int,
) -> bool:
    """Give partners to the atoms that the order starts from. Returns false if no start is left."""
    target, progress = member_at(search, member), match_state.progress
    first, none = progress[NEXT_START], empty_like(candidate.fragment[ATOMS])
    if search.state[EXTENDS_PARENT]:
        progress[NEXT_START], used, partners = 1, none, partners_of(search, member)
        for atom in candidate.parent[ATOMS] if first == 0 else none:
            match_state.partners[atom] = partners[atom]
            used |= singleton(used, partners[atom])
        match_state.used[0] = used
        return first == 0
    count = seed_count(search, member) if candidate.seed.size else target.atom_count
    while progress[NEXT_START] < count:
        start, used, fits = progress[NEXT_START], none, True
        progress[NEXT_START] += stride
        for k in range(max(candidate.seed.size, 1)):
            atom = candidate.seed[k] if candidate.seed.size else order.atoms[0]
            partner = seed_at(search, member, start)[k] if candidate.seed.size else start
            fits &= label_of(target, partner) == label_of(query.molecule, atom)
            fits &= atoms_may_match(search.constraints, query.molecule, atom, target, partner)
            match_state.partners[atom], used = partner, used | singleton(used, partner)
        if fits:
            match_state.used[0] = used
            return True
    return False


@helper
def _place_bond(
    constraints: Constraints,
    query: BitGraph,
    target: Molecule,
    order: MatchOrder,
    match_state: MatchState,
    step: int,
) -> bool:
    """Match this step's bond to the next target bond that fits. Returns false if there is none."""
    bond, origin, degree = order.bonds[step], order.origins[step], order.degrees[step]
    far = query.end_xor[bond] ^ origin
    bond_label = query.molecule.bonds[BOND_COLUMNS * bond + BOND_LABEL]
    atom_label, used = label_of(query.molecule, far), match_state.used[step]
    first, end = adjacency_range(target, match_state.partners[origin])
    if match_state.cursors[step] != _NOT_STARTED:
        first = match_state.cursors[step]
    elif degree == 1 and not (
        constraints.flags & PAIR_TESTS or is_stereocentre(query.molecule, origin)
    ):
        # A leaf is best matched with a leaf, and any such leaf will do.
        for entry in range(first, end):
            atom, _, target_label = adjacency_entry(target, entry)
            is_leaf = degree_of(target, atom) == 1 and not contains(used, atom)
            if is_leaf and target_label == bond_label and label_of(target, atom) == atom_label:
                match_state.partners[far] = atom
                match_state.used[step + 1] = used | singleton(used, atom)
                match_state.cursors[step] = end
                return True
    for entry in range(first, end):
        atom, target_bond, target_label = adjacency_entry(target, entry)
        if degree:
            fits = not contains(used, atom) and label_of(target, atom) == atom_label
        else:
            fits = atom == match_state.partners[far]
        if fits and target_label == bond_label and degree_of(target, atom) >= degree:
            match_state.partners[far] = atom
            match_state.used[step + 1] = used | singleton(used, atom)
            fits &= atoms_may_match(constraints, query.molecule, far, target, atom)
            fits &= bonds_may_match(constraints, query.molecule, bond, target, target_bond)
            for each in (origin, far):
                fits &= keeps_chirality(
                    query, target, match_state.partners, each, order.placed[step]
                )
            if fits:
                match_state.cursors[step] = entry + 1
                return True
    return False
