"""The folder of a dataset: a manifest that describes the job, and the finished shards."""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import InputError, VicinalError
from ..files import (
    TEMPORARY_FILES,
    atomic_write,
    check_not_an_input,
    describe_error,
    reading,
    writing,
)
from . import shards

MANIFEST = "_manifest.json"  # Parquet readers skip names that start with an underscore.
FRESH_START = "choose another output, or delete that one to start afresh"
# Raise it when a format is read differently. Shards of the two readings must not be mixed.
_READERS_VERSION = 2


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = dict(json.loads((folder / MANIFEST).read_bytes()))
        is_later = manifest["format_version"] > shards.FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is no dataset of vicinal: {MANIFEST}: {describe_error(error)}"
        ) from None
    if is_later:
        raise VicinalError(f"{folder} was written by a later release; upgrade vicinal")
    return manifest


def _size_and_mtime(path: Path) -> tuple[int, int]:
    with reading(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


def _sha256(path: Path) -> str:
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is not a regular file, so a job on it could not be resumed")
    digest = hashlib.sha256()
    for part in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
        with reading(part), part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


class DatasetFolder:
    """A folder that one job writes to. A `with` block creates or resumes it, and locks it."""

    def __init__(
        self, folder: Path, kind: str, settings: dict[str, Any], paths: list[Path]
    ) -> None:
        shards.arrow()
        check_not_an_input(folder, paths)
        self._folder, self._paths, self._input_stats = (
            folder,
            paths,
            list(map(_size_and_mtime, paths)),
        )
        names = shards.as_valid_utf8(map(str, paths))
        inputs = [{"file": n, "sha256": _sha256(p)} for n, p in zip(names, paths, strict=True)]
        wanted = {"format_version": shards.FORMAT_VERSION, "kind": kind, "settings": settings}
        self._manifest: dict[str, Any] = json.loads(json.dumps(wanted | {"inputs": inputs}))
        identity = json.dumps([wanted, [each["sha256"] for each in inputs]], sort_keys=True)
        self._manifest |= {"job": hashlib.sha256(identity.encode()).hexdigest(), "complete": False}
        self._manifest["readers"] = _READERS_VERSION

    @property
    def files(self) -> list[str]:
        """The names that the inputs had in the first run, even if the files have moved since."""
        return [each["file"] for each in self._manifest["inputs"]]

    @property
    def job_id(self) -> str:
        """A hash of the settings and of the contents of the inputs."""
        return str(self._manifest["job"])

    @property
    def has_older_readers(self) -> bool:
        return bool(self._manifest.get("readers", 1) < _READERS_VERSION)

    def __enter__(self) -> "DatasetFolder":
        folder = self._folder
        with contextlib.ExitStack() as stack, writing(folder):
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file, but a dataset is a folder", FRESH_START)
            folder.mkdir(exist_ok=True)
            stack.enter_context(_locked(folder))
            leftovers = set(folder.glob(TEMPORARY_FILES))
            if (folder / MANIFEST).exists():
                self._resume(read_manifest(folder))
            elif set(folder.iterdir()) - leftovers:
                raise InputError(f"{folder} holds other files", "choose a new or an empty folder")
            else:
                self._save_manifest()
            for leftover in leftovers:
                leftover.unlink()
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_error: object) -> None:
        self._close()

    def _resume(self, earlier: dict[str, Any]) -> None:
        if earlier.get("job") != self.job_id:
            why = _describe_difference(earlier, self._manifest)
            raise InputError(f"{self._folder} holds a job with {why}", FRESH_START)
        self._manifest = earlier

    def _save_manifest(self) -> None:
        with atomic_write(self._folder / MANIFEST) as file:
            file.write(json.dumps(self._manifest, indent=1).encode() + b"\n")

    def check_unchanged(self, index: int) -> None:
        """Raise if an input has changed. Call it after reading, and before using what was read."""
        if _size_and_mtime(self._paths[index]) != self._input_stats[index]:
            raise InputError(f"{self._paths[index]} changed while it was read", "run the job again")

    def stored_metadata(self, number: int) -> dict[str, Any] | None:
        """The metadata of a shard from an earlier run, or `None` if it must be written again."""
        path = shards.shard_path(self._folder, number)
        with contextlib.suppress(*shards.read_errors()), shards.open_shard(path) as shard:
            for group in range(shard.num_row_groups):  # Reading verifies the checksums.
                shard.read_row_group(group)
            metadata = shards.metadata_of(shard)
            return (
                metadata if (metadata["job"], metadata["shard"]) == (self.job_id, number) else None
            )
        return None

    def first_value(self, number: int, column: str) -> list[Any]:
        """A column of the first row of a readable shard, or nothing if it has no rows."""
        with shards.open_shard(shards.shard_path(self._folder, number)) as shard:
            return list(shard.read([column])[column][:1].to_pylist())

    def save(self, number: int, content: bytes) -> None:
        if self._manifest["complete"]:  # Its summary may not fit the new shard.
            self._manifest["complete"] = False
            self._save_manifest()
        with atomic_write(shards.shard_path(self._folder, number)) as file:
            file.write(content)

    def finish(
        self, count: int, summary: dict[str, int], skipped: list[Any], doubts: list[Any]
    ) -> None:
        for number in itertools.count(count):  # An earlier run may have had more shards.
            if not (surplus := shards.shard_path(self._folder, number)).exists():
                break
            with writing(surplus):
                surplus.unlink()
        outcome = {"complete": True, "shards": count, "summary": summary}
        self._manifest |= outcome | {"skipped": [record._asdict() for record in skipped]}
        self._manifest["doubts"] = [doubt._asdict() for doubt in doubts]
        self._save_manifest()


def _describe_difference(earlier: dict[str, Any], wanted: dict[str, Any]) -> str:
    if earlier.get("kind") != wanted["kind"]:
        return f"another command, {earlier.get('kind')}"
    for name in wanted["settings"] | earlier["settings"]:
        before, value = earlier["settings"].get(name), wanted["settings"].get(name)
        if before != value:
            return f"other settings: {name} was {before}, and is now {value}"
    if len(earlier["inputs"]) != len(wanted["inputs"]):
        return f"other inputs: {len(earlier['inputs'])} files, not {len(wanted['inputs'])}"
    for old, new in zip(earlier["inputs"], wanted["inputs"], strict=True):
        if old["sha256"] != new["sha256"]:
            return f"other inputs: {new['file']} does not hold what {old['file']} held"
    return "other settings"


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder, if the file system has locks.

    The operating system releases the lock when a process dies, so a killed job can be resumed.
    """
    with contextlib.ExitStack() as stack:
        try:
            import fcntl

            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise VicinalError(f"another run is writing to {folder}; wait for it to end") from None
        except (ImportError, OSError):
            pass
        yield
