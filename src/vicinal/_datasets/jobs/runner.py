"""Runs a job in bounded memory, and resumes where an earlier run stopped.

There are two routes. If a cluster's workers can reach the inputs and the folder, they get segments,
which they read, process and save. Otherwise this process reads the chunks and hands them out.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..._runtime.progress import progress_bar
from ...errors import InputError, VicinalError
from ..files import BadRecord, Doubt, InputFile, sha256_of
from ..paths import AnyPath
from ..readers.databases import holding_databases
from ..readers.formats import format_of
from ..storage import shards
from ..storage.folder import FRESH_START, DatasetFolder
from ..storage.shards import ShardId
from .executors import DaskExecutor, LocalExecutor
from .job import (
    ChunkResult,
    DatasetJob,
    Totals,
    add_totals,
    can_reach,
    process_chunk,
    process_segments,
    scan_blocks,
    stored_result,
)
from .segments import Block, Segment, scan_block

Item = TypeVar("Item", Block, Segment)
# A function that waits for a task's results, and the fraction of the work that is then done.
Pending = tuple[Callable[[], Iterable[Any]], float]

# The scheduler spends about a millisecond on each task, so a task should take seconds.
_MOST_TASK_BYTES = {Segment: 2**26, Block: 2**28}
_WORKERS_FED_BY_CALLER = 8  # About so many are kept busy if all data passes through the caller.
_SCAN_SHARE = 0.05  # of the progress bar


@dataclass
class JobRunner:
    """One run of a job over `paths`. Without an `output` folder, payloads go to `on_payload`."""

    paths: list[AnyPath]
    output: AnyPath | None = None
    client: Any = None
    skip_invalid: bool = False
    progress: bool = False
    shared_files: bool | None = None  # `execute` replaces `None` by what it finds.
    on_skip: Callable[[BadRecord], object] | None = None
    on_doubt: Callable[[Doubt], object] | None = None
    on_payload: Callable[[Any], object] | None = None

    totals: Totals = field(default_factory=dict, init=False)
    skipped: list[BadRecord] = field(default_factory=list, init=False)
    shards: int = field(default=0, init=False)
    resumed: int = field(default=0, init=False)  # The shards that an earlier run had written.
    _doubts: dict[tuple[str, str], Doubt] = field(default_factory=dict, init=False)
    _folder: DatasetFolder | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.shared_files and (self.client is None or self.output is None):
            raise InputError("shared_files is for a cluster that writes a dataset", "leave it out")
        self._needs_shared_files = bool(self.shared_files)
        self._executor = LocalExecutor() if self.client is None else DaskExecutor(self.client)
        self.files = shards.as_valid_utf8(map(str, self.paths))
        self.inputs = list(map(InputFile.of, self.paths, self.files))
        self._report: Callable[[int], object] = int

    def check_unchanged(self, index: int) -> None:
        if self._folder is not None:
            self.inputs[index].check_unchanged()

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
        with contextlib.ExitStack() as stack:
            stack.enter_context(holding_databases())
            if self.output is not None:
                folder = DatasetFolder(self.output, job.kind, job.settings, self.paths)
                self._folder = stack.enter_context(folder)
            self._report = stack.enter_context(progress_bar(job.kind, 1000, self.progress))
            # Results are collected in order, so that errors and sums do not depend on the workers.
            for result in self._in_order(self._tasks(job)):
                self._collect(result)
            if self.totals.get("structures") == 0:
                raise InputError("every record was skipped")
            if self._folder is not None:
                self._folder.finish(self.summary(), self.skipped, self.doubts)
        return self

    def _tasks(self, job: DatasetJob) -> Iterator[Pending]:
        folder, plan = self._folder, None
        if folder is not None:
            self._choose_route(folder)
            if (version := folder.earlier_version or job.format_version) == 1:
                folder.begin(version, [sha256_of(each.path).hex() for each in self.inputs], {})
            else:
                plan = job.plan(self.inputs, self._scan)
                folder.begin(version, plan.digests, plan.cuts())
            self.files = folder.files
            self.inputs = [i._replace(name=n) for i, n in zip(self.inputs, self.files, strict=True)]
            if folder.has_older_readers:
                self._refuse_changed_formats(job)
        if plan is not None:
            yield from self._segment_tasks(job, plan.segments(self.files), plan.weight)
        else:
            for number, (chunk, done) in enumerate(job.chunks(self)):
                yield self._chunk_task(job, chunk, ShardId(number)), done

    def _choose_route(self, folder: DatasetFolder) -> None:
        is_shared = self.client is not None and self.shared_files is not False
        if is_shared:
            ends = self.inputs[0], self.inputs[-1]
            is_shared = self._executor.submit(can_reach, ends, folder.store(self.skip_invalid))()
        self.shared_files = is_shared
        if not is_shared:
            self._check_may_fall_back()

    def _check_may_fall_back(self) -> None:
        if self._needs_shared_files and self._folder is not None:
            # These two faults look the same to a worker.
            self._folder.check_marker()
            for each in self.inputs:
                each.check_unchanged()
            raise VicinalError(
                f"a worker cannot reach the inputs or {self.output} under these names; "
                "use a shared file system or an object store, or leave out shared_files"
            )

    def _in_order(self, tasks: Iterable[Pending]) -> Iterator[Any]:
        """The results of all tasks, of which only a few for each thread are under way at a time."""
        pending = collections.deque[Pending]()

        def oldest() -> Iterator[Any]:
            wait, done = pending.popleft()
            yield from wait()
            if done:
                self._report(int(1000 * min(done, 1)))

        for task in tasks:
            pending.append(task)
            while len(pending) > self._executor.max_pending():
                yield from oldest()
        while pending:
            yield from oldest()

    def _groups(self, items: Iterable[Item], weight: int) -> Iterator[tuple[list[Item], int]]:
        """The items of each task, and the weight up to its end. The last tasks are the smallest."""
        group, own, before = list[Item](), 0, 0
        for item in items:
            group.append(item)
            own += item.weight
            share = (weight - before) // max(self._executor.max_pending(), 1)
            if not self.shared_files or own >= min(share, _MOST_TASK_BYTES[type(item)]):
                yield group, (before := before + own)
                group, own = [], 0
        if group:
            yield group, weight

    def _on_worker(
        self, here: Callable[[], Iterable[Any]], function: Callable[..., Any], *arguments: Any
    ) -> Callable[[], Iterable[Any]]:
        """If the worker cannot reach the files after all, the work is done `here`."""
        wait = self._executor.submit(function, *arguments)

        def results() -> Iterable[Any]:
            found: Iterable[Any] | None = wait()
            if found is None:
                self._check_may_fall_back()
            return here() if found is None else found

        return results

    def _scan(self, blocks: Iterable[Block], weight: int) -> Iterator[Any]:
        def tasks() -> Iterator[Pending]:
            for group, end in self._groups(blocks, weight):
                wait: Any = functools.partial(map, scan_block, group)
                if self.shared_files:
                    wait = self._on_worker(wait, scan_blocks, group)
                yield wait, _SCAN_SHARE * end / weight

        return self._in_order(tasks())

    def _segment_tasks(
        self, job: DatasetJob, segments: Iterable[Segment], weight: int
    ) -> Iterator[Pending]:
        assert self._folder is not None
        store, before = self._folder.store(self.skip_invalid), 0

        def progress(end: float) -> float:
            return _SCAN_SHARE + (1 - _SCAN_SHARE) * end / weight

        def chunk_tasks(group: list[Segment], before: int) -> Iterator[Pending]:
            for segment in group:
                for part, (chunk, done) in enumerate(job.chunks_of(segment)):
                    wait = self._chunk_task(job, chunk, ShardId(segment.number, part))
                    yield wait, progress(before + done * segment.weight)
                before += segment.weight

        for group, end in self._groups(segments, weight):
            tasks, before = chunk_tasks(group, before), end
            if not self.shared_files or any(self._would_hold_up(each, weight) for each in group):
                yield from tasks
            else:
                here = functools.partial(self._in_order, tasks)
                yield self._on_worker(here, process_segments, group, job, store), progress(end)

    def _would_hold_up(self, segment: Segment, weight: int) -> bool:
        """A file that cannot be cut takes one worker, so its chunks are better spread from here."""
        is_several_shards = segment.weight > 2 * segment.shard_bytes
        workers = min(self._executor.threads(), _WORKERS_FED_BY_CALLER)
        return is_several_shards and segment.weight * workers > 2 * weight

    def _chunk_task(
        self, job: DatasetJob, chunk: Any, shard: ShardId
    ) -> Callable[[], list[ChunkResult]]:
        store = None if self._folder is None else self._folder.store(self.skip_invalid)
        if store is not None and (stored := stored_result(job, chunk, shard, store)):
            return lambda: [stored]
        return self._executor.submit(process_chunk, job, chunk, shard, store, self.shared_files)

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

    def _collect(self, result: ChunkResult) -> None:
        self.add_doubts(result.doubts)
        for record in result.skipped:
            self.skip(record)
        add_totals(self.totals, result.totals)
        if self._folder is not None:
            self._folder.add(result.shard, result.rows, result.payload)
        elif result.payload is not None and self.on_payload is not None:
            self.on_payload(result.payload)
        self.shards += 1
        self.resumed += result.is_resumed
