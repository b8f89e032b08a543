"""Running a job chunk by chunk, in bounded memory, and going on where an earlier run stopped."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from .._runtime.progress import progress_bar
from ..errors import InputError
from . import shards
from .files import BadRecord
from .store import Store
from .structure_files import Cutter, Piece, check_format, weight
from .workers import InProcess, OnCluster

CHUNK_BYTES = 2**21  # of text; a setting of each job, as the shards follow from it
Tally = dict[str, Any]  # numbers, and more of these, which add up from chunk to chunk


class Outcome(NamedTuple):
    tally: Tally
    skipped: list[BadRecord]
    product: Any = None  # a shard's bytes; or, with no dataset to write, what the job keeps


class Job:
    """What is done to each chunk. `settings` is all that its shards depend on, as plain data."""

    kind: ClassVar[str]
    settings: dict[str, Any]

    def chunks(self, run: "Run") -> Iterator[tuple[Any, float]]:
        """Each with the fraction of the work that ends with it."""
        raise NotImplementedError

    def process(self, chunk: Any, writer: shards.Writer | None) -> Outcome:
        raise NotImplementedError

    def can_reuse(self, tally: Tally) -> bool:
        return True


@dataclass
class Run:
    paths: list[Path]
    output: Path | None = None
    client: Any = None
    skip_invalid: bool = False
    progress: bool = False
    on_skip: Callable[[BadRecord], object] | None = None
    on_product: Callable[[Any], object] | None = None

    tally: Tally = field(default_factory=dict, init=False)
    skipped: list[BadRecord] = field(default_factory=list, init=False)
    shards: int = field(default=0, init=False)
    resumed: int = field(default=0, init=False)  # of the shards
    _store: Store | None = field(default=None, init=False)

    @property
    def files(self) -> list[str]:
        return self._store.files if self._store else shards.printable(map(str, self.paths))

    def check_unchanged(self, index: int) -> None:
        if self._store is not None:
            self._store.check_unchanged(index)

    def skip(self, record: BadRecord) -> None:
        if not self.skip_invalid:
            raise InputError(f"{record} (--skip-invalid goes on past such records)")
        self.skipped.append(record)
        if self.on_skip is not None:
            self.on_skip(record)

    def summary(self) -> dict[str, int]:
        return {name: value for name, value in self.tally.items() if isinstance(value, int)}

    def execute(self, job: Job) -> "Run":
        workers = InProcess() if self.client is None else OnCluster(self.client)
        with contextlib.ExitStack() as stack:
            if self.output is not None:
                store = Store(self.output, job.kind, job.settings, self.paths)
                self._store = stack.enter_context(store)
            report = stack.enter_context(progress_bar(job.kind, 1000, self.progress))
            # Outcomes are taken in order, so that errors and sums do not depend on the workers.
            pending = collections.deque[tuple[Callable[[], Outcome], float]]()
            for number, (chunk, done) in enumerate(job.chunks(self)):
                stored = self._stored(job, number)
                identity = None if self._store is None else (self._store.job, number)
                pending.append((stored or workers.submit(_process, job, chunk, identity), done))
                most = workers.most_pending() if stored is None or len(pending) > 1 else 0
                while len(pending) > most:
                    report(self._take(*pending.popleft()))
            while pending:
                report(self._take(*pending.popleft()))
            if self.tally.get("structures") == 0:
                raise InputError("every record was skipped")
            if self._store is not None:
                self._store.finish(self.shards, self.summary(), self.skipped)
        return self

    def _stored(self, job: Job, number: int) -> Callable[[], Outcome] | None:
        note = None if self._store is None else self._store.stored_note(number)
        if note is None or not job.can_reuse(note["tally"]):
            return None
        self.resumed += 1
        return lambda: Outcome(note["tally"], [BadRecord(*each) for each in note["skipped"]])

    def _take(self, wait: Callable[[], Outcome], done: float) -> int:
        tally, skipped, product = wait()
        for record in skipped:
            self.skip(record)
        add_up(self.tally, tally)
        if product is not None and self._store is not None:
            self._store.save(self.shards, product)
        elif product is not None and self.on_product is not None:
            self.on_product(product)
        self.shards += 1
        return int(1000 * done)


def _process(job: Job, chunk: Any, identity: tuple[str, int] | None) -> Outcome:
    if identity is None:
        return job.process(chunk, None)
    writer = shards.Writer(job.kind, job.settings)
    tally, skipped, _ = job.process(chunk, writer)
    note = {"job": identity[0], "shard": identity[1], "tally": tally, "skipped": skipped}
    return Outcome(tally, skipped, writer.finish(note))


def add_up(total: Tally, more: Tally) -> None:
    for name, value in more.items():
        if isinstance(value, dict):
            add_up(total.setdefault(name, {}), value)
        else:
            total[name] = total.get(name, 0) + value


class StructureJob(Job):
    """Its chunks are runs of pieces of structure files."""

    def __init__(self, settings: dict[str, Any], kind: str | None, whole: bool = False) -> None:
        check_format(kind)
        self.settings = settings | {
            "format": kind,
            "chunk_bytes": math.inf if whole else CHUNK_BYTES,
        }

    def chunks(self, run: Run) -> Iterator[tuple[list[Piece], float]]:
        sizes = [path.stat().st_size for path in run.paths]
        chunk, load, before, total = list[Piece](), 0, 0, max(sum(sizes), 1)
        for index, (path, file) in enumerate(zip(run.paths, run.files, strict=True)):
            cutter = Cutter(path, file, self.settings["format"])
            for piece in cutter:
                chunk.append(piece)
                load += weight(piece)
                if load >= self.settings["chunk_bytes"]:
                    run.check_unchanged(index)
                    yield chunk, (before + cutter.bytes_read()) / total
                    chunk, load = [], 0
            run.check_unchanged(index)
            before += sizes[index]
        if chunk:
            yield chunk, 1.0
