"""The arguments that name atoms: `targets` and `exclude`."""

from typing import NamedTuple

import numpy as np

from ..._arrays.host import as_array, as_integers
from ...errors import InputError
from . import messages
from .batch import Batch


class Exclusions(NamedTuple):
    """Both directions of each excluded pair, for atoms grouped by system."""

    keys: np.ndarray  # i << 32 | j, sorted
    shifts: np.ndarray | None  # None excludes every image


def check_atoms(name: str, atoms: np.ndarray, count: int) -> None:
    if atoms.size and (atoms.min() < 0 or atoms.max() >= count):
        place = np.argwhere((atoms < 0) | (atoms >= count))[0].tolist()
        raise messages.atom_range(name, place, atoms[tuple(place)], count)


def read_targets(value: object, batch: Batch) -> np.ndarray:
    array = as_array("targets", value)
    if array.dtype.kind == "b":
        raise InputError(
            "targets must hold atom indices, got booleans", "pass numpy.flatnonzero(mask)"
        )
    targets = as_integers("targets", array)
    if targets.ndim != 1:
        raise InputError(f"targets must have shape (rows,), got {targets.shape}")
    check_atoms("targets", targets, len(batch.positions))
    return targets.copy()


def read_exclusions(value: object, batch: Batch) -> Exclusions | None:
    pairs = as_integers("exclude", value)
    if pairs.shape in ((0,), (0, 2), (0, 5)):
        return None
    if pairs.ndim != 2 or pairs.shape[1] not in (2, 5):
        raise InputError(
            "exclude must have shape (K, 2) for rows i, j, or (K, 5) for rows i, j and a shift; "
            f"got {pairs.shape}"
        )
    check_atoms("exclude", pairs[:, :2], len(batch.positions))
    i, j = batch.grouped(pairs[:, :2]).T
    keys = np.concatenate([i << 32 | j, j << 32 | i])
    if pairs.shape[1] == 2:
        return Exclusions(np.sort(keys), None)
    order = keys.argsort()
    return Exclusions(keys[order], np.concatenate([pairs[:, 2:], -pairs[:, 2:]]).take(order, 0))
