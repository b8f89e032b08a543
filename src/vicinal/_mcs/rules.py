"""The matching rules: the keywords of `find` and `pairwise`, checked and made into flags."""

import difflib
from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple, TypedDict

from .._arrays.scalars import as_length, as_switch
from ..errors import InputError

# Pickles of tables store these flags, so their values must not change.
MATCH_ELEMENT, ANY_HEAVY, ANY_BOND, EXACT_BONDS, MAXIMIZE_ATOMS = (1 << bit for bit in range(5))
MATCH_VALENCE, MATCH_CHARGE, MATCH_ISOTOPE, MATCH_CHIRALITY = (1 << bit for bit in range(5, 9))
RING_MATCHES_RING, COMPLETE_RINGS = 1 << 9, 1 << 10
RING_ATOMS_MATCH, RING_BONDS_MATCH, NO_LONE_RING_ATOMS = (1 << bit for bit in range(11, 14))
PERMISSIVE_FUSION, STRICT_FUSION, MATCH_BOND_STEREO = (1 << bit for bit in range(14, 17))
OWN_ATOM_LABELS, OWN_BOND_LABELS, MAX_DISTANCE, CLOSEST_POSE = (1 << bit for bit in range(17, 21))
# No keyword sets the flags below.
ATOM_TABLE, BOND_TABLE = 1 << 21, 1 << 22  # A table says which kinds may match.
# As in RDKit, each molecule is compared only with the smallest. Also, an atom of that one which is
# no stereocentre may match a stereocentre.
FROM_SMALLEST = 1 << 23
PROPOSES = 1 << 24  # The search pauses at each answer that beats its floor; see `cpu/proposals.py`.
EVERY_HYDROGEN = 1 << 25  # It also proposes those that only exchange the hydrogens of an atom.

# Whether the label of an atom, or of a bond, tells if it lies in a ring.
LABELS_RING_ATOMS = RING_MATCHES_RING | RING_ATOMS_MATCH | NO_LONE_RING_ATOMS
LABELS_RING_BONDS = RING_MATCHES_RING | RING_BONDS_MATCH | COMPLETE_RINGS
RING_FUSION = PERMISSIVE_FUSION | STRICT_FUSION
POSES = MAX_DISTANCE | CLOSEST_POSE
PAIR_TESTS = ATOM_TABLE | BOND_TABLE | MAX_DISTANCE  # Equal labels are then not enough to match.
# What labels cannot express. The usual kernels are compiled without these; see `tasks.METHODS`.
CONSTRAINTS = PAIR_TESTS | RING_FUSION | NO_LONE_RING_ATOMS | CLOSEST_POSE | PROPOSES

_CHOICES: dict[str, dict[Any, int]] = {  # The first choice of each rule is its default.
    "atoms": {
        "elements": MATCH_ELEMENT,
        "any": 0,
        "any_heavy": ANY_HEAVY,
        "isotopes": MATCH_ISOTOPE,
    },
    "bonds": {"order": 0, "exact": EXACT_BONDS, "any": ANY_BOND},
    "maximize": {"bonds": 0, "atoms": MAXIMIZE_ATOMS},
    "match_valence": {False: 0, True: MATCH_VALENCE},
    "match_charge": {False: 0, True: MATCH_CHARGE},
    "match_isotope": {False: 0, True: MATCH_ISOTOPE},
    "match_chirality": {False: 0, True: MATCH_CHIRALITY},
    "match_bond_stereo": {False: 0, True: MATCH_BOND_STEREO},
    "ring_matches_ring": {
        False: 0,
        True: RING_MATCHES_RING,
        "atoms": RING_ATOMS_MATCH,
        "bonds": RING_BONDS_MATCH,
    },
    "complete_rings": {
        False: 0,
        True: COMPLETE_RINGS,
        "bonds": COMPLETE_RINGS,
        "atoms": COMPLETE_RINGS | NO_LONE_RING_ATOMS,
    },
    "ring_fusion": {None: 0, "permissive": PERMISSIVE_FUSION, "strict": STRICT_FUSION},
    "tie_break": {None: 0, "rmsd": CLOSEST_POSE},
}
_OWN_LABELS = {"atoms": OWN_ATOM_LABELS, "bonds": OWN_BOND_LABELS | ANY_BOND}
# A dataset's settings name these only if they are used, so that older datasets can be resumed.
_STORED_IF_USED = "match_bond_stereo", "ring_fusion", "tie_break", "max_distance"

LabelOf = Callable[[Any], Hashable]  # takes an RDKit atom or bond


class RuleOptions(TypedDict, total=False):
    """The keywords that `find` and `pairwise` accept as rules. `find` describes them."""

    atoms: Literal["elements", "any", "any_heavy", "isotopes"] | LabelOf
    bonds: Literal["order", "exact", "any"] | LabelOf
    maximize: Literal["bonds", "atoms"]
    match_valence: bool
    match_charge: bool
    match_isotope: bool
    match_chirality: bool
    match_bond_stereo: bool
    ring_matches_ring: bool | Literal["atoms", "bonds"]
    complete_rings: bool | Literal["atoms", "bonds"]
    ring_fusion: Literal["permissive", "strict"] | None
    seed: str | None
    max_distance: float | None
    tie_break: Literal["rmsd"] | None


class MatchRules(NamedTuple):
    """The rules after checking."""

    flags: int
    seed: str | None
    max_distance: float = 0.0
    atom_label: LabelOf | None = None
    bond_label: LabelOf | None = None


def as_choice(name: str, value: Any, choices: Any) -> Any:
    """One of the choices, which are strings, and perhaps also `None`, or `False` and `True`."""
    if False in choices and (len(choices) == 2 or not isinstance(value, str)):
        return as_switch(name, value)
    if not (isinstance(value, str) or value is None) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def read_rules(options: Any) -> MatchRules:
    flags, seed, max_distance = 0 if "atoms" in options else MATCH_ELEMENT, None, 0.0
    functions = {}
    for name, value in options.items():
        if name in _OWN_LABELS and callable(value):
            flags, functions[name] = flags | _OWN_LABELS[name], value
        elif name in _CHOICES:
            flags |= _CHOICES[name][as_choice(name, value, _CHOICES[name])]
        elif name == "seed":
            if value is not None and not isinstance(value, str):
                raise InputError(f"seed must be a SMARTS string, got {value!r}")
            seed = value or None
        elif name == "max_distance":
            if value is not None:
                flags, max_distance = flags | MAX_DISTANCE, as_length(name, value, True)
        else:
            known = list(RuleOptions.__annotations__)
            close = difflib.get_close_matches(name, known, 1)
            advice = f"did you mean {close[0]}?" if close else f"the rules are {', '.join(known)}"
            raise TypeError(f"there is no rule {name}; {advice}")
    return MatchRules(flags, seed, max_distance, functions.get("atoms"), functions.get("bonds"))


def spelled_out(options: Any) -> dict[str, Any]:
    """The rules with their values as plain data, defaults included. `options` must be valid."""
    rules = {
        name: as_choice(name, options.get(name, next(iter(choices))), choices)
        for name, choices in _CHOICES.items()
    }
    distance = options.get("max_distance")
    rules["seed"] = options.get("seed") or None
    rules["max_distance"] = None if distance is None else float(distance)
    return {
        name: value
        for name, value in rules.items()
        if name not in _STORED_IF_USED or not (value is None or value is False)
    }
