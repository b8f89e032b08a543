"""The maximum common substructure of molecules."""

from ._mcs.api import find, pairwise
from ._mcs.graph import Graph
from ._mcs.results import CommonSubstructure, PairTable

# Pickles name these classes by their public path, which will not move.
for _class in (CommonSubstructure, Graph, PairTable):
    _class.__module__ = __name__

__all__ = ["CommonSubstructure", "Graph", "PairTable", "find", "pairwise"]
