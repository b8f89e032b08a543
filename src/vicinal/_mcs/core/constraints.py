"""The rules that labels cannot express: tables, distances and the fusion of rings.

`molecules/annotations.py` makes the arrays that they read.
"""

import math
from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import Bits, contains, singleton
from ..._runtime.numba.compiler import helper, product
from ..molecules.tables import (
    ATOM_COLUMNS,
    ATOM_KIND,
    BOND_COLUMNS,
    BOND_KIND,
    ENDS_RING,
    IN_SEVERAL_RINGS,
    RING_FLAG_BITS,
    SEPARATION_SCALE,
    Molecule,
)
from ..rules import ATOM_TABLE, BOND_TABLE, MAX_DISTANCE


class Constraints(NamedTuple):
    """Each array is empty unless a rule needs it."""

    flags: int  # the rules
    max_distance: float
    positions: Any  # of the atoms of all molecules
    atom_table: Any  # by the kind of a query atom, and then by that of a target atom
    atom_kinds: int  # the length of its rows
    bond_table: Any
    bond_kinds: int
    fused_rings: Any  # where each molecule's entries begin, and then an entry for each ring's bond


@helper
def squared_distance(
    constraints: Constraints, query: Molecule, atom: int, target: Molecule, partner: int
) -> float:
    positions = constraints.positions
    p, q = 3 * (query.first_atom + atom), 3 * (target.first_atom + partner)
    x, y = positions[p] - positions[q], positions[p + 1] - positions[q + 1]
    z = positions[p + 2] - positions[q + 2]
    return product(x, x) + product(y, y) + product(z, z)


@helper
def separation(
    constraints: Constraints, query: Molecule, atom: int, target: Molecule, partner: int
) -> int:
    """The squared distance as an integer, so that its sums do not depend on their order."""
    return int(SEPARATION_SCALE * squared_distance(constraints, query, atom, target, partner))


@helper
def atoms_may_match(
    constraints: Constraints, query: Molecule, atom: int, target: Molecule, partner: int
) -> bool:
    """For two atoms whose labels are equal."""
    if constraints.flags & ATOM_TABLE:
        row = query.atoms[ATOM_COLUMNS * atom + ATOM_KIND] * constraints.atom_kinds
        if not constraints.atom_table[row + target.atoms[ATOM_COLUMNS * partner + ATOM_KIND]]:
            return False
    if constraints.flags & MAX_DISTANCE:
        squared = squared_distance(constraints, query, atom, target, partner)
        return math.sqrt(squared) <= constraints.max_distance
    return True


@helper
def bonds_may_match(
    constraints: Constraints, query: Molecule, bond: int, target: Molecule, partner: int
) -> bool:
    """For two bonds whose labels are equal."""
    if not constraints.flags & BOND_TABLE:
        return True
    row = query.bonds[BOND_COLUMNS * bond + BOND_KIND] * constraints.bond_kinds
    return constraints.bond_table[row + target.bonds[BOND_COLUMNS * partner + BOND_KIND]] != 0


@helper
def fused_bonds(constraints: Constraints, molecule: Molecule, none: Bits) -> Bits:
    """The bonds of all rings that share a bond with another ring."""
    rings, bonds = constraints.fused_rings, none
    for entry in range(rings[molecule.number], rings[molecule.number + 1]):
        bonds |= singleton(none, rings[entry] >> RING_FLAG_BITS)
    return bonds


@helper
def keeps_fusion(constraints: Constraints, molecule: Molecule, matched: Bits, free: Bits) -> bool:
    """False if a ring lacks only bonds that it shares, and one of those is no longer free."""
    rings = constraints.fused_rings
    is_begun = lacks_own = lacks_shared = False
    for entry in range(rings[molecule.number], rings[molecule.number + 1]):
        bond = rings[entry] >> RING_FLAG_BITS
        if contains(matched, bond):
            is_begun = True
        elif not rings[entry] & IN_SEVERAL_RINGS:
            lacks_own = True
        elif not contains(free, bond):
            lacks_shared = True
        if rings[entry] & ENDS_RING:
            if is_begun and lacks_shared and not lacks_own:
                return False
            is_begun = lacks_own = lacks_shared = False
    return True
