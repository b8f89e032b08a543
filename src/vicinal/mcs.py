"""The maximum common substructure (MCS) of molecules.

`find` gives the largest connected fragment that two or more molecules share, and `pairwise` does so
for many pairs at once. Both take RDKit molecules, SMILES, `ase.Atoms`, or a `Graph`, which needs no
RDKit.

Examples:
    >>> from vicinal import mcs
    >>> mcs.find(["CCO", "NCCO"]).smarts
    '[#6]-[#6]-[#8]'
"""

from ._mcs.api import find, pairwise
from ._mcs.molecules.graph import Graph
from ._mcs.results import CommonSubstructure, PairTable
from ._runtime.pickles import publish as _publish

_publish(__name__, CommonSubstructure, Graph, PairTable)

__all__ = ["CommonSubstructure", "Graph", "PairTable", "find", "pairwise"]
