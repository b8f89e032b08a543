"""Clusters are decided one after another, so that their searches add up and do not multiply.

What one cluster gains does not depend on the others. So once it has been decided in some way, and
the search has gone on to the rest, only a better way is worth trying. A *focus* is such a cluster,
which lies within an outer focus or none; its *record* is the best score at which it was left.
"""

from typing import Any

from .._runtime.bitsets import Bits, empty_like
from .._runtime.compiler import helper
from .mapping_bound import FIRST_NUMBER_ROW_AFTER_BOUND, FIRST_SET_ROW_AFTER_BOUND, clusters_of
from .rules import COMPLETE_RINGS, MATCH_CHIRALITY
from .search import Search, rows_of

FIRST_SET_ROW_AFTER_FOCI = FIRST_SET_ROW_AFTER_BOUND + 1
FIRST_NUMBER_ROW_AFTER_FOCI = FIRST_NUMBER_ROW_AFTER_BOUND + 2
NO_FOCUS = -1


@helper
def _foci(search: Search) -> tuple[Any, Any, Any]:
    """Of each focus on the way to this mapping: our atoms, its record and its outer focus."""
    return (
        rows_of(search, search.sets, FIRST_SET_ROW_AFTER_BOUND, 1),
        rows_of(search, search.numbers, FIRST_NUMBER_ROW_AFTER_BOUND, 1),
        rows_of(search, search.numbers, FIRST_NUMBER_ROW_AFTER_BOUND + 1, 1),
    )


@helper
def innermost_open(search: Search, cluster_count: int, score: int, focus: int) -> tuple[bool, int]:
    """Whether each focus can still beat its record, and the innermost that is not yet decided."""
    (atoms, records, outer), clusters, each = _foci(search), clusters_of(search), focus
    while each != NO_FOCUS:
        bound = score
        for k in range(cluster_count):
            if clusters.atoms[k] & atoms[each]:
                bound += clusters.bounds[k]
        if bound <= records[each]:
            return False, focus
        if bound == score:
            records[each], focus = score, outer[each]
        each = outer[each]
    return True, focus


@helper
def choose_cluster(
    search: Search, cluster_count: int, front: Bits, focus: int, foci: int
) -> tuple[Bits, int, int]:
    """The smallest in the focus, as it is soon decided and then tightens the others' bound.

    Returns its bonds of the `front`, the focus that it fills, and the number of foci.
    """
    (atoms, records, outer), clusters = _foci(search), clusters_of(search)
    within, chosen, rivals = atoms[focus] if focus != NO_FOCUS else ~empty_like(front), 0, 0
    for k in range(cluster_count):
        if clusters.atoms[k] & within and clusters.bonds[k] & front:
            if not rivals or clusters.bounds[k] < clusters.bounds[chosen]:
                chosen = k
            rivals += 1
    # A cycle or a stereocentre can span several clusters.
    if rivals > 1 and not search.flags & (COMPLETE_RINGS | MATCH_CHIRALITY):
        atoms[foci], records[foci], outer[foci] = clusters.atoms[chosen], 0, focus
        focus, foci = foci, foci + 1
    return front & clusters.bonds[chosen], focus, foci
