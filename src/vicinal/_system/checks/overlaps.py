"""Finds atoms that lie on top of each other, by a search for each atom's nearest neighbor."""

from typing import Any

import numpy as np

from ..._arrays.detection import framework_or_numpy
from ..._arrays.framework import Array
from ..._neighbors.api import neighbor_list
from ..._neighbors.inputs.structures import stacked
from ...errors import InputError
from ..problems import Problem, describe_up_to_limit, not_checked
from .values import ValueCheck, to_host

Pair = tuple[int, int, float]  # Two atoms and their distance.


def find_overlaps(values: ValueCheck, min_distance: float, unit: str) -> list[Problem]:
    """Report each atom whose nearest neighbor is closer than `min_distance`.

    Atoms that are not finite are left out. A system with an unusable cell is searched as if it were
    not periodic.
    """
    arrays, finite_atoms = values.arrays, None
    framework = framework_or_numpy(arrays.positions)
    positions, offsets = framework.stop_gradient(arrays.positions), arrays.batch_ptr
    cells, pbc, num_systems = arrays.cell, arrays.pbc, arrays.num_systems
    if values.non_finite_atoms.size:
        finite_atoms = np.delete(np.arange(positions.shape[0]), values.non_finite_atoms)
        positions = framework.xp.take(positions, framework.asarray(finite_atoms, positions), axis=0)
        offsets = finite_atoms.searchsorted(values.offsets)
    if values.unusable_cells:
        pbc = stacked(to_host("pbc", pbc), (num_systems, 3)).copy()
        pbc[values.unusable_cells] = False
    pairs, unchecked = list[Pair](), list[Problem]()

    def search_by_bisection(first: int, end: int, bounds: np.ndarray) -> None:
        """Halve the batch until a system that cannot be searched no longer hides the others."""
        systems, begin = slice(first, end), int(bounds[first])
        own_cells = stacked(cells, (num_systems, 3, 3))[systems, ...]
        own_pbc = stacked(pbc, (num_systems, 3))[systems, ...]
        try:
            part = positions[begin : int(bounds[end]), :]
            ptr = bounds[first : end + 1] - begin if end - first > 1 else None
            found = _nearest_pairs(part, min_distance, own_cells, own_pbc, ptr)
            pairs.extend((i + begin, j + begin, distance) for i, j, distance in found)
        except InputError as error:
            if end - first > 1:
                search_by_bisection(first, (first + end) // 2, bounds)
                search_by_bisection((first + end) // 2, end, bounds)
            else:
                what = f"the overlaps{values.of_system(first)} were"
                remedy = error.remedy or "mend that, or pass overlap=False"
                unchecked.append(not_checked(what, error.cause, remedy, first))

    try:
        pairs += _nearest_pairs(positions, min_distance, cells, pbc, offsets)
    except InputError:
        search_by_bisection(0, num_systems, values.offsets if finite_atoms is None else offsets)

    def describe(pair: Pair) -> Problem:
        atom, partner = pair[:2] if finite_atoms is None else finite_atoms[list(pair[:2])].tolist()
        other = "its own image" if partner == atom else values.atom_name(partner)
        message = f"{values.atom_name(atom)} overlaps {other}: they are {pair[2]:.3g} {unit} apart"
        remedy = "remove a duplicate, move them apart, or check the cell and the length unit"
        return Problem("overlap", "warning", message, remedy, values.system_of(atom), atom, partner)

    distances = {(min(i, j), max(i, j)): distance for i, j, distance in pairs}
    unique_pairs = [(*pair, distances[pair]) for pair in sorted(distances)]
    return describe_up_to_limit(unique_pairs, describe, values.limit) + unchecked


def _nearest_pairs(
    positions: Array, cutoff: float, cells: Any, pbc: Any, offsets: Any
) -> list[Pair]:
    found = neighbor_list(
        positions, cutoff, cells, pbc, batch_ptr=offsets, nearest=1, distances=True
    )
    if not found.i.shape[0]:
        return []
    columns = [to_host("a pair", each).tolist() for each in (found.i, found.j, found.distances)]
    return list(zip(*columns, strict=True))
