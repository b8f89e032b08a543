"""`System`: one structure or a batch, with its length unit, checked when it is made."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._arrays import units
from .._arrays.detection import register_pytrees
from .._arrays.framework import PYTREES, Array
from .._arrays.scalars import as_switch
from .._neighbors.inputs.structures import Structure, is_atoms, parts_of, stacked, unit_of
from .._runtime.pickles import PickleFormat
from ..errors import InputError
from .checks.shapes import check_shapes, read_lengths
from .checks.values import ValueCheck, to_host
from .problems import raise_first_error

if TYPE_CHECKING:
    from ase import Atoms

_PICKLE_FORMAT = PickleFormat("System", 1)
_ARRAY_NAMES = ("types", "positions", "cell", "pbc", "batch_ptr")
# Another object than any "angstrom" that a caller passes, so that `is` tells them apart.
_DEFAULT_UNIT = units.ANGSTROM.upper().lower()


@dataclass(frozen=True, eq=False, repr=False, init=False)
class System(Structure):
    """One checked structure, or a batch, that every search accepts in place of positions.

    Use it to keep the arrays of a structure together, and to find faulty input before a search
    does. A cutoff for a system is in its `length_unit`.

    It holds the arrays that it is given and does not copy them, so a later change to one of them is
    not checked. Python lists become NumPy arrays, which can be mixed with the positions of any
    framework. It is a pytree, so it can be passed to compiled JAX and PyTorch functions.

    Args:
        types: `(N,)` integers, usually atomic numbers.
        positions: `(N, 3)` float32 or float64, as an array of any framework or a DLPack tensor.
        cell: `(3, 3)` or `(B, 3, 3)`, with the cell vectors as rows. The row of an axis that is
            not periodic must be zero.
        pbc: a bool, `(3,)` or `(B, 3)`. By default every axis is periodic if a cell is given.
        length_unit: the unit of the positions and the cell, such as `"nm"` or `"bohr"`. Any unit
            other than Å needs the `units` extra. Quantities of Pint or OpenMM are converted to it;
            if it is not passed, it is that of the positions.
        batch_ptr: for a batch, the `(B + 1,)` offsets at which its structures start and end.
        batch_idx: instead of `batch_ptr`, the `(N,)` index of each atom's structure. It must not
            decrease.
        check: whether to check the values too, and not only shapes, dtypes and devices. Pass
            `False` inside `jax.jit`, `torch.compile` or a CUDA graph, where no value can be read.

    Raises:
        InputError: for the first error that `validate` would report.

    Examples:
        >>> import numpy as np
        >>> import vicinal
        >>> polonium = vicinal.System([84], [[0.0, 0.0, 0.0]], cell=3.35 * np.eye(3))
        >>> int(vicinal.neighbor_list(polonium, 4.0).num_pairs)
        6

        A batch of two molecules, with two atoms and with three:

        >>> positions = [[0, 0, 0], [0, 0, 0.74], [0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]
        >>> batch = vicinal.System([1, 1, 8, 1, 1], positions, batch_ptr=[0, 2, 5])
        >>> batch.num_systems, batch.num_atoms
        (2, 5)
    """

    types: Array
    positions: Array
    cell: Array
    pbc: Array
    batch_ptr: Array
    length_unit: str

    def __init__(
        self,
        types: Array,
        positions: Array,
        cell: Array = None,
        pbc: Array = None,
        length_unit: str = _DEFAULT_UNIT,
        *,
        batch_ptr: Array = None,
        batch_idx: Array = None,
        check: bool = True,
    ) -> None:
        is_default = length_unit is _DEFAULT_UNIT
        length_unit, positions, cell = read_lengths(
            None if is_default else length_unit, positions, cell
        )
        usable = check_shapes(types, positions, cell, pbc, batch_ptr, batch_idx)
        raise_first_error(usable.problems)
        if as_switch("check", check):
            register_pytrees()
            values = ValueCheck(usable, limit=1).run(to_angstrom=0.0)
            raise_first_error(values.problems)
            if not values.positions_were_read:
                warnings.warn(
                    "the values of this System were not checked, as they are traced; "
                    "pass check=False, or make it outside compiled code",
                    stacklevel=2,
                )
        self._set_fields({name: getattr(usable, name) for name in _ARRAY_NAMES}, length_unit)

    def _set_fields(self, arrays: dict[str, Array], length_unit: str) -> None:
        for name in _ARRAY_NAMES:
            object.__setattr__(self, name, arrays.get(name))
        object.__setattr__(self, "length_unit", length_unit)

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array], constants: tuple[Any, ...]) -> Self:
        system = object.__new__(cls)
        system._set_fields(arrays, constants[0])
        return system

    def _arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _ARRAY_NAMES}

    @property
    def num_atoms(self) -> int:
        """The number of atoms in all its structures together. This is also `len(system)`."""
        return int(self.positions.shape[-2])

    @property
    def num_systems(self) -> int:
        """The number of structures that it holds, which is 1 unless it is a batch."""
        return 1 if self.batch_ptr is None else int(self.batch_ptr.shape[-1]) - 1

    def __len__(self) -> int:
        return self.num_atoms

    @classmethod
    def from_ase(cls, atoms: Atoms | Iterable[Atoms]) -> Self:
        """Make a system from an `ase.Atoms`, or a batch from a list of them.

        A single structure shares its positions with the `Atoms`, and a batch copies them. The cell
        vectors of axes that are not periodic become zero; searches ignore them anyway.

        Examples:
            >>> import ase.build
            >>> import vicinal
            >>> slab = ase.build.fcc111("Cu", (2, 2, 3), vacuum=10.0)
            >>> system = vicinal.System.from_ase(slab)
            >>> system.pbc.tolist(), system.cell[2].tolist()
            ([True, True, False], [0.0, 0.0, 0.0])
        """
        return cls._from_structures(atoms, "from_ase takes an ase.Atoms")

    @classmethod
    def from_pymatgen(cls, structure: Any) -> Self:
        """Make a system from a `Structure` or a `Molecule` of pymatgen, or a batch from a list.

        The types are the atomic numbers, so every site must be ordered. `pbc` is that of the
        lattice, and the cell vectors of the other axes become zero.

        Examples:
            >>> import vicinal
            >>> from pymatgen.core import Lattice, Structure
            >>> salt = Structure(Lattice.cubic(4.1), ["Cs", "Cl"], [[0, 0, 0], [0.5, 0.5, 0.5]])
            >>> vicinal.System.from_pymatgen(salt).types.tolist()
            [55, 17]
        """
        return cls._from_structures(structure, "from_pymatgen takes a Structure or a Molecule")

    @classmethod
    def _from_structures(cls, atoms: Any, usage: str) -> Self:
        if isinstance(atoms, Iterable) and not is_atoms(atoms):
            atoms = list(atoms)
        if not (
            is_atoms(atoms) or (atoms and isinstance(atoms, list) and all(map(is_atoms, atoms)))
        ):
            raise InputError(f"{usage}, or a list of one or more of them")
        parts = parts_of(atoms)
        # ASE changes `pbc` in place, which would no longer fit the rows that are zeroed here.
        parts["pbc"] = parts["pbc"].copy()
        parts["cell"] = np.where(parts["pbc"][..., None], parts["cell"], 0.0)
        return cls(**parts)

    @classmethod
    def concatenate(cls, systems: Iterable[System]) -> Self:
        """Join systems or batches into one batch. Gradients flow back to the original arrays.

        They must all have the same unit, framework and device. One search of the batch is faster
        than a search for each of many small systems.

        Examples:
            >>> import vicinal
            >>> atom = vicinal.System([18], [[0.0, 0.0, 0.0]])
            >>> dimer = vicinal.System([1, 1], [[0.0, 0.0, 0.0], [0.0, 0.0, 0.74]])
            >>> vicinal.System.concatenate([atom, dimer]).batch_ptr.tolist()
            [0, 1, 3]
        """
        systems = list(systems)
        if not systems or not all(isinstance(each, System) for each in systems):
            raise InputError("concatenate takes a list of one or more Systems")
        return cls._from_arrays(parts_of(systems), (unit_of(systems),))

    def to_ase(self) -> Atoms | list[Atoms]:
        """Copy the system into a new `ase.Atoms`, or a batch into a list of them.

        The lengths are converted to Å. The types must be atomic numbers.

        Examples:
            >>> import vicinal
            >>> dimer = vicinal.System([1, 1], [[0.0, 0.0, 0.0], [0.0, 0.0, 0.74]])
            >>> dimer.to_ase().get_chemical_formula()
            'H2'
        """
        import ase.data

        scale, count = units.factor(self.length_unit, units.ANGSTROM), self.num_systems
        types, positions, cell, pbc = (
            to_host(name, getattr(self, name)) for name in _ARRAY_NAMES[:4]
        )
        for atom in np.flatnonzero((types < 0) | (types >= len(ase.data.chemical_symbols)))[:1]:
            raise InputError(
                f"atom {atom} has type {types[atom]}, but ASE needs atomic numbers",
                "map the types to those",
            )
        positions = scale * positions.astype(np.float64)
        cells, pbc = (
            stacked(scale * cell.astype(np.float64), (count, 3, 3)),
            stacked(pbc, (count, 3)),
        )
        ends = [0, len(types)] if self.batch_ptr is None else to_host("batch_ptr", self.batch_ptr)
        structures = [
            ase.Atoms(numbers=types[a:b], positions=positions[a:b], cell=cells[k], pbc=pbc[k])
            for k, (a, b) in enumerate(zip(ends[:-1], ends[1:], strict=True))  # noqa: RUF007
        ]
        return structures[0] if self.batch_ptr is None else structures

    def to_unit(self, length_unit: str) -> Self:
        """Return the same system in another unit of length. This needs the `units` extra.

        The arrays keep their framework, device and dtype, and gradients flow through the
        conversion. Give later cutoffs in the new unit.

        Examples:
            >>> import vicinal
            >>> system = vicinal.System([18], [[0.0, 0.0, 0.5]], length_unit="nm")
            >>> system.to_unit("angstrom").positions.tolist()
            [[0.0, 0.0, 5.0]]
        """
        scale, arrays = units.factor(self.length_unit, length_unit), self._arrays()
        if scale != 1.0:
            arrays |= {"positions": self.positions * scale, "cell": self.cell * scale}
        return self._from_arrays(arrays, (length_unit,))

    def __getstate__(self) -> dict[str, Any]:
        return _PICKLE_FORMAT.stamp(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, state = _PICKLE_FORMAT.read(state)
        self._set_fields(state, state["length_unit"])
        register_pytrees()

    def __repr__(self) -> str:
        try:
            sizes = f"num_atoms={self.num_atoms}, num_systems={self.num_systems}"
        except (AttributeError, IndexError):  # The leaves of a pytree need not be arrays.
            sizes = f"positions={self.positions!r}"
        return f"System({sizes}, length_unit={self.length_unit!r})"


PYTREES.append((System, lambda s: (s._arrays(), (s.length_unit,)), System._from_arrays))
