"""The matching rules: the keywords of `find` and `pairwise`, checked and made into flags."""

import difflib
from typing import Any, Literal, NamedTuple, TypedDict

from .._arrays.scalars import as_switch
from ..errors import InputError

# Pickles of tables store these flags, so their values must not change.
MATCH_ELEMENT, ANY_HEAVY, ANY_BOND, EXACT_BONDS, MAXIMIZE_ATOMS = (1 << bit for bit in range(5))
MATCH_VALENCE, MATCH_CHARGE, MATCH_ISOTOPE, MATCH_CHIRALITY = (1 << bit for bit in range(5, 9))
RING_MATCHES_RING, COMPLETE_RINGS = 1 << 9, 1 << 10

_CHOICES = {  # The first choice of each rule is its default.
    "atoms": {
        "elements": MATCH_ELEMENT,
        "any": 0,
        "any_heavy": ANY_HEAVY,
        "isotopes": MATCH_ISOTOPE,
    },
    "bonds": {"order": 0, "exact": EXACT_BONDS, "any": ANY_BOND},
    "maximize": {"bonds": 0, "atoms": MAXIMIZE_ATOMS},
}
_SWITCHES = {
    "match_valence": MATCH_VALENCE,
    "match_charge": MATCH_CHARGE,
    "match_isotope": MATCH_ISOTOPE,
    "match_chirality": MATCH_CHIRALITY,
    "ring_matches_ring": RING_MATCHES_RING,
    "complete_rings": COMPLETE_RINGS,
}


class RuleOptions(TypedDict, total=False):
    """The keywords that `find` and `pairwise` accept as rules. `find` describes them."""

    atoms: Literal["elements", "any", "any_heavy", "isotopes"]
    bonds: Literal["order", "exact", "any"]
    maximize: Literal["bonds", "atoms"]
    match_valence: bool
    match_charge: bool
    match_isotope: bool
    match_chirality: bool
    ring_matches_ring: bool
    complete_rings: bool
    seed: str | None


class MatchRules(NamedTuple):
    """The rules after checking."""

    flags: int
    seed: str | None


def as_choice(name: str, value: Any, choices: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def read_rules(options: Any) -> MatchRules:
    flags, seed = 0 if "atoms" in options else MATCH_ELEMENT, None
    for name, value in options.items():
        if name in _CHOICES:
            flags |= _CHOICES[name][as_choice(name, value, _CHOICES[name])]
        elif name in _SWITCHES:
            flags |= _SWITCHES[name] * as_switch(name, value)
        elif name == "seed":
            if value is not None and not isinstance(value, str):
                raise InputError(f"seed must be a SMARTS string, got {value!r}")
            seed = value or None
        else:
            known = list(RuleOptions.__annotations__)
            close = difflib.get_close_matches(name, known, 1)
            advice = f"did you mean {close[0]}?" if close else f"the rules are {', '.join(known)}"
            raise TypeError(f"there is no rule {name}; {advice}")
    return MatchRules(flags, seed)


def spelled_out(options: Any) -> dict[str, Any]:
    """Every rule with its value as plain data, defaults included. `options` must be valid."""
    rules = {name: options.get(name, next(iter(_CHOICES[name]))) for name in _CHOICES}
    rules |= {name: bool(options.get(name)) for name in _SWITCHES}
    return rules | {"seed": options.get("seed") or None}
