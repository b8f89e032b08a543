"""Exact, batched neighbor lists for atomistic systems."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import potentials
from ._neighbors.api import iter_neighbor_list, neighbor_list, neighbor_matrix, plan
from ._neighbors.cutoffs import Radii, TypeCutoffs
from ._neighbors.pair_functions import PairFunction, pair_function
from ._neighbors.pair_potentials import PairPotential, PotentialResult, pair_potential
from ._neighbors.planning import Plan
from ._neighbors.results import NeighborList, NeighborMatrix
from ._neighbors.verlet import VerletList, verlet_list
from ._runtime.threads import get_num_threads, set_num_threads
from .errors import CapacityError, InputError, VicinalError

__version__ = "0.1.0"

# Pickles name these classes by their public path, which will not move.
for _class in (
    *(NeighborList, NeighborMatrix, Plan, Radii, TypeCutoffs),
    *(PairFunction, PairPotential, PotentialResult, VerletList),
):
    _class.__module__ = __name__

if _TYPE_CHECKING:
    from . import mcs as mcs
else:

    def __getattr__(name: str) -> object:
        """`mcs` brings Numba with it, so it is imported on first use."""
        if name != "mcs":
            raise AttributeError(f"module 'vicinal' has no attribute {name!r}")
        import vicinal.mcs

        return vicinal.mcs


__all__ = [
    "CapacityError",
    "InputError",
    "NeighborList",
    "NeighborMatrix",
    "PairFunction",
    "PairPotential",
    "Plan",
    "PotentialResult",
    "Radii",
    "TypeCutoffs",
    "VerletList",
    "VicinalError",
    "get_num_threads",
    "iter_neighbor_list",
    "neighbor_list",
    "neighbor_matrix",
    "pair_function",
    "pair_potential",
    "plan",
    "potentials",
    "set_num_threads",
    "verlet_list",
]
