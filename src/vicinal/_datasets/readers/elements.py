"""Elements for the formats that give only atom names, or nothing at all."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import InputError
from .parsed import Parsed

NO_ELEMENTS = "vicinal_has_no_elements"  # A key of `atoms.info`.
_LETTERS = re.compile(r"\d*+([A-Za-z]*)")
_ORGANIC = "CHNOPS"
# Force fields use none of these as a name for carbon or sulfur, as they do CA, CD and SG.
_UNAMBIGUOUS = ("Cl", "Cu", "Se", "Si")
_CHARMM_IONS = {"SOD": "Na", "POT": "K", "CLA": "Cl", "CAL": "Ca", "CES": "Cs", "LIT": "Li"}


@functools.lru_cache(4096)
def _guess_element(name: str, residue: str) -> int:
    """In capitals, CA is calcium only as an ion, whose residue has the same name. 0 is unknown."""
    from ase.data import atomic_numbers

    letters, residue = (m[1] if (m := _LETTERS.match(n.strip())) else "" for n in (name, residue))
    symbol, is_ion = letters.capitalize(), residue.upper() in (letters.upper(), "ION")
    if is_ion and letters.upper() in _CHARMM_IONS:
        symbol = _CHARMM_IONS[letters.upper()]
    elif letters[:2] in atomic_numbers and letters[1:2].islower():  # as in a mineral's CaM2
        symbol = letters[:2]
    elif symbol[:1] in _ORGANIC and not (
        symbol in atomic_numbers and (is_ion or symbol in _UNAMBIGUOUS)
    ):
        symbol = symbol[:1]
    return int(atomic_numbers.get(symbol, 0))


def with_elements(
    parsed: Parsed, numbers: Any, names: Sequence[str] = (), residues: Sequence[str] = ()
) -> Parsed:
    """Give the atoms their atomic `numbers`. Where one is -1, guess it from the names."""
    atoms, doubts = parsed.atoms, dict(parsed.doubts)
    atoms.numbers[:] = numbers
    guessed = np.flatnonzero(atoms.numbers < 0).tolist()
    atoms.numbers[guessed] = [_guess_element(names[k], residues[k]) for k in guessed]
    if count := int(np.count_nonzero(atoms.numbers[guessed])):
        doubts |= guessed_elements_doubt(count, "names")
    if not atoms.numbers.any():
        return without_elements(Parsed(atoms, doubts))
    if (unknown := np.flatnonzero(atoms.numbers == 0)).size:
        doubts["missing_elements"] = (
            f"some atoms have no element ({unknown.size:,}, from atom {unknown[0]} on), "
            "and count as the dummy X"
        )
    return Parsed(atoms, doubts)


def without_elements(parsed: Parsed) -> Parsed:
    """Mark atoms whose `numbers` are zeros or LAMMPS types."""
    parsed.atoms.info[NO_ELEMENTS] = True
    message = "it has no elements, so its atoms cannot be told apart"
    return Parsed(parsed.atoms, parsed.doubts | {"missing_elements": message})


def guessed_elements_doubt(count: int, source: str) -> dict[str, str]:
    return {"guessed_elements": f"elements ({count:,}) are guessed from the atoms' {source}"}


def require_elements(structures: list[Any]) -> None:
    if any(atoms.info.get(NO_ELEMENTS) for atoms in structures):
        raise InputError(
            "it has no elements",
            "use a file that has them, such as a LAMMPS dump with the column element or mass, "
            "or no option that needs them",
        )
