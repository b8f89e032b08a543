"""The kernels of a potential: tabulate the atoms, sum over each row, then sum over each system.

A "quad" is a SIMD vector of four float64 values.
"""

import functools
import math
from typing import Any

import numpy as np

from ...._runtime.numba import quads
from ...._runtime.numba.compiler import Kernel, accumulate, helper, kernel
from ...._runtime.numba.native import Span, span_at, window
from ...._runtime.numba.quads import QUAD
from ...core.geometry import Vector, combine, minus, plus, scaled
from ...core.potential_sums import CELL_GRADIENT, ENERGY, FORCE, VIRIAL
from ...core.search_cell import LARGEST_SHIFT
from ...core.verlet_criterion import put_vector, vector_at
from ...inputs.pair_compiler import for_host
from ...inputs.pair_functions import PairFunction, evaluator
from ..access import position, system_index, system_parts, tasks
from ..codes import as_int32
from ..records import SKIPPED, CpuJob, Hits, SystemRecord, Worker
from ..rules import pair_cutoff
from .pair_values import compiled_with, host_reader

# A row's atom, some of its codes, and whether all shifts are zero.
Row = tuple[int, Span[np.uint32], bool]
BLOCK_ATOMS = 512
# The force is a factor times the pair's vector. Evaluating it for this vector gives that factor.
_UNIT_X = (1.0, 0.0, 0.0)
_BATCH = 128  # hits at a time
_PITCH = _BATCH + 8  # the stride of the columns; a power of two would cause cache conflicts


@helper
def _add_scaled(total: Vector, vector: Vector, factor: float) -> Vector:
    return (
        accumulate(total[0], vector[0] * factor),
        accumulate(total[1], vector[1] * factor),
        accumulate(total[2], vector[2] * factor),
    )


@helper
def _integers_at(values: Span[np.int32], k: int) -> Vector:
    return float(values[k]), float(values[k + 1]), float(values[k + 2])


@helper
def _transpose(
    job: CpuJob, system: SystemRecord, row: Row, stride: int, columns: Span[np.float64]
) -> None:
    """Copy the hits' vectors and parameters into columns, repeating the last to fill a quad."""
    (atom, codes, unshifted), bits, last = row, system.image_bits, row[1].size - 1
    table = window(
        job.pair_values.atoms, stride * system.begin, stride * (system.end - system.begin)
    )
    offsets = window(job.pair_values.offsets, QUAD * system.images_begin, QUAD * system.image_count)
    origin, mask = quads.load_vector(job.pair_values.atoms, stride * atom), (1 << bits) - 1
    for k in range(0, codes.size, QUAD):
        p, q = codes[k], codes[min(k + 1, last)]
        r, s = codes[min(k + 2, last)], codes[min(k + 3, last)]
        places = (
            stride * (p >> bits),
            stride * (q >> bits),
            stride * (r >> bits),
            stride * (s >> bits),
        )
        a, b, c, d = _records(table, places, 0)
        a, b, c, d = a - origin, b - origin, c - origin, d - origin
        if not unshifted:
            images = QUAD * (p & mask), QUAD * (q & mask), QUAD * (r & mask), QUAD * (s & mask)
            image_offsets = _records(offsets, images, 0)
            a = a + image_offsets[0]
            b = b + image_offsets[1]
            c = c + image_offsets[2]
            d = d + image_offsets[3]
        quads.store_columns(columns, k, _PITCH, (a, b, c, d))
        for field in range(QUAD, stride, QUAD):
            quads.store_columns(columns, field * _PITCH + k, _PITCH, _records(table, places, field))


@helper
def _records(table: Span[np.float64], places: tuple[int, int, int, int], field: int) -> Any:
    """One quad from each of four records of a table."""
    a, b = quads.load(table, places[0] + field), quads.load(table, places[1] + field)
    return a, b, quads.load(table, places[2] + field), quads.load(table, places[3] + field)


@helper
def _list_shifts(job: CpuJob, system: SystemRecord, row: Row, columns: Span[np.float64]) -> None:
    (atom, codes, _), wraps = row, job.pair_values.wraps
    for k in range(codes.size + -codes.size % QUAD):
        code = codes[min(k, codes.size - 1)]
        other = system.begin + (code >> system.image_bits)
        image = code & ((1 << system.image_bits) - 1)
        moved = minus(vector_at(wraps, 3 * atom), vector_at(wraps, 3 * other))
        shift = plus(_integers_at(job.images, 4 * (system.images_begin + image)), moved)
        columns[k], columns[_PITCH + k], columns[2 * _PITCH + k] = shift


@helper
def _list_cutoffs(job: CpuJob, system: SystemRecord, row: Row, cutoffs: Span[np.float64]) -> None:
    atom, codes, _ = row
    for k in range(codes.size + -codes.size % QUAD):
        other = system.begin + (codes[min(k, codes.size - 1)] >> system.image_bits)
        cutoffs[k] = pair_cutoff(job.rules, atom, other)


@helper
def _column_vector(columns: Span[np.float64], k: int) -> Vector:
    return columns[k], columns[_PITCH + k], columns[2 * _PITCH + k]


def record_size(columns: int) -> int:
    """The floats for an atom's position and parameters, rounded up to whole quads."""
    return (columns + 2) // QUAD * QUAD + QUAD


def scratch_size(stride: int) -> int:
    """One column for each float of a record, three for the shift, one cutoff and two results."""
    return (stride + 6) * _PITCH


@functools.cache
def summing_kernel(
    pair_fn: PairFunction, columns: int, shared: bool, has_pair_cutoffs: bool, cell_gradients: bool
) -> Kernel:
    """The kernel that sums over one row's hits.

    Its inner loops go along columns, and all options are constants, so LLVM vectorises them.
    """
    evaluate, read_row = for_host(evaluator(pair_fn)), host_reader(columns)
    stride = record_size(0 if shared else columns)

    def sum_row(job: CpuJob, system: SystemRecord, worker: Worker, atom: int, hits: Hits) -> int:
        pair_values, cutoff, values = job.pair_values, job.cutoff, worker.columns
        all_codes = span_at(job.sites.codes, hits.address, hits.count)
        shifts = window(values, stride * _PITCH, 3 * _PITCH)
        cutoffs = window(values, (stride + 3) * _PITCH, _PITCH)
        results = window(values, (stride + 4) * _PITCH, 2 * _PITCH)
        own = read_row(
            (pair_values.params, 0, 1) if shared else (pair_values.atoms, stride * atom + 3, 1)
        )
        energy, zero = 0.0, (0.0, 0.0, 0.0)
        total, diagonal, off_diagonal = zero, zero, zero
        a_gradient, b_gradient, c_gradient = zero, zero, zero
        for first in range(0, all_codes.size, _BATCH):
            count = min(all_codes.size - first, _BATCH)
            row = atom, window(all_codes, first, count), hits.unshifted
            _transpose(job, system, row, stride, values)
            if has_pair_cutoffs:
                _list_cutoffs(job, system, row, cutoffs)
            if cell_gradients:
                _list_shifts(job, system, row, shifts)
            # Three loops, because a single one would be a long chain of dependent operations.
            padded = count + QUAD - 1 & -QUAD
            for k in range(padded):
                x, y, z = _column_vector(values, k)
                results[k] = math.sqrt(x * x + y * y + z * z)
            for k in range(padded):
                other = own if shared else read_row((values, 3 * _PITCH + k, _PITCH))
                limit = cutoffs[k] if has_pair_cutoffs else cutoff
                results[_PITCH + k], (results[k], _, _) = evaluate(
                    _UNIT_X, results[k], own, other, limit
                )
            for k in range(padded):
                x, y, z = vector = _column_vector(values, k)
                term, factor = results[_PITCH + k], results[k]
                energy = accumulate(energy, term if k < count else 0.0)
                force = scaled(vector, factor if k < count else 0.0)
                total = _add_scaled(total, force, 1.0)
                diagonal = _add_scaled(diagonal, (x * force[0], y * force[1], z * force[2]), 1.0)
                off_diagonal = _add_scaled(
                    off_diagonal, (y * force[2], z * force[0], x * force[1]), 1.0
                )
                if cell_gradients:
                    a, b, c = _column_vector(shifts, k)
                    a_gradient = _add_scaled(a_gradient, force, a)
                    b_gradient = _add_scaled(b_gradient, force, b)
                    c_gradient = _add_scaled(c_gradient, force, c)
        sums = window(pair_values.sums, pair_values.width * atom, pair_values.width)
        sums[ENERGY] = energy
        put_vector(sums, FORCE, total)
        put_vector(sums, VIRIAL, diagonal)
        put_vector(sums, VIRIAL + 3, off_diagonal)
        if cell_gradients:
            put_vector(sums, CELL_GRADIENT, a_gradient)
            put_vector(sums, CELL_GRADIENT + 3, b_gradient)
            put_vector(sums, CELL_GRADIENT + 6, c_gradient)
        return 0

    return compiled_with(sum_row, pair_fn, columns, shared, has_pair_cutoffs, cell_gradients)


@helper
def _wraps(job: CpuJob, system: SystemRecord, atom: int) -> Vector:
    """An atom's wraps. If they may overflow int32, relative to the system's first atom."""
    if not system.unwrapped:
        return 0.0, 0.0, 0.0
    wraps, own, first = job.wraps, 4 * atom, 4 * system.begin
    far = system.largest_shift >= LARGEST_SHIFT
    return (
        as_int32(wraps[own] - far * wraps[first]),
        as_int32(wraps[own + 1] - far * wraps[first + 1]),
        as_int32(wraps[own + 2] - far * wraps[first + 2]),
    )


@kernel
def tabulate(job: CpuJob, worker: Worker, size: int) -> None:
    """Store each atom's wrapped position next to its parameters, and each image's offset."""
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method != SKIPPED:
            _tabulate(job, system, begin, end, size)


@helper
def _tabulate(job: CpuJob, system: SystemRecord, begin: int, end: int, size: int) -> None:
    pair_values, cell = job.pair_values, system.cell
    table, params, stride = pair_values.atoms, pair_values.params, pair_values.stride
    for image in range(system.image_count if begin == system.begin else 0):
        first = QUAD * (system.images_begin + image)
        put_vector(pair_values.offsets, first, combine(_integers_at(job.images, first), cell))
        pair_values.offsets[first + 3] = 0.0
    for atom in range(begin, end):
        wraps = _wraps(job, system, atom)
        put_vector(table, size * atom, minus(position(job, atom), combine(wraps, cell)))
        if pair_values.wraps.size:
            put_vector(pair_values.wraps, 3 * atom, wraps)
        for column in range(size - 3):
            table[size * atom + 3 + column] = (
                params[stride * atom + column] if column < stride else 0.0
            )


@kernel
def finish_atoms(
    job: CpuJob,
    worker: Worker,
    energies: Span[np.float64],
    forces: Span[np.float64],
    partial_sums: Span[np.float64],
) -> None:
    """Write each atom's results, and sum them for each system within each block of atoms.

    A partial sum has the index `block + system`. The blocks are fixed, so the totals do not depend
    on the number of threads.
    """
    sums, width = job.pair_values.sums, job.pair_values.width
    for first_block, end_block in tasks(job, worker):
        index, begin = -1, first_block * BLOCK_ATOMS
        while begin < min(end_block * BLOCK_ATOMS, job.atom_count):
            index, block = system_index(job, begin, index), begin // BLOCK_ATOMS
            stop = min((block + 1) * BLOCK_ATOMS, job.systems[index].end)
            partial_sum = window(partial_sums, width * (block + index), width)
            faulty = job.systems[index].fault
            for atom in range(begin, stop):
                own = window(sums, width * atom, width)
                for field in range(width if faulty else 0):
                    own[field] = math.nan
                energies[atom] = 0.5 * own[ENERGY]
                put_vector(forces, 3 * atom, vector_at(own, FORCE))
                for field in range(width):
                    partial_sum[field] += own[field]
            begin = stop


@kernel
def add_partial_sums(job: CpuJob, partial_sums: Span[np.float64], totals: Span[np.float64]) -> None:
    """Add up each system's partial sums. They are halved because each pair was counted twice."""
    width = job.pair_values.width
    for index in range(job.system_count):
        system = job.systems[index]
        blocks = (system.end - 1) // BLOCK_ATOMS + 1 if system.end > system.begin else 0
        for field in range(width):
            total = math.nan if system.fault else 0.0
            for block in range(system.begin // BLOCK_ATOMS, blocks):
                total += partial_sums[width * (block + index) + field]
            totals[width * index + field] = 0.5 * total
