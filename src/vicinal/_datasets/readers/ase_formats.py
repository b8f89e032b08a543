"""The formats that ASE reads. What it would misread without a warning is refused here."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...errors import VicinalError
from .elements import guessed_elements_doubt, without_elements
from .fast_extxyz import parse_simple_frames
from .frames import Frame
from .parsed import Parsed

# A possessive quantifier never backtracks, so these take linear time.
_HAS_LATTICE = re.compile(r"""(?<![\w"'])lattice\s*+=\s*+["'\[{][-+\s\[0.,]*+[1-9]""", re.I)
_PROPERTIES = re.compile(r"Properties\s*+=\s*+\S+")
_POSITIONS = re.compile(r"\b(pos|positions):[RI]:3")
_COLUMN_WIDTH = re.compile(r":[RISL]:(\d++)")


def _read_frame(text: str, file_format: str) -> Any:
    from ase.io.formats import ioformats

    return next(ioformats[file_format].read(io.StringIO(text), slice(0, 1)))


def parse_frame(text: str, file_format: str) -> Parsed:
    return Parsed(_read_frame(text, file_format), {})


def parse_extxyz_frames(texts: Sequence[str], keys: Sequence[str]) -> list[Frame | None]:
    """`None` for each frame that must go to `parse_extxyz_frame`."""
    frames = parse_simple_frames(texts, keys)
    for k, frame in enumerate(frames):
        if frame is not None and _misses_cell(frame.cell, texts[k]):
            frames[k] = None
    return frames


def parse_extxyz_frame(text: str) -> Parsed:
    import ase

    (frame,) = parse_extxyz_frames([text], ())
    if frame is None:
        return parse_whole_extxyz_frame(text)
    parts = {name: getattr(frame, name) for name in ("positions", "cell", "pbc", "info")}
    return Parsed(ase.Atoms(numbers=frame.numbers, **parts), {})


def parse_whole_extxyz_frame(text: str) -> Parsed:
    """With ASE's reader, which keeps all keys and columns."""
    parsed = _parse_unusual_frame(text, text.split("\n", 2)[1])
    if _misses_cell(parsed.atoms.cell.array, text):
        raise ValueError('ASE misses its cell; write Lattice="...", after no stray quote')
    return parsed


def _misses_cell(cell: Any, text: str) -> bool:
    return not (cell[0, 0] or cell.any()) and bool(_HAS_LATTICE.search(text.split("\n", 2)[1]))


def _parse_unusual_frame(text: str, comment: str) -> Parsed:
    columns = found[0] if (found := _PROPERTIES.search(comment)) else "species:S:1:pos:R:3"
    if not _POSITIONS.search(columns):
        raise ValueError("its Properties have no column pos:R:3")
    # ASE makes an object for each column before it looks at the rows.
    if found and sum(map(int, _COLUMN_WIDTH.findall(columns))) > len(text):
        raise ValueError("its Properties have more columns than its rows")
    parsed = Parsed(atoms := _read_frame(text, "extxyz"), {})
    has_elements = "species" in columns or atoms.numbers.any() or not len(atoms)
    return parsed if has_elements else without_elements(parsed)


def parse_dump_frame(text: str) -> Parsed:
    head, marker, table = text.partition("ITEM: ATOMS")
    heading, *rows = table.splitlines()
    columns = set(heading.split())
    if not columns & {"element", "mass", "type"}:  # ASE needs one of them.
        text = "\n".join([f"{head}{marker}{heading} type", *(f"{row} 1" for row in rows), ""])
    atoms = _read_frame(text, "lammps-dump-text")
    return Parsed(atoms, {}) if "element" in columns else _from_lammps(atoms, "mass" in columns)


def _from_lammps(atoms: Any, has_masses: bool) -> Parsed:
    """Without masses, ASE mistakes LAMMPS types for atomic numbers."""
    if has_masses:
        return Parsed(atoms, guessed_elements_doubt(len(atoms), "masses"))
    return without_elements(Parsed(atoms, {}))


def read_file(source: Any, file_format: str) -> Iterator[Parsed]:
    import ase.io

    if file_format == "lammps-data":  # ASE takes quadratic time for a run of spaces.
        source = io.StringIO("".join(" ".join(line.split()) + "\n" for line in source))
    try:
        for atoms in ase.io.iread(source, ":", file_format, do_not_split_by_at_sign=True):
            is_lammps = file_format.startswith("lammps")
            yield _from_lammps(atoms, atoms.has("masses")) if is_lammps else Parsed(atoms, {})
    except ImportError as error:
        raise VicinalError(f"ASE needs another package to read {file_format}: {error}") from None
    except RuntimeError as error:
        if isinstance(error.__cause__, StopIteration):
            raise ValueError("it ends too early; it may be cut short") from None
        raise
