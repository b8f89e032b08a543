"""The arguments that name atoms: `targets` and `exclude`."""

from __future__ import annotations  # so that `help` shows "ArrayLike", and not what it stands for

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._arrays.host import as_array, as_integers
from ...errors import InputError
from . import messages
from .batch import Batch
from .cutoffs import per_atom
from .messages import ATOMS, QUERIES, PointSet


@dataclass(frozen=True, eq=False)
class Groups:
    """As `exclude`, leaves out every pair of two atoms with the same id, in every periodic image.

    An atom is in its own group, so its own images and its self pair are left out too. It takes
    memory only for the ids, however large a group is.

    Attributes:
        ids: an integer for each atom, such as its molecule's number. Any integers will do, and the
            systems of a batch may use the same ones.
        query_ids: with `queries`, the id of each of them, or one for all.

    Examples:
        >>> import vicinal
        >>> dimers = [[0, 0, 0], [1, 0, 0], [3, 0, 0], [4, 0, 0]]
        >>> pairs = vicinal.neighbor_list(dimers, 2.5, exclude=vicinal.Groups([0, 0, 1, 1]))
        >>> pairs.i.tolist(), pairs.j.tolist()
        ([1, 2], [2, 1])
    """

    ids: ArrayLike
    query_ids: ArrayLike | None = None


class Exclusions(NamedTuple):
    """Both directions of each excluded pair, for atoms grouped by system. A query's has one."""

    keys: np.ndarray  # i << 32 | j, sorted; without shifts, each only once
    shifts: np.ndarray | None  # None excludes every image
    groups: np.ndarray | None = None  # by atom, for `Groups`; there are then no keys

    def count_excluded(self, batch: Batch, atoms: np.ndarray) -> Any:
        """For each of these atoms, how many of its system's are excluded in every image."""
        if self.groups is not None:
            systems = batch.systems_of(np.arange(len(self.groups)))
            keys = systems << 32 | np.unique(self.groups, return_inverse=True)[1]
            known, wanted = keys, keys[atoms]
            if batch.query_begins is not None:
                known = keys[np.arange(len(keys)) < batch.query_begins[systems]]
            known = np.sort(known)
            return known.searchsorted(wanted, "right") - known.searchsorted(wanted)
        if self.shifts is not None:
            return 0
        begins, rows = batch.sizes().cumsum() - batch.sizes(), atoms << 32
        first, end = (
            each[batch.systems_of(atoms)] for each in (begins, begins + batch.atom_counts())
        )
        return self.keys.searchsorted(rows | end) - self.keys.searchsorted(rows | first)


def check_atoms(
    name: str, atoms: np.ndarray, count: int, points: PointSet = ATOMS, first_column: int = 0
) -> None:
    if atoms.size and (atoms.min() < 0 or atoms.max() >= count):
        place = np.argwhere((atoms < 0) | (atoms >= count))[0].tolist()
        shown = [*place[:-1], place[-1] + first_column]
        raise messages.atom_range(name, shown, atoms[tuple(place)], count, points)


def read_targets(value: object, batch: Batch) -> np.ndarray:
    array = as_array("targets", value)
    if array.dtype.kind == "b":
        raise InputError(
            "targets must hold atom indices, got booleans", "pass numpy.flatnonzero(mask)"
        )
    targets = as_integers("targets", array)
    if targets.ndim != 1:
        raise InputError(f"targets must have shape (rows,), got {targets.shape}")
    if batch.first_query is None:
        check_atoms("targets", targets, len(batch.positions))
        return targets.copy()
    check_atoms("targets", targets, len(batch.positions) - batch.first_query, QUERIES)
    return np.asarray(targets + batch.first_query)


def check_exclusions(pairs: np.ndarray, atoms: int, queries: int | None) -> None:
    if pairs.ndim != 2 or pairs.shape[1] not in (2, 5):
        raise InputError(
            "exclude must have shape (K, 2) for rows i, j, or (K, 5) for rows i, j and a shift; "
            f"got {pairs.shape}",
            "for an id of each atom, pass vicinal.Groups(ids)" if pairs.shape == (atoms,) else None,
        )
    if queries is None:
        check_atoms("exclude", pairs[:, :2], atoms)
    else:
        check_atoms("exclude", pairs[:, :1], queries, QUERIES)
        check_atoms("exclude", pairs[:, 1:2], atoms, first_column=1)


def read_exclusions(value: object, batch: Batch) -> Exclusions | None:
    if isinstance(value, Groups):
        given = value.query_ids
        of_queries = None if given is None else as_integers("query_ids", given)
        groups = per_atom("ids", as_integers("the ids of Groups", value.ids), of_queries, batch)
        return Exclusions(np.empty(0, np.int64), None, groups)
    pairs = as_integers("exclude", value)
    if pairs.shape in ((0,), (0, 2), (0, 5)):
        return None
    queries = None if batch.first_query is None else len(batch.positions) - batch.first_query
    check_exclusions(pairs, batch.num_atoms, queries)
    if queries is None:
        pairs = np.concatenate([pairs, np.column_stack([pairs[:, 1::-1], -pairs[:, 2:]])])
    keys = batch.grouped(pairs[:, 0] + (batch.first_query or 0)) << 32 | batch.grouped(pairs[:, 1])
    if pairs.shape[1] == 2:
        keys.sort()
        return Exclusions(keys[np.diff(keys, prepend=-1) > 0], None)
    order = keys.argsort()
    return Exclusions(keys[order], pairs[order, 2:])
