"""A structure as jobs hold it. Making an `ase.Atoms` takes longer than finding its neighbors."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np


class Frame:
    """`values` has those of the wanted keys that the structure has, such as its `forces`."""

    __slots__ = ("cell", "info", "numbers", "pbc", "positions", "values")

    def __init__(
        self,
        numbers: np.ndarray,
        positions: np.ndarray,
        cell: np.ndarray,
        pbc: np.ndarray,
        info: dict[str, Any],
        values: dict[str, Any],
    ) -> None:
        self.numbers, self.positions, self.cell, self.pbc = numbers, positions, cell, pbc
        self.info, self.values = info, values

    @classmethod
    def from_atoms(cls, atoms: Any, keys: Sequence[str] = ()) -> Self:
        known = {**atoms.arrays, **atoms.info, **getattr(atoms.calc, "results", {})} if keys else {}
        values = {key: known[key] for key in keys if key in known}
        return cls(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, atoms.info, values)

    def __len__(self) -> int:
        return len(self.numbers)


def joined(frames: Sequence[Frame]) -> dict[str, Any]:
    """The arrays of a batch, by the names that `System` gives them."""
    return {
        "types": np.concatenate([each.numbers for each in frames]),
        "positions": np.concatenate([each.positions for each in frames]),
        "cell": np.array([each.cell for each in frames]),
        "pbc": np.array([each.pbc for each in frames]),
        "batch_ptr": np.cumsum([0, *(len(each.numbers) for each in frames)]),
    }
