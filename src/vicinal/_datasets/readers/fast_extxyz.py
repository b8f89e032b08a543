"""A fast path for the usual frames of extended XYZ: NumPy parses the rows of many at once."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .frames import Frame

_LEADING_COLUMNS = "species:S:1:pos:R:3"
_COLUMN = re.compile(r":(\w+):([RISL]):([1-9])")
_DTYPES = {"R": "f8", "I": "i4", "S": "O", "L": "O"}
# If a frame has one of these columns, ASE uses it instead of the leading ones.
_OVERRIDING = {"Z", "numbers", "symbols", "positions"}
# A plain comment has only `key=word` and `key="words"`, and nothing that ASE treats specially.
_ENTRY = re.compile(r'(([\w-]++)=(?:"([^"]++)"|([^ "=]++))(?: ++|$))', re.ASCII)
_SPECIAL = str.maketrans("", "", "\\'{}[]")
_NUMBERS = re.compile(r"[-+.0-9eE ]++")
_PBC = {
    " ".join(letters): np.array([each == "T" for each in letters])
    for letters in itertools.product("TF", repeat=3)
}
_NO_CELL = np.zeros((3, 3))


class _Header(NamedTuple):
    """A frame whose comment has been parsed."""

    position: int  # among the frames
    rows: str  # with a line end after each
    cell: np.ndarray
    pbc: np.ndarray
    info: dict[str, Any]


def parse_simple_frames(texts: Sequence[str], keys: Sequence[str] = ()) -> list[Frame | None]:
    """The frames, with the values of these keys and columns. Their `info` has only a `name`.

    An unusual or faulty frame gives `None`. ASE's reader then reads or rejects it.
    """
    groups: dict[str, list[_Header]] = {}  # by their columns
    for position, text in enumerate(texts):
        _, comment, rows = (text if text[-1] == "\n" else text + "\n").split("\n", 2)
        try:
            properties, cell, pbc, info = _parse_comment(comment, keys)
        except (ValueError, TypeError, LookupError):
            continue
        if rows:
            groups.setdefault(properties, []).append(_Header(position, rows, cell, pbc, info))
    frames: list[Frame | None] = [None] * len(texts)
    for properties, headers in groups.items():
        if (row_dtype := _row_dtype(properties)) is not None:
            _parse_rows(headers, row_dtype, keys, frames)
    return frames


def _parse_comment(comment: str, keys: Sequence[str]) -> tuple[str, Any, Any, dict[str, Any]]:
    """The columns, the cell, the pbc, and the name and the wanted values."""
    if (words := _plain_words(comment)) is not None:  # ASE parses one character at a time.
        lattice, letters = words.get("Lattice"), words.get("pbc")
        if (letters is None or letters in _PBC) and "name" not in words:
            cell = _NO_CELL if lattice is None else _as_numbers(lattice).reshape(3, 3)
            pbc = _PBC[letters or ("F F F" if lattice is None else "T T T")]
            values = {key: _as_numbers(words[key]) for key in keys if key in words}
            return words.get("Properties", _LEADING_COLUMNS), cell, pbc, values
    from ase.io.extxyz import key_val_str_to_dict

    info = key_val_str_to_dict(comment) if comment.strip() else {}
    cell = np.array(info["Lattice"].T, float) if "Lattice" in info else _NO_CELL
    pbc = np.zeros(3, bool)
    pbc[:] = info.get("pbc", "Lattice" in info)
    wanted = {key: info[key] for key in (*keys, "name") if key in info}
    properties = info.get("Properties", _LEADING_COLUMNS)
    return properties if isinstance(properties, str) else "", cell, pbc, wanted


def _plain_words(comment: str) -> dict[str, str] | None:
    if not (comment.isascii() and comment.isprintable()) or comment.translate(_SPECIAL) != comment:
        return None
    words, length = {}, 0
    for entry, key, quoted, bare in _ENTRY.findall(comment):
        if key in words:
            return None
        words[key], length = quoted or bare, length + len(entry)
    return words if length == len(comment) else None


def _as_numbers(words: str) -> np.ndarray:
    if not _NUMBERS.fullmatch(words):
        raise ValueError
    return np.array(list(map(float, words.split())))


def _parse_rows(
    headers: list[_Header], row_dtype: np.dtype, keys: Sequence[str], frames: list[Frame | None]
) -> None:
    """Fill in `frames`. If a row is faulty, the frames are halved until its own is found."""
    from ase.data import atomic_numbers

    lines = "".join([header.rows for header in headers]).split("\n")[:-1]
    try:
        rows = np.loadtxt(lines, row_dtype, comments=None, ndmin=1)
        numbers = np.array(list(map(atomic_numbers.__getitem__, rows["species"].tolist())), int)
    except (ValueError, TypeError, LookupError):
        rows = None
    if rows is None or len(rows) != len(lines):
        middle = len(headers) // 2
        for half in (headers[:middle], headers[middle:]) if middle else ():
            _parse_rows(half, row_dtype, keys, frames)
        return
    positions, end = np.ascontiguousarray(rows["pos"]), 0
    columns = [(key, rows[key]) for key in keys if key in (row_dtype.names or ())]
    for position, text, cell, pbc, values in headers:
        own = slice(end, end := end + text.count("\n"))
        info = {"name": values.pop("name")} if "name" in values else {}
        for key, column in columns:
            values[key] = column[own]
        frames[position] = Frame(numbers[own], positions[own], cell, pbc, info, values)


@functools.lru_cache(64)
def _row_dtype(properties: str) -> np.dtype | None:
    """The dtype of one atom's row, or `None` if the columns need ASE."""
    if not re.fullmatch(f"{_LEADING_COLUMNS}({_COLUMN.pattern})*", properties):
        return None
    columns = _COLUMN.findall(properties, len(_LEADING_COLUMNS))
    if any(name in _OVERRIDING for name, _, _ in columns):
        return None
    others = [(name, _DTYPES[letter], (int(width),)) for name, letter, width in columns]
    try:
        return np.dtype([("species", "O"), ("pos", "f8", (3,)), *others])
    except ValueError:  # A name is repeated, or a width is absurd.
        return None
