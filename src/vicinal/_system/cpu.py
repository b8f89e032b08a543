"""The screen on the CPU."""

from typing import Any

import numpy as np

from .._arrays.device import reach
from .._arrays.framework import Framework
from .._arrays.host import is_foreign
from .._neighbors.frame import choose_axes, is_independent
from .._neighbors.lattice import periodic_axes_first
from .._runtime.compiler import accumulate, helper, kernel
from .._runtime.native import Span, address_of, struct
from .screen import DOUBLES, HAS_BAD_ATOM, STATUS, is_finite, judge_system, point
from .tables import KINDS, Screened, Subject, table_steps


@struct
class _Table:
    doubles: Span[np.float64]
    singles: Span[np.float32]
    flags: Span[np.uint8]
    narrow: Span[np.int32]
    wide: Span[np.int64]
    kind: int
    first: int
    steps: tuple[int, int, int]


@struct
class _Job:
    positions: _Table
    cells: _Table
    pbc: _Table
    offsets: _Table
    notes: Span[np.float64]
    atoms: int
    systems: int
    is_batch: int
    is_dense: int  # whether the positions fill their span
    to_angstrom: float


@helper
def _all_finite(values: Any) -> bool:
    total = 0.0
    for k in range(values.size):
        total = accumulate(total, 0.0 * values[k])
    return total == 0.0


@kernel
def _screen(job: _Job) -> None:
    positions, sound = job.positions, True
    if not job.is_dense:
        for atom in range(job.atoms):
            sound &= is_finite(point(positions, atom))
    elif positions.kind == DOUBLES:
        sound = _all_finite(positions.doubles)
    else:
        sound = _all_finite(positions.singles)
    job.notes[HAS_BAD_ATOM] = 0.0 if sound else 1.0
    for system in range(job.systems):
        judge_system(job, system)


@kernel
def spans_a_lattice(cell: Span[np.float64], a: bool, b: bool, c: bool) -> bool:
    """The search's own test, of a finite cell."""
    rows = (cell[0], cell[1], cell[2]), (cell[3], cell[4], cell[5]), (cell[6], cell[7], cell[8])
    periodic = int(a) + int(b) + int(c)
    return is_independent(choose_axes(periodic_axes_first(a, b, c), rows, periodic)[2])


def screen(framework: Framework, subject: Subject) -> Screened:
    notes, tables, views = np.zeros(STATUS + 2 * subject.systems), {}, []
    for name, array, rank in subject.arrays():
        view = _readable(framework.to_host(name, array) if is_foreign(array) else array)
        steps = tuple([stride // view.itemsize for stride in view.strides])
        first, size = reach(view.shape, steps)
        span = view.ctypes.data - first * view.itemsize, size
        tables[name] = (*[span] * len(KINDS), KINDS[view.dtype], first, table_steps(steps, rank))
        views.append(view)
    make: Any = _Job
    job = make(
        **tables,
        notes=(notes.ctypes.data, notes.size),
        atoms=len(views[0]),
        systems=subject.systems,
        is_batch=subject.offsets is not None,
        is_dense=views[0].flags.forc,
        to_angstrom=subject.to_angstrom,
    )
    _screen.run(address_of(job))
    return Screened(notes[:STATUS].tolist(), lambda: notes[STATUS:].reshape(-1, 2))


def _readable(view: np.ndarray) -> np.ndarray:
    """A copy only of what is unaligned, byte-swapped, or of an unusual integer type."""
    if view.dtype in KINDS and view.flags.aligned:
        return view
    return view.astype(np.float64 if view.dtype.kind == "f" else np.int64)
