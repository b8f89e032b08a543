"""The letters by which ASE, matscipy and vesin ask for the arrays of a list."""

import vicinal

FIELDS = {"i": "i", "j": "j", "d": "distances", "D": "vectors", "S": "shifts"}


def check_quantities(quantities: str, known: str = "ijdDS") -> None:
    for letter in quantities:
        if letter not in known:
            choices = f"{', '.join(known[:-1])} and {known[-1]}"
            raise vicinal.InputError(f"quantities holds {letter!r}", f"use {choices}")
