"""Molecules from tables of SMILES, from SD files, and from structure files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..._mcs.molecules import rdkit_molecules
from ..._mcs.molecules.graph import Graph
from ..._mcs.molecules.hydrogens import without_hydrogens
from ..._mcs.molecules.library import MoleculeLibrary
from ..._mcs.molecules.tables import MAX_SIZE
from ..._mcs.rules import read_rules
from ...errors import InputError
from ..files import (
    BadRecord,
    Doubt,
    as_text,
    describe_error,
    is_compressed,
    is_content_error,
    open_bytes,
    place_name,
    reading,
)
from ..paths import AnyPath
from .elements import require_elements
from .frame_splitters import split_sd_file
from .smiles_tables import read_table
from .structure_files import FrameReader, check_format, parse_records

_SMILES_FILES = ("smi", "smiles", "cxsmiles", "ism", "can")
_TABLES = (*_SMILES_FILES, "csv", "tsv", "tab", "txt")
_SD_FILES = ("sdf", "sd", "mol")
_SD_FIELD = re.compile(r"^>[^<\n]*<(.*)>.*\n(.*)", re.MULTILINE)  # its name, and its first line


class MoleculeRecord(NamedTuple):
    file: str
    frame: int
    line: int | None
    name: str  # Empty if the file gives none.
    molecule: Any  # An RDKit `Mol` or a `Graph`.
    doubts: tuple[Doubt, ...] = ()

    @property
    def place(self) -> str:
        return place_name(*self[:3], "")

    def as_bad_record(self, message: str) -> BadRecord:
        return BadRecord(*self[:3], message, self.name)


class MoleculeReadOptions(NamedTuple):
    format: str | None = None
    column: str | None = None
    hydrogens: bool = False  # whether to add them to SMILES and SD records
    name_column: str | None = None
    drops_hydrogens: bool = False  # whether to take them off coordinates too

    def as_settings(self) -> dict[str, Any]:
        """The later options appear only if they are set, so that older jobs can be resumed."""
        first = "format", "column", "hydrogens"
        return {name: value for name, value in self._asdict().items() if value or name in first}


def _format_of(path: AnyPath, read_options: MoleculeReadOptions) -> str:
    suffix = Path(path.stem).suffix if is_compressed(path) else path.suffix
    return (read_options.format or suffix[1:]).lower()


def has_bonds(path: AnyPath, read_options: MoleculeReadOptions) -> bool:
    """False if the file is read as coordinates."""
    return _format_of(path, read_options) in _TABLES + _SD_FILES


def read_molecules(
    path: AnyPath, file: str, read_options: MoleculeReadOptions
) -> Iterator[MoleculeRecord | BadRecord]:
    read = _from_text if has_bonds(path, read_options) else _from_structures
    for record in read(path, file, read_options):
        yield prepared(record, read_options) if isinstance(record, MoleculeRecord) else record


def prepared(
    record: MoleculeRecord, read_options: MoleculeReadOptions
) -> MoleculeRecord | BadRecord:
    """With its hydrogens added or dropped, as the options say."""
    molecule = record.molecule
    if read_options.drops_hydrogens:
        molecule = without_hydrogens(molecule)
    elif read_options.hydrogens and not isinstance(molecule, Graph):
        molecule = rdkit_molecules.chem().AddHs(molecule, addCoords=True)
    return _check_limits(record._replace(molecule=molecule))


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
    path: AnyPath, file: str, read_options: MoleculeReadOptions
) -> Iterator[MoleculeRecord | BadRecord]:
    """Read structures, and infer their bonds from the coordinates."""
    check_format(read_options.format)
    for found in parse_records(FrameReader(path, file, read_options.format)):
        if isinstance(found, BadRecord):
            yield found
            continue
        name = str(found.atoms.info.get("name", ""))
        record = MoleculeRecord(*found[:3], name, None, found.doubts)
        try:
            require_elements([found.atoms])
            yield record._replace(molecule=Graph.from_coordinates(found.atoms))
        except InputError as error:
            yield record.as_bad_record(str(error))


def _from_text(
    path: AnyPath, file: str, read_options: MoleculeReadOptions
) -> Iterator[MoleculeRecord | BadRecord]:
    rdkit_molecules.chem()  # A missing RDKit is not the file's fault.
    frames, file_format = 0, _format_of(path, read_options)
    # An SD file's data fields, most of which are not used, come in many encodings.
    errors = "strict" if file_format in _TABLES else "replace"
    with reading(path), open_bytes(path) as (content, _), as_text(content, errors) as text:
        try:
            if file_format in _TABLES:
                records = _from_table(text, file, read_options, file_format in _SMILES_FILES)
            else:
                records = _from_sd_file(text, file, read_options)
            for record in records:
                frames += 1
                yield record
            if not frames:
                raise InputError("it has no molecules")
        except Exception as error:
            if not is_content_error(error):
                raise
            # After this error it is unknown where the records end, so it cannot be skipped.
            raise InputError(f"cannot read {file}: {describe_error(error)}") from None


def _from_table(
    text: IO[str], file: str, read_options: MoleculeReadOptions, smiles_first: bool
) -> Iterator[MoleculeRecord | BadRecord]:
    rows = read_table(text, read_options.column, read_options.name_column, smiles_first)
    for frame, (line, smiles, name, fault) in enumerate(rows):
        record = MoleculeRecord(file, frame, line, name, None)
        try:
            molecule = None if fault else rdkit_molecules.from_smiles(smiles)
        except InputError as error:
            hint = "" if frame else ". For a heading, pass it to --column; remove a title"
            fault = f"{error}{hint}"
        yield record.as_bad_record(fault) if fault else record._replace(molecule=molecule)


def _from_sd_file(
    lines: IO[str], file: str, read_options: MoleculeReadOptions
) -> Iterator[MoleculeRecord | BadRecord]:
    """The file is split here, because RDKit's reader gives no line numbers and can lose records."""
    field, known_fields = read_options.name_column, dict[str, str]()
    for frame, (line, text, fault) in enumerate(split_sd_file(lines)):
        name = text.partition("\n")[0]
        if field is not None:
            fields = dict(_SD_FIELD.findall(text.partition("\nM  END")[2]))
            known_fields |= fields
            name = _field_value(fields, field) or ""
        record = MoleculeRecord(file, frame, line, name.strip(), None)
        try:
            keeps_hydrogens = read_options.hydrogens
            molecule = None if fault else rdkit_molecules.from_mol_block(text, keeps_hydrogens)
        except InputError as error:
            fault = str(error)
        yield record.as_bad_record(fault) if fault else record._replace(molecule=molecule)
    if field is not None and _field_value(known_fields, field) is None:
        listed = f"its fields are {', '.join(known_fields):.80}" if known_fields else "it has none"
        raise InputError(f"it has no field {field!r}", listed)


def _field_value(fields: dict[str, str], name: str) -> str | None:
    """Letter case matters only between fields that differ in nothing else."""
    return fields.get(name, {k.casefold(): v for k, v in fields.items()}.get(name.casefold()))
