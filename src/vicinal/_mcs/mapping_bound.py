"""How good a partial mapping can still become.

The free bonds at a mapped atom form a *group* for each class, and can only match the like group at
its partner. Groups tie the unmapped pieces of both molecules into *clusters*, which cannot match
across, so each has a bound of its own.
"""

from typing import Any, NamedTuple

from .._runtime.bitsets import Bits, empty_like, lowest, only, size_of
from .._runtime.compiler import helper
from .bitgraph import BitGraph, ends_from, far_ends, flood, most_matches, without_loose_ends
from .mapping_rounds import to_beat
from .matching import (
    FIRST_FREE_NUMBER_ROW,
    FIRST_FREE_SET_ROW,
    RINGS,
    Half,
    Pair,
    like_bonds,
    narrowed,
)
from .search import Search, rows_of, score_of

FIRST_SET_ROW_AFTER_BOUND = FIRST_FREE_SET_ROW + 4
FIRST_NUMBER_ROW_AFTER_BOUND = FIRST_FREE_NUMBER_ROW + 2


class Clusters(NamedTuple):
    atoms: Any  # ours, like the bonds
    bonds: Any
    bounds: Any  # on the score that each adds


class Groups(NamedTuple):
    ends: Any  # the far ones, ours and then theirs
    gains: Any  # how many bonds each can match


@helper
def clusters_of(search: Search) -> Clusters:
    return Clusters(
        rows_of(search, search.sets, FIRST_FREE_SET_ROW, 1),
        rows_of(search, search.sets, FIRST_FREE_SET_ROW + 1, 1),
        rows_of(search, search.numbers, FIRST_FREE_NUMBER_ROW, 1),
    )


@helper
def assess(search: Search, pair: Pair, a: Half, b: Half) -> tuple[int, Half, Half, int]:
    """A bound on the score, the halves less what is out of reach, and the number of clusters."""
    none = empty_like(a.free)
    if search.sets[RINGS]:
        ours_close, a = _closable(pair.ours, a, search.sets[RINGS])
        theirs_close, b = _closable(pair.theirs, b, search.sets[RINGS + 1])
        if not (ours_close and theirs_close):
            return 0, a, b, 0
    groups = Groups(
        rows_of(search, search.sets, FIRST_FREE_SET_ROW + 2, 2),
        rows_of(search, search.numbers, FIRST_FREE_NUMBER_ROW + 1, 1),
    )
    group_count, gain, our_front, their_front, unclustered = _group(pair, a, b, groups)

    our_inner, their_inner = a.free & ~a.touched, b.free & ~b.touched
    inner = most_matches(pair.ours.bonds, pair.theirs.bonds, our_inner, their_inner)
    bonds, atoms = size_of(a.matched), size_of(a.mapped)
    if score_of(search, bonds + gain + inner, atoms + size_of(a.open)) <= to_beat(search):
        return 0, a, b, 0  # without the cost of finding the clusters

    our_atoms = their_atoms = our_bonds = their_bonds = none
    clusters, count, bound = clusters_of(search), 0, score_of(search, bonds, atoms)
    while unclustered:
        ours, theirs = _cluster(pair, a, b, lowest(unclustered), groups.ends, group_count)
        our_inner, their_inner = ours[1] & a.free & ~a.touched, theirs[1] & b.free & ~b.touched
        gain = most_matches(pair.ours.bonds, pair.theirs.bonds, our_inner, their_inner)
        for k in range(group_count):
            gain += groups.gains[k] if groups.ends[2 * k] & ours[0] else 0
        atoms = most_matches(pair.ours.atoms, pair.theirs.atoms, ours[0], theirs[0])
        clusters.atoms[count], clusters.bonds[count] = ours[0], ours[1]
        clusters.bounds[count] = score_of(search, gain, min(atoms, gain))
        count, bound, unclustered = (
            count + 1,
            bound + clusters.bounds[count],
            unclustered & ~ours[0],
        )
        our_atoms, their_atoms = our_atoms | ours[0], their_atoms | theirs[0]
        our_bonds, their_bonds = our_bonds | our_inner, their_bonds | their_inner
    a = narrowed(a, our_atoms, our_bonds | our_front)
    return bound, a, narrowed(b, their_atoms, their_bonds | their_front), count


@helper
def _closable(graph: BitGraph, half: Half, rings: Bits) -> tuple[bool, Half]:
    """Drop the ring bonds that can no longer lie on a cycle; fails if one of them is matched."""
    lost = rings & ~without_loose_ends(graph, (half.matched | half.free) & rings)
    return not lost & half.matched, narrowed(half, half.open, ~lost)


@helper
def _group(pair: Pair, a: Half, b: Half, groups: Groups) -> tuple[int, int, Bits, Bits, Bits]:
    """List the groups that have a partner.

    Returns their number, how many bonds they can match, their bonds, and all our far ends.
    """
    ours, left, count, gain = pair.ours, a.free & a.touched, 0, 0
    our_front = their_front = our_ends = empty_like(left)
    while left:
        bond = lowest(left)
        atom, _ = ends_from(ours, bond, a.mapped)
        group = left & ours.incident[atom] & ours.bonds.members[ours.bonds.of[bond]]
        left ^= group
        theirs = like_bonds(pair, bond, atom) & b.free
        if theirs:
            groups.ends[2 * count] = far_ends(ours, atom, group)
            groups.ends[2 * count + 1] = far_ends(pair.theirs, pair.partners[atom], theirs)
            our_front, their_front = our_front | group, their_front | theirs
            our_ends |= groups.ends[2 * count]
            groups.gains[count] = min(size_of(group), size_of(theirs))
            count, gain = count + 1, gain + groups.gains[count]
    return count, gain, our_front, their_front, our_ends


@helper
def _cluster(pair: Pair, a: Half, b: Half, atom: int, groups: Any, group_count: int) -> Any:
    """Our atoms and bonds, and theirs, in the cluster of one of our atoms."""
    our_atoms = their_atoms = our_bonds = their_bonds = their_new = empty_like(a.open)
    our_new = only(a.open, atom)
    while our_new | their_new:
        atoms, bonds = flood(pair.ours, our_new, a.open)
        our_atoms, our_bonds = our_atoms | atoms, our_bonds | bonds
        atoms, bonds = flood(pair.theirs, their_new, b.open)
        their_atoms, their_bonds = their_atoms | atoms, their_bonds | bonds
        for k in range(0, 2 * group_count, 2):
            if groups[k] & our_atoms | groups[k + 1] & their_atoms:
                our_new, their_new = our_new | groups[k], their_new | groups[k + 1]
        our_new, their_new = our_new & ~our_atoms, their_new & ~their_atoms
    return (our_atoms, our_bonds), (their_atoms, their_bonds)
