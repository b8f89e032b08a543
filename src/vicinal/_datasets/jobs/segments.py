"""The plan of a job over structure files: *segments* that can each be read by themselves.

A segment is a range of a large file's bytes or rows, one large file that cannot be cut, or several
small files. The plan depends only on the files, so every route writes the same shards.

A *scan* comes first. It hashes each block of the inputs, so that a folder of other inputs is
refused before anything is written. It also counts each range's frames and lines, which gives the
later ranges their numbers.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ..files import InputFile, as_text, is_compressed, is_content_error, reading, sha256_of
from ..paths import AnyPath
from ..readers import databases, text_ranges
from ..readers.formats import DATABASES, format_of
from ..readers.structure_files import BYTES_PER_RECORD, FileRange, count_frames

ROWS_PER_SEGMENT = 2**11  # of a database
_FULL_SHARDS = 4  # A segment of the usual size becomes one shard, unless it unpacks to this many.


class Block(NamedTuple):
    """A task of the scan. A small file or a folder is one block, with no `end`."""

    file: InputFile
    begin: int
    end: int | None
    split_format: str | None  # if the file is to be cut

    @property
    def weight(self) -> int:
        return (self.file.size if self.end is None else self.end - self.begin) + BYTES_PER_RECORD


class Segment(NamedTuple):
    number: int
    parts: list[tuple[InputFile, FileRange | None]]
    weight: int  # about its size in bytes
    shard_bytes: int


# The ranges that begin in a block: the bounds of each, and its numbers of frames and of lines.
Ranges = list[tuple[int, int, int, int]]
Scan = Callable[[Iterable[Block], int], Iterable[tuple[bytes, Ranges]]]


def scan_block(block: Block) -> tuple[bytes, Ranges]:
    """The digest of a block, and its ranges."""
    source, file_format, ranges = block.file, block.split_format, Ranges()
    if block.end is None:
        return sha256_of(source.path), ranges
    with reading(source.path), source.path.open("rb") as file:
        file.seek(block.begin)
        content = file.read(size := block.end - block.begin)
        if file_format in text_ranges.SPLITTABLE_FORMATS:
            start = text_ranges.frame_start(content, file_format) if block.begin else 0
            if start is not None:
                begin, end = block.begin + start, _next_start(file, size, file_format)
                with as_text(text_ranges.byte_range(file, begin, end)) as text:
                    ranges.append((begin, end, *count_frames(text, file_format)))
    if file_format in DATABASES and not block.begin:
        try:
            found = databases.row_ranges(str(source.path), file_format, ROWS_PER_SEGMENT)
        except Exception as error:  # It is then read whole, which reports the fault in its place.
            if not is_content_error(error):
                raise
            found = []
        ranges = [(*each, 0) for each in found]
    source.check_unchanged()
    return hashlib.sha256(content).digest(), ranges


def _next_start(file: Any, block_size: int, file_format: str) -> int:
    """Where the next range begins, or else the file ends. The file must be at a block's end."""
    while content := file.read(block_size):
        if (start := text_ranges.frame_start(content, file_format)) is not None:
            return int(file.tell()) - len(content) + start
    return int(file.tell())


class JobPlan:
    """`scan` gets the blocks and their total weight, and gives their results in order."""

    def __init__(
        self, inputs: list[InputFile], file_format: str | None, block_bytes: int, scan: Scan
    ) -> None:
        self._inputs, self._block_bytes = inputs, block_bytes
        self.weight = sum(each.size + BYTES_PER_RECORD for each in inputs)
        self.digests: list[str] = []
        self._ranges: dict[int, Ranges] = {}  # of the inputs that are cut
        self._formats: dict[AnyPath, Any] = {}  # of the large ones
        blocks = (block for each in inputs for block in self._blocks_of(each, file_format))
        results = iter(scan(blocks, self.weight))
        for index, source in enumerate(inputs):
            digest, ranges = hashlib.sha256(), Ranges()
            for own_digest, own_ranges in itertools.islice(results, len(self._begins(source))):
                digest.update(own_digest)
                ranges += own_ranges
            if any(frames for _, _, frames, _ in ranges):
                self._ranges[index] = ranges
            self.digests.append(digest.hexdigest())

    def _begins(self, source: InputFile) -> range:
        return range(0, max(source.size, 1) if source.is_file else 1, self._block_bytes)

    def _blocks_of(self, source: InputFile, file_format: str | None) -> Iterator[Block]:
        begins = self._begins(source)
        if len(begins) == 1:
            yield Block(source, 0, None, None)
            return
        split_format = None
        try:
            with reading(source.path):
                split_format = (
                    None if is_compressed(source.path) else format_of(source.path, file_format)
                )
        except ValueError as error:  # The reader reports that in its place.
            if isinstance(error, InputError):
                raise
        if split_format in DATABASES and not isinstance(source.path, Path):
            split_format = None  # Each worker would need a copy of the whole file.
        self._formats[source.path] = split_format
        for begin in begins:
            yield Block(source, begin, begin + self._block_bytes, split_format)

    def cuts(self) -> dict[str, int]:
        """How many ranges each input is cut into. Its shards depend on that, as on its content."""
        return {str(index): len(ranges) for index, ranges in self._ranges.items()}

    def segments(self, names: list[str]) -> Iterator[Segment]:
        for number, rest in enumerate(self._segments(names)):
            yield Segment(number, *rest)

    def _segments(self, names: list[str]) -> Iterator[tuple[Any, int, int]]:
        small, weight, limit = [], 0, _FULL_SHARDS * self._block_bytes
        for index, source in enumerate(self._inputs):
            source, is_small = source._replace(name=names[index]), len(self._begins(source)) == 1
            if is_small:
                small.append((source, None))
                weight += source.size + BYTES_PER_RECORD
            if small and (not is_small or weight >= self._block_bytes):
                yield small, weight, limit
                small, weight = [], 0
            if ranges := self._ranges.get(index):
                frame, line = 0, 1
                for begin, end, frames, lines in ranges:
                    part = FileRange(begin, end, frame, line, self._formats[source.path], frames)
                    if frames:
                        yield [(source, part)], source.size // len(ranges), limit
                    frame, line = frame + frames, line + lines
            elif not is_small:
                yield [(source, None)], source.size, self._block_bytes
        if small:
            yield small, weight, limit
