"""The transpose of the map: from vectors to sums for each atom and each cell.

Each chunk has its own partial sums for the atoms and cells that it can reach, and these are added
in the order of the chunks.
"""

import math
from typing import Any

import numpy as np

from ...._runtime.numba import quads, triples
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span
from ...._runtime.numba.quads import QUAD
from ...._runtime.numba.triples import Triple, splat
from .chunks import (
    FAULTY,
    FIRST_SUM,
    HIGH_ATOM,
    HIGH_CELL,
    LOW_ATOM,
    LOW_CELL,
    MapJob,
    cell_index,
    cell_of,
    chunk_at,
    chunk_rows,
    claimed_tasks,
    fill_range,
    flag_bad_index,
    image_offset,
    row_at,
)

_ATOMS_PER_TASK = 1024


@kernel
def begin_transpose(
    job: MapJob,
    vectors32: Span[np.float32],
    vectors64: Span[np.float64],
    atom_totals32: Span[np.float32],
    atom_totals64: Span[np.float64],
    cell_totals32: Span[np.float32],
    cell_totals64: Span[np.float64],
    sums: Span[np.float64],
) -> None:
    job.vectors32, job.vectors64, job.sums = vectors32, vectors64, sums
    job.atom_totals32, job.atom_totals64 = atom_totals32, atom_totals64
    job.cell_totals32, job.cell_totals64 = cell_totals32, cell_totals64


@kernel
def bind_distances(
    job: MapJob,
    weights32: Span[np.float32],
    weights64: Span[np.float64],
    distances32: Span[np.float32],
    distances64: Span[np.float64],
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    cells: Span[np.float64],
) -> None:
    job.weights32, job.weights64 = weights32, weights64
    job.distances32, job.distances64 = distances32, distances64
    job.positions32, job.positions64, job.cells = positions32, positions64, cells


@helper
def _add(sums: Span[np.float64], index: int, term: Triple) -> None:
    quads.store(sums, QUAD * index, quads.load(sums, QUAD * index) + term)


@helper
def _sum_origins(chunk: Span[np.int64]) -> tuple[int, int, int]:
    """The indices that the chunk's sums for atom 0 and for cell 0 would have, and their end."""
    cells = chunk[FIRST_SUM] + chunk[HIGH_ATOM] - chunk[LOW_ATOM] - 3 * chunk[LOW_CELL]
    return chunk[FIRST_SUM] - chunk[LOW_ATOM], cells, cells + 3 * chunk[HIGH_CELL]


@helper
def _sum_chunk(
    job: MapJob, index: int, neighbors: Any, given: Any, cells: Span[np.float64], sums: Any
) -> None:
    vectors, weights, distances, positions = given
    shifts, has_cells, chunk = job.shifts, job.cell_count > 0, chunk_at(job, index)
    (first_row, row_end), zero = chunk_rows(job, index), splat(0.0)
    atom_sums, cell_sums, sums_end = _sum_origins(chunk)
    fill_range(sums, QUAD * chunk[FIRST_SUM], QUAD * sums_end, 0.0)
    for row in range(first_row, row_end):
        begin, end, atom, system = row_at(job, row)
        if system == FAULTY:
            continue
        low, high = job.system_ranges[2 * system], job.system_ranges[2 * system + 1]
        origin = triples.load(positions, 3 * atom) if weights.size else zero
        cell = cell_of(cells, system)
        row_sum, a_sum, b_sum, c_sum = zero, zero, zero, zero
        for slot in range(begin, end):
            j = neighbors[slot]
            if not low <= j < high:
                flag_bad_index(job)
                return
            term = triples.load(vectors, 3 * slot) if vectors.size else zero
            shift = triples.load(shifts, 3 * slot) if has_cells or cells.size else zero
            if weights.size and distances[slot] > 0.0:
                vector = triples.load(positions, 3 * j) - origin + image_offset(shift, cell)
                term = term + vector * splat(weights[slot] / distances[slot])
            _add(sums, atom_sums + j, term)
            row_sum = row_sum - term
            if has_cells:
                a, b, c = triples.components(shift)
                a_sum, b_sum, c_sum = a_sum + a * term, b_sum + b * term, c_sum + c * term
        _add(sums, atom_sums + atom, row_sum)
        if has_cells:
            first = cell_sums + 3 * cell_index(job, system)
            _add(sums, first, a_sum)
            _add(sums, first + 1, b_sum)
            _add(sums, first + 2, c_sum)


@helper
def _sum_chunks(job: MapJob, given: Any, cells: Span[np.float64], sums: Span[np.float64]) -> None:
    for index, _ in claimed_tasks(job, job.chunk_count):
        if job.neighbors32.size:
            _sum_chunk(job, index, job.neighbors32, given, cells, sums)
        else:
            _sum_chunk(job, index, job.neighbors64, given, cells, sums)


@kernel
def sum_pairs(job: MapJob, _thread: int) -> None:
    if job.is_single:
        single = job.vectors32, job.weights32, job.distances32, job.positions32
        _sum_chunks(job, single, job.cells, job.sums)
    else:
        double = job.vectors64, job.weights64, job.distances64, job.positions64
        _sum_chunks(job, double, job.cells, job.sums)


@helper
def _total_range(
    job: MapJob, sums: Span[np.float64], begin: int, end: int, of_cells: bool, totals: Any
) -> None:
    """Add up the partial sums for a range of atoms, or of the rows of the cells."""
    low, high, rows = (LOW_CELL, HIGH_CELL, 3) if of_cells else (LOW_ATOM, HIGH_ATOM, 1)
    first, last = job.chunk_count, 0
    for index in range(job.chunk_count):
        if rows * chunk_at(job, index)[low] < end and begin < rows * chunk_at(job, index)[high]:
            first, last = min(first, index), index + 1
    for k in range(begin, end):
        total = splat(0.0)
        for index in range(first, last):
            chunk = chunk_at(job, index)
            if rows * chunk[low] <= k < rows * chunk[high]:
                atom_sums, cell_sums, _ = _sum_origins(chunk)
                place = k + (cell_sums if of_cells else atom_sums)
                total = total + quads.load(sums, QUAD * place)
        triples.store(totals, 3 * k, total)


@helper
def _total_tasks(job: MapJob, sums: Span[np.float64], positions: Any, cells: Any) -> None:
    """A task takes a range of the atoms and, if there are that many, of the cells."""
    for index, _ in claimed_tasks(job, max(job.atoms, job.cell_count) // _ATOMS_PER_TASK + 1):
        begin = _ATOMS_PER_TASK * index
        end = min(begin + _ATOMS_PER_TASK, job.atoms)
        _total_range(job, sums, begin, end, False, positions)
        for atom in range(begin, end):
            if job.atom_systems[atom] == FAULTY:
                fill_range(positions, 3 * atom, 3 * atom + 3, math.nan)

        end = min(begin + _ATOMS_PER_TASK, job.cell_count)
        _total_range(job, sums, 3 * begin, 3 * end, True, cells)
        has_shared_cell = begin == 0 and job.cell_count == 1
        for system in range(begin, job.intact.size if has_shared_cell else end):
            if not job.intact[system]:
                first = 9 * cell_index(job, system)
                fill_range(cells, first, first + 9, math.nan)


@kernel
def total_sums(job: MapJob, _thread: int) -> None:
    if job.is_single:
        _total_tasks(job, job.sums, job.atom_totals32, job.cell_totals32)
    else:
        _total_tasks(job, job.sums, job.atom_totals64, job.cell_totals64)
