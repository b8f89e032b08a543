"""How good a partial mapping can still become.

The free bonds at a mapped atom form a *group* for each class, and can only match the like group at
its partner. Groups tie the unmapped pieces of both molecules into *clusters*, which cannot match
across, so each has a bound of its own.
"""

from typing import Any

from .._runtime.bitsets import Bits, empty_like, lowest, only, size_of
from .._runtime.compiler import helper
from .bitgraph import BitGraph, ends_from, far_ends, flood, most_matches, without_loose_ends
from .mapping_rounds import to_beat
from .matching import FIRST_FREE_SET_ROW, RINGS, Half, Pair, like_bonds, narrowed
from .search import Search, rows_of, score_of

BOUND_SET_ROWS = 4


@helper
def assess(search: Search, pair: Pair, a: Half, b: Half) -> tuple[int, Half, Half, Bits]:
    """A bound on the score, the halves less what is out of reach, and the bonds to decide next."""
    none = empty_like(a.free)
    if search.sets[RINGS]:
        ours_close, a = _closable(pair.ours, a, search.sets[RINGS])
        theirs_close, b = _closable(pair.theirs, b, search.sets[RINGS + 1])
        if not (ours_close and theirs_close):
            return 0, a, b, none
    groups = rows_of(search, search.sets, FIRST_FREE_SET_ROW, 2)
    clusters = rows_of(search, search.sets, FIRST_FREE_SET_ROW + 2, 2)
    group_count, gain, our_front, their_front, unclustered = _group(pair, a, b, groups)

    our_inner, their_inner = a.free & ~a.touched, b.free & ~b.touched
    inner = most_matches(pair.ours.bonds, pair.theirs.bonds, our_inner, their_inner)
    bonds, atoms, best = size_of(a.matched), size_of(a.mapped), to_beat(search)
    if score_of(search, bonds + gain + inner, atoms + size_of(a.open)) <= best:
        return 0, a, b, none  # without the cost of finding the clusters

    our_atoms = their_atoms = our_bonds = their_bonds = richest = none
    cluster_count, most = 0, -1.0
    while unclustered:
        ours, theirs = _cluster(pair, a, b, lowest(unclustered), groups, group_count)
        our_inner, their_inner = ours[1] & a.free & ~a.touched, theirs[1] & b.free & ~b.touched
        inner = most_matches(pair.ours.bonds, pair.theirs.bonds, our_inner, their_inner)
        # Where few decisions settle many bonds, the bound falls fastest.
        richness = inner / (size_of(our_front & ours[1]) + size_of(their_front & theirs[1]))
        if richness > most:
            most, richest = richness, ours[1]
        clusters[2 * cluster_count], clusters[2 * cluster_count + 1] = ours[0], theirs[0]
        cluster_count, gain, unclustered = cluster_count + 1, gain + inner, unclustered & ~ours[0]
        our_atoms, their_atoms = our_atoms | ours[0], their_atoms | theirs[0]
        our_bonds, their_bonds = our_bonds | our_inner, their_bonds | their_inner

    bonds += gain
    bound = score_of(search, bonds, atoms + gain)
    if score_of(search, bonds, atoms) <= best < bound:  # it turns on the atoms
        more = 0
        for k in range(0, 2 * cluster_count, 2):
            more += most_matches(pair.ours.atoms, pair.theirs.atoms, clusters[k], clusters[k + 1])
        bound = score_of(search, bonds, atoms + min(more, gain))
    a = narrowed(a, our_atoms, our_bonds | our_front)
    b = narrowed(b, their_atoms, their_bonds | their_front)
    # Rings that must close go first, or each that cannot would be tried with all its side chains.
    unclosed = our_front & search.sets[RINGS]
    front = unclosed if unclosed else our_front
    return bound, a, b, front & richest if front & richest else front


@helper
def _closable(graph: BitGraph, half: Half, rings: Bits) -> tuple[bool, Half]:
    """Drop the ring bonds that can no longer lie on a cycle; fails if one of them is matched."""
    lost = rings & ~without_loose_ends(graph, (half.matched | half.free) & rings)
    return not lost & half.matched, narrowed(half, half.open, ~lost)


@helper
def _group(pair: Pair, a: Half, b: Half, groups: Any) -> tuple[int, int, Bits, Bits, Bits]:
    """List the far ends, ours then theirs, of the groups that have a partner.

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
            groups[2 * count] = far_ends(ours, atom, group)
            groups[2 * count + 1] = far_ends(pair.theirs, pair.partners[atom], theirs)
            our_front, their_front = our_front | group, their_front | theirs
            our_ends |= groups[2 * count]
            count, gain = count + 1, gain + min(size_of(group), size_of(theirs))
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
