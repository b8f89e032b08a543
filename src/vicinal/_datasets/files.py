"""Reads files that may be compressed, writes files atomically, and describes what went wrong."""

import bz2
import contextlib
import gzip
import hashlib
import io
import lzma
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import InputError, VicinalError, _MemoryLimitError, _quoted
from .paths import AnyPath, RemotePath, as_path

_COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
TEMPORARY_FILES = ".vicinal-*.tmp"
PathTypes = str | os.PathLike | RemotePath  # type: ignore[type-arg]
_MAX_QUOTE = 200  # In characters.


class BadRecord(NamedTuple):
    """A structure or a molecule that could not be used, or the unreadable rest of a file.

    A job that runs with `skip_invalid=True` lists these in the `skipped` of its dataset. Look at
    them afterwards: one record may stand for all the remaining frames of a damaged file.

    Attributes:
        file: the name of the file, as it was given.
        frame: the index of the record in the file, from 0.
        line: the line where the record starts, from 1, or `None` if that is unknown.
        message: why it could not be used.
        name: the name of a molecule, which may be empty. It is `None` for a structure.

    Examples:
        >>> from pathlib import Path
        >>> from vicinal import datasets
        >>> _ = Path("short.xyz").write_text("1\\n\\nH 0 0 0\\n" + "2\\n\\nH 0 0 0\\n")
        >>> (record,) = datasets.neighbors("short.xyz", "kept", 3.0, skip_invalid=True).skipped
        >>> print(record)
        short.xyz, line 4 (frame 1): it announces 2 atoms, but has lines for 1
    """

    file: str
    frame: int
    line: int | None
    message: str
    name: str | None = None

    def __str__(self) -> str:
        return f"{place_name(self.file, self.frame, self.line, self.name)}: {self.message}"


class Doubt(NamedTuple):
    """A reason to distrust the results for a file, although it could be read.

    A job lists these in the `doubts` of its dataset: one for each file and `code`.

    Attributes:
        file: the name of the file, as it was given.
        frame: the first record of the file that it applies to, from 0.
        code: the kind of doubt, such as `"alternate_locations"` or `"guessed_elements"`.
        message: what is doubtful, and what was done about it.

    Examples:
        >>> from pathlib import Path
        >>> from vicinal import datasets
        >>> _ = Path("cut.xyz").write_text("2\\n\\nH 0 0 0\\nH 0 0 0.7")
        >>> (doubt,) = datasets.neighbors("cut.xyz", "pairs", 3.0).doubts
        >>> doubt.code
        'cut_short'
    """

    file: str
    frame: int
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


def place_name(file: str, frame: int, line: int | None, name: str | None = None) -> str:
    if line is None:
        return f"{file}, frame {frame}"
    label = f"frame {frame}" if name is None else name
    return f"{file}, line {line}" + f" ({shorten(label)})" * bool(label)


def shorten(text: str) -> str:
    """Make one short line of a text that may quote any amount of a file."""
    text = " ".join(text.split())
    if len(text) <= _MAX_QUOTE:
        return text
    return f"{text[: _MAX_QUOTE * 2 // 3]} ... {text[-_MAX_QUOTE // 4 :]}"


def describe_error(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text; save it as that"
    if isinstance(error, KeyError):  # ASE raises this for an unknown element symbol.
        return shorten(f"{error} is unknown")
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split()) if isinstance(error, VicinalError) else shorten(text)


def is_content_error(error: Exception) -> bool:
    """False if the disk, the memory or the installation failed, and the record may be good."""
    is_machine = isinstance(error, MemoryError | _MemoryLimitError) or type(error) is VicinalError
    return not (is_machine or getattr(error, "errno", None))


def as_paths(files: Any) -> list[AnyPath]:
    """Check now that the files exist, so that a wrong name does not stop a job after hours."""
    named = [files] if isinstance(files, PathTypes) else files
    named = list(named) if isinstance(named, Iterable) else []
    if not named or not all(isinstance(name, PathTypes) for name in named):
        raise InputError(f"files must be a path, or a list of one or more; got {_quoted(files)}")
    paths = list(map(as_path, named))
    for path in paths:
        with reading(path):
            path.stat()
    return paths


class InputFile(NamedTuple):
    """An input as it was when a job began."""

    path: AnyPath  # It is absolute, as a worker may run in another folder.
    name: str
    size: int
    modified: int
    is_file: bool

    @classmethod
    def of(cls, path: AnyPath, name: str) -> "InputFile":
        with reading(path):
            status = path.stat()
            is_file = stat.S_ISREG(getattr(status, "st_mode", 0)) or path.is_file()
        return cls(path.absolute(), name, status.st_size, status.st_mtime_ns, is_file)

    def is_unchanged(self) -> bool:
        """On a worker, this also tells whether its path leads to the same file."""
        try:
            status = self.path.stat()
        except OSError:
            return False
        return (status.st_size, status.st_mtime_ns) == (self.size, self.modified)

    def check_unchanged(self) -> None:
        """Call it after reading, and before using what was read."""
        if not self.is_unchanged():
            raise InputError(f"{self.name} changed while it was read", "run the job again")


def sha256_of(path: AnyPath) -> bytes:
    """Of a file, or of the files in a local folder."""
    parts, digest = [path], hashlib.sha256()
    if not path.is_file():
        if not (isinstance(path, Path) and path.is_dir()):
            raise InputError(f"{path} is not a regular file, so a job on it could not be resumed")
        parts = sorted(filter(Path.is_file, path.rglob("*")))  # type: ignore[assignment]
    for part in parts:
        with reading(part), part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)  # type: ignore[call-overload]
    return digest.digest()


@contextlib.contextmanager
def reading(path: AnyPath) -> Iterator[None]:
    """Turn an `OSError` into an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {describe_error(error)}") from None


def is_compressed(path: AnyPath) -> bool:
    return path.suffix.lower() in _COMPRESSIONS


@contextlib.contextmanager
def open_bytes(path: AnyPath) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yield the unpacked content, and the file on disk, whose position shows the progress."""
    with path.open("rb") as raw:
        unpack = _COMPRESSIONS.get(path.suffix.lower(), contextlib.nullcontext)
        with unpack(raw) as content:
            yield content, raw


def as_text(content: IO[bytes], errors: str = "replace") -> IO[str]:
    """Decode UTF-8, and drop a byte-order mark."""
    return io.TextIOWrapper(content, "utf-8-sig", errors)


def check_not_an_input(output: AnyPath | None, inputs: list[AnyPath]) -> None:
    for path in inputs if output is not None else ():
        if os.path.realpath(str(output)) == os.path.realpath(str(path)):
            raise InputError(f"the output would overwrite the input, {path}", "choose another name")


@contextlib.contextmanager
def writing(path: AnyPath) -> Iterator[None]:
    """Turn an `OSError` into a `VicinalError` that names the file."""
    try:
        yield
    except OSError as error:
        raise VicinalError(f"cannot write {path}: {describe_error(error)}") from None


@contextlib.contextmanager
def atomic_write(path: AnyPath) -> Iterator[IO[bytes]]:
    """Yield a temporary file, which replaces `path` only when it is complete."""
    target: Any = Path(os.path.realpath(path)) if isinstance(path, Path) else path
    temporary = target.parent / TEMPORARY_FILES.replace("*", uuid.uuid4().hex)
    try:
        with writing(path):
            if target.exists() and not target.is_file():
                raise InputError(f"cannot write {path}: it exists and is not a regular file")
            with temporary.open("xb") as file:
                yield file
                file.flush()
                if isinstance(path, Path):
                    os.fsync(file.fileno())
            temporary.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
