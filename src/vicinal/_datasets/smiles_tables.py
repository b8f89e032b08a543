"""Tables of SMILES as people save them. Their layout is told from their first lines."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._mcs.rdkit_molecules import is_smiles
from ..errors import InputError

_SAMPLE = 50
_SPACES = " "
_WORD = re.compile(r"\S+(?: \|[^|]*\|)?")  # with the extension of a CXSMILES
_NAME_HEADINGS = (r"name|title", r"id", r".*name", r".*[ _.-]id")  # the best first
_WORDS_OF_HEADINGS = re.compile(
    r"(smiles?|smi|structures?|molecules?|mol|compounds?|ligands?|can|canonical|isomeric|iso|cx"
    r"|standard|std|parent|rdkit|openeye|string|\b[a-z0-9]\b|[ ._#-])+"
)

_Row = tuple[int, list[str]]  # the number of its line, and its cells


class Record(NamedTuple):
    line: int
    smiles: str
    name: str
    fault: str = ""


def read_table(lines: Iterator[str], column: str | None, smiles_lead: bool) -> Iterator[Record]:
    """`column` is the heading of the SMILES, or their column's number from 1.

    If `smiles_lead`, as is the custom in a `.smi` file, the first column wins where two could.
    """
    head: list[str] = []
    for text in lines:
        head.append(text)
        if len(head) >= _SAMPLE and sum(bool(each.strip()) for each in head) >= _SAMPLE:
            break
    delimiter, sample, likely = _best_split(head, smiles_lead and column is None)
    header, place = _find_column(sample, likely, column, smiles_lead or delimiter == _SPACES)
    first, headings = header or (_end_of_title(sample, place, delimiter), [])
    name_place = _name_column(headings, place)
    joins_name = delimiter == _SPACES and name_place >= len(headings) - 1 and name_place > place
    width = len(headings) or _usual_width([row for row in sample if row[0] > first])
    # A delimiter within a name shifts the later cells, and "N" of "N,N-dimethyl" is a SMILES.
    may_shift = place > 0 or bool(headings and delimiter != _SPACES)
    for line, cells in _rows(itertools.chain(head, lines), delimiter, strict=True):
        smiles = _cell(cells, place)
        if line > first and not (place == 0 and smiles.startswith("#")):
            name = " ".join(cells[name_place:]) if joins_name else _cell(cells, name_place)
            fault = "" if smiles else "it has no SMILES"
            if may_shift and any(cells[width:]):
                fault = (
                    f"it has {len(cells)} cells, but the table has {width} columns; "
                    "put quotes around names, with commas or tabs between the cells"
                )
            yield Record(line, smiles, name, fault)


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


def _usual_width(rows: list[_Row]) -> int:
    widths = collections.Counter(len(cells) for _, cells in rows)
    return min(widths, key=lambda width: (-widths[width], width), default=0)


def _best_split(head: list[str], smiles_lead: bool) -> tuple[str, list[_Row], list[int]]:
    """The delimiter that reveals most SMILES, its rows, and the columns that have many."""
    text, splits = "".join(head).replace('"', ","), []
    for delimiter in [*(each for each in "\t;," if each in text), _SPACES]:
        rows = list(_rows(head, delimiter, strict=False))
        places = (k for _, cells in rows for k, cell in enumerate(cells) if is_smiles(cell))
        counts = collections.Counter(places)
        most = max(counts.values(), default=0)
        likely = [k for k in sorted(counts) if 2 * counts[k] > most]
        splits.append(((most, smiles_lead * counts[0]), delimiter, rows, likely))
    return max(splits, key=lambda split: split[0])[1:]


def _find_column(
    sample: list[_Row], likely: list[int], column: str | None, smiles_lead: bool
) -> tuple[_Row | None, int]:
    """And the row that names it, if any does."""
    if column is not None and not column.isdecimal():
        for row in sample:
            if column.casefold() in (headings := [cell.casefold() for cell in row[1]]):
                return row, headings.index(column.casefold())
        raise InputError(f"it has no column {column!r}")
    likely = likely if column is None else [int(column) - 1]
    if -1 in likely:
        raise InputError("--column counts from 1")
    above = list(itertools.takewhile(lambda row: not _has_smiles(row, likely), sample))
    header, places = None, likely or [0]
    for row in above:
        cells = [cell.casefold() for cell in row[1]]
        plain = [k for k in likely if _is_plain_heading(_cell(cells, k))]
        named = [k for k, cell in enumerate(cells) if cell == "smiles" and column is None]
        # A word of a title is no heading.
        named = [k for k in named if k in likely or not smiles_lead] or plain
        if named or (likely and _is_header(cells, likely, sample[len(above) :])):
            header, places = row, named or likely
    if len(places) > 1 and not (header is None and smiles_lead and places[0] == 0):
        numbers = " and ".join(str(k + 1) for k in places)
        raise InputError(f"columns {numbers} could hold the SMILES; choose one with --column")
    return header, places[0]


def _has_smiles(row: _Row, places: list[int]) -> bool:
    return any(is_smiles(_cell(row[1], k)) for k in places)


def _is_plain_heading(cell: str) -> bool:
    has_word = re.search("[a-z]{3}", cell)
    return bool(has_word and _WORDS_OF_HEADINGS.fullmatch(cell.replace("_", " ")))


def _is_header(cells: list[str], places: list[int], records: list[_Row]) -> bool:
    """Told by its other cells, as a faulty SMILES must not pass for an unusual heading."""
    says_smiles = any("smiles" in _cell(cells, k) for k in places)
    patterns = _NAME_HEADINGS if says_smiles else _NAME_HEADINGS[:2]
    return any(
        re.fullmatch("|".join(patterns), cell)
        or (says_smiles and not _is_number(cell) and _has_numbers(records, k))
        for k, cell in enumerate(cells)
        if k not in places and cell
    )


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell, re.IGNORECASE))


def _has_numbers(records: list[_Row], place: int) -> bool:
    return bool(records) and all(_is_number(_cell(cells, place)) for _, cells in records)


def _end_of_title(sample: list[_Row], place: int, delimiter: str) -> int:
    """Its line, or 0. With no header below it, only words in a first cell can be told for one."""
    end = 0
    for line, cells in sample if delimiter != _SPACES else []:
        if any(cells[1:]) or " " not in cells[0] or is_smiles(cells[0].split()[0]) or not place:
            break
        end = line
    return end


def _name_column(headings: list[str], place: int) -> int:
    for pattern, (k, heading) in itertools.product(_NAME_HEADINGS, enumerate(headings)):
        if k != place and re.fullmatch(pattern, heading, re.IGNORECASE):
            return k
    return 0 if place else 1
