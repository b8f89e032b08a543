"""`find` and `pairwise`: check the arguments, make the tasks, and choose the device."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.scalars import as_count, as_length, as_switch
from .._runtime import memory
from .._runtime.progress import progress_bar
from ..errors import InputError, _quoted
from .cpu import small_pair
from .cpu.solving import solve
from .molecules.annotations import ANNOTATED, NameOf
from .molecules.library import (
    BinaryMolecule,
    MoleculeLibrary,
    SeedError,
    as_molecule,
    as_sequence,
    is_from_coordinates,
    to_binary,
)
from .pairs import PairSet
from .placements import find_placed
from .results import (
    CommonSubstructure,
    PairTable,
    common_substructure,
    from_maps,
    small_pair_substructure,
)
from .rules import (
    CLOSEST_POSE,
    NO_LONE_RING_ATOMS,
    PAIR_TESTS,
    RING_FUSION,
    MatchRules,
    RuleOptions,
    as_choice,
    read_rules,
)
from .screening.hits import PAIRS_PER_BLOCK, Screen, Selection
from .tasks import BYTES_PER_PAIR, Answers, McsProblem, pair_problem

MoleculeLike = Any  # an RDKit `Mol`, a SMILES, a `Graph` or an `ase.Atoms`

_METHODS = ("auto", "mapping", "grow")
_BOTH = np.array([[0, 1]], np.int32)


def find(
    mols: Iterable[MoleculeLike],
    threshold: float = 1.0,
    timeout: float | None = None,
    method: str = "auto",
    **rules: Unpack[RuleOptions],
) -> CommonSubstructure:
    """Find the largest connected substructure that molecules have in common.

    "Largest" means the most bonds, and then the most atoms if there is a tie. The answer is exact,
    and its size does not depend on the order of the atoms or of the molecules.

    Args:
        mols: two or more molecules, each an RDKit `Mol`, a SMILES, a `Graph` or an `ase.Atoms`,
            with at most 1,024 atoms and 1,024 bonds.
        threshold: the fraction of the molecules that must contain it, rounded up to at least two
            molecules. A value such as 0.8 keeps a few outliers from shrinking the core of a series.
        timeout: seconds of search, after which the best answer so far is returned with
            `optimal=False`. Drug-like pairs seldom need one, but cages and large fused ring
            systems that differ can take very long. Matching a `seed` in one molecule may take as
            long again, but at least 1 s, and 10 s without a timeout.
        method: `"mapping"` takes two molecules, and `"grow"` any number. `"auto"` uses `"mapping"`
            where it can, because that is faster. Both give answers of the same size.
        **rules: what may match. For a core that a chemist would draw, start with
            `ring_matches_ring=True, complete_rings=True`.

            - `atoms`: `"elements"` (the default), `"any"`, `"any_heavy"` (hydrogen and dummy atoms
              match only their own kind), `"isotopes"`, or a function from an RDKit atom to a
              hashable label. Atoms match if their labels are equal.
            - `bonds`: `"order"` (the default; aromatic matches single), `"exact"`, `"any"`, or such
              a function of an RDKit bond.
            - `maximize`: `"bonds"` (the default) or `"atoms"`. The other count breaks ties.
            - `match_valence`, `match_charge`, `match_isotope`: these must be equal too.
            - `match_chirality`: a stereocentre matches only one that turns the same way.
            - `match_bond_stereo`: two double bonds match only if both are E, both Z, or neither.
            - `ring_matches_ring`: ring atoms and bonds match only ring atoms and bonds. With
              `"atoms"` or `"bonds"`, this holds only for those.
            - `complete_rings`: ring bonds match only ring bonds, and only in closed cycles. With
              `"atoms"`, a ring atom too stays only on such a cycle.
            - `ring_fusion`: a ring may not lack only the bonds that it shares with other rings.
              That must hold in all molecules (`"strict"`), or in at least one (`"permissive"`).
            - `seed`: a connected SMARTS pattern that the substructure must contain.
            - `max_distance`: matched atoms lie at most this far from each other, as posed. For
              aligned ligands, 1 Å is usual.
            - `tie_break`: `"rmsd"` picks the closest as posed of two molecules' largest maps.

    Returns:
        Its size, where it lies in each molecule, and a SMARTS pattern for it.

    Raises:
        InputError: if a molecule cannot be read or is too large, if an argument is invalid, or if
            the seed is in no common substructure or cannot be matched in time.

    Warns:
        UserWarning: if molecules come from coordinates, and the rules or the seed compare what
            those lack, such as bond orders.

    Examples:
        >>> from vicinal import mcs
        >>> aspirin, paracetamol = "CC(=O)Oc1ccccc1C(=O)O", "CC(=O)Nc1ccc(O)cc1"
        >>> common = mcs.find([aspirin, paracetamol], complete_rings=True)
        >>> common.num_atoms, common.num_bonds
        (7, 7)
        >>> mcs.find(["CCCO", "CCCN", "CO"], threshold=0.6).smarts
        '[#6]-[#6]-[#6]'
        >>> mcs.find(["CCCl", "CCBr"], atoms=lambda atom: atom.GetAtomicNum() in (17, 35)).smarts
        '[#6]-[#6]-[#17,#35]'
    """
    return find_named(mols, threshold, timeout, method, read_rules(rules), "mols[{}]".format, True)


def find_named(
    mols: Any,
    threshold: float,
    timeout: float | None,
    method: str,
    rules: MatchRules,
    name: NameOf,
    warns: bool = False,
) -> CommonSubstructure:
    """`find` with checked rules, for callers that have their own names for the molecules."""
    mols = as_sequence("mols", mols)
    count = len(mols)
    required = count_required(count, threshold)
    method, timeout = _method_for(method, count), _read_timeout(timeout)
    if count > 2 and rules.flags & CLOSEST_POSE:
        raise InputError(
            f"tie_break takes two molecules, not {count}", "map each to one of them with pairwise"
        )
    if count == 2 and not rules.seed and not rules.flags & (ANNOTATED | NO_LONE_RING_ATOMS):
        mols = as_molecule(mols[0], 0, name), as_molecule(mols[1], 1, name)
        if is_from_coordinates(mols[0]) == is_from_coordinates(mols[1]):
            first, second = to_binary(mols[0]), to_binary(mols[1])
            if (found := small_pair.find(first, second, method, rules.flags)) is not None:
                return small_pair_substructure(first, second, rules, *found)
            mols = BinaryMolecule(first), BinaryMolecule(second)
    molecules = MoleculeLibrary(mols, rules, name, count == 2, timeout)
    for message in molecules.mismatches(rules, name, similarity=False) if warns else ():
        warnings.warn(message, stacklevel=3)
    return search(molecules, required, method, timeout, rules.seed, name)


def count_required(count: int, threshold: float) -> int:
    """How many of the molecules must contain the answer."""
    threshold = as_length("threshold", threshold)
    if count < 2:
        raise InputError(f"a common substructure needs at least two molecules, got {count}")
    if threshold > 1:
        raise InputError(f"threshold is a fraction of the molecules, at most 1; got {threshold}")
    return max(2, math.ceil(threshold * count - 1e-9))  # The product may be rounded upwards.


def search(
    molecules: MoleculeLibrary,
    required: int,
    method: str,
    timeout: float | None,
    seed: str | None,
    name: NameOf,
) -> CommonSubstructure:
    """The common substructure of all molecules of a library. `method` is for a pair."""
    molecules.check_seed(required, name)
    count = len(molecules.tables.starts) - 1
    tasks = _BOTH if count == 2 else np.arange(count, dtype=np.int32)[None]
    if count > 2 and molecules.flags & (PAIR_TESTS | RING_FUSION):
        atoms, maps, optimal = find_placed(molecules, required, timeout)
        common = from_maps(maps, atoms, optimal, "cpu", lambda: (molecules, tasks[0]))
    else:
        problem = (
            pair_problem(molecules, method)
            if count == 2
            else McsProblem(molecules, "grow", required)
        )
        common = common_substructure(molecules, tasks[0], solve(problem, tasks, timeout), 0)
    if seed and common.optimal and not common.num_atoms:
        raise SeedError(
            f"seed {_quoted(seed)} occurs in the molecules, but is part of nothing that they "
            "have in common under these rules",
            "loosen the rules, or leave it out",
        )
    return common


def pairwise(
    mols: Iterable[MoleculeLike],
    others: Iterable[MoleculeLike] | None = None,
    pairs: ArrayLike | None = None,
    timeout: float | None = None,
    device: str = "cpu",
    *,
    method: str = "auto",
    progress: bool = False,
    min_similarity: float | None = None,
    top_k: int | None = None,
    **rules: Unpack[RuleOptions],
) -> PairTable:
    """Find the largest common substructure of each of many pairs of molecules.

    This is faster than a loop over `find`, because each molecule is converted once and threads
    share the pairs. The table takes about 50 bytes for each pair, and up to 256 MiB for the maps.

    Args:
        mols: molecules, as for `find`. Without `others` or `pairs`, all pairs `i < j` are searched.
        others: a second list. Each of `mols` is then paired with each of these.
        pairs: `(P, 2)` indices of the only pairs to search, such as those that a fingerprint has
            picked. The second index refers to `others`, if that is given.
        timeout: seconds for each pair. Set one for a large library, so that a few hard pairs do
            not take most of the time. The table's `optimal` shows which pairs ran out.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. A GPU leaves the largest and the hardest pairs to
            the CPU.
        method: as for `find`. The default suits both devices.
        progress: whether to show a progress bar on standard error.
        min_similarity: keep only the pairs with at least this `similarity`, from 0 to 1. That is
            exact and much faster than the whole table, and only the hits take memory.
        top_k: keep, for each of `mols`, only its `top_k` most similar molecules, the best first. Of
            equally similar ones, the lower index wins. Without `others`, each is compared with all
            the rest, so a pair can appear in both orders.
        **rules: as for `find`. A pair with no common substructure that contains the `seed` gets a
            size of 0.

    Returns:
        A table with the sizes and the similarity of each pair. With `min_similarity` or `top_k`, it
        also has each pair that timed out and may be a hit, with `optimal` false.

    Warns:
        UserWarning: as for `find`, and if molecules from coordinates differ from the others in
            whether their hydrogens are atoms.

    Examples:
        >>> from vicinal import mcs
        >>> table = mcs.pairwise(["CCO", "CCCO", "CCN"])
        >>> table.pairs.tolist(), table.num_bonds.tolist()
        ([[0, 1], [0, 2], [1, 2]], [2, 1, 1])
        >>> mcs.pairwise(["CCO", "CCN"], others=["OCCO"]).similarity.round(2).tolist()
        [0.67, 0.25]
        >>> mcs.pairwise(["CCO"], others=["CN", "CCCO", "OCC"], top_k=2).pairs.tolist()
        [[0, 2], [0, 1]]
    """
    mols = as_sequence("mols", mols)
    count = len(mols)

    def name(index: int) -> str:
        return f"mols[{index}]" if index < count else f"others[{index - count}]"

    others = None if others is None else as_sequence("others", others)
    return pairwise_named(
        mols,
        others,
        pairs,
        timeout,
        device,
        method,
        progress,
        read_rules(rules),
        name,
        read_selection(min_similarity, top_k),
        warns=True,
    )


def pairwise_named(
    mols: Any,
    others: Any,
    pairs: Any,
    timeout: float | None,
    device: Any,
    method: str,
    progress: bool,
    rules: MatchRules,
    name: NameOf,
    selection: Selection | None = None,
    rows: range | None = None,
    warns: bool = False,
) -> PairTable:
    """`pairwise` with checked rules, for callers that have their own names for the molecules.

    `rows` limits `top_k` without `others` to these molecules' hits.
    """
    method, timeout = _method_for(method, 2), _read_timeout(timeout)
    shown, solver = as_switch("progress", progress), _solver_on(device)
    by_rows = selection is not None and selection.top_k is not None
    chosen = PairSet(len(mols), None if others is None else len(others), pairs, by_rows, rows)
    if selection is None:
        memory.require(BYTES_PER_PAIR * len(chosen), f"a table of {len(chosen):,} pairs")
    molecules = MoleculeLibrary([*mols, *(others or ())], rules, name, selection is None, timeout)
    for message in molecules.mismatches(rules, name, similarity=True) if warns else ():
        warnings.warn(message, stacklevel=3)
    problem = pair_problem(molecules, method)
    with progress_bar(f"{len(chosen):,} pairs", len(chosen), shown) as bar:
        report = bar if shown else None
        if selection is None:
            tasks = chosen.all()
            answers = solver(problem, tasks, timeout, report)
        else:
            screen = Screen(problem, solver, timeout, selection, report)
            tasks, answers = screen.select(chosen.blocks(PAIRS_PER_BLOCK))
    return PairTable(problem, tasks, answers, None if others is None else len(mols))


def read_device(device: Any) -> int | None:
    """A GPU's ordinal, or `None` for the CPU. A `torch.device` works, as it prints its name."""
    named = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
    if named is None:
        raise InputError(f"device must be one of 'cpu', 'cuda' or 'cuda:N'; got {device!r}")
    return None if named[0] == "cpu" else int(named[1] or 0)


def _solver_on(device: Any) -> Callable[..., Answers]:
    if (ordinal := read_device(device)) is None:
        return solve
    from .cuda.solving import solver_on  # Only a call for a GPU pays for this import.

    return solver_on(ordinal)


def _method_for(method: str, count: int) -> str:
    if as_choice("method", method, _METHODS) == "mapping" and count > 2:
        raise InputError(f"method 'mapping' takes two molecules, not {count}", "use 'grow'")
    return "mapping" if method != "grow" and count == 2 else "grow"


def _read_timeout(timeout: float | None) -> float | None:
    return None if timeout is None or timeout == math.inf else as_length("timeout", timeout)


def read_selection(min_similarity: Any, top_k: Any) -> Selection | None:
    if min_similarity is None and top_k is None:
        return None
    least = 0.0 if min_similarity is None else as_length("min_similarity", min_similarity, True)
    if least > 1:
        raise InputError(f"min_similarity must be from 0 to 1, got {least}")
    return Selection(least, None if top_k is None else as_count("top_k", top_k, 1))
