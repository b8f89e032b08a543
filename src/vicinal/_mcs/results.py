"""What `find` and `pairwise` return."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime import memory
from .._runtime.pickles import PickleFormat
from .._runtime.safety import without_locks
from ..errors import InputError
from .cpu.solving import solve
from .molecules.library import BinaryMolecule, MoleculeLibrary
from .rules import MatchRules
from .smarts import write_smarts
from .tasks import NUM_ATOMS, NUM_BONDS, OPTIMAL, Answers, McsProblem

_RESULT_FORMAT, _TABLE_FORMAT = PickleFormat("result", 1), PickleFormat("table", 1)
_FIELDS = ("num_atoms", "num_bonds", "atom_map", "bond_map", "optimal", "device", "smarts")


@without_locks
@dataclass(frozen=True, eq=False, repr=False, init=False)
class CommonSubstructure:
    """The largest connected fragment that molecules have in common, as `find` returns it.

    Check `optimal` if you passed a `timeout`. When several fragments are equally large, or one fits
    in several ways, the maps show one of them.

    Attributes:
        num_atoms: the number of its atoms; 0 if the molecules share no atom.
        num_bonds: the number of its bonds.
        atom_map: `(molecules, num_atoms)` atom indices. Column `k` holds the same atom of the
            fragment in each molecule, and is atom `k` of `smarts`. A molecule that lacks the
            fragment, as a `threshold` allows, has a row of -1.
        bond_map: `(molecules, num_bonds)` bond indices, arranged in the same way.
        optimal: false if a timeout ended the search, so that a larger fragment may exist.
        device: where it was solved, `"cpu"` or `"cuda"`.

    Examples:
        >>> from vicinal import mcs
        >>> common = mcs.find(["CCO", "NCCO"])
        >>> common
        CommonSubstructure(num_atoms=3, num_bonds=2, optimal=True)
        >>> dict(zip(*common.atom_map.tolist()))  # from the first molecule to the second
        {0: 1, 1: 2, 2: 3}
    """

    num_atoms: int
    num_bonds: int
    atom_map: np.ndarray
    bond_map: np.ndarray
    optimal: bool
    device: str
    _write_smarts: Callable[[np.ndarray, np.ndarray], str]

    @functools.cached_property
    def smarts(self) -> str:
        """A SMARTS pattern that matches the fragment in each molecule; empty if it has no atoms."""
        return self._write_smarts(self.atom_map, self.bond_map)

    def __getstate__(self) -> dict[str, Any]:
        return _RESULT_FORMAT.stamp({name: getattr(self, name) for name in _FIELDS})

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, state = _RESULT_FORMAT.read(state)
        vars(self).update({name: state[name] for name in _FIELDS})

    def __repr__(self) -> str:
        return (
            f"CommonSubstructure(num_atoms={self.num_atoms}, num_bonds={self.num_bonds}, "
            f"optimal={self.optimal})"
        )


def common_substructure(
    molecules: MoleculeLibrary,
    members: np.ndarray,
    answers: Answers,
    task: int,
    device: str = "cpu",
) -> CommonSubstructure:
    row, maps = answers.table[task].tolist(), answers.maps_of(task, len(members))
    assert maps is not None
    write = functools.partial(write_smarts, molecules.tables, molecules.flags, members)
    return _from_maps(maps, row[NUM_ATOMS], bool(row[OPTIMAL]), device, write)


def small_pair_substructure(
    first: bytes, second: bytes, rules: MatchRules, maps: np.ndarray, atoms: int
) -> CommonSubstructure:
    """The result of `small_pair.find`. It keeps no tables, so `smarts` makes them again."""
    write = functools.partial(_write_pair_smarts, first, second, rules)
    return _from_maps(maps, atoms, True, "cpu", write)


def _write_pair_smarts(first: bytes, second: bytes, rules: MatchRules, *maps: np.ndarray) -> str:
    molecules = MoleculeLibrary([BinaryMolecule(first), BinaryMolecule(second)], rules, str, False)
    return write_smarts(molecules.tables, rules.flags, np.arange(2), *maps)


def _from_maps(
    maps: np.ndarray, atoms: int, optimal: bool, device: str, write: Any
) -> CommonSubstructure:
    """`maps` has a row for each molecule, of its atoms and then its bonds."""
    maps.setflags(write=False)
    result = object.__new__(CommonSubstructure)
    vars(result).update(
        num_atoms=atoms,
        num_bonds=maps.shape[1] - atoms,
        atom_map=maps[:, :atoms],
        bond_map=maps[:, atoms:],
        optimal=optimal,
        device=device,
        _write_smarts=write,
    )
    return result


@without_locks
class PairTable:
    """The common substructures of many pairs of molecules, as `pairwise` returns them.

    Each attribute is an array with an entry for each of the `P` pairs. Use those to rank or filter
    the pairs. `table[k]` gives the `CommonSubstructure` of one pair, with its maps and its SMARTS,
    and is much slower than reading an array. Do not call the class yourself.

    Examples:
        >>> from vicinal import mcs
        >>> table = mcs.pairwise(["CCO", "CCCO", "CCN"])
        >>> closest = int(table.similarity.argmax())
        >>> table.pairs[closest].tolist(), table[closest].smarts
        ([0, 1], '[#6]-[#6]-[#8]')
    """

    def __init__(
        self, problem: "McsProblem", tasks: np.ndarray, answers: "Answers", first_other: int | None
    ) -> None:
        # `first_other` is the index of `others[0]` among the molecules.
        self._problem, self._tasks, self._answers = problem, tasks, answers
        self._first_other = first_other
        answers.table.flags.writeable = False

    @functools.cached_property
    def pairs(self) -> np.ndarray:
        """`(P, 2)` indices: into `mols`, and into `others` if it was given or else `mols` again."""
        return self._tasks - np.array([0, self._first_other or 0], np.int32)

    @property
    def num_atoms(self) -> np.ndarray:
        """`(P,)`: the number of atoms that each pair has in common."""
        return self._answers.table[:, NUM_ATOMS]

    @property
    def num_bonds(self) -> np.ndarray:
        """`(P,)`: the number of bonds that each pair has in common."""
        return self._answers.table[:, NUM_BONDS]

    @functools.cached_property
    def optimal(self) -> np.ndarray:
        """`(P,)` bool: false where a timeout ended the search."""
        return self._answers.table[:, OPTIMAL].astype(bool)

    @functools.cached_property
    def device(self) -> np.ndarray:
        """`(P,)` of `"cpu"` or `"cuda"`: where each pair was solved."""
        on_gpu = self._answers.on_gpu
        return (
            np.broadcast_to("cpu", len(self)) if on_gpu is None else np.where(on_gpu, "cuda", "cpu")
        )

    @functools.cached_property
    def similarity(self) -> np.ndarray:
        """`(P,)` Tanimoto similarity, from 0 to 1: `common / (first + second - common)`.

        It counts bonds. If neither molecule has a bond, it counts atoms.
        """
        (first, second), (atoms, bonds) = self._tasks.T, self._problem.molecules.sizes().T
        totals = bonds[first] + bonds[second]
        common = np.where(totals > 0, self.num_bonds, self.num_atoms)
        totals = np.where(totals > 0, totals, atoms[first] + atoms[second])
        return np.asarray(common / np.maximum(totals - common, 1))

    def similarity_matrix(self) -> np.ndarray:
        """The similarities as a matrix. `1 - matrix` is a distance for clustering.

        Its shape is `(len(mols), len(others))`. Without `others` it is symmetric, with a diagonal
        of 1. A pair that was not searched is NaN.

        Examples:
            >>> from vicinal import mcs
            >>> mcs.pairwise(["CCO", "CCCO"], ["CO", "CCO"]).similarity_matrix().round(2).tolist()
            [[0.5, 1.0], [0.33, 0.67]]
        """
        count, split = len(self._problem.molecules.sizes()), self._first_other
        shape = (count, count) if split is None else (split, count - split)
        memory.require(8 * shape[0] * shape[1], "the similarity matrix")
        matrix, (first, second) = np.full(shape, np.nan), self.pairs.T
        if split is None:
            np.fill_diagonal(matrix, 1.0)
            matrix[second, first] = self.similarity
        matrix[first, second] = self.similarity
        return matrix

    def __len__(self) -> int:
        return len(self._tasks)

    def __getitem__(self, index: int) -> CommonSubstructure:
        """The `CommonSubstructure` of one pair, as `find` would give it."""
        try:
            task = range(len(self))[operator.index(index)]
        except IndexError:
            raise IndexError(f"there is no pair {index} in a table of {len(self)}") from None
        except TypeError:
            raise InputError(f"a table takes the number of a pair, not {index!r}") from None
        members, answers = self._tasks[task], self._answers
        device = "cuda" if answers.on_gpu is not None and answers.on_gpu[task] else "cpu"
        # Maps that did not fit are searched for again, which always gives the same size.
        if answers.maps_of(task, 2) is None:
            answers, task = solve(self._problem, members[None], None), 0
        return common_substructure(self._problem.molecules, members, answers, task, device)

    def __getstate__(self) -> dict[str, Any]:
        state = self._problem.molecules.saved() | {
            "method": self._problem.method,
            "tasks": self._tasks,
            "answers": self._answers.table,
            "maps": self._answers.maps,
            "spare_maps": self._answers.spare_maps,
            "on_gpu": self._answers.on_gpu,
            "first_other": self._first_other,
        }
        return _TABLE_FORMAT.stamp(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, state = _TABLE_FORMAT.read(state)
        problem = McsProblem(MoleculeLibrary.restored(state), state["method"], 2)
        answers = Answers(state["answers"], state["maps"], state["spare_maps"], state["on_gpu"])
        PairTable.__init__(self, problem, state["tasks"], answers, state["first_other"])

    def __repr__(self) -> str:
        return f"PairTable({len(self)} pairs, {np.count_nonzero(self.optimal)} optimal)"
