"""ASE's `neighborlist` module, and a calculator for any pair potential.

`install()` makes ASE's calculators and tools use these lists. The names of `ase.neighborlist` that
neither search nor hold a list, such as `natural_cutoffs`, can be imported from here too.
"""

from contextlib import ExitStack

from ase.neighborlist import first_neighbors as first_neighbors
from ase.neighborlist import get_connectivity_matrix as get_connectivity_matrix
from ase.neighborlist import get_distance_indices as get_distance_indices
from ase.neighborlist import get_distance_matrix as get_distance_matrix
from ase.neighborlist import mic as mic
from ase.neighborlist import natural_cutoffs as natural_cutoffs

from .._install import replace_everywhere
from ._calculator import PairPotentialCalculator
from ._lists import (
    OURS_BY_THEIRS,
    NeighborList,
    NewPrimitiveNeighborList,
    PrimitiveNeighborList,
    build_neighbor_list,
)
from ._searches import neighbor_list, primitive_neighbor_list

__all__ = [
    "NeighborList",
    "NewPrimitiveNeighborList",
    "PairPotentialCalculator",
    "PrimitiveNeighborList",
    "build_neighbor_list",
    "install",
    "neighbor_list",
    "primitive_neighbor_list",
]

# Pickles must name no private module.
for _class in (NeighborList, PairPotentialCalculator, *OURS_BY_THEIRS.values()):
    _class.__module__ = __name__


def install() -> ExitStack:
    """Make every function and class of `ase.neighborlist` search with vicinal.

    It holds for the whole process, also for the modules and the calculators that exist already.
    Used in a `with` statement, it ends with the block.

    Examples:
        >>> import ase.build
        >>> from ase.calculators.emt import EMT
        >>> from vicinal.integrations.ase import install
        >>> with install():
        ...     energy = EMT().get_potential_energy(ase.build.bulk("Cu"))
        >>> round(float(energy), 4)
        -0.0057
    """
    # ASE's other functions call this one. Its classes are changed in place, so that subclasses and
    # default arguments follow.
    function = {"primitive_neighbor_list": primitive_neighbor_list}
    undo = replace_everywhere("ase.neighborlist", function)
    for theirs, ours in OURS_BY_THEIRS.items():
        for method in ("update", "build"):
            undo.callback(setattr, theirs, method, getattr(theirs, method))
            setattr(theirs, method, getattr(ours, method))
    return undo
