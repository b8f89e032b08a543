"""`Dataset`, which reads a finished folder."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import operator
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import InputError
from ..files import BadRecord, Doubt, describe_error, reading
from ..paths import arrow, as_path
from . import shards
from .shards import ShardId
from .store import read_manifest

if TYPE_CHECKING:
    import pyarrow

_RESUME = "run the job that made it again, which finishes it"
_CACHED_FOOTERS, _CACHED_GROUPS = 64, 2


class Dataset:
    """A finished folder of Parquet shards, as `load` and each job return it.

    Iterate over it to get a dict for each row, with little in memory at a time. `data[k]` gives
    one row, and `len(data)` their number. To read only some columns, use `row` or `batches`, or
    `table` if they fit in memory.

    Attributes:
        path: the folder. If that is a URL, use it as `str(path)`.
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

    # Older pickles lack these two.
    doubts: Sequence[Doubt] = ()
    _shard_rows: list[list[int]] | None = None  # Format 1 does not list them.

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path)
        manifest = read_manifest(self.path)
        if not manifest["complete"]:
            raise InputError(f"{self.path} is not finished", _RESUME)
        self.kind: str = manifest["kind"]
        self.settings: dict[str, Any] = manifest["settings"]
        self.files: list[str] = [each["file"] for each in manifest["inputs"]]
        self.summary: dict[str, int] = manifest["summary"]
        self.skipped = [BadRecord(**each) for each in manifest["skipped"]]
        self.doubts = [Doubt(**each) for each in manifest.get("doubts", ())]
        # Pickles store these attributes by name.
        self._job, self._shards = manifest["job"], range(manifest["shards"])
        self._shard_rows = manifest.get("shard_rows")
        with reading(self.path):
            names = {each.name for each in self.path.iterdir()}
        for shard in self._shard_ids():
            if shard.name not in names:
                raise InputError(f"{self.path / shard.name} is missing", _RESUME)

    def _shard_ids(self) -> Iterator[ShardId]:
        rows = self._shard_rows
        return map(ShardId, self._shards) if rows is None else shards.shard_ids(rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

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
        names = self._column_names(columns)
        return (table for shard in self._shard_ids() for table in self._row_groups(shard, names))

    def _column_names(self, columns: Sequence[str] | None) -> list[str]:
        known = shards.schema_for(self.kind, self.settings).names
        if columns is not None and (isinstance(columns, str) or not set(columns) <= set(known)):
            raise InputError(f"columns must be a list out of {known}, got {columns!r}")
        return list(known if columns is None else columns)

    def _row_groups(self, shard: ShardId, columns: list[str]) -> Iterator[pyarrow.Table]:
        with self._opened(shard) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns)

    @contextlib.contextmanager
    def _opened(self, shard: ShardId, footer: Any = None) -> Iterator[Any]:
        path = self.path / shard.name
        try:
            with shards.open_shard(path, footer) as file:
                if footer is None and not shard.is_in(shards.metadata_of(file), self._job):
                    raise ValueError("it belongs elsewhere")
                yield file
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
            return arrow().concat_tables(tables)
        return empty.empty_table().select(empty.names if columns is None else columns)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each row as a dict. Lists become arrays, with three columns for vectors."""
        for table in self.batches():
            columns = _as_columns(table)
            for k in range(table.num_rows):
                yield {name: value_of(k) for name, value_of in columns.items()}

    @functools.cached_property
    def _index(self) -> _RowIndex:
        return _RowIndex(self)

    def __len__(self) -> int:
        return int(self._index.ends[-1])

    def __bool__(self) -> bool:
        return True  # even if it has no rows, as before it had a length

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.row(index)

    def row(self, index: int, columns: Sequence[str] | None = None) -> dict[str, Any]:
        """Read one row, as iteration gives it. `data[index]` does the same for all columns.

        It unpacks the rows around that one too. Those are few if the dataset was written with
        `atoms=True`, so use that for training.

        Examples:
            >>> import ase.build
            >>> import ase.io
            >>> from vicinal import datasets
            >>> ase.io.write("metals.extxyz", [ase.build.bulk("Cu"), ase.build.bulk("Fe")])
            >>> data = datasets.neighbors("metals.extxyz", "metals.parquet", 2.7, atoms=True)
            >>> len(data), data.row(-1, ["numbers"])["numbers"].tolist()
            (2, [26])
        """
        try:
            index = range(len(self))[operator.index(index)]
        except IndexError:
            raise IndexError(f"there is no row {index} in a dataset of {len(self)}") from None
        except TypeError:
            raise InputError(f"a dataset takes the number of a row, not {index!r}") from None
        return self._index.row(
            index, columns if columns is None or isinstance(columns, str) else tuple(columns)
        )

    def __repr__(self) -> str:
        return f"Dataset({str(self.path)!r}, kind={self.kind!r}, summary={self.summary})"


class _RowIndex:
    """Finds a row's shard and row group, and remembers the last that it has read."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._shards = weakref.proxy(dataset), list(dataset._shard_ids())
        self._footer = functools.lru_cache(_CACHED_FOOTERS)(self._read_footer)
        self._group = functools.lru_cache(_CACHED_GROUPS)(self._read_group)
        if dataset._shard_rows is None:
            rows = [self._footer(each)[1][-1] for each in self._shards]
        else:
            rows = [count for counts in dataset._shard_rows for count in counts]
        self.ends = np.cumsum([0, *rows])  # 0, and then the end of each shard

    def _read_footer(self, shard: ShardId) -> tuple[Any, list[int]]:
        with self._dataset._opened(shard) as file:
            footer = file.metadata
        sizes = (footer.row_group(k).num_rows for k in range(footer.num_row_groups))
        return footer, list(itertools.accumulate(sizes, initial=0))

    def _read_group(self, shard: ShardId, group: int, columns: Any) -> dict[str, Any]:
        names, footer = self._dataset._column_names(columns), self._footer(shard)[0]
        with self._dataset._opened(shard, footer) as file:
            # Arrow's threads do not survive the fork of a loader's workers.
            return _as_columns(file.read_row_group(group, names, use_threads=False))

    def row(self, index: int, columns: Any) -> dict[str, Any]:
        number = int(self.ends.searchsorted(index, "right")) - 1
        shard, index = self._shards[number], index - int(self.ends[number])
        ends = self._footer(shard)[1]
        if ends[-1] != self.ends[number + 1] - self.ends[number]:
            raise InputError(
                f"{self._dataset.path} has changed since it was opened", "load it again"
            )
        group = bisect.bisect_right(ends, index) - 1
        found = self._group(shard, group, columns)
        return {name: value_of(index - ends[group]) for name, value_of in found.items()}


def _as_columns(table: pyarrow.Table) -> dict[str, Callable[[int], Any]]:
    """For each column, a function that gives its value in a row."""
    return {
        name: _as_column(
            name, column.combine_chunks() if column.num_chunks != 1 else column.chunk(0)
        )
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _as_column(name: str, column: Any) -> Callable[[int], Any]:
    if not hasattr(column, "offsets"):
        return column.to_pylist().__getitem__  # type: ignore[no-any-return]
    values, ends = column.values.to_numpy(zero_copy_only=False), column.offsets.to_numpy().tolist()
    shape = (-1, 3) if name in shards.TRIPLE_COLUMNS else (-1,)
    return lambda k: values[ends[k] : ends[k + 1]].reshape(shape).copy()
