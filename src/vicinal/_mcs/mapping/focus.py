"""Decide the clusters one after another, so that their costs add up instead of multiplying.

What one cluster gains does not depend on the others. Once the search has decided a cluster in some
way and gone on to the rest, only a better way to decide that cluster is worth following. The
cluster that is being decided is the *focus*, and its *record* is the best score with which the
search has left it. A focus splits into smaller clusters as it is mapped, so each focus lies within
a parent focus, or within none.
"""

from typing import Any

from ..._runtime.numba.bitsets import Bits, empty_like
from ..._runtime.numba.compiler import helper
from ..core.search import McsSearch, load_wide, number_rows, set_rows, store_wide
from ..rules import CLOSEST_POSE, COMPLETE_RINGS, MATCH_CHIRALITY, PROPOSES, RING_FUSION
from .bound import clusters_of
from .layout import FOCUS_ATOMS, FOCUS_COSTS, FOCUS_PARENTS, FOCUS_RECORDS

NO_FOCUS = -1


@helper
def _foci(search: McsSearch) -> tuple[Any, Any, Any]:
    """For each focus on the way to this mapping: its query atoms, its record and its parent."""
    return (
        set_rows(search, FOCUS_ATOMS),
        number_rows(search, FOCUS_RECORDS),
        number_rows(search, FOCUS_PARENTS),
    )


@helper
def check_foci(
    search: McsSearch, cluster_count: int, score: int, cost: int, focus: int
) -> tuple[bool, int]:
    """Test each focus against its record, and leave those that are fully decided.

    Returns whether all can still beat their records, and the innermost focus that is undecided.
    """
    (atoms, records, parents), clusters, each = _foci(search), clusters_of(search), focus
    while each != NO_FOCUS:
        bound = score
        for k in range(cluster_count):
            if clusters.atoms[k] & atoms[each]:
                bound += clusters.bounds[k]
        if bound < records[each] or (bound == records[each] and not _wins_tie(search, each, cost)):
            return False, focus
        if bound == score:
            if search.flags & CLOSEST_POSE:
                store_wide(number_rows(search, FOCUS_COSTS), each, cost)
            records[each], focus = score, parents[each]
        each = parents[each]
    return True, focus


@helper
def _wins_tie(search: McsSearch, focus: int, cost: int) -> bool:
    if search.flags & CLOSEST_POSE:
        return cost < load_wide(number_rows(search, FOCUS_COSTS), focus)
    return search.flags & PROPOSES != 0


@helper
def choose_cluster(
    search: McsSearch, cluster_count: int, front: Bits, focus: int, focus_count: int
) -> tuple[Bits, int, int]:
    """Choose the cluster of the focus that has the smallest bound, and make it the focus.

    That cluster is soon decided, which then tightens the bound for the others. Returns its bonds in
    `front`, the focus, and the number of foci.
    """
    (atoms, records, parents), clusters = _foci(search), clusters_of(search)
    within, chosen, candidates = atoms[focus] if focus != NO_FOCUS else ~empty_like(front), 0, 0
    for k in range(cluster_count):
        if clusters.atoms[k] & within and clusters.bonds[k] & front:
            if not candidates or clusters.bounds[k] < clusters.bounds[chosen]:
                chosen = k
            candidates += 1
    # A cycle or a stereocentre can span several clusters, which are then not independent.
    if candidates > 1 and not search.flags & (COMPLETE_RINGS | MATCH_CHIRALITY | RING_FUSION):
        atoms[focus_count] = clusters.atoms[chosen]
        records[focus_count] = 0
        parents[focus_count] = focus
        focus, focus_count = focus_count, focus_count + 1
    return front & clusters.bonds[chosen], focus, focus_count
