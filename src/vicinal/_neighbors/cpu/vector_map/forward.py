"""The map from positions and cells to the vectors of given pairs."""

import math
from typing import Any

import numpy as np

from ...._runtime.numba import triples
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span
from .chunks import (
    FAULTY,
    MapJob,
    cell_of,
    chunk_rows,
    claimed_tasks,
    fill_range,
    flag_bad_index,
    image_offset,
    row_at,
)


@helper
def _clear_gaps(job: MapJob, vectors: Any) -> None:
    """If the rows are not in the order of their slots, this clears some pairs too."""
    cleared = job.packed_end
    for row in range(0 if cleared else job.counts.size):
        begin, end, _, _ = row_at(job, row)
        fill_range(vectors, 3 * cleared, 3 * begin, 0.0)
        cleared = max(cleared, end)
    fill_range(vectors, 3 * cleared, vectors.size, 0.0)


@kernel
def begin_map(
    job: MapJob,
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    cells: Span[np.float64],
    vectors32: Span[np.float32],
    vectors64: Span[np.float64],
) -> None:
    job.positions32, job.positions64, job.cells = positions32, positions64, cells
    job.vectors32, job.vectors64 = vectors32, vectors64
    if job.is_single:
        _clear_gaps(job, vectors32)
    else:
        _clear_gaps(job, vectors64)


@helper
def _write_chunk(
    job: MapJob, index: int, neighbors: Any, positions: Any, cells: Span[np.float64], vectors: Any
) -> None:
    shifts, (first_row, row_end) = job.shifts, chunk_rows(job, index)
    for row in range(first_row, row_end):
        begin, end, atom, system = row_at(job, row)
        if system == FAULTY:
            fill_range(vectors, 3 * begin, 3 * end, math.nan)
            continue
        low, high = job.system_ranges[2 * system], job.system_ranges[2 * system + 1]
        origin, cell = triples.load(positions, 3 * atom), cell_of(cells, system)
        for slot in range(begin, end):
            j = neighbors[slot]
            if not low <= j < high:
                flag_bad_index(job)
                return
            vector = triples.load(positions, 3 * j) - origin
            if cells.size:
                vector = vector + image_offset(triples.load(shifts, 3 * slot), cell)
            triples.store(vectors, 3 * slot, vector)


@helper
def _write_chunks(job: MapJob, positions: Any, cells: Span[np.float64], vectors: Any) -> None:
    for index, _ in claimed_tasks(job, job.chunk_count):
        if job.neighbors32.size:
            _write_chunk(job, index, job.neighbors32, positions, cells, vectors)
        else:
            _write_chunk(job, index, job.neighbors64, positions, cells, vectors)


@kernel
def map_chunks(job: MapJob, _thread: int) -> None:
    if job.is_single:
        _write_chunks(job, job.positions32, job.cells, job.vectors32)
    else:
        _write_chunks(job, job.positions64, job.cells, job.vectors64)
