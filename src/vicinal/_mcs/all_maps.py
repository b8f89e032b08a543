"""Every way to map molecules that is as large as their largest common substructure."""

import math
from collections.abc import Iterator

import numpy as np

from . import rules
from .cpu.proposals import Proposals, score_of
from .molecules.library import MoleculeLibrary
from .placements import Series, atom_names, by_size


def list_maps(
    molecules: MoleculeLibrary, members: np.ndarray, found: np.ndarray, bonds: int, limit: int
) -> tuple[np.ndarray, bool]:
    """Up to `limit` atom maps, beginning with `found`, and whether those are all that exist."""
    if not found.size:
        return np.empty((0, *found.shape), np.int64), True
    having, atoms = np.flatnonzero(found[:, 0] >= 0), found.shape[1]
    molecules = molecules.subset(members[having])
    names, starts = atom_names(molecules), molecules.tables.starts[:-1, :1]
    poses = molecules.annotations.positions if molecules.flags & rules.CLOSEST_POSE else None

    def cost(atom_map: np.ndarray) -> float:
        return (
            0.0 if poses is None else float((np.diff(poses[starts + atom_map], axis=0) ** 2).sum())
        )

    def name(atom_map: np.ndarray) -> bytes:
        columns = names[starts + atom_map]
        return columns[:, np.lexsort(columns)].tobytes()

    distinct, is_complete = {name(found[having]): found[having]}, True
    for maps in _largest_maps(molecules, score_of(molecules.flags, atoms, bonds) - 1):
        atom_map = maps[:, :atoms]
        known = distinct.get(key := name(atom_map))
        if known is None and len(distinct) == limit:
            is_complete = False
            break
        if known is None or cost(atom_map) < cost(known):
            distinct[key] = atom_map
    result = np.full((len(distinct), *found.shape), -1, np.int64)
    result[:, having] = sorted(distinct.values(), key=cost)
    return result, is_complete


def list_fragments(
    molecules: MoleculeLibrary, required: int, atoms: int, bonds: int, deadline: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Atom and bond maps for each fragment of this size. It raises `TimeoutError` if it is late."""
    order = by_size(molecules, np.arange(len(molecules.sizes())))
    earlier = set[tuple[int, frozenset[int]]]()  # the places of the earlier queries' fragments
    for rank in range(len(order) - required + 1):
        series, fragments = Series(molecules, order[rank:], required, deadline), {}
        for _, proposed in series.fragments(score_of(molecules.flags, atoms, bonds) - 1):
            if (placed := next(series.placements(atoms, proposed), None)) is None:
                continue
            maps = np.full((len(order), atoms + bonds), -1)
            maps[order[rank:]] = placed
            places = {(k, frozenset(row[atoms:])) for k, row in enumerate(maps) if row[0] >= 0}
            if (key := proposed[0].tobytes()) not in fragments and earlier.isdisjoint(places):
                yield maps[:, :atoms], maps[:, atoms:]
            fragments[key] = places
        earlier.update(*fragments.values())


def _largest_maps(molecules: MoleculeLibrary, floor: int) -> Iterator[np.ndarray]:
    count = len(molecules.sizes())
    if count == 2:
        molecules.complete_for_mapping(np.arange(2))
        if molecules.flags & rules.POSES == rules.CLOSEST_POSE:
            # Proposals drop that flag, but with a limit they still pair the nearest hydrogens.
            unlimited = molecules.annotations._replace(max_distance=math.inf)
            molecules = molecules.replaced(
                flags=molecules.flags | rules.MAX_DISTANCE, annotations=unlimited
            )
        yield from (maps for _, maps in Proposals(molecules, "constrained", [0, 1], 2, floor))
        return
    order = by_size(molecules, np.arange(count))
    series = Series(molecules, order, count, math.inf)
    for atoms, proposed in series.fragments(floor):
        yield from (maps[np.argsort(order)] for maps in series.placements(atoms, proposed))
