"""A fast path for the usual frames of extended XYZ: NumPy parses their rows faster than ASE."""

import functools
import re
from typing import Any

import numpy as np

_LEADING_COLUMNS = "species:S:1:pos:R:3"
_LATTICE_FIRST = re.compile(r'Lattice="([-+.0-9eE ]+)" (?=[A-Za-z])')
_COLUMN = re.compile(r":(\w+):([RISL]):([1-9])")
_DTYPES = {"R": "f8", "I": "i4", "S": "O", "L": "O"}
# If a frame has one of these columns, ASE uses it instead of the leading ones.
_OVERRIDING = {"Z", "numbers", "symbols", "positions"}


def parse_simple_frame(text: str) -> Any:
    """Return the `Atoms` of a frame, without any columns other than the species and positions.

    Returns `None` for an unusual or faulty frame. ASE's reader then reads or rejects it.
    """
    import ase.data

    _, comment, *lines = text.removesuffix("\n").split("\n")
    try:
        info = _parse_comment(comment)
        row_dtype = _row_dtype(info.pop("Properties", _LEADING_COLUMNS))
        if row_dtype is None or not lines:
            return None
        rows = np.loadtxt(lines, row_dtype, comments=None, ndmin=1)
        numbers = [ase.data.atomic_numbers[symbol] for symbol in rows["species"].tolist()]
        cell = info.pop("Lattice").T if "Lattice" in info else None
        pbc = info.pop("pbc", cell is not None)
        return ase.Atoms(numbers=numbers, positions=rows["pos"], cell=cell, pbc=pbc, info=info)
    except (ValueError, TypeError, LookupError):
        return None


def _parse_comment(comment: str) -> dict[str, Any]:
    """ASE parses one character at a time, so the long `Lattice` value is parsed here instead."""
    from ase.io.extxyz import key_val_str_to_dict

    keys = {}
    if lattice := _LATTICE_FIRST.match(comment):
        keys["Lattice"] = np.array(lattice[1].split(), float).reshape(3, 3).T
        comment = comment[lattice.end() :]
    return keys | (key_val_str_to_dict(comment) if comment.strip() else {})


@functools.lru_cache(64)
def _row_dtype(properties: str) -> np.dtype | None:
    """The dtype of one atom's row, or `None` if the columns need ASE."""
    if not re.fullmatch(f"{_LEADING_COLUMNS}({_COLUMN.pattern})*", properties):
        return None
    columns = _COLUMN.findall(properties, len(_LEADING_COLUMNS))
    if any(name in _OVERRIDING for name, _, _ in columns):
        return None
    others = [(name, _DTYPES[letter], (int(width),)) for name, letter, width in columns]
    return np.dtype([("species", "O"), ("pos", "f8", (3,)), *others])
