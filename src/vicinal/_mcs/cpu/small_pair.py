"""A fast path for `find` on two small molecules: the whole job in one native call.

For a drug-like pair, the general route spends much of its time in Python, between the kernels. The
kernel here calls those same kernels in turn, on reused buffers of a fixed size.

It declines a pair, and leaves it to the general route, in three cases: a molecule has more than 64
atoms or bonds, the binary parser declines a molecule, or the search does not end before its first
pause.
"""

import numpy as np

from ..._runtime.numba.compiler import call, kernel
from ..._runtime.numba.native import Span, address_of, element_dtype, point_at, struct, window
from ..core.layout import TASK, WIDTHS
from ..molecules import binary, invariants
from ..molecules.tables import ATOM_COLUMNS, BOND_COLUMNS, KEY_COLUMNS
from ..tasks import (
    ANSWER_COLUMNS,
    FINISHED,
    FLAGS,
    IDLE,
    MEMBERS,
    NUM_ATOMS,
    NUM_BONDS,
    REQUIRED,
    SHARED_SIZE,
    memory_sizes,
)
from . import solving
from .kernels import CLAIM_TASKS, kernel_for

_WIDTH = WIDTHS[0]
_BOTH = np.arange(2, dtype=np.int32)
_DECLINED = -1
_SIZES = {
    "ends": 2,
    "starts": 6,
    "atoms": 2 * _WIDTH * ATOM_COLUMNS,
    "keys": 2 * _WIDTH * KEY_COLUMNS,
    "bonds": 2 * _WIDTH * BOND_COLUMNS,
    "adjacency": 4 * _WIDTH,
    "scratch": invariants.SCRATCH_SIZE,
    "shared": SHARED_SIZE,
    "answer": ANSWER_COLUMNS,
    "maps": 4 * _WIDTH,
}


@struct
class _PairBuffers:
    read_sizes: int  # This and the next two are the addresses of those kernels.
    unpack: int
    compute_invariants: int
    ends: Span[np.int64]
    starts: Span[np.int64]
    atoms: Span[np.int32]
    keys: Span[np.int64]
    bonds: Span[np.int32]
    adjacency: Span[np.int32]
    scratch: Span[np.int64]
    no_positions: Span[np.float64]
    task: Span[np.int32]
    shared: Span[np.int64]
    answer: Span[np.int32]
    maps: Span[np.int16]
    state: Span[np.int64]
    words: Span[np.uint64]
    numbers: Span[np.int32]
    partners: Span[np.int16]
    best_partners: Span[np.int16]


@kernel
def _solve_pair(
    buffers: _PairBuffers, solver: int, data: Span[np.uint8], second: int, flags: int, steps: int
) -> int:
    """Solve the pair in `data`, whose second molecule begins at byte `second`.

    Returns `_DECLINED`, or the size of the answer as `atoms << 16 | atoms + bonds`.
    """
    buffers.ends[0], buffers.ends[1] = second, data.size
    if call(buffers.read_sizes, (data, buffers.ends, buffers.starts)) > _WIDTH:
        return _DECLINED
    to_unpack = data, buffers.ends, buffers.starts, buffers.atoms, buffers.bonds, 0
    if call(buffers.unpack, to_unpack) < 2:
        return _DECLINED
    tables = buffers.starts, buffers.atoms, buffers.keys, buffers.bonds, buffers.adjacency
    call(buffers.compute_invariants, tables + (flags, True, buffers.scratch, 0, 2))  # noqa: RUF005
    shared = buffers.shared
    for k in range(SHARED_SIZE):
        shared[k] = 0
    shared[FLAGS], shared[MEMBERS], shared[REQUIRED], buffers.state[TASK] = flags, 2, 2, IDLE
    no_seed = window(buffers.task, 0, 0), window(buffers.ends, 0, 0), window(buffers.task, 0, 0)
    no_bytes = window(data, 0, 0)
    no_constraints = buffers.no_positions, no_bytes, no_bytes, no_seed[0]
    results = buffers.task, no_seed[0], shared, buffers.answer, buffers.maps
    memory = buffers.state, buffers.words, buffers.numbers, buffers.partners, buffers.best_partners
    command = steps, CLAIM_TASKS
    if call(solver, tables + no_seed + no_constraints + results + memory + command) != FINISHED:
        return _DECLINED
    return buffers.answer[NUM_ATOMS] << 16 | buffers.answer[NUM_ATOMS] + buffers.answer[NUM_BONDS]


class _PairWorkspace:
    """The buffers of one call. It keeps alive the arrays that they point at."""

    def __init__(self) -> None:
        self.buffers = _PairBuffers()
        memory = solving.allocate_memory(_WIDTH, 2)
        self.arrays = dict(zip(memory_sizes(_WIDTH, 2), memory, strict=True))
        for name, size in _SIZES.items():
            self.arrays[name] = np.empty(size, element_dtype(_PairBuffers, name))
        for name, array in (*self.arrays.items(), ("task", _BOTH)):
            point_at(self.buffers, name, array)
        for phase in (binary.read_sizes, binary.unpack, invariants.compute_invariants):
            setattr(self.buffers, phase.name, phase.address)
        self.address, self.maps = address_of(self.buffers), self.arrays["maps"]


_idle_workspaces: list[_PairWorkspace] = []


def find(first: bytes, second: bytes, method: str, flags: int) -> tuple[np.ndarray, int] | None:
    """The maps and the number of atoms of two binary molecules, or `None` if they are declined."""
    solver = kernel_for(method, _WIDTH).address
    try:
        workspace = _idle_workspaces.pop()
    except IndexError:
        workspace = _PairWorkspace()
    data = np.frombuffer(first + second, np.uint8)
    steps = solving.STEPS_BETWEEN_PAUSES // _WIDTH
    sizes = _solve_pair.run(workspace.address, solver, data, len(first), flags, steps)
    found = None
    if sizes != _DECLINED:
        maps = workspace.maps[: 2 * (sizes & 0xFFFF)].astype(np.int64).reshape(2, -1)
        found = maps, sizes >> 16
    _idle_workspaces.append(workspace)
    return found
