"""The map from positions and cells to the vectors of given pairs, and its transpose.

The transpose adds to the atoms at both ends of each pair. Atomic sums of floats would depend on
the order of the threads, so it adds integers. One pass over the pairs finds the largest term of
each sum. A second adds the terms in fixed point, relative to that one, in two 64-bit words.

These kernels cannot raise, so an index that is out of range makes every output NaN.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.host import INT32
from ..._runtime.cuda.driver import Stream
from ..._runtime.cuda.intrinsics import (
    WARP,
    Pointer,
    atomic_add,
    atomic_max,
    bits_of,
    float_of,
    int64,
    lane,
    strided,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
    warp_sum,
)
from ..._runtime.cuda.parameters import Parameters
from ...errors import InputError
from ..core.geometry import Vector, minus, plus, scaled
from ..results.pair_rows import CHANGED_INDICES, MapSizes, PairRows, checked_sizes
from .access import read_integer, read_vector, write_real, write_vector
from .records import Integers, Reals

# `MapJob.scratch` starts as zeros. It holds these flags, each atom's system plus 1, and the sums.
_BAD_INDEX, _ANY_FAULT, _ATOM_SYSTEMS = range(3)
_LARGEST, _HIGH, _LOW, _SUM_SIZE = range(4)
_FAULTY = -1  # in place of an atom's system
_MAGNITUDE, _FRACTION_BITS, _EXPONENT_BIAS, _NOT_FINITE = 2**63 - 1, 52, 1023, 2047
# A warp takes a run of rows, and adds to a cell once for them all. The runs depend on the number of
# rows alone, since they decide how the terms are rounded.
_MAX_RUNS = 8192


class MapJob(NamedTuple):
    neighbors: Integers
    shifts: Integers
    counts: Integers
    ptr: Integers
    targets: Integers
    offsets: Integers
    labels: Integers
    intact: Pointer[np.uint8]
    positions: Reals
    cells: Reals
    vectors: Reals
    scratch: Pointer[np.int64]
    slots: int
    rows: int
    width: int
    atoms: int
    systems: int
    cell_count: int
    run_rows: int
    word_bits: int  # what a term may take of each word, so that no sum overflows
    is_adding: int  # whether this is the second pass


def label_atoms(job: MapJob) -> None:
    """After a fault the offsets and labels may hold anything. An atom they miss stays faulty."""
    for k in strided(thread_index(), job.atoms, thread_count()):
        system, end = 0, job.systems - 1
        while system < end and job.offsets.width:
            middle = (system + end) >> 1
            if read_integer(job.offsets, middle + 1) <= k:
                system = middle + 1
            else:
                end = middle
        atom = read_integer(job.labels, k) if job.labels.width else k
        if 0 <= atom < job.atoms and system < job.systems and job.intact[system]:
            job.scratch[_ATOM_SYSTEMS + atom] = system + 1
    for system in strided(thread_index(), job.systems, thread_count()):
        if not job.intact[system]:
            job.scratch[_ANY_FAULT] = 1


def _system_of(job: MapJob, atom: int) -> int:
    return int64(job.scratch[_ATOM_SYSTEMS + atom] - 1)


def _row(job: MapJob, row: int) -> tuple[int, int, int, int]:
    """Its first slot, the end of its pairs, its atom and its system. A bad row has no pairs."""
    count = read_integer(job.counts, row)
    begin = read_integer(job.ptr, row) if job.ptr.width else row * job.width
    atom = read_integer(job.targets, row) if job.targets.width else row
    if count > 0 and 0 <= begin <= job.slots - count and 0 <= atom < job.atoms:
        return begin, begin + count, atom, _system_of(job, atom)
    if count:
        job.scratch[_BAD_INDEX] = 1
    return 0, 0, 0, _FAULTY


def _neighbor(job: MapJob, slot: int) -> int:
    """Always a valid atom."""
    j = read_integer(job.neighbors, slot)
    if 0 <= j < job.atoms:
        return j
    job.scratch[_BAD_INDEX] = 1
    return 0


def _shift(job: MapJob, slot: int, axis: int) -> float:
    return float(np.float64(job.shifts.words[3 * slot + axis]))


def _cell_index(job: MapJob, system: int) -> int:
    return system if job.cell_count > 1 else 0


def write_pair_vectors(job: MapJob) -> None:
    for row in strided(warp_index(), job.rows, warp_count()):
        begin, end, atom, system = _row(job, row)
        for slot in strided(begin + lane(), end, WARP):
            vector = math.nan, math.nan, math.nan
            if system != _FAULTY:
                neighbor = read_vector(job.positions, _neighbor(job, slot))
                offset = 0.0, 0.0, 0.0
                for axis in range(3 if job.cell_count else 0):
                    shift = _shift(job, slot, axis)
                    if shift != 0.0:  # the row of an open axis may hold anything
                        edge = read_vector(job.cells, 3 * _cell_index(job, system) + axis)
                        offset = plus(offset, scaled(edge, shift))
                vector = plus(minus(neighbor, read_vector(job.positions, atom)), offset)
            write_vector(job.vectors, slot, vector)


def spoil_pair_vectors(job: MapJob) -> None:
    if job.scratch[_BAD_INDEX]:
        for k in strided(thread_index(), 3 * job.slots, thread_count()):
            write_real(job.vectors, k, math.nan)


def _sum_place(job: MapJob, index: int) -> int:
    """The sums for the positions come first, then those for the cells."""
    return _ATOM_SYSTEMS + job.atoms + _SUM_SIZE * index


def _times_power_of_two(value: float, exponent: int) -> float:
    """In two steps, since the power itself may be out of range."""
    half = exponent >> 1
    value *= float_of(_EXPONENT_BIAS + half << _FRACTION_BITS)
    return float(value * float_of(_EXPONENT_BIAS + exponent - half << _FRACTION_BITS))


def _unit_exponent(job: MapJob, place: int) -> tuple[int, bool]:
    """The power of two that 1 stands for in a sum's high word, and whether its terms are finite."""
    biased = job.scratch[place + _LARGEST] >> _FRACTION_BITS
    return biased - _EXPONENT_BIAS + 1 - job.word_bits, biased != _NOT_FINITE


def _add_term(job: MapJob, index: int, term: float) -> None:
    place, magnitude = _sum_place(job, index), bits_of(term) & _MAGNITUDE
    if not job.is_adding:
        if job.scratch[place + _LARGEST] < magnitude:
            atomic_max(job.scratch, place + _LARGEST, magnitude)
        return
    exponent, is_finite = _unit_exponent(job, place)
    if is_finite and magnitude:
        units = _times_power_of_two(term, -exponent)
        high = int64(units)
        low = int64(_times_power_of_two(units - high, job.word_bits))
        atomic_add(job.scratch, place + _HIGH, high)
        if low:  # the high word holds most terms that come from float32
            atomic_add(job.scratch, place + _LOW, low)


def _add_vector(job: MapJob, index: int, vector: Vector) -> None:
    _add_term(job, 3 * index, vector[0])
    _add_term(job, 3 * index + 1, vector[1])
    _add_term(job, 3 * index + 2, vector[2])


def _add_from_warp(job: MapJob, index: int, vector: Any) -> None:
    x, y, z = warp_sum(vector[0]), warp_sum(vector[1]), warp_sum(vector[2])
    if lane() < 3:
        _add_term(job, 3 * index + lane(), x if lane() == 0 else y if lane() == 1 else z)


def _sum_rows_of_one_cell(job: MapJob, row: int, row_end: int) -> int:
    """Stops at a row of another cell, and returns it."""
    zero, cell = (0.0, 0.0, 0.0), _FAULTY
    a_sum, b_sum, c_sum = zero, zero, zero
    while row < row_end:
        begin, end, atom, system = _row(job, row)
        if system != _FAULTY:
            if cell != _FAULTY and cell != _cell_index(job, system):
                break
            cell, row_sum = _cell_index(job, system), zero
            for slot in strided(begin + lane(), end, WARP):
                term = read_vector(job.vectors, slot)
                _add_vector(job, _neighbor(job, slot), term)
                row_sum = minus(row_sum, term)
                if job.cell_count:
                    a_sum = plus(a_sum, scaled(term, _shift(job, slot, 0)))
                    b_sum = plus(b_sum, scaled(term, _shift(job, slot, 1)))
                    c_sum = plus(c_sum, scaled(term, _shift(job, slot, 2)))
            _add_from_warp(job, atom, row_sum)
        row += 1
    if job.cell_count and cell != _FAULTY:
        _add_from_warp(job, job.atoms + 3 * cell, a_sum)
        _add_from_warp(job, job.atoms + 3 * cell + 1, b_sum)
        _add_from_warp(job, job.atoms + 3 * cell + 2, c_sum)
    return row


def sum_pair_vectors(job: MapJob) -> None:
    for first in strided(warp_index() * job.run_rows, job.rows, warp_count() * job.run_rows):
        row, row_end = first, min(first + job.run_rows, job.rows)
        while row < row_end:
            row = _sum_rows_of_one_cell(job, row, row_end)


def _total(job: MapJob, index: int, is_faulty: bool) -> float:
    place = _sum_place(job, index)
    exponent, is_finite = _unit_exponent(job, place)
    if is_faulty or job.scratch[_BAD_INDEX] or not is_finite:
        return math.nan
    low = _times_power_of_two(np.float64(job.scratch[place + _LOW]), -job.word_bits)
    return _times_power_of_two(job.scratch[place + _HIGH] + low, exponent)


def write_pair_sums(job: MapJob) -> None:
    for atom in strided(thread_index(), job.atoms, thread_count()):
        for k in range(3 * atom, 3 * atom + 3):
            write_real(job.positions, k, _total(job, k, _system_of(job, atom) == _FAULTY))
    for cell in strided(thread_index(), job.cell_count, thread_count()):
        is_faulty = job.intact[cell] == 0 if job.cell_count > 1 else job.scratch[_ANY_FAULT] != 0
        for k in range(9 * cell, 9 * cell + 9):
            write_real(job.cells, k, _total(job, 3 * job.atoms + k, is_faulty))


def scratch_words(atoms: int, cells: int, transposed: bool) -> int:
    return _ATOM_SYSTEMS + atoms + transposed * _SUM_SIZE * (3 * atoms + 9 * cells)


def _start(stream: Stream, rows: PairRows, sizes: MapSizes, scratch: DeviceArray) -> Parameters:
    is_narrow = any(array is not None and array.dtype.itemsize < 4 for array in rows[:-1])
    if is_narrow or rows.shifts.dtype != INT32:
        raise InputError(CHANGED_INDICES)
    job = stream.parameters(MapJob)
    for name, array in zip(rows._fields[:-1], rows, strict=False):
        job[f"{name}.words"] = 0 if array is None else array.address
        job[f"{name}.width"] = 0 if array is None else array.dtype.itemsize
    job.set(intact=rows.intact.address, scratch=scratch.address, slots=sizes.slots, rows=sizes.rows)
    job.set(width=sizes.width, atoms=sizes.atoms, systems=sizes.systems, cell_count=sizes.cells)
    job["run_rows"] = sizes.rows // _MAX_RUNS + 1
    job["word_bits"] = 62 - (sizes.slots + sizes.rows).bit_length()
    _set_frame(job, (), None, None, None)
    stream.clear(scratch.address, 8 * (_ATOM_SYSTEMS + sizes.atoms))
    stream.launch(label_atoms, max(sizes.atoms, sizes.systems), job)
    return job


def _set_frame(job: Parameters, index: tuple[int, ...], *arrays: DeviceArray | None) -> None:
    for name, array in zip(("positions", "cells", "vectors"), arrays, strict=True):
        for k in index:
            array = None if array is None else array[k]
        job[f"{name}.single"] = job[f"{name}.double"] = 0 if array is None else array.address
        job[f"{name}.width"] = 0 if array is None else array.dtype.itemsize


def write_vectors(
    stream: Stream,
    rows: PairRows,
    positions: DeviceArray,
    cells: DeviceArray | None,
    vectors: DeviceArray,
    scratch: DeviceArray,
) -> None:
    sizes = checked_sizes(rows, positions, cells, vectors)
    job = _start(stream, rows, sizes, scratch)
    stream.clear(vectors.address, vectors.nbytes)
    for index in np.ndindex(positions.shape[:-2]):
        _set_frame(job, index, positions, cells, vectors)
        stream.launch(write_pair_vectors, WARP * sizes.rows, job)
        stream.launch(spoil_pair_vectors, min(sizes.slots, WARP * WARP), job)


def write_transposed(
    stream: Stream,
    rows: PairRows,
    vectors: DeviceArray,
    positions: DeviceArray,
    cells: DeviceArray | None,
    scratch: DeviceArray,
) -> None:
    sizes = checked_sizes(rows, positions, cells, vectors)
    job, before_sums = _start(stream, rows, sizes, scratch), 8 * (_ATOM_SYSTEMS + sizes.atoms)
    for index in np.ndindex(positions.shape[:-2]):
        _set_frame(job, index, positions, cells, vectors)
        stream.clear(scratch.address + before_sums, scratch.nbytes - before_sums)
        for is_adding in (0, 1):
            job["is_adding"] = is_adding
            stream.launch(sum_pair_vectors, WARP * min(sizes.rows, _MAX_RUNS), job)
        stream.launch(write_pair_sums, max(sizes.atoms, sizes.cells), job)
