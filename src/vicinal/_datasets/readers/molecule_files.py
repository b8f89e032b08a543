"""Molecules from tables of SMILES, from SD files, and from any structure that ASE reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..._mcs.molecules import rdkit_molecules
from ..._mcs.molecules.graph import Graph
from ..._mcs.molecules.library import MoleculeLibrary
from ..._mcs.molecules.tables import MAX_SIZE
from ..._mcs.rules import read_rules
from ...errors import InputError
from ..files import (
    BadRecord,
    as_text,
    describe_error,
    is_compressed,
    is_content_error,
    open_bytes,
    place_name,
    reading,
)
from .elements import require_elements
from .frame_splitters import split_sd_file
from .smiles_tables import read_table
from .structure_files import FrameReader, check_format, parse_records

_SMILES_FILES = ("smi", "smiles", "cxsmiles", "ism", "can")
_TABLES = (*_SMILES_FILES, "csv", "tsv", "tab", "txt")
_SD_FILES = ("sdf", "sd", "mol")


class MoleculeRecord(NamedTuple):
    file: str
    frame: int
    line: int | None
    name: str  # Empty if the file gives none.
    molecule: Any  # An RDKit `Mol` or a `Graph`.

    @property
    def place(self) -> str:
        return place_name(*self[:3], "")

    def as_bad_record(self, message: str) -> BadRecord:
        return BadRecord(*self[:3], message, self.name)


class MoleculeReadOptions(NamedTuple):
    format: str | None = None
    column: str | None = None
    hydrogens: bool = False


def read_molecules(
    path: Path, file: str, read_options: MoleculeReadOptions
) -> Iterator[MoleculeRecord | BadRecord]:
    suffix = Path(path.stem).suffix if is_compressed(path) else path.suffix
    file_format = (read_options.format or suffix[1:]).lower()
    is_text = file_format in _TABLES + _SD_FILES
    for record in (
        _from_text(path, file, file_format, read_options)
        if is_text
        else _from_structures(path, file, read_options)
    ):
        yield _check_limits(record) if isinstance(record, MoleculeRecord) else record


def _check_limits(record: MoleculeRecord) -> MoleculeRecord | BadRecord:
    """Reject a molecule that a search cannot take now, while its place in the file is known."""
    molecule = record.molecule
    if (
        isinstance(molecule, Graph)
        or max(molecule.GetNumAtoms(), molecule.GetNumBonds()) > MAX_SIZE
    ):
        try:
            MoleculeLibrary([molecule], read_rules({}), lambda _: "it", False)
        except InputError as error:
            return record.as_bad_record(str(error))
    return record


def _from_structures(
    path: Path, file: str, read_options: MoleculeReadOptions
) -> Iterator[MoleculeRecord | BadRecord]:
    """Read structures with ASE, and infer their bonds from the coordinates."""
    check_format(read_options.format)
    for found in parse_records(FrameReader(path, file, read_options.format)):
        if isinstance(found, BadRecord):
            yield found
            continue
        record = MoleculeRecord(*found[:3], str(found.atoms.info.get("name", "")), None)
        try:
            require_elements([found.atoms])
            yield record._replace(molecule=Graph.from_coordinates(found.atoms))
        except InputError as error:
            yield record.as_bad_record(str(error))


def _from_text(
    path: Path, file: str, file_format: str, read_options: MoleculeReadOptions
) -> Iterator[MoleculeRecord | BadRecord]:
    chem, frames = rdkit_molecules.chem(), 0
    # An SD file's data fields, which are not used, come in many encodings.
    errors = "strict" if file_format in _TABLES else "replace"
    with reading(path), open_bytes(path) as (content, _), as_text(content, errors) as text:
        try:
            if file_format in _TABLES:
                records = _from_table(text, file, read_options.column, file_format in _SMILES_FILES)
            else:
                records = _from_sd_file(text, file, read_options.hydrogens)
            for record in records:
                frames += 1
                if read_options.hydrogens and isinstance(record, MoleculeRecord):
                    record = record._replace(molecule=chem.AddHs(record.molecule))
                yield record
            if not frames:
                raise InputError("it has no molecules")
        except Exception as error:
            if not is_content_error(error):
                raise
            # After this error it is unknown where the records end, so it cannot be skipped.
            raise InputError(f"cannot read {file}: {describe_error(error)}") from None


def _from_table(
    text: IO[str], file: str, column: str | None, smiles_first: bool
) -> Iterator[MoleculeRecord | BadRecord]:
    for frame, (line, smiles, name, fault) in enumerate(read_table(text, column, smiles_first)):
        record = MoleculeRecord(file, frame, line, name, None)
        try:
            molecule = None if fault else rdkit_molecules.from_smiles(smiles)
        except InputError as error:
            hint = "" if frame else ". For a heading, pass it to --column; remove a title"
            fault = f"{error}{hint}"
        yield record.as_bad_record(fault) if fault else record._replace(molecule=molecule)


def _from_sd_file(
    lines: IO[str], file: str, hydrogens: bool
) -> Iterator[MoleculeRecord | BadRecord]:
    """The file is split here, because RDKit's reader gives no line numbers and can lose records."""
    for frame, (line, text, fault) in enumerate(split_sd_file(lines)):
        record = MoleculeRecord(file, frame, line, text.partition("\n")[0].strip(), None)
        try:
            molecule = None if fault else rdkit_molecules.from_mol_block(text, hydrogens)
        except InputError as error:
            fault = f"the record {error}"
        yield record.as_bad_record(fault) if fault else record._replace(molecule=molecule)
