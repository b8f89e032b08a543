"""Cuts a text file where a frame begins, without reading what comes before.

Each pattern ends at the first byte of a frame, and matches only where the format's splitter would
begin one whatever came earlier. It may miss some frames, which then join the range before.
"""

import io
import re
from typing import IO, Any

_FRAME_STARTS = {
    # A line with only a number is a frame's first line, unless it is a comment after such a line.
    "extxyz": re.compile(rb"[A-Za-z.][^\r\nA-Za-z.]*+\r?\n(?=[ \t]*+\d++[ \t]*+\r?\n)"),
    # The line before is an atom's, since it has three columns and is no heading.
    "lammps-dump-text": re.compile(
        rb"\n[ \t]*+[^\sI]\S*+[ \t]++\S++[ \t]++\S[^\r\n]*+\r?\n(?=ITEM: (?:TIME|UNITS))"
    ),
    "mol2": re.compile(rb"\n(?=@<TRIPOS>MOLECULE\r?\n)"),
    "sdf": re.compile(rb"\n\$\$\$\$\r?\n"),
}
_FRAME_STARTS["xyz"] = _FRAME_STARTS["extxyz"]
SPLITTABLE_FORMATS = tuple(_FRAME_STARTS)


def frame_start(block: bytes, file_format: str) -> int | None:
    """The offset of a frame in these bytes, if one is certain to begin there."""
    found = _FRAME_STARTS[file_format].search(block)
    return found.end() if found else None


class _ByteRange(io.RawIOBase):
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._file.read(min(len(buffer), self._left))
        buffer[: len(content)], self._left = content, self._left - len(content)
        return len(content)


def byte_range(file: IO[bytes], begin: int, end: int) -> IO[bytes]:
    """These bytes as a file of their own."""
    file.seek(begin)
    return io.BufferedReader(_ByteRange(file, end - begin), 2**16)
