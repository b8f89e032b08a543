"""From RDKit's `MCSParameters` to rules, with the meaning that RDKit gives each."""

from typing import Any

from rdkit.Chem import rdFMCS

from ...errors import InputError
from .. import rules

_ATOM_FLAGS = {
    rdFMCS.AtomCompare.CompareElements: rules.MATCH_ELEMENT,
    rdFMCS.AtomCompare.CompareAny: 0,
    rdFMCS.AtomCompare.CompareAnyHeavyAtom: rules.ANY_HEAVY,
    rdFMCS.AtomCompare.CompareIsotopes: rules.MATCH_ISOTOPE,
}
_BOND_FLAGS = {
    rdFMCS.BondCompare.CompareOrder: 0,
    rdFMCS.BondCompare.CompareOrderExact: rules.EXACT_BONDS,
    rdFMCS.BondCompare.CompareAny: rules.ANY_BOND,
}
# RDKit calls these during its search, with partial results that this search never has.
_CALLBACKS = {
    "ProgressCallback": "use Timeout, or Ctrl-C",
    "FinalMatchChecker": "filter the all_maps of vicinal.mcs.find, or use RDKit for this call",
    "ShouldAcceptMCS": "filter the all_maps of vicinal.mcs.find, or use RDKit for this call",
}


def is_custom(typer: Any) -> bool:
    return not isinstance(typer, rdFMCS.AtomCompare | rdFMCS.BondCompare)


def implied(parameters: Any) -> Any:
    """New parameters with the same comparisons, and the ring options that those imply."""
    full = rdFMCS.MCSParameters()
    full.AtomCompareParameters = parameters.AtomCompareParameters
    full.BondCompareParameters = parameters.BondCompareParameters
    atoms, bonds = full.AtomCompareParameters, full.BondCompareParameters
    bonds.CompleteRingsOnly |= atoms.CompleteRingsOnly
    for each in (atoms, bonds):
        each.RingMatchesRingOnly |= each.CompleteRingsOnly
    return full


def read_parameters(parameters: Any, full: Any) -> rules.MatchRules:
    """A custom comparison replaces the options that RDKit's own comparisons test."""
    for name, remedy in _CALLBACKS.items():
        if getattr(parameters, name, None) is not None:
            raise InputError(f"MCSParameters.{name} is not supported", remedy)
    atoms, bonds = full.AtomCompareParameters, full.BondCompareParameters
    flags, distance = rules.FROM_SMALLEST, 0.0
    flags |= rules.MAXIMIZE_ATOMS * (not parameters.MaximizeBonds)
    flags |= rules.MATCH_CHIRALITY * atoms.MatchChiralTag
    flags |= rules.NO_LONE_RING_ATOMS * atoms.CompleteRingsOnly
    flags |= rules.COMPLETE_RINGS * bonds.CompleteRingsOnly
    if bonds.MatchFusedRingsStrict or bonds.MatchFusedRings:
        flags |= rules.STRICT_FUSION if bonds.MatchFusedRingsStrict else rules.PERMISSIVE_FUSION
    if not is_custom(typer := parameters.AtomTyper):
        flags |= _ATOM_FLAGS[typer] | rules.MATCH_CHARGE * atoms.MatchFormalCharge
        flags |= rules.RING_ATOMS_MATCH * atoms.RingMatchesRingOnly
        if atoms.MatchValences and flags & rules.MATCH_ELEMENT:
            flags |= rules.MATCH_VALENCE
        if atoms.MaxDistance > 0:
            flags, distance = flags | rules.MAX_DISTANCE, atoms.MaxDistance
    if is_custom(typer := parameters.BondTyper):
        flags |= rules.ANY_BOND
    else:
        flags |= _BOND_FLAGS[typer] | rules.MATCH_BOND_STEREO * bonds.MatchStereo
        flags |= rules.RING_BONDS_MATCH * bonds.RingMatchesRingOnly
    return rules.MatchRules(flags, parameters.InitialSeed or None, distance)
