"""The k nearest neighbors, in rounds of growing radius, so that a generous cutoff costs little.

A row is settled in the first round whose radius lies beyond its k-th neighbor and that one's
ties, or beyond its cutoff. Each round is a search of its own, of the rows that are still open.
"""

import math

import numpy as np

from ..frame import SHORTEST_SAFE, TOO_MANY_IMAGES
from ..request import Request
from . import faults
from .search import Search
from .state import SKIPPED

_LEAST_GROWTH, _MOST_GROWTH = 1.5, 8.0
_TOLERATED_EXCESS = 1.6
_MOST_SHRINKING_STEPS = 40
_SIZE_SAMPLES = 63


def _wanted(request: Request) -> float:
    """So many neighbors on average leave few rows of a liquid with less than k."""
    return request.nearest + 3 * math.sqrt(request.nearest) + 4


def _k_fits(request: Request) -> bool:
    # A row's candidates and images take as much memory as about ten rows of the result.
    return faults.fits(request, request.nearest * (request.rows + 10))


def bounds_the_result(request: Request) -> bool:
    """Whether k alone makes sure that the result fits in memory."""
    return request.tie_tolerance is None and _k_fits(request)


def first_radius(request: Request, search: Search) -> float:
    """A radius within which nearly every row has its k neighbors, and not many more."""
    cutoff, wanted = max(request.cutoffs), _wanted(request)
    if not request.rows or not _k_fits(request):
        return cutoff
    least = min(cutoff, max(SHORTEST_SAFE, request.tie_tolerance or 0.0))
    radius = start = max(least, min(cutoff, _typical_size(request) or cutoff))
    tried = {}
    for _ in range(_MOST_SHRINKING_STEPS):
        faulty = search.survey(request, radius, request.searched_systems, request.rows)
        factor = 1 / 64
        if faulty < 0 or not (search.systems()["fault"] == TOO_MANY_IMAGES).any():
            rows = max(search.job.searched_atoms * search.job.row_share, 1e-9)
            neighbors = tried[radius] = search.job.expected_pairs / rows
            if neighbors <= _TOLERATED_EXCESS * wanted:
                return radius
            factor = (wanted / neighbors) ** (1 / 3)
        if radius == least:
            break
        radius = max(least, radius * factor)
    # Atoms on top of each other stay neighbors at any radius: go back to where it still helped.
    enough = _TOLERATED_EXCESS * min(tried.values(), default=0)
    return max((r for r, neighbors in tried.items() if neighbors <= enough), default=start)


def _typical_size(request: Request) -> float:
    """A length that spans most atoms, whatever a few strays do; else the cell's; else 0."""
    positions, cells = request.batch.positions, request.batch.cells
    sample = positions[:: max(1, len(positions) // _SIZE_SAMPLES)].astype(float)
    with np.errstate(all="ignore"):
        size = 8 * float(np.median(np.abs(sample - np.median(sample, axis=0)).max(axis=1)))
    if not size > 0 and cells is not None:
        size = 4 * float(np.abs(cells[np.isfinite(cells)]).max(initial=0))
    return size if size > 0 else 0.0


def scan_rounds(rounds: list[Search], atoms: np.ndarray | None, count_only: bool) -> list[Search]:
    """Scan with the first round and as many more as it takes, adding those that are missing.

    Returns the rounds that were used. Each is left with hits for the rows that it settled only.
    Later rounds serve the atoms that they were added for, and any subset of those.
    """
    request = rounds[0].request
    if not len(request.batch.positions):
        return rounds
    atom_systems = np.arange(request.batch.num_systems).repeat(request.batch.sizes())
    open_atoms = wanted = np.arange(len(atom_systems)) if atoms is None else atoms
    used = 0
    while True:
        search, used = rounds[used], used + 1
        radius, counts = search.cutoffs[0], search.hit_counts()
        reach = search.buffer(search.job.rules, "reach")
        reach[open_atoms] = np.inf
        if used > 1:
            counts[:, wanted] = 0
        search.scan(atoms if used == 1 else open_atoms, count_only)
        if radius >= max(request.cutoffs):
            return rounds[:used]
        scanned, open_atoms = len(open_atoms), open_atoms[reach[open_atoms] >= radius]
        open_atoms = open_atoms[search.systems()["method"][atom_systems[open_atoms]] != SKIPPED]
        if request.rule:
            open_atoms = open_atoms[request.rule.limits[open_atoms] > radius]
        if not open_atoms.size:
            return rounds[:used]
        found = float(counts[0, open_atoms].mean())
        counts[:, open_atoms] = 0
        if used == len(rounds):
            rounds.append(_next_round(search, atom_systems[open_atoms], found))
            if used > 1 and len(open_atoms) == scanned:  # it settled nothing, so free its index
                used -= 1
                rounds.pop(used).release()


def _next_round(last: Search, row_systems: np.ndarray, found: float) -> Search:
    """For rows that had `found` neighbors on average in the last round."""
    request, wanted = last.request, _wanted(last.request)
    searched = np.zeros(request.batch.num_systems, bool)
    searched[row_systems] = True
    systems = last.systems()[searched]
    growth = min(max((wanted / max(found, 1e-3)) ** (1 / 3), _LEAST_GROWTH), _MOST_GROWTH)
    radius = min(growth * last.cutoffs[0], max(request.cutoffs))
    if not systems["periodic"].any() and systems["axes"]["extent"].max() < 0.5:
        radius = max(request.cutoffs)  # every atom is in reach already
    search = Search.acquire()
    # The open rows are the lonely ones: a grid for the average atom would be far too fine.
    search.job.most_neighbors = max(found * growth**3, wanted)
    search.check_systems(search.survey(request, radius, searched, len(row_systems)))
    faults.check_fits(request, search.job.image_total, search.job.image_total)
    search.build_index(True)
    return search
