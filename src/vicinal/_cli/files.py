"""Reading structures whole, and writing results whole or not at all."""

import contextlib
import io
import itertools
import os
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import InputError, VicinalError

NPZ_FORMAT_VERSION = 1


def read_structures(path: Path, file_format: str | None) -> list[Any]:
    """Every structure in a file that ASE reads."""
    import ase.io
    from ase.io.formats import UnknownFileTypeError, filetype, get_ioformat

    if not path.exists():
        raise InputError(f"cannot read {path}: no such file")
    name = str(path.absolute())  # ASE takes some relative names for database addresses
    try:
        with contextlib.ExitStack() as stack, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            reader = get_ioformat(file_format or filetype(name))
            source: Any = name
            if reader.name in ("xyz", "extxyz"):
                source = stack.enter_context(_open_text(name))
                _refuse_gaps_between_frames(source)
                source.seek(0)
            structures = ase.io.read(source, ":", reader.name, do_not_split_by_at_sign=True)
    except UnknownFileTypeError as error:
        raise InputError(
            f"cannot read {path}: empty, or not a format that ASE knows ({error}); "
            "name one with --format"
        ) from None
    except Exception as error:  # ASE's readers raise whatever they happen to run into
        raise InputError(f"cannot read {path}: {str(error) or type(error).__name__}") from None
    if not structures:
        raise InputError(f"cannot read {path}: it holds no {reader.name} structure")
    return list(structures)


def _open_text(name: str) -> IO[str]:
    from ase.io.formats import open_with_compression

    return io.TextIOWrapper(open_with_compression(name, "rb"), "utf-8-sig", errors="replace")


def _refuse_gaps_between_frames(text: IO[str]) -> None:
    """ASE takes a blank line for the end of an XYZ file, and drops later frames in silence."""
    lines = enumerate(text, 1)
    for number, line in lines:
        if line.strip().isdecimal():
            for _ in itertools.islice(lines, int(line) + 1):
                pass
        elif not line.strip() and any(later.strip() for _, later in lines):
            raise ValueError(f"line {number} is blank where an atom count belongs; remove it")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    target = path.resolve()
    draft = target.with_name(f".vicinal-{uuid.uuid4().hex}.tmp")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it exists and is not a regular file")
    try:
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
