"""Cutting text into the frames of a trajectory, and checking that each is whole.

ASE's readers hold or index a whole file, and some lose frames in silence: those after a blank line
in XYZ, after the first in an SD file, or an unterminated last one in PDB.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Cut(NamedTuple):
    line: int
    text: str
    fault: str = ""


def _miscounted(announced: int, found: int) -> str:
    return f"it announces {announced} atoms, but has lines for {found}" * (found != announced)


def _xyz(lines: Iterable[str]) -> Iterator[Cut]:
    first, count, held, surplus = 0, -1, list[str](), 0

    def ended() -> Cut:
        if count < 0:
            return Cut(first, "", "an XYZ frame must start with its number of atoms")
        found = max(len(held) + surplus - 2, 0)
        if found != count:
            found -= sum(text.lstrip().startswith("VEC") for text in held[2:])
        return Cut(first, "".join(held) + "\n" * (len(held) == 1), _miscounted(count, found))

    for number, text in enumerate(lines, 1):
        word = text.strip()
        if len(held) == 1:  # the comment
            held.append(text)
        elif word.isdecimal():
            if first:
                yield ended()
            first, count, held, surplus = number, int(word), [text], 0
        elif word and 1 < len(held) < count + 5:
            held.append(text)
        elif word:
            first, surplus = first or number, surplus + 1
    if first:
        yield ended()


_PDB_COORDINATES = re.compile(r"(?!REMARK|SIGATM).{30}( *-?\d+\.\d{3}){3}|\W.{0,7}(ATOM|HETATM)")


def _pdb(lines: Iterable[str]) -> Iterator[Cut]:
    """The cell and the origin hold for later models too."""
    header, atoms, first, is_open, fault = dict[str, str](), list[str](), 0, False, ""
    for number, text in enumerate(itertools.chain(lines, ["MODEL"]), 1):
        if text.startswith(("CRYST1", "ORIGX")):
            header[text[:6]] = text
        elif text.startswith(("ATOM", "HETATM")):
            first = first if atoms else number
            atoms.append(text.rstrip("\n") + "\n")
        elif text.startswith(("END", "MODEL")) and not text.startswith(("ENDROOT", "ENDBRANCH")):
            begins = text.startswith("MODEL")
            if atoms:
                fault = (
                    "the model has no ENDMDL; it may be cut short" if is_open and begins else fault
                )
                yield Cut(first, "".join([*header.values(), *atoms]), fault)
            atoms, is_open, fault = [], begins, ""
        elif _PDB_COORDINATES.match(text):
            fault = f"line {number} has coordinates, but starts with neither ATOM nor HETATM"


_BOX_BOUNDS = re.compile(r"ITEM: BOX BOUNDS.*(\s+[pfsm]{1,2}){3}\s*")


def _lammps_dump(lines: Iterable[str]) -> Iterator[Cut]:
    def ended() -> Cut:
        items = {text[:16].strip(): k for k, text in enumerate(held) if text.startswith("ITEM:")}
        at_count = items.get("ITEM: NUMBER OF", len(held)) + 1
        count = "".join(held[at_count : at_count + 1]).strip()
        at_atoms = [k for name, k in items.items() if name.startswith("ITEM: ATOMS")]
        if not (count.isdecimal() and at_atoms):
            return Cut(first, "", "it lacks its NUMBER OF ATOMS or its ATOMS; it may be cut short")
        if not any(map(_BOX_BOUNDS.fullmatch, held[: at_atoms[0]])):  # ASE would take it for open
            return Cut(first, "", "its BOX BOUNDS do not end in three boundaries, like pp pp ff")
        return Cut(first, "".join(held), _miscounted(int(count), len(held) - at_atoms[0] - 1))

    first, held, has_step = 1, list[str](), False
    for number, text in enumerate(lines, 1):
        if text.startswith(("ITEM: TIME", "ITEM: UNITS")):
            if has_step:
                yield ended()
                first, held = number, []
            has_step = text.startswith("ITEM: TIMESTEP")
        if not text.isspace():
            held.append(text)
    if held:
        yield ended()


_XDATCAR_HEADER = 7  # lines: a comment, the scale, the cell, the elements and their counts


def _xdatcar(lines: Iterable[str]) -> Iterator[Cut]:
    """With a changing cell, the header comes again before each configuration."""
    header, held, first = list[str](), list[str](), 0
    for number, text in enumerate(itertools.chain(lines, ["Direct configuration"]), 1):
        if not text.lstrip().startswith("Direct configuration"):
            held.append(text)
            continue
        if first:
            count = sum(int(word) for word in "".join(header[-1:]).split() if word.isdecimal())
            rows = [row for row in held if not row.isspace()]
            has_header = len(held) >= _XDATCAR_HEADER and held[-2].lstrip()[:1].isalpha()
            rows = held[:-_XDATCAR_HEADER] if has_header else rows
            frame = "".join([*header, "Direct configuration= 1\n", *rows])
            yield Cut(first, frame, _miscounted(count, len(rows)))
        if not first or has_header:
            header = held[-_XDATCAR_HEADER:]
        first, held = number, []


def sd_records(lines: Iterable[str]) -> Iterator[Cut]:
    first, block = 1, list[str]()
    for number, line in enumerate(itertools.chain(lines, ["$$$$"]), 1):
        if line.rstrip() != "$$$$":
            block.append(line)
            continue
        ends, fault = sum(each.startswith("M  END") for each in block), ""
        if ends > 1:
            fault = "the record has several molecules; end each with $$$$"
        elif not ends:
            fault = "the record has no END line; it may be cut short"
        if (text := "".join(block)).strip():
            yield Cut(first, text, fault)
        first, block = number + 1, []


# By ASE's names for the formats.
CUTTERS: dict[str, Callable[[Iterable[str]], Iterator[Cut]]] = {
    "xyz": _xyz,
    "extxyz": _xyz,
    "proteindatabank": _pdb,
    "lammps-dump-text": _lammps_dump,
    "vasp-xdatcar": _xdatcar,
    "sdf": sd_records,
    "mol": sd_records,
}
