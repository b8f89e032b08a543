"""The base of the jobs that read structure files."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from ..files import Doubt
from ..readers.structure_files import (
    FrameReader,
    RawRecord,
    StructureRecord,
    approximate_bytes,
    check_format,
)
from .runner import DatasetJob, JobRunner

# The input text per chunk. It decides what each shard holds, so it is stored with the settings.
CHUNK_BYTES = 2**21


def first_doubts(structures: Iterable[StructureRecord]) -> list[Doubt]:
    """Every frame of a trajectory may repeat a doubt, so a chunk sends only the first."""
    firsts: dict[tuple[str, str], Doubt] = {}
    for structure in structures:
        for doubt in structure.doubts:
            firsts.setdefault((doubt.file, doubt.code), doubt)
    return list(firsts.values())


class StructureJob(DatasetJob):
    """A job whose chunks are consecutive records of structure files."""

    def __init__(
        self, settings: dict[str, Any], file_format: str | None, single_chunk: bool = False
    ) -> None:
        check_format(file_format)
        self.settings = settings | {
            "format": file_format,
            "chunk_bytes": math.inf if single_chunk else CHUNK_BYTES,
        }

    def chunks(self, runner: JobRunner) -> Iterator[tuple[list[RawRecord], float]]:
        sizes = [path.stat().st_size for path in runner.paths]
        chunk, chunk_bytes, bytes_before, total = list[RawRecord](), 0, 0, max(sum(sizes), 1)
        for index, (path, file) in enumerate(zip(runner.paths, runner.files, strict=True)):
            reader = FrameReader(path, file, self.settings["format"])
            for record in reader:
                chunk.append(record)
                chunk_bytes += approximate_bytes(record)
                if chunk_bytes >= self.settings["chunk_bytes"]:
                    runner.check_unchanged(index)
                    yield chunk, (bytes_before + reader.bytes_read()) / total
                    chunk, chunk_bytes = [], 0
            runner.check_unchanged(index)
            bytes_before += sizes[index]
        if chunk:
            yield chunk, 1.0
