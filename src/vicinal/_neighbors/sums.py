"""What a potential adds up, on every device, and the arrays that it returns."""

from typing import Any

from .kept import Shapes

# Over a row's pairs, with `f` the force on its atom: the energy; `f`; `D * f` as xx, yy, zz, yz, zx
# and xy; and, if the cell may be differentiated, the outer product of `S` and `f`.
ENERGY, FORCE, VIRIAL, CELL_SLOPES, WITH_CELL_SLOPES = 0, 1, 4, 10, 19
VIRIAL_PLACES = (0, 5, 4, 5, 1, 3, 4, 3, 2)


def sum_shapes(atoms: Any, systems: Any, differentiated: int) -> Shapes:
    """`differentiated` is 0 for nothing, 1 for the positions, and 2 for the cell too."""
    shapes: Shapes = {
        "energy": ((systems,), "real"),
        "atom_energies": ((atoms,), "real"),
        "forces": ((atoms, 3), "real"),
        "virial": ((systems, 3, 3), "real"),
        "ok": ((systems,), "bool"),
    }
    if differentiated:
        shapes["atom_systems"] = (atoms,), "int32"
    if differentiated > 1:
        shapes["cell_slopes"] = (systems, 3, 3), "real"
    return shapes
