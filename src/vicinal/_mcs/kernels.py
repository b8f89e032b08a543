"""The CPU's kernel of each method and width: claim tasks, search, and write the answers."""

import functools
from typing import Any

import numpy as np

from .._runtime.bitsets import sets_of_width
from .._runtime.compiler import Kernel, helper
from .._runtime.native import Span, window
from .search import DEPTH, STEPS, TASK, Search, Seed, forget_best
from .tables import Library, molecule_at
from .tasks import (
    ANSWER,
    CLAIMED,
    FINISHED,
    FLAGS,
    IDLE,
    MEMBERS,
    METHODS,
    REQUIRED,
    SEED_SIZE,
    WIDTHS,
    take,
    write_answer,
)

GO_ON, END_TASK, GIVE_UP = range(3)  # orders: to claim more tasks, or only to end the one in hand
_STEPS_PER_TASK = 16


@functools.cache
def kernel_for(method: str, width: int) -> Kernel:
    (begin, advance), as_sets = METHODS[method], sets_of_width(width)
    too_small = max([-1, *(each for each in WIDTHS if each < width)])

    def solve(
        starts: Span[np.int64],
        atoms: Span[np.int32],
        keys: Span[np.int64],
        bonds: Span[np.int32],
        links: Span[np.int32],
        seed_bonds: Span[np.int32],
        seed_starts: Span[np.int64],
        seed_matches: Span[np.int32],
        tasks: Span[np.int32],
        shared: Span[np.int64],
        answers: Span[np.int32],
        maps: Span[np.int16],
        state: Span[np.int64],
        words: Span[np.uint64],
        numbers: Span[np.int64],
        partners: Span[np.int16],
        best_partners: Span[np.int16],
        steps: int,
        order: int,
    ) -> int:
        """Work for so many steps, and return the task in hand. One with no steps yet is begun."""
        library, size = Library(starts, atoms, keys, bonds, links), shared[MEMBERS]
        seed = Seed(shared[SEED_SIZE], seed_bonds, seed_starts, seed_matches)
        memory = state, as_sets(words), numbers, partners, best_partners
        while steps > 0 and (state[TASK] != IDLE or order == GO_ON):
            task = take(shared, CLAIMED, 1) if state[TASK] == IDLE else state[TASK]
            if task * size >= tasks.size:
                return FINISHED
            members = window(tasks, task * size, size)
            search = Search(library, seed, shared[FLAGS], members, shared[REQUIRED], *memory)
            if state[TASK] == IDLE:
                if not too_small < _largest(library, members) <= width:
                    steps -= 1
                    continue
                state[TASK], state[STEPS] = task, 0
                forget_best(search)
            if state[STEPS] == 0:
                state[DEPTH] = -1
                begin(search)
            left = 0 if order == GIVE_UP else advance(search, steps)
            state[STEPS], steps = state[STEPS] + steps - max(left, 0), left
            if left >= 0:
                answer = window(answers, ANSWER * task, ANSWER)
                write_answer(search, answer, maps, shared, order != GIVE_UP)
                state[TASK], steps = IDLE, steps - _STEPS_PER_TASK
        return state[TASK]

    solve.__name__ = solve.__qualname__ = f"{method}_{width}"
    return Kernel(solve)


@helper
def _largest(library: Library, members: Any) -> int:
    most = 0
    for member in range(members.size):
        molecule = molecule_at(library, members[member])
        most = max(most, molecule.atom_count, molecule.bond_count)
    return most
