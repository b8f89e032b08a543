"""Exact, batched neighbor lists for atomistic systems."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._runtime import sources as _sources  # noqa: F401

# isort: split
from . import potentials, units
from ._neighbors.api import iter_neighbor_list, neighbor_list, neighbor_matrix, plan
from ._neighbors.counting import count_neighbors, pair_histogram
from ._neighbors.graphs import triplets
from ._neighbors.inputs.cutoffs import Radii, SystemCutoffs, TypeCutoffs
from ._neighbors.inputs.pair_functions import PairFunction, pair_function
from ._neighbors.inputs.selection import Groups
from ._neighbors.inputs.terms import TypeParams
from ._neighbors.pair_potentials import PairPotential, pair_potential
from ._neighbors.results.histogram import PairHistogram
from ._neighbors.results.lists import NeighborList, NeighborMatrix
from ._neighbors.results.plan import Plan
from ._neighbors.results.potential import PotentialResult
from ._neighbors.results.triplets import Triplets
from ._neighbors.verlet import VerletList, verlet_list
from ._runtime.pickles import publish as _publish
from ._runtime.threads import get_num_threads, set_num_threads
from ._system.problems import Problem
from ._system.system import System
from ._system.validation import validate
from ._version import __version__ as __version__
from .errors import CapacityError, InputError, VicinalError

_publish(
    __name__,
    *(NeighborList, NeighborMatrix, Plan, Radii, SystemCutoffs, Triplets, TypeCutoffs),
    *(PairFunction, PairHistogram, PairPotential, PotentialResult, Problem, System, VerletList),
    *(Groups, TypeParams),
)

if _TYPE_CHECKING:
    from . import datasets as datasets
    from . import mcs as mcs
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        """These are slow to load, so they are imported on first use."""
        if name not in ("datasets", "mcs", "torch"):
            raise AttributeError(f"module 'vicinal' has no attribute {name!r}")
        import importlib

        return importlib.import_module(f"{__name__}.{name}")


__all__ = [
    "CapacityError",
    "Groups",
    "InputError",
    "NeighborList",
    "NeighborMatrix",
    "PairFunction",
    "PairHistogram",
    "PairPotential",
    "Plan",
    "PotentialResult",
    "Problem",
    "Radii",
    "System",
    "SystemCutoffs",
    "Triplets",
    "TypeCutoffs",
    "TypeParams",
    "VerletList",
    "VicinalError",
    "count_neighbors",
    "get_num_threads",
    "iter_neighbor_list",
    "neighbor_list",
    "neighbor_matrix",
    "pair_function",
    "pair_histogram",
    "pair_potential",
    "plan",
    "potentials",
    "set_num_threads",
    "triplets",
    "units",
    "validate",
    "verlet_list",
]
