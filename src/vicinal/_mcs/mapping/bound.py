"""An upper bound on the score that a partial mapping can still reach.

The free bonds at a mapped atom form one *group* for each class of bond. A group can match only the
group of the same class at the atom's partner. Groups therefore tie the unmapped components of the
two molecules together into *clusters*. Nothing can match across two clusters, so each gets a bound
of its own, and the sum of those is tighter than one bound for everything.
"""

from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import (
    Bits,
    contains,
    empty_like,
    lowest,
    singleton,
    size_of,
    without_lowest,
)
from ..._runtime.numba.compiler import helper
from ..core.bitgraph import BitGraph, class_bound, oriented_ends, two_core
from ..core.search import McsSearch, number_rows, score_of, set_rows
from .layout import (
    CLUSTER_ATOMS,
    CLUSTER_BONDS,
    CLUSTER_BOUNDS,
    GROUP_ATOMS,
    GROUP_BONDS,
    GROUP_ENDS,
    GROUP_GAINS,
    RING_BONDS,
)
from .partial import GraphPair, MappingSide, compatible_bonds, restricted
from .pendants import Pendants, direction, pendants_of
from .rounds import score_to_beat


class Clusters(NamedTuple):
    atoms: Any  # the query atoms of each cluster
    bonds: Any  # all query bonds at those atoms
    bounds: Any  # the most that it can add to the score


class BondGroups(NamedTuple):
    # These three have a set of the query for each group, followed by one of the target.
    atoms: Any  # those that its bonds lead to
    bonds: Any  # the bonds at those atoms
    ring_ends: Any  # the far ends of its ring bonds, from which `_flood_rings` goes on
    gains: Any  # how many bonds it can match


@helper
def clusters_of(search: McsSearch) -> Clusters:
    return Clusters(
        set_rows(search, CLUSTER_ATOMS),
        set_rows(search, CLUSTER_BONDS),
        number_rows(search, CLUSTER_BOUNDS),
    )


@helper
def compute_bound(
    search: McsSearch, pair: GraphPair, query_side: MappingSide, target_side: MappingSide
) -> tuple[int, MappingSide, MappingSide, int]:
    """Find the clusters, and bound the score.

    Returns the bound, both sides without the atoms and bonds that are out of reach, and the number
    of clusters. The bound is 0 for a mapping that is found to be hopeless early.
    """
    none = empty_like(query_side.free)
    if search.sets[RING_BONDS]:
        query_closes, query_side = _prune_open_rings(
            pair.query, query_side, search.sets[RING_BONDS]
        )
        target_closes, target_side = _prune_open_rings(
            pair.target, target_side, search.sets[RING_BONDS + 1]
        )
        if not (query_closes and target_closes):
            return 0, query_side, target_side, 0
    groups = BondGroups(
        set_rows(search, GROUP_ATOMS),
        set_rows(search, GROUP_BONDS),
        set_rows(search, GROUP_ENDS),
        number_rows(search, GROUP_GAINS),
    )
    unjoined, gain, query_front, target_front = _find_groups(
        search, pair, query_side, target_side, groups
    )

    # A quick bound comes first, as it often saves the cost of finding the clusters.
    query_inner = query_side.free & ~query_side.touched
    target_inner = target_side.free & ~target_side.touched
    inner = class_bound(pair.query.bonds, pair.target.bonds, query_inner, target_inner)
    bonds, atoms = size_of(query_side.matched), size_of(query_side.mapped)
    quick_bound = score_of(search, bonds + gain + inner, atoms + size_of(query_side.open))
    if quick_bound <= score_to_beat(search):
        return 0, query_side, target_side, 0

    _flood_rings(pendants_of(search, 0), query_side.open, groups, unjoined, 0)
    _flood_rings(pendants_of(search, 1), target_side.open, groups, unjoined, 1)
    query_atoms = target_atoms = query_bonds = target_bonds = none
    clusters, count, bound = clusters_of(search), 0, score_of(search, bonds, atoms)
    while unjoined:
        query_part, target_part, gain, unjoined = _find_cluster(groups, unjoined)
        query_inner = query_part[1] & query_side.free & ~query_side.touched
        target_inner = target_part[1] & target_side.free & ~target_side.touched
        gain += class_bound(pair.query.bonds, pair.target.bonds, query_inner, target_inner)
        atoms = class_bound(pair.query.atoms, pair.target.atoms, query_part[0], target_part[0])
        clusters.atoms[count], clusters.bonds[count] = query_part[0], query_part[1]
        clusters.bounds[count] = score_of(search, gain, min(atoms, gain))
        bound += clusters.bounds[count]
        count += 1
        query_atoms, target_atoms = query_atoms | query_part[0], target_atoms | target_part[0]
        query_bonds, target_bonds = query_bonds | query_inner, target_bonds | target_inner
    query_side = restricted(query_side, query_atoms, query_bonds | query_front)
    target_side = restricted(target_side, target_atoms, target_bonds | target_front)
    return bound, query_side, target_side, count


@helper
def bound_after_skip(
    search: McsSearch,
    query_side: MappingSide,
    bond: int,
    ends: tuple[int, int],
    bound: int,
    can_be_a_leaf: bool,
) -> int:
    """A quick bound for the mapping of the last `compute_bound` if it skips a bond at its edge."""
    (near, far), pendants, clusters = ends, pendants_of(search, 0), clusters_of(search)
    k = 0
    while not contains(clusters.atoms[k], far):
        k += 1
    atoms, bonds = clusters.atoms[k], clusters.bonds[k] & query_side.free
    bonds ^= singleton(bonds, bond)
    if not contains(pendants.ring_neighbors[near], far):
        beyond = direction(bond, near, far)
        atoms, bonds = atoms & ~pendants.beyond[beyond], bonds & ~pendants.beyond[beyond + 1]
    # If no other bond leads into the cluster, nothing else can use this one's partners.
    if can_be_a_leaf and not bonds & query_side.touched:
        return 0
    return bound - max(clusters.bounds[k] - score_of(search, size_of(bonds), size_of(atoms)), 0)


@helper
def _prune_open_rings(graph: BitGraph, side: MappingSide, rings: Bits) -> tuple[bool, MappingSide]:
    """Drop ring bonds that can no longer lie on a cycle. The flag is false if one is matched."""
    lost = rings & ~two_core(graph, (side.matched | side.free) & rings)
    return not lost & side.matched, restricted(side, side.open, ~lost)


@helper
def _find_groups(
    search: McsSearch,
    pair: GraphPair,
    query_side: MappingSide,
    target_side: MappingSide,
    groups: BondGroups,
) -> tuple[Bits, int, Bits, Bits]:
    """List the query's groups that have a counterpart in the target.

    Returns the set of their indices, how many bonds they can match, their bonds in the query, and
    their bonds in the target.
    """
    query, ungrouped, count, gain = pair.query, query_side.free & query_side.touched, 0, 0
    listed = query_front = target_front = empty_like(ungrouped)
    while ungrouped:
        bond = lowest(ungrouped)
        atom, _ = oriented_ends(query, bond, query_side.mapped)
        group = ungrouped & query.incident[atom] & query.bonds.members[query.bonds.class_of[bond]]
        ungrouped ^= group
        target_group = compatible_bonds(pair, bond, atom) & target_side.free
        if target_group:
            partner = pair.partners[atom]
            _list_group(query, pendants_of(search, 0), atom, group, groups, 2 * count)
            _list_group(
                pair.target, pendants_of(search, 1), partner, target_group, groups, 2 * count + 1
            )
            query_front, target_front = query_front | group, target_front | target_group
            groups.gains[count] = min(size_of(group), size_of(target_group))
            listed |= singleton(listed, count)
            count, gain = count + 1, gain + groups.gains[count]
    return listed, gain, query_front, target_front


@helper
def _list_group(
    graph: BitGraph, pendants: Pendants, atom: int, group: Bits, groups: BondGroups, entry: int
) -> None:
    ends = atoms = bonds = empty_like(group)
    for bond in group:
        far = graph.end_xor[bond] ^ atom
        beyond = direction(bond, atom, far)
        ends |= singleton(ends, far)
        atoms, bonds = atoms | pendants.beyond[beyond], bonds | pendants.beyond[beyond + 1]
    groups.atoms[entry], groups.bonds[entry] = atoms, bonds
    groups.ring_ends[entry] = ends & pendants.ring_neighbors[atom]


@helper
def _flood_rings(
    pendants: Pendants, allowed: Bits, groups: BondGroups, listed: Bits, side: int
) -> None:
    """Extend each group along its rings, by the atoms that no earlier group has reached.

    Groups in one component then overlap, because the later one has a far end in the earlier one.
    `side` is 0 for the query, and 1 for the target.
    """
    for group in listed:
        k = 2 * group + side
        atoms, bonds, front = groups.atoms[k], groups.bonds[k], groups.ring_ends[k] & allowed
        allowed &= ~front
        while front:
            atom = lowest(front)
            reached = pendants.ring_neighbors[atom] & allowed
            front, allowed = without_lowest(front) | reached, allowed ^ reached
            atoms, bonds = (
                atoms | pendants.of_atom[2 * atom],
                bonds | pendants.of_atom[2 * atom + 1],
            )
        groups.atoms[k], groups.bonds[k] = atoms, bonds


@helper
def _find_cluster(groups: BondGroups, unjoined: Bits) -> Any:
    """Join the groups that overlap, beginning with the first.

    Returns `(atoms, bonds)` in the query and in the target, how many bonds the joined groups can
    match, and the groups that remain.
    """
    query_atoms, untested, gain = groups.atoms[2 * lowest(unjoined)], unjoined, 0
    target_atoms = query_bonds = target_bonds = empty_like(unjoined)
    while untested:
        k, untested = lowest(untested), without_lowest(untested)
        in_query, in_target = groups.atoms[2 * k], groups.atoms[2 * k + 1]
        if in_query & query_atoms | in_target & target_atoms:
            query_atoms, target_atoms = query_atoms | in_query, target_atoms | in_target
            query_bonds |= groups.bonds[2 * k]
            target_bonds |= groups.bonds[2 * k + 1]
            gain += groups.gains[k]
            untested = unjoined = unjoined ^ singleton(unjoined, k)
    return (query_atoms, query_bonds), (target_atoms, target_bonds), gain, unjoined
