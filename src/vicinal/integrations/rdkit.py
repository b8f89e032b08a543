"""RDKit's `FindMCS`. The other names here are those of `rdkit.Chem.rdFMCS` itself."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rdkit import Chem
from rdkit.Chem.rdFMCS import (  # noqa: F401  So this module can stand in for that one.
    AtomCompare,
    BondCompare,
    MCSAcceptance,
    MCSAtomCompare,
    MCSAtomCompareParameters,
    MCSBondCompare,
    MCSBondCompareParameters,
    MCSFinalMatchCheck,
    MCSParameters,
    MCSProgress,
    MCSProgressData,
    RingCompare,
)

from .._mcs.fmcs.search import Found, find_like_rdkit

__all__ = ["FindMCS", "MCSResult"]


class MCSResult:
    """What `FindMCS` returns, with the attributes of RDKit's class. Do not call it yourself.

    Attributes:
        numAtoms: the number of atoms of the common substructure.
        numBonds: the number of its bonds.
        canceled: whether the search timed out.
        smartsString: a pattern that matches it. It is empty if there is none, or with `StoreAll`.

    Examples:
        >>> from rdkit import Chem
        >>> from vicinal.integrations.rdkit import FindMCS
        >>> ethanol, ether = Chem.MolFromSmiles("CCO"), Chem.MolFromSmiles("COC")
        >>> result = FindMCS([ethanol, ether])
        >>> ethanol.GetSubstructMatch(result.queryMol), result.canceled
        ((1, 2), False)
    """

    def __init__(self, found: Found, stores_all: bool) -> None:
        self.numAtoms, self.numBonds, self.canceled = found.atoms, found.bonds, found.canceled
        self.smartsString = "" if stores_all else found.patterns[0]
        self._all_patterns = found.patterns if stores_all and found.atoms else []

    @functools.cached_property
    def queryMol(self) -> Any:
        """`smartsString` as a query molecule, or `None` if that is empty."""
        return Chem.MolFromSmarts(self.smartsString) if self.smartsString else None

    @functools.cached_property
    def degenerateSmartsQueryMolDict(self) -> dict[str, Any]:
        """With `StoreAll`, a pattern and its query molecule for each largest fragment."""
        return {pattern: Chem.MolFromSmarts(pattern) for pattern in self._all_patterns}


def FindMCS(
    mols: Sequence[Any],
    maximizeBonds: bool | MCSParameters = True,
    threshold: float = 1.0,
    timeout: int = 3600,
    verbose: bool = False,
    matchValences: bool = False,
    ringMatchesRingOnly: bool = False,
    completeRingsOnly: bool = False,
    matchChiralTag: bool = False,
    atomCompare: AtomCompare = AtomCompare.CompareElements,
    bondCompare: BondCompare = BondCompare.CompareOrder,
    ringCompare: RingCompare = RingCompare.IgnoreRingFusion,
    seedSmarts: str = "",
    *,
    parameters: MCSParameters | None = None,
) -> MCSResult:
    """Stands in for `rdFMCS.FindMCS`, with its keywords or with `FindMCS(mols, parameters)`.

    A `timeout` of 0 means none, and `verbose` has no effect. A custom `AtomTyper` or `BondTyper` is
    called once for each pair of atoms or bonds, before the search.

    Raises:
        InputError: if a molecule is `None`, or if the parameters have a `ProgressCallback`, a
            `FinalMatchChecker` or a `ShouldAcceptMCS`.

    Examples:
        >>> from rdkit import Chem
        >>> from vicinal.integrations import rdkit as rdFMCS
        >>> mols = [Chem.MolFromSmiles("Cc1ccoc1"), Chem.MolFromSmiles("c1cc[nH]c1")]
        >>> any_atom = rdFMCS.AtomCompare.CompareAny
        >>> result = rdFMCS.FindMCS(mols, atomCompare=any_atom, ringMatchesRingOnly=True)
        >>> result.numAtoms, result.numBonds
        (5, 5)
    """
    if isinstance(maximizeBonds, MCSParameters):
        parameters, maximizeBonds = maximizeBonds, True
    keywords = (
        *(maximizeBonds, threshold, timeout, verbose, matchValences, ringMatchesRingOnly),
        *(completeRingsOnly, matchChiralTag, atomCompare, bondCompare, ringCompare, seedSmarts),
    )
    given: Any = parameters  # RDKit's type stubs give its attributes wrong types.
    if given is None:
        given = MCSParameters()
        given.MaximizeBonds, given.Threshold = maximizeBonds, threshold
        given.Timeout, given.InitialSeed = timeout, seedSmarts
        given.AtomTyper, given.BondTyper = atomCompare, bondCompare
        atoms, bonds = given.AtomCompareParameters, given.BondCompareParameters
        atoms.MatchValences, atoms.MatchChiralTag = matchValences, matchChiralTag
        atoms.RingMatchesRingOnly = bonds.RingMatchesRingOnly = ringMatchesRingOnly
        bonds.CompleteRingsOnly = completeRingsOnly
        if not isinstance(ringCompare, RingCompare):
            raise TypeError(f"ringCompare must be a RingCompare, got {ringCompare!r}")
        bonds.MatchFusedRings = ringCompare != RingCompare.IgnoreRingFusion
        bonds.MatchFusedRingsStrict = ringCompare == RingCompare.StrictRingFusion
    elif keywords != FindMCS.__defaults__:
        raise TypeError("FindMCS takes either MCSParameters or keywords, but not both")
    return MCSResult(find_like_rdkit(mols, given), given.StoreAll)
