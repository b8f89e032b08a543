"""Opening files as people save them, and writing files whole or not at all."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import InputError, VicinalError

_COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DRAFTS = ".vicinal-*.tmp"


class BadRecord(NamedTuple):
    """A structure or a molecule that could not be used, or the unreadable rest of a file.

    Attributes:
        file: as it was named.
        frame: the record's place in the file, from 0.
        line: the line where it starts, from 1, if that is known.
        message: the cause.
        name: a molecule's, which may be empty; `None` for a structure.
    """

    file: str
    frame: int
    line: int | None
    message: str
    name: str | None = None

    def __str__(self) -> str:
        return f"{place_name(self.file, self.frame, self.line, self.name)}: {self.message}"


def place_name(file: str, frame: int, line: int | None, name: str | None = None) -> str:
    if line is None:
        return f"{file}, frame {frame}"
    label = f"frame {frame}" if name is None else name
    return f"{file}, line {line}" + f" ({label})" * bool(label)


def cause_of(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text; save it as that"
    if isinstance(error, KeyError):  # which is how ASE tells of a symbol that it does not know
        return f"{error} is unknown"
    return " ".join(
        (getattr(error, "strerror", None) or str(error) or type(error).__name__).split()
    )


def is_of_the_content(error: Exception) -> bool:
    """A disk or a memory that fails is no bad record, and must not be skipped for good."""
    return not (isinstance(error, MemoryError) or getattr(error, "errno", None))


def as_paths(files: Any) -> list[Path]:
    """Checked now, so that a wrong name does not turn up after hours of work."""
    named = [files] if isinstance(files, str | os.PathLike) else files
    named = list(named) if isinstance(named, Iterable) else []
    if not named or not all(isinstance(name, str | os.PathLike) for name in named):
        raise InputError(f"files must be a path, or a list of one or more; got {files!r:.80}")
    paths = list(map(Path, named))
    for path in paths:
        with reading(path):
            path.stat()
    return paths


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {cause_of(error)}") from None


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _COMPRESSIONS


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Its content, and the file on disk, whose position tells the progress."""
    with path.open("rb") as raw:
        unpack = _COMPRESSIONS.get(path.suffix.lower(), contextlib.nullcontext)
        with unpack(raw) as content:
            yield content, raw


def as_text(content: IO[bytes], errors: str = "replace") -> IO[str]:
    return io.TextIOWrapper(content, "utf-8-sig", errors)


def check_apart(output: Path | None, inputs: list[Path]) -> None:
    for path in inputs if output is not None else ():
        if os.path.realpath(str(output)) == os.path.realpath(path):
            raise InputError(f"the output would overwrite the input, {path}; choose another name")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VicinalError(f"cannot write {path}: {cause_of(error)}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(os.path.realpath(path))
    draft = target.parent / DRAFTS.replace("*", uuid.uuid4().hex)
    try:
        with writing(path):
            if target.exists() and not target.is_file():
                raise InputError(f"cannot write {path}: it exists and is not a regular file")
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
