"""What `find` and `pairwise` return."""

import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.scalars import as_count
from .._runtime import memory
from .._runtime.pickles import PickleFormat
from .._runtime.safety import without_locks
from ..errors import InputError
from .all_maps import list_maps
from .cpu.solving import solve
from .molecules.library import BinaryMolecule, MoleculeLibrary, row_indices
from .rules import MatchRules
from .smarts import write_smarts
from .tasks import MAPS_OFFSET, NUM_ATOMS, NUM_BONDS, OPTIMAL, Answers, McsProblem, similarities

_RESULT_FORMAT, _TABLE_FORMAT = PickleFormat("result", 1), PickleFormat("table", 2)
_FIELDS = ("num_atoms", "num_bonds", "atom_map", "bond_map", "optimal", "device", "smarts")
_PAIRS_AT_ONCE = 2**14

# Gives the tables of a result, and the indices of its molecules in them.
Source = Callable[[], tuple[MoleculeLibrary, np.ndarray]]


@without_locks
@dataclass(frozen=True, eq=False, repr=False, init=False)
class CommonSubstructure:
    """The largest connected fragment that molecules have in common, as `find` returns it.

    Check `optimal` if you passed a `timeout`. When several fragments are equally large, or one fits
    in several ways, the maps show one of them, and `all_maps` lists all.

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
    _source: Source | None

    @functools.cached_property
    def smarts(self) -> str:
        """A SMARTS pattern that matches the fragment in each molecule; empty if it has no atoms."""
        assert self._source is not None
        return write_smarts(*self._source(), self.atom_map, self.bond_map)

    def all_maps(self, limit: int = 1000) -> np.ndarray:
        """Every `atom_map` of this size, of this fragment or of any other.

        Maps that differ only in the order of the hydrogens at an atom count as one. The first map
        is `atom_map`. After `tie_break="rmsd"` they are sorted by RMSD. After a `threshold`, they
        are the maps of the molecules that have this fragment.

        Args:
            limit: the most maps to return. If there are more, it warns.

        Returns:
            `(maps, molecules, num_atoms)` atom indices. Only the first map's columns need follow
            `smarts`.

        Raises:
            InputError: if the search timed out, or this result was unpickled.

        Examples:
            >>> from vicinal import mcs
            >>> mcs.find(["OCC", "CC(C)O"]).all_maps().tolist()
            [[[0, 1, 2], [3, 1, 0]], [[0, 1, 2], [3, 1, 2]]]
        """
        limit = as_count("limit", limit, 1)
        if not self.optimal:
            raise InputError("the search timed out, so the largest size is not known")
        if self._source is None:
            raise InputError(
                "a pickle of a result does not hold its molecules", "call all_maps before pickling"
            )
        maps, is_complete = list_maps(*self._source(), self.atom_map, self.num_bonds, limit)
        if not is_complete:
            warnings.warn(f"there are more maps than the limit of {limit:,}", stacklevel=2)
        return maps

    def __getstate__(self) -> dict[str, Any]:
        return _RESULT_FORMAT.stamp({name: getattr(self, name) for name in _FIELDS})

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, state = _RESULT_FORMAT.read(state)
        vars(self).update({name: state[name] for name in _FIELDS}, _source=None)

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
    return from_maps(maps, row[NUM_ATOMS], bool(row[OPTIMAL]), device, lambda: (molecules, members))


def small_pair_substructure(
    first: bytes, second: bytes, rules: MatchRules, maps: np.ndarray, atoms: int
) -> CommonSubstructure:
    """The result of `small_pair.find`. It keeps no tables, so they are made again if needed."""

    def source() -> tuple[MoleculeLibrary, np.ndarray]:
        pair = BinaryMolecule(first), BinaryMolecule(second)
        return MoleculeLibrary(pair, rules, str, True), np.arange(2)

    return from_maps(maps, atoms, True, "cpu", source)


def from_maps(
    maps: np.ndarray, atoms: int, optimal: bool, device: str, source: Source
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
        _source=source,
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
        """`(P,)` bool: false where a timeout ended the search, so that the sizes may be too small.

        With `min_similarity` or `top_k`, such a pair is in the table if it may be a hit.
        """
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
        return similarities(self._problem.molecules.sizes(), self._tasks, self._answers.table)

    @functools.cached_property
    def atom_ptr(self) -> np.ndarray:
        """`(P + 1,)`: pair `k` has the columns `atom_ptr[k]:atom_ptr[k + 1]` of `atom_map`."""
        return np.r_[0, self.num_atoms.cumsum(dtype=np.int64)]

    @functools.cached_property
    def bond_ptr(self) -> np.ndarray:
        """`(P + 1,)`: the same for `bond_map`."""
        return np.r_[0, self.num_bonds.cumsum(dtype=np.int64)]

    @property
    def atom_map(self) -> np.ndarray:
        """`(2, atom_ptr[-1])` int32: the `atom_map` of each pair, side by side.

        Examples:
            >>> from vicinal import mcs
            >>> table = mcs.pairwise(["CO"], ["CCO", "OC"])
            >>> table.atom_map.tolist(), table.atom_ptr.tolist()
            ([[0, 1, 0, 1], [1, 2, 1, 0]], [0, 2, 4])
        """
        return self._flat_maps[0]

    @property
    def bond_map(self) -> np.ndarray:
        """`(2, bond_ptr[-1])` int32: the `bond_map` of each pair, side by side."""
        return self._flat_maps[1]

    @functools.cached_property
    def _flat_maps(self) -> tuple[np.ndarray, np.ndarray]:
        pointers = self.atom_ptr, self.bond_ptr
        memory.require(8 * int(pointers[0][-1] + pointers[1][-1]), "the maps of the whole table")
        flat = np.empty((2, pointers[0][-1]), np.int32), np.empty((2, pointers[1][-1]), np.int32)
        for tasks, table, maps in self._blocks_of_maps():
            sizes = table[:, NUM_ATOMS], table[:, NUM_BONDS]
            for side, kind in itertools.product(range(2), range(2)):
                firsts = table[:, MAPS_OFFSET] + side * (sizes[0] + sizes[1]) + kind * sizes[0]
                columns = row_indices(pointers[kind][tasks], sizes[kind])
                flat[kind][side, columns] = maps[row_indices(firsts, sizes[kind])]
        return flat

    def _blocks_of_maps(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some tasks at a time, with their rows of answers and the maps that those point into."""
        table, spare_maps = self._answers.table, self._answers.spare_maps
        for first in range(0, len(self), _PAIRS_AT_ONCE):
            tasks = np.arange(first, min(first + _PAIRS_AT_ONCE, len(self)))
            answers = self._answers._replace(table=table[tasks])
            while tasks.size:  # Maps that did not fit are searched for again.
                rows = answers.table
                is_stored = rows[:, MAPS_OFFSET] >= 0
                yield tasks[is_stored], rows[is_stored], answers.maps
                tasks = tasks[~is_stored & (rows[:, OPTIMAL] != 0)]
                answers = solve(self._problem, self._tasks[tasks], None)
        for task, own in spare_maps.items():
            row = table[[task]]
            row[:, MAPS_OFFSET] = 0
            yield np.array([task]), row, own

    def similarity_matrix(self) -> np.ndarray:
        """The similarities as a matrix. `1 - matrix` is a distance for clustering.

        Its shape is `(len(mols), len(others))`. Without `others` it is symmetric, with a diagonal
        of 1. A pair that is not in the table is NaN.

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
