"""Molecules from tables of SMILES, from SD files, and from any structure that ASE reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .._mcs import rdkit_molecules
from .._mcs.graph import Graph
from ..errors import InputError
from .files import open_text, read_structures, reading
from .smiles_tables import Record, read_table

_SMILES_FILES = ("smi", "smiles", "cxsmiles", "ism", "can")
_TABLES = (*_SMILES_FILES, "csv", "tsv", "tab", "txt")
_SD_FILES = ("sdf", "sd", "mol")


class Entry(NamedTuple):
    molecule: Any  # RDKit's, or a `Graph`
    name: str  # empty if the file gives none
    place: str  # for messages


def read_molecules(
    path: Path, file_format: str | None, column: str | None, hydrogens: bool
) -> list[Entry]:
    suffixes = [each for each in path.suffixes if each.lower() not in (".gz", ".bz2", ".xz")]
    kind = (file_format or "".join(suffixes[-1:])[1:]).lower()
    if kind not in _TABLES + _SD_FILES:
        return [
            _perceived(atoms, f"{path}, structure {number}")
            for number, atoms in enumerate(read_structures(path, file_format), 1)
        ]
    chem = rdkit_molecules.chem()
    # An SD file's data fields, which are not used, come in many encodings.
    with reading(path), open_text(path, "strict" if kind in _TABLES else "replace") as text:
        if kind in _TABLES:
            entries = list(_from_table(read_table(text, column, kind in _SMILES_FILES), path))
        else:
            entries = list(_from_sd_file(text, hydrogens, path))
        if not entries:
            raise InputError("it has no molecules")
    if hydrogens:
        return [entry._replace(molecule=chem.AddHs(entry.molecule)) for entry in entries]
    return entries


def _perceived(atoms: Any, place: str) -> Entry:
    try:
        return Entry(Graph.from_coordinates(atoms), str(atoms.info.get("name", "")), place)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _from_table(records: Iterator[Record], path: Path) -> Iterator[Entry]:
    for count, (line, smiles, name) in enumerate(records):
        where = f"line {line}" + f" ({name})" * bool(name)
        if not smiles:
            raise InputError(f"{where} has no SMILES")
        try:
            molecule = rdkit_molecules.from_smiles(smiles)
        except InputError as error:
            hint = "" if count else ". For a heading, pass it to --column; remove a title"
            raise InputError(f"{where}: {error}{hint}") from None
        yield Entry(molecule, name, f"{path}, line {line}")


def _from_sd_file(lines: Iterator[str], hydrogens: bool, path: Path) -> Iterator[Entry]:
    """Split here, as RDKit's own reader tells no lines, and can pass over records."""
    for first, block in _blocks(lines):
        name = block[0].strip()
        where = f"the record at line {first}" + f" ({name})" * bool(name)
        ends = sum(line.startswith("M  END") for line in block)
        if ends != 1:
            fault = (
                "several molecules; end each with $$$$"
                if ends
                else "no END line; it may be cut short"
            )
            raise InputError(f"{where} has {fault}")
        try:
            molecule = rdkit_molecules.from_mol_block("".join(block), hydrogens)
        except InputError as error:
            raise InputError(f"{where} {error}") from None
        yield Entry(molecule, name, f"{path}, line {first}")


def _blocks(lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    first, block = 1, list[str]()
    for number, line in enumerate(lines, 1):
        if line.rstrip() == "$$$$":
            if "".join(block).strip():
                yield first, block
            first, block = number + 1, []
        else:
            block.append(line)
    if "".join(block).strip():
        yield first, block
