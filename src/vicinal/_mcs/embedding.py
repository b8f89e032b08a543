"""Whether a piece of the leading molecule occurs in another, by a search that can pause."""

from typing import Any, NamedTuple

from .._runtime.bitsets import Bits, empty_like, has, lowest, only, size_of
from .._runtime.compiler import helper
from .._runtime.native import window
from .bitgraph import (
    CATALOG_ROWS,
    GRAPH_NUMBER_ROWS,
    GRAPH_SET_ROWS,
    BitGraph,
    keeps_hand,
)
from .search import OWN_STATE, Search, member_at, partners_of, rows_of, seed_at, seed_count
from .tables import (
    BOND,
    KIND,
    Molecule,
    degree_of,
    ends_of,
    is_stereocentre,
    label_of,
    link_at,
    links_of,
)

UNDECIDED, ABSENT, PRESENT = range(3)
ATOMS, BONDS = range(2)  # of a piece
_NEXT_START, _STEP, DEEPEST, PROGRESS = range(4)  # of an attempt
_EXTENDS, _PLANNED, _PROGRESS_AT = range(OWN_STATE, OWN_STATE + 3)
FIRST_FREE_STATE = _PROGRESS_AT + PROGRESS
_SET_ROW, _NUMBER_ROW = 1 + 2 * GRAPH_SET_ROWS, CATALOG_ROWS + 2 * GRAPH_NUMBER_ROWS
FIRST_FREE_SET_ROW, FIRST_FREE_NUMBER_ROW = _SET_ROW + 2, _NUMBER_ROW + 6
_FRESH = -1


class Trial(NamedTuple):
    """A piece, and the smaller one that it has grown from; as spans, to spare registers."""

    piece: Any
    parent: Any
    seed: Any  # our atoms in the match of the seed, if there is one


class Plan(NamedTuple):
    """The order in which the bonds are placed, one in each step."""

    bonds: Any
    origins: Any  # the end that has a partner by then
    degrees: Any  # of the other end within the piece, or 0 if the bond closes a ring
    placed: Any  # the bonds up to this one
    atoms: Any  # in the order in which they get partners


class Attempt(NamedTuple):
    """A search along the plan."""

    progress: Any
    cursors: Any  # the next link to try
    used: Any  # their atoms that are taken before the step
    partners: Any


@helper
def _plan_of(search: Search) -> Plan:
    return Plan(
        rows_of(search, search.numbers, _NUMBER_ROW, 1),
        rows_of(search, search.numbers, _NUMBER_ROW + 1, 1),
        rows_of(search, search.numbers, _NUMBER_ROW + 2, 1),
        rows_of(search, search.sets, _SET_ROW, 1),
        rows_of(search, search.numbers, _NUMBER_ROW + 3, 1),
    )


@helper
def _attempt_of(search: Search) -> Attempt:
    return Attempt(
        window(search.state, _PROGRESS_AT, PROGRESS),
        rows_of(search, search.numbers, _NUMBER_ROW + 4, 1),
        rows_of(search, search.sets, _SET_ROW + 1, 1),
        rows_of(search, search.numbers, _NUMBER_ROW + 5, 1),
    )


@helper
def begin_embedding(search: Search, extends: bool) -> None:
    """If it `extends` the member's partners for the parent, it starts anew only when that fails."""
    search.state[_EXTENDS], search.state[_PLANNED] = extends, False


@helper
def embed(search: Search, ours: BitGraph, trial: Trial, member: int, steps: int) -> tuple[int, int]:
    """The verdict and the steps left. If the piece is present, the member's partners say where."""
    state, plan = search.state, _plan_of(search)
    while True:
        if not state[_PLANNED]:
            _make_plan(search, ours, trial, plan)
            begin_matching(search)
            state[_PLANNED] = True
        found, steps = match(search, ours, trial, member, plan, steps)
        if found != ABSENT or not state[_EXTENDS]:
            return found, steps
        begin_embedding(search, False)


@helper
def begin_matching(search: Search) -> None:
    begin_attempt(_attempt_of(search), 0)


@helper
def match(
    search: Search, ours: BitGraph, trial: Trial, member: int, plan: Plan, steps: int
) -> tuple[int, int]:
    attempt, partners = _attempt_of(search), partners_of(search, member)
    found, steps = try_starts(search, ours, trial, member, plan, attempt, 1, steps)
    if found == PRESENT:
        for atom in trial.piece[ATOMS]:
            partners[atom] = attempt.partners[atom]
    return found, steps


@helper
def deepest_step(search: Search) -> int:
    return _attempt_of(search).progress[DEEPEST]


@helper
def begin_attempt(attempt: Attempt, first_start: int) -> None:
    progress = attempt.progress
    progress[_NEXT_START], progress[_STEP], progress[DEEPEST] = first_start, -1, 0


@helper
def try_starts(
    search: Search,
    ours: BitGraph,
    trial: Trial,
    member: int,
    plan: Plan,
    attempt: Attempt,
    stride: int,
    steps: int,
) -> tuple[int, int]:
    """Search from one in `stride` of the starts."""
    progress, theirs, found = attempt.progress, member_at(search, member), UNDECIDED
    length = size_of(trial.piece[BONDS]) - search.state[_EXTENDS] * size_of(trial.parent[BONDS])
    step = progress[_STEP]
    while steps > 0 and found == UNDECIDED:
        steps -= 1
        if step == length:
            found = PRESENT
        elif step < 0:
            if _next_start(search, ours, trial, member, plan, attempt, stride):
                step, attempt.cursors[0] = 0, _FRESH
            else:
                found = ABSENT
        elif _place(ours, theirs, plan, attempt, step):
            step += 1
            attempt.cursors[step], progress[DEEPEST] = _FRESH, max(progress[DEEPEST], step)
        else:
            step -= 1
    progress[_STEP] = step
    return found, steps


@helper
def absent_part(search: Search, ours: BitGraph, trial: Trial) -> Bits:
    """Of a piece that was just found absent: the bonds that the search has looked at."""
    plan, part = _plan_of(search), empty_like(trial.piece[BONDS])
    for step in range(deepest_step(search) + 1 if trial.piece[BONDS] else 0):
        for atom in ends_of(ours.molecule, plan.bonds[step]):
            part |= ours.incident[atom] & trial.piece[BONDS]
    return part


@helper
def _make_plan(search: Search, ours: BitGraph, trial: Trial, plan: Plan) -> None:
    """Breadth first, with each ring closed at once. A fresh one starts where the piece is new, as
    that is where it will fail."""
    placed = reached = empty_like(trial.piece[ATOMS])
    if search.state[_EXTENDS]:
        placed, reached = trial.parent[BONDS], trial.parent[ATOMS]
    elif trial.seed.size:
        for k in range(trial.seed.size):
            reached |= only(reached, trial.seed[k])
    elif trial.piece[BONDS]:
        bond = lowest(trial.piece[BONDS] & ~trial.parent[BONDS])
        reached = only(reached, ours.molecule.bonds[BOND * bond])
    else:
        reached = trial.piece[ATOMS]
    queued = step = head = 0
    for atom in reached:
        if ours.incident[atom] & trial.piece[BONDS] & ~placed or not placed:
            plan.atoms[queued] = atom
            queued += 1
    closing = empty_like(placed)
    while trial.piece[BONDS] & ~placed:
        origin = plan.atoms[queued - 1] if closing else plan.atoms[head]
        options = closing if closing else ours.incident[origin] & trial.piece[BONDS] & ~placed
        if not options:
            head += 1
            continue
        bond = lowest(options)
        far, placed = ours.joins[bond] ^ origin, placed | only(placed, bond)
        plan.bonds[step], plan.origins[step], plan.placed[step] = bond, origin, placed
        plan.degrees[step], closing = 0, closing & ~placed
        if not has(reached, far):
            plan.degrees[step] = size_of(ours.incident[far] & trial.piece[BONDS])
            plan.atoms[queued], reached, queued = far, reached | only(reached, far), queued + 1
            for other in ours.incident[far] & trial.piece[BONDS] & ~placed:
                if has(reached, ours.joins[other] ^ far):
                    closing |= only(closing, other)
        step += 1


@helper
def _next_start(
    search: Search,
    ours: BitGraph,
    trial: Trial,
    member: int,
    plan: Plan,
    attempt: Attempt,
    stride: int,
) -> bool:
    """Give partners to the atoms that the plan starts from."""
    theirs, progress = member_at(search, member), attempt.progress
    first, none = progress[_NEXT_START], empty_like(trial.piece[ATOMS])
    if search.state[_EXTENDS]:
        progress[_NEXT_START], used, partners = 1, none, partners_of(search, member)
        for atom in trial.parent[ATOMS] if first == 0 else none:
            attempt.partners[atom] = partners[atom]
            used |= only(used, partners[atom])
        attempt.used[0] = used
        return first == 0
    count = seed_count(search, member) if trial.seed.size else theirs.atom_count
    while progress[_NEXT_START] < count:
        start, used, fits = progress[_NEXT_START], none, True
        progress[_NEXT_START] += stride
        for k in range(max(trial.seed.size, 1)):
            atom = trial.seed[k] if trial.seed.size else plan.atoms[0]
            partner = seed_at(search, member, start)[k] if trial.seed.size else start
            fits &= label_of(theirs, partner) == label_of(ours.molecule, atom)
            attempt.partners[atom], used = partner, used | only(used, partner)
        if fits:
            attempt.used[0] = used
            return True
    return False


@helper
def _place(ours: BitGraph, theirs: Molecule, plan: Plan, attempt: Attempt, step: int) -> bool:
    """Find the next of their bonds for this step."""
    bond, origin, degree = plan.bonds[step], plan.origins[step], plan.degrees[step]
    far, kind = ours.joins[bond] ^ origin, ours.molecule.bonds[BOND * bond + KIND]
    label, used = label_of(ours.molecule, far), attempt.used[step]
    first, end = links_of(theirs, attempt.partners[origin])
    if attempt.cursors[step] != _FRESH:
        first = attempt.cursors[step]
    elif degree == 1 and not is_stereocentre(ours.molecule, origin):
        # A leaf does best with a leaf, and any will do.
        for place in range(first, end):
            atom, _, its_kind = link_at(theirs, place)
            is_leaf = degree_of(theirs, atom) == 1 and not has(used, atom)
            if is_leaf and its_kind == kind and label_of(theirs, atom) == label:
                attempt.partners[far], attempt.used[step + 1] = atom, used | only(used, atom)
                attempt.cursors[step] = end
                return True
    for place in range(first, end):
        atom, _, its_kind = link_at(theirs, place)
        if degree:
            fits = not has(used, atom) and label_of(theirs, atom) == label
        else:
            fits = atom == attempt.partners[far]
        if fits and its_kind == kind and degree_of(theirs, atom) >= degree:
            attempt.partners[far], attempt.used[step + 1] = atom, used | only(used, atom)
            for each in (origin, far):
                fits &= keeps_hand(ours, theirs, attempt.partners, each, plan.placed[step])
            if fits:
                attempt.cursors[step] = place + 1
                return True
    return False
