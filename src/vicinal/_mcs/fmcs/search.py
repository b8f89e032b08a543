"""One call of `FindMCS`."""

import functools
import math
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from .. import api, rules
from ..all_maps import list_fragments
from ..molecules import rdkit_molecules
from ..molecules.library import MoleculeLibrary, SeedError, as_sequence
from ..results import CommonSubstructure
from .comparisons import add_comparisons
from .parameters import implied, is_custom, read_parameters
from .patterns import PatternWriter


class Found(NamedTuple):
    atoms: int
    bonds: int
    canceled: bool
    patterns: list[str]  # one, or with `StoreAll` one for each largest fragment


def find_like_rdkit(mols: Any, parameters: Any) -> Found:
    mols, deadline = as_sequence("mols", mols), time.monotonic() + (parameters.Timeout or math.inf)
    for index, molecule in enumerate(mols):
        if not rdkit_molecules.is_molecule(molecule):
            what = "None" if molecule is None else f"a {type(molecule).__name__}"
            raise InputError(f"mols[{index}] is {what}, and not an RDKit molecule")
    order = sorted(range(len(mols)), key=lambda index: mols[index].GetNumBonds())
    mols, full = [mols[index] for index in order], implied(parameters)
    match_rules = read_parameters(parameters, full)
    search = functools.partial(_search, mols, parameters, full, [f"mols[{k}]" for k in order])
    try:
        common = search(match_rules)
    except SeedError as error:
        warnings.warn(f"the seed is ignored, as in RDKit: {error.cause}", stacklevel=3)
        common = search(match_rules := match_rules._replace(seed=None))
    if common.num_atoms == 1 and match_rules.flags & rules.COMPLETE_RINGS and common.optimal:
        # RDKit lets a ring atom end a chain, but not be the whole answer.
        common = search(
            match_rules._replace(flags=match_rules.flags | rules.NO_LONE_RING_ATOMS, seed=None)
        )
    assert common._source is not None
    library, maps = common._source()[0], [(common.atom_map, common.bond_map)]
    size, canceled = (common.num_atoms, common.num_bonds), not common.optimal
    if parameters.StoreAll and common.optimal and common.num_bonds:
        required = api.count_required(len(mols), _threshold_of(parameters))
        try:
            maps = list(list_fragments(library, required, *size, deadline))
        except TimeoutError:
            canceled = True
    by_isotope = full.AtomCompareParameters.MatchIsotope or match_rules.flags & rules.MATCH_ISOTOPE
    writer = PatternWriter(mols, full, bool(by_isotope))
    patterns = [writer.write(library, *each) for each in maps]
    return Found(*size, canceled, patterns)


def _threshold_of(parameters: Any) -> float:
    """RDKit takes 0 too."""
    return float(max(parameters.Threshold, np.finfo(float).tiny))


def _search(
    mols: Sequence[Any], parameters: Any, full: Any, names: list[str], match_rules: rules.MatchRules
) -> CommonSubstructure:
    threshold = _threshold_of(parameters)
    timeout, name = parameters.Timeout or None, names.__getitem__
    typers = [
        functools.partial(typer, options) if is_custom(typer) else None
        for typer, options in (
            (parameters.AtomTyper, full.AtomCompareParameters),
            (parameters.BondTyper, full.BondCompareParameters),
        )
    ]
    if not any(typers) and not match_rules.flags & rules.MATCH_CHIRALITY:
        return api.find_named(mols, threshold, timeout, "auto", match_rules, name)
    required = api.count_required(len(mols), threshold)
    library = MoleculeLibrary(mols, match_rules, name, False, timeout)
    add_comparisons(library, mols, len(mols) - required + 1, *typers)
    return api.search(library, required, "mapping", timeout, match_rules.seed, name)
