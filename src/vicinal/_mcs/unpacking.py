"""From molecules as bytes to the given columns of their tables.

Asking RDKit for each atom and bond takes longer than a typical search, so its binary form is read
here. Only plain molecules in the versions that were tested are; all others come as a `Graph`.
"""

import struct

import numpy as np

from .._runtime.compiler import helper, kernel
from .._runtime.native import Span, window
from .tables import (
    ATOM,
    BEGIN,
    BOND,
    CHARGE,
    ELEMENT,
    END,
    GIVEN_OF_ATOM,
    GIVEN_OF_BOND,
    HAND,
    ISOTOPE,
    SINGLE,
    TYPE,
    VALENCE,
)

_MAGIC, _MAJOR, _MINOR, _ATOM_COUNT, _BOND_COUNT, _HEADER = 0, 8, 12, 20, 24, 28
_RDKIT_MAGIC, _RDKIT_MAJOR, _LATEST_RDKIT_MINOR = 0xDEADBEEF - 2**32, 16, 4
_MOST_WITH_BYTE_INDICES = 255
_ATOMS_TAG, _BONDS_TAG = 1, 11
_PLAIN_ATOM_FLAGS, _PLAIN_BOND_FLAGS = 0x60, 0x6E
_HAS_TYPE, _HAS_DIRECTION, _HAS_STEREO = 8, 4, 2
# The bits that say which of an atom's fields follow. All but the isotope take a byte.
_CHARGE, _CHIRAL_TAG, _EXPLICIT_VALENCE, _IMPLICIT_VALENCE, _ISOTOPE = 1, 2, 5, 6, 8
_KNOWN_FIELDS = 0x1FE
_CLOCKWISE, _COUNTERCLOCKWISE = 1, 2


def packed_graph(atoms: np.ndarray, bonds: np.ndarray) -> bytes:
    """The given columns, after a header like RDKit's."""
    header = struct.pack("<7i", 0, 0, 0, 0, 0, len(atoms), len(bonds))
    return header + atoms.astype("<i4").tobytes() + bonds.astype("<i4").tobytes()


@helper
def _integer(data: Span[np.uint8], at: int) -> int:
    value = data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24
    return value << 32 >> 32


@kernel
def count_parts(data: Span[np.uint8], ends: Span[np.int64], starts: Span[np.int64]) -> int:
    """Fill `starts`; returns the most atoms or bonds that a molecule has."""
    starts[0] = starts[1] = begin = most = 0
    for index in range(ends.size):
        atoms, bonds = _integer(data, begin + _ATOM_COUNT), _integer(data, begin + _BOND_COUNT)
        starts[2 * index + 2] = starts[2 * index] + atoms
        starts[2 * index + 3] = starts[2 * index + 1] + bonds
        begin, most = ends[index], max(most, atoms, bonds)
    return most


@kernel
def unpack(
    data: Span[np.uint8],
    ends: Span[np.int64],
    starts: Span[np.int64],
    atoms: Span[np.int32],
    bonds: Span[np.int32],
    first: int,
) -> int:
    """From molecule `first` on; returns the first that cannot be read here, or their number."""
    for index in range(first, ends.size):
        begin = ends[index - 1] if index else 0
        atom, bond = starts[2 * index], starts[2 * index + 1]
        own = window(data, begin, ends[index] - begin)
        own_atoms = window(atoms, ATOM * atom, ATOM * (starts[2 * index + 2] - atom))
        own_bonds = window(bonds, BOND * bond, BOND * (starts[2 * index + 3] - bond))
        if _integer(own, _MAGIC) == 0:
            at = _read_columns(own, _HEADER, own_atoms, ATOM, GIVEN_OF_ATOM)
            _read_columns(own, at, own_bonds, BOND, GIVEN_OF_BOND)
        elif not _read_rdkit(own, own_atoms, own_bonds):
            return index
    return ends.size


@helper
def _read_columns(
    data: Span[np.uint8], at: int, table: Span[np.int32], width: int, given: int
) -> int:
    for row in range(0, table.size, width):
        for column in range(given):
            table[row + column] = _integer(data, at)
            at += 4
    return at


@helper
def _read_rdkit(data: Span[np.uint8], atoms: Span[np.int32], bonds: Span[np.int32]) -> bool:
    if (
        _integer(data, _MAGIC) != _RDKIT_MAGIC
        or _integer(data, _MAJOR) != _RDKIT_MAJOR
        or _integer(data, _MINOR) > _LATEST_RDKIT_MINOR
        or max(atoms.size // ATOM, bonds.size // BOND) > _MOST_WITH_BYTE_INDICES
        or data[_HEADER + 1] != _ATOMS_TAG
    ):
        return False
    at = _HEADER + 2
    for row in range(0, atoms.size, ATOM):
        fields = _integer(data, at + 2)
        if data[at + 1] & ~_PLAIN_ATOM_FLAGS or fields & ~_KNOWN_FIELDS:
            return False
        atoms[row + ELEMENT] = data[at]
        at = _read_atom_fields(data, at + 6, fields, window(atoms, row, ATOM))
    if data[at] != _BONDS_TAG:
        return False
    at += 1
    for row in range(0, bonds.size, BOND):
        bonds[row + BEGIN], bonds[row + END], flags = data[at], data[at + 1], data[at + 2]
        if flags & ~_PLAIN_BOND_FLAGS:
            return False
        bonds[row + TYPE] = data[at + 3] if flags & _HAS_TYPE else SINGLE
        at += 3 + (flags & _HAS_TYPE != 0) + (flags & _HAS_DIRECTION != 0)
        if flags & _HAS_STEREO:
            at += 2 + data[at + 1]
    return True


@helper
def _read_atom_fields(data: Span[np.uint8], at: int, fields: int, atom: Span[np.int32]) -> int:
    atom[VALENCE] = 0
    for field in range(_CHARGE, _ISOTOPE):
        present = fields >> field & 1
        value = present * data[at] << 56 >> 56
        at += present
        if field == _CHARGE:
            atom[CHARGE] = value
        elif field == _CHIRAL_TAG:
            atom[HAND] = (value == _COUNTERCLOCKWISE) - (value == _CLOCKWISE)
        elif _EXPLICIT_VALENCE <= field <= _IMPLICIT_VALENCE:
            atom[VALENCE] += value
    present = fields >> _ISOTOPE & 1
    atom[ISOTOPE] = _integer(data, at) if present else 0
    return at + 4 * present
