"""Whether a piece of the leading molecule occurs in another, by a search that can pause."""

from typing import Any, NamedTuple

from .._runtime.bitsets import Bits, empty_like, has, lowest, only, size_of
from .._runtime.compiler import helper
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
_EXTENDS, _STARTS_TRIED, _STEP, _DEEPEST, FIRST_FREE_STATE = range(OWN_STATE, OWN_STATE + 5)
_SET_ROW, _NUMBER_ROW = 1 + 2 * GRAPH_SET_ROWS, CATALOG_ROWS + 2 * GRAPH_NUMBER_ROWS
FIRST_FREE_SET_ROW, FIRST_FREE_NUMBER_ROW = _SET_ROW + 2, _NUMBER_ROW + 6
_FRESH = -1


class Trial(NamedTuple):
    """A piece, and the smaller one that it has grown from."""

    atoms: Bits
    bonds: Bits
    parent_atoms: Bits
    parent_bonds: Bits
    seed: Any  # our atoms in the match of the seed, if there is one


class Plan(NamedTuple):
    """The order in which the bonds are placed, one in each step."""

    bonds: Any
    origins: Any  # the end that has a partner by then
    degrees: Any  # of the other end within the piece, or 0 if the bond closes a ring
    placed: Any  # the bonds up to this one
    atoms: Any  # in the order in which they get partners
    # Of the search:
    cursors: Any  # the next link to try
    used: Any  # their atoms that are taken before the step
    partners: Any


@helper
def _plan_of(search: Search) -> Plan:
    sets, numbers = search.sets, search.numbers
    return Plan(
        rows_of(search, numbers, _NUMBER_ROW, 1),
        rows_of(search, numbers, _NUMBER_ROW + 1, 1),
        rows_of(search, numbers, _NUMBER_ROW + 2, 1),
        rows_of(search, sets, _SET_ROW, 1),
        rows_of(search, numbers, _NUMBER_ROW + 3, 1),
        rows_of(search, numbers, _NUMBER_ROW + 4, 1),
        rows_of(search, sets, _SET_ROW + 1, 1),
        rows_of(search, numbers, _NUMBER_ROW + 5, 1),
    )


@helper
def begin_embedding(search: Search, extends: bool) -> None:
    """If it `extends` the member's partners for the parent, it starts anew only when that fails."""
    search.state[_EXTENDS], search.state[_STARTS_TRIED], search.state[_STEP] = extends, 0, -1


@helper
def embed(search: Search, ours: BitGraph, trial: Trial, member: int, steps: int) -> tuple[int, int]:
    """The verdict and the steps left. If the piece is present, the member's partners say where."""
    state, plan, theirs = search.state, _plan_of(search), member_at(search, member)
    step = state[_STEP]
    while steps > 0:
        steps -= 1
        length = size_of(trial.bonds ^ trial.parent_bonds if state[_EXTENDS] else trial.bonds)
        if step < 0:
            if state[_STARTS_TRIED] == 0:
                _make_plan(search, ours, trial, plan)
                state[_DEEPEST] = 0
            if _next_start(search, ours, trial, member, plan):
                step, plan.cursors[0] = 0, _FRESH
            elif state[_EXTENDS]:
                begin_embedding(search, False)
            else:
                return ABSENT, steps
        elif step == length:
            partners = partners_of(search, member)
            for atom in trial.atoms:
                partners[atom] = plan.partners[atom]
            return PRESENT, steps
        elif _place(ours, theirs, plan, step):
            step += 1
            plan.cursors[step], state[_DEEPEST] = _FRESH, max(state[_DEEPEST], step)
        else:
            step -= 1
    state[_STEP] = step
    return UNDECIDED, 0


@helper
def absent_part(search: Search, ours: BitGraph, trial: Trial) -> Bits:
    """Of a piece that was just found absent: the bonds that the search has looked at."""
    plan, part = _plan_of(search), empty_like(trial.bonds)
    for step in range(search.state[_DEEPEST] + 1 if trial.bonds else 0):
        for atom in ends_of(ours.molecule, plan.bonds[step]):
            part |= ours.incident[atom] & trial.bonds
    return part


@helper
def _make_plan(search: Search, ours: BitGraph, trial: Trial, plan: Plan) -> None:
    """Breadth first, with each ring closed at once. A fresh one starts where the piece is new, as
    that is where it will fail."""
    placed = reached = empty_like(trial.atoms)
    if search.state[_EXTENDS]:
        placed, reached = trial.parent_bonds, trial.parent_atoms
    elif trial.seed.size:
        for k in range(trial.seed.size):
            reached |= only(reached, trial.seed[k])
    elif trial.bonds:
        bond = lowest(trial.bonds & ~trial.parent_bonds)
        reached = only(reached, ours.molecule.bonds[BOND * bond])
    else:
        reached = trial.atoms
    queued = step = head = 0
    for atom in reached:
        if ours.incident[atom] & trial.bonds & ~placed or not placed:
            plan.atoms[queued] = atom
            queued += 1
    closing = empty_like(placed)
    while trial.bonds & ~placed:
        origin = plan.atoms[queued - 1] if closing else plan.atoms[head]
        options = closing if closing else ours.incident[origin] & trial.bonds & ~placed
        if not options:
            head += 1
            continue
        bond = lowest(options)
        far, placed = ours.joins[bond] ^ origin, placed | only(placed, bond)
        plan.bonds[step], plan.origins[step], plan.placed[step] = bond, origin, placed
        plan.degrees[step], closing = 0, closing & ~placed
        if not has(reached, far):
            plan.degrees[step] = size_of(ours.incident[far] & trial.bonds)
            plan.atoms[queued], reached, queued = far, reached | only(reached, far), queued + 1
            for other in ours.incident[far] & trial.bonds & ~placed:
                if has(reached, ours.joins[other] ^ far):
                    closing |= only(closing, other)
        step += 1


@helper
def _next_start(search: Search, ours: BitGraph, trial: Trial, member: int, plan: Plan) -> bool:
    """Give partners to the atoms that the plan starts from."""
    state, theirs, none = search.state, member_at(search, member), empty_like(trial.atoms)
    first = state[_STARTS_TRIED]
    if state[_EXTENDS]:
        state[_STARTS_TRIED], used, partners = 1, none, partners_of(search, member)
        for atom in trial.parent_atoms if first == 0 else none:
            plan.partners[atom] = partners[atom]
            used |= only(used, partners[atom])
        plan.used[0] = used
        return first == 0
    for start in range(first, seed_count(search, member) if trial.seed.size else theirs.atom_count):
        state[_STARTS_TRIED], used, fits = start + 1, none, True
        for k in range(max(trial.seed.size, 1)):
            atom = trial.seed[k] if trial.seed.size else plan.atoms[0]
            partner = seed_at(search, member, start)[k] if trial.seed.size else start
            fits &= label_of(theirs, partner) == label_of(ours.molecule, atom)
            plan.partners[atom], used = partner, used | only(used, partner)
        if fits:
            plan.used[0] = used
            return True
    return False


@helper
def _place(ours: BitGraph, theirs: Molecule, plan: Plan, step: int) -> bool:
    """Find the next of their bonds for this step."""
    bond, origin, degree = plan.bonds[step], plan.origins[step], plan.degrees[step]
    far, kind = ours.joins[bond] ^ origin, ours.molecule.bonds[BOND * bond + KIND]
    label, used = label_of(ours.molecule, far), plan.used[step]
    first, end = links_of(theirs, plan.partners[origin])
    if plan.cursors[step] != _FRESH:
        first = plan.cursors[step]
    elif degree == 1 and not is_stereocentre(ours.molecule, origin):
        # A leaf does best with a leaf, and any will do.
        for place in range(first, end):
            atom, _, its_kind = link_at(theirs, place)
            is_leaf = degree_of(theirs, atom) == 1 and not has(used, atom)
            if is_leaf and its_kind == kind and label_of(theirs, atom) == label:
                plan.partners[far], plan.used[step + 1] = atom, used | only(used, atom)
                plan.cursors[step] = end
                return True
    for place in range(first, end):
        atom, _, its_kind = link_at(theirs, place)
        if degree:
            fits = not has(used, atom) and label_of(theirs, atom) == label
        else:
            fits = atom == plan.partners[far]
        if fits and its_kind == kind and degree_of(theirs, atom) >= degree:
            plan.partners[far], plan.used[step + 1] = atom, used | only(used, atom)
            for each in (origin, far):
                fits &= keeps_hand(ours, theirs, plan.partners, each, plan.placed[step])
            if fits:
                plan.cursors[step] = place + 1
                return True
    return False
