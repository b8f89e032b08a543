"""The kernels that call a pair function, and those that add up a potential's sums for each system.

A GPU cannot report an exception, so a pair whose function raises gets NaN. Its thread must go on,
since the others of its warp rely on it.
"""

import functools
import math
from typing import Any

from ...._runtime.cuda.intrinsics import (
    WARP,
    attempt,
    int64,
    lane,
    lowest_bit,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ...._runtime.functions import substituted
from ...core.geometry import Vector, displacement, distance, plus, scaled
from ...core.potential_sums import CELL_GRADIENT, ENERGY, FORCE, VIRIAL, VIRIAL_PLACES
from ...core.verlet_criterion import put_vector, vector_at
from ...inputs.pair_functions import PairFunction, evaluator, named_for, row_reader
from ..access import (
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
from ..codes import Image, codec_of, given_shift
from ..phases import row_filter
from ..phases.row_filter import Row, row_start
from ..phases.selection import is_excluded, pair_cutoff
from ..records import CELL, FAULT, FIRST_BAD_INPUT, CudaJob, Reals
from ..verlet.scan import system_at

Total = tuple[float, Vector, Vector, Vector]
FAN_IN = 32


def _evaluate(*_arguments: Any) -> tuple[float, Vector]:
    """A placeholder, which `kernels_for` replaces by `pair_functions.evaluator`."""
    raise NotImplementedError


def _read_row(_source: Any) -> tuple[float, ...]:
    """A placeholder, which `kernels_for` replaces by `pair_functions.row_reader`."""
    raise NotImplementedError


def _read(row: tuple[Reals, int], column: int) -> float:
    return read_real(row[0], row[1] + column)


def _evaluate_pair(job: CudaJob, atom: int, neighbor: int, vector: Vector) -> tuple[float, Vector]:
    out, stride = job.out, job.pair_values.stride
    cutoff = (
        read_real(out.cutoff, 0) if out.cutoff.width else pair_cutoff(job.rules, atom, neighbor)
    )
    table = job.pair_values.params
    own, other = _read_row((table, stride * atom)), _read_row((table, stride * neighbor))
    has_raised, values = attempt(_evaluate, (vector, distance(vector), own, other, cutoff))
    return (math.nan, (math.nan, math.nan, math.nan)) if has_raised else values


def _pair_vector(job: CudaJob, system: int, atom: int, neighbor: int, shift: Vector) -> Vector:
    origin, point = (
        read_vector(job.batch.positions, atom),
        read_vector(job.batch.positions, neighbor),
    )
    return displacement(origin, point, shift, matrix(job.systems, system, CELL))


def _store_values(job: CudaJob) -> None:
    batch, out, pairs = job.batch, job.out, job.out.pairs
    for row in range(warp_index(), batch.rows, warp_count()):
        atom, system, start = row_atom(batch, row), row_system(batch, row), row_start(out, row)
        end = start + out.counts[row] if is_rebuilt(batch, system) else start
        for slot in range(start + lane(), end, WARP):
            a, b, c = vector_at(pairs.shifts, 3 * slot)
            neighbor = int64(pairs.j[slot])
            vector = _pair_vector(job, system, atom, neighbor, (float(a), float(b), float(c)))
            energy, force = _evaluate_pair(job, atom, neighbor, vector)
            write_real(pairs.energies, slot, energy)
            write_vector(pairs.forces, slot, force)


def _zero_sums(job: CudaJob, row: Row) -> Total:
    pair_values = job.pair_values
    for field in range(CELL_GRADIENT, pair_values.width if row.active else 0):
        pair_values.sums[pair_values.width * row.sorted_index + field] = 0.0
    return 0.0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)


def _add_near(job: CudaJob, row: Row, image: Image, first: int, bits: Any, total: Total) -> Total:
    near, pair_values = bits[0], job.pair_values
    while near:
        neighbor = int64(job.lookup.order[first + lowest_bit(near)])
        near &= near - 1
        shift = given_shift(
            codec_of(job.systems, job.lookup, row.system), row.atom, neighbor, image
        )
        x, y, z = vector = _pair_vector(job, row.system, row.atom, neighbor, shift)
        within = distance(vector) < min(row.cutoff, pair_cutoff(job.rules, row.atom, neighbor))
        if within and not is_excluded(job.rules, row.atom, neighbor, shift):
            energy, force = _evaluate_pair(job, row.atom, neighbor, vector)
            diagonal = plus(total[2], (x * force[0], y * force[1], z * force[2]))
            mixed = plus(total[3], (y * force[2], z * force[0], x * force[1]))
            total = total[0] + energy, plus(total[1], force), diagonal, mixed
            for axis in range(3):  # few pairs have a shift, so these sums stay in memory
                if pair_values.width > CELL_GRADIENT and shift[axis] != 0.0:
                    k = pair_values.width * row.sorted_index + CELL_GRADIENT + 3 * axis
                    put_vector(
                        pair_values.sums,
                        k,
                        plus(vector_at(pair_values.sums, k), scaled(force, shift[axis])),
                    )
    return total


def _close_sums(job: CudaJob, row: Row, total: Total) -> float:
    if row.active:
        sums, k = job.pair_values.sums, job.pair_values.width * row.sorted_index
        sums[k + ENERGY] = total[0]
        put_vector(sums, k + FORCE, total[1])
        put_vector(sums, k + VIRIAL, total[2])
        put_vector(sums, k + VIRIAL + 3, total[3])
    return 0.0


def _try_function(job: CudaJob) -> None:
    """Compiled but never launched. A bad function fails here at once; in a scan, after a minute."""
    job.pair_values.sums[0] = _evaluate_pair(job, job.batch.atoms, job.batch.rows, (1.0, 1.0, 1.0))[
        0
    ]


@functools.cache
def kernels_for(pair_fn: PairFunction, columns: int, scan: Any = None) -> tuple[Any, ...]:
    """The kernels to compile, in order. The last is the one to launch.

    It is a copy of `scan` that adds up a potential or, with no scan, it stores each pair's values.
    """
    evaluate = {_evaluate: evaluator(pair_fn), _read_row: row_reader(columns, _read)}
    if scan is None:
        return (named_for(substituted(_store_values, evaluate), pair_fn, columns),)
    add_near = substituted(_add_near, evaluate)
    steps = {
        row_filter.no_pairs: _zero_sums,
        row_filter.take_near: add_near,
        row_filter.close_row: _close_sums,
    }
    kernels = substituted(_try_function, evaluate), substituted(scan, steps)
    return tuple(named_for(kernel, pair_fn, columns) for kernel in kernels)


def _has_no_fault(job: CudaJob, system: int) -> bool:
    return not (job.status[FIRST_BAD_INPUT] or integer(job.systems, system, FAULT))


def write_atoms(job: CudaJob) -> None:
    pair_values = job.pair_values
    for sorted_index in range(thread_index(), job.batch.atoms, thread_count()):
        atom, k = int64(job.lookup.order[sorted_index]), pair_values.width * sorted_index
        system = int64(job.batch.atom_systems[atom])
        factor = 1.0 if _has_no_fault(job, system) else math.nan
        write_real(pair_values.atom_energies, atom, 0.5 * factor * pair_values.sums[k + ENERGY])
        write_vector(
            pair_values.forces, atom, scaled(vector_at(pair_values.sums, k + FORCE), factor)
        )
        write_integer(pair_values.atom_systems, atom, system)


def reduce_sums(job: CudaJob) -> None:
    """One level of a tree reduction in each system. The order of the additions is fixed."""
    sums, width, step = job.pair_values.sums, job.pair_values.width, job.pair_values.step
    for sorted_index in range(thread_index(), job.batch.atoms, thread_count()):
        system = system_at(job, sorted_index)
        if (sorted_index - job.systems.offsets[system]) & (FAN_IN * step - 1) == 0:
            end = min(sorted_index + FAN_IN * step, job.systems.offsets[system + 1])
            for field in range(width):
                total = 0.0
                for other in range(sorted_index, end, step):
                    total += sums[width * other + field]
                sums[width * sorted_index + field] = total


def _half_total(job: CudaJob, system: int, field: int) -> float:
    """Half of a system's sum, because every pair was added in both directions."""
    begin, end = job.systems.offsets[system], job.systems.offsets[system + 1]
    total = job.pair_values.sums[job.pair_values.width * begin + field] if begin < end else 0.0
    return 0.5 * total if _has_no_fault(job, system) else math.nan


def write_systems(job: CudaJob) -> None:
    pair_values = job.pair_values
    for system in range(thread_index(), job.batch.systems, thread_count()):
        pair_values.ok.bytes[system] = _has_no_fault(job, system)
        write_real(pair_values.energy, system, _half_total(job, system, ENERGY))
        for k in range(9):
            part = _half_total(job, system, VIRIAL + VIRIAL_PLACES[k])
            write_real(pair_values.virial, 9 * system + k, 0.0 - part)
            if pair_values.width > CELL_GRADIENT:
                write_real(
                    pair_values.cell_gradients,
                    9 * system + k,
                    _half_total(job, system, CELL_GRADIENT + k),
                )
