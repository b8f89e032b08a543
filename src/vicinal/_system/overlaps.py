"""Atoms that lie on top of each other, found by a search for each one's nearest neighbor."""

from typing import Any

import numpy as np

from .._arrays.framework import Array, framework_or_numpy
from .._neighbors.api import neighbor_list
from .._neighbors.structures import stacked
from ..errors import InputError
from .problems import Problem, described, not_checked
from .values import Values, fetched

Pair = tuple[int, int, float]


def find_overlaps(values: Values, length: float, unit: str) -> list[Problem]:
    """Atoms that are not finite are left out, and a cell of no use counts as open."""
    form, atoms = values.form, None
    framework = framework_or_numpy(form.positions)
    positions, offsets = framework.constant(form.positions), form.batch_ptr
    cells, pbc = form.cell, form.pbc
    if values.bad_atoms.size:
        atoms = np.delete(np.arange(positions.shape[0]), values.bad_atoms)
        positions = framework.xp.take(positions, framework.asarray(atoms, positions), axis=0)
        offsets = atoms.searchsorted(values.offsets)
    if values.bad_cells:
        pbc = stacked(fetched("pbc", pbc), (form.systems, 3)).copy()
        pbc[values.bad_cells] = False
    pairs, problems = list[Pair](), list[Problem]()

    def search_halves(first: int, end: int, bounds: np.ndarray) -> None:
        """So that a system which cannot be searched does not hide the others."""
        own, begin = slice(first, end), int(bounds[first])
        lattices = stacked(cells, (form.systems, 3, 3))[own, ...]
        flags = stacked(pbc, (form.systems, 3))[own, ...]
        try:
            part, ptr = positions[begin : int(bounds[end]), :], bounds[first : end + 1] - begin
            found = _nearest(part, length, lattices, flags, ptr if end - first > 1 else None)
            pairs.extend((i + begin, j + begin, distance) for i, j, distance in found)
        except InputError as error:
            if end - first > 1:
                search_halves(first, (first + end) // 2, bounds)
                search_halves((first + end) // 2, end, bounds)
            else:
                why, _, remedy = str(error).rpartition("; ")
                what = f"the overlaps{values.of_system(first)} were"
                problems.append(not_checked(what, why, remedy, first))

    try:
        pairs += _nearest(positions, length, cells, pbc, offsets)
    except InputError:
        search_halves(0, form.systems, values.offsets if atoms is None else offsets)

    def describe(pair: Pair) -> Problem:
        atom, partner = pair[:2] if atoms is None else atoms[list(pair[:2])].tolist()
        other = "its own image" if partner == atom else values.atom_name(partner)
        message = f"{values.atom_name(atom)} overlaps {other}: they are {pair[2]:.3g} {unit} apart"
        remedy = "remove a duplicate, move them apart, or check the cell and the length unit"
        return Problem("overlap", "warning", message, remedy, values.system_of(atom), atom, partner)

    once = {(min(i, j), max(i, j)): distance for i, j, distance in pairs}
    found = [(*pair, once[pair]) for pair in sorted(once)]
    return described(found, describe, values.limit) + problems


def _nearest(positions: Array, length: float, cells: Any, pbc: Any, offsets: Any) -> list[Pair]:
    found = neighbor_list(
        positions, length, cells, pbc, batch_ptr=offsets, nearest=1, distances=True
    )
    if not found.i.shape[0]:
        return []
    columns = [fetched("a pair", each).tolist() for each in (found.i, found.j, found.distances)]
    return list(zip(*columns, strict=True))
