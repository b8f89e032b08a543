"""The kernels of a potential: tabulate the atoms, add up each row, then each system."""

import functools
import math
from typing import Any

import numpy as np

from ..._runtime import quads
from ..._runtime.compiler import Kernel, accumulate, helper, kernel
from ..._runtime.native import Span, span_at, window
from ..._runtime.quads import QUAD
from ..drift import put_vector, vector_at
from ..frame import LARGEST_SHIFT
from ..geometry import Vector, combine, minus, plus, scaled
from ..pair_compiler import for_host
from ..pair_functions import PairFunction, evaluator
from ..sums import CELL_SLOPES, ENERGY, FORCE, VIRIAL
from .access import position, system_index, system_parts, tasks
from .pairs import as_int32
from .pairwise import compiled_with, host_reader
from .refine import pair_cutoff
from .state import SKIPPED, Hits, Job, System, Worker

Row = tuple[int, Span[np.uint32], bool]  # its atom, some of its codes, and if it is unshifted
BLOCK_ATOMS = 512
_UNIT_X = (1.0, 0.0, 0.0)  # for which a radial force is the factor that makes it of any vector
_BATCH = 128  # hits at a time
_PITCH = _BATCH + 8  # between columns, which a power of two would put in the same cache sets


@helper
def _add_times(total: Vector, vector: Vector, factor: float) -> Vector:
    return (
        accumulate(total[0], vector[0] * factor),
        accumulate(total[1], vector[1] * factor),
        accumulate(total[2], vector[2] * factor),
    )


@helper
def _integers_at(values: Span[np.int32], k: int) -> Vector:
    return float(values[k]), float(values[k + 1]), float(values[k + 2])


@helper
def _transpose(job: Job, system: System, row: Row, stride: int, columns: Span[np.float64]) -> None:
    """Lay the hits' vectors and parameters side by side, repeating the last to fill a quad."""
    (atom, codes, unshifted), bits, last = row, system.image_bits, row[1].size - 1
    table = window(job.pairing.atoms, stride * system.begin, stride * (system.end - system.begin))
    offsets = window(job.pairing.offsets, QUAD * system.images_begin, QUAD * system.image_count)
    origin, mask = quads.load_vector(job.pairing.atoms, stride * atom), (1 << bits) - 1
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
            moves = _records(offsets, images, 0)
            a, b, c, d = a + moves[0], b + moves[1], c + moves[2], d + moves[3]
        quads.store_columns(columns, k, _PITCH, (a, b, c, d))
        for field in range(QUAD, stride, QUAD):
            quads.store_columns(columns, field * _PITCH + k, _PITCH, _records(table, places, field))


@helper
def _records(table: Span[np.float64], places: tuple[int, int, int, int], field: int) -> Any:
    a, b = quads.load(table, places[0] + field), quads.load(table, places[1] + field)
    return a, b, quads.load(table, places[2] + field), quads.load(table, places[3] + field)


@helper
def _list_shifts(job: Job, system: System, row: Row, columns: Span[np.float64]) -> None:
    (atom, codes, _), wraps = row, job.pairing.wraps
    for k in range(codes.size + -codes.size % QUAD):
        code = codes[min(k, codes.size - 1)]
        other, image = (
            system.begin + (code >> system.image_bits),
            code & ((1 << system.image_bits) - 1),
        )
        moved = minus(vector_at(wraps, 3 * atom), vector_at(wraps, 3 * other))
        shift = plus(_integers_at(job.images, 4 * (system.images_begin + image)), moved)
        columns[k], columns[_PITCH + k], columns[2 * _PITCH + k] = shift


@helper
def _list_cutoffs(job: Job, system: System, row: Row, cutoffs: Span[np.float64]) -> None:
    atom, codes, _ = row
    for k in range(codes.size + -codes.size % QUAD):
        other = system.begin + (codes[min(k, codes.size - 1)] >> system.image_bits)
        cutoffs[k] = pair_cutoff(job.rules, atom, other)


@helper
def _column_vector(columns: Span[np.float64], k: int) -> Vector:
    return columns[k], columns[_PITCH + k], columns[2 * _PITCH + k]


def record_size(columns: int) -> int:
    """Of an atom's position and its own parameters, in whole quads."""
    return (columns + 2) // QUAD * QUAD + QUAD


def scratch_size(stride: int) -> int:
    """Beside those of the records there are columns for the shift, the cutoff and two results."""
    return (stride + 6) * _PITCH


@functools.cache
def summing_kernel(
    pair_fn: PairFunction, columns: int, shared: bool, ruled: bool, cell_slopes: bool
) -> Kernel:
    """Its inner loops go along columns, with no option left open, so LLVM vectorises them."""
    evaluate, read_row = for_host(evaluator(pair_fn)), host_reader(columns)
    stride = record_size(0 if shared else columns)

    def sum_row(job: Job, system: System, worker: Worker, atom: int, hits: Hits) -> int:
        pairing, cutoff, values = job.pairing, job.cutoff, worker.columns
        all_codes = span_at(job.sites.codes, hits.address, hits.count)
        shifts = window(values, stride * _PITCH, 3 * _PITCH)
        cutoffs = window(values, (stride + 3) * _PITCH, _PITCH)
        results = window(values, (stride + 4) * _PITCH, 2 * _PITCH)
        own = read_row((pairing.params, 0, 1) if shared else (pairing.atoms, stride * atom + 3, 1))
        energy, zero = 0.0, (0.0, 0.0, 0.0)
        total, diagonal, mixed, by_a, by_b, by_c = zero, zero, zero, zero, zero, zero
        for first in range(0, all_codes.size, _BATCH):
            count = min(all_codes.size - first, _BATCH)
            row = atom, window(all_codes, first, count), hits.unshifted
            _transpose(job, system, row, stride, values)
            if ruled:
                _list_cutoffs(job, system, row, cutoffs)
            if cell_slopes:
                _list_shifts(job, system, row, shifts)
            # One loop would be a single long chain of operations that wait for each other.
            padded = count + QUAD - 1 & -QUAD
            for k in range(padded):
                x, y, z = _column_vector(values, k)
                results[k] = math.sqrt(x * x + y * y + z * z)
            for k in range(padded):
                other = own if shared else read_row((values, 3 * _PITCH + k, _PITCH))
                limit = cutoffs[k] if ruled else cutoff
                results[_PITCH + k], (results[k], _, _) = evaluate(
                    _UNIT_X, results[k], own, other, limit
                )
            for k in range(padded):
                x, y, z = vector = _column_vector(values, k)
                term, factor = results[_PITCH + k], results[k]
                energy = accumulate(energy, term if k < count else 0.0)
                force = scaled(vector, factor if k < count else 0.0)
                total = _add_times(total, force, 1.0)
                diagonal = _add_times(diagonal, (x * force[0], y * force[1], z * force[2]), 1.0)
                mixed = _add_times(mixed, (y * force[2], z * force[0], x * force[1]), 1.0)
                if cell_slopes:
                    a, b, c = _column_vector(shifts, k)
                    by_a, by_b = _add_times(by_a, force, a), _add_times(by_b, force, b)
                    by_c = _add_times(by_c, force, c)
        sums = window(pairing.sums, pairing.width * atom, pairing.width)
        sums[ENERGY] = energy
        put_vector(sums, FORCE, total)
        put_vector(sums, VIRIAL, diagonal)
        put_vector(sums, VIRIAL + 3, mixed)
        if cell_slopes:
            put_vector(sums, CELL_SLOPES, by_a)
            put_vector(sums, CELL_SLOPES + 3, by_b)
            put_vector(sums, CELL_SLOPES + 6, by_c)
        return 0

    return compiled_with(sum_row, pair_fn, columns, shared, ruled, cell_slopes)


@helper
def _wraps(job: Job, system: System, atom: int) -> Vector:
    """They are kept modulo 2**32, so far out only their differences count."""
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
def tabulate(job: Job, worker: Worker, size: int) -> None:
    """Put each atom's wrapped position beside its parameters, and find the offset of each image."""
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method != SKIPPED:
            _tabulate(job, system, begin, end, size)


@helper
def _tabulate(job: Job, system: System, begin: int, end: int, size: int) -> None:
    pairing, cell = job.pairing, system.cell
    table, params, stride = pairing.atoms, pairing.params, pairing.stride
    for image in range(system.image_count if begin == system.begin else 0):
        first = QUAD * (system.images_begin + image)
        put_vector(pairing.offsets, first, combine(_integers_at(job.images, first), cell))
        pairing.offsets[first + 3] = 0.0
    for atom in range(begin, end):
        wraps = _wraps(job, system, atom)
        put_vector(table, size * atom, minus(position(job, atom), combine(wraps, cell)))
        if pairing.wraps.size:
            put_vector(pairing.wraps, 3 * atom, wraps)
        for column in range(size - 3):
            table[size * atom + 3 + column] = (
                params[stride * atom + column] if column < stride else 0.0
            )


@kernel
def finish_atoms(
    job: Job,
    worker: Worker,
    energies: Span[np.float64],
    forces: Span[np.float64],
    parts: Span[np.float64],
) -> None:
    """Write each atom's results, and add up each system's part of a block of atoms.

    The parts are numbered by block plus system. Their order is all that decides the totals.
    """
    sums, width = job.pairing.sums, job.pairing.width
    for first_block, end_block in tasks(job, worker):
        index, begin = -1, first_block * BLOCK_ATOMS
        while begin < min(end_block * BLOCK_ATOMS, job.atom_count):
            index, block = system_index(job, begin, index), begin // BLOCK_ATOMS
            stop = min((block + 1) * BLOCK_ATOMS, job.systems[index].end)
            part, faulty = window(parts, width * (block + index), width), job.systems[index].fault
            for atom in range(begin, stop):
                own = window(sums, width * atom, width)
                for field in range(width if faulty else 0):
                    own[field] = math.nan
                energies[atom] = 0.5 * own[ENERGY]
                put_vector(forces, 3 * atom, vector_at(own, FORCE))
                for field in range(width):
                    part[field] += own[field]
            begin = stop


@kernel
def add_parts(job: Job, parts: Span[np.float64], totals: Span[np.float64]) -> None:
    width = job.pairing.width
    for index in range(job.system_count):
        system = job.systems[index]
        blocks = (system.end - 1) // BLOCK_ATOMS + 1 if system.end > system.begin else 0
        for field in range(width):
            total = math.nan if system.fault else 0.0
            for block in range(system.begin // BLOCK_ATOMS, blocks):
                total += parts[width * (block + index) + field]
            totals[width * index + field] = 0.5 * total
