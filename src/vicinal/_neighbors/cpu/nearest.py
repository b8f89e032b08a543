"""The k nearest neighbors, in rounds of growing radius, so that a generous cutoff costs little.

A row is settled in the first round whose radius lies beyond its k-th neighbor and that one's
ties. Each round is a search of its own, of the rows that are still open.
"""

import math

import numpy as np

from ..request import Request
from .search import Search
from .state import SKIPPED, TOO_MANY_IMAGES

_FIRST_GROWTH, _GROWTH = 1.5, 2.0
_TOLERATED_EXCESS = 1.6
_MOST_SHRINKING_STEPS = 24


def first_radius(request: Request, search: Search) -> float:
    """A radius within which nearly every row has its k neighbors, and not many more."""
    batch, k = request.batch, request.nearest
    wanted = k + 3 * math.sqrt(k) + 4
    radius = max(request.cutoffs)
    if request.rows:
        lengths = np.abs(
            np.append([] if batch.cells is None else batch.cells, batch.positions.max())
        )
        size = 4 * max(
            float(lengths[np.isfinite(lengths)].max(initial=0)), -float(batch.positions.min())
        )
        radius = min(radius, size or radius)

    tried = {}
    for _ in range(_MOST_SHRINKING_STEPS):
        faulty = search.survey(request, radius, request.searched_systems, request.rows)
        if faulty >= 0 and (search.systems()["fault"] == TOO_MANY_IMAGES).any():
            radius /= 64
            continue
        job = search.job
        neighbors = tried[radius] = job.expected_pairs / max(
            job.searched_atoms * job.row_share, 1e-9
        )
        if neighbors <= _TOLERATED_EXCESS * wanted:
            return radius
        radius *= (wanted / neighbors) ** (1 / 3)
    # Atoms on top of each other stay neighbors at any radius: go back to where it still helped.
    enough = _TOLERATED_EXCESS * min(tried.values(), default=0)
    return max((r for r, neighbors in tried.items() if neighbors <= enough), default=radius)


def scan_rounds(rounds: list[Search], atoms: np.ndarray | None, count_only: bool) -> list[Search]:
    """Scan with the first round and as many more as it takes, adding those that are missing.

    Returns the rounds that were used. Each is left with hits for the rows that it settled only.
    """
    request = rounds[0].request
    if not len(request.batch.positions):
        return rounds
    cutoff = max(request.cutoffs)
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
        if radius >= cutoff:
            return rounds[:used]
        open_atoms = open_atoms[reach[open_atoms] >= radius]
        open_atoms = open_atoms[search.systems()["method"][atom_systems[open_atoms]] != SKIPPED]
        if not open_atoms.size:
            return rounds[:used]
        counts[:, open_atoms] = 0
        if used == len(rounds):
            searched = np.zeros(request.batch.num_systems, bool)
            searched[atom_systems[open_atoms]] = True
            rounds.append(
                _next_round(
                    search, searched, len(open_atoms), _FIRST_GROWTH if used == 1 else _GROWTH
                )
            )


def _next_round(last: Search, searched: np.ndarray, rows: int, growth: float) -> Search:
    request, systems = last.request, last.systems()[searched]
    radius = min(growth * last.cutoffs[0], max(request.cutoffs))
    if not systems["periodic"].any() and systems["axes"]["extent"].max() < 0.5:
        radius = max(request.cutoffs)  # every atom is in reach already
    search = Search.acquire()
    search.check_systems(search.survey(request, radius, searched, rows))
    search.build_index(True)
    return search
