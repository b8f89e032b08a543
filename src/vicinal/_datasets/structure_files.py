"""Files of structures, cut into pieces that ASE can parse later, and on another machine."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import InputError
from .files import (
    BadRecord,
    as_text,
    cause_of,
    is_compressed,
    is_of_the_content,
    open_bytes,
    reading,
)
from .framing import CUTTERS
from .misreadings import mended
from .plain_xyz import plain_frame

_LARGEST_WHOLE_FILE = 2**18
_BYTES_PER_ATOM, _BYTES_PER_PIECE = 50, 200  # about what they take as text


class Structure(NamedTuple):
    file: str
    frame: int
    line: int | None
    atoms: Any

    def refused(self, message: str) -> BadRecord:
        return BadRecord(self.file, self.frame, self.line, message)


class _Frame(NamedTuple):
    file: str
    frame: int
    line: int
    kind: str
    text: str


class _WholeFile(NamedTuple):
    file: str
    kind: str
    path: str  # some readers look for files beside it
    content: bytes


Piece = Structure | BadRecord | _Frame | _WholeFile


def weight(piece: Piece) -> int:
    if isinstance(piece, _Frame | _WholeFile):
        return _BYTES_PER_PIECE + len(piece[-1])
    return _BYTES_PER_PIECE + (
        _BYTES_PER_ATOM * len(piece.atoms) if isinstance(piece, Structure) else 0
    )


def _format(kind: str) -> Any:
    from ase.io.formats import get_ioformat

    return get_ioformat(kind)


def check_format(kind: str | None) -> None:
    from ase.io.formats import ioformats

    if kind is not None and not (kind in ioformats and ioformats[kind].can_read):
        raise InputError(f"ASE reads no format {kind!r}; give --format one of `ase info --formats`")


def _guess_format(path: Path) -> str:
    from ase.io.formats import UnknownFileTypeError, filetype

    if not (path.is_file() or path.is_dir()):
        raise ValueError("a pipe can be read only once; name its format with --format")
    if path.is_file():
        with open_bytes(path) as (content, _):
            if b"ITEM: " in content.read(9):  # which ASE would not know with CRLF
                return "lammps-dump-text"
    name = str(path.absolute())  # ASE takes some relative names for database addresses
    try:
        if is_compressed(path) and not path.suffix.islower():
            return str(_format(filetype(name.removesuffix(path.suffix), read=False)).name)
        return str(_format(filetype(name)).name)
    except UnknownFileTypeError as error:
        message = f"empty, or not a format that ASE knows ({error}); name one with --format"
        raise ValueError(message) from None


@contextlib.contextmanager
def _plainly_named(path: Path) -> Iterator[str]:
    """For readers that open a file themselves: unpacked, and with its suffix in lower case."""
    if path.is_dir() or (path.suffix == path.suffix.lower() and not is_compressed(path)):
        yield str(path.absolute())
        return
    with tempfile.TemporaryDirectory() as folder, open_bytes(path) as (content, _):
        copy = Path(folder, (path.stem if is_compressed(path) else path.name).lower())
        with copy.open("wb") as file:
            shutil.copyfileobj(content, file)
        yield str(copy)


class Cutter:
    """Yields the pieces of one file, with little of it in memory where its format allows."""

    def __init__(self, path: Path, file: str, kind: str | None) -> None:
        self._path, self._file, self._kind = path, file, kind
        self._raw: IO[bytes] | None = None

    def bytes_read(self) -> int:
        raw = self._raw
        return raw.tell() if raw is not None and not raw.closed and raw.seekable() else 0

    def __iter__(self) -> Iterator[Piece]:
        frames = 0
        with reading(self._path):
            try:
                for piece in self._pieces():
                    frames += 1
                    yield piece
            except Exception as error:  # ASE's readers raise whatever they happen to run into
                if not is_of_the_content(error):
                    raise
                yield _unreadable(self._file, frames, error)

    def _pieces(self) -> Iterator[Piece]:
        path, name = self._path, str(self._path.absolute())
        reader = _format(self._kind or _guess_format(path))
        if not reader.acceptsfd:
            with _plainly_named(path) as name:
                yield from _structures(self._file, reader.name, name)
            return
        with open_bytes(path) as (content, self._raw):
            if reader.name in CUTTERS:
                with as_text(content) as text:
                    yield from _frames(self._file, reader.name, text)
            elif len(start := content.read(_LARGEST_WHOLE_FILE)) < _LARGEST_WHOLE_FILE:
                yield _WholeFile(self._file, reader.name, name, start)
            else:
                content.seek(0)
                with _for_reader(reader, content) as source:
                    yield from _structures(self._file, reader.name, source)


def _for_reader(reader: Any, content: IO[bytes]) -> IO[Any]:
    """Left to ASE, a byte-order mark would hide the first record: an atom, or the cell."""
    if not reader.isbinary:
        return as_text(content)
    if reader.name == "cif":  # which is text, though ASE opens it as bytes
        with as_text(content) as text:
            return io.BytesIO(text.read().encode("latin1", "replace"))
    return content


def _unreadable(file: str, frame: int, error: Exception) -> BadRecord:
    extent = "the file cannot be read" + " from here on" * (frame > 0)
    return BadRecord(file, frame, None, f"{extent}: {cause_of(error)}")


def _frames(file: str, kind: str, lines: Iterable[str]) -> Iterator[Piece]:
    frame = -1
    for frame, (line, text, fault) in enumerate(CUTTERS[kind](lines)):
        yield (
            BadRecord(file, frame, line, fault) if fault else _Frame(file, frame, line, kind, text)
        )
    if frame < 0:
        raise _no_atoms(kind)


def _no_atoms(kind: str) -> ValueError:
    return ValueError(f"it is empty, or as {kind} has no atoms; --format names another format")


def _structures(file: str, kind: str, source: Any) -> Iterator[Structure]:
    import ase.io

    has_atoms = False
    for frame, atoms in enumerate(ase.io.iread(source, ":", kind, do_not_split_by_at_sign=True)):
        has_atoms = has_atoms or len(atoms) > 0
        yield Structure(file, frame, None, mended(atoms, kind))
    if not has_atoms:
        raise _no_atoms(kind)


class _Named(io.BytesIO):
    name = ""


def parsed(pieces: Iterable[Piece]) -> Iterator[Structure | BadRecord]:
    readers: dict[str, Any] = {}
    for piece in pieces:
        if isinstance(piece, Structure | BadRecord):
            yield piece
            continue
        reader = readers.get(piece.kind) or readers.setdefault(piece.kind, _format(piece.kind))
        yield from _whole(piece, reader) if isinstance(piece, _WholeFile) else [_one(piece, reader)]


def _one(piece: _Frame, reader: Any) -> Structure | BadRecord:
    try:
        atoms = plain_frame(piece.text) if piece.kind == "extxyz" else None
        if atoms is None:
            index = () if reader.single else (slice(0, 1),)
            atoms = next(reader.read(io.StringIO(piece.text), *index))
        return Structure(*piece[:3], mended(atoms, piece.kind, piece.text))
    except Exception as error:
        if not is_of_the_content(error):
            raise
        return BadRecord(*piece[:3], f"it cannot be read: {cause_of(error)}")


def _whole(piece: _WholeFile, reader: Any) -> list[Structure | BadRecord]:
    content, found = _Named(piece.content), list[Structure | BadRecord]()
    content.name = piece.path
    try:
        with _for_reader(reader, content) as source:
            found.extend(_structures(piece.file, piece.kind, source))
    except MemoryError:
        raise
    except Exception as error:
        found.append(_unreadable(piece.file, len(found), error))
        trimmed = piece.content.rstrip() + b"\n"
        if len(trimmed) < len(piece.content) and not reader.isbinary:  # some mind blank last lines
            return _whole(piece._replace(content=trimmed), reader)
    return found
