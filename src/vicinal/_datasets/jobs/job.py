"""What a job is, and the work on one chunk or segment, which may run on a worker."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from ..files import BadRecord, Doubt, InputFile
from ..readers.databases import holding_databases
from ..storage.shards import ShardId, ShardWriter
from ..storage.store import ShardStore
from .segments import Block, JobPlan, Ranges, Scan, Segment, scan_block

Totals = dict[str, Any]  # Numbers, or dicts of them, that are summed over the chunks.


class ChunkResult(NamedTuple):
    totals: Totals
    skipped: list[BadRecord]
    # The bytes of a shard that is still to be saved, or with no dataset the job's own result.
    payload: Any = None
    doubts: Sequence[Doubt] = ()
    lacked_memory: bool = False  # If a record was skipped for that, a later run tries it again.
    shard: ShardId = ShardId(0)
    rows: int = 0
    is_resumed: bool = False  # whether an earlier run had written the shard


class DatasetJob:
    """Divides the input into chunks, and processes one chunk.

    `settings` must hold everything that the shards depend on, as data that JSON can store.
    """

    kind: ClassVar[str]
    settings: dict[str, Any]
    format_version: ClassVar[int] = 1  # A job of format 2 has `plan` and `chunks_of` too.
    # The formats that were read differently before datasets recorded the version of the readers.
    changed_formats: ClassVar[Sequence[str]] = ("cif", "dcd", "gro", "mol2", "pdb", "lammps-data")
    # What else its shards depend on, if that is known only once the input is read.
    fingerprint = ""

    def chunks(self, runner: Any) -> Iterator[tuple[Any, float]]:
        """Yield each chunk of a `JobRunner`'s inputs, with the fraction that is done after it."""
        raise NotImplementedError

    def plan(self, inputs: list[InputFile], scan: Scan) -> JobPlan:
        raise NotImplementedError

    def chunks_of(self, segment: Segment) -> Iterator[tuple[Any, float]]:
        raise NotImplementedError

    def was_named_otherwise(self, chunk: Any, store: ShardStore, shard: ShardId) -> bool:
        """Whether a shard of the first release gives its records other names than this one."""
        return False

    def record_counts(self, chunk: Any) -> list[int]:
        """A shard is reused only if these agree, as a read may fail in one run and not another."""
        return []

    def process(self, chunk: Any, writer: ShardWriter | None) -> ChunkResult:
        """Process one chunk, possibly on a worker. `writer` is `None` if no dataset is written."""
        raise NotImplementedError

    def can_reuse(self, totals: Totals) -> bool:
        """Whether a stored shard with these totals has all that this run needs."""
        return True


def stored_result(
    job: DatasetJob, chunk: Any, shard: ShardId, store: ShardStore
) -> ChunkResult | None:
    """That of an earlier run, if its shard is whole and will do."""
    metadata, rows = store.stored_metadata(shard)
    if metadata is None or not job.can_reuse(metadata["tally"]):
        return None
    skipped = [BadRecord(*each) for each in metadata["skipped"]]
    # An older shard has neither key, and only a message tells that memory was lacking.
    lacked_memory = metadata.get("lacked_memory", any("memory" in s.message for s in skipped))
    if lacked_memory or metadata.get("fingerprint", job.fingerprint) != job.fingerprint:
        return None
    if store.format_version > 1 and metadata.get("records") != job.record_counts(chunk):
        return None
    if "fingerprint" not in metadata and job.was_named_otherwise(chunk, store, shard):
        return None
    doubts = [Doubt(*each) for each in metadata.get("doubts", ())]
    return ChunkResult(metadata["tally"], skipped, None, doubts, False, shard, rows, True)


def process_chunk(
    job: DatasetJob, chunk: Any, shard: ShardId, store: ShardStore | None, saves: bool
) -> list[ChunkResult]:
    """If it `saves`, and can reach the folder, it saves the shard and does not return it."""
    if store is None:
        return [job.process(chunk, None)]
    writer = ShardWriter(job.kind, job.settings)
    result = job.process(chunk, writer)
    metadata = store.identity_of(shard) | {
        "tally": result.totals,
        "skipped": result.skipped,
        "doubts": result.doubts,
        "lacked_memory": result.lacked_memory,
        "fingerprint": job.fingerprint,
    }
    if store.format_version > 1:
        metadata["records"] = job.record_counts(chunk)
    result = result._replace(payload=writer.finish(metadata), shard=shard, rows=writer.rows)
    if saves and (store.skips_invalid or not result.skipped) and store.is_reachable():
        store.save(shard, result.payload)
        result = result._replace(payload=None)
    return [result]


def can_reach(inputs: Sequence[InputFile], store: ShardStore) -> bool:
    return store.is_reachable() and all(each.is_unchanged() for each in inputs)


def scan_blocks(blocks: list[Block]) -> list[tuple[bytes, Ranges]] | None:
    """On a worker. It gives `None` if the files there are not those of the caller."""
    if not all(each.is_unchanged() for each in {block.file for block in blocks}):
        return None
    return list(map(scan_block, blocks))


def process_segments(
    segments: list[Segment], job: DatasetJob, store: ShardStore
) -> list[ChunkResult] | None:
    """On a worker: read, process and save. It gives `None` if it cannot reach the files."""
    if not can_reach(list({file for each in segments for file, _ in each.parts}), store):
        return None
    results = list[ChunkResult]()
    with holding_databases():
        for segment in segments:
            for part, (chunk, _) in enumerate(job.chunks_of(segment)):
                shard = ShardId(segment.number, part)
                stored = stored_result(job, chunk, shard, store)
                results += [stored] if stored else process_chunk(job, chunk, shard, store, True)
                if results[-1].payload is not None and not results[-1].skipped:
                    return None  # The folder has gone out of reach, or another run has taken it.
                if results[-1].skipped and not store.skips_invalid:
                    return results
    return results


def add_totals(total: Totals, more: Totals) -> None:
    for name, value in more.items():
        if isinstance(value, dict):
            add_totals(total.setdefault(name, {}), value)
        else:
            total[name] = total.get(name, 0) + value
