"""The Parquet files of a dataset: their schemas, and the metadata that ties each to its job."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...errors import VicinalError

FORMAT_VERSION = 1
_METADATA_KEY = "vicinal"
_LOCATION_COLUMNS = {"file": "string", "frame": "int64", "line": "int64"}
# Brackets mark a list with one entry for each pair. `shifts` and `vectors` have three for each.
_COLUMNS = {
    "neighbors": _LOCATION_COLUMNS
    | {"num_atoms": "int32", "cutoff": "float64", "i": "[int32]", "j": "[int32]"}
    | {"shifts": "[int32]", "vectors": "[float64]", "distances": "[float64]"},
    "validate": _LOCATION_COLUMNS
    | {"code": "string", "severity": "string", "atom": "int64", "partner": "int64"}
    | {"message": "string", "remedy": "string"},
    "pairwise": {"i": "int64", "j": "int64", "name_i": "string", "name_j": "string"}
    | {"num_atoms": "int32", "num_bonds": "int32", "similarity": "float64", "optimal": "bool"}
    | {"device": "string", "smarts": "string"},
}
_OPTIONAL_COLUMNS = ("vectors", "distances", "smarts")  # Each is written if its setting is on.


def arrow() -> Any:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise VicinalError(
            "Parquet needs PyArrow: run pip install '.[datasets]' in vicinal's repository"
        ) from None
    return pyarrow


def schema_for(kind: str, settings: dict[str, Any]) -> Any:
    pa, fields = arrow(), []
    for name, alias in _COLUMNS[kind].items():
        if name not in _OPTIONAL_COLUMNS or settings[name]:
            element = pa.type_for_alias(alias.strip("[]"))
            list_type = pa.large_list(pa.field("element", element, nullable=False))
            fields.append(pa.field(name, list_type, False) if "[" in alias else (name, element))
    return pa.schema(fields)


class ShardWriter:
    """Builds a shard in memory, one row group at a time."""

    def __init__(self, kind: str, settings: dict[str, Any]) -> None:
        pa, self._schema = arrow(), schema_for(kind, settings)
        self._sink = pa.BufferOutputStream()
        scalars = [each.name for each in self._schema if not pa.types.is_large_list(each.type)]
        self._writer = pa.parquet.ParquetWriter(
            self._sink,
            self._schema,
            compression="zstd",
            use_dictionary=scalars,
            write_statistics=scalars,
            write_page_checksum=True,
        )

    def add(self, columns: dict[str, Any]) -> None:
        """Add a row group. Pass a list column as `(offsets, values)`."""
        pa, arrays = arrow(), []
        for field in self._schema:
            values = columns[field.name]
            if pa.types.is_large_list(field.type):
                arrays.append(pa.LargeListArray.from_arrays(*values, type=field.type))
            else:
                arrays.append(pa.array(values, field.type))
        if len(arrays[0]):
            self._writer.write_table(pa.table(arrays, schema=self._schema))

    def finish(self, metadata: dict[str, Any]) -> bytes:
        text = json.dumps({"format_version": FORMAT_VERSION} | metadata)
        self._writer.add_key_value_metadata({_METADATA_KEY: text})
        self._writer.close()
        return bytes(self._sink.getvalue().to_pybytes())


@contextlib.contextmanager
def open_shard(path: Path) -> Iterator[Any]:
    # Arrow opens the file itself. If one of its threads released a Python file while the
    # interpreter exits, the process would abort.
    with arrow().OSFile(os.fsencode(path)) as file:
        yield arrow().parquet.ParquetFile(file, page_checksum_verification=True)


def metadata_of(shard: Any) -> dict[str, Any]:
    return dict(json.loads(shard.metadata.metadata[_METADATA_KEY.encode()]))


def read_errors() -> tuple[type[Exception], ...]:
    """The exceptions that reading a damaged shard may raise."""
    return OSError, ValueError, KeyError, TypeError, arrow().ArrowException


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"part-{number:08d}.parquet"


def as_valid_utf8(texts: Iterable[str]) -> list[str]:
    """Escape the bytes of file names that are not UTF-8, because Parquet accepts nothing else."""
    return [text.encode(errors="backslashreplace").decode() for text in texts]
