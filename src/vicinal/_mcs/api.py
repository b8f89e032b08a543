"""`find` and `pairwise`."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.host import as_integers
from .._arrays.scalars import as_length, as_switch
from .._runtime import memory
from .._runtime.progress import progress_bar
from ..errors import InputError
from . import small
from .molecules import Molecules, Namer, Packed, as_sequence, packed, resolved
from .results import CommonSubstructure, PairTable, common_substructure
from .rules import RuleOptions, Rules, as_choice, read_rules
from .solving import Answers, Problem, solve

_METHODS = ("auto", "mapping", "grow")
_BYTES_PER_PAIR = 48  # while the table is made, and with its columns
_BOTH = np.array([[0, 1]], np.int32)


def find(
    mols: Iterable[Any],
    threshold: float = 1.0,
    timeout: float | None = None,
    method: str = "auto",
    **rules: Unpack[RuleOptions],
) -> CommonSubstructure:
    """The largest connected substructure that molecules share, by its bonds and then its atoms.

    Args:
        mols: two or more of RDKit's `Mol`, SMILES, `Graph` or `ase.Atoms`.
        threshold: the fraction of them that must contain it, which is never fewer than two.
        timeout: seconds of search, after which the best so far comes with `optimal=False`.
        method: `"mapping"`, for two molecules; `"grow"`, for any number; or `"auto"`.
        rules: what counts as common: `atoms`, `bonds`, `maximize`, `match_valence`, `match_charge`,
            `match_isotope`, `match_chirality`, `ring_matches_ring`, `complete_rings` and `seed`.
    """
    return find_named(mols, threshold, timeout, method, read_rules(rules), "mols[{}]".format)


def find_named(
    mols: Any, threshold: float, timeout: float | None, method: str, rules: Rules, name: Namer
) -> CommonSubstructure:
    mols = as_sequence("mols", mols)
    count, threshold = len(mols), as_length("threshold", threshold)
    if count < 2:
        raise InputError(f"a common substructure needs at least two molecules, got {count}")
    if threshold > 1:
        raise InputError(f"threshold is a fraction of the molecules, at most 1; got {threshold}")
    required = max(2, math.ceil(threshold * count - 1e-9))  # 0.7 * 10 is a little over 7
    method, timeout = _method_for(method, count), _read_timeout(timeout)
    if count == 2 and not rules.seed:
        first, second = packed(resolved(mols[0], 0, name)), packed(resolved(mols[1], 1, name))
        if (common := small.find(first, second, method, rules)) is not None:
            return common
        mols = Packed(first), Packed(second)
    molecules = Molecules(mols, rules, name, count == 2)
    molecules.check_seed(required, name)
    tasks = _BOTH if count == 2 else np.arange(count, dtype=np.int32)[None]
    answers = solve(Problem(molecules, method, required), tasks, timeout)
    common = common_substructure(molecules, tasks[0], answers, 0)
    if rules.seed and common.optimal and not common.num_atoms:
        raise InputError(
            f"seed {rules.seed!r} occurs in the molecules, but is part of nothing that they "
            "have in common under these rules; loosen the rules, or leave it out"
        )
    return common


def pairwise(
    mols: Iterable[Any],
    others: Iterable[Any] | None = None,
    pairs: ArrayLike | None = None,
    timeout: float | None = None,
    device: str = "cpu",
    *,
    method: str = "auto",
    progress: bool = False,
    **rules: Unpack[RuleOptions],
) -> PairTable:
    """What `find` gives for each of many pairs, which threads share among them.

    Args:
        mols: the molecules. Alone, they make all pairs `i < j`.
        others: a second set, to pair each of `mols` with each of these.
        pairs: `(P, 2)` indices of the only pairs to search; the second into `others`, if given.
        timeout: seconds for each pair.
        device: `"cpu"`; or `"cuda"` or `"cuda:N"`, which leaves the hardest pairs to the CPU.
        progress: whether to show a progress bar, on standard error.
    """
    mols = as_sequence("mols", mols)
    count = len(mols)

    def name(index: int) -> str:
        return f"mols[{index}]" if index < count else f"others[{index - count}]"

    others = None if others is None else as_sequence("others", others)
    return pairwise_named(
        mols, others, pairs, timeout, device, method, progress, read_rules(rules), name
    )


def pairwise_named(
    mols: Any,
    others: Any,
    pairs: Any,
    timeout: float | None,
    device: Any,
    method: str,
    progress: bool,
    rules: Rules,
    name: Namer,
) -> PairTable:
    method, timeout = _method_for(method, 2), _read_timeout(timeout)
    shown, solver = as_switch("progress", progress), _solver_on(device)
    tasks = _tasks(len(mols), None if others is None else len(others), pairs)
    problem = Problem(Molecules([*mols, *(others or ())], rules, name, True), method, 2)
    with progress_bar(f"{len(tasks):,} pairs", len(tasks), shown) as report:
        answers = solver(problem, tasks, timeout, report if shown else None)
    return PairTable(problem, tasks, answers, None if others is None else len(mols))


def read_device(device: Any) -> int | None:
    """A GPU's ordinal, from its name, which is also what a `torch.device` prints."""
    named = re.fullmatch(r"cpu|cuda(?::(\d{1,4}))?", str(device))
    if named is None:
        raise InputError(f"device must be one of 'cpu', 'cuda' or 'cuda:N'; got {device!r}")
    return None if named[0] == "cpu" else int(named[1] or 0)


def _solver_on(device: Any) -> Callable[..., Answers]:
    if (ordinal := read_device(device)) is None:
        return solve
    from .cuda.solving import solver_on

    return solver_on(ordinal)


def _method_for(method: str, count: int) -> str:
    if as_choice("method", method, _METHODS) == "mapping" and count > 2:
        raise InputError(f"method 'mapping' takes two molecules, not {count}; use 'grow'")
    return "mapping" if method != "grow" and count == 2 else "grow"


def _read_timeout(timeout: float | None) -> float | None:
    return None if timeout is None or timeout == math.inf else as_length("timeout", timeout)


def _tasks(count: int, other_count: int | None, pairs: Any) -> np.ndarray:
    """Pairs of indices into the molecules, among which `others` follow `mols`."""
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
