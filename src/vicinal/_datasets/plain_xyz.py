"""A short cut for the usual frame of extended XYZ, whose table NumPy parses faster than ASE."""

import functools
import re
from typing import Any

import numpy as np

_LEADING = "species:S:1:pos:R:3"
_LATTICE_FIRST = re.compile(r'Lattice="([-+.0-9eE ]+)" (?=[A-Za-z])')
_COLUMN = re.compile(r":(\w+):([RISL]):([1-9])")
_TYPES = {"R": "f8", "I": "i4", "S": "O", "L": "O"}
_OVERRIDING = {"Z", "numbers", "symbols", "positions"}  # ASE prefers these to the leading columns


def plain_frame(text: str) -> Any:
    """The `Atoms` of a whole frame, without its other columns.

    `None` for anything unusual or faulty, which ASE's reader must then read or refuse.
    """
    import ase.data

    _, comment, *lines = text.removesuffix("\n").split("\n")
    try:
        info = _keys_of(comment)
        row_type = _row_type(info.pop("Properties", _LEADING))
        if row_type is None or not lines:
            return None
        rows = np.loadtxt(lines, row_type, comments=None, ndmin=1)
        numbers = [ase.data.atomic_numbers[symbol] for symbol in rows["species"].tolist()]
        cell = info.pop("Lattice").T if "Lattice" in info else None
        pbc = info.pop("pbc", cell is not None)
        return ase.Atoms(numbers=numbers, positions=rows["pos"], cell=cell, pbc=pbc, info=info)
    except (ValueError, TypeError, LookupError):
        return None


def _keys_of(comment: str) -> dict[str, Any]:
    """ASE goes character by character, so it is spared the longest value."""
    from ase.io.extxyz import key_val_str_to_dict

    keys = {}
    if lattice := _LATTICE_FIRST.match(comment):
        keys["Lattice"] = np.array(lattice[1].split(), float).reshape(3, 3).T
        comment = comment[lattice.end() :]
    return keys | (key_val_str_to_dict(comment) if comment.strip() else {})


@functools.lru_cache(64)
def _row_type(properties: str) -> np.dtype | None:
    if not re.fullmatch(f"{_LEADING}({_COLUMN.pattern})*", properties):
        return None
    columns = _COLUMN.findall(properties, len(_LEADING))
    if any(name in _OVERRIDING for name, _, _ in columns):
        return None
    others = [(name, _TYPES[letter], (int(width),)) for name, letter, width in columns]
    return np.dtype([("species", "O"), ("pos", "f8", (3,)), *others])
