"""Two small molecules in one native call, as Python would take as long as their search.

The kernel only runs the usual ones in turn, in buffers of fixed size. It declines a pair that is
larger, that it cannot unpack, or that is not solved before the first pause.
"""

import functools
from typing import Any

import numpy as np

from .._runtime.compiler import call, kernel
from .._runtime.native import Span, address_of, element_dtype, point_at, struct, window
from . import describing, solving, unpacking
from .kernels import GO_ON, kernel_for
from .molecules import Molecules, Packed
from .results import CommonSubstructure, from_maps
from .rules import Rules
from .search import TASK
from .smarts import write_smarts
from .tables import ATOM, BOND, KEYS
from .tasks import (
    ANSWER,
    FINISHED,
    FLAGS,
    IDLE,
    MEMBERS,
    NUM_ATOMS,
    NUM_BONDS,
    REQUIRED,
    SHARED,
    WIDTHS,
    memory_sizes,
)

_WIDTH = WIDTHS[0]
_BOTH = np.arange(2, dtype=np.int32)
_DECLINED = -1
_SIZES = {
    "ends": 2,
    "starts": 6,
    "atoms": 2 * _WIDTH * ATOM,
    "keys": 2 * _WIDTH * KEYS,
    "bonds": 2 * _WIDTH * BOND,
    "links": 4 * _WIDTH,
    "scratch": describing.SCRATCH,
    "shared": SHARED,
    "answer": ANSWER,
    "maps": 4 * _WIDTH,
}


@struct
class _Buffers:
    count_parts: int  # the addresses of the kernels
    unpack: int
    describe: int
    ends: Span[np.int64]
    starts: Span[np.int64]
    atoms: Span[np.int32]
    keys: Span[np.int64]
    bonds: Span[np.int32]
    links: Span[np.int32]
    scratch: Span[np.int64]
    task: Span[np.int32]
    shared: Span[np.int64]
    answer: Span[np.int32]
    maps: Span[np.int16]
    state: Span[np.int64]
    words: Span[np.uint64]
    numbers: Span[np.int64]
    partners: Span[np.int16]
    best_partners: Span[np.int16]


@kernel
def _find(
    own: _Buffers, solver: int, data: Span[np.uint8], second: int, flags: int, steps: int
) -> int:
    """Returns the answer's atoms plus its bonds, and above those bits its atoms."""
    own.ends[0], own.ends[1] = second, data.size
    if call(own.count_parts, (data, own.ends, own.starts)) > _WIDTH:
        return _DECLINED
    if call(own.unpack, (data, own.ends, own.starts, own.atoms, own.bonds, 0)) < 2:
        return _DECLINED
    library = own.starts, own.atoms, own.keys, own.bonds, own.links
    call(own.describe, library + (flags, True, own.scratch, 0, 2))  # noqa: RUF005
    shared = own.shared
    for k in range(SHARED):
        shared[k] = 0
    shared[FLAGS], shared[MEMBERS], shared[REQUIRED], own.state[TASK] = flags, 2, 2, IDLE
    no_seed = window(own.task, 0, 0), window(own.ends, 0, 0), window(own.task, 0, 0)
    job = own.task, shared, own.answer, own.maps
    memory = own.state, own.words, own.numbers, own.partners, own.best_partners
    orders = steps, GO_ON
    if call(solver, library + no_seed + job + memory + orders) != FINISHED:
        return _DECLINED
    return own.answer[NUM_ATOMS] << 16 | own.answer[NUM_ATOMS] + own.answer[NUM_BONDS]


class _Desk:
    def __init__(self) -> None:
        self.buffers = _Buffers()
        self.arrays = {n: np.empty(size, element_dtype(_Buffers, n)) for n, size in _SIZES.items()}
        self.arrays |= dict(
            zip(memory_sizes(_WIDTH, 2), solving.new_memory(_WIDTH, 2), strict=True)
        )
        for name, array in (*self.arrays.items(), ("task", _BOTH)):
            point_at(self.buffers, name, array)
        for phase in (unpacking.count_parts, unpacking.unpack, describing.describe):
            setattr(self.buffers, phase.name, phase.address)
        self.address, self.maps = address_of(self.buffers), self.arrays["maps"]


_idle: list[_Desk] = []


def find(first: bytes, second: bytes, method: str, rules: Rules) -> CommonSubstructure | None:
    """Of packed molecules, under rules with no seed; `None` if the pair is declined."""
    solver = kernel_for(method, _WIDTH).address
    try:
        desk = _idle.pop()
    except IndexError:
        desk = _Desk()
    data = np.frombuffer(first + second, np.uint8)
    steps = solving.STEPS_BETWEEN_PAUSES // _WIDTH
    sizes = _find.run(desk.address, solver, data, len(first), rules.flags, steps)
    common = None
    if sizes != _DECLINED:
        maps = desk.maps[: 2 * (sizes & 0xFFFF)].astype(np.int64).reshape(2, -1)
        common = from_maps(
            maps, sizes >> 16, True, "cpu", functools.partial(_smarts, first, second, rules)
        )
    _idle.append(desk)
    return common


def _smarts(first: bytes, second: bytes, rules: Rules, *maps: Any) -> str:
    molecules = Molecules([Packed(first), Packed(second)], rules, str, False)
    return write_smarts(molecules.library, rules.flags, _BOTH, *maps)
