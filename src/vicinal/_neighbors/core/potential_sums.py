"""What a potential adds up, on every device, and the arrays that it returns."""

from typing import Any

# Over a row's pairs, with `f` the force on its atom: the energy; `f`; `D * f` as xx, yy, zz, yz, zx
# and xy; and, if the cell may be differentiated, the outer product of `S` and `f`.
ENERGY, FORCE, VIRIAL, CELL_GRADIENT, WITH_CELL_GRADIENT = 0, 1, 4, 10, 19
VIRIAL_PLACES = (0, 5, 4, 5, 1, 3, 4, 3, 2)
# The values of `differentiated`: in which inputs the energy needs a gradient.
NO_GRADIENT, IN_POSITIONS, IN_CELL_TOO = range(3)


def sum_shapes(
    atoms: Any, systems: Any, differentiated: int
) -> dict[str, tuple[tuple[Any, ...], str]]:
    """The arrays that a potential returns. A gradient of its energy needs one or two more."""
    shapes: dict[str, tuple[tuple[Any, ...], str]] = {
        "energy": ((systems,), "real"),
        "atom_energies": ((atoms,), "real"),
        "forces": ((atoms, 3), "real"),
        "virial": ((systems, 3, 3), "real"),
        "ok": ((systems,), "bool"),
    }
    if differentiated:
        shapes["atom_systems"] = (atoms,), "int32"
    if differentiated == IN_CELL_TOO:
        shapes["cell_gradients"] = (systems, 3, 3), "real"
    return shapes
