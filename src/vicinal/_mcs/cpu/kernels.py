"""The CPU kernel for each method and width. It claims tasks, searches, and writes the answers."""

import functools
from typing import Any

import numpy as np

from ..._runtime.numba.bitsets import sets_of_width
from ..._runtime.numba.compiler import Kernel, helper
from ..._runtime.numba.native import Span, window
from ..core.layout import DEPTH, STEPS, TASK, WIDTHS
from ..core.search import McsSearch, Seed, reset_best
from ..molecules.tables import MoleculeTables, molecule_at
from ..rules import CONSTRAINTS
from ..tasks import (
    ANSWER_COLUMNS,
    CLAIMED,
    FINISHED,
    FLAGS,
    IDLE,
    MEMBERS,
    METHODS,
    REQUIRED,
    SEED_SIZE,
    add_to_counter,
    constraints_of,
    write_answer,
)

# The commands: go on claiming tasks; only finish the present one; write its best answer now.
CLAIM_TASKS, FINISH_TASK, ABORT_TASK = range(3)
_STEPS_PER_TASK = 16  # what starting and ending a task costs, so that tiny tasks pause too


@functools.cache
def kernel_for(method: str, width: int) -> Kernel:
    (begin, advance), as_sets = METHODS[method], sets_of_width(width)
    compiled_flags = ~CONSTRAINTS if method == "mapping" else -1
    too_small = max([-1, *(each for each in WIDTHS if each < width)])

    def solve(
        starts: Span[np.int64],
        atoms: Span[np.int32],
        keys: Span[np.int64],
        bonds: Span[np.int32],
        adjacency: Span[np.int32],
        seed_bonds: Span[np.int32],
        seed_starts: Span[np.int64],
        seed_matches: Span[np.int32],
        positions: Span[np.float64],
        atom_table: Span[np.uint8],
        bond_table: Span[np.uint8],
        fused_rings: Span[np.int32],
        tasks: Span[np.int32],
        floors: Span[np.int32],
        shared: Span[np.int64],
        answers: Span[np.int32],
        maps: Span[np.int16],
        state: Span[np.int64],
        words: Span[np.uint64],
        numbers: Span[np.int32],
        partners: Span[np.int16],
        best_partners: Span[np.int16],
        steps: int,
        command: int,
    ) -> int:
        """Take about `steps` steps, and return the task in progress, `IDLE` or `FINISHED`.

        A task whose `STEPS` is 0 begins anew but keeps its best answer. That is how Python hands a
        task from one method to the other.
        """
        tables, size = MoleculeTables(starts, atoms, keys, bonds, adjacency), shared[MEMBERS]
        seed = Seed(shared[SEED_SIZE], seed_bonds, seed_starts, seed_matches)
        flags = shared[FLAGS] & compiled_flags
        constraints = constraints_of(shared, flags, positions, atom_table, bond_table, fused_rings)
        memory = state, as_sets(words), numbers, partners, best_partners
        while steps > 0 and (state[TASK] != IDLE or command == CLAIM_TASKS):
            task = add_to_counter(shared, CLAIMED, 1) if state[TASK] == IDLE else state[TASK]
            if task * size >= tasks.size:
                return FINISHED
            members = window(tasks, task * size, size)
            search = McsSearch(tables, seed, constraints, flags, members, shared[REQUIRED], *memory)
            if state[TASK] == IDLE:
                if not too_small < _largest(tables, members) <= width:
                    steps -= 1  # The kernel of another width solves this task.
                    continue
                state[TASK], state[STEPS] = task, 0
                reset_best(search, floors[task] if floors.size else 0)
            if state[STEPS] == 0:
                state[DEPTH] = -1
                begin(search)
            left = 0 if command == ABORT_TASK else advance(search, steps)
            state[STEPS], steps = state[STEPS] + steps - max(left, 0), left
            if left >= 0:
                answer = window(answers, ANSWER_COLUMNS * task, ANSWER_COLUMNS)
                write_answer(search, answer, maps, shared, command != ABORT_TASK)
                state[TASK], steps = IDLE, steps - _STEPS_PER_TASK
        return state[TASK]

    solve.__name__ = solve.__qualname__ = f"{method}_{width}"
    return Kernel(solve)


@helper
def _largest(tables: MoleculeTables, members: Any) -> int:
    """The most atoms or bonds that a member has."""
    largest = 0
    for member in range(members.size):
        molecule = molecule_at(tables, members[member])
        largest = max(largest, molecule.atom_count, molecule.bond_count)
    return largest
