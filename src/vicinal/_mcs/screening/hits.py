"""Keep the pairs above a similarity, or the most similar of each molecule.

The pairs are taken in blocks, so the memory follows the hits. A pair is searched only if its bound
allows a hit, and the search gets the size that it must reach as its floor. For the most similar,
that size rises from round to round. A pair that times out is kept unless its bound rules it out.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..._runtime import memory
from ..tasks import BYTES_PER_PAIR, OPTIMAL, Answers, McsProblem, joined_answers, similarities
from .bounds import SimilarityBounds

PAIRS_PER_BLOCK = 2**20
_SEARCHES_AT_ONCE = 2**16  # Candidates wait until there are this many, to keep a device busy.
_FIRST_ROUND = 16  # Each molecule first gets at least this many searches.

Report = Callable[[int], object]


class Selection(NamedTuple):
    min_similarity: float
    top_k: int | None


class _Hits(NamedTuple):
    tasks: np.ndarray
    bounds: np.ndarray
    answers: Answers

    def take(self, rows: np.ndarray) -> "_Hits":
        return _Hits(self.tasks[rows], self.bounds[rows], self.answers.take(rows))


def _joined(parts: list[_Hits]) -> _Hits:
    tasks, bounds, answers = zip(*parts, strict=True)
    return _Hits(np.concatenate(tasks), np.concatenate(bounds), joined_answers(answers))


class Screen:
    def __init__(
        self,
        problem: McsProblem,
        solver: Callable[..., Answers],
        timeout: float | None,
        selection: Selection,
        report: Report | None,
    ) -> None:
        self._problem, self._solver, self._timeout = problem, solver, timeout
        self._least, self._count = selection
        self._bounds, self._sizes = SimilarityBounds(problem.molecules), problem.molecules.sizes()
        self._report, self._pairs_done = report, 0
        self._is_complete = np.zeros(len(self._sizes), bool)  # Most molecules are never searched.

    def select(self, blocks: Iterable[np.ndarray]) -> tuple[np.ndarray, Answers]:
        """For `top_k`, all tasks with the same first molecule must be together in one block."""
        choose = self._above_threshold if self._count is None else self._most_similar
        parts = [self._solve(np.empty((0, 2), np.int32), np.empty(0), 0.0, 0)]
        total = map_bytes = 0
        for tasks, bounds, pairs in self._candidates(blocks):
            parts.append(choose(tasks, bounds, pairs))
            total += len(parts[-1].tasks)
            map_bytes += parts[-1].answers.maps.nbytes
            memory.require(
                2 * BYTES_PER_PAIR * total + map_bytes, f"a table of over {total:,} pairs"
            )
        hits = _joined(parts)
        return hits.tasks, hits.answers

    def _candidates(
        self, blocks: Iterable[np.ndarray]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """Tasks whose bounds allow a hit, those bounds, and of how many pairs they remain."""
        waiting, pairs = list[tuple[np.ndarray, np.ndarray]](), 0
        for tasks in blocks:
            bounds = self._bounds.of(tasks)
            kept = np.flatnonzero(bounds >= self._least)
            waiting.append((tasks.take(kept, axis=0), bounds[kept]))
            pairs += len(tasks)
            if sum(len(each) for each, _ in waiting) >= _SEARCHES_AT_ONCE:
                yield *map(np.concatenate, zip(*waiting, strict=True)), pairs  # type: ignore[misc]
                waiting, pairs = [], 0
        if waiting:
            yield *map(np.concatenate, zip(*waiting, strict=True)), pairs  # type: ignore[misc]

    def _solve(
        self, tasks: np.ndarray, bounds: np.ndarray, least: np.ndarray | float, pairs: int
    ) -> _Hits:
        """The progress advances by `pairs` meanwhile."""
        report, done = self._report, self._pairs_done
        scaled = report and (lambda solved: report(done + pairs * solved // max(len(tasks), 1)))
        floors, was_complete = self._bounds.floors(tasks, least), self._is_complete.copy()
        self._is_complete[tasks] = True
        self._problem.molecules.complete_for_mapping(
            np.flatnonzero(self._is_complete ^ was_complete)
        )
        hits = _Hits(
            tasks, bounds, self._solver(self._problem, tasks, self._timeout, scaled, floors)
        )
        self._pairs_done += pairs
        is_hit = similarities(self._sizes, tasks, hits.answers.table) >= least
        return hits.take(np.flatnonzero(is_hit | (hits.answers.table[:, OPTIMAL] == 0)))

    def _above_threshold(self, tasks: np.ndarray, bounds: np.ndarray, pairs: int) -> _Hits:
        return self._solve(tasks, bounds, self._least, pairs)

    def _most_similar(self, tasks: np.ndarray, bounds: np.ndarray, pairs: int) -> _Hits:
        assert self._count is not None
        least = np.full(len(self._sizes), self._least)  # what a hit needs, by its first molecule
        order = np.argsort(2.0 * tasks[:, 0] - bounds)  # by first molecule, the likeliest first
        tasks, bounds = tasks.take(order, axis=0), bounds[order]
        hits, size = self._solve(tasks[:0], bounds[:0], 0.0, 0), max(self._count, _FIRST_ROUND)
        while len(tasks):
            is_next = _ranks(tasks[:, 0]) < size
            batch = tasks[is_next]
            share = pairs * len(batch) // len(tasks)
            found = self._solve(batch, bounds[is_next], least[batch[:, 0]], share)
            hits = self._keep_best(_joined([hits, found]), least)
            remain = np.flatnonzero(~is_next & (bounds >= least[tasks[:, 0]]))
            tasks, bounds = tasks.take(remain, axis=0), bounds[remain]
            size, pairs = 2 * size, pairs - share
        self._pairs_done += pairs
        return hits

    def _keep_best(self, hits: _Hits, least: np.ndarray) -> _Hits:
        """Sort the hits, drop those that are beaten, and raise `least` in place."""
        assert self._count is not None
        similarity = similarities(self._sizes, hits.tasks, hits.answers.table)
        order = np.lexsort((hits.tasks[:, 1], -similarity, hits.tasks[:, 0]))
        firsts, similarity = hits.tasks[order, 0], similarity[order]
        ranks = _ranks(firsts)
        last = ranks == self._count - 1
        least[firsts[last]] = np.maximum(similarity[last], self._least)
        is_open = (hits.answers.table[order, OPTIMAL] == 0) & (hits.bounds[order] >= least[firsts])
        return hits.take(order[(ranks < self._count) | is_open])


def _ranks(firsts: np.ndarray) -> np.ndarray:
    """The place of each entry of a sorted array among its equals."""
    positions = np.arange(len(firsts))
    return positions - np.maximum.accumulate(positions * (np.diff(firsts, prepend=-1) != 0))
