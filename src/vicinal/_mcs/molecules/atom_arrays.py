"""Reading and checking the arguments that have one value for each atom."""

from typing import Any

import numpy as np

from ..._arrays.host import as_array, as_integers
from ...errors import InputError

_LAST_ELEMENT = 118


def atomic_numbers(elements: Any) -> np.ndarray:
    """The atomic numbers of elements that are given as numbers or symbols. `"*"` is 0."""
    array = as_array("elements", elements)
    if array.ndim != 1:
        raise InputError(f"elements must have shape (N,), one for each atom; got {array.shape}")
    if array.dtype.kind in "UO":
        from ase.data import atomic_numbers as known

        numbers = known | {"*": 0}
        for atom, symbol in enumerate(array.tolist()):
            if not isinstance(symbol, str) or symbol not in numbers:
                raise InputError(f"elements[{atom}] is {symbol!r}, which is no element's symbol")
        array = np.array([numbers[symbol] for symbol in array.tolist()], int)
    return per_atom_integers("elements", array, len(array), 0, _LAST_ELEMENT)


def per_atom_integers(name: str, values: Any, count: int, lowest: int, highest: int) -> np.ndarray:
    """An integer from `lowest` to `highest` for each atom. `None` gives zeros."""
    array = np.zeros(count, int) if values is None else as_integers(name, values)
    if array.shape != (count,):
        raise InputError(f"{name} must have shape ({count},), one for each atom; got {array.shape}")
    for atom in np.flatnonzero((array < lowest) | (array > highest))[:1]:
        raise InputError(f"{name}[{atom}] is {array[atom]}, but must be from {lowest} to {highest}")
    return array
