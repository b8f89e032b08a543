"""Tables of SMILES as people save them. Their layout is told from their first lines."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._mcs.rdkit_molecules import is_smiles
from ..errors import InputError
from .files import warn

_SAMPLE = 50
_SPACES = " "
_WORD = re.compile(r"\S+(?: \|[^|]*\|)?")  # with the extension of a CXSMILES
_NAME_HEADINGS = (r"name|title", r"id", r".*name", r".*[ _.-]id")  # the best first

_Row = tuple[int, list[str]]  # the number of its line, and its cells


class Record(NamedTuple):
    line: int
    smiles: str
    name: str


def read_table(lines: Iterator[str], column: str | None, source: str) -> Iterator[Record]:
    """`column` is the heading of the SMILES, or their column's number from 1."""
    head: list[str] = []
    for text in lines:
        head.append(text)
        if len(head) >= _SAMPLE and sum(bool(each.strip()) for each in head) >= _SAMPLE:
            break
    delimiter, sample, counts = _best_split(head)
    header, place = _find_column(sample, counts, column, delimiter)
    if header is None:
        header = _unnamed_header(sample, place)
        if header is not None:
            warn(f"{source}: the molecules are taken to begin after line {header[0]}")
    first, headings = header or (0, [])
    name_place = _name_column(headings, place)
    for line, cells in _rows(itertools.chain(head, lines), delimiter, strict=True):
        smiles = _cell(cells, place)
        if line > first and not (place == 0 and smiles.startswith("#")):
            name = _cell(cells, name_place)
            if delimiter == _SPACES and name_place >= len(headings) - 1 and name_place > place:
                name = " ".join(cells[name_place:])
            yield Record(line, smiles, name)


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _rows(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[_Row]:
    """Those that are not blank."""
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


def _best_split(head: list[str]) -> tuple[str, list[_Row], collections.Counter[int]]:
    """The delimiter that reveals most SMILES, its rows, and the SMILES in each column."""
    text, splits = "".join(head).replace('"', ","), []
    for delimiter in [*(each for each in "\t;," if each in text), _SPACES]:
        rows = list(_rows(head, delimiter, strict=False))
        places = (k for _, cells in rows for k, cell in enumerate(cells) if is_smiles(cell))
        splits.append((delimiter, rows, collections.Counter(places)))
    return max(splits, key=lambda split: max(split[2].values(), default=0))


def _find_column(
    sample: list[_Row], counts: collections.Counter[int], column: str | None, delimiter: str
) -> tuple[_Row | None, int]:
    """And the row that names it, if any does."""
    if column is not None and not column.isdecimal():
        for row in sample:
            if column.casefold() in (headings := [cell.casefold() for cell in row[1]]):
                return row, headings.index(column.casefold())
        raise InputError(f"it has no column {column!r}")
    likely = [k for k in sorted(counts) if 2 * counts[k] > max(counts.values())]
    likely = likely if column is None else [int(column) - 1]
    if -1 in likely:
        raise InputError("--column counts from 1")
    header, places = None, likely or [0]
    for row in itertools.takewhile(lambda row: not _has_smiles(row, likely), sample):
        # A word of a title is no heading.
        named = {
            k: cell.casefold()
            for k, cell in enumerate(row[1])
            if "smiles" in cell.casefold()
            and (k in likely or (column is None and _SPACES not in cell + delimiter))
        }
        if named:
            header, places = row, [k for k in named if named[k] == "smiles"] or list(named)
    if len(places) > 1 and not (header is None and delimiter == _SPACES and places[0] == 0):
        numbers = " and ".join(str(k + 1) for k in places)
        raise InputError(f"columns {numbers} could hold the SMILES; choose one with --column")
    return header, places[0]


def _has_smiles(row: _Row, places: list[int]) -> bool:
    return any(is_smiles(_cell(row[1], k)) for k in places)


def _unnamed_header(sample: list[_Row], place: int) -> _Row | None:
    """The last row of words above the first SMILES. A faulty SMILES must not pass for one."""
    header = None
    for row in sample:
        cell = _cell(row[1], place)
        if is_smiles(cell):
            return header
        if place == 0 and cell.startswith("#"):
            continue
        outside_brackets = re.sub(r"\[.*?\]|Cl|Br", "", cell)
        foreign = re.findall(r"(?i)[^\W\d_bcfhinops]", outside_brackets)
        if len(foreign) < 2 and (cell or len(list(filter(None, row[1]))) > 1):
            return header
        header = row
    return None


def _name_column(headings: list[str], place: int) -> int:
    for pattern, (k, heading) in itertools.product(_NAME_HEADINGS, enumerate(headings)):
        if k != place and re.fullmatch(pattern, heading, re.IGNORECASE):
            return k
    return 0 if place else 1
