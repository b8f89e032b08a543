"""`Dataset`, which reads a finished folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import InputError
from ..files import BadRecord, Doubt, describe_error
from . import shards
from .folder import read_manifest

if TYPE_CHECKING:
    import pyarrow

_RESUME = "run the job that made it again, which finishes it"


class Dataset:
    """A finished folder of Parquet shards, as `load` and each job return it.

    Iterate over it to get a dict for each row, with little in memory at a time. To read only some
    columns, use `batches`, or `table` if they fit in memory.

    Attributes:
        path: the folder.
        kind: the job that wrote it: `"neighbors"`, `"validate"` or `"pairwise"`.
        settings: the settings of that job.
        files: the names of its input files.
        summary: its totals, such as `"structures"` and `"pairs"`.
        skipped: a `BadRecord` for each record that was left out.
        doubts: a `Doubt` for each reason to distrust the results for a file.

    Examples:
        >>> import ase.build
        >>> from vicinal import datasets
        >>> ase.build.molecule("H2O").write("water.xyz")
        >>> data = datasets.neighbors("water.xyz", "bonds.parquet", 1.2, half=True, sort=True)
        >>> for row in data:
        ...     print(row["file"], row["frame"], row["i"], row["j"])
        water.xyz 0 [0 0] [1 2]
    """

    doubts: Sequence[Doubt] = ()  # Older pickles lack it.

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        manifest = read_manifest(self.path)
        if not manifest["complete"]:
            raise InputError(f"{path} is not finished", _RESUME)
        self.kind: str = manifest["kind"]
        self.settings: dict[str, Any] = manifest["settings"]
        self.files: list[str] = [each["file"] for each in manifest["inputs"]]
        self.summary: dict[str, int] = manifest["summary"]
        self.skipped = [BadRecord(**each) for each in manifest["skipped"]]
        self.doubts = [Doubt(**each) for each in manifest.get("doubts", ())]
        # Pickles store these attributes by name.
        self._job, self._shards = manifest["job"], range(manifest["shards"])
        for number in self._shards:
            if not (shard := shards.shard_path(self.path, number)).is_file():
                raise InputError(f"{shard} is missing", _RESUME)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pyarrow.Table]:
        """Yield the rows in order, as PyArrow tables of bounded size.

        Args:
            columns: the columns to read; by default all. The pairs are most of the data, so leave
                out those columns if you do not need them.

        Examples:
            >>> import ase.build
            >>> from vicinal import datasets
            >>> ase.build.molecule("H2O").write("water.xyz")
            >>> data = datasets.neighbors("water.xyz", "bonds.parquet", 1.2)
            >>> sum(batch.num_rows for batch in data.batches(["frame"]))
            1
        """
        known = shards.schema_for(self.kind, self.settings).names
        if columns is not None and (isinstance(columns, str) or not set(columns) <= set(known)):
            raise InputError(f"columns must be a list out of {known}, got {columns!r}")
        return (table for number in self._shards for table in self._row_groups(number, columns))

    def _row_groups(self, number: int, columns: Sequence[str] | None) -> Iterator[pyarrow.Table]:
        path = shards.shard_path(self.path, number)
        try:
            with shards.open_shard(path) as shard:
                metadata = shards.metadata_of(shard)
                if (metadata["job"], metadata["shard"]) != (self._job, number):
                    raise ValueError("it belongs elsewhere")
                for group in range(shard.num_row_groups):
                    yield shard.read_row_group(group, None if columns is None else list(columns))
        except shards.read_errors() as error:
            message = f"cannot read {path}: {describe_error(error)}; {_RESUME}"
            raise InputError(message) from None

    def table(self, columns: Sequence[str] | None = None) -> pyarrow.Table:
        """Read all rows into one PyArrow table. If they may not fit in memory, use `batches`.

        Args:
            columns: the columns to read; by default all.

        Examples:
            >>> import ase.build
            >>> from vicinal import datasets
            >>> ase.build.molecule("H2O").write("water.xyz")
            >>> data = datasets.neighbors("water.xyz", "bonds.parquet", 1.2)
            >>> data.table(["file", "num_atoms"]).to_pylist()
            [{'file': 'water.xyz', 'num_atoms': 3}]
        """
        tables, empty = list(self.batches(columns)), shards.schema_for(self.kind, self.settings)
        if tables:
            return shards.arrow().concat_tables(tables)
        return empty.empty_table().select(empty.names if columns is None else columns)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each row as a dict. Lists become arrays; `shifts` and `vectors` are `(P, 3)`."""
        for table in self.batches():
            columns = [
                _column_values(name, table[name].combine_chunks()) for name in table.column_names
            ]
            for row in zip(*columns, strict=True):
                yield dict(zip(table.column_names, row, strict=True))

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, kind={self.kind!r}, summary={self.summary})"


def _column_values(name: str, column: Any) -> Any:
    if not shards.arrow().types.is_large_list(column.type):
        return column.to_pylist()
    rows = np.split(column.values.to_numpy().copy(), column.offsets.to_numpy()[1:-1])
    return [row.reshape(-1, 3) for row in rows] if name in ("shifts", "vectors") else rows
