"""pymatgen structures, for the adapters of the packages that read them."""

import numpy as np
from pymatgen.core import Lattice, Structure

_RNG = np.random.default_rng(0)
_ROCK_SALT = Structure.from_spacegroup(
    "Fm-3m", Lattice.cubic(4.2), ["Mg", "O"], [[0] * 3, [0.5] * 3]
)
_TRICLINIC = Lattice.from_parameters(2.7, 3.4, 4.9, 75, 100, 65)
CRYSTALS = {
    "warm rock salt": Structure(
        _ROCK_SALT.lattice, _ROCK_SALT.species, _RNG.normal(_ROCK_SALT.frac_coords, 0.02)
    ),
    "unwrapped triclinic": Structure(
        _TRICLINIC, ["Li", "O", "Mg"], [[0.1, -2.0, 0.05], [3.5, 0.4, 0.3], [0.2, 0.6, -1.3]]
    ),
    # Its shells lie exactly at 3, 4, 5 and 6 Å, which are the models' cutoffs.
    "ties": Structure(Lattice.orthorhombic(2, 3, 4), ["Li"], [[0, 0, 0]]),
    "no angles": Structure(Lattice.cubic(4.5), ["Mg"], [[0, 0, 0]]),
}
LONE_ATOM = Structure(Lattice.cubic(20), ["O"], [[0, 0, 0]])
