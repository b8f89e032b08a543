"""Splits text into the frames of a trajectory, and checks that each frame is complete.

The libraries load or index a whole file. Some also lose frames without a warning: those after a
blank line in XYZ, and those after an END or without an ENDMDL in PDB.
"""

import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class FrameText(NamedTuple):
    line: int  # Where the frame starts, from 1.
    text: str
    fault: str = ""  # Why the frame is unusable, if it is.


def _count_fault(announced: int, found: int) -> str:
    return f"it announces {announced} atoms, but has lines for {found}" * (found != announced)


def split_xyz(lines: Iterable[str]) -> Iterator[FrameText]:
    first_line, count, frame_lines, surplus = 0, -1, list[str](), 0

    def finish_frame() -> FrameText:
        if count < 0:
            return FrameText(first_line, "", "an XYZ frame must start with its number of atoms")
        found = max(len(frame_lines) + surplus - 2, 0)
        if found != count:
            found -= sum(text.lstrip().startswith("VEC") for text in frame_lines[2:])
        return FrameText(
            first_line,
            "".join(frame_lines) + "\n" * (len(frame_lines) == 1),
            _count_fault(count, found),
        )

    for number, text in enumerate(lines, 1):
        word = text.strip()
        if len(frame_lines) == 1:  # This is the comment line.
            frame_lines.append(text)
        elif word.isdecimal():
            if first_line:
                yield finish_frame()
            first_line, count, frame_lines, surplus = number, int(word), [text], 0
        elif word and 1 < len(frame_lines) < count + 5:
            frame_lines.append(text)
        elif word:
            first_line, surplus = first_line or number, surplus + 1
    if first_line:
        yield finish_frame()


_PDB_COORDINATES = re.compile(r"(?!REMARK|SIGATM).{30}( *+-?\d++\.\d{3}){3}|\W.{0,7}(ATOM|HETATM)")
_PDB_NUMBERS = {"CRYST1": (6, 15, 24, 33, 40, 47, 54), "ATOM": (30, 38, 46, 54)}  # Their bounds.


def _pdb_number_fault(number: int, text: str, record: str) -> str:
    """gemmi would read a field that is no number, such as ********, as 0."""
    try:
        for start, end in itertools.pairwise(_PDB_NUMBERS[record]):
            float(text[start:end])
    except ValueError:
        return f"line {number} lacks a number in columns {start + 1} to {end}"
    return ""


def split_pdb(lines: Iterable[str]) -> Iterator[FrameText]:
    """The cell and the symmetry apply to later models too, so each model gets a copy of them."""
    header, atoms, first_line, is_open = dict[str, str](), list[str](), 0, False
    fault, cell_fault, unused_cell_line = "", "", 0
    for number, text in enumerate(itertools.chain(lines, ["MODEL"]), 1):
        if text.startswith(("ATOM", "HETATM")):
            first_line = first_line if atoms else number
            fault = fault or _pdb_number_fault(number, text, "ATOM")
            atoms.append(text)
        elif text.startswith("CRYST1"):
            unused_cell_line = number * (text != header.get("CRYST1")) or unused_cell_line
            header["CRYST1"], cell_fault = text, _pdb_number_fault(number, text, "CRYST1")
        elif text.startswith(("SCALE", "MTRIX")):
            header[text[:10]] = text
        elif text.startswith(("END", "MODEL")) and not text.startswith(("ENDROOT", "ENDBRANCH")):
            begins = text.startswith("MODEL")
            if atoms:
                if is_open and begins:
                    fault = "the model has no ENDMDL; it may be cut short"
                head = [line.rstrip("\n") + "\n" for line in header.values()]
                yield FrameText(first_line, "".join(head + atoms), fault or cell_fault)
                unused_cell_line = 0
            atoms, is_open, fault = [], begins, ""
        elif _PDB_COORDINATES.match(text):
            fault = f"line {number} has coordinates, but starts with neither ATOM nor HETATM"
        elif atoms and not text.endswith("\n"):  # More atoms may have followed this cut line.
            atoms[-1] = atoms[-1].rstrip("\n")
    if first_line and unused_cell_line:
        raise ValueError(f"line {unused_cell_line} has a cell, but no model comes after it")


def split_gro(lines: Iterable[str]) -> Iterator[FrameText]:
    """A frame is a title, the number of atoms, the atoms and the box."""
    first_line, rest = 1, iter(lines)
    while frame_lines := list(itertools.islice(rest, 2)):
        count = "".join(frame_lines[1:]).strip()
        if not count.isdecimal():
            if any(map(str.strip, itertools.chain(frame_lines, rest))):
                raise ValueError(f"line {first_line + 1} must be the number of atoms")
            return
        frame_lines += itertools.islice(rest, min(int(count) + 1, sys.maxsize))
        fault = f"it lacks some of its {count} atoms, or its box; it may be cut short"
        yield FrameText(
            first_line, "".join(frame_lines), fault * (len(frame_lines) < int(count) + 3)
        )
        first_line += len(frame_lines)


def split_mol2(lines: Iterable[str]) -> Iterator[FrameText]:
    start, first_line, frame_lines = "@<TRIPOS>MOLECULE", 0, list[str]()
    for number, text in enumerate(itertools.chain(lines, [start]), 1):
        if text.strip() == start:
            if first_line:
                yield FrameText(first_line, "".join(frame_lines))
            first_line, frame_lines = number, []
        frame_lines.append(text)


_BOUNDARY = re.compile(r"[pfsm]{1,2}")


def _has_boundaries(text: str) -> bool:
    return text.startswith("ITEM: BOX BOUNDS") and all(map(_BOUNDARY.fullmatch, text.split()[-3:]))


def split_lammps_dump(lines: Iterable[str]) -> Iterator[FrameText]:
    def finish_frame() -> FrameText:
        items = {
            text[:16].strip(): k for k, text in enumerate(frame_lines) if text.startswith("ITEM:")
        }
        at_count = items.get("ITEM: NUMBER OF", len(frame_lines)) + 1
        count = "".join(frame_lines[at_count : at_count + 1]).strip()
        at_atoms = [k for name, k in items.items() if name.startswith("ITEM: ATOMS")]
        if not (count.isdecimal() and at_atoms):
            return FrameText(
                first_line, "", "it lacks its NUMBER OF ATOMS or its ATOMS; it may be cut short"
            )
        # Without its boundaries, ASE would read the box as not periodic.
        if not any(map(_has_boundaries, frame_lines[: at_atoms[0]])):
            return FrameText(
                first_line, "", "its BOX BOUNDS do not end in three boundaries, like pp pp ff"
            )
        return FrameText(
            first_line,
            "".join(frame_lines),
            _count_fault(int(count), len(frame_lines) - at_atoms[0] - 1),
        )

    first_line, frame_lines, has_step = 1, list[str](), False
    for number, text in enumerate(lines, 1):
        if text.startswith(("ITEM: TIME", "ITEM: UNITS")):
            if has_step:
                yield finish_frame()
                first_line, frame_lines = number, []
            has_step = text.startswith("ITEM: TIMESTEP")
        if not text.isspace():
            frame_lines.append(text)
    if frame_lines:
        yield finish_frame()


_XDATCAR_HEADER_LINES = 7  # A comment, the scale, the cell, the elements and their counts.


def split_xdatcar(lines: Iterable[str]) -> Iterator[FrameText]:
    """If the cell changes, the header is repeated before each configuration."""
    header, frame_lines, first_line = list[str](), list[str](), 0
    for number, text in enumerate(itertools.chain(lines, ["Direct configuration"]), 1):
        if not text.lstrip().startswith("Direct configuration"):
            frame_lines.append(text)
            continue
        if first_line:
            count = sum(int(word) for word in "".join(header[-1:]).split() if word.isdecimal())
            rows = [row for row in frame_lines if not row.isspace()]
            has_header = (
                len(frame_lines) >= _XDATCAR_HEADER_LINES and frame_lines[-2].lstrip()[:1].isalpha()
            )
            rows = frame_lines[:-_XDATCAR_HEADER_LINES] if has_header else rows
            frame = "".join([*header, "Direct configuration= 1\n", *rows])
            yield FrameText(first_line, frame, _count_fault(count, len(rows)))
        if not first_line or has_header:
            header = frame_lines[-_XDATCAR_HEADER_LINES:]
        first_line, frame_lines = number, []


def split_sd_file(lines: Iterable[str]) -> Iterator[FrameText]:
    first_line, block = 1, list[str]()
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
            yield FrameText(first_line, text, fault)
        first_line, block = number + 1, []
