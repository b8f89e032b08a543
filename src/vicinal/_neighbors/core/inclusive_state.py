"""What a Verlet list with `strict=False` adds to the arrays of `verlet_state.py`.

Such a list is "inclusive": its pairs are those of the last rebuild, at `cutoff + skin`. An atom's
"wraps" are the whole cells between its reference position and its present one. Its "jump" is their
change in one update, which the shifts of its pairs must make up for.
"""

from typing import Any


def wrap_shapes(atoms: Any) -> dict[str, tuple[tuple[Any, ...], str]]:
    """Atoms are in the caller's order. Wraps count the caller's cell vectors, modulo 2**32."""
    return {
        "wraps": ((atoms, 3), "int32"),
        "atom_systems": ((atoms,), "int32"),
        # Of the last update. The jumps are 0 in rebuilt systems, and mean nothing unless `jumped`.
        "jumps": ((atoms, 3), "int32"),
        "jumped": ((1,), "bool"),
    }
