"""The screen on a GPU: one kernel, on the caller's stream, that reads the arrays as they lie."""

from typing import NamedTuple

import numpy as np

from .._arrays.framework import Array, Framework
from .._runtime.cuda.driver import Stream
from .._runtime.cuda.intrinsics import Pointer, thread_count, thread_index
from ..errors import InputError
from .screen import HAS_BAD_ATOM, STATUS, is_finite, judge_system, point
from .tables import KINDS, Screened, Subject, table_steps


class Table(NamedTuple):
    doubles: Pointer[np.float64]
    singles: Pointer[np.float32]
    flags: Pointer[np.uint8]
    narrow: Pointer[np.int32]
    wide: Pointer[np.int64]
    kind: int
    first: int
    steps: tuple[int, int, int]


class Job(NamedTuple):
    positions: Table
    cells: Table
    pbc: Table
    offsets: Table
    notes: Pointer[np.float64]
    atoms: int
    systems: int
    is_batch: int
    to_angstrom: float


def screen_systems(job: Job) -> None:
    for atom in range(thread_index(), job.atoms, thread_count()):
        if not is_finite(point(job.positions, atom)):
            job.notes[HAS_BAD_ATOM] = 1.0
    for system in range(thread_index(), job.systems, thread_count()):
        judge_system(job, system)


def screen(framework: Framework, subject: Subject) -> Screened:
    like, atoms = subject.positions, subject.positions.shape[0]
    with framework.gpu_scope(like), Stream(*framework.gpu_stream(like)) as stream:
        if stream.is_capturing:
            raise InputError(
                "a CUDA graph cannot wait for a check; make the System before the capture, or "
                "with check=False"
            )
        job, views = stream.parameters(Job), []
        for name, array, rank in subject.arrays():
            memory, first, steps = framework.gpu_strided(_readable(framework, name, array, like))
            words = *[memory.address] * len(KINDS), KINDS[memory.dtype], first
            job.set_record(name, (*words, *table_steps(steps, rank)))
            views.append(memory)
        size = STATUS + 2 * subject.systems
        notes = framework.gpu_view(framework.gpu_empty((8 * size,), np.dtype(np.uint8), like))
        job.set(notes=notes.address, atoms=atoms, systems=subject.systems)
        job.set(is_batch=subject.offsets is not None, to_angstrom=subject.to_angstrom)
        stream.clear(notes.address, 8 * STATUS)
        stream.launch(screen_systems, max(atoms, subject.systems), job)
        status = stream.read(notes.address, STATUS, np.float64).tolist()

    def fetch() -> np.ndarray:
        return framework.to_host("the notes", notes.owner).view(np.float64)[STATUS:].reshape(-1, 2)

    return Screened(status, fetch)


def _readable(framework: Framework, name: str, array: Array, like: Array) -> Array:
    xp, array = framework.xp, framework.beside(framework.asarray(array, like), like)
    if name == "offsets" and array.dtype not in (xp.int32, xp.int64):
        return xp.astype(array, framework.index_dtype())
    return array
