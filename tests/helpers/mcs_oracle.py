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
    bond_stereo: list | None = None
    positions: np.ndarray | None = None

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
        }
        by_ring = rules.get("ring_matches_ring") in (True, "atoms")
        by_ring |= rules.get("complete_rings") == "atoms"
        kind = mode(self.rdkit.GetAtomWithIdx(atom)) if callable(mode) else by_mode.get(mode)
        compared = [value for name, value in optional.items() if rules.get(name)]
        in_ring = by_ring and any(atom in self.bonds[k] for k in self.rings)
        return self.isotopes[atom] if mode == "isotopes" else kind, compared, in_ring

    def bond_kind(self, bond, rules):
        order, mode = self.orders[bond], rules.get("bonds", "order")
        by_mode = {"order": int(order), "exact": order, "any": 0}
        kind = mode(self.rdkit.GetBondWithIdx(bond)) if callable(mode) else by_mode[mode]
        ringed = rules.get("ring_matches_ring") in (True, "bonds") or rules.get("complete_rings")
        return kind, bool(ringed) and bond in self.rings

    @cached_property
    def rdkit(self):
        """With the elements, charges, isotopes and orders."""
        from rdkit import Chem

        molecule, kinds = Chem.RWMol(), {1: "SINGLE", 1.5: "AROMATIC", 2: "DOUBLE", 3: "TRIPLE"}
        for element, charge, isotope in zip(
            self.elements, self.charges, self.isotopes, strict=True
        ):
            atom = Chem.Atom(element)
            atom.SetFormalCharge(charge)
            atom.SetIsotope(isotope)
            molecule.AddAtom(atom)
        for (begin, end), order in zip(self.bonds, self.orders, strict=True):
            molecule.AddBond(begin, end, Chem.BondType.names[kinds[order]])
        Chem.GetSymmSSSR(molecule)
        return molecule

    def keeps_fusion(self, bonds):
        """No ring that is begun lacks only bonds that lie in other rings too."""
        rings = list(map(set, self.rdkit.GetRingInfo().BondRings()))
        shared = {k for a, b in itertools.combinations(rings, 2) for k in a & b}
        return not any(
            ring > ring - set(bonds) > set() and ring - set(bonds) <= shared for ring in rings
        )

    def stereo(self, bond):
        return self.bond_stereo and self.bond_stereo[bond]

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
    if rules.get("complete_rings") == "atoms":
        ring_atoms = {atom for k in ours.rings for atom in ours.bonds[k]}
        if ring_atoms & set(atoms) != {a for k in ours.rings & set(bonds) for a in ours.bonds[k]}:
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
        are_double = ours.orders[k] == theirs.orders[other] == 2
        if rules.get("match_bond_stereo") and are_double and ours.stereo(k) != theirs.stereo(other):
            return False
    if rules.get("max_distance") is not None:
        gaps = ours.positions[list(partners)] - theirs.positions[list(partners.values())]
        if (np.linalg.norm(gaps, axis=1) > rules["max_distance"]).any():
            return False
    for atom in partners if rules.get("match_chirality") else ():
        around = [sum(pair) - atom for pair in pairs.values() if atom in pair]
        for three in itertools.combinations(around, 3) if ours.chirality[atom] else ():
            if ours.volume(atom, three) != theirs.volume(
                partners[atom], [partners[a] for a in three]
            ):
                return False
    return True


def embeddings(ours, theirs, atoms, bonds, rules, partners):
    if not fits(ours, theirs, partners, bonds, rules):
        return
    left = [atom for atom in atoms if atom not in partners]
    if not left:
        yield partners
        return
    atom = max(left, key=lambda a: len(partners.keys() & set(ours.neighbors[a])))
    for partner in range(len(theirs.elements)):
        yield from embeddings(ours, theirs, atoms, bonds, rules, partners | {atom: partner})


def occurs(*arguments):
    return next(embeddings(*arguments), None) is not None


def obey_together(molecules, atom_map, bond_map, rules):
    """The rules that concern all molecules at once."""
    if fusion := rules.get("ring_fusion"):
        kept = [each.keeps_fusion(bonds) for each, bonds in zip(molecules, bond_map, strict=True)]
        if not (all if fusion == "strict" else any)(kept):
            return False
    if rules.get("max_distance") is None:
        return True
    poses = np.array([each.positions[row] for each, row in zip(molecules, atom_map, strict=True)])
    return (np.linalg.norm(poses[:, None] - poses, axis=-1) <= rules["max_distance"]).all()


def largest_maps(molecules, rules, seed=()):
    """The size of the best answer of all molecules, and each of its maps as a set of columns."""
    ours, found = molecules[0], {}
    for _, atoms, bonds in fragments_by_size([ours], rules):
        if found and (len(atoms), len(bonds)) not in found:
            break
        for path in (
            seeds_in(ours, atoms, bonds, seed) if is_allowed(ours, atoms, bonds, rules) else ()
        ):
            options = [[dict(zip(atoms, atoms, strict=True))]]
            for theirs in molecules[1:]:
                starts = (dict(zip(path, other, strict=True)) for other in paths(theirs, seed))
                options.append(
                    [e for s in starts for e in embeddings(ours, theirs, atoms, bonds, rules, s)]
                )
            for choice in itertools.product(*options):
                atom_map = [[partners[atom] for atom in atoms] for partners in choice]
                bond_map = [
                    [each.index[frozenset(map(partners.get, ours.bonds[k]))] for k in bonds]
                    for each, partners in zip(molecules, choice, strict=True)
                ]
                if obey_together(molecules, atom_map, bond_map, rules):
                    columns = frozenset(zip(*atom_map, strict=True))
                    found.setdefault((len(atoms), len(bonds)), set()).add(columns)
    return next(iter(found.items()), ((0, 0), set()))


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


def fragments_by_size(molecules, rules):
    """Every subset of bonds and every single atom, the largest first."""
    fragments = []
    for ours in molecules:
        fragments += [(ours, {atom}, ()) for atom in range(len(ours.elements))]
        for size in range(1, len(ours.bonds) + 1):
            for bonds in itertools.combinations(range(len(ours.bonds)), size):
                fragments.append((ours, {atom for k in bonds for atom in ours.bonds[k]}, bonds))
    step = 1 if rules.get("maximize") == "atoms" else -1
    fragments.sort(key=lambda fragment: (len(fragment[1]), len(fragment[2]))[::step], reverse=True)
    return fragments


def seeds_in(ours, atoms, bonds, seed):
    for path in paths(ours, seed):
        own = {ours.index[frozenset(pair)] for pair in itertools.pairwise(path)}
        if set(path) <= atoms and own <= set(bonds):
            yield path


def best_size(molecules, rules, threshold=1.0, seed=()):
    """The numbers of atoms and bonds of the best answer, for rules that concern only two."""
    for ours, atoms, bonds in fragments_by_size(molecules, rules):
        if is_allowed(ours, atoms, bonds, rules):
            for path in seeds_in(ours, atoms, bonds, seed):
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
    assert obey_together(*zip(*having, strict=True), rules)
    ours, our_atoms, our_bonds = having[0]
    for theirs, atoms, bonds in having:
        assert min(atoms + bonds) >= 0 and len(set(atoms)) == len(atoms)
        assert len(set(bonds)) == len(bonds) and is_allowed(theirs, atoms, bonds, rules)
        partners = dict(zip(our_atoms, atoms, strict=True))
        assert fits(ours, theirs, partners, our_bonds, rules)
        for own, other in zip(our_bonds, bonds, strict=True):
            assert {partners[atom] for atom in ours.bonds[own]} == set(theirs.bonds[other])
