"""The arguments that name atoms: `targets` and `exclude`."""

from typing import NamedTuple

import numpy as np

from ..._arrays.host import as_array, as_integers
from ...errors import InputError
from . import messages
from .batch import Batch
from .messages import ATOMS, QUERIES, PointSet


class Exclusions(NamedTuple):
    """Both directions of each excluded pair, for atoms grouped by system. A query's has one."""

    keys: np.ndarray  # i << 32 | j, sorted; without shifts, each only once
    shifts: np.ndarray | None  # None excludes every image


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
            f"got {pairs.shape}"
        )
    if queries is None:
        check_atoms("exclude", pairs[:, :2], atoms)
    else:
        check_atoms("exclude", pairs[:, :1], queries, QUERIES)
        check_atoms("exclude", pairs[:, 1:2], atoms, first_column=1)


def read_exclusions(value: object, batch: Batch) -> Exclusions | None:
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
