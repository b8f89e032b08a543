"""What all devices share: the problem, the queue of tasks, their memory and their answers.

A task is a row of molecule indices. Threads claim tasks from a counter, and write a row of the
answer table for each. The maps vary in size, so they are appended to one array while they fit.
"""

import bisect
from typing import Any, NamedTuple

import numpy as np

from .._runtime.numba.bitsets import size_of
from .._runtime.numba.compiler import fetch_add, helper
from .._runtime.numba.native import window
from .core.layout import BEST_ATOMS, BEST_BONDS, ROW_MARGIN, WALK, WIDTHS
from .core.search import McsSearch, write_maps
from .grow import layout as grow_layout
from .grow import search as grow
from .mapping import layout as mapping_layout
from .mapping import search as mapping
from .molecules.library import MoleculeLibrary

METHODS = {"mapping": (mapping.begin, mapping.advance), "grow": (grow.begin, grow.advance)}
LAYOUTS = mapping_layout.LAYOUT, grow_layout.LAYOUT, WALK
# The array that all threads share holds four settings, and then the atomic counters. Only a GPU
# uses `LOGGED` and `SAVED`.
FLAGS, MEMBERS, REQUIRED, SEED_SIZE = range(4)
CLAIMED, SOLVED, MAPS_USED, LOGGED, SAVED, SHARED_SIZE = range(4, 10)
# The columns of an answer. `MAPS_OFFSET` is -1 if its maps did not fit.
NUM_ATOMS, NUM_BONDS, OPTIMAL, MAPS_OFFSET, ANSWER_COLUMNS = range(5)
IDLE, FINISHED = -1, -2  # in place of a task: none in progress, and none left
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


def new_shared(problem: McsProblem, members: int) -> np.ndarray:
    settings = problem.molecules.flags, members, problem.required, problem.molecules.seed_size
    return np.array((*settings, *[0] * (SHARED_SIZE - len(settings))), np.int64)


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
