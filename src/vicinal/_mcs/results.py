"""What `find` and `pairwise` return."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime import memory
from .._runtime.safety import without_locks
from ..errors import InputError
from .molecules import Molecules
from .pickles import VERSION, check_version
from .smarts import write_smarts
from .solving import Answers, Problem, solve
from .tasks import NUM_ATOMS, NUM_BONDS, OPTIMAL

_FIELDS = ("num_atoms", "num_bonds", "atom_map", "bond_map", "optimal", "device", "smarts")


@without_locks
@dataclass(frozen=True, eq=False, repr=False, init=False)
class CommonSubstructure:
    """The largest connected piece that molecules have in common.

    Attributes:
        num_atoms, num_bonds: its size; both are 0 if no atom is shared.
        atom_map: `(molecules, num_atoms)`: each of its atoms as an index into each molecule, in
            the order of `smarts`. A molecule that a `threshold` left out has a row of -1.
        bond_map: `(molecules, num_bonds)`, likewise.
        optimal: false if a timeout ended the search, so that a larger piece may exist.
        device: the one that solved it, `"cpu"` or `"cuda"`.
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
        """A pattern that matches it in each molecule that has it; empty if it has no atoms."""
        return self._write_smarts(self.atom_map, self.bond_map)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS} | {"format_version": VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state, "result")
        vars(self).update({name: state[name] for name in _FIELDS})

    def __repr__(self) -> str:
        return (
            f"CommonSubstructure(num_atoms={self.num_atoms}, num_bonds={self.num_bonds}, "
            f"optimal={self.optimal})"
        )


def common_substructure(
    molecules: Molecules, members: np.ndarray, answers: Answers, task: int, device: str = "cpu"
) -> CommonSubstructure:
    row, maps = answers.table[task].tolist(), answers.maps_of(task, len(members))
    assert maps is not None
    write = functools.partial(write_smarts, molecules.library, molecules.flags, members)
    return from_maps(maps, row[NUM_ATOMS], bool(row[OPTIMAL]), device, write)


def from_maps(
    maps: np.ndarray, atoms: int, optimal: bool, device: str, write: Any
) -> CommonSubstructure:
    """`maps` has a row for each molecule: its atoms, then its bonds."""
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
    """A row for each pair of molecules. `table[k]` is that pair's `CommonSubstructure`."""

    def __init__(
        self, problem: Problem, tasks: np.ndarray, answers: Answers, first_other: int | None
    ) -> None:
        """`first_other` is the place of `others` among the molecules."""
        self._problem, self._tasks, self._answers = problem, tasks, answers
        self._first_other = first_other
        answers.table.flags.writeable = False

    @functools.cached_property
    def pairs(self) -> np.ndarray:
        """`(P, 2)`: an index into `mols`, and one into `others` or, without them, into `mols`."""
        return self._tasks - np.array([0, self._first_other or 0], np.int32)

    @property
    def num_atoms(self) -> np.ndarray:
        """`(P,)`: the atoms that each pair has in common."""
        return self._answers.table[:, NUM_ATOMS]

    @property
    def num_bonds(self) -> np.ndarray:
        """`(P,)`: and the bonds."""
        return self._answers.table[:, NUM_BONDS]

    @functools.cached_property
    def optimal(self) -> np.ndarray:
        """`(P,)` bool: false where a timeout ended the search."""
        return self._answers.table[:, OPTIMAL].astype(bool)

    @functools.cached_property
    def device(self) -> np.ndarray:
        """`(P,)` of `"cpu"` or `"cuda"`: the one that solved each pair."""
        on_gpu = self._answers.on_gpu
        return (
            np.broadcast_to("cpu", len(self)) if on_gpu is None else np.where(on_gpu, "cuda", "cpu")
        )

    @functools.cached_property
    def similarity(self) -> np.ndarray:
        """`(P,)`: common bonds over those of either molecule; by atoms if neither has a bond."""
        (first, second), (atoms, bonds) = self._tasks.T, self._problem.molecules.sizes().T
        totals = bonds[first] + bonds[second]
        common = np.where(totals > 0, self.num_bonds, self.num_atoms)
        totals = np.where(totals > 0, totals, atoms[first] + atoms[second])
        return np.asarray(common / np.maximum(totals - common, 1))

    def similarity_matrix(self) -> np.ndarray:
        """`(mols, others)`, or else symmetric with a diagonal of 1. A pair not asked for is NaN."""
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
        """What `find` gives for this pair."""
        try:
            task = range(len(self))[operator.index(index)]
        except IndexError:
            raise IndexError(f"there is no pair {index} in a table of {len(self)}") from None
        except TypeError:
            raise InputError(f"a table takes the number of a pair, not {index!r}") from None
        members, answers = self._tasks[task], self._answers
        device = "cuda" if answers.on_gpu is not None and answers.on_gpu[task] else "cpu"
        if answers.maps_of(task, 2) is None:  # it found no room, and the size is always the same
            answers, task = solve(self._problem, members[None], None), 0
        return common_substructure(self._problem.molecules, members, answers, task, device)

    def __getstate__(self) -> dict[str, Any]:
        return self._problem.molecules.saved() | {
            "method": self._problem.method,
            "tasks": self._tasks,
            "answers": self._answers.table,
            "maps": self._answers.maps,
            "spare_maps": self._answers.spare_maps,
            "on_gpu": self._answers.on_gpu,
            "first_other": self._first_other,
            "format_version": VERSION,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state, "table")
        problem = Problem(Molecules.restored(state), state["method"], 2)
        answers = Answers(state["answers"], state["maps"], state["spare_maps"], state["on_gpu"])
        PairTable.__init__(self, problem, state["tasks"], answers, state["first_other"])

    def __repr__(self) -> str:
        return f"PairTable({len(self)} pairs, {np.count_nonzero(self.optimal)} optimal)"
