"""What the public functions ask of the CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..layout import EXACT_LIST, Layout
from ..planning import Plan, make_plan
from ..request import Request
from . import faults, nearest
from .assemble import assemble, count_rows
from .sampling import sampled_pairs
from .search import Search


def neighbors(request: Request, layouts: list[Layout]) -> Any:
    search = _surveyed(request)
    if search.job.expected_pairs > faults.SURELY_FITS and not request.nearest:
        faults.refuse_if_too_large(request, search.systems(), search.job.expected_pairs)
    atoms = None if request.targets is None else request.searched_atoms
    try:
        search.build_index(atoms is not None)
        searches = _scan([search], atoms, False)
        result = assemble(request, layouts, searches)
    except MemoryError:
        raise faults.too_many_pairs(request, search.job.expected_pairs) from None
    for search in searches:
        search.release()
    return result


def plan(request: Request) -> Plan:
    search = _surveyed(request, explains=True)
    systems, pairs = search.systems(), search.job.expected_pairs
    if request.nearest:
        pairs = min(pairs, request.nearest * request.rows)
    elif request.rule and pairs:
        pairs = sampled_pairs(request, systems, pairs)[0]
    chosen = make_plan(request.methods, systems["method"], systems["costs"], pairs)
    search.release()
    return chosen


def chunks(request: Request, max_pairs: int) -> Iterator[Any]:
    # The caller may move the atoms between two chunks.
    request.batch = request.batch._replace(positions=request.batch.positions.copy())
    search = _surveyed(request)
    search.build_index(True)
    return _chunks(request, [search], max_pairs)


def _chunks(request: Request, searches: list[Search], max_pairs: int) -> Iterator[Any]:
    counted = _scan(searches, None if request.targets is None else request.row_atoms, True)
    _, ptr, _ = count_rows(request, counted, 0)
    begin = 0
    while begin < request.rows:
        end = max(begin + 1, int(np.searchsorted(ptr, ptr[begin] + max_pairs, "right")) - 1)
        part = request.part(begin, end)
        yield assemble(
            part, [EXACT_LIST] * len(request.cutoffs), _scan(searches, part.row_atoms, False)
        )
        begin = end


def _surveyed(request: Request, explains: bool = False) -> Search:
    search = Search.acquire()
    search.job.explains = explains
    radius = nearest.first_radius(request, search) if request.nearest else max(request.cutoffs)
    search.check_systems(search.survey(request, radius, request.searched_systems, request.rows))
    return search


def _scan(searches: list[Search], atoms: np.ndarray | None, count_only: bool) -> list[Search]:
    if searches[0].request.nearest:
        return nearest.scan_rounds(searches, atoms, count_only)
    searches[0].scan(atoms, count_only)
    return searches
