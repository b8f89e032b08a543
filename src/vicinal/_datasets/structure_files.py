"""Files of structures, cut into pieces that ASE can parse later, and on another machine."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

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
    """Of an XYZ file."""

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

    name = str(path.absolute())  # ASE takes some relative names for database addresses
    try:
        if is_compressed(path) and not path.suffix.islower():
            return str(_format(filetype(name.removesuffix(path.suffix), read=False)).name)
        return str(_format(filetype(name)).name)
    except UnknownFileTypeError as error:
        message = f"empty, or not a format that ASE knows ({error}); name one with --format"
        raise ValueError(message) from None


class Cutter:
    """Yields the pieces of one file, with little of it in memory where its format allows."""

    def __init__(self, path: Path, file: str, kind: str | None) -> None:
        self._path, self._file, self._kind = path, file, kind
        self._raw: IO[bytes] | None = None

    def bytes_read(self) -> int:
        return 0 if self._raw is None or self._raw.closed else self._raw.tell()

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
            yield from _structures(self._file, reader.name, name)
            return
        with open_bytes(path) as (content, self._raw):
            if reader.name in ("xyz", "extxyz"):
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
    """Cut here, as ASE indexes a whole file first, and takes a blank line for its end."""
    frame, first, count, held, surplus = 0, 0, -1, list[str](), 0

    def ended() -> Piece:
        if count < 0:
            return BadRecord(file, frame, first, "an XYZ frame must start with its number of atoms")
        found = max(len(held) + surplus - 2, 0)
        if found != count:
            found -= sum(text.lstrip().startswith("VEC") for text in held[2:])
        if found == count:
            return _Frame(file, frame, first, kind, "".join(held) + "\n" * (len(held) == 1))
        return BadRecord(
            file, frame, first, f"it announces {count} atoms, but has lines for {found}"
        )

    for number, text in enumerate(lines, 1):
        word = text.strip()
        if len(held) == 1:  # the comment
            held.append(text)
        elif word.isdecimal():
            if first:
                yield ended()
                frame += 1
            first, count, held, surplus = number, int(word), [text], 0
        elif word and 1 < len(held) < count + 5:
            held.append(text)
        elif word:
            first, surplus = first or number, surplus + 1
    if not first:
        raise ValueError("it is empty")
    yield ended()


def _structures(file: str, kind: str, source: Any) -> Iterator[Structure]:
    import ase.io

    has_atoms = False
    for frame, atoms in enumerate(ase.io.iread(source, ":", kind, do_not_split_by_at_sign=True)):
        # By the PDB's convention, a unit cube stands for a structure that is no crystal.
        if kind == "proteindatabank" and np.allclose(atoms.cell.array, np.eye(3)):
            atoms.pbc, atoms.cell = False, None
        has_atoms = has_atoms or len(atoms) > 0
        if not has_atoms and kind == "proteindatabank":  # whose reader takes any text
            break
        yield Structure(file, frame, None, atoms)
    if not has_atoms:
        raise ValueError(f"read as {kind}, it has no atoms; name another format with --format")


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
        return Structure(*piece[:3], next(reader.read(io.StringIO(piece.text), slice(0, 1))))
    except Exception as error:
        if not is_of_the_content(error):
            raise
        return BadRecord(*piece[:3], f"it cannot be read: {cause_of(error)}")


def _whole(piece: _WholeFile, reader: Any) -> Iterator[Structure | BadRecord]:
    content, frames = _Named(piece.content), 0
    content.name = piece.path
    try:
        with _for_reader(reader, content) as source:
            for structure in _structures(piece.file, piece.kind, source):
                frames += 1
                yield structure
    except MemoryError:
        raise
    except Exception as error:
        yield _unreadable(piece.file, frames, error)
