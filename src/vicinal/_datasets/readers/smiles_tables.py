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
_PLAIN_NAME_HEADINGS = r"name|title", r"id"
_MOLECULE = r"(molecule|mol|compound|cmpd|ligand|drug)[ _.-]?"
_NAME_HEADINGS = (  # The best comes first. ChEMBL gives every molecule an ID, but few a name.
    rf"({_MOLECULE})?chembl[ _.-]?id",
    *_PLAIN_NAME_HEADINGS,
    rf"{_MOLECULE}name",
    rf"{_MOLECULE}id|.*[ _.-]id|(.* )?cid",
    r".*name",
)
# An export of activities also names the things that a molecule was measured with.
_OTHER_SUBJECT = re.compile(
    r"target|assay|activity|document|organism|tissue|protein|uniprot|\b(doc|src|cell|gene)\b"
)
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


def read_table(
    lines: Iterator[str], column: str | None, name_column: str | None, smiles_first: bool
) -> Iterator[SmilesRow]:
    """Yield the rows. `column` and `name_column` are each a heading, or a column's number from 1.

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
    if name_column is not None and not name_column.isdecimal():
        # This heading also tells the header, but a name in a record must not pass for it.
        above = list(itertools.takewhile(lambda row: not _has_smiles(row, [index]), sample))
        header, name_index = _find_heading([header] if header else above, name_column)
    first, headings = header or (_end_of_title(sample, index, delimiter), [])
    records = [row for row in sample if row[0] > first]
    if name_column is None:
        name_index = _guess_name_column(headings, index, records)
    elif name_column.isdecimal():
        name_index = int(name_column) - 1
        count = max([len(headings), *(len(cells) for _, cells in records)])
        if not 0 <= name_index < count:
            raise InputError(f"--name-column is {name_column}, but its columns are 1 to {count}")
    joins_name = delimiter == _SPACES and name_index >= len(headings) - 1 and name_index > index
    width = len(headings) or _usual_width(records)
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
        return _find_heading(sample, column)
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


def _find_heading(rows: list[_Row], heading: str) -> tuple[_Row, int]:
    for row in rows:
        if heading.casefold() in (headings := [cell.casefold() for cell in row[1]]):
            return row, headings.index(heading.casefold())
    raise InputError(f"it has no column {heading!r}")


def _has_smiles(row: _Row, indices: list[int]) -> bool:
    return any(is_smiles(_cell(row[1], k)) for k in indices)


def _is_plain_heading(cell: str) -> bool:
    has_word = re.search("[a-z]{3}", cell)
    return bool(has_word and _WORDS_OF_HEADINGS.fullmatch(cell.replace("_", " ")))


def _is_header(cells: list[str], indices: list[int], records: list[_Row]) -> bool:
    """Judge a row by its other cells, so that a faulty SMILES is not taken for a heading."""
    says_smiles = any("smiles" in _cell(cells, k) for k in indices)
    patterns = _NAME_HEADINGS if says_smiles else _PLAIN_NAME_HEADINGS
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


def _guess_name_column(headings: list[str], index: int, records: list[_Row]) -> int:
    """The best heading whose column has no gaps, or else the best, or else the first column."""
    words = [heading.casefold().replace("_", " ") for heading in headings]
    own = [k for k, word in enumerate(words) if k != index and not _OTHER_SUBJECT.search(word)]
    named = [k for pattern in _NAME_HEADINGS for k in own if re.fullmatch(pattern, words[k])]
    with_smiles = [row for row in records if _has_smiles(row, [index])]
    full = [k for k in named if all(_cell(cells, k) for _, cells in with_smiles)]
    # An index that points past the headings leaves the molecules without names.
    return next(iter(full + named + own), len(headings) if len(headings) > 1 else int(not index))
