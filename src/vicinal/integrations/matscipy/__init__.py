"""The searches of `matscipy.neighbours`. `install()` makes matscipy's calculators use them."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

import vicinal

from .._ase_conventions import read_cell, read_positions
from .._install import replace_everywhere
from .._quantities import check_quantities
from ._cutoffs import search

__all__ = ["coordination", "first_neighbours", "install", "neighbour_list", "triplet_list"]

_Array = NDArray[Any]


def install() -> ExitStack:
    """Make matscipy, and every package that imports from it, use these searches.

    It replaces `neighbour_list` and `triplet_list` for the whole process, also in the modules that
    have imported them already. Used in a `with` statement, it ends with the block.

    Examples:
        >>> import ase.build
        >>> from matscipy.calculators.pair_potential import LennardJonesCut, PairPotential
        >>> from vicinal.integrations.matscipy import install
        >>> calculator = PairPotential({(18, 18): LennardJonesCut(0.0104, 3.4, 8.5)})
        >>> with install():
        ...     energy = calculator.get_potential_energy(ase.build.bulk("Ar"))
        >>> round(float(energy), 4)
        -0.0776
    """
    ours = {"neighbour_list": neighbour_list, "triplet_list": triplet_list}
    return replace_everywhere("matscipy.neighbours", ours)


def neighbour_list(
    quantities: str,
    atoms: Atoms | None = None,
    cutoff: ArrayLike | Mapping[Any, float] | None = None,
    positions: ArrayLike | None = None,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    numbers: ArrayLike | None = None,
    cell_origin: ArrayLike | None = None,
) -> _Array | tuple[_Array, ...]:
    """Stands in for `matscipy.neighbours.neighbour_list`.

    Args:
        quantities: letters for the arrays to return: `i`, `j` and the cell shift `S` in int32, and
            the distance `d` and the vector `D` in float64.
        atoms: the structure, unless `positions` gives it.
        cutoff: a length, a radius for each atom, a dict such as `{("H", "O"): 1.2}`, or a square
            table that the atomic numbers index. Of a `defaultdict`, only the default counts.
        positions: `(N, 3)`, in place of `atoms`.
        cell: `(3, 3)`, which only a periodic axis needs.
        pbc: `(3,)`. By default no axis is periodic.
        numbers: the atomic numbers, by default all 1.
        cell_origin: has no effect.

    Returns:
        A tuple with an array for each letter, ordered by `i`; for one letter, that array.

    Examples:
        >>> import ase.build
        >>> from vicinal.integrations.matscipy import neighbour_list
        >>> neighbour_list("i", ase.build.molecule("H2O"), {("O", "H"): 1.2})
        array([0, 0, 1, 2], dtype=int32)
    """
    check_quantities(quantities)
    if cutoff is None:
        raise vicinal.InputError("cutoff is required")
    if atoms is not None:
        if not (positions is cell is pbc is numbers is cell_origin is None):
            raise vicinal.InputError(
                "atoms cannot be combined with positions, cell, pbc, numbers or cell_origin",
                "pass either atoms or the arrays",
            )
        positions, cell, pbc, numbers = atoms.positions, atoms.cell.array, atoms.pbc, atoms.numbers
    elif positions is None:
        raise vicinal.InputError("there is no structure", "pass atoms or positions")
    else:
        positions, pbc = read_positions(positions), np.asarray(False if pbc is None else pbc, bool)
        if cell is not None:
            cell = read_cell(cell)
        elif pbc.any():  # matscipy then takes the bounding box for the cell
            cell = np.diag(np.ptp(positions, axis=0))
    if isinstance(cutoff, defaultdict) and cutoff.default_factory is not None:
        cutoff = cutoff.default_factory()
    arrays = search(quantities, positions, cutoff, cell, pbc, numbers)
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def coordination(structure: Atoms, cutoff: ArrayLike | Mapping[Any, float]) -> _Array:
    """The number of neighbors of each atom. As in matscipy, it ends at the last atom that has any.

    Examples:
        >>> import ase.build
        >>> from vicinal.integrations.matscipy import coordination
        >>> coordination(ase.build.bulk("Si"), 3.0)
        array([4, 4])
    """
    return np.bincount(neighbour_list("i", structure, cutoff))


def first_neighbours(nat: int, i: ArrayLike) -> NDArray[np.int32]:
    """The `nat + 1` offsets of the atoms' rows in a list whose first atoms `i` are sorted.

    As in matscipy, the atoms before the first one that has a neighbor get −1.

    Examples:
        >>> from vicinal.integrations.matscipy import first_neighbours
        >>> first_neighbours(4, [1, 1, 3])
        array([-1,  0,  2,  2,  3], dtype=int32)
    """
    nat, i = operator.index(nat), _read_indices("i", i)
    if nat < 0 or (len(i) > 0 and (i[0] < 0 or i[-1] >= nat or (i[1:] < i[:-1]).any())):
        raise vicinal.InputError(f"i must be sorted, and hold indices of the {nat} atoms")
    offsets = i.searchsorted(np.arange(nat + 1, dtype=np.promote_types(i.dtype, np.int32)))
    offsets[: i[0] if len(i) > 0 else 0] = -1
    return offsets.astype(np.int32)


def triplet_list(
    first_neighbours: ArrayLike,
    abs_dr_p: ArrayLike | None = None,
    cutoff: float | None = None,
    i_p: ArrayLike | None = None,
    j_p: ArrayLike | None = None,
) -> tuple[NDArray[np.int32], ...]:
    """Every two different pairs of one atom, as in `matscipy.neighbours.triplet_list`.

    Args:
        first_neighbours: the offsets of the rows, from the function of that name.
        abs_dr_p: the length of each pair.
        cutoff: with `abs_dr_p`, only the pairs that are shorter than this count.
        i_p: the first atom of each pair.
        j_p: the second atom. With `i_p`, it makes the function return `jk` too.

    Returns:
        The int32 slots `ij` and `ik`. `jk` is the first slot that joins atom `j` to atom `k`, in
        any periodic image, or −1 if there is none.

    Examples:
        >>> import ase.build
        >>> from vicinal.integrations.matscipy import first_neighbours, neighbour_list, triplet_list
        >>> i, d = neighbour_list("id", ase.build.molecule("H2O"), 2.0)
        >>> triplet_list(first_neighbours(3, i), d, 1.2)
        (array([0, 1], dtype=int32), array([1, 0], dtype=int32))
    """
    ptr = np.maximum(_read_indices("first_neighbours", first_neighbours), 0, dtype=np.int64)
    counts = (ptr[1:] - ptr[:-1]).astype(np.int32)
    if len(ptr) == 0 or counts.min(initial=0) < 0:
        raise vicinal.InputError("first_neighbours must be the offsets of the rows, in order")
    size, distances = int(ptr[-1]), None
    if abs_dr_p is None or cutoff is None or cutoff == math.inf:
        cutoff = None
    else:
        distances = _of_pairs("abs_dr_p", np.asarray(abs_dr_p, np.float64), size)
    # The triplets depend only on the rows, so no value of `j` is read.
    rows = vicinal.NeighborList(
        j=np.empty(size, np.int32), ptr=ptr, counts=counts, distances=distances
    )
    angles = vicinal.triplets(rows, cutoff)
    if i_p is None or j_p is None:
        return angles.ij, angles.ik
    i = _of_pairs("i_p", _read_indices("i_p", i_p), size)
    j = _of_pairs("j_p", _read_indices("j_p", j_p), size)
    return angles.ij, angles.ik, _first_slots(i, j, angles)


def _first_slots(i: _Array, j: _Array, angles: vicinal.Triplets) -> NDArray[np.int32]:
    i, j = i.astype(np.int64), j.astype(np.int64)
    keys = (i << 32) + j
    order = keys.argsort(kind="stable").astype(np.int32)
    keys, wanted = keys.take(order), (j << 32).take(angles.ij) + j.take(angles.ik)
    places = keys.searchsorted(wanted)
    slots: NDArray[np.int32] = order.take(places, mode="clip")
    slots[keys.take(places, mode="clip") != wanted] = -1
    return slots


def _read_indices(name: str, values: ArrayLike) -> _Array:
    array = np.asarray(values)
    if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size > 0):
        raise vicinal.InputError(
            f"{name} must be a row of integers, got shape {array.shape} and dtype {array.dtype}"
        )
    return array if array.dtype.kind == "i" else array.astype(np.int64)


def _of_pairs(name: str, array: _Array, size: int) -> _Array:
    if array.ndim != 1 or len(array) < size:
        raise vicinal.InputError(
            f"{name} needs a value for each of the {size} pairs, got shape {array.shape}"
        )
    return array[:size]
