"""Runs a job chunk by chunk in bounded memory, and resumes where an earlier run stopped."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ..._runtime.progress import progress_bar
from ...errors import InputError
from ..files import BadRecord, Doubt
from ..readers.formats import format_of
from ..storage import shards
from ..storage.folder import FRESH_START, DatasetFolder
from .executors import DaskExecutor, LocalExecutor

Totals = dict[str, Any]  # Numbers, or dicts of them, that are summed over the chunks.


class ChunkResult(NamedTuple):
    totals: Totals
    skipped: list[BadRecord]
    payload: Any = None  # The bytes of a shard, or the job's own result if no dataset is written.
    doubts: Sequence[Doubt] = ()
    lacked_memory: bool = False  # If a record was skipped for that, a later run tries it again.


class DatasetJob:
    """Divides the input into chunks, and processes one chunk.

    `settings` must hold everything that the shards depend on, as data that JSON can store.
    """

    kind: ClassVar[str]
    settings: dict[str, Any]
    # The formats that were read differently before datasets recorded the version of the readers.
    changed_formats: ClassVar[Sequence[str]] = ("cif", "dcd", "gro", "mol2", "pdb", "lammps-data")
    # What else its shards depend on, if that is known only once the input is read.
    fingerprint = ""

    def chunks(self, runner: "JobRunner") -> Iterator[tuple[Any, float]]:
        """Yield each chunk, with the fraction of the work that is done after it."""
        raise NotImplementedError

    def was_named_otherwise(self, chunk: Any, folder: DatasetFolder, number: int) -> bool:
        """Whether a shard of the first release gives its records other names than this one."""
        return False

    def process(self, chunk: Any, writer: shards.ShardWriter | None) -> ChunkResult:
        """Process one chunk, possibly on a worker. `writer` is `None` if no dataset is written."""
        raise NotImplementedError

    def can_reuse(self, totals: Totals) -> bool:
        """Whether a stored shard with these totals has all that this run needs."""
        return True


@dataclass
class JobRunner:
    """One run of a job over `paths`. Without an `output` folder, payloads go to `on_payload`."""

    paths: list[Path]
    output: Path | None = None
    client: Any = None
    skip_invalid: bool = False
    progress: bool = False
    on_skip: Callable[[BadRecord], object] | None = None
    on_doubt: Callable[[Doubt], object] | None = None
    on_payload: Callable[[Any], object] | None = None

    totals: Totals = field(default_factory=dict, init=False)
    skipped: list[BadRecord] = field(default_factory=list, init=False)
    shards: int = field(default=0, init=False)
    resumed: int = field(default=0, init=False)  # The shards that an earlier run had written.
    _doubts: dict[tuple[str, str], Doubt] = field(default_factory=dict, init=False)
    _folder: DatasetFolder | None = field(default=None, init=False)

    @property
    def files(self) -> list[str]:
        return self._folder.files if self._folder else shards.as_valid_utf8(map(str, self.paths))

    def check_unchanged(self, index: int) -> None:
        if self._folder is not None:
            self._folder.check_unchanged(index)

    def skip(self, record: BadRecord) -> None:
        if not self.skip_invalid:
            raise InputError(f"{record} (--skip-invalid goes on past such records)")
        self.skipped.append(record)
        if self.on_skip is not None:
            self.on_skip(record)

    @property
    def doubts(self) -> list[Doubt]:
        return list(self._doubts.values())

    def add_doubts(self, doubts: Iterable[Doubt]) -> None:
        """Keep and report the first doubt of each kind in each file."""
        for doubt in doubts:
            if (doubt.file, doubt.code) not in self._doubts:
                self._doubts[doubt.file, doubt.code] = doubt
                if self.on_doubt is not None:
                    self.on_doubt(doubt)

    def summary(self) -> dict[str, int]:
        return {name: value for name, value in self.totals.items() if isinstance(value, int)}

    def execute(self, job: DatasetJob) -> "JobRunner":
        executor = LocalExecutor() if self.client is None else DaskExecutor(self.client)
        with contextlib.ExitStack() as stack:
            if self.output is not None:
                folder = DatasetFolder(self.output, job.kind, job.settings, self.paths)
                self._folder = stack.enter_context(folder)
                if folder.has_older_readers:
                    self._refuse_changed_formats(job)
            report = stack.enter_context(progress_bar(job.kind, 1000, self.progress))
            # Results are collected in order, so that errors and sums do not depend on the workers.
            pending = collections.deque[tuple[Callable[[], ChunkResult], float]]()
            for number, (chunk, done) in enumerate(job.chunks(self)):
                stored = self._stored_result(job, number, chunk)
                shard_id = None if self._folder is None else (self._folder.job_id, number)
                pending.append((stored or executor.submit(_process, job, chunk, shard_id), done))
                max_pending = executor.max_pending() if stored is None or len(pending) > 1 else 0
                while len(pending) > max_pending:
                    report(self._collect(*pending.popleft()))
            while pending:
                report(self._collect(*pending.popleft()))
            if self.totals.get("structures") == 0:
                raise InputError("every record was skipped")
            if self._folder is not None:
                self._folder.finish(self.shards, self.summary(), self.skipped, self.doubts)
        return self

    def _refuse_changed_formats(self, job: DatasetJob) -> None:
        for path in self.paths:
            file_format = None
            with contextlib.suppress(Exception):  # The job itself reports a file like that.
                file_format = format_of(path, job.settings["format"])
            if file_format in job.changed_formats:
                raise InputError(
                    f"{self.output} is from an earlier release, which read {path} differently",
                    FRESH_START,
                )

    def _stored_result(
        self, job: DatasetJob, number: int, chunk: Any
    ) -> Callable[[], ChunkResult] | None:
        if self._folder is None:
            return None
        metadata = self._folder.stored_metadata(number)
        if metadata is None or not job.can_reuse(metadata["tally"]):
            return None
        skipped = [BadRecord(*each) for each in metadata["skipped"]]
        # An older shard has neither key, and only a message tells that memory was lacking.
        lacked_memory = metadata.get("lacked_memory", any("memory" in s.message for s in skipped))
        if lacked_memory or metadata.get("fingerprint", job.fingerprint) != job.fingerprint:
            return None
        if "fingerprint" not in metadata and job.was_named_otherwise(chunk, self._folder, number):
            return None
        self.resumed += 1
        doubts = [Doubt(*each) for each in metadata.get("doubts", ())]
        return lambda: ChunkResult(metadata["tally"], skipped, None, doubts)

    def _collect(self, wait: Callable[[], ChunkResult], done: float) -> int:
        """Wait for a chunk, record its result, and return the progress in thousandths."""
        totals, skipped, payload, doubts, _ = wait()
        self.add_doubts(doubts)
        for record in skipped:
            self.skip(record)
        add_totals(self.totals, totals)
        if payload is not None and self._folder is not None:
            self._folder.save(self.shards, payload)
        elif payload is not None and self.on_payload is not None:
            self.on_payload(payload)
        self.shards += 1
        return int(1000 * done)


def _process(job: DatasetJob, chunk: Any, shard_id: tuple[str, int] | None) -> ChunkResult:
    if shard_id is None:
        return job.process(chunk, None)
    writer = shards.ShardWriter(job.kind, job.settings)
    result = job.process(chunk, writer)
    metadata = {
        "job": shard_id[0],
        "shard": shard_id[1],
        "tally": result.totals,
        "skipped": result.skipped,
        "doubts": result.doubts,
        "lacked_memory": result.lacked_memory,
        "fingerprint": job.fingerprint,
    }
    return result._replace(payload=writer.finish(metadata))


def add_totals(total: Totals, more: Totals) -> None:
    for name, value in more.items():
        if isinstance(value, dict):
            add_totals(total.setdefault(name, {}), value)
        else:
            total[name] = total.get(name, 0) + value
