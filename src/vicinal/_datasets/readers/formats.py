"""The names of the structure formats, and the format of a file."""

import tempfile
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..files import is_compressed, open_bytes
from ..paths import AnyPath

_SAMPLE_BYTES = 50_000  # ASE looks at this much of a file.
BINARY_TRAJECTORIES = ("dcd", "trr", "xtc")
# The formats that ASE does not parse. Every other format has ASE's name.
OWN_FORMATS = ("cif", "gro", "mol2", "pdb", "sdf", *BINARY_TRAJECTORIES)
DATABASES = ("aselmdb", "db")
# Other suffixes, and ASE's names for the formats above.
_ALIASES = {name: name for name in OWN_FORMATS} | {
    "aselmdb": "aselmdb",
    "ent": "pdb",
    "pdb1": "pdb",
    "proteindatabank": "pdb",
    "mmcif": "cif",
    "gromacs": "gro",
    "cp2k-dcd": "dcd",
    "mol": "sdf",
    "sd": "sdf",
    "data": "lammps-data",
    "lmp": "lammps-data",
}


def ase_format(file_format: str) -> Any:
    from ase.io.formats import get_ioformat

    return get_ioformat(file_format)


def check_format(file_format: str | None) -> None:
    from ase.io.formats import ioformats

    if file_format is None or file_format in _ALIASES:
        return
    if not (file_format in ioformats and ioformats[file_format].can_read):
        raise InputError(
            f"there is no format {file_format!r}",
            f"give --format one of {', '.join(OWN_FORMATS)}, or of `ase info --formats`",
        )


def format_of(path: AnyPath, given: str | None) -> str:
    name = given or _guess_format(path)
    return _ALIASES.get(name, name)


def _guess_format(path: AnyPath) -> str:
    from ase.io.formats import UnknownFileTypeError, filetype

    if not isinstance(path, Path):  # ASE tells the format only of a local file.
        with tempfile.TemporaryDirectory() as folder, open_bytes(path) as (content, _):
            sample = Path(folder, path.stem if is_compressed(path) else path.name)
            sample.write_bytes(content.read(_SAMPLE_BYTES))
            return _guess_format(sample)
    if not (path.is_file() or path.is_dir()):
        raise ValueError("a pipe can be read only once; name its format with --format")
    if path.is_file():
        with open_bytes(path) as (content, _):
            start = content.read(9)
        if b"ITEM: " in start:  # ASE does not recognize a dump with CRLF.
            return "lammps-dump-text"
        suffix = (Path(path.stem) if is_compressed(path) else path).suffix[1:].lower()
        if suffix in _ALIASES and not (suffix == "data" and b"begin" in start):  # That is RuNNer.
            return suffix
    name = str(path.absolute())  # ASE mistakes some relative names for database addresses.
    try:
        if is_compressed(path) and not path.suffix.islower():
            return str(ase_format(filetype(name.removesuffix(path.suffix), read=False)).name)
        return str(ase_format(filetype(name)).name)
    except UnknownFileTypeError as error:
        raise ValueError(
            f"empty, or of no known format ({error}); name one with --format"
        ) from None
