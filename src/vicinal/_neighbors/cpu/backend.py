"""The CPU's entry points, which the operations call."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.verlet_state import RebuildRule, VerletState
from ..inputs.histogram import Binning
from ..inputs.layout import EXACT_LIST, Layout, chunk_end
from ..inputs.messages import explains_memory_errors
from ..inputs.request import Request
from ..results.plan import Plan, make_plan
from . import faults, nearest, pieces, small
from .assemble import assemble, count_rows, usable_systems
from .histogram import LengthCounter
from .potential import evaluate, pair_values, tiles
from .sampling import sampled_pairs
from .search import CpuSearch
from .verlet import update

_BLOCK_GROWTH = 4


@explains_memory_errors
def neighbors(request: Request, layouts: list[Layout]) -> Any:
    unusable = None if request.verlet_state is None else update.take_unusable_systems(request)
    may_be_small = not layouts[0].matrix and layouts[0].segment_ptr is None and unusable is None
    if may_be_small and request.is_plain():
        pairs = small.neighbor_list(request, layouts[0])
        if pairs is None and layouts[0] is EXACT_LIST:
            pairs = pieces.neighbor_list(request)
        if pairs is not None:
            return pairs
    search = _surveyed(request)
    search.skip_systems(unusable)
    if search.job.expected_pairs > faults.SURELY_FITS and not (
        request.nearest and nearest.bounds_the_result(request)
    ):
        faults.refuse_if_too_large(request, search.systems(), search.job.expected_pairs)
    atoms = _searched_subset(request)
    search.build_index(atoms is not None)
    searches = _scan([search], atoms, False)
    result = assemble(request, layouts, searches)
    for search in searches:
        search.release()
    return result


@explains_memory_errors
def update_verlet(request: Request, rule: RebuildRule) -> VerletState:
    return update.update_state(request, rule)


@explains_memory_errors
def sum_potential(request: Request, differentiated: int) -> dict[str, np.ndarray]:
    search = update.search_of_tiles(request)
    if search is not None:
        return evaluate.sums(request, search, tiles.scan_stored, differentiated)
    unusable, search = update.take_unusable_systems(request), _surveyed(request)
    search.skip_systems(unusable)
    faults.refuse_if_too_slow(request, search.job.expected_pairs)
    search.build_index(False)
    evaluate.number_by_sorted_index(search)
    return evaluate.sums(request, search, tiles.scan_new, differentiated)


@explains_memory_errors
def count_neighbors(request: Request) -> list[np.ndarray]:
    """For each cutoff, the pairs of each row, or -1 if its system has a fault."""
    searches = _scan([_indexed_for_counting(request)], _searched_subset(request), True)
    descending = sorted(request.cutoffs, reverse=True)
    counts = [count_rows(request, searches, descending.index(each))[0] for each in request.cutoffs]
    usable = _released(searches)
    if not usable.all():
        for each in counts:
            each[request.by_row(~usable)] = -1
    return counts


@explains_memory_errors
def count_lengths(request: Request, binning: Binning) -> dict[str, np.ndarray]:
    counter, atoms = LengthCounter(request, binning), _searched_subset(request)
    is_mirrored = atoms is None and not (request.half or request.nearest or request.self_pairs)
    if is_mirrored:
        request = copy.copy(request)
        request.half = True
    searches = [_indexed_for_counting(request)]
    if request.nearest:
        searches = _scan(searches, atoms, False)
        for search in searches:
            counter.count_stored(search, np.arange(request.rows) if atoms is None else atoms)
    else:
        counter.count_during_scan(searches[0], atoms)
    return counter.arrays(is_mirrored, bool(_released(searches).all()))


def _indexed_for_counting(request: Request) -> CpuSearch:
    search = _surveyed(request)
    if not (request.nearest and nearest.bounds_the_result(request)):
        faults.refuse_if_too_slow(request, search.job.expected_pairs)
    search.build_index(request.targets is not None)
    return search


def _searched_subset(request: Request) -> np.ndarray | None:
    """The atoms to scan, or `None` for all atoms of the searched systems."""
    return None if request.targets is None else request.searched_atoms


def _released(searches: list[CpuSearch]) -> np.ndarray:
    """Release them, and return which systems had no fault."""
    usable = usable_systems(searches)
    for search in searches:
        search.release()
    return usable


def compile_potential(request: Request) -> None:
    evaluate.kernel_of(request)


@explains_memory_errors
def plan(request: Request) -> Plan:
    search = _surveyed(request, wants_all_costs=True)
    systems, pairs = search.systems(), search.job.expected_pairs
    if request.nearest:
        pairs = min(pairs, request.nearest * request.rows)
    elif request.pair_cutoffs and pairs:
        pairs = sampled_pairs(request, systems, pairs)[0]
    chosen = make_plan(request.methods, systems["method"], systems["costs"], pairs)
    search.release()
    return chosen


@explains_memory_errors
def chunks(request: Request, max_pairs: int) -> Iterator[Any]:
    """The list in parts of about `max_pairs` pairs. The index is built once for all of them."""
    # The caller may change its arrays between two chunks.
    batch = request.batch
    batch.positions, batch.cells, batch.pbc = (
        batch.positions.copy(),
        copy.copy(batch.cells),
        batch.pbc.copy(),
    )
    if request.params is not None:
        request.params = request.params.copy()
        pair_values.storing_kernel(request.pair_fn, request.params.shape[1])  # fixes its globals
    search = _surveyed(request)
    search.build_index(True)
    found, next_chunk = _chunks(request, search, max_pairs), explains_memory_errors(next)
    return (chunk for chunk in iter(lambda: next_chunk(found, None), None))


def _chunks(request: Request, search: CpuSearch, max_pairs: int) -> Iterator[Any]:
    # Rows are counted in blocks that grow. Large blocks are faster per row, but the first chunk
    # should not have to wait until all rows are counted.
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


def _surveyed(request: Request, wants_all_costs: bool = False) -> CpuSearch:
    search = CpuSearch.acquire()
    search.job.wants_all_costs = wants_all_costs
    if request.nearest:
        faulty = nearest.survey_first_round(request, search)
    else:
        radius = max(request.cutoffs)
        faulty = search.survey(request, radius, request.searched_systems, request.rows)
    search.check_systems(faulty)
    return search


def _scan(searches: list[CpuSearch], atoms: np.ndarray | None, count_only: bool) -> list[CpuSearch]:
    if searches[0].request.nearest:
        return nearest.scan_rounds(searches, atoms, count_only)
    searches[0].scan(atoms, count_only)
    return searches
