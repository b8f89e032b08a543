"""Common substructures by brute force, and a check of any answer. Neither uses vicinal's code."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vicinal import mcs

_CORNERS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


@dataclass
class Plain:
    elements: list
    bonds: list
    orders: list
    charges: list
    isotopes: list
    valences: list
    chirality: list

    @classmethod
    def from_rdkit(cls, molecule):
        atoms, bonds = molecule.GetAtoms(), molecule.GetBonds()
        hands = {"CHI_TETRAHEDRAL_CCW": 1, "CHI_TETRAHEDRAL_CW": -1}
        return cls(
            [atom.GetAtomicNum() for atom in atoms],
            [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds],
            [-1 if "DATIVE" in str(b.GetBondType()) else b.GetBondTypeAsDouble() for b in bonds],
            [atom.GetFormalCharge() for atom in atoms],
            [atom.GetIsotope() for atom in atoms],
            [atom.GetTotalValence() for atom in atoms],
            [hands.get(str(atom.GetChiralTag()), 0) for atom in atoms],
        )

    def graph(self):
        return mcs.Graph(**{name: getattr(self, name) for name in self.__dataclass_fields__})

    @cached_property
    def neighbors(self):
        """Each atom's neighbors, in the order of the bonds."""
        return [
            [sum(b) - atom for b in self.bonds if atom in b] for atom in range(len(self.elements))
        ]

    @cached_property
    def index(self):
        return {frozenset(bond): k for k, bond in enumerate(self.bonds)}

    @cached_property
    def rings(self):
        return {k for k, bond in enumerate(self.bonds) if on_cycle(bond, self.bonds)}

    def atom_kind(self, atom, rules):
        element, mode = self.elements[atom], rules.get("atoms", "elements")
        by_mode = {"elements": element, "any": 0, "any_heavy": min(element, 2)}
        optional = {
            "match_charge": self.charges[atom],
            "match_isotope": self.isotopes[atom],
            "match_valence": self.valences[atom],
            "match_chirality": self.chirality[atom] != 0,
            "ring_matches_ring": any(atom in self.bonds[k] for k in self.rings),
        }
        return by_mode.get(mode, self.isotopes[atom]), [
            v for n, v in optional.items() if rules.get(n)
        ]

    def bond_kind(self, bond, rules):
        order = self.orders[bond]
        kind = {"order": int(order), "exact": order, "any": 0}[rules.get("bonds", "order")]
        ringed = rules.get("ring_matches_ring") or rules.get("complete_rings")
        return kind, bool(ringed) and bond in self.rings

    def volume(self, atom, three):
        """The signed volume of three ligands, with all ligands at the corners of a tetrahedron."""
        corners = _CORNERS[[self.neighbors[atom].index(each) for each in three]]
        return round(np.linalg.det(corners)) * self.chirality[atom]


def reachable(start, bonds):
    seen, size = {start}, 0
    while size < len(seen):
        size = len(seen)
        seen |= {atom for bond in bonds if seen & set(bond) for atom in bond}
    return seen


def on_cycle(bond, bonds):
    return bond[1] in reachable(bond[0], [other for other in bonds if other != bond])


def is_allowed(ours, atoms, bonds, rules):
    """Whether these atoms and bonds are connected, and have whole rings if that is asked."""
    pairs = [ours.bonds[k] for k in bonds]
    if rules.get("complete_rings") and not all(
        on_cycle(ours.bonds[k], pairs) for k in ours.rings & set(bonds)
    ):
        return False
    return reachable(min(atoms), pairs) == set(atoms)


def fits(ours, theirs, partners, bonds, rules):
    """Whether the partners so far obey the rules. Bonds with an unmapped end are ignored."""
    pairs = {k: ours.bonds[k] for k in bonds if set(ours.bonds[k]) <= partners.keys()}
    if len(set(partners.values())) < len(partners):
        return False
    if any(ours.atom_kind(a, rules) != theirs.atom_kind(b, rules) for a, b in partners.items()):
        return False
    for k, (a, b) in pairs.items():
        other = theirs.index.get(frozenset((partners[a], partners[b])))
        if other is None or ours.bond_kind(k, rules) != theirs.bond_kind(other, rules):
            return False
    for atom in partners if rules.get("match_chirality") else ():
        around = [sum(pair) - atom for pair in pairs.values() if atom in pair]
        for three in itertools.combinations(around, 3) if ours.chirality[atom] else ():
            if ours.volume(atom, three) != theirs.volume(
                partners[atom], [partners[a] for a in three]
            ):
                return False
    return True


def occurs(ours, theirs, atoms, bonds, rules, partners):
    if not fits(ours, theirs, partners, bonds, rules):
        return False
    left = [atom for atom in atoms if atom not in partners]
    if not left:
        return True
    atom = max(left, key=lambda a: len(partners.keys() & set(ours.neighbors[a])))
    return any(
        occurs(ours, theirs, atoms, bonds, rules, partners | {atom: partner})
        for partner in range(len(theirs.elements))
    )


def paths(molecule, elements):
    """The matches of a seed that is a chain of these elements."""
    found = [()]
    for element in elements:
        found = [
            (*path, atom)
            for path in found
            for atom in (molecule.neighbors[path[-1]] if path else range(len(molecule.elements)))
            if molecule.elements[atom] == element and atom not in path
        ]
    return found


def required_of(count, threshold):
    return max(2, math.ceil(round(threshold * count, 6)))


def best_size(molecules, rules, threshold=1.0, seed=()):
    """The numbers of atoms and bonds of the best answer, from every subset of bonds."""
    fragments = []
    for ours in molecules:
        fragments += [(ours, {atom}, ()) for atom in range(len(ours.elements))]
        for size in range(1, len(ours.bonds) + 1):
            for bonds in itertools.combinations(range(len(ours.bonds)), size):
                fragments.append((ours, {atom for k in bonds for atom in ours.bonds[k]}, bonds))
    step = 1 if rules.get("maximize") == "atoms" else -1
    fragments.sort(key=lambda fragment: (len(fragment[1]), len(fragment[2]))[::step], reverse=True)
    for ours, atoms, bonds in fragments:
        for path in paths(ours, seed) if is_allowed(ours, atoms, bonds, rules) else ():
            own = {ours.index[frozenset(pair)] for pair in itertools.pairwise(path)}
            if set(path) <= atoms and own <= set(bonds):
                count = sum(
                    theirs is ours
                    or any(
                        occurs(
                            ours, theirs, atoms, bonds, rules, dict(zip(path, other, strict=True))
                        )
                        for other in paths(theirs, seed)
                    )
                    for theirs in molecules
                )
                if count >= required_of(len(molecules), threshold):
                    return len(atoms), len(bonds)
    return 0, 0


def assert_valid(common, molecules, rules, threshold=1.0):
    """Check that the maps are one to one, connected and within the rules, in each molecule."""
    assert common.atom_map.shape == (len(molecules), common.num_atoms)
    assert common.bond_map.shape == (len(molecules), common.num_bonds)
    if not common.num_atoms:
        return
    rows = list(zip(molecules, common.atom_map.tolist(), common.bond_map.tolist(), strict=True))
    having = [row for row in rows if row[1][0] >= 0]
    assert all(set(row[1] + row[2]) == {-1} for row in rows if row[1][0] < 0)
    assert len(having) >= required_of(len(molecules), threshold)
    ours, our_atoms, our_bonds = having[0]
    for theirs, atoms, bonds in having:
        assert min(atoms + bonds) >= 0 and len(set(atoms)) == len(atoms)
        assert len(set(bonds)) == len(bonds) and is_allowed(theirs, atoms, bonds, rules)
        partners = dict(zip(our_atoms, atoms, strict=True))
        assert fits(ours, theirs, partners, our_bonds, rules)
        for own, other in zip(our_bonds, bonds, strict=True):
            assert {partners[atom] for atom in ours.bonds[own]} == set(theirs.bonds[other])
