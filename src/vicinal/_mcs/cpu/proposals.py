"""Run one search that pauses at each answer above a floor, so that Python can judge it."""

import math
import time
from collections.abc import Iterator

import numpy as np

from .. import rules
from ..core.layout import BEST_SCORE, HAS_PROPOSAL, TASK
from ..core.search import PRIMARY_WEIGHT
from ..molecules.library import MoleculeLibrary
from ..tasks import FINISHED, IDLE, MAPS_USED, NUM_ATOMS, McsProblem, widths_for
from . import solving
from .kernels import ABORT_TASK, CLAIM_TASKS, kernel_for


def score_of(flags: int, atoms: int, bonds: int) -> int:
    """As `core.search.score_of`, for Python."""
    first, second = (atoms, bonds) if flags & rules.MAXIMIZE_ATOMS else (bonds, atoms)
    return first * PRIMARY_WEIGHT + second


class Proposals:
    """The answers that beat `floor`, which the caller may raise at any time.

    Each is a number of atoms, and maps with a row for each member. Some may come more than once.
    `grow` proposes each fragment of the first member, with one way to place it in the others.
    `constrained` proposes each way to map two members, except those to which a bond can be added.
    At the `deadline`, the iteration raises `TimeoutError`.
    """

    def __init__(
        self,
        molecules: MoleculeLibrary,
        method: str,
        members: list[int],
        required: int,
        floor: int,
        deadline: float = math.inf,
    ) -> None:
        flags = molecules.flags & ~rules.CLOSEST_POSE | rules.PROPOSES
        problem = McsProblem(molecules.replaced(flags=flags), method, required)
        task = np.array([members], np.int32)
        self._run = solving.CpuRun(problem, task, None, None, np.array([floor], np.int32))
        (self._width,) = widths_for(molecules, task)
        self.floor, self._deadline = floor, deadline

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        run, steps = self._run, solving.STEPS_BETWEEN_PAUSES // self._width
        kernel = kernel_for(run.method, self._width).run
        arguments = *run.inputs, run.shared, run.table, run.maps
        state, words, numbers, *partners = solving.allocate_memory(self._width, run.members)
        state[TASK] = IDLE
        while kernel(*arguments, state, words, numbers, *partners, steps, CLAIM_TASKS) != FINISHED:
            if state[HAS_PROPOSAL]:
                # Writing an answer ends a search, so that is done with copies of what it changes.
                kernel(*arguments, state.copy(), words, numbers.copy(), *partners, 1, ABORT_TASK)
                maps = run.maps[: run.shared[MAPS_USED]].astype(np.int64)
                run.shared[MAPS_USED] = 0
                yield int(run.table[0, NUM_ATOMS]), maps.reshape(run.members, -1)
                state[BEST_SCORE], state[HAS_PROPOSAL] = self.floor, False
            if time.monotonic() > self._deadline:
                raise TimeoutError
