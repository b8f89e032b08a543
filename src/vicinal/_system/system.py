"""`System`."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._arrays import units
from .._arrays.framework import PYTREES, Array, register_pytrees
from .._arrays.scalars import as_switch
from .._neighbors.structures import Structure, is_atoms, parts_of, stacked, unit_of
from ..errors import InputError, VicinalError
from .forms import read_form
from .problems import raise_errors
from .values import Values, fetched

_PICKLE_VERSION = 1
_ARRAYS = ("types", "positions", "cell", "pbc", "batch_ptr")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class System(Structure):
    """One structure or a batch, checked, that any search takes in the place of positions.

    It holds the arrays that it is given, uncopied; lists become NumPy's arrays, which go with
    positions of any framework. It is a pytree, and a cutoff for it is in its `length_unit`.

    Args:
        types: `(N,)` integers, usually atomic numbers.
        positions: `(N, 3)` float32 or float64, of any framework or as a DLPack tensor.
        cell: `(3, 3)` or `(B, 3, 3)`, with the vectors as rows, and zeros on non-periodic axes.
        pbc: a bool, `(3,)` or `(B, 3)`. By default every axis is periodic if a cell is given.
        length_unit: of the positions and the cell.
        batch_ptr: `(B + 1,)` offsets of the structures of a batch.
        batch_idx: or `(N,)`, the structure of each atom, in rising order.
        check: if false, only shapes, dtypes and devices are checked, and no value is read.

    Raises:
        InputError: for the first error that `validate` would report.
    """

    types: Array
    positions: Array
    cell: Array
    pbc: Array
    batch_ptr: Array
    length_unit: str

    def __init__(
        self,
        types: Any,
        positions: Any,
        cell: Any = None,
        pbc: Any = None,
        length_unit: str = "angstrom",
        *,
        batch_ptr: Any = None,
        batch_idx: Any = None,
        check: bool = True,
    ) -> None:
        units.factor(length_unit, units.ANGSTROM)
        form = read_form(types, positions, cell, pbc, batch_ptr, batch_idx)
        raise_errors(form.problems)
        if as_switch("check", check):
            register_pytrees()
            values = Values(form, limit=1).check(0.0)
            raise_errors(values.problems)
            if not values.were_read:
                warnings.warn(
                    "the values of this System were not checked, as they are traced; "
                    "pass check=False, or make it outside compiled code",
                    stacklevel=2,
                )
        self._fill({name: getattr(form, name) for name in _ARRAYS}, length_unit)

    def _fill(self, arrays: dict[str, Array], length_unit: str) -> None:
        for name in _ARRAYS:
            object.__setattr__(self, name, arrays.get(name))
        object.__setattr__(self, "length_unit", length_unit)

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array], constants: tuple[Any, ...]) -> Self:
        system = object.__new__(cls)
        system._fill(arrays, constants[0])
        return system

    def _arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _ARRAYS}

    @property
    def num_atoms(self) -> int:
        """Of all structures together. It is also the system's `len`."""
        return int(self.positions.shape[-2])

    @property
    def num_systems(self) -> int:
        """How many structures it holds."""
        return 1 if self.batch_ptr is None else int(self.batch_ptr.shape[-1]) - 1

    def __len__(self) -> int:
        return self.num_atoms

    @classmethod
    def from_ase(cls, atoms: Any) -> Self:
        """From an `ase.Atoms`, whose positions it shares, or from a list of them as a batch.

        The cell's rows on non-periodic axes, which searches ignore, become zero.
        """
        if isinstance(atoms, Iterable) and not is_atoms(atoms):
            atoms = list(atoms)
        if not (
            is_atoms(atoms) or (atoms and isinstance(atoms, list) and all(map(is_atoms, atoms)))
        ):
            raise InputError("from_ase takes an ase.Atoms, or a list of one or more of them")
        parts = parts_of(atoms)
        parts["pbc"] = parts["pbc"].copy()  # ASE changes it in place, and the rows depend on it
        parts["cell"] = np.where(parts["pbc"][..., None], parts["cell"], 0.0)
        return cls(**parts)

    @classmethod
    def concatenate(cls, systems: Iterable["System"]) -> Self:
        """One batch of the structures of these systems, which keeps their gradients."""
        systems = list(systems)
        if not systems or not all(isinstance(each, System) for each in systems):
            raise InputError("concatenate takes a list of one or more Systems")
        return cls._from_arrays(parts_of(systems), (unit_of(systems),))

    def to_ase(self) -> Any:
        """A new `ase.Atoms` in Å, or for a batch a list of them. Types must be atomic numbers."""
        import ase.data

        scale, count = units.factor(self.length_unit, units.ANGSTROM), self.num_systems
        types, positions, cell, pbc = (fetched(name, getattr(self, name)) for name in _ARRAYS[:4])
        for atom in np.flatnonzero((types < 0) | (types >= len(ase.data.chemical_symbols)))[:1]:
            raise InputError(
                f"atom {atom} has type {types[atom]}, but ASE needs atomic numbers; "
                "map the types to those"
            )
        positions = scale * positions.astype(np.float64)
        cells, pbc = (
            stacked(scale * cell.astype(np.float64), (count, 3, 3)),
            stacked(pbc, (count, 3)),
        )
        ends = [0, len(types)] if self.batch_ptr is None else fetched("batch_ptr", self.batch_ptr)
        structures = [
            ase.Atoms(numbers=types[a:b], positions=positions[a:b], cell=cells[k], pbc=pbc[k])
            for k, (a, b) in enumerate(zip(ends[:-1], ends[1:], strict=True))  # noqa: RUF007
        ]
        return structures[0] if self.batch_ptr is None else structures

    def to_unit(self, length_unit: str) -> Self:
        """The same system in another unit, computed where its arrays are and with gradients."""
        scale, arrays = units.factor(self.length_unit, length_unit), self._arrays()
        if scale != 1.0:
            arrays |= {"positions": self.positions * scale, "cell": self.cell * scale}
        return self._from_arrays(arrays, (length_unit,))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"format_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format_version"] > _PICKLE_VERSION:
            raise VicinalError("this System was pickled by a later release; upgrade vicinal")
        self._fill(state, state["length_unit"])
        register_pytrees()

    def __repr__(self) -> str:
        try:
            sizes = f"num_atoms={self.num_atoms}, num_systems={self.num_systems}"
        except (AttributeError, IndexError):  # a pytree's leaves may be anything
            sizes = f"positions={self.positions!r}"
        return f"System({sizes}, length_unit={self.length_unit!r})"


PYTREES.append((System, lambda s: (s._arrays(), (s.length_unit,)), System._from_arrays))
