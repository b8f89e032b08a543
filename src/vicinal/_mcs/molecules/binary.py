"""Parse molecules in binary form into the input columns of the tables.

Asking RDKit for each atom and bond takes longer than a typical search, so this module reads the
output of `Mol.ToBinary` directly. That format is private to RDKit. The parser therefore accepts
only the versions that were tested, and only plain molecules. It declines the others, which
`library.py` then reads through RDKit's public functions.

A `Graph` has a simple binary form of its own, so that both kinds of molecule take one route.
"""

import struct

import numpy as np

from ..._runtime.numba.compiler import helper, kernel
from ..._runtime.numba.native import Span, window
from .tables import (
    ATOM_COLUMNS,
    ATOM_INPUTS,
    BEGIN,
    BOND_COLUMNS,
    BOND_INPUTS,
    BOND_TYPE,
    CHARGE,
    CHIRALITY,
    ELEMENT,
    END,
    ISOTOPE,
    SINGLE,
    VALENCE,
)

# Byte offsets in the header, and its size.
_MAGIC, _MAJOR, _MINOR, _ATOM_COUNT, _BOND_COUNT, _HEADER = 0, 8, 12, 20, 24, 28
_RDKIT_MAGIC, _RDKIT_MAJOR, _LATEST_RDKIT_MINOR = 0xDEADBEEF - 2**32, 16, 4
_MAX_SIZE_WITH_BYTE_INDICES = 255
_ATOMS_TAG, _BONDS_TAG = 1, 11
# Any other flag, such as that of a query, announces data that this parser does not know.
_PLAIN_ATOM_FLAGS, _PLAIN_BOND_FLAGS = 0x60, 0x6E
_HAS_TYPE, _HAS_DIRECTION, _HAS_STEREO = 8, 4, 2
# The bits that say which of an atom's fields follow. All but the isotope take a byte.
_CHARGE, _CHIRAL_TAG, _EXPLICIT_VALENCE, _IMPLICIT_VALENCE, _ISOTOPE = 1, 2, 5, 6, 8
_KNOWN_FIELDS = 0x1FE
_CLOCKWISE, _COUNTERCLOCKWISE = 1, 2


def graph_to_binary(atoms: np.ndarray, bonds: np.ndarray) -> bytes:
    """The input columns, after a header like RDKit's whose magic number is 0."""
    header = struct.pack("<7i", 0, 0, 0, 0, 0, len(atoms), len(bonds))
    return header + atoms.astype("<i4").tobytes() + bonds.astype("<i4").tobytes()


def graph_tables(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The reverse of `graph_to_binary`, as views."""
    values = np.frombuffer(data, "<i4")
    end = _HEADER // 4 + ATOM_INPUTS * int(values[_ATOM_COUNT // 4])
    return values[_HEADER // 4 : end].reshape(-1, ATOM_INPUTS), values[end:].reshape(
        -1, BOND_INPUTS
    )


@helper
def _read_int32(data: Span[np.uint8], offset: int) -> int:
    value = data[offset] | data[offset + 1] << 8 | data[offset + 2] << 16 | data[offset + 3] << 24
    return value << 32 >> 32


@kernel
def read_sizes(data: Span[np.uint8], ends: Span[np.int64], starts: Span[np.int64]) -> int:
    """Fill `starts` from the headers. Returns the most atoms or bonds that a molecule has."""
    starts[0] = starts[1] = begin = largest = 0
    for index in range(ends.size):
        atoms = _read_int32(data, begin + _ATOM_COUNT)
        bonds = _read_int32(data, begin + _BOND_COUNT)
        starts[2 * index + 2] = starts[2 * index] + atoms
        starts[2 * index + 3] = starts[2 * index + 1] + bonds
        begin, largest = ends[index], max(largest, atoms, bonds)
    return largest


@kernel
def unpack(
    data: Span[np.uint8],
    ends: Span[np.int64],
    starts: Span[np.int64],
    atoms: Span[np.int32],
    bonds: Span[np.int32],
    first: int,
) -> int:
    """Read molecules from `first` on. Returns the first that is declined, or else their number."""
    for index in range(first, ends.size):
        begin = ends[index - 1] if index else 0
        atom, bond = starts[2 * index], starts[2 * index + 1]
        record = window(data, begin, ends[index] - begin)
        atom_rows = window(
            atoms, ATOM_COLUMNS * atom, ATOM_COLUMNS * (starts[2 * index + 2] - atom)
        )
        bond_rows = window(
            bonds, BOND_COLUMNS * bond, BOND_COLUMNS * (starts[2 * index + 3] - bond)
        )
        if _read_int32(record, _MAGIC) == 0:
            offset = _read_columns(record, _HEADER, atom_rows, ATOM_COLUMNS, ATOM_INPUTS)
            _read_columns(record, offset, bond_rows, BOND_COLUMNS, BOND_INPUTS)
        elif not _read_rdkit(record, atom_rows, bond_rows):
            return index
    return ends.size


@helper
def _read_columns(
    data: Span[np.uint8], offset: int, table: Span[np.int32], width: int, inputs: int
) -> int:
    for row in range(0, table.size, width):
        for column in range(inputs):
            table[row + column] = _read_int32(data, offset)
            offset += 4
    return offset


@helper
def _read_rdkit(data: Span[np.uint8], atoms: Span[np.int32], bonds: Span[np.int32]) -> bool:
    """Returns false if the molecule is declined."""
    if (
        _read_int32(data, _MAGIC) != _RDKIT_MAGIC
        or _read_int32(data, _MAJOR) != _RDKIT_MAJOR
        or _read_int32(data, _MINOR) > _LATEST_RDKIT_MINOR
        or max(atoms.size // ATOM_COLUMNS, bonds.size // BOND_COLUMNS) > _MAX_SIZE_WITH_BYTE_INDICES
        or data[_HEADER + 1] != _ATOMS_TAG
    ):
        return False
    offset = _HEADER + 2
    for row in range(0, atoms.size, ATOM_COLUMNS):
        fields = _read_int32(data, offset + 2)
        if data[offset + 1] & ~_PLAIN_ATOM_FLAGS or fields & ~_KNOWN_FIELDS:
            return False
        atoms[row + ELEMENT] = data[offset]
        offset = _read_atom_fields(data, offset + 6, fields, window(atoms, row, ATOM_COLUMNS))
    if data[offset] != _BONDS_TAG:
        return False
    offset += 1
    for row in range(0, bonds.size, BOND_COLUMNS):
        bonds[row + BEGIN] = data[offset]
        bonds[row + END] = data[offset + 1]
        flags = data[offset + 2]
        if flags & ~_PLAIN_BOND_FLAGS:
            return False
        bonds[row + BOND_TYPE] = data[offset + 3] if flags & _HAS_TYPE else SINGLE
        offset += 3 + (flags & _HAS_TYPE != 0) + (flags & _HAS_DIRECTION != 0)
        if flags & _HAS_STEREO:
            offset += 2 + data[offset + 1]
    return True


@helper
def _read_atom_fields(data: Span[np.uint8], offset: int, fields: int, atom: Span[np.int32]) -> int:
    """Read the fields whose bits are set in `fields`, and return the offset after them."""
    atom[VALENCE] = 0
    for field in range(_CHARGE, _ISOTOPE):
        present = fields >> field & 1
        value = present * data[offset] << 56 >> 56
        offset += present
        if field == _CHARGE:
            atom[CHARGE] = value
        elif field == _CHIRAL_TAG:
            atom[CHIRALITY] = (value == _COUNTERCLOCKWISE) - (value == _CLOCKWISE)
        elif _EXPLICIT_VALENCE <= field <= _IMPLICIT_VALENCE:
            atom[VALENCE] += value
    present = fields >> _ISOTOPE & 1
    atom[ISOTOPE] = _read_int32(data, offset) if present else 0
    return offset + 4 * present
