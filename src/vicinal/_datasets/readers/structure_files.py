"""Reads structure files in two steps, so that the slow one can run on another machine.

`FrameReader` splits a file into records without parsing them, where the format allows that.
`parse_records` then turns the records into `ase.Atoms`.
"""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...errors import InputError
from ..files import (
    BadRecord,
    Doubt,
    as_text,
    describe_error,
    is_compressed,
    is_content_error,
    open_bytes,
    reading,
)
from .ase_fixes import fix_atoms
from .fast_extxyz import parse_simple_frame
from .frame_splitters import SPLITTERS

# A smaller file that cannot be split into frames is sent to a worker unparsed.
_MAX_WHOLE_FILE_BYTES = 2**18
_BYTES_PER_ATOM, _BYTES_PER_RECORD = 50, 200  # Roughly their size as text.


class StructureRecord(NamedTuple):
    file: str
    frame: int
    line: int | None
    atoms: Any
    doubts: tuple[Doubt, ...] = ()

    def as_bad_record(self, message: str) -> BadRecord:
        return BadRecord(self.file, self.frame, self.line, message)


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
        return _BYTES_PER_RECORD + len(record[-1])
    return _BYTES_PER_RECORD + (
        _BYTES_PER_ATOM * len(record.atoms) if isinstance(record, StructureRecord) else 0
    )


def _ase_format(file_format: str) -> Any:
    from ase.io.formats import get_ioformat

    return get_ioformat(file_format)


def check_format(file_format: str | None) -> None:
    from ase.io.formats import ioformats

    if file_format is not None and not (
        file_format in ioformats and ioformats[file_format].can_read
    ):
        raise InputError(
            f"ASE reads no format {file_format!r}", "give --format one of `ase info --formats`"
        )


def _guess_format(path: Path) -> str:
    from ase.io.formats import UnknownFileTypeError, filetype

    if not (path.is_file() or path.is_dir()):
        raise ValueError("a pipe can be read only once; name its format with --format")
    if path.is_file():
        with open_bytes(path) as (content, _):
            if b"ITEM: " in content.read(9):  # ASE does not recognize a dump with CRLF.
                return "lammps-dump-text"
    name = str(path.absolute())  # ASE mistakes some relative names for database addresses.
    try:
        if is_compressed(path) and not path.suffix.islower():
            return str(_ase_format(filetype(name.removesuffix(path.suffix), read=False)).name)
        return str(_ase_format(filetype(name)).name)
    except UnknownFileTypeError as error:
        message = f"empty, or not a format that ASE knows ({error}); name one with --format"
        raise ValueError(message) from None


@contextlib.contextmanager
def _uncompressed_path(path: Path) -> Iterator[str]:
    """For readers that open a file themselves: an unpacked copy with a suffix in lower case."""
    if path.is_dir() or (path.suffix == path.suffix.lower() and not is_compressed(path)):
        yield str(path.absolute())
        return
    with tempfile.TemporaryDirectory() as folder, open_bytes(path) as (content, _):
        copy = Path(folder, (path.stem if is_compressed(path) else path.name).lower())
        with copy.open("wb") as file:
            shutil.copyfileobj(content, file)
        yield str(copy)


class FrameReader:
    """Yields the records of one file. If the format allows, only one is in memory at a time."""

    def __init__(self, path: Path, file: str, file_format: str | None) -> None:
        self._path, self._file, self._file_format = path, file, file_format
        self._file_on_disk: IO[bytes] | None = None

    def bytes_read(self) -> int:
        raw = self._file_on_disk
        return raw.tell() if raw is not None and not raw.closed and raw.seekable() else 0

    def __iter__(self) -> Iterator[RawRecord]:
        frames = 0
        with reading(self._path):
            try:
                for record in self._records():
                    frames += 1
                    yield record
            except Exception as error:  # ASE's readers can raise any exception.
                if not is_content_error(error):
                    raise
                yield _unreadable(self._file, frames, error)

    def _records(self) -> Iterator[RawRecord]:
        path, name = self._path, str(self._path.absolute())
        reader = _ase_format(self._file_format or _guess_format(path))
        if not reader.acceptsfd:
            with _uncompressed_path(path) as name:
                yield from _read_with_ase(self._file, reader.name, name)
            return
        with open_bytes(path) as (content, self._file_on_disk):
            if reader.name in SPLITTERS:
                with as_text(content) as text:
                    yield from _split_frames(self._file, reader.name, text)
            elif len(start := content.read(_MAX_WHOLE_FILE_BYTES)) < _MAX_WHOLE_FILE_BYTES:
                yield _UnparsedFile(self._file, reader.name, name, start)
            else:
                content.seek(0)
                with _open_for_ase(reader, content) as source:
                    yield from _read_with_ase(self._file, reader.name, source)


def _open_for_ase(reader: Any, content: IO[bytes]) -> IO[Any]:
    """Remove a byte-order mark, which would hide the first atom or the cell from ASE."""
    if not reader.isbinary:
        return as_text(content)
    if reader.name == "cif":  # It is text, although ASE opens it as bytes.
        with as_text(content) as text:
            return io.BytesIO(text.read().encode("latin1", "replace"))
    return content


def _unreadable(file: str, frame: int, error: Exception) -> BadRecord:
    extent = "the file cannot be read" + " from here on" * (frame > 0)
    return BadRecord(file, frame, None, f"{extent}: {describe_error(error)}")


def _split_frames(file: str, file_format: str, lines: Iterable[str]) -> Iterator[RawRecord]:
    frame = -1
    for frame, (line, text, fault) in enumerate(SPLITTERS[file_format](lines)):
        yield (
            BadRecord(file, frame, line, fault)
            if fault
            else _UnparsedFrame(file, frame, line, file_format, text)
        )
    if frame < 0:
        raise _no_atoms(file_format)


def _no_atoms(file_format: str) -> ValueError:
    return ValueError(
        f"it is empty, or as {file_format} has no atoms; --format names another format"
    )


def _read_with_ase(file: str, file_format: str, source: Any) -> Iterator[StructureRecord]:
    import ase.io

    has_atoms = False
    for frame, atoms in enumerate(
        ase.io.iread(source, ":", file_format, do_not_split_by_at_sign=True)
    ):
        has_atoms = has_atoms or len(atoms) > 0
        yield StructureRecord(file, frame, None, fix_atoms(atoms, file_format))
    if not has_atoms:
        raise _no_atoms(file_format)


class _NamedBytes(io.BytesIO):
    name = ""


def parse_records(records: Iterable[RawRecord]) -> Iterator[StructureRecord | BadRecord]:
    readers: dict[str, Any] = {}
    for record in records:
        if isinstance(record, StructureRecord | BadRecord):
            yield record
            continue
        if record.file_format not in readers:
            readers[record.file_format] = _ase_format(record.file_format)
        if isinstance(record, _UnparsedFile):
            yield from _parse_file(record, readers[record.file_format])
        else:
            yield _parse_frame(record, readers[record.file_format])


def _parse_frame(record: _UnparsedFrame, reader: Any) -> StructureRecord | BadRecord:
    try:
        atoms = parse_simple_frame(record.text) if record.file_format == "extxyz" else None
        if atoms is None:
            index = () if reader.single else (slice(0, 1),)
            atoms = next(reader.read(io.StringIO(record.text), *index))
        return StructureRecord(*record[:3], fix_atoms(atoms, record.file_format, record.text))
    except Exception as error:
        if not is_content_error(error):
            raise
        return BadRecord(*record[:3], f"it cannot be read: {describe_error(error)}")


def _parse_file(record: _UnparsedFile, reader: Any) -> list[StructureRecord | BadRecord]:
    content, found = _NamedBytes(record.content), list[StructureRecord | BadRecord]()
    content.name = record.path
    try:
        with _open_for_ase(reader, content) as source:
            found.extend(_read_with_ase(record.file, record.file_format, source))
    except MemoryError:
        raise
    except Exception as error:
        found.append(_unreadable(record.file, len(found), error))
        trimmed = record.content.rstrip() + b"\n"
        # Some readers fail on blank lines at the end, so try again without them.
        if len(trimmed) < len(record.content) and not reader.isbinary:
            return _parse_file(record._replace(content=trimmed), reader)
    return found
