"""The Parquet files of a dataset: their schemas, and the metadata that ties each to its job."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..paths import AnyPath, arrow

FORMAT_VERSION = 2  # the latest
NAME = re.compile(r"part-\d{8,}(_\d{5,})?\.parquet")
_METADATA_KEY = "vicinal"
_LOCATION_COLUMNS = {"file": "string", "frame": "int64", "line": "int64"}
# Brackets mark a list. Those of `TRIPLE_COLUMNS` hold rows of three numbers, one after another.
_COLUMNS = {
    "neighbors": _LOCATION_COLUMNS
    | {"num_atoms": "int32", "cutoff": "float64", "i": "[int32]", "j": "[int32]"}
    | {"shifts": "[int32]", "vectors": "[float64]", "distances": "[float64]"}
    | {"numbers": "[int32]", "positions": "[float64]", "cell": "[float64]", "pbc": "[bool]"}
    | {"energy": "float64", "forces": "[float64]", "stress": "[float64]"},
    "validate": _LOCATION_COLUMNS
    | {"code": "string", "severity": "string", "atom": "int64", "partner": "int64"}
    | {"message": "string", "remedy": "string"},
    "pairwise": {"i": "int64", "j": "int64", "name_i": "string", "name_j": "string"}
    | {"num_atoms": "int32", "num_bonds": "int32", "similarity": "float64", "optimal": "bool"}
    | {"device": "string", "smarts": "string"},
}
_OPTIONAL_COLUMNS = ("vectors", "distances", "smarts")  # Each is written if its setting is on.
ATOM_COLUMNS, PROPERTY_COLUMNS = (
    ("numbers", "positions", "cell", "pbc"),
    ("energy", "forces", "stress"),
)
TRIPLE_COLUMNS = ("shifts", "vectors", "positions", "cell", "forces", "stress")
# Of Parquet's encodings, these gave the shortest time and the smallest files for crystals. Floats
# are left whole, so that the compressor finds the distance that a pair shares with its reverse.
_ENCODINGS = {"i": "BYTE_STREAM_SPLIT", "j": "BYTE_STREAM_SPLIT", "shifts": "DELTA_BINARY_PACKED"}
_LEVELS = {"distances": -1}


class ShardId(NamedTuple):
    """Most segments of a job give one shard. In format 1, each shard counts as a segment."""

    segment: int
    part: int = 0

    @property
    def name(self) -> str:
        """The names sort in the order of the rows."""
        return f"part-{self.segment:08d}{f'_{self.part:05d}' if self.part else ''}.parquet"

    def as_metadata(self) -> dict[str, int]:
        return {"shard": self.segment} | ({"part": self.part} if self.part else {})

    def is_in(self, metadata: dict[str, Any], job_id: str) -> bool:
        return (metadata["job"], metadata["shard"], metadata.get("part", 0)) == (job_id, *self)


def shard_ids(shard_rows: list[list[int]]) -> Iterator[ShardId]:
    for segment, rows in enumerate(shard_rows):
        yield from (ShardId(segment, part) for part in range(len(rows)))


def has_column(name: str, settings: dict[str, Any]) -> bool:
    if name in ATOM_COLUMNS:
        return bool(settings.get("atoms"))
    if name in PROPERTY_COLUMNS:
        return name in settings.get("properties", ())
    return name not in _OPTIONAL_COLUMNS or bool(settings[name])


def schema_for(kind: str, settings: dict[str, Any]) -> Any:
    pa, fields = arrow(), []
    for name, alias in _COLUMNS[kind].items():
        if has_column(name, settings):
            element = pa.type_for_alias(alias.strip("[]"))
            list_type = pa.large_list(pa.field("element", element, nullable=False))
            fields.append(pa.field(name, list_type, False) if "[" in alias else (name, element))
    return pa.schema(fields)


class ShardWriter:
    """Builds a shard in memory, one row group at a time."""

    def __init__(self, kind: str, settings: dict[str, Any]) -> None:
        pa, self._schema = arrow(), schema_for(kind, settings)
        self._sink, self.rows = pa.BufferOutputStream(), 0
        scalars = [each.name for each in self._schema if not pa.types.is_large_list(each.type)]
        names = {
            name: name if name in scalars else f"{name}.list.element" for name in self._schema.names
        }
        self._writer = pa.parquet.ParquetWriter(
            self._sink,
            self._schema,
            compression="zstd",
            compression_level={path: _LEVELS.get(name, 1) for name, path in names.items()},
            column_encoding={
                names[name]: _ENCODINGS[name]
                for name in _ENCODINGS
                if name in names and name not in scalars
            },
            use_dictionary=scalars,
            write_statistics=scalars,
            write_page_checksum=True,
        )

    def add(self, columns: dict[str, Any], group_rows: int | None = None) -> None:
        """Add one row group, or some of `group_rows` each. A list column is `(offsets, values)`."""
        pa, arrays = arrow(), []
        for field in self._schema:
            values = columns[field.name]
            if pa.types.is_large_list(field.type):
                arrays.append(pa.LargeListArray.from_arrays(*values, type=field.type))
            else:
                arrays.append(pa.array(values, field.type))
        if len(arrays[0]):
            self._writer.write_table(pa.table(arrays, schema=self._schema), group_rows)
            self.rows += len(arrays[0])

    def finish(self, metadata: dict[str, Any]) -> bytes:
        text = json.dumps(metadata)
        self._writer.add_key_value_metadata({_METADATA_KEY: text})
        self._writer.close()
        return bytes(self._sink.getvalue().to_pybytes())


@contextlib.contextmanager
def open_shard(path: AnyPath, footer: Any = None) -> Iterator[Any]:
    """`footer` is the `metadata` of the same shard, if it was opened before."""
    # Arrow opens the file itself. If one of its threads released a Python file while the
    # interpreter exits, the process would abort.
    file = arrow().OSFile(os.fsencode(path)) if isinstance(path, Path) else path.open_native()
    with file:
        yield arrow().parquet.ParquetFile(file, metadata=footer, page_checksum_verification=True)


def metadata_of(shard: Any) -> dict[str, Any]:
    return dict(json.loads(shard.metadata.metadata[_METADATA_KEY.encode()]))


def read_errors() -> tuple[type[Exception], ...]:
    """The exceptions that reading a damaged shard may raise."""
    return OSError, ValueError, KeyError, TypeError, arrow().ArrowException


def as_valid_utf8(texts: Iterable[str]) -> list[str]:
    """Escape the bytes of file names that are not UTF-8, because Parquet accepts nothing else."""
    return [text.encode(errors="backslashreplace").decode() for text in texts]
