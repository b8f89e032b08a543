"""The base of the jobs that read structure files."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..files import BadRecord, Doubt, InputFile
from ..readers.formats import OWN_FORMATS, check_format
from ..readers.structure_files import (
    FrameReader,
    RawRecord,
    StructureRecord,
    approximate_bytes,
    parse_frames,
)
from .cell_override import apply_override, read_override
from .job import DatasetJob
from .runner import JobRunner
from .segments import JobPlan, Scan, Segment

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
    format_version = 2

    def __init__(
        self, settings: dict[str, Any], read_options: ReadOptions, single_chunk: bool = False
    ) -> None:
        check_format(read_options.format)
        self.settings = settings | read_override(read_options.cell, read_options.pbc)
        self.settings |= {
            "format": read_options.format,
            "chunk_bytes": math.inf if single_chunk else CHUNK_BYTES,
        }

    def parse(
        self, chunk: list[RawRecord], keys: Sequence[str] = ()
    ) -> list[StructureRecord | BadRecord]:
        records = parse_frames(chunk, keys)
        for record in records if self.settings.keys() & {"cell", "pbc"} else ():
            if isinstance(record, StructureRecord):
                apply_override(record.atoms, self.settings)
        return records

    def record_counts(self, chunk: list[RawRecord]) -> list[int]:
        return [len(chunk), sum(isinstance(record, BadRecord) for record in chunk)]

    def chunks(self, runner: JobRunner) -> Iterator[tuple[list[RawRecord], float]]:
        """All inputs as one segment: the plan of format 1, and of a job that writes no dataset."""
        parts: Any = [(each, None) for each in runner.inputs]
        segment = Segment(
            0, parts, sum(each.size for each in runner.inputs), self.settings["chunk_bytes"]
        )
        return self.chunks_of(segment, checks=runner.output is not None)

    def plan(self, inputs: list[InputFile], scan: Scan) -> JobPlan:
        return JobPlan(inputs, self.settings["format"], self.settings["chunk_bytes"], scan)

    def chunks_of(
        self, segment: Segment, checks: bool = True
    ) -> Iterator[tuple[list[RawRecord], float]]:
        chunk, chunk_bytes, bytes_before = list[RawRecord](), 0, 0
        for source, part in segment.parts:
            reader = FrameReader(source.path, source.name, self.settings["format"], part)
            for record in reader:
                chunk.append(record)
                chunk_bytes += approximate_bytes(record)
                if chunk_bytes >= segment.shard_bytes:
                    if checks:
                        source.check_unchanged()
                    yield chunk, (bytes_before + reader.bytes_read()) / max(segment.weight, 1)
                    chunk, chunk_bytes = [], 0
            if checks:
                source.check_unchanged()
            bytes_before += source.size
        if chunk:
            yield chunk, 1.0
