"""Which pairs `pairwise` compares, as indices into `mols` followed by `others`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays.host import as_integers
from ..errors import InputError


class PairSet:
    """The given `pairs`, each of `mols` with each of `others`, or else all pairs of `mols`.

    With `by_rows`, each molecule has all of its pairs together. All pairs of `mols` then come in
    both orders. `rows` limits those to some first molecules.
    """

    def __init__(
        self, count: int, other_count: int | None, pairs: Any, by_rows: bool, rows: range | None
    ) -> None:
        self._count, self._other_count, self._by_rows = count, other_count, by_rows
        self._rows, self._listed = range(count) if rows is None else rows, None
        if pairs is not None:
            limits = [count, count if other_count is None else other_count]
            listed = _read_pairs(pairs, limits) + np.array([0, 0 if other_count is None else count])
            listed = np.unique(listed, axis=0) if by_rows else listed
            self._listed = listed.astype(np.int32, order="C")

    def __len__(self) -> int:
        if self._listed is not None:
            return len(self._listed)
        if self._other_count is not None:
            return self._count * self._other_count
        return len(self._rows) * (self._count - 1) // (1 if self._by_rows else 2)

    def all(self) -> np.ndarray:
        return self._listed if self._listed is not None else self._tasks_of(self._rows)

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """About `size` pairs at a time, or more if one molecule has more."""
        if self._listed is not None:
            yield self._listed
            return
        step = max(size // max(self._other_count or self._count, 1), 1)
        for first in range(0, len(self._rows), step):
            yield self._tasks_of(self._rows[first : first + step])

    def _tasks_of(self, rows: range) -> np.ndarray:
        count, others = self._count, self._other_count
        end = count + (others or 0)
        begins = [count if others is not None else 1 if self._by_rows else i + 1 for i in rows]
        tasks, first = np.empty((len(rows) * end - sum(begins), 2), np.int32), 0
        seconds = np.arange(end, dtype=np.int32)
        for index, begin in zip(rows, begins, strict=True):
            row, first = tasks[first : first + end - begin], first + end - begin
            row[:, 0], row[:, 1] = index, seconds[begin:]
            if others is None and self._by_rows:  # The molecule itself is left out.
                row[:index, 1] -= 1
        return tasks


def _read_pairs(pairs: Any, limits: list[int]) -> np.ndarray:
    array = as_integers("pairs", list(pairs) if isinstance(pairs, Iterator) else pairs)
    if array.shape == (0,):
        array = array.reshape(0, 2)
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"pairs must have shape (P, 2), got {array.shape}")
    for row in np.flatnonzero(((array < 0) | (array >= limits)).any(axis=1))[:1]:
        raise InputError(
            f"pairs[{row}] is {array[row].tolist()}, but its indices must be at least 0, and "
            f"below {limits[0]} and {limits[1]}"
        )
    return array
