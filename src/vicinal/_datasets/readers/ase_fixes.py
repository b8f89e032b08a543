"""Corrects or rejects the structures that ASE misreads without a warning."""

import re
from typing import Any

import numpy as np

from ...errors import InputError

_NO_ELEMENTS = "vicinal_has_only_types"  # A key of `atoms.info`.
_HAS_LATTICE = re.compile(r"""(?<![\w"'])lattice\s*=\s*["'\[{][\s\[0.,]*-?[\d.]*[1-9]""", re.I)
_PROPERTIES = re.compile(r"Properties\s*=\s*\S+")
_POSITIONS = re.compile(r"\b(pos|positions):[RI]:3")


def fix_atoms(atoms: Any, file_format: str, text: str = "") -> Any:
    """Correct what ASE has read, or raise `ValueError` if that is not possible.

    `text` is the text of the frame, if the file was split into frames.
    """
    if file_format == "extxyz":
        _check_comment(atoms, text.split("\n", 2)[1])
    elif file_format == "proteindatabank" and np.allclose(atoms.cell.array, np.eye(3)):
        atoms.pbc, atoms.cell = False, None  # In PDB, a unit cube means no crystal.
    elif file_format in ("sdf", "mol") and "V3000" in text:
        raise ValueError("ASE reads no V3000 molfile; save it as V2000")
    elif file_format == "lammps-dump-text":
        columns = re.search(r"ITEM: ATOMS(.*)", text)
        atoms.info[_NO_ELEMENTS] = not (columns and {"element", "mass"} & set(columns[1].split()))
    elif file_format.startswith("lammps"):
        atoms.info[_NO_ELEMENTS] = not atoms.has("masses")
    return atoms


def _check_comment(atoms: Any, comment: str) -> None:
    if (columns := _PROPERTIES.search(comment)) and not _POSITIONS.search(columns[0]):
        raise ValueError("its Properties have no column pos:R:3")
    if not atoms.cell.array.any() and _HAS_LATTICE.search(comment):
        raise ValueError('ASE misses its cell; write Lattice="...", after no stray quote')


def require_elements(structures: list[Any]) -> None:
    """Raise if a structure has only LAMMPS types, which ASE mistakes for atomic numbers."""
    if any(atoms.info.get(_NO_ELEMENTS) for atoms in structures):
        raise InputError(
            "it has LAMMPS types, but no elements",
            "dump the column element or mass, or use no option that needs elements",
        )
