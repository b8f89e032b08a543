"""Reads tables of SMILES. The delimiter and the columns are guessed from the first lines."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._mcs.molecules.rdkit_molecules import is_smiles
from ...errors import InputError

_SAMPLE_LINES = 50
_SPACES = " "
_WORD = re.compile(r"\S+(?: \|[^|]*\|)?")  # It includes the extension of a CXSMILES.
_NAME_HEADINGS = (r"name|title", r"id", r".*name", r".*[ _.-]id")  # The best comes first.
_WORDS_OF_HEADINGS = re.compile(
    r"(smiles?|smi|structures?|molecules?|mol|compounds?|ligands?|can|canonical|isomeric|iso|cx"
    r"|standard|std|parent|rdkit|openeye|string|\b[a-z0-9]\b|[ ._#-])+"
)

_Row = tuple[int, list[str]]  # Its line number and its cells.


class SmilesRow(NamedTuple):
    line: int
    smiles: str
    name: str
    fault: str = ""


def read_table(lines: Iterator[str], column: str | None, smiles_first: bool) -> Iterator[SmilesRow]:
    """Yield the rows. `column` is the heading of the SMILES, or their column's number from 1.

    With `smiles_first`, the first column is chosen if several could hold the SMILES. That is the
    convention in a `.smi` file.
    """
    head: list[str] = []
    for text in lines:
        head.append(text)
        if len(head) >= _SAMPLE_LINES and sum(bool(each.strip()) for each in head) >= _SAMPLE_LINES:
            break
    delimiter, sample, likely = _guess_delimiter(head, smiles_first and column is None)
    header, index = _find_column(sample, likely, column, smiles_first or delimiter == _SPACES)
    first, headings = header or (_end_of_title(sample, index, delimiter), [])
    name_index = _name_column(headings, index)
    joins_name = delimiter == _SPACES and name_index >= len(headings) - 1 and name_index > index
    width = len(headings) or _usual_width([row for row in sample if row[0] > first])
    # A delimiter within a name shifts the later cells, and "N" of "N,N-dimethyl" is a SMILES.
    may_shift = index > 0 or bool(headings and delimiter != _SPACES)
    for line, cells in _rows(itertools.chain(head, lines), delimiter, strict=True):
        smiles = _cell(cells, index)
        if line > first and not (index == 0 and smiles.startswith("#")):
            name = " ".join(cells[name_index:]) if joins_name else _cell(cells, name_index)
            fault = "" if smiles else "it has no SMILES"
            if may_shift and any(cells[width:]):
                fault = (
                    f"it has {len(cells)} cells, but the table has {width} columns; "
                    "put quotes around names, with commas or tabs between the cells"
                )
            yield SmilesRow(line, smiles, name, fault)


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _rows(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[_Row]:
    """Yield the rows that are not blank."""
    if delimiter == _SPACES:
        yield from (row for row in enumerate(map(_WORD.findall, lines), 1) if row[1])
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"the row on line {line} has a stray quote ({error})") from None


def _usual_width(rows: list[_Row]) -> int:
    widths = collections.Counter(len(cells) for _, cells in rows)
    return min(widths, key=lambda width: (-widths[width], width), default=0)


def _guess_delimiter(head: list[str], smiles_first: bool) -> tuple[str, list[_Row], list[int]]:
    """Return the delimiter that reveals the most SMILES, its rows, and the likely columns."""
    text, splits = "".join(head).replace('"', ","), []
    for delimiter in [*(each for each in "\t;," if each in text), _SPACES]:
        rows = list(_rows(head, delimiter, strict=False))
        indices = (k for _, cells in rows for k, cell in enumerate(cells) if is_smiles(cell))
        counts = collections.Counter(indices)
        most = max(counts.values(), default=0)
        likely = [k for k in sorted(counts) if 2 * counts[k] > most]
        splits.append(((most, smiles_first * counts[0]), delimiter, rows, likely))
    return max(splits, key=lambda split: split[0])[1:]


def _find_column(
    sample: list[_Row], likely: list[int], column: str | None, smiles_first: bool
) -> tuple[_Row | None, int]:
    """Return the header row, if there is one, and the index of the column with the SMILES."""
    if column is not None and not column.isdecimal():
        for row in sample:
            if column.casefold() in (headings := [cell.casefold() for cell in row[1]]):
                return row, headings.index(column.casefold())
        raise InputError(f"it has no column {column!r}")
    likely = likely if column is None else [int(column) - 1]
    if -1 in likely:
        raise InputError("--column counts from 1")
    above = list(itertools.takewhile(lambda row: not _has_smiles(row, likely), sample))
    header, indices = None, likely or [0]
    for row in above:
        cells = [cell.casefold() for cell in row[1]]
        plain = [k for k in likely if _is_plain_heading(_cell(cells, k))]
        named = [k for k, cell in enumerate(cells) if cell == "smiles" and column is None]
        # The word "smiles" in a title is not a heading.
        named = [k for k in named if k in likely or not smiles_first] or plain
        if named or (likely and _is_header(cells, likely, sample[len(above) :])):
            header, indices = row, named or likely
    if len(indices) > 1 and not (header is None and smiles_first and indices[0] == 0):
        numbers = " and ".join(str(k + 1) for k in indices)
        raise InputError(f"columns {numbers} could hold the SMILES", "choose one with --column")
    return header, indices[0]


def _has_smiles(row: _Row, indices: list[int]) -> bool:
    return any(is_smiles(_cell(row[1], k)) for k in indices)


def _is_plain_heading(cell: str) -> bool:
    has_word = re.search("[a-z]{3}", cell)
    return bool(has_word and _WORDS_OF_HEADINGS.fullmatch(cell.replace("_", " ")))


def _is_header(cells: list[str], indices: list[int], records: list[_Row]) -> bool:
    """Judge a row by its other cells, so that a faulty SMILES is not taken for a heading."""
    says_smiles = any("smiles" in _cell(cells, k) for k in indices)
    patterns = _NAME_HEADINGS if says_smiles else _NAME_HEADINGS[:2]
    return any(
        re.fullmatch("|".join(patterns), cell)
        or (says_smiles and not _is_number(cell) and _has_numbers(records, k))
        for k, cell in enumerate(cells)
        if k not in indices and cell
    )


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell, re.IGNORECASE))


def _has_numbers(records: list[_Row], index: int) -> bool:
    return bool(records) and all(_is_number(_cell(cells, index)) for _, cells in records)


def _end_of_title(sample: list[_Row], index: int, delimiter: str) -> int:
    """Return the last line of a title above a table that has no header, or 0.

    Such a title is recognized only if it is several words in the first cell.
    """
    end = 0
    for line, cells in sample if delimiter != _SPACES else []:
        if any(cells[1:]) or " " not in cells[0] or is_smiles(cells[0].split()[0]) or not index:
            break
        end = line
    return end


def _name_column(headings: list[str], index: int) -> int:
    for pattern, (k, heading) in itertools.product(_NAME_HEADINGS, enumerate(headings)):
        if k != index and re.fullmatch(pattern, heading, re.IGNORECASE):
            return k
    return 0 if index else 1
