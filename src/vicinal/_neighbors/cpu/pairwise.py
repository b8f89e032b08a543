"""The kernels that hold a pair function: one stores its values, and one adds them up."""

import functools
import math
from typing import Any

import numpy as np

from ..._runtime.compiler import Kernel, accumulate, helper, kernel
from ..._runtime.native import Span, point_at, window
from ..drift import put_vector, vector_at
from ..frame import LARGEST_SHIFT
from ..geometry import Vector, combine, distance, minus, plus
from ..pair_compiler import explaining, for_host
from ..pair_functions import PairFunction, evaluator, named_for
from ..request import Request
from ..sums import CELL_SLOPES, ENERGY, FORCE, VIRIAL
from .access import claim_task, position, system_index
from .pairs import as_int32, decode, pair_vector
from .refine import pair_cutoff
from .state import SKIPPED, Job, System, Worker


def _read(table: Span[np.float64], k: int) -> float:
    return table[k]


def _compiled(function: Any, pair_fn: PairFunction, columns: int, *variant: int) -> Kernel:
    compiled = Kernel(named_for(function, pair_fn, columns, *variant))
    with explaining(pair_fn, columns, ""):
        _ = compiled.address
    return compiled


@helper
def _store(
    energies: Span[np.floating], forces: Span[np.floating], slot: int, energy: float, force: Vector
) -> None:
    if energies.size:
        energies[slot] = energy
        put_vector(forces, 3 * slot, force)


@functools.cache
def storing_kernel(pair_fn: PairFunction, columns: int) -> Kernel:
    evaluate = for_host(evaluator(pair_fn, columns, _read))

    def store_row(job: Job, system: System, atom: int, codes: Span[np.uint32], start: int) -> int:
        output, table, stride = job.output, job.pairing.params, job.pairing.stride
        for k in range(codes.size):
            other, vector = (
                decode(job, system, atom, codes[k])[0],
                pair_vector(job, system, atom, codes[k]),
            )
            cutoff = pair_cutoff(job.rules, atom, other) if job.rules.has_limits else output.cutoff
            energy, force = evaluate(
                vector, distance(vector), cutoff, table, stride * atom, stride * other
            )
            _store(output.energies32, output.forces32, start + k, energy, force)
            _store(output.energies64, output.forces64, start + k, energy, force)
        return 0

    return _compiled(store_row, pair_fn, columns)


def aim_values(job: Job, request: Request, cutoff: float, energies: Any, forces: Any) -> None:
    """Say where the values of a request's pair function go."""
    assert request.params is not None
    output = job.output
    output.evaluator = storing_kernel(request.pair_fn, request.params.shape[1]).address
    output.cutoff = cutoff
    for name, values in (("energies", energies), ("forces", forces)):
        for bits in (32, 64):
            point_at(output, f"{name}{bits}", values if 8 * values.itemsize == bits else values[:0])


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


@functools.cache
def summing_kernel(pair_fn: PairFunction, columns: int, ruled: bool, cell_slopes: bool) -> Kernel:
    """Its loop only reads and adds, with no option left open, so that LLVM can vectorise it."""
    evaluate, stride = for_host(evaluator(pair_fn, columns, _read)), 3 + columns

    def sum_row(job: Job, system: System, atom: int, codes: Span[np.uint32]) -> int:
        pairing, bits, begin, own = job.pairing, system.image_bits, system.begin, stride * atom
        table, cutoff, origin = pairing.atoms, job.cutoff, vector_at(pairing.atoms, own)
        offsets = window(pairing.offsets, 3 * system.images_begin, 3 * system.image_count)
        images = window(job.images, 4 * system.images_begin, 4 * system.image_count)
        energy, zero, wraps = 0.0, (0.0, 0.0, 0.0), pairing.wraps
        total, diagonal, mixed, by_a, by_b, by_c = zero, zero, zero, zero, zero, zero
        for k in range(codes.size):
            other, image = begin + (codes[k] >> bits), codes[k] & ((1 << bits) - 1)
            vector = minus(vector_at(table, stride * other), origin)
            x, y, z = vector = plus(vector, vector_at(offsets, 3 * image))
            if ruled:
                cutoff = pair_cutoff(job.rules, atom, other)
            term, force = evaluate(
                vector, math.sqrt(x * x + y * y + z * z), cutoff, table, own + 3, stride * other + 3
            )
            energy, total = accumulate(energy, term), _add_times(total, force, 1.0)
            diagonal = _add_times(diagonal, (x * force[0], y * force[1], z * force[2]), 1.0)
            mixed = _add_times(mixed, (y * force[2], z * force[0], x * force[1]), 1.0)
            if cell_slopes:
                moved = minus(vector_at(wraps, 3 * atom), vector_at(wraps, 3 * other))
                a, b, c = plus(_integers_at(images, 4 * image), moved)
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

    return _compiled(sum_row, pair_fn, columns, ruled, cell_slopes)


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
def tabulate(job: Job, worker: Worker) -> None:
    """Put each atom's wrapped position beside its parameters, and find the offset of each image."""
    pairing = job.pairing
    table, params, columns, stride = pairing.atoms, pairing.params, pairing.columns, pairing.stride
    while True:
        begin, end = claim_task(job, worker)
        if begin >= end:
            return
        index = -1
        while begin < end:
            index = system_index(job, begin, index)
            system = job.systems[index]
            stop, cell = min(end, system.end), system.cell
            if system.method != SKIPPED:
                for image in range(system.image_count if begin == system.begin else 0):
                    shift = _integers_at(job.images, 4 * (system.images_begin + image))
                    put_vector(
                        pairing.offsets, 3 * (system.images_begin + image), combine(shift, cell)
                    )
                for atom in range(begin, stop):
                    wraps, first = _wraps(job, system, atom), (3 + columns) * atom
                    put_vector(table, first, minus(position(job, atom), combine(wraps, cell)))
                    if pairing.wraps.size:
                        put_vector(pairing.wraps, 3 * atom, wraps)
                    for column in range(columns):
                        table[first + 3 + column] = params[stride * atom + column]
            begin = stop


@kernel
def add_up(job: Job, totals: Span[np.float64]) -> None:
    """Add the atoms' sums in their order, which no thread count changes."""
    sums, width = job.pairing.sums, job.pairing.width
    for index in range(job.system_count):
        system, total = job.systems[index], window(totals, width * index, width)
        for field in range(width):
            total[field] = math.nan if system.fault else 0.0
        for atom in range(system.begin, system.end):
            for field in range(width):
                if system.fault:
                    sums[width * atom + field] = math.nan
                total[field] += sums[width * atom + field]
