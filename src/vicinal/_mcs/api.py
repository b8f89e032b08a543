"""`find` and `pairwise`: check the arguments, make the tasks, and choose the device."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.host import as_integers
from .._arrays.scalars import as_length, as_switch
from .._runtime import memory
from .._runtime.progress import progress_bar
from ..errors import InputError, _quoted
from .cpu import small_pair
from .cpu.solving import solve
from .molecules.library import (
    BinaryMolecule,
    MoleculeLibrary,
    NameOf,
    as_molecule,
    as_sequence,
    is_from_coordinates,
    to_binary,
)
from .results import CommonSubstructure, PairTable, common_substructure, small_pair_substructure
from .rules import MatchRules, RuleOptions, as_choice, read_rules
from .tasks import Answers, McsProblem

MoleculeLike = Any  # an RDKit `Mol`, a SMILES, a `Graph` or an `ase.Atoms`

_METHODS = ("auto", "mapping", "grow")
_BYTES_PER_PAIR = 48  # for a table and its columns, and while it is being made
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
              match only their own kind), or `"isotopes"` (mass numbers as classes of your own).
            - `bonds`: `"order"` (the default; aromatic matches single), `"exact"` or `"any"`.
            - `maximize`: `"bonds"` (the default) or `"atoms"`. The other count breaks ties.
            - `match_valence`, `match_charge`, `match_isotope`: these must be equal too.
            - `match_chirality`: a stereocentre matches only one that turns the same way.
            - `ring_matches_ring`: ring atoms and bonds match only ring atoms and bonds.
            - `complete_rings`: ring bonds match only ring bonds, and only in closed cycles.
            - `seed`: a connected SMARTS pattern that the substructure must contain.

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
    count, threshold = len(mols), as_length("threshold", threshold)
    if count < 2:
        raise InputError(f"a common substructure needs at least two molecules, got {count}")
    if threshold > 1:
        raise InputError(f"threshold is a fraction of the molecules, at most 1; got {threshold}")
    required = max(2, math.ceil(threshold * count - 1e-9))  # The product may be rounded upwards.
    method, timeout = _method_for(method, count), _read_timeout(timeout)
    if count == 2 and not rules.seed:
        mols = as_molecule(mols[0], 0, name), as_molecule(mols[1], 1, name)
        if is_from_coordinates(mols[0]) == is_from_coordinates(mols[1]):
            first, second = to_binary(mols[0]), to_binary(mols[1])
            if (found := small_pair.find(first, second, method, rules.flags)) is not None:
                return small_pair_substructure(first, second, rules, *found)
            mols = BinaryMolecule(first), BinaryMolecule(second)
    molecules = MoleculeLibrary(mols, rules, name, count == 2, timeout)
    for message in molecules.mismatches(rules, name, similarity=False) if warns else ():
        warnings.warn(message, stacklevel=3)
    molecules.check_seed(required, name)
    tasks = _BOTH if count == 2 else np.arange(count, dtype=np.int32)[None]
    answers = solve(McsProblem(molecules, method, required), tasks, timeout)
    common = common_substructure(molecules, tasks[0], answers, 0)
    if rules.seed and common.optimal and not common.num_atoms:
        raise InputError(
            f"seed {_quoted(rules.seed)} occurs in the molecules, but is part of nothing that they "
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
        **rules: as for `find`. A pair with no common substructure that contains the `seed` gets a
            size of 0.

    Returns:
        A table with the sizes and the similarity of each pair.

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
    """
    mols = as_sequence("mols", mols)
    count = len(mols)

    def name(index: int) -> str:
        return f"mols[{index}]" if index < count else f"others[{index - count}]"

    others = None if others is None else as_sequence("others", others)
    return pairwise_named(
        mols, others, pairs, timeout, device, method, progress, read_rules(rules), name, True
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
    warns: bool = False,
) -> PairTable:
    """`pairwise` with checked rules, for callers that have their own names for the molecules."""
    method, timeout = _method_for(method, 2), _read_timeout(timeout)
    shown, solver = as_switch("progress", progress), _solver_on(device)
    tasks = _tasks(len(mols), None if others is None else len(others), pairs)
    molecules = MoleculeLibrary([*mols, *(others or ())], rules, name, True, timeout)
    for message in molecules.mismatches(rules, name, similarity=True) if warns else ():
        warnings.warn(message, stacklevel=3)
    problem = McsProblem(molecules, method, 2)
    with progress_bar(f"{len(tasks):,} pairs", len(tasks), shown) as report:
        answers = solver(problem, tasks, timeout, report if shown else None)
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


def _tasks(count: int, other_count: int | None, pairs: Any) -> np.ndarray:
    """The pairs as indices into one list of molecules, in which `others` follow `mols`."""
    if pairs is not None:
        offset, limits = 0, [count, count]
        if other_count is not None:
            offset, limits = count, [count, other_count]
        return (_read_pairs(pairs, limits) + np.array([0, offset])).astype(np.int32, order="C")
    total = count * (count - 1) // 2 if other_count is None else count * other_count
    memory.require(_BYTES_PER_PAIR * total, f"a table of {total:,} pairs")
    tasks, first = np.empty((total, 2), np.int32), 0
    for index in range(count):
        begin, end = (index + 1, count) if other_count is None else (count, count + other_count)
        rows, first = tasks[first : first + end - begin], first + end - begin
        rows[:, 0], rows[:, 1] = index, np.arange(begin, end)
    return tasks


def _read_pairs(pairs: Any, limits: list[int]) -> np.ndarray:
    array = as_integers("pairs", list(pairs) if isinstance(pairs, Iterator) else pairs)
    if array.shape == (0,):
        array = array.reshape(0, 2)
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"pairs must have shape (P, 2), got {array.shape}")
    for row in np.flatnonzero(((array < 0) | (array >= limits)).any(axis=1))[:1]:
        raise InputError(
            f"pairs[{row}] is {array[row].tolist()}, but its indices must be at least 0, and "
            f"below {limits[0]} and {limits[1]}"
        )
    return array
