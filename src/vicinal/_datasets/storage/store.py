"""Access to the shards of one run's folder, for the caller and for workers."""

import contextlib
import json
from typing import Any, NamedTuple

from ...errors import InputError, VicinalError
from ..files import atomic_write, describe_error
from ..paths import AnyPath
from . import shards
from .shards import ShardId

MANIFEST = "_manifest.json"  # Parquet readers skip names that start with an underscore.


def read_manifest(folder: AnyPath) -> dict[str, Any]:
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


def write_manifest(folder: AnyPath, manifest: dict[str, Any]) -> None:
    with atomic_write(folder / MANIFEST) as file:
        for piece in json.JSONEncoder(indent=1).iterencode(manifest):
            file.write(piece.encode())
        file.write(b"\n")


class ShardStore(NamedTuple):
    """Each run puts a *marker* in the folder, and removes those of earlier runs.

    A worker that sees the marker has the caller's folder, and not a copy. Once the marker is gone,
    what is left of that run writes no more.
    """

    folder: AnyPath
    marker: str
    format_version: int
    job_id: str
    was_complete: bool
    skips_invalid: bool

    def is_reachable(self) -> bool:
        try:
            return (self.folder / self.marker).exists()
        except (OSError, InputError):
            return False

    def identity_of(self, shard: ShardId) -> dict[str, Any]:
        """What ties a shard's metadata to its place."""
        return {"format_version": self.format_version, "job": self.job_id} | shard.as_metadata()

    def stored_metadata(self, shard: ShardId) -> tuple[dict[str, Any] | None, int]:
        """That of a shard from an earlier run, and its rows; `None` if it must be written again."""
        with (
            contextlib.suppress(*shards.read_errors()),
            shards.open_shard(self.folder / shard.name) as file,
        ):
            for group in range(file.num_row_groups):  # Reading verifies the checksums.
                file.read_row_group(group)
            if shard.is_in(metadata := shards.metadata_of(file), self.job_id):
                return metadata, file.metadata.num_rows
        return None, 0

    def first_value(self, shard: ShardId, column: str) -> list[Any]:
        """A column of the first row of a readable shard, or nothing if it has no rows."""
        with shards.open_shard(self.folder / shard.name) as file:
            return list(file.read([column])[column][:1].to_pylist())

    def save(self, shard: ShardId, content: bytes) -> None:
        if self.was_complete and (manifest := read_manifest(self.folder))["complete"]:
            # Its summary may not fit the new shard.
            write_manifest(self.folder, manifest | {"complete": False})
        with atomic_write(self.folder / shard.name) as file:
            file.write(content)
