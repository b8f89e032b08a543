"""What the kernels of all devices do alike: take a task, and write its answer."""

from typing import Any

import numpy as np

from .._runtime.bitsets import size_of
from .._runtime.compiler import fetch_add, helper
from .._runtime.native import window
from . import grow, mapping
from .search import (
    BEST_ATOMS,
    BEST_BONDS,
    MEMBER_SETS,
    ROW_MARGIN,
    ROWS,
    STATE,
    Search,
    write_maps,
)
from .tables import LIMIT

WIDTHS = (64, 128, 256, LIMIT)
METHODS = {"mapping": (mapping.begin, mapping.advance), "grow": (grow.begin, grow.advance)}
# What the threads of a job share.
FLAGS, MEMBERS, REQUIRED, SEED_SIZE, CLAIMED, SOLVED, DROPPED, MAPS_USED, SHARED = range(9)
# The columns of an answer.
NUM_ATOMS, NUM_BONDS, OPTIMAL, MAPS_AT, ANSWER = range(5)
IDLE, FINISHED = -1, -2  # in place of a task


def memory_sizes(width: int, members: int) -> dict[str, tuple[int, type]]:
    """Of the arrays that a `Search` writes to. `words` holds its sets."""
    row = width + ROW_MARGIN
    return {
        "state": (STATE, np.int64),
        "words": ((ROWS * row + MEMBER_SETS * members) * width // 64, np.uint64),
        "numbers": (ROWS * row + members, np.int64),
        "partners": (members * row, np.int16),
        "best_partners": (members * row, np.int16),
    }


@helper
def take(shared: Any, counter: int, amount: int) -> int:
    """Returns the counter's former value."""
    return fetch_add(shared, counter, amount)


@helper
def write_answer(search: Search, answer: Any, maps: Any, shared: Any, optimal: bool) -> None:
    atoms, bonds = size_of(search.sets[BEST_ATOMS]), size_of(search.sets[BEST_BONDS])
    size = search.members.size * (atoms + bonds)
    first = take(shared, MAPS_USED, size)
    fits = first + size <= maps.size
    if fits:
        write_maps(search, window(maps, first, size))
    answer[NUM_ATOMS], answer[NUM_BONDS], answer[OPTIMAL] = atoms, bonds, optimal
    answer[MAPS_AT] = first if fits else -1
    take(shared, SOLVED, 1)
