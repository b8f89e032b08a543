"""The kernels that call a pair function, and those that add up a potential's sums for each system.

A GPU cannot report an exception, so a pair whose function raises gets NaN. Its thread must go on,
since the others of its warp rely on it.
"""

import functools
import math
from typing import Any

import numpy as np

from ...._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    any_lane,
    attempt,
    int64,
    lane,
    strided,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ...._runtime.cuda.variants import Promises, variant
from ...._runtime.functions import substituted
from ...core.geometry import Vector, distance, plus, scaled
from ...core.potential_sums import CELL_GRADIENT, ENERGY, FORCE, VIRIAL, VIRIAL_PLACES
from ...core.verlet_criterion import put_vector, vector_at
from ...inputs.pair_functions import PairFunction, evaluator, named_for, row_reader
from ..access import (
    grouped_atom,
    has_fault,
    is_rebuilt,
    read_integer,
    read_real,
    row_atom,
    row_system,
    system_at,
    write_integer,
    write_real,
    write_vector,
)
from ..codes import as_reals, pair_vector
from ..lanes import Group, group_sum
from ..phases import scan as row_scan
from ..phases.placement import is_incomplete, row_start
from ..phases.rows import Row, measure, passes_rules
from ..phases.scan import READ_ONLY, Tally
from ..phases.selection import pair_cutoff
from ..records import SUM, CudaJob, Reals

_ZERO = 0.0, 0.0, 0.0
Total = tuple[float, Vector, Vector, Vector]
FAN_IN = 32


def _evaluate(*_arguments: Any) -> tuple[float, Vector]:
    """A placeholder, which `kernels_for` replaces by `pair_functions.evaluator`."""
    raise NotImplementedError


def _read_row(_source: Any) -> tuple[float, ...]:
    """A placeholder, which `kernels_for` replaces by `pair_functions.row_reader`."""
    raise NotImplementedError


def _read_pair(_source: Any) -> tuple[float, ...]:
    """A placeholder, which `kernels_for` replaces by `_pair_reader`."""
    raise NotImplementedError


def _read_entry(row: tuple[Pointer[np.float64], int], column: int) -> float:
    return row[0][row[1] + column]


def _pair_reader(columns: int, widths: tuple[int, ...]) -> Any:
    """A function that gives a pair's rows of each `TypeParams`, as `TermPlan` has packed them."""
    if not widths:
        return lambda source: ()
    earlier, last = _pair_reader(columns, widths[:-1]), row_reader(widths[-1], _read_entry)
    place = columns + 2 * (len(widths) - 1)

    def read(source: Any) -> Any:
        packed, pair_rows, own, other = source
        first = int64(packed[own + place] + packed[other + place + 1])
        return earlier(source) + last((pair_rows, first))

    return read


def _read(row: tuple[Reals, int], column: int) -> float:
    return read_real(row[0], row[1] + column)


def _cutoff_of(job: CudaJob, atom: int, neighbor: int) -> float:
    if job.out.cutoff.width:
        return read_real(job.out.cutoff, 0)
    if job.rules.system_cutoffs.width:
        return read_real(job.rules.system_cutoffs, job.batch.atom_systems[atom])
    return pair_cutoff(job.rules, atom, neighbor)


def _evaluate_pair(job: CudaJob, atom: int, neighbor: int, vector: Vector) -> tuple[float, Vector]:
    table, stride = job.pair_values.params, job.pair_values.stride
    cutoff = _cutoff_of(job, atom, neighbor)
    own, other = _read_row((table, stride * atom)), _read_row((table, stride * neighbor))
    pair = _read_pair((table.double, job.pair_values.pair_rows, stride * atom, stride * neighbor))
    arguments = vector, distance(vector), pair + own, pair + other, cutoff
    has_raised, values = attempt(_evaluate, arguments)
    return (math.nan, (math.nan, math.nan, math.nan)) if has_raised else values


def _store_values(job: CudaJob) -> None:
    batch, out, pairs = job.batch, job.out, job.out.pairs
    for row in strided(warp_index(), batch.rows, warp_count()):
        atom, system, start = row_atom(batch, row), row_system(batch, row), row_start(out, row)
        is_written = is_rebuilt(batch, system) and not is_incomplete(out, system)
        end = start + out.counts[row] if is_written else start
        for slot in strided(start + lane(), end, WARP):
            neighbor, shifts, k = read_integer(pairs.j, slot), pairs.shifts, 3 * slot
            shift = shifts[k], shifts[k + 1], shifts[k + 2]
            vector = pair_vector(job, system, atom, neighbor, shift)
            energy, force = _evaluate_pair(job, atom, neighbor, vector)
            write_real(pairs.energies, slot, energy)
            write_vector(pairs.forces, slot, force)


def _is_writer(row: Row) -> bool:
    return row.active and row.group.member == 0


def _zero_sums(job: CudaJob, row: Row) -> Total:
    pair_values = job.pair_values
    for field in range(CELL_GRADIENT, pair_values.width if _is_writer(row) else 0):
        pair_values.sums[pair_values.width * row.sorted_index + field] = 0.0
    return 0.0, _ZERO, _ZERO, _ZERO


def _vector_sum(group: Group, vector: Vector) -> Vector:
    return group_sum(group, vector[0]), group_sum(group, vector[1]), group_sum(group, vector[2])


def _add_cell_gradient(job: CudaJob, row: Row, shift: Vector, force: Vector) -> None:
    """Few pairs have a shift, so these sums stay in memory, where they take no registers."""
    sums, first = job.pair_values.sums, job.pair_values.width * row.sorted_index + CELL_GRADIENT
    for axis in range(3):
        if any_lane(shift[axis] != 0.0):
            total = _vector_sum(row.group, scaled(force, shift[axis]) if shift[axis] else _ZERO)
            if _is_writer(row):
                put_vector(sums, first + 3 * axis, plus(vector_at(sums, first + 3 * axis), total))


def _add_hits(job: CudaJob, row: Row, tally: Tally, code: int, is_hit: bool) -> Tally:
    total, shift, force = tally.sums, _ZERO, _ZERO
    if is_hit:
        candidate = measure(job, row, code)
        if passes_rules(job, row, candidate):
            x, y, z = candidate.vector
            energy, force = _evaluate_pair(
                job, candidate.atom, candidate.neighbor, candidate.vector
            )
            diagonal = plus(total[2], (x * force[0], y * force[1], z * force[2]))
            mixed = plus(total[3], (y * force[2], z * force[0], x * force[1]))
            total = total[0] + energy, plus(total[1], force), diagonal, mixed
            shift = as_reals(candidate.shift)
    if job.pair_values.width > CELL_GRADIENT:
        _add_cell_gradient(job, row, shift, force)
    return Tally(tally.found, tally.queued, total)


def _close_sums(job: CudaJob, row: Row, tally: Tally) -> float:
    group, total = row.group, tally.sums
    energy, force = group_sum(group, total[0]), _vector_sum(group, total[1])
    diagonal, mixed = _vector_sum(group, total[2]), _vector_sum(group, total[3])
    if _is_writer(row):
        sums, k = job.pair_values.sums, job.pair_values.width * row.sorted_index
        sums[k + ENERGY] = energy
        put_vector(sums, k + FORCE, force)
        put_vector(sums, k + VIRIAL, diagonal)
        put_vector(sums, k + VIRIAL + 3, mixed)
    return 0.0


def _try_function(job: CudaJob) -> None:
    """Compiled but never launched. A bad function fails here at once; in a scan, after a minute."""
    job.pair_values.sums[0] = _evaluate_pair(job, job.batch.atoms, job.batch.rows, (1.0, 1.0, 1.0))[
        0
    ]


@functools.cache
def kernels_for(
    pair_fn: PairFunction, columns: int, scan: Any = None, *widths: int
) -> tuple[Any, ...]:
    """The kernels to compile, in order. The last is the one to launch.

    It is a copy of `scan` that adds up a potential or, with no scan, it stores each pair's values.
    `columns` counts an atom's own parameters, and `widths` those of each `TypeParams`.
    """
    evaluate = {_evaluate: evaluator(pair_fn), _read_row: row_reader(columns, _read)}
    evaluate[_read_pair] = _pair_reader(columns, widths)
    if scan is None:
        return (named_for(substituted(_store_values, evaluate), pair_fn, columns, *widths),)
    steps = {
        row_scan.no_sums: _zero_sums,
        row_scan.take_hits: substituted(_add_hits, evaluate),
        row_scan.close_row: _close_sums,
    }
    promises = Promises({"out.action": SUM, "verlet.is_update": 0, "rules.nearest": 0}, READ_ONLY)
    summing = variant(substituted(scan, steps), scan.__name__, promises)
    kernels = substituted(_try_function, evaluate), summing
    return tuple(named_for(kernel, pair_fn, columns, *widths) for kernel in kernels)


def write_atoms(job: CudaJob) -> None:
    pair_values = job.pair_values
    for sorted_index in strided(thread_index(), job.batch.atoms, thread_count()):
        atom, k = (
            grouped_atom(job, job.lookup.order[sorted_index]),
            pair_values.width * sorted_index,
        )
        system = int64(job.batch.atom_systems[atom])
        factor = math.nan if has_fault(job, system) else 1.0
        write_real(pair_values.atom_energies, atom, 0.5 * factor * pair_values.sums[k + ENERGY])
        write_vector(
            pair_values.forces, atom, scaled(vector_at(pair_values.sums, k + FORCE), factor)
        )
        write_integer(pair_values.atom_systems, atom, system)


def reduce_sums(job: CudaJob) -> None:
    """One level of a tree reduction in each system. The order of the additions is fixed."""
    sums, width, step = job.pair_values.sums, job.pair_values.width, job.pair_values.step
    for sorted_index in strided(thread_index(), job.batch.atoms, thread_count()):
        system = system_at(job, sorted_index)
        if (sorted_index - job.systems.offsets[system]) & (FAN_IN * step - 1) == 0:
            end = min(sorted_index + FAN_IN * step, job.systems.offsets[system + 1])
            for field in range(width):
                total = 0.0
                for other in strided(sorted_index, end, step):
                    total += sums[width * other + field]
                sums[width * sorted_index + field] = total


def _half_total(job: CudaJob, system: int, field: int) -> float:
    """Half of a system's sum, because every pair was added in both directions."""
    begin, end = job.systems.offsets[system], job.systems.offsets[system + 1]
    total = job.pair_values.sums[job.pair_values.width * begin + field] if begin < end else 0.0
    return math.nan if has_fault(job, system) else 0.5 * total


def write_systems(job: CudaJob) -> None:
    pair_values = job.pair_values
    for system in strided(thread_index(), job.batch.systems, thread_count()):
        pair_values.ok.bytes[system] = not has_fault(job, system)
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
