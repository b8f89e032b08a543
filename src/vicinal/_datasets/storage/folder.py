"""The folder of a dataset: a manifest that describes the job, and the finished shards."""

import contextlib
import fnmatch
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import InputError, VicinalError
from ..files import TEMPORARY_FILES, check_not_an_input, writing
from ..paths import AnyPath, arrow
from . import shards
from .shards import ShardId
from .store import MANIFEST, ShardStore, read_manifest, write_manifest

FRESH_START = "choose another output, or delete that one to start afresh"
# Raise it when a format is read differently. Shards of the two readings must not be mixed.
_READERS_VERSION = 2
_DIGEST_KEYS = {1: "sha256", 2: "digest"}  # by the format


class DatasetFolder:
    """The folder of one job. A `with` block locks it, and `begin` starts or resumes the job."""

    def __init__(
        self, folder: AnyPath, kind: str, settings: dict[str, Any], paths: list[AnyPath]
    ) -> None:
        arrow()
        check_not_an_input(folder, paths)
        self._folder, self._marker = folder, TEMPORARY_FILES.replace("*", f"run-{uuid.uuid4().hex}")
        inputs = [{"file": name} for name in shards.as_valid_utf8(map(str, paths))]
        wanted = {"format_version": 0, "kind": kind, "settings": json.loads(json.dumps(settings))}
        self._manifest: dict[str, Any] = wanted | {"inputs": inputs, "job": "", "complete": False}
        self._earlier: dict[str, Any] | None = None
        self._rows: list[list[int]] = []  # of each shard of each segment

    @property
    def files(self) -> list[str]:
        """The names that the inputs had in the first run, even if the files have moved since."""
        return [each["file"] for each in self._manifest["inputs"]]

    @property
    def earlier_version(self) -> int | None:
        """A folder is finished in the format in which it was begun."""
        return None if self._earlier is None else int(self._earlier["format_version"])

    @property
    def has_older_readers(self) -> bool:
        return bool(self._manifest.get("readers", 1) < _READERS_VERSION)

    def store(self, skips_invalid: bool) -> ShardStore:
        state = (self._manifest[key] for key in ("format_version", "job", "complete"))
        return ShardStore(self._folder.absolute(), self._marker, *state, skips_invalid)  # type: ignore[call-arg]

    def __enter__(self) -> "DatasetFolder":
        folder = self._folder
        with contextlib.ExitStack() as stack, writing(folder):
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file, but a dataset is a folder", FRESH_START)
            folder.mkdir(exist_ok=True)
            if isinstance(folder, Path):
                stack.enter_context(_locked(folder))
            names = {each.name for each in folder.iterdir()}
            leftovers = set(fnmatch.filter(names, TEMPORARY_FILES))
            if MANIFEST in names:
                self._earlier = read_manifest(folder)
                self._refuse_other_job()
            elif names - leftovers:
                raise InputError(f"{folder} holds other files", "choose a new or an empty folder")
            for name in leftovers:
                (folder / name).unlink(missing_ok=True)
            (folder / self._marker).open("wb").close()
            stack.callback(self._remove_marker)
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_error: object) -> None:
        self._close()

    def _remove_marker(self) -> None:
        with contextlib.suppress(OSError):
            (self._folder / self._marker).unlink()

    def begin(self, version: int, digests: list[str], cuts: dict[str, int]) -> None:
        """The job's ID is a hash of the settings, and of the inputs' contents and cuts."""
        manifest = self._manifest
        manifest["format_version"] = version
        for each, digest in zip(manifest["inputs"], digests, strict=True):
            each[_DIGEST_KEYS[version]] = digest
        wanted = {key: manifest[key] for key in ("format_version", "kind", "settings")}
        identity = json.dumps([wanted, digests, *([cuts] if cuts else [])], sort_keys=True)
        manifest |= {"job": hashlib.sha256(identity.encode()).hexdigest()}
        manifest["readers"] = _READERS_VERSION
        self.check_marker()
        if self._earlier is None:
            write_manifest(self._folder, manifest)
        else:
            self._refuse_other_job()
            self._manifest = self._earlier

    def _refuse_other_job(self) -> None:
        assert self._earlier is not None
        if why := _describe_difference(self._earlier, self._manifest):
            raise InputError(f"{self._folder} holds a job with {why}", FRESH_START)

    def add(self, shard: ShardId, rows: int, content: bytes | None) -> None:
        """Count the next shard, and save it unless it is in the folder already."""
        if content is not None:
            self.check_marker()
            self.store(False).save(shard, content)
            self._manifest["complete"] = False
        self._rows += [[] for _ in range(shard.segment + 1 - len(self._rows))]
        self._rows[-1].append(rows)

    def check_marker(self) -> None:
        with writing(self._folder):
            if not (self._folder / self._marker).exists():
                raise VicinalError(f"another run has taken over {self._folder}")

    def finish(self, summary: dict[str, int], skipped: list[Any], doubts: list[Any]) -> None:
        self.check_marker()
        names = {each.name for each in shards.shard_ids(self._rows)}
        with writing(self._folder):
            # An earlier run may have had more shards, and a lost worker may have left a file.
            for path in self._folder.iterdir():
                is_surplus = shards.NAME.fullmatch(path.name) and path.name not in names
                is_temporary = fnmatch.fnmatch(path.name, TEMPORARY_FILES)
                if is_surplus or (is_temporary and path.name != self._marker):
                    path.unlink(missing_ok=True)
        outcome = {"complete": True, "shards": len(names), "summary": summary}
        self._manifest |= outcome | {"skipped": [record._asdict() for record in skipped]}
        self._manifest["doubts"] = [doubt._asdict() for doubt in doubts]
        if self._manifest["format_version"] > 1:
            self._manifest["shard_rows"] = self._rows
        write_manifest(self._folder, self._manifest)


def _describe_difference(earlier: dict[str, Any], wanted: dict[str, Any]) -> str:
    """It is empty if they agree. Until `wanted` has its ID, the contents are not compared."""
    if earlier.get("kind") != wanted["kind"]:
        return f"another command, {earlier.get('kind')}"
    for name in wanted["settings"] | earlier["settings"]:
        before, value = earlier["settings"].get(name), wanted["settings"].get(name)
        if before != value:
            return f"other settings: {name} was {before}, and is now {value}"
    if len(earlier["inputs"]) != len(wanted["inputs"]):
        return f"other inputs: {len(earlier['inputs'])} files, not {len(wanted['inputs'])}"
    if wanted["job"] in ("", earlier.get("job")):
        return ""
    key = _DIGEST_KEYS[wanted["format_version"]]
    for old, new in zip(earlier["inputs"], wanted["inputs"], strict=True):
        if old[key] != new[key]:
            return f"other inputs: {new['file']} does not hold what {old['file']} held"
    return "the same inputs in other segments; has a database moved to or from an object store?"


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
