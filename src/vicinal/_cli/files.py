"""Reading files whole, and writing results whole or not at all."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import os
import sys
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import typer

from ..errors import InputError, VicinalError

NPZ_FORMAT_VERSION = 1


def warn(message: str) -> None:
    print("warning:", *message.split(), file=sys.stderr)


def print_summary(summary: dict[str, Any]) -> None:
    for label, value in summary.items():
        if value is not None:
            typer.echo(f"{label:<14}{value}")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Any failure becomes an error that names the file."""
    try:
        path.stat()
        yield
    except UnicodeDecodeError:
        raise InputError(f"cannot read {path}: it is not UTF-8 text; save it as that") from None
    except Exception as error:  # ASE's readers raise whatever they happen to run into
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"cannot read {path}: {cause}") from None


def read_structures(path: Path, file_format: str | None) -> list[Any]:
    """Every structure in a file that ASE reads."""
    from ase.io.formats import UnknownFileTypeError

    with reading(path), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", UserWarning)
        try:
            # ASE takes some relative names for database addresses.
            structures = _read(str(path.absolute()), file_format)
        except UnknownFileTypeError as error:
            raise ValueError(
                f"empty, or not a format that ASE knows ({error}); name one with --format"
            ) from None
    for warning in caught:
        warn(str(warning.message))
    return structures


def _read(name: str, file_format: str | None) -> list[Any]:
    import ase.io
    from ase.io.formats import filetype, get_ioformat

    reader = get_ioformat(file_format or filetype(name))
    # Read by name, a byte-order mark would hide the first record: an atom, or the cell.
    is_text = reader.acceptsfd and not reader.isbinary
    source: Any
    with open_text(Path(name)) if is_text else contextlib.nullcontext(name) as source:
        if reader.name in ("xyz", "extxyz"):
            _check_frames(source)
            source.seek(0)
        structures = list(ase.io.read(source, ":", reader.name, do_not_split_by_at_sign=True))
    if not any(map(len, structures)):
        raise ValueError(
            f"read as {reader.name}, it has no atoms; name another format with --format"
        )
    for atoms in structures:
        # By the PDB's convention, a unit cube stands for a structure that is no crystal.
        if reader.name == "proteindatabank" and np.allclose(atoms.cell.array, np.eye(3)):
            atoms.pbc = False
    return structures


def open_text(path: Path, errors: str = "replace") -> IO[str]:
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}.get(
        path.suffix.lower(), open
    )
    return io.TextIOWrapper(opener(path, "rb"), "utf-8-sig", errors)


def _check_frames(text: IO[str]) -> None:
    """ASE takes a blank line for the end of an XYZ file, and drops later frames in silence."""
    lines = enumerate(text, 1)
    for number, line in lines:
        if line.strip().isdecimal():
            following = sum(1 for _ in itertools.islice(lines, min(int(line) + 1, sys.maxsize)))
            if following <= int(line):
                raise ValueError(
                    f"line {number} announces {int(line)} atoms, but the file ends early"
                )
        elif not line.strip() and any(later.strip() for _, later in lines):
            raise ValueError(f"line {number} is blank where an atom count belongs; remove it")


def check_apart(output: Path | None, inputs: list[Path]) -> None:
    for path in inputs:
        if output is not None and os.path.realpath(output) == os.path.realpath(path):
            raise InputError(f"the output would overwrite the input, {path}; choose another name")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".vicinal-{uuid.uuid4().hex}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it exists and is not a regular file")
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise VicinalError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_npz(file: IO[bytes], arrays: dict[str, Any]) -> None:
    """Write the arrays that are not `None`, with the format version."""
    present = {name: array for name, array in arrays.items() if array is not None}
    np.savez(file, format_version=NPZ_FORMAT_VERSION, **present)
