"""Paths in object stores, through Arrow's file systems. Other paths are `pathlib`'s."""

import contextlib
import errno
import functools
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from ..errors import InputError, VicinalError

_URL = re.compile(r"[A-Za-z][\w+.-]+://")
_BUFFER_BYTES = 2**20  # Each read from a store is a request.


def arrow() -> Any:
    try:
        import pyarrow
        import pyarrow.fs
        import pyarrow.parquet
    except ImportError:
        raise VicinalError(
            "Parquet and URLs need PyArrow: run pip install '.[datasets]' in vicinal's repository"
        ) from None
    return pyarrow


class _Status(NamedTuple):
    st_size: int
    st_mtime_ns: int


class RemotePath:
    """The part of `Path` that jobs use. It prints without the URL's password and options."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url, allow_fragments=False)
        self._pure = PurePosixPath(unquote(self._url.path) or "/")
        self.name, self.stem, self.suffix = self._pure.name, self._pure.stem, self._pure.suffix

    def __str__(self) -> str:
        return f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}{self._pure}"

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and self._url == other._url

    def __hash__(self) -> int:
        return hash(self._url)

    def __reduce__(self) -> Any:
        return RemotePath, (self._url.geturl(),)

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self._url._replace(path=quote(str(self._pure / name))).geturl())

    @property
    def parent(self) -> "RemotePath":
        return RemotePath(self._url._replace(path=quote(str(self._pure.parent))).geturl())

    def absolute(self) -> Self:
        return self

    def _locate(self) -> tuple[Any, str]:
        try:
            system, root = _file_system(self._url._replace(path="/").geturl(), os.getpid())
        except (ValueError, ImportError, NotImplementedError) as error:
            reason = str(error).replace(self._url.netloc, self._url.netloc.rpartition("@")[2])
            raise InputError(f"cannot open {self}: {reason}") from None
        return system, f"{root.rstrip('/')}{self._pure}".rstrip("/")

    def _info(self) -> Any:
        system, path = self._locate()
        with _numbered_errors():
            return system.get_file_info(path)

    def stat(self) -> _Status:
        if (info := self._info()).type == arrow().fs.FileType.NotFound:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return _Status(info.size or 0, info.mtime_ns or 0)

    def exists(self) -> bool:
        return bool(self._info().type != arrow().fs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def is_dir(self) -> bool:
        return bool(self._info().type == arrow().fs.FileType.Directory)

    def iterdir(self) -> list["RemotePath"]:
        system, path = self._locate()
        return [
            self / each.base_name for each in system.get_file_info(arrow().fs.FileSelector(path))
        ]

    def mkdir(self, exist_ok: bool) -> None:
        system, path = self._locate()
        system.create_dir(path)

    def open_native(self) -> Any:
        system, path = self._locate()
        return system.open_input_file(path)

    def open(self, mode: str) -> IO[bytes]:
        system, path = self._locate()
        if mode == "rb":
            with _numbered_errors():
                return io.BufferedReader(_StoredBytes(system.open_input_file(path)), _BUFFER_BYTES)
        return system.open_output_stream(path, compression=None)  # type: ignore[no-any-return]

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def replace(self, target: "RemotePath") -> None:
        system, path = self._locate()
        system.move(path, target._locate()[1])

    def unlink(self, missing_ok: bool = False) -> None:
        system, path = self._locate()
        if not missing_ok or self.exists():
            system.delete_file(path)


@contextlib.contextmanager
def _numbered_errors() -> Iterator[None]:
    """Without an error number, a failed request would be mistaken for a damaged file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno or errno.EIO, error.strerror or str(error)) from None


class _StoredBytes(io.RawIOBase):
    def __init__(self, native: Any) -> None:
        self._native, self.seek, self.tell = native, native.seek, native.tell  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _numbered_errors():
            return int(self._native.readinto(buffer))

    def readall(self) -> bytes:
        content = bytearray(self._native.size() - self._native.tell())
        return bytes(content[: self.readinto(content)])


@functools.lru_cache(16)
def _file_system(root: str, _process: int) -> Any:
    """A forked child must not share its parent's connections."""
    return arrow().fs.FileSystem.from_uri(root)


AnyPath = Path | RemotePath


def is_url(value: Any) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def as_path(value: Any) -> AnyPath:
    if not is_url(value):
        return value if isinstance(value, RemotePath) else Path(value)
    parts = urlsplit(value)
    return Path(unquote(parts.path)) if parts.scheme == "file" else RemotePath(value)
