"""Factors between units. Pint knows the units; this file knows how the field spells them."""

import functools
import re
import unicodedata
from typing import Any

from ..errors import InputError, VicinalError, _quoted

ANGSTROM = "angstrom"
# In any case of letters. To Pint, A is the ampere and Ha a hundred years.
_SPELLINGS = {
    **dict.fromkeys(("a", "å", "ang", "angstrom", "angstroms", "ångström", "angstroem"), ANGSTROM),
    **dict.fromkeys(("bohr", "bohrs", "a0"), "bohr"),
    **dict.fromkeys(("ha", "eh", "hartree"), "hartree"),
    **dict.fromkeys(("ry", "rydberg"), "rydberg"),
    **{name.lower(): name for name in ("eV", "kcal", "kJ", "mol", "GPa", "kbar", "nanometer")},
}
_WORD = re.compile(r"a\.u\.|[^\W\d²³¹⁰-⁹][\w]*?(?=[²³¹⁰-⁹]|\W|$)")
# Pint would evaluate any arithmetic, however long that takes.
_PLAIN = re.compile(r"(?:\w|[/*·(). ⁻]|\^\(?-?\d(?![\d^]|\)?\s*(?:\^|\*\*))){1,80}")


def factor(source: str, target: str) -> float:
    """Return the number by which to multiply a value in `source` to get it in `target`.

    Units may be lengths, energies, forces or pressures. The usual spellings work in upper or lower
    case, such as `"Å"`, `"A"`, `"Bohr"`, `"kcal/mol"`, `"Hartree/Bohr"` or `"eV/A^3"`, and so do
    the names of Pint. A mole stands for Avogadro's number, so `"kcal/mol"` is an energy. `"au"` is
    ambiguous: write `"bohr"` or `"hartree"`.

    The result is a plain float, so it multiplies an array of any framework.

    Raises:
        InputError: a unit is unknown, or the two units measure different things.

    Examples:
        >>> from vicinal import units
        >>> units.factor("nm", "Å")
        10.0
        >>> round(units.factor("eV", "kcal/mol"), 2)
        23.06
        >>> round(units.factor("eV/A^3", "GPa"), 1)
        160.2
    """
    for unit in (source, target):
        if not isinstance(unit, str):
            raise InputError(f"a unit must be a string, such as 'angstrom'; got {_quoted(unit)}")
    if _is_angstrom(source) and _is_angstrom(target):  # which then needs no Pint
        return 1.0
    return _factor(source, target)


# `torch.compile` then calls it while it traces, and does not look into Pint.
vars(factor)["_dynamo_marked_constant"] = True


def is_same_unit(first: str, second: str) -> bool:
    return first == second or factor(first, second) == 1.0


def _is_angstrom(unit: str) -> bool:
    return _SPELLINGS.get(unit.strip().lower()) == ANGSTROM


@functools.lru_cache(256)
def _factor(source: str, target: str) -> float:
    first, second = _quantity(source), _quantity(target)
    if first.dimensionality != second.dimensionality:
        raise InputError(
            f"{source!r} is {_kind(first)} and {target!r} is {_kind(second)}, "
            "so neither converts to the other"
        )
    # Pint goes by way of SI, which leaves 10.000000000000002 between nm and Å.
    return float(f"{(first / second).to('').magnitude:.15g}")


@functools.cache
def _registry() -> Any:
    try:
        import pint
    except ImportError:
        raise VicinalError(
            "units other than Å need Pint: run pip install '.[units]' in vicinal's repository"
        ) from None
    return pint.UnitRegistry()


def _respelled(match: re.Match[str]) -> str:
    word = match[0]
    if word.lower() in ("au", "a.u."):
        raise InputError(f"the unit {word!r} is ambiguous", "write 'bohr' or 'hartree'")
    if word.lower() in _SPELLINGS:
        return _SPELLINGS[word.lower()]
    if word[-1] in "23" and word[:-1].lower() in _SPELLINGS:  # as in eV/A3
        return f"{_SPELLINGS[word[:-1].lower()]}^{word[-1]}"
    return "meV" if word == "mev" else word


def _quantity(unit: str) -> Any:
    registry = _registry()
    text = _WORD.sub(_respelled, unicodedata.normalize("NFC", unit.strip()).replace("**", "^"))
    try:
        if not _PLAIN.fullmatch(text):
            raise ValueError(text)
        one = 1.0 * registry.parse_units(text)
        moles = one.dimensionality.get("[substance]", 0)
        return one * registry.Quantity(1.0, "avogadro_constant") ** moles
    except Exception:  # Pint's parser lets through whatever its tokenizer raises
        raise InputError(
            f"the unit {_quoted(unit)} is unknown",
            "write it like 'angstrom', 'nm', 'bohr', 'eV', 'kcal/mol', 'hartree/bohr' or 'eV/A^3'",
        ) from None


def _kind(quantity: Any) -> str:
    kinds = {"m": "a length", "J": "an energy", "N": "a force", "Pa": "a pressure"}
    named = (kind for unit, kind in kinds.items() if quantity.is_compatible_with(unit))
    return next(named, f"of dimension {quantity.dimensionality}")
