"""The k nearest neighbors, in rounds of growing radius, so that a large cutoff costs little.

A row is finished in the first round whose radius exceeds the distance of its k-th neighbor and of
any ties, or reaches its cutoff. Each round is a separate search of the rows that are pending.

While the radius grows slowly, a row tests all atoms within it. Where that would cost too much, as
for a halo around a dense core, the radius leaps, and each row walks a tree to its own neighbors.
"""

import math
from typing import Any

import numpy as np

from ..core.methods import AUTO
from ..core.search_cell import SHORTEST_SAFE, TOO_MANY_IMAGES
from ..inputs.request import Request
from . import faults
from .density import SAMPLE_FROM_ATOMS
from .records import NEAREST_WALK, SKIPPED
from .search import CpuSearch

_MIN_GROWTH, _MAX_GROWTH = 1.5, 8.0
_TOLERATED_EXCESS = 1.6
_MAX_SHRINKING_STEPS = 40
_SIZE_SAMPLES = 63
_TOLERATED_WORK = 8.0  # of a later round, over that of the first
_FEW_PARTNERS = 1 / 16  # of the nearby atoms, if the rules allow no more the first round leaps
_LEAP = 2.0**30  # leaves the rounding of a length far below the radius of the round before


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
    """Returns the first system with a fault, or -1."""
    faulty = _survey_near(request, search)
    if faulty >= 0 or not request.rows or search.listed_fraction > _FEW_PARTNERS:
        return faulty
    # The rules leave few of the atoms within that radius, so it would finish hardly any row.
    systems = search.systems()
    searched = systems["method"] != SKIPPED
    if not (searched.any() and _k_fits(request)):
        return faulty
    search.job.most_neighbors = _desired_neighbors(request)
    return _survey_wider(request, search, systems, 1.0, searched, searched, request.rows)


def _survey_near(request: Request, search: CpuSearch) -> int:
    """Survey at a radius within which nearly every row has k atoms, and not many more."""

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
        counts = search.hit_counts()
        kth_distances = search.buffer(search.job.rules, "kth_distances")
        kth_distances[pending] = np.inf
        if used > 1:
            counts[:, requested] = 0
        search.scan(atoms if used == 1 else pending, count_only)
        if search.least_radius >= max(request.cutoffs):
            return rounds[:used]
        is_pending = kth_distances[pending] >= search.least_radius
        scanned = len(is_pending)
        pending = is_pending.nonzero()[0] if type(pending) is slice else pending[is_pending]
        if pending.size:
            pending = pending[_may_find_more(search, pending, kth_distances[pending])]
        if not pending.size:
            return rounds[:used]
        found = float(counts[0, pending].mean())
        counts[:, pending] = 0
        if used == len(rounds):
            rounds.append(_next_round(rounds[0].least_radius, search, pending, found))
            if used > 1 and len(pending) == scanned:  # it finished no row, so free its index
                used -= 1
                rounds.pop(used).release()


def _may_find_more(search: CpuSearch, atoms: np.ndarray, kth_distances: np.ndarray) -> Any:
    """Whether a larger radius could change each of these rows."""
    request, systems = search.request, search.systems()
    own = request.batch.systems_of(atoms)
    radii, begins, ends = (systems[name][own] for name in ("cutoff", "begin", "queries_begin"))
    limits = request.pair_cutoffs.limits[atoms] if request.pair_cutoffs else max(request.cutoffs)
    may_find = (systems["method"][own] != SKIPPED) & (kth_distances >= radii) & (limits > radii)
    # A cube with half the radius as its side lies within reach of all its points.
    with np.errstate(all="ignore"):  # the records of skipped systems may hold anything
        is_wide = systems["axes"]["extent"][own].max(axis=1) >= 0.5 * radii / systems["unit"][own]
    may_find &= is_wide | (systems["periodic"][own] > 0)
    partners, is_alone = ends - begins, search.hit_counts()[0, atoms] == 0
    if request.exclusions and is_alone.any():  # any other row is known to have a partner
        partners[is_alone] -= request.exclusions.count_excluded(request.batch, atoms[is_alone])
    return may_find & (partners > 0)


def _next_round(first_radius: float, last: CpuSearch, atoms: np.ndarray, found: float) -> CpuSearch:
    """A search at larger radii, for rows that had `found` neighbors on average in `last`."""
    request, desired, systems = last.request, _desired_neighbors(last.request), last.systems()
    rows = np.bincount(request.batch.systems_of(atoms), minlength=len(systems))
    growth = min(max((desired / max(found, 1e-3)) ** (1 / 3), _MIN_GROWTH), _MAX_GROWTH)
    with np.errstate(all="ignore"):
        work = rows * (growth * systems["cutoff"] / first_radius) ** 3
    is_costly = work > _TOLERATED_WORK * (systems["end"] - systems["begin"])
    search = CpuSearch.acquire()
    # The pending rows have few neighbors, so a grid for the average atom would be far too fine.
    search.job.most_neighbors = max(found * growth**3, desired)
    faulty = _survey_wider(request, search, systems, growth, rows > 0, is_costly, len(atoms))
    search.check_systems(faulty)
    faults.check_fits(request, search.job.image_total, search.job.image_total)
    search.build_index(True)
    return search


def _survey_wider(
    request: Request,
    search: CpuSearch,
    earlier: np.ndarray,
    growth: float,
    searched: np.ndarray,
    may_leap: np.ndarray,
    rows: int,
) -> int:
    """Survey at radii that grow or leap from those of an earlier survey's records."""
    leaps = searched & may_leap & (earlier["end"] - earlier["begin"] >= SAMPLE_FROM_ATOMS)
    methods = np.where(leaps, NEAREST_WALK, AUTO if request.methods is None else request.methods)
    by_system = request.pair_cutoffs and request.pair_cutoffs.by_system
    with np.errstate(over="ignore", divide="ignore"):
        radii = growth * earlier["cutoff"]
        if leaps.any():
            radii[leaps] = np.maximum(radii[leaps], _radii_of_leap(earlier[leaps]))
    radii = np.minimum(radii, max(request.cutoffs) if by_system is None else by_system)
    faulty = search.survey(request, float(radii[searched].max()), searched, rows, radii, methods)
    search.least_radius = float(radii[searched].min())
    return faulty


def _radii_of_leap(systems: np.ndarray) -> Any:
    """As far as the rounding allows, but short of a second layer of periodic images."""
    is_periodic = np.arange(3) < systems["periodic"][:, None]
    heights = systems["unit"] / (systems["axes"]["per_unit"] * is_periodic).max(axis=1)
    return np.minimum(_LEAP * systems["cutoff"], 0.99 * heights)
