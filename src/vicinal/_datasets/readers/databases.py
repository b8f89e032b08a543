"""ASE's SQLite and LMDB databases, which are read by ranges of rows."""

import contextlib
import sqlite3
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import VicinalError
from .parsed import Parsed

_ROWS_AT_ONCE = 2**10  # ASE fetches all the rows of a query into memory.

# A process may have an LMDB file open only once, and opening one lists all of its rows.
_lock, _open_lmdb, _holders = threading.RLock(), dict[str, Any](), 0


@contextlib.contextmanager
def holding_databases() -> Iterator[None]:
    """The last LMDB file stays open until all threads have left their blocks."""
    global _holders
    with _lock:
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _open_lmdb.clear()  # This closes it.


def _is_machine_failure(error: Exception) -> bool:
    """These libraries report a lock or a failed disk with no `errno`, as they do damage."""
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorcode != sqlite3.SQLITE_ERROR
    if (lmdb := sys.modules.get("lmdb")) is not None and isinstance(error, lmdb.Error):
        damage = "InvalidError", "CorruptedError", "PageNotFoundError", "VersionMismatchError"
        return type(error).__name__ not in damage
    return False


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    """A failure of the machine stops the job, since the rows may be good."""
    try:
        with holding_databases():
            yield
    except Exception as error:
        if _is_machine_failure(error):
            raise VicinalError(f"cannot read {path}: {error}") from None
        raise


def _lmdb(path: str) -> Any:
    """Hold the lock while the result is in use."""
    import ase.db

    if path not in _open_lmdb:
        _open_lmdb.clear()
        try:
            _open_lmdb[path] = ase.db.connect(path, "aselmdb", readonly=True, use_lock_file=False)
        except ImportError:
            raise VicinalError(
                "LMDB files need ase-db-backends: run pip install '.[lmdb]' in vicinal's repository"
            ) from None
        except Exception as error:
            if "already open" in str(error):
                raise VicinalError(f"this process has {path} open; close it first") from None
            raise
    return _open_lmdb[path]


def _sqlite(path: str) -> Any:
    import ase.db

    # ASE would make its tables in an empty file, or in a database of another program.
    with Path(path).open("rb") as file:
        is_sqlite = file.read(6) == b"SQLite"
    database = ase.db.connect(path, "db", use_lock_file=False, serial=True)
    with contextlib.closing(database._connect()) as connection:
        query = "SELECT 1 FROM sqlite_master WHERE name='systems'"
        if not (is_sqlite and connection.execute(query).fetchall()):
            raise ValueError("it is no database of ASE")
    return database


def row_ranges(path: str, file_format: str, size: int) -> list[tuple[int, int, int]]:
    """The first key of each range, the key after it, and its number of rows, which is never 0.

    The keys are SQLite's IDs, in which deleted rows leave gaps, or else the rows' indices.
    """
    with _reading(path):
        if file_format != "aselmdb":
            return _sqlite_ranges(_sqlite(path), size)
        with _lock:
            count = len(_lmdb(path).ids)
    return [(key, key + size, min(size, count - key)) for key in range(0, count, size)]


def _sqlite_ranges(database: Any, size: int) -> list[tuple[int, int, int]]:
    last = max((row.id for row in database.select(sort="-id", limit=1)), default=0)
    has_gaps, ranges = database.count() != last, []
    for key in range(1, last + 1, size):
        count = (
            database.count(f"id>={key},id<{key + size}") if has_gaps else min(size, last + 1 - key)
        )
        ranges += [(key, key + size, count)] * (count > 0)
    return ranges


def read_rows(path: str, file_format: str, keys: range | None = None) -> Iterator[Parsed | str]:
    """Each row's structure, or why it is unusable."""
    with _reading(path):
        if keys is None:
            parts = [range(*each[:2]) for each in row_ranges(path, file_format, _ROWS_AT_ONCE)]
        else:
            parts = [keys[k : k + _ROWS_AT_ONCE] for k in range(0, len(keys), _ROWS_AT_ONCE)]
        for part in parts:
            if file_format == "aselmdb":
                yield from _lmdb_rows(path, part)
            else:
                rows = _sqlite(path).select(f"id>={part.start},id<{part.stop}", sort="id")
                yield from map(_parse_row, rows)


def _lmdb_rows(path: str, indices: range) -> list[Parsed | str]:
    with _lock:
        database, rows = _lmdb(path), list[Parsed | str]()
        for key in database.ids[indices.start : indices.stop]:
            try:
                rows.append(_parse_row(database.get(key)))
            except Exception as error:  # Each row is compressed and encoded by itself.
                if isinstance(error, MemoryError) or _is_machine_failure(error):
                    raise
                rows.append(f"its row, with ID {key}, cannot be read: {error!r:.100}")
        return rows


def _parse_row(row: Any) -> Parsed:
    atoms = row.toatoms()
    atoms.info = {**row.data, **row.key_value_pairs}
    atoms.info.pop("name", None)  # Molecules of a database are named by their place.
    return Parsed(atoms, {})
