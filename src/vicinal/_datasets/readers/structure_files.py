"""Reads structure files in two steps, so that the slow one can run on another machine.

`FrameReader` splits a file into records without parsing them, where the format allows that.
`parse_records` then turns the records into `ase.Atoms`, or `parse_frames` into `Frame`s.
"""

import contextlib
import functools
import io
import itertools
import operator
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..files import (
    BadRecord,
    Doubt,
    as_text,
    describe_error,
    is_compressed,
    is_content_error,
    open_bytes,
    reading,
    shorten,
)
from ..paths import AnyPath
from . import ase_formats, databases, frame_splitters, md_formats
from .cif import parse_cif
from .formats import BINARY_TRAJECTORIES, DATABASES, OWN_FORMATS, ase_format, format_of
from .formats import check_format as check_format
from .frames import Frame
from .macromolecules import parse_pdb_model
from .molfiles import parse_molfile
from .parsed import Parsed
from .text_ranges import byte_range

# A smaller file that cannot be split into frames is sent to a worker unparsed.
_MAX_WHOLE_FILE_BYTES = 2**18
_BYTES_PER_ATOM, BYTES_PER_RECORD = 50, 200  # Roughly their size as text.
_CUT_SHORT = {"cut_short": "its last line has no line end, so it may be cut short"}


class _SplitFormat(NamedTuple):
    split: Callable[[Iterable[str]], Iterator[frame_splitters.FrameText]]
    parse: Callable[[str], Parsed]


_SPLIT_FORMATS = {
    "extxyz": _SplitFormat(frame_splitters.split_xyz, ase_formats.parse_extxyz_frame),
    "gro": _SplitFormat(frame_splitters.split_gro, md_formats.parse_gro_frame),
    "lammps-dump-text": _SplitFormat(
        frame_splitters.split_lammps_dump, ase_formats.parse_dump_frame
    ),
    "mol2": _SplitFormat(frame_splitters.split_mol2, md_formats.parse_mol2_molecule),
    "pdb": _SplitFormat(frame_splitters.split_pdb, parse_pdb_model),
    "sdf": _SplitFormat(frame_splitters.split_sd_file, parse_molfile),
    "vasp-xdatcar": _SplitFormat(
        frame_splitters.split_xdatcar,
        functools.partial(ase_formats.parse_frame, file_format="vasp-xdatcar"),
    ),
    "xyz": _SplitFormat(
        frame_splitters.split_xyz, functools.partial(ase_formats.parse_frame, file_format="xyz")
    ),
}


class StructureRecord(NamedTuple):
    file: str
    frame: int
    line: int | None
    atoms: Any
    doubts: tuple[Doubt, ...] = ()

    def as_bad_record(self, message: str) -> BadRecord:
        return BadRecord(self.file, self.frame, self.line, message)


class FileRange(NamedTuple):
    """Bytes of a text file that hold whole frames, or keys of a database's rows."""

    begin: int
    end: int
    first_frame: int
    first_line: int
    file_format: str
    frames: int


class _UnparsedFrame(NamedTuple):
    file: str
    frame: int
    line: int
    file_format: str
    text: str


class _UnparsedFile(NamedTuple):
    file: str
    file_format: str
    path: str  # Some readers look for other files next to it.
    content: bytes


# What a `FrameReader` yields. `parse_records` turns the last two kinds into the first two.
RawRecord = StructureRecord | BadRecord | _UnparsedFrame | _UnparsedFile


def approximate_bytes(record: RawRecord) -> int:
    if isinstance(record, _UnparsedFrame | _UnparsedFile):
        return BYTES_PER_RECORD + len(record[-1])
    return BYTES_PER_RECORD + (
        _BYTES_PER_ATOM * len(record.atoms) if isinstance(record, StructureRecord) else 0
    )


@contextlib.contextmanager
def _plain_path(path: AnyPath) -> Iterator[str]:
    """For readers that open a file themselves: an unpacked file with a suffix in lower case."""
    is_plain = path.is_file() and path.suffix == path.suffix.lower() and not is_compressed(path)
    if isinstance(path, Path) and (is_plain or path.is_dir()):
        yield str(path.absolute())
        return
    with tempfile.TemporaryDirectory() as folder, open_bytes(path) as (content, _):
        copy = Path(folder, (path.stem if is_compressed(path) else path.name).lower())
        with copy.open("wb") as file:
            shutil.copyfileobj(content, file)
        yield str(copy)


class FrameReader:
    """Yields the records of one file. If the format allows, only one is in memory at a time."""

    def __init__(
        self, path: AnyPath, file: str, file_format: str | None, part: FileRange | None = None
    ) -> None:
        self._path, self._file, self._file_format, self._part = path, file, file_format, part
        self._file_on_disk: IO[bytes] | None = None

    def bytes_read(self) -> int:
        raw = self._file_on_disk
        return raw.tell() if raw is not None and not raw.closed and raw.seekable() else 0

    def __iter__(self) -> Iterator[RawRecord]:
        frames = self._part.first_frame if self._part else 0
        with reading(self._path):
            try:
                for record in self._records():
                    frames += 1
                    yield record
            except Exception as error:  # The readers can raise any exception.
                if not is_content_error(error):
                    raise
                yield _unreadable(self._file, frames, error, self._part)

    def _records(self) -> Iterator[RawRecord]:
        if (part := self._part) is not None:
            yield from self._records_of(part, part.file_format)
            return
        path, file, file_format = self._path, self._file, format_of(self._path, self._file_format)
        if file_format in DATABASES:
            with _plain_path(path) as name:
                yield from _numbered(file, file_format, databases.read_rows(name, file_format))
            return
        is_trajectory = file_format in BINARY_TRAJECTORIES
        if is_trajectory or not (file_format in OWN_FORMATS or ase_format(file_format).acceptsfd):
            read = md_formats.read_trajectory if is_trajectory else ase_formats.read_file
            with _plain_path(path) as name:
                yield from _numbered(file, file_format, read(name, file_format))
            return
        with open_bytes(path) as (content, self._file_on_disk):
            if file_format in _SPLIT_FORMATS:
                with as_text(content) as text:
                    yield from _split_frames(file, file_format, text)
            elif len(start := content.read(_MAX_WHOLE_FILE_BYTES)) < _MAX_WHOLE_FILE_BYTES:
                yield _UnparsedFile(file, file_format, str(path.absolute()), start)
            else:
                whole = content if path.is_file() else io.BytesIO(start + content.read())
                yield from _read_whole_file(file, file_format, whole)

    def _records_of(self, part: FileRange, file_format: str) -> Iterator[RawRecord]:
        if file_format in DATABASES:
            rows = databases.read_rows(str(self._path), file_format, range(part.begin, part.end))
            yield from _numbered(self._file, file_format, rows, part.first_frame)
            return
        with self._path.open("rb") as file, as_text(byte_range(file, part.begin, part.end)) as text:
            yield from _split_frames(self._file, file_format, text, *part[2:4])


def _unreadable(
    file: str, frame: int, error: Exception, part: FileRange | None = None
) -> BadRecord:
    extent = "the file cannot be read" + " from here on" * (frame > 0)
    if part is not None:
        extent = f"frames {frame} to {part.first_frame + part.frames - 1} cannot be read"
    return BadRecord(file, frame, None, f"{extent}: {describe_error(error)}")


def _split_frames(
    file: str, file_format: str, lines: Iterable[str], first_frame: int = 0, first_line: int = 1
) -> Iterator[RawRecord]:
    frame, frames = -1, _SPLIT_FORMATS[file_format].split(lines)
    for frame, (line, text, fault) in enumerate(frames, first_frame):
        yield (
            BadRecord(file, frame, line + first_line - 1, shorten(fault))
            if fault
            else _UnparsedFrame(file, frame, line + first_line - 1, file_format, text)
        )
    if frame < 0:
        raise _no_atoms(file_format)


def count_frames(lines: Iterable[str], file_format: str) -> tuple[int, int]:
    """The numbers of frames and of lines."""
    counter = itertools.count()
    counted = map(operator.itemgetter(0), zip(lines, counter, strict=False))
    return sum(1 for _ in _SPLIT_FORMATS[file_format].split(counted)), next(counter)


def _no_atoms(file_format: str) -> ValueError:
    return ValueError(
        f"it is empty, or as {file_format} has no atoms; --format names another format"
    )


def _record(file: str, frame: int, line: int | None, parsed: Parsed) -> StructureRecord:
    doubts = tuple([Doubt(file, frame, *each) for each in parsed.doubts.items()])
    return StructureRecord(file, frame, line, parsed.atoms, doubts)


def _numbered(
    file: str, file_format: str, frames: Iterable[Parsed | str], first_frame: int | None = None
) -> Iterator[StructureRecord | BadRecord]:
    """Make the records of a file that is not split. A string says why a frame is unusable.

    With a `first_frame` they are only a part of the file, which need have no atoms.
    """
    has_atoms = first_frame is not None
    for frame, parsed in enumerate(frames, first_frame or 0):
        if isinstance(parsed, str):
            yield BadRecord(file, frame, None, parsed)
        else:
            has_atoms = has_atoms or len(parsed.atoms) > 0
            yield _record(file, frame, None, parsed)
    if not has_atoms:
        raise _no_atoms(file_format)


def _read_whole_file(
    file: str, file_format: str, content: IO[bytes]
) -> Iterator[StructureRecord | BadRecord]:
    content.seek(0)
    if file_format != "cif" and ase_format(file_format).isbinary:
        yield from _numbered(file, file_format, ase_formats.read_file(content, file_format))
        return
    content.seek(max(content.seek(0, io.SEEK_END) - 1, 0))
    ends_in_number = content.read(1) in tuple(bytes([each]) for each in b"0123456789.")
    content.seek(0)
    with as_text(content) as text:
        is_cif = file_format == "cif"
        frames = parse_cif(text.read()) if is_cif else ase_formats.read_file(text, file_format)
        yield from _numbered(file, file_format, _doubt_last(frames) if ends_in_number else frames)


def _doubt_last(frames: Iterable[Parsed]) -> Iterator[Parsed]:
    held: list[Parsed] = []
    try:
        for parsed in frames:
            yield from held
            held = [parsed]
    except Exception:
        yield from held
        raise
    yield from (Parsed(last.atoms, last.doubts | _CUT_SHORT) for last in held)


class _NamedBytes(io.BytesIO):
    name = ""


def parse_records(records: Iterable[RawRecord]) -> Iterator[StructureRecord | BadRecord]:
    for record in records:
        if isinstance(record, _UnparsedFrame):
            yield _parse_frame(record)
        elif isinstance(record, _UnparsedFile):
            yield from _parse_file(record)
        else:
            yield record


def parse_frames(
    records: Sequence[RawRecord], keys: Sequence[str]
) -> list[StructureRecord | BadRecord]:
    """As `parse_records`, but their `atoms` are `Frame`s with the values of these keys."""
    batch = [
        k
        for k, record in enumerate(records)
        if type(record) is _UnparsedFrame and record[3] == "extxyz" and record.text[-1] == "\n"
    ]
    texts: list[Any] = [records[k][-1] for k in batch]
    simple = dict(zip(batch, ase_formats.parse_extxyz_frames(texts, keys), strict=True))
    found: list[StructureRecord | BadRecord] = []
    for k, record in enumerate(records):
        if (frame := simple.get(k)) is not None:
            assert isinstance(record, _UnparsedFrame)
            found.append(StructureRecord(record.file, record.frame, record.line, frame))
            continue
        if keys and type(record) is _UnparsedFrame and record.file_format == "extxyz":
            parsed: Iterable[Any] = [_parse_frame(record, ase_formats.parse_whole_extxyz_frame)]
        else:
            parsed = parse_records([record])
        for each in parsed:
            is_bad = isinstance(each, BadRecord)
            found.append(
                each if is_bad else each._replace(atoms=Frame.from_atoms(each.atoms, keys))
            )
    return found


def _parse_frame(
    record: _UnparsedFrame, parse: Callable[[str], Parsed] | None = None
) -> StructureRecord | BadRecord:
    try:
        parsed = (parse or _SPLIT_FORMATS[record.file_format].parse)(record.text)
    except Exception as error:
        if not is_content_error(error):
            raise
        return BadRecord(*record[:3], f"it cannot be read: {describe_error(error)}")
    if record.text[-1] != "\n" and record.file_format != "sdf":  # A molfile marks its own end.
        parsed = Parsed(parsed.atoms, parsed.doubts | _CUT_SHORT)
    return _record(*record[:3], parsed)


def _parse_file(record: _UnparsedFile) -> list[StructureRecord | BadRecord]:
    content, found = _NamedBytes(record.content), list[StructureRecord | BadRecord]()
    content.name = record.path
    try:
        found.extend(_read_whole_file(record.file, record.file_format, content))
    except Exception as error:
        # The content is in memory, so an `OSError` is about a file that should be next to it.
        if not (is_content_error(error) or isinstance(error, OSError)):
            raise
        found.append(_unreadable(record.file, len(found), error))
        trimmed = record.content.rstrip() + b"\n"
        # Some of ASE's readers fail on blank lines at the end, so try again without them.
        is_ase_text = not (record.file_format == "cif" or ase_format(record.file_format).isbinary)
        if len(trimmed) < len(record.content) and is_ase_text:
            return _parse_file(record._replace(content=trimmed))
    return found
