"""The base of the jobs that read structure files."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..files import BadRecord, Doubt
from ..readers.formats import OWN_FORMATS, check_format
from ..readers.structure_files import (
    FrameReader,
    RawRecord,
    StructureRecord,
    approximate_bytes,
    parse_records,
)
from .cell_override import apply_override, read_override
from .runner import DatasetJob, JobRunner

# The input text per chunk. It decides what each shard holds, so it is stored with the settings.
CHUNK_BYTES = 2**21


class ReadOptions(NamedTuple):
    format: str | None = None
    cell: Any = None
    pbc: Any = None


def first_doubts(structures: Iterable[StructureRecord]) -> list[Doubt]:
    """Every frame of a trajectory may repeat a doubt, so a chunk sends only the first."""
    firsts: dict[tuple[str, str], Doubt] = {}
    for structure in structures:
        for doubt in structure.doubts:
            firsts.setdefault((doubt.file, doubt.code), doubt)
    return list(firsts.values())


class StructureJob(DatasetJob):
    """A job whose chunks are consecutive records of structure files."""

    changed_formats = (*OWN_FORMATS, "lammps-data")

    def __init__(
        self, settings: dict[str, Any], read_options: ReadOptions, single_chunk: bool = False
    ) -> None:
        check_format(read_options.format)
        self.settings = settings | read_override(read_options.cell, read_options.pbc)
        self.settings |= {
            "format": read_options.format,
            "chunk_bytes": math.inf if single_chunk else CHUNK_BYTES,
        }

    def parse(self, chunk: list[RawRecord]) -> list[StructureRecord | BadRecord]:
        records = list(parse_records(chunk))
        for record in records:
            if isinstance(record, StructureRecord):
                apply_override(record.atoms, self.settings)
        return records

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
