"""A `System`, a structure of ASE or pymatgen, or a list of them, as the arguments of a search."""

import sys
from typing import Any

import numpy as np

from ..._arrays.detection import check_together, framework_or_numpy
from ..._arrays.framework import Array
from ..._arrays.host import is_foreign
from ..._arrays.units import ANGSTROM, is_same_unit
from ...errors import InputError

Parts = dict[str, Any]


class Structure:
    """What a search knows of a `System`."""

    types: Array
    positions: Array
    cell: Array
    pbc: Array
    batch_ptr: Array
    length_unit: str


def is_atoms(value: object) -> bool:
    """Whether this is an `ase.Atoms`, or a `Structure` or a `Molecule` of pymatgen."""
    return _is_ase(value) or _is_pymatgen(value)


# If a module was never imported, nothing can be of its classes.
def _is_ase(value: object) -> bool:
    module = sys.modules.get("ase.atoms")
    return module is not None and isinstance(value, module.Atoms)


def _is_pymatgen(value: object) -> bool:
    module = sys.modules.get("pymatgen.core.structure")
    return module is not None and isinstance(value, module.SiteCollection)


def geometry_of(atoms: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positions, the cell and the pbc of anything that `is_atoms`."""
    if _is_ase(atoms):
        return atoms.positions, atoms.cell.array, atoms.pbc
    positions = np.asarray(atoms.cart_coords, np.float64).reshape(-1, 3)
    if not hasattr(atoms, "lattice"):
        return positions, np.zeros((3, 3)), np.zeros(3, bool)
    return positions, atoms.lattice.matrix, np.array(atoms.lattice.pbc, bool)


def _atomic_numbers(atoms: Any, index: int | None) -> np.ndarray:
    if _is_ase(atoms):
        return atoms.numbers  # type: ignore[no-any-return]
    for number, site in enumerate(atoms):
        if not site.is_ordered:
            where = "" if index is None else f" of item {index}"
            raise InputError(
                f"site {number}{where} is disordered ({site.species_string}), so it has no type",
                "order the structure first; a search needs no types, and takes it as it is",
            )
    return np.array(atoms.atomic_numbers, np.int64)


def holds_systems(value: Any) -> bool:
    if not isinstance(value, (list, tuple)):
        return isinstance(value, Structure)
    if len(value) == 0 or not (isinstance(value[0], Structure) or is_atoms(value[0])):
        return False
    return any([isinstance(item, Structure) for item in value])  # noqa: C419


def refuse_own_parts(given: Parts, bringer: str) -> None:
    for name in ("cell", "pbc", "batch_ptr", "batch_idx"):
        if given.get(name) is not None:
            raise InputError(
                f"{name} cannot be passed with {bringer}, which bring their own",
                "leave it out, or pass the positions as an array",
            )


def with_systems(arguments: Parts) -> Parts:
    """A call's arguments, with the parts of any systems in the place of `positions`."""
    systems = arguments["positions"]
    if not holds_systems(systems):
        return arguments
    refuse_own_parts(arguments, "Systems")
    parts = parts_of(systems, with_types=False)
    return arguments | {name: parts[name] for name in parts if parts[name] is not None}


def unit_of(value: Any) -> str:
    """The length unit of systems or `ase.Atoms`, which must all have the same one."""
    items = value if isinstance(value, (list, tuple)) else [value]
    units = [item.length_unit if isinstance(item, Structure) else ANGSTROM for item in items]
    for index, unit in enumerate(units):
        if not is_same_unit(unit, units[0]):
            raise InputError(
                f"item {index} of the list is in {unit}, but the first in {units[0]}",
                "convert them with to_unit",
            )
    return units[0]


def parts_of(value: Any, with_types: bool = True) -> Parts:
    """The arrays of a system or a structure; those of a list are joined, with their gradients."""
    if not isinstance(value, (list, tuple)):
        return _own_parts(value, None, with_types)
    unit_of(value)
    items = [_own_parts(item, index, with_types) for index, item in enumerate(value)]
    like = items[0]["positions"]
    for index, item in enumerate(items if is_foreign(like) else []):
        if is_foreign(item["positions"]):
            check_together(framework_or_numpy(like), f"item {index}", item["positions"], like)
    if len({is_foreign(item["positions"]) for item in items}) > 1:
        raise InputError(
            "some items of the list hold NumPy's arrays and some do not", "convert them"
        )
    offsets: list[Any] = [np.zeros(1, np.int64)]
    cells, flags, atoms = [], [], 0
    for item in items:
        ptr, size = item["batch_ptr"], item["positions"].shape[0]
        count = 1 if ptr is None else ptr.shape[0] - 1
        offsets.append(np.array([atoms + size]) if ptr is None else _widened(ptr[1:]) + atoms)
        cells.append(stacked(item["cell"], (count, 3, 3)))
        flags.append(stacked(item["pbc"], (count, 3)))
        atoms += size
    return {
        "types": _joined([item["types"] for item in items], like) if with_types else None,
        "positions": _joined([item["positions"] for item in items], like),
        "cell": _joined(cells, like),
        "pbc": _joined(flags, like),
        "batch_ptr": _joined(offsets, like),
    }


def _own_parts(item: Any, index: int | None, with_types: bool) -> Parts:
    if isinstance(item, Structure):
        positions, cell, pbc = item.positions, item.cell, item.pbc
        types, ptr = item.types if with_types else None, item.batch_ptr
    elif is_atoms(item):
        positions, cell, pbc = geometry_of(item)
        types, ptr = _atomic_numbers(item, index) if with_types else None, None
    else:
        raise InputError(
            f"item {index} of the list is a {type(item).__name__}, not a System or an ase.Atoms"
        )
    return {"types": types, "positions": positions, "cell": cell, "pbc": pbc, "batch_ptr": ptr}


def stacked(array: Array, shape: tuple[int, ...]) -> Array:
    """A cell or a pbc, repeated for each system if there is only one."""
    if array.ndim == len(shape):
        return array
    if shape[0] == 1:
        return array[None, ...]
    return framework_or_numpy(array).xp.broadcast_to(array, shape)


def _widened(offsets: Array) -> Array:
    framework = framework_or_numpy(offsets)
    return framework.xp.astype(offsets, framework.index_dtype())


def _joined(arrays: list[Array], like: Array) -> Array:
    if not any([is_foreign(array) for array in arrays]):  # noqa: C419
        return np.concatenate(arrays)
    framework = framework_or_numpy(like)
    return framework.xp.concat([framework.asarray(array, like) for array in arrays])
