"""SMARTS in the form that RDKit writes, which its callers inspect.

An atom of a whole ring has no ring term, so that a choice of elements stays a plain "or". Unlike
RDKit's, a term is written only if it holds in every molecule.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..molecules import rdkit_molecules
from ..molecules.library import MoleculeLibrary
from ..molecules.tables import ELEMENT, ISOTOPE
from ..smarts import bond_ends, bond_symbols, join_pattern, occurrences_of


class PatternWriter:
    """For one call. `full` holds its parameters, with the implied ring options."""

    def __init__(self, molecules: Sequence[Any], full: Any, by_isotope: bool) -> None:
        atoms, bonds = full.AtomCompareParameters, full.BondCompareParameters
        self._by_isotope, self._is_strict = by_isotope, bonds.MatchFusedRingsStrict
        self._has_atom_terms = atoms.RingMatchesRingOnly
        self._has_bond_terms = bonds.RingMatchesRingOnly or self._is_strict
        self._molecules = []  # They own their `RingInfo`.
        if self._has_atom_terms or self._has_bond_terms:
            self._molecules = [rdkit_molecules.with_rings(each, "a molecule") for each in molecules]

    def write(self, library: MoleculeLibrary, atom_map: np.ndarray, bond_map: np.ndarray) -> str:
        if not atom_map.size:
            return ""
        members = np.arange(len(atom_map))
        occurrences, _ = occurrences_of(library, members, atom_map, bond_map)
        having = members[atom_map[:, 0] >= 0].tolist()
        rings = [self._molecules[k].GetRingInfo() for k in having] if self._molecules else []
        column, form = (ISOTOPE, "{}*") if self._by_isotope else (ELEMENT, "#{}")
        values = np.transpose([each.atoms[each.atom_map, column] for each in occurrences]).tolist()
        matched = set(bond_map[having[0]].tolist())
        is_whole = [matched.issuperset(ring) for ring in rings[0].BondRings()] if rings else []
        atoms = [
            _conjunction(
                ",".join(map(form.format, dict.fromkeys(own))),
                self._atom_term(rings, partners, is_whole) if rings else "",
            )
            for own, partners in zip(values, atom_map[having].T.tolist(), strict=True)
        ]
        bonds = {}
        for k, pair in enumerate(bond_ends(occurrences[0])):
            term = ""
            if self._has_bond_terms:
                partners = zip(rings, bond_map[having, k].tolist(), strict=True)
                term = _agreed([info.NumBondRings(bond) > 0 for info, bond in partners], "@")
            bonds[pair] = _conjunction(bond_symbols(occurrences, k), term)
        return join_pattern(atoms, bonds)

    def _atom_term(self, rings: list[Any], partners: list[int], is_whole: list[bool]) -> str:
        sizes = [info.AtomRingSizes(atom) for info, atom in zip(rings, partners, strict=True)]
        in_whole_ring = any(is_whole[ring] for ring in rings[0].AtomMembers(partners[0]))
        if self._has_atom_terms and not in_whole_ring:
            return _agreed([bool(each) for each in sizes], "R")
        is_in_one = self._is_strict and in_whole_ring and len(sizes[0]) == 1
        if is_in_one and all(len(each) != 1 or each == sizes[0] for each in sizes):
            return f"r{sizes[0][0]},!R1"
        return ""


def _agreed(values: list[bool], term: str) -> str:
    return term if all(values) else "" if any(values) else f"!{term}"


def _conjunction(first: str, second: str) -> str:
    """`&` binds more tightly than a comma, and `;` less."""
    return f"{first}{';' if ',' in first + second else '&'}{second}" if second else first
