"""Where a comparison is unfair to molecules from coordinates.

Those have no bond orders, charges or isotopes, and list their hydrogens as atoms or not at all. So
the same molecule from another source would seem to differ.
"""

import re
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .. import rules
from .tables import AROMATIC, BOND_TYPE, CHARGE, ELEMENT, END, ISOTOPE, SINGLE, VALENCE

Key = TypeVar("Key")  # what the caller knows a molecule by

_HYDROGEN, _CARBON = 1, 6
_MAX_BARE_CARBONS = 2  # Cyanogen has that many, and lacks no hydrogen.
# A multiple or aromatic bond, or an aromatic atom, that is not negated or one of several choices.
_SEED_NEEDS_ORDERS = re.compile(r"(?<![,!])(=|#(?!\d)|:(?!\d+\])|(?<![A-Z])[acnops])(?!,)")
_REMEDIES = {
    "bond_orders": "set bonds to 'any'",
    "valences": "leave out match_valence",
    "charges": "leave out match_charge",
    "isotopes": "match by element",
}


class Mismatch(NamedTuple, Generic[Key]):
    """One molecule `lacks` something that another `has`, and the comparison counts it."""

    what: str
    lacks: Key
    has: Key

    def message(self, lacks: str, has: str) -> str:
        """The arguments are the names of the two molecules."""
        if self.what == "hydrogens":
            return (
                f"{has} has its hydrogens as atoms, and {lacks} does not, which lowers their "
                "similarity; add hydrogens to all molecules, or remove them from all"
            )
        if self.what == "seed_bonds":
            return (
                f"{lacks} comes from coordinates, which give only single bonds, but the seed asks "
                "for others; write it as in [#6]~[#8]"
            )
        return (
            f"{lacks} comes from coordinates, which give no {self.what.replace('_', ' ')}, so it "
            f"cannot match those of {has}; {_REMEDIES[self.what]}"
        )


class MismatchFinder(Generic[Key]):
    """Takes one molecule after another. Hydrogens matter only if a `similarity` is wanted."""

    def __init__(self, match_rules: rules.MatchRules, similarity: bool) -> None:
        self._flags, self._seed, self._similarity = match_rules.flags, match_rules.seed, similarity
        self._firsts: dict[tuple[str, bool], Key] = {}  # by trait, and by `from_coordinates`

    def add(self, key: Key, atoms: np.ndarray, bonds: np.ndarray, from_coordinates: bool) -> None:
        traits = {"exists": True}
        if not from_coordinates:
            traits |= self._compared_traits(atoms, bonds)
        if self._similarity:
            traits["hydrogens"] = bool((atoms[:, ELEMENT] == _HYDROGEN).any())
            traits["omits"] = not traits["hydrogens"] and _omits_hydrogens(atoms, bonds)
        for trait in filter(traits.get, traits):
            self._firsts.setdefault((trait, from_coordinates), key)

    def _compared_traits(self, atoms: np.ndarray, bonds: np.ndarray) -> dict[str, bool]:
        flags, types = self._flags, set(bonds[:, BOND_TYPE].tolist())
        like_single = {SINGLE} if flags & rules.EXACT_BONDS else {SINGLE, AROMATIC}
        return {
            "bond_orders": bool(not flags & rules.ANY_BOND and types - like_single),
            "valences": bool(flags & rules.MATCH_VALENCE and types - {SINGLE}),
            "charges": bool(flags & rules.MATCH_CHARGE and atoms[:, CHARGE].any()),
            "isotopes": bool(flags & rules.MATCH_ISOTOPE and atoms[:, ISOTOPE].any()),
        }

    def mismatches(self) -> Iterator[Mismatch[Key]]:
        """The first example of each kind."""
        firsts = self._firsts
        if (bare := firsts.get(("exists", True))) is None:
            return
        for what in _REMEDIES:
            if (what, False) in firsts:
                yield Mismatch(what, bare, firsts[what, False])
        if _SEED_NEEDS_ORDERS.search(self._seed or ""):
            yield Mismatch("seed_bonds", bare, bare)
        for omits, has in ((False, True), (True, False), (True, True)):
            if ("omits", omits) in firsts and ("hydrogens", has) in firsts:
                yield Mismatch("hydrogens", firsts["omits", omits], firsts["hydrogens", has])
                break


def _omits_hydrogens(atoms: np.ndarray, bonds: np.ndarray) -> bool:
    """Whether its valences imply hydrogens, or its carbons have too few bonds to do without."""
    orders = np.where(bonds[:, BOND_TYPE] == AROMATIC, 1.5, bonds[:, BOND_TYPE])
    bonded = np.bincount(bonds[:, : END + 1].ravel(), orders.repeat(2), len(atoms))
    bare_carbons = np.count_nonzero((atoms[:, ELEMENT] == _CARBON) & (bonded < 3))
    return bool((atoms[:, VALENCE] >= bonded + 1).any() or bare_carbons > _MAX_BARE_CARBONS)
