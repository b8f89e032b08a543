"""The matches of the seed in each molecule, which RDKit finds before the search begins."""

import contextlib
import itertools
import re
from typing import Any

import numpy as np

from ...errors import InputError, _quoted
from ..rules import MATCH_CHIRALITY, MatchRules
from .rdkit_molecules import SAFE_LENGTH, SAFE_RINGS, chem, count_rings, own_copy, quietly
from .rdkit_process import DEFAULT_SECONDS, run_apart
from .tables import MAX_SIZE

_MAX_MATCHES = 100_000
_SAFE_STEPS = 20_000  # atoms that a match may try before it moves to the helper process
_MIN_SECONDS = 1.0  # A tiny timeout gives a partial answer, and should not refuse the seed.
# The first branch consumes the element symbols that hold the letter of a ring term.
_RING_TERM = re.compile(r"[ABCEFIKLPSZ]r|Bk|R[abefghnu]|([Rrxk@])")
_FIX = "use a shorter seed with no ring terms, or a longer timeout"


class _TooManyStepsError(Exception):
    """Ends a match from inside RDKit."""


class SeedMatches:
    """Collects the matches in one molecule after another, with `timeout` for each."""

    def __init__(self, rules: MatchRules, timeout: float | None) -> None:
        assert rules.seed is not None
        self._seed, self._chiral = rules.seed, bool(rules.flags & MATCH_CHIRALITY)
        self._seconds = DEFAULT_SECONDS if timeout is None else max(timeout, _MIN_SECONDS)
        self._needs_rings = any(_RING_TERM.findall(self._seed))
        if len(self._seed) <= SAFE_LENGTH:
            self.size, self._bonds = _skeleton(self._seed)
        else:
            self.size, self._bonds = run_apart(
                _skeleton, (self._seed,), self._seconds, "read the seed", _FIX
            )
        self._matches = [np.empty((0, self.size), np.int32)]

    def add(self, molecule: Any, name: str) -> None:
        found = self._find(own_copy(molecule), name)
        if len(found) > _MAX_MATCHES:
            raise InputError(
                f"seed matches {name} in over {_MAX_MATCHES} ways", "make it more specific"
            )
        self._matches.append(found)

    def _find(self, molecule: Any, name: str) -> np.ndarray:
        if max(molecule.GetNumAtoms(), molecule.GetNumBonds()) > MAX_SIZE:
            return self._matches[0]  # The library is about to refuse this molecule.
        arguments = molecule, self._seed, self._chiral, self._needs_rings
        if self._is_safe(molecule):
            with contextlib.suppress(_TooManyStepsError):
                return _match(*arguments, _SAFE_STEPS)
        return run_apart(_match, arguments, self._seconds, f"match the seed in {name}", _FIX)

    def _is_safe(self, molecule: Any) -> bool:
        # Older releases of RDKit cannot count the steps of a match.
        can_stop = hasattr(chem().SubstructMatchParameters, "setExtraAtomCheckFunc")
        if not can_stop or len(self._seed) > SAFE_LENGTH:
            return False
        return not self._needs_rings or count_rings(molecule) <= SAFE_RINGS

    def arrays(self) -> tuple[np.ndarray, ...]:
        """The `bonds`, `starts` and `matches` of a `Seed`."""
        starts = np.cumsum([len(each) for each in self._matches], dtype=np.int64)
        return np.array(self._bonds, np.int32), starts, np.concatenate(self._matches)


def _skeleton(seed: str) -> tuple[int, list[tuple[int, int]]]:
    """Check the pattern, and return the number of its atoms, and its bonds."""
    pattern = _parse(seed)
    if pattern is None or pattern.HasProp("_Name") or not seed.isascii():
        raise InputError(f"seed {_quoted(seed)} is not a valid SMARTS")
    if len(chem().GetMolFrags(pattern)) != 1:
        raise InputError(f"seed {_quoted(seed)} must be one connected piece")
    bonds = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in pattern.GetBonds()]
    return pattern.GetNumAtoms(), bonds


def _parse(seed: str) -> Any:
    """Each match gets a new pattern, because a recursive one keeps state and a lock."""
    with quietly():
        return chem().MolFromSmarts(seed)


def _match(
    molecule: Any, seed: str, chiral: bool, needs_rings: bool, max_steps: int | None = None
) -> np.ndarray:
    pattern, options, steps = _parse(seed), chem().SubstructMatchParameters(), itertools.count()
    options.uniquify, options.useChirality, options.maxMatches = False, chiral, _MAX_MATCHES + 1
    options.maxRecursiveMatches = 2**31 - 1  # At this limit RDKit would drop matches in silence.
    if max_steps is not None:

        def count_step(_pattern_atom: Any, _atom: Any) -> bool:
            if next(steps) > max_steps:
                raise _TooManyStepsError
            return True

        options.setExtraAtomCheckFunc(count_step)
    if needs_rings:
        chem().GetSymmSSSR(molecule)
    found = molecule.GetSubstructMatches(pattern, options)
    return np.array(found, np.int32).reshape(-1, pattern.GetNumAtoms())
