"""The k nearest neighbors, in rounds of growing radius, so that a large cutoff costs little.

A row is finished in the first round whose radius exceeds the distance of its k-th neighbor and of
any ties, or reaches its cutoff. Each round is a separate search of the rows that are pending.
"""

import math
from typing import Any

import numpy as np

from ..core.search_cell import SHORTEST_SAFE, TOO_MANY_IMAGES
from ..inputs.request import Request
from . import faults
from .records import SKIPPED
from .search import CpuSearch

_MIN_GROWTH, _MAX_GROWTH = 1.5, 8.0
_TOLERATED_EXCESS = 1.6
_MAX_SHRINKING_STEPS = 40
_SIZE_SAMPLES = 63


def _desired_neighbors(request: Request) -> float:
    """With this mean number of neighbors, few rows of a liquid have fewer than k."""
    return request.nearest + 3 * math.sqrt(request.nearest) + 4


def _k_fits(request: Request) -> bool:
    # A row's candidates and images take as much memory as about ten rows of the result.
    return faults.fits(request, request.nearest * (request.rows + 10))


def bounds_the_result(request: Request) -> bool:
    """Whether the result is sure to fit in memory because each row has at most k pairs."""
    return request.tie_tolerance is None and _k_fits(request)


def survey_first_round(request: Request, search: CpuSearch) -> int:
    """Survey at a radius within which nearly every row has its k neighbors, and not many more.

    Returns the first system with a fault, or -1.
    """

    def survey(radius: float) -> int:
        return search.survey(request, radius, request.searched_systems, request.rows)

    cutoff, desired = max(request.cutoffs), _desired_neighbors(request)
    if not request.rows or not _k_fits(request):
        return survey(cutoff)
    least = min(cutoff, max(SHORTEST_SAFE, request.tie_tolerance or 0.0))
    radius = start = max(least, min(cutoff, _typical_size(request) or cutoff))
    tried = {}
    for _ in range(_MAX_SHRINKING_STEPS):
        faulty = survey(radius)
        factor = 1 / 64
        if faulty < 0 or not (search.systems()["fault"] == TOO_MANY_IMAGES).any():
            rows = max(search.job.searched_atoms * search.job.row_fraction, 1e-9)
            neighbors = tried[radius] = search.job.expected_pairs / rows
            if neighbors <= _TOLERATED_EXCESS * desired:
                return faulty
            factor = (desired / neighbors) ** (1 / 3)
        if radius == least:
            break
        radius = max(least, radius * factor)
    # Atoms at the same position are neighbors at any radius. Return to the radius at which
    # shrinking stopped helping.
    enough = _TOLERATED_EXCESS * min(tried.values(), default=0)
    return survey(max((r for r, neighbors in tried.items() if neighbors <= enough), default=start))


def _typical_size(request: Request) -> float:
    """A length that spans most atoms, ignoring outliers. Failing that, the cell's size, or 0."""
    positions, cells = request.batch.positions, request.batch.cells
    sample = positions[:: max(1, len(positions) // _SIZE_SAMPLES)].astype(float)
    middle = len(sample) // 2  # `np.median` would take as long as searching 1,000 atoms
    with np.errstate(all="ignore"):
        sample -= np.sort(sample, axis=0)[middle]
        size = 8 * float(np.sort(np.abs(sample).max(axis=1))[middle])
    if not size > 0 and cells is not None:
        size = 4 * float(np.abs(cells[np.isfinite(cells)]).max(initial=0))
    return size if size > 0 else 0.0


def scan_rounds(
    rounds: list[CpuSearch], atoms: np.ndarray | None, count_only: bool
) -> list[CpuSearch]:
    """Scan round after round until all rows are finished, appending to `rounds` as needed.

    Returns the rounds that were used. Each holds hits only for the rows that it finished. A later
    round can be scanned again for the atoms that it was added for, or for any subset of them.
    """
    request = rounds[0].request
    if not len(request.batch.positions):
        return rounds
    requested: Any = slice(len(request.batch.positions)) if atoms is None else atoms
    pending, used = requested, 0
    while True:
        search, used = rounds[used], used + 1
        radius, counts = search.cutoffs[0], search.hit_counts()
        kth_distances = search.buffer(search.job.rules, "kth_distances")
        kth_distances[pending] = np.inf
        if used > 1:
            counts[:, requested] = 0
        search.scan(atoms if used == 1 else pending, count_only)
        if radius >= max(request.cutoffs):
            return rounds[:used]
        is_pending = kth_distances[pending] >= radius
        if not is_pending.any():
            return rounds[:used]
        scanned = len(is_pending)
        pending = is_pending.nonzero()[0] if type(pending) is slice else pending[is_pending]
        atom_systems = np.arange(request.batch.num_systems).repeat(request.batch.sizes())
        pending = pending[search.systems()["method"][atom_systems[pending]] != SKIPPED]
        if request.pair_cutoffs:
            pending = pending[request.pair_cutoffs.limits[pending] > radius]
        if pending.size and request.exclusions and request.exclusions.shifts is None:
            pending = pending[_has_partners(request, atom_systems)[pending]]
        if not pending.size:
            return rounds[:used]
        found = float(counts[0, pending].mean())
        counts[:, pending] = 0
        if used == len(rounds):
            rounds.append(_next_round(search, atom_systems[pending], found))
            if used > 1 and len(pending) == scanned:  # it finished no row, so free its index
                used -= 1
                rounds.pop(used).release()


def _has_partners(request: Request, atom_systems: np.ndarray) -> np.ndarray:
    """Whether each atom has any that is not excluded. If not, no radius would finish its row."""
    assert request.exclusions is not None
    atoms, partners = np.divmod(np.unique(request.exclusions.keys), 2**32)
    in_system = atoms[atom_systems[atoms] == atom_systems[partners]]
    excluded = np.bincount(in_system, minlength=len(atom_systems))
    has_partners: np.ndarray = excluded < request.batch.sizes()[atom_systems]
    return has_partners


def _next_round(last: CpuSearch, row_systems: np.ndarray, found: float) -> CpuSearch:
    """A search at a larger radius, for rows that had `found` neighbors on average in `last`."""
    request, desired = last.request, _desired_neighbors(last.request)
    searched = np.zeros(request.batch.num_systems, bool)
    searched[row_systems] = True
    systems = last.systems()[searched]
    growth = min(max((desired / max(found, 1e-3)) ** (1 / 3), _MIN_GROWTH), _MAX_GROWTH)
    radius = min(growth * last.cutoffs[0], max(request.cutoffs))
    if not systems["periodic"].any() and systems["axes"]["extent"].max() < 0.5:
        radius = max(request.cutoffs)  # every atom is in reach already
    search = CpuSearch.acquire()
    # The pending rows have few neighbors, so a grid for the average atom would be far too fine.
    search.job.most_neighbors = max(found * growth**3, desired)
    search.check_systems(search.survey(request, radius, searched, len(row_systems)))
    faults.check_fits(request, search.job.image_total, search.job.image_total)
    search.build_index(True)
    return search
