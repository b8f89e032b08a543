"""Molecules from tables of SMILES, from SD files, and from any structure that ASE reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from .._mcs import rdkit_molecules
from .._mcs.graph import Graph
from .._mcs.molecules import Molecules
from .._mcs.rules import read_rules
from .._mcs.tables import LIMIT
from ..errors import InputError
from .files import (
    BadRecord,
    as_text,
    cause_of,
    is_compressed,
    is_of_the_content,
    open_bytes,
    place_name,
    reading,
)
from .framing import sd_records
from .misreadings import require_elements
from .smiles_tables import read_table
from .structure_files import Cutter, check_format, parsed

_SMILES_FILES = ("smi", "smiles", "cxsmiles", "ism", "can")
_TABLES = (*_SMILES_FILES, "csv", "tsv", "tab", "txt")
_SD_FILES = ("sdf", "sd", "mol")


class Entry(NamedTuple):
    file: str
    frame: int
    line: int | None
    name: str  # empty if the file gives none
    molecule: Any  # RDKit's, or a `Graph`

    @property
    def place(self) -> str:
        return place_name(*self[:3], "")

    def refused(self, message: str) -> BadRecord:
        return BadRecord(*self[:3], message, self.name)


class Reading(NamedTuple):
    format: str | None = None
    column: str | None = None
    hydrogens: bool = False


def read_molecules(path: Path, file: str, how: Reading) -> Iterator[Entry | BadRecord]:
    suffix = Path(path.stem).suffix if is_compressed(path) else path.suffix
    kind = (how.format or suffix[1:]).lower()
    is_text = kind in _TABLES + _SD_FILES
    for entry in _from_text(path, file, kind, how) if is_text else _perceived(path, file, how):
        yield _checked(entry) if isinstance(entry, Entry) else entry


def _checked(entry: Entry) -> Entry | BadRecord:
    molecule = entry.molecule
    if isinstance(molecule, Graph) or max(molecule.GetNumAtoms(), molecule.GetNumBonds()) > LIMIT:
        try:
            Molecules([molecule], read_rules({}), lambda _: "it", False)
        except InputError as error:
            return entry.refused(str(error))
    return entry


def _perceived(path: Path, file: str, how: Reading) -> Iterator[Entry | BadRecord]:
    check_format(how.format)
    for found in parsed(Cutter(path, file, how.format)):
        if isinstance(found, BadRecord):
            yield found
            continue
        entry = Entry(*found[:3], str(found.atoms.info.get("name", "")), None)
        try:
            require_elements([found.atoms])
            yield entry._replace(molecule=Graph.from_coordinates(found.atoms))
        except InputError as error:
            yield entry.refused(str(error))


def _from_text(path: Path, file: str, kind: str, how: Reading) -> Iterator[Entry | BadRecord]:
    chem, frames = rdkit_molecules.chem(), 0
    # An SD file's data fields, which are not used, come in many encodings.
    errors = "strict" if kind in _TABLES else "replace"
    with reading(path), open_bytes(path) as (content, _), as_text(content, errors) as text:
        try:
            if kind in _TABLES:
                entries = _from_table(text, file, how.column, kind in _SMILES_FILES)
            else:
                entries = _from_sd_file(text, file, how.hydrogens)
            for entry in entries:
                frames += 1
                if how.hydrogens and isinstance(entry, Entry):
                    entry = entry._replace(molecule=chem.AddHs(entry.molecule))
                yield entry
            if not frames:
                raise InputError("it has no molecules")
        except Exception as error:
            if not is_of_the_content(error):
                raise
            # Where the records of a table end is then unknown, so this is never skipped.
            raise InputError(f"cannot read {file}: {cause_of(error)}") from None


def _from_table(
    text: IO[str], file: str, column: str | None, smiles_lead: bool
) -> Iterator[Entry | BadRecord]:
    for frame, (line, smiles, name, fault) in enumerate(read_table(text, column, smiles_lead)):
        entry = Entry(file, frame, line, name, None)
        try:
            molecule = None if fault else rdkit_molecules.from_smiles(smiles)
        except InputError as error:
            hint = "" if frame else ". For a heading, pass it to --column; remove a title"
            fault = f"{error}{hint}"
        yield entry.refused(fault) if fault else entry._replace(molecule=molecule)


def _from_sd_file(lines: IO[str], file: str, hydrogens: bool) -> Iterator[Entry | BadRecord]:
    """Split here, as RDKit's own reader tells no lines, and can pass over records."""
    for frame, (line, text, fault) in enumerate(sd_records(lines)):
        entry = Entry(file, frame, line, text.partition("\n")[0].strip(), None)
        try:
            molecule = None if fault else rdkit_molecules.from_mol_block(text, hydrogens)
        except InputError as error:
            fault = f"the record {error}"
        yield entry.refused(fault) if fault else entry._replace(molecule=molecule)
