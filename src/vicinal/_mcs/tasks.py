"""What all devices share: the problem, the queue of tasks, their memory and their answers.

A task is a row of molecule indices. Threads claim tasks from a counter, and write a row of the
answer table for each. The maps vary in size, so they are appended to one array while they fit.
"""

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._runtime.numba.bitsets import size_of
from .._runtime.numba.compiler import fetch_add, float_of, helper
from .._runtime.numba.native import window
from .core.constraints import Constraints
from .core.layout import BEST_ATOMS, BEST_BONDS, ROW_MARGIN, WALK, WIDTHS
from .core.search import McsSearch, write_maps
from .grow import layout as grow_layout
from .grow import search as grow
from .mapping import layout as mapping_layout
from .mapping import search as mapping
from .molecules.library import MoleculeLibrary, row_indices
from .rules import CONSTRAINTS

# `mapping` is compiled twice: without the code for `CONSTRAINTS`, and as `constrained` with it.
METHODS = {
    "mapping": (mapping.begin, mapping.advance),
    "constrained": (mapping.begin, mapping.advance),
    "grow": (grow.begin, grow.advance),
}
LAYOUTS = mapping_layout.LAYOUT, grow_layout.LAYOUT, WALK
# The array that all threads share holds seven settings, and then the atomic counters. Only a GPU
# uses `LOGGED` and `SAVED`.
FLAGS, MEMBERS, REQUIRED, SEED_SIZE, DISTANCE_BITS, ATOM_KINDS, BOND_KINDS = range(7)
CLAIMED, SOLVED, MAPS_USED, LOGGED, SAVED, SHARED_SIZE = range(7, 13)
# The columns of an answer. `MAPS_OFFSET` is -1 if its maps did not fit.
NUM_ATOMS, NUM_BONDS, OPTIMAL, MAPS_OFFSET, ANSWER_COLUMNS = range(5)
IDLE, FINISHED = -1, -2  # in place of a task: none in progress, and none left
BYTES_PER_PAIR = 48  # for a table and its columns, and while it is being made
# A table stores this many map entries, which is 256 MiB. Other maps are found again on demand.
MAX_MAP_ENTRIES = 2**27
_STATE_MULTIPLE = 16  # A GPU's warps lie side by side, and each gets whole cache lines.


class McsProblem(NamedTuple):
    """All that the tasks of one call have in common."""

    molecules: MoleculeLibrary
    method: str
    required: int  # how many of a task's molecules must contain its answer


class Answers(NamedTuple):
    table: np.ndarray  # a row for each task
    maps: np.ndarray  # the maps that fitted, one after another
    spare_maps: dict[int, np.ndarray]  # the maps of tasks that timed out, which cannot be redone
    on_gpu: np.ndarray | None = None  # a flag for each task, if a GPU took part

    def maps_of(self, task: int, members: int) -> np.ndarray | None:
        """A row for each member, of its atoms and then its bonds. `None` if they did not fit."""
        row = self.table[task].tolist()
        size, first = row[NUM_ATOMS] + row[NUM_BONDS], row[MAPS_OFFSET]
        maps = self.spare_maps.get(task) if first < 0 else self.maps[first : first + members * size]
        return None if maps is None else maps.astype(np.int64).reshape(members, size)

    def take(self, tasks: np.ndarray) -> "Answers":
        """The answers of some pairs, with only their own maps."""
        table = self.table[tasks]
        offsets = table[:, MAPS_OFFSET]
        sizes = 2 * (table[:, NUM_ATOMS] + table[:, NUM_BONDS]) * (offsets >= 0)
        maps = self.maps[row_indices(offsets, sizes)]
        offsets[:] = np.where(offsets >= 0, sizes.cumsum() - sizes, -1)
        timed_out = np.flatnonzero(table[:, OPTIMAL] == 0).tolist()
        spare_maps = {k: self.spare_maps[tasks[k]] for k in timed_out}
        return Answers(table, maps, spare_maps, None if self.on_gpu is None else self.on_gpu[tasks])


def joined_answers(parts: Sequence[Answers]) -> Answers:
    """One after another. The maps of a part are dropped if they exceed `MAX_MAP_ENTRIES`."""
    table, maps = np.concatenate([part.table for part in parts]), [np.empty(0, np.int16)]
    spare_maps, first, used = dict[int, np.ndarray](), 0, 0
    for part in parts:
        offsets = table[first : first + len(part.table), MAPS_OFFSET]
        if used + part.maps.size <= MAX_MAP_ENTRIES:
            offsets[offsets >= 0] += used
            maps.append(part.maps)
            used += part.maps.size
        else:
            offsets[:] = -1
        spare_maps |= {first + task: own for task, own in part.spare_maps.items()}
        first += len(part.table)
    on_gpu = [part.on_gpu for part in parts if part.on_gpu is not None]
    return Answers(
        table, np.concatenate(maps), spare_maps, np.concatenate(on_gpu) if on_gpu else None
    )


def similarities(sizes: np.ndarray, tasks: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The Tanimoto similarity of pairs: in bonds, or in atoms if neither molecule has a bond."""
    (first, second), (atoms, bonds) = tasks.T, sizes.T
    totals = bonds[first] + bonds[second]
    common = np.where(totals > 0, table[:, NUM_BONDS], table[:, NUM_ATOMS])
    totals = np.where(totals > 0, totals, atoms[first] + atoms[second])
    return np.asarray(common / np.maximum(totals - common, 1))


def new_shared(problem: McsProblem, members: int) -> np.ndarray:
    molecules = problem.molecules
    shared, annotations = np.zeros(SHARED_SIZE, np.int64), molecules.annotations
    shared[: SEED_SIZE + 1] = molecules.flags, members, problem.required, molecules.seed_size
    if molecules.flags & CONSTRAINTS:
        shared[DISTANCE_BITS] = np.float64(annotations.max_distance).view(np.int64)
        shared[ATOM_KINDS] = annotations.atom_table.shape[1]
        shared[BOND_KINDS] = annotations.bond_table.shape[1]
    return shared


def pair_problem(molecules: MoleculeLibrary, method: str) -> McsProblem:
    """Only one method knows all constraints, so it takes those pairs whichever was asked for."""
    return McsProblem(molecules, "constrained" if molecules.flags & CONSTRAINTS else method, 2)


@helper
def constraints_of(
    shared: Any, flags: int, positions: Any, atom_table: Any, bond_table: Any, fused_rings: Any
) -> Constraints:
    distance = float_of(shared[DISTANCE_BITS])
    tables = atom_table, shared[ATOM_KINDS], bond_table, shared[BOND_KINDS]
    return Constraints(flags, distance, positions, *tables, fused_rings)


def tiers_of(molecules: MoleculeLibrary, pairs: np.ndarray) -> np.ndarray:
    """For each pair, the index in `WIDTHS` of the narrowest sets that hold both molecules."""
    tiers = np.searchsorted(WIDTHS, molecules.sizes().max(axis=1)).astype(np.int8)
    return np.maximum(tiers[pairs[:, 0]], tiers[pairs[:, 1]])


def widths_for(molecules: MoleculeLibrary, tasks: np.ndarray) -> list[int]:
    """Only the widths that these tasks need, because each has a kernel to compile."""
    if molecules.largest <= WIDTHS[0] or tasks.shape[1] > 2:
        return [WIDTHS[bisect.bisect_left(WIDTHS, molecules.largest)]] if len(tasks) else []
    used = tiers_of(molecules, tasks)
    return [width for tier, width in enumerate(WIDTHS) if tier in used]


def memory_sizes(width: int, members: int) -> dict[str, tuple[int, type]]:
    """The size and type of each array of an `McsSearch`. `words` holds its sets.

    They are large enough for every layout, so that one method can take over from the other.
    """
    sizes = [layout.array_sizes(width, members) for layout in LAYOUTS]
    state, sets, numbers = map(max, *sizes)
    partners = members * (width + ROW_MARGIN)
    return {
        "state": (state + -state % _STATE_MULTIPLE, np.int64),
        "words": (sets * width // 64, np.uint64),
        "numbers": (numbers, np.int32),
        "partners": (partners, np.int16),
        "best_partners": (partners, np.int16),
    }


@helper
def add_to_counter(shared: Any, counter: int, amount: int) -> int:
    """Add atomically, and return the counter's former value."""
    return fetch_add(shared, counter, amount)


@helper
def write_answer(search: McsSearch, answer: Any, maps: Any, shared: Any, optimal: bool) -> None:
    atoms, bonds = size_of(search.sets[BEST_ATOMS]), size_of(search.sets[BEST_BONDS])
    size = search.members.size * (atoms + bonds)
    first = add_to_counter(shared, MAPS_USED, size)
    fits = first + size <= maps.size
    if fits:
        write_maps(search, window(maps, first, size))
    answer[NUM_ATOMS], answer[NUM_BONDS], answer[OPTIMAL] = atoms, bonds, optimal
    answer[MAPS_OFFSET] = first if fits else -1
    add_to_counter(shared, SOLVED, 1)
