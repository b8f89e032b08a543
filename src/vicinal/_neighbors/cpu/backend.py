"""What the public functions ask of the CPU."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..layout import EXACT_LIST, Layout, chunk_end
from ..planning import Plan, make_plan
from ..request import Request
from . import faults, nearest, potential, small, verlet
from .assemble import assemble, count_rows
from .sampling import sampled_pairs
from .search import Search

_BLOCK_GROWTH = 4
refresh = verlet.refresh


def neighbors(request: Request, layouts: list[Layout]) -> Any:
    if not layouts[0].matrix and layouts[0].segment_ptr is None and request.is_plain():
        pairs = small.neighbor_list(request, layouts[0])
        if pairs is not None:
            return pairs
    search = _among_candidates(request)
    fresh, search = search is None, search or _surveyed(request)
    if (
        fresh
        and search.job.expected_pairs > faults.SURELY_FITS
        and not (request.nearest and nearest.bounds_the_result(request))
    ):
        faults.refuse_if_too_large(request, search.systems(), search.job.expected_pairs)
    atoms = None if request.targets is None else request.searched_atoms
    try:
        if fresh:
            search.build_index(atoms is not None)
        searches = _scan([search], atoms, False)
        result = assemble(request, layouts, searches)
    except MemoryError:
        raise faults.out_of_memory(request, search.job.expected_pairs) from None
    for search in searches:
        search.release()
    return result


def sums(request: Request, options: dict[str, Any]) -> dict[str, np.ndarray]:
    search = _among_candidates(request)
    if search is None:
        search = _surveyed(request)
        faults.refuse_if_endless(request, search.job.expected_pairs)
        search.build_index(False)
    return potential.sums(request, search, options.get("differentiated", 0))


def compile_sums(request: Request) -> None:
    potential.kernel_of(request, False)


def _among_candidates(request: Request) -> Search | None:
    kept = request.candidates
    return None if kept is None else verlet.among_candidates(request, kept)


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
    # The caller may change its arrays between two chunks.
    batch = request.batch
    batch.positions, batch.cells, batch.pbc = (
        batch.positions.copy(),
        copy.copy(batch.cells),
        batch.pbc.copy(),
    )
    request.params = copy.copy(request.params)
    search = _surveyed(request)
    search.build_index(True)
    return _chunks(request, search, max_pairs)


def _chunks(request: Request, search: Search, max_pairs: int) -> Iterator[Any]:
    # Counting many rows at once is faster per row, but the first chunk should not wait for all.
    first, layouts = 0, [EXACT_LIST] * len(request.cutoffs)
    rows = 1 + int(2 * request.rows * min(max_pairs / max(search.job.expected_pairs, 1), 1))
    while first < request.rows:
        searches, block = [search], request.part(first, min(first + rows, request.rows))
        _, ptr, _ = count_rows(block, _scan(searches, block.row_atoms, True), 0)
        begin = 0
        while begin < block.rows:
            end = chunk_end(ptr, begin, max_pairs)
            part = block.part(begin, end)
            yield assemble(part, layouts, _scan(searches, part.row_atoms, False))
            begin = end
        first, rows = first + rows, _BLOCK_GROWTH * rows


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
