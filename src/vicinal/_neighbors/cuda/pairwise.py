"""The kernels that hold a pair function, and those that add up what a potential leaves by slot.

A GPU reports no exception: the thread just ends. So values are NaN until they are written.
"""

import functools
import math
from typing import Any

from ..._runtime.cuda.intrinsics import (
    WARP,
    int64,
    lane,
    lowest_bit,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ..._runtime.functions import substituted
from ..drift import put_vector, vector_at
from ..geometry import Vector, displacement, distance, plus, scaled
from ..pair_functions import PairFunction, evaluator, named_for, row_reader
from ..sums import CELL_SLOPES, ENERGY, FORCE, VIRIAL, VIRIAL_PLACES
from . import rows
from .access import (
    integer,
    is_rebuilt,
    matrix,
    read_real,
    read_vector,
    row_atom,
    row_system,
    write_integer,
    write_real,
    write_vector,
)
from .codes import Image, frame_of, given_shift
from .listed import slot_system
from .records import CELL, FAULT, FIRST_REFUSAL, Job, Reals
from .rows import Row, row_start
from .rules import is_excluded, pair_cutoff

Total = tuple[float, Vector, Vector, Vector]
FAN_IN = 32


def _evaluate(*_arguments: Any) -> tuple[float, Vector]:
    """Stands for `pair_functions.evaluator` in the kernels that are copied for each function."""
    raise NotImplementedError


def _read_row(_source: Any) -> tuple[float, ...]:
    """And this for `pair_functions.row_reader`."""
    raise NotImplementedError


def _read(row: tuple[Reals, int], column: int) -> float:
    return read_real(row[0], row[1] + column)


def _pair_values(job: Job, atom: int, neighbor: int, vector: Vector) -> tuple[float, Vector]:
    out, stride = job.out, job.pairing.stride
    cutoff = (
        read_real(out.cutoff, 0) if out.cutoff.width else pair_cutoff(job.rules, atom, neighbor)
    )
    table = job.pairing.params
    own, other = _read_row((table, stride * atom)), _read_row((table, stride * neighbor))
    return _evaluate(vector, distance(vector), own, other, cutoff)


def _vector(job: Job, system: int, atom: int, neighbor: int, shift: Vector) -> Vector:
    origin, point = (
        read_vector(job.batch.positions, atom),
        read_vector(job.batch.positions, neighbor),
    )
    return displacement(origin, point, shift, matrix(job.systems, system, CELL))


def _store_values(job: Job) -> None:
    batch, out, pairs = job.batch, job.out, job.out.pairs
    for row in range(warp_index(), batch.rows, warp_count()):
        atom, system, start = row_atom(batch, row), row_system(batch, row), row_start(out, row)
        end = start + out.counts[row] if is_rebuilt(batch, system) else start
        for slot in range(start + lane(), end, WARP):
            a, b, c = vector_at(pairs.shifts, 3 * slot)
            neighbor = int64(pairs.j[slot])
            vector = _vector(job, system, atom, neighbor, (float(a), float(b), float(c)))
            energy, force = _pair_values(job, atom, neighbor, vector)
            write_real(pairs.energies, slot, energy)
            write_vector(pairs.forces, slot, force)


def _nothing_added(job: Job, row: Row) -> Total:
    pairing = job.pairing
    for field in range(CELL_SLOPES, pairing.width if row.active else 0):
        pairing.sums[pairing.width * row.slot + field] = 0.0
    return 0.0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)


def _add_near(job: Job, row: Row, image: Image, first: int, bits: Any, total: Total) -> Total:
    near, pairing = bits[0], job.pairing
    while near:
        neighbor = int64(job.lookup.order[first + lowest_bit(near)])
        near &= near - 1
        shift = given_shift(
            frame_of(job.systems, job.lookup, row.system), row.atom, neighbor, image
        )
        x, y, z = vector = _vector(job, row.system, row.atom, neighbor, shift)
        within = distance(vector) < min(row.cutoff, pair_cutoff(job.rules, row.atom, neighbor))
        if within and not is_excluded(job.rules, row.atom, neighbor, shift):
            energy, force = _pair_values(job, row.atom, neighbor, vector)
            diagonal = plus(total[2], (x * force[0], y * force[1], z * force[2]))
            mixed = plus(total[3], (y * force[2], z * force[0], x * force[1]))
            total = total[0] + energy, plus(total[1], force), diagonal, mixed
            for axis in range(3):  # few pairs have a shift, so these sums need no registers
                if pairing.width > CELL_SLOPES and shift[axis] != 0.0:
                    k = pairing.width * row.slot + CELL_SLOPES + 3 * axis
                    put_vector(
                        pairing.sums,
                        k,
                        plus(vector_at(pairing.sums, k), scaled(force, shift[axis])),
                    )
    return total


def _close_sums(job: Job, row: Row, total: Total) -> float:
    if row.active:
        sums, k = job.pairing.sums, job.pairing.width * row.slot
        sums[k + ENERGY] = total[0]
        put_vector(sums, k + FORCE, total[1])
        put_vector(sums, k + VIRIAL, total[2])
        put_vector(sums, k + VIRIAL + 3, total[3])
    return 0.0


def _try_function(job: Job) -> None:
    """Never launched. Numba takes a minute to fail on a function that lies deep in a scan."""
    job.pairing.sums[0] = _pair_values(job, job.batch.atoms, job.batch.rows, (1.0, 1.0, 1.0))[0]


@functools.cache
def kernels_for(pair_fn: PairFunction, columns: int, scan: Any = None) -> tuple[Any, ...]:
    """To compile in turn. The last is a scan's copy that adds up a potential, or with no scan the
    kernel that stores each pair's values."""
    evaluate = {_evaluate: evaluator(pair_fn), _read_row: row_reader(columns, _read)}
    if scan is None:
        return (named_for(substituted(_store_values, evaluate), pair_fn, columns),)
    add_near = substituted(_add_near, evaluate)
    steps = {rows.no_pairs: _nothing_added, rows.take_near: add_near, rows.close_row: _close_sums}
    kernels = substituted(_try_function, evaluate), substituted(scan, steps)
    return tuple(named_for(kernel, pair_fn, columns) for kernel in kernels)


def _is_sound(job: Job, system: int) -> bool:
    return not (job.status[FIRST_REFUSAL] or integer(job.systems, system, FAULT))


def write_atoms(job: Job) -> None:
    pairing = job.pairing
    for slot in range(thread_index(), job.batch.atoms, thread_count()):
        atom, k = int64(job.lookup.order[slot]), pairing.width * slot
        system = int64(job.batch.atom_systems[atom])
        factor = 1.0 if _is_sound(job, system) else math.nan
        write_real(pairing.atom_energies, atom, 0.5 * factor * pairing.sums[k + ENERGY])
        write_vector(pairing.forces, atom, scaled(vector_at(pairing.sums, k + FORCE), factor))
        write_integer(pairing.atom_systems, atom, system)


def add_slots(job: Job) -> None:
    """One level of a tree in each system, whose shape alone decides the order of the sums."""
    sums, width, step = job.pairing.sums, job.pairing.width, job.pairing.step
    for slot in range(thread_index(), job.batch.atoms, thread_count()):
        system = slot_system(job, slot)
        if (slot - job.systems.offsets[system]) & (FAN_IN * step - 1) == 0:
            end = min(slot + FAN_IN * step, job.systems.offsets[system + 1])
            for field in range(width):
                total = 0.0
                for other in range(slot, end, step):
                    total += sums[width * other + field]
                sums[width * slot + field] = total


def _half_total(job: Job, system: int, field: int) -> float:
    begin, end = job.systems.offsets[system], job.systems.offsets[system + 1]
    total = job.pairing.sums[job.pairing.width * begin + field] if begin < end else 0.0
    return 0.5 * total if _is_sound(job, system) else math.nan


def write_systems(job: Job) -> None:
    pairing = job.pairing
    for system in range(thread_index(), job.batch.systems, thread_count()):
        pairing.ok.bytes[system] = _is_sound(job, system)
        write_real(pairing.energy, system, _half_total(job, system, ENERGY))
        for k in range(9):
            part = _half_total(job, system, VIRIAL + VIRIAL_PLACES[k])
            write_real(pairing.virial, 9 * system + k, 0.0 - part)
            if pairing.width > CELL_SLOPES:
                write_real(
                    pairing.cell_slopes, 9 * system + k, _half_total(job, system, CELL_SLOPES + k)
                )
