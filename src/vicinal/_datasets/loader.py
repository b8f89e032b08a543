"""Reading a dataset back."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from . import shards
from .files import BadRecord, cause_of
from .store import read_manifest

_RESUME = "run the job that made it again, which finishes it"


class Dataset:
    """A finished folder of Parquet shards. Iterating over it gives a dict for each row.

    Attributes:
        path: the folder.
        kind: `"neighbors"`, `"validate"` or `"pairwise"`.
        settings: those of the job.
        files: its inputs.
        summary: its counts, such as `"structures"` and `"pairs"`.
        skipped: a `BadRecord` for each record that it left out.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        manifest = read_manifest(self.path)
        if not manifest["complete"]:
            raise InputError(f"{path} is not finished; {_RESUME}")
        self.kind: str = manifest["kind"]
        self.settings: dict[str, Any] = manifest["settings"]
        self.files: list[str] = [each["file"] for each in manifest["inputs"]]
        self.summary: dict[str, int] = manifest["summary"]
        self.skipped = [BadRecord(**each) for each in manifest["skipped"]]
        self._job, self._shards = manifest["job"], range(manifest["shards"])
        for number in self._shards:
            if not (shard := shards.shard_path(self.path, number)).is_file():
                raise InputError(f"{shard} is missing; {_RESUME}")

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Any]:
        """The rows as `pyarrow.Table`s of bounded size, in order."""
        known = shards.schema_of(self.kind, self.settings).names
        if columns is not None and (isinstance(columns, str) or not set(columns) <= set(known)):
            raise InputError(f"columns must be a list out of {known}, got {columns!r}")
        return (table for number in self._shards for table in self._groups(number, columns))

    def _groups(self, number: int, columns: Sequence[str] | None) -> Iterator[Any]:
        path = shards.shard_path(self.path, number)
        try:
            with shards.open_shard(path) as shard:
                note = shards.note_of(shard)
                if (note["job"], note["shard"]) != (self._job, number):
                    raise ValueError("it belongs elsewhere")
                for group in range(shard.num_row_groups):
                    yield shard.read_row_group(group, None if columns is None else list(columns))
        except shards.damage() as error:
            message = f"cannot read {path}: {cause_of(error)}; {_RESUME}"
            raise InputError(message) from None

    def table(self, columns: Sequence[str] | None = None) -> Any:
        """All rows as one `pyarrow.Table`."""
        tables, empty = list(self.batches(columns)), shards.schema_of(self.kind, self.settings)
        if tables:
            return shards.arrow().concat_tables(tables)
        return empty.empty_table().select(empty.names if columns is None else columns)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Lists come as NumPy's arrays, with `shifts` and `vectors` as `(P, 3)`."""
        for table in self.batches():
            columns = [_values(name, table[name].combine_chunks()) for name in table.column_names]
            for row in zip(*columns, strict=True):
                yield dict(zip(table.column_names, row, strict=True))

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, kind={self.kind!r}, summary={self.summary})"


def _values(name: str, column: Any) -> Any:
    if not shards.arrow().types.is_large_list(column.type):
        return column.to_pylist()
    rows = np.split(column.values.to_numpy().copy(), column.offsets.to_numpy()[1:-1])
    return [row.reshape(-1, 3) for row in rows] if name in ("shifts", "vectors") else rows
