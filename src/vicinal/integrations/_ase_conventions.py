"""How ASE writes a structure and its cutoffs. matscipy writes them the same way."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase.data import atomic_numbers
from numpy.typing import ArrayLike, NDArray

import vicinal


def read_positions(positions: ArrayLike) -> NDArray[np.float64]:
    """One structure in float64. vicinal itself would take a third axis for frames."""
    array = np.asarray(positions, np.float64)
    if array.shape[1:] != (3,) and array.shape != (0,):
        raise vicinal.InputError(f"positions must have shape (N, 3), got {array.shape}")
    return array if array.ndim == 2 else array.reshape(0, 3)


def read_cell(cell: Any) -> NDArray[np.float64]:
    """A new array, from an array or a `Cell`."""
    vectors = np.array(getattr(cell, "array", cell), np.float64)
    if vectors.shape != (3, 3):
        raise vicinal.InputError(f"cell must have shape (3, 3), got {vectors.shape}")
    return vectors


def atomic_number(element: str | int) -> int:
    if not isinstance(element, str):
        return element
    if element not in atomic_numbers:
        raise vicinal.InputError(f"{element!r} is no element; use a symbol or an atomic number")
    return int(atomic_numbers[element])


def lengths_by_numbers(cutoff: Mapping[Any, float]) -> dict[tuple[int, int], float]:
    """The last entry for two elements wins, whatever their order."""
    lengths = {}
    for elements, length in cutoff.items():
        if not (isinstance(elements, tuple) and len(elements) == 2):
            raise vicinal.InputError(
                f"the keys of cutoff must be two elements, as ('H', 'O'); got {elements!r}"
            )
        first, second = sorted(map(atomic_number, elements))
        lengths[first, second] = length
    return lengths


def read_cutoff(cutoff: Any, atoms: int, numbers: ArrayLike | None) -> Any:
    """A length, a radius for each atom or a dict of elements, as a cutoff of vicinal."""
    if isinstance(cutoff, Mapping):
        if numbers is None:
            raise vicinal.InputError("a dict of cutoffs needs the atomic numbers", "pass numbers")
        return vicinal.TypeCutoffs(numbers, lengths_by_numbers(cutoff))
    if isinstance(cutoff, vicinal.Radii | vicinal.TypeCutoffs):
        return cutoff
    if np.ndim(cutoff) == 0:
        return vicinal.Radii(np.zeros(atoms)) if cutoff == 0 else cutoff
    radii = np.asarray(cutoff)
    # Most calculators pass equal radii, and a search with one length is faster.
    if radii.shape == (atoms,) and radii.dtype.kind == "f" and atoms > 0:
        radius = float(radii[0])
        if radius > 0 and (radii == radius).all():
            return 2 * radius
    return vicinal.Radii(cutoff)
