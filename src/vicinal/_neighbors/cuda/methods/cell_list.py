"""Cell lists: test the atoms of nearby bins, with a thread per row or a block per pair of bins."""

import numpy as np

from ...._runtime.cuda.intrinsics import (
    Pointer,
    block_count,
    block_index,
    int64,
    lane,
    thread_count,
    thread_in_block,
    thread_index,
)
from ..access import integer
from ..codes import Image
from ..grid import bin_of, folded
from ..phases.row_filter import (
    MAX_PAIRS_IN_A_ROW,
    Row,
    first_row,
    for_each_image,
    fraction_reach,
    no_pairs,
    open_row,
    scan_run,
    search_row,
)
from ..records import CELL_TASKS, COUNT, DIMENSIONS, SEARCHED, STENCIL, CudaJob, SystemRecords
from .tiles import scan_tiles


def _entry_start(starts: Pointer[np.int32], systems: SystemRecords, system: int, entry: int) -> int:
    begin, end = systems.offsets[system], systems.offsets[system + 1]
    return int64(starts[begin + entry]) if begin + entry < end else end


def _bins_in_reach(
    systems: SystemRecords, row: Row, axis: int, fraction: float
) -> tuple[int, int, int]:
    """The first bin, the number of distinct entries from there on, and the table's dimension."""
    reach, dimension = (
        fraction_reach(systems, row, axis),
        integer(systems, row.system, DIMENSIONS + axis),
    )
    first = bin_of(systems, row.system, axis, fraction - reach)
    count = bin_of(systems, row.system, axis, fraction + reach) - first + 1
    return first, min(count, dimension), dimension


def _scan_columns(
    job: CudaJob, row: Row, image: Image, starts: Pointer[np.int32], found: int
) -> int:
    """Consecutive bins along the last axis hold consecutive atoms, so they form one run."""
    systems, system = job.systems, row.system
    first_a, count_a, size_a = _bins_in_reach(systems, row, 0, row.fractions[0] - image[0])
    first_b, count_b, size_b = _bins_in_reach(systems, row, 1, row.fractions[1] - image[1])
    first_c, count_c, size_c = _bins_in_reach(systems, row, 2, row.fractions[2] - image[2])
    for a in range(first_a, first_a + count_a):
        for b in range(first_b, first_b + count_b):
            column = (folded(a, size_a) * size_b + folded(b, size_b)) * size_c
            c, left = folded(first_c, size_c), count_c
            while left:  # twice if the run wraps around the end of the table
                taken = min(left, size_c - c)
                begin = _entry_start(starts, systems, system, column + c)
                end = _entry_start(starts, systems, system, column + c + taken)
                found = scan_run(job, row, image, (job.lookup.sites, int64(0), begin, end), found)
                c, left = 0, left - taken
    return found


def _nearby_bins(job: CudaJob, row: Row) -> int:
    return for_each_image(job, row, _scan_columns, job.lookup.bin_starts, no_pairs(job, row))


def cell_list_atom_centric(job: CudaJob) -> None:
    for first in range(thread_index() - lane(), job.batch.atoms, thread_count()):
        search_row(job, first + lane(), first + lane() < job.batch.atoms, _nearby_bins)


def _neighbor_entry(systems: SystemRecords, system: int, entry: int, part: int) -> int:
    """One of the 27 entries around an entry, or -1 for a repeat where a dimension is below 3."""
    neighbor, stride = 0, 1
    for axis in range(2, -1, -1):
        size, step = integer(systems, system, DIMENSIONS + axis), part % 3
        if step >= size:
            return -1
        neighbor += stride * ((entry % size + (step if step < 2 else size - 1)) % size)
        entry, part, stride = entry // size, part // 3, stride * size
    return neighbor


def cell_list_pair_centric(job: CudaJob) -> None:
    """Each pair of bins writes its own part of a row, so the order does not depend on timing."""
    lookup, systems, parts = job.lookup, job.systems, job.out.stencil_counts
    for task in range(block_index(), STENCIL * job.status[CELL_TASKS], block_count()):
        first, part = int64(lookup.cell_tasks[task // STENCIL]), task % STENCIL
        system, entry = lookup.keys[first] >> 32, lookup.keys[first] & 0xFFFFFFFF
        sorted_index, end = (
            first + thread_in_block(),
            _entry_start(lookup.bin_starts, systems, system, entry + 1),
        )
        row, found = open_row(job, min(sorted_index, end - 1), sorted_index < end, 1.0), 0
        if row.active and job.out.action != COUNT:
            found = int64(parts[STENCIL * sorted_index + part])
        neighbor = _neighbor_entry(systems, system, entry, part)
        if neighbor >= 0:
            begin = _entry_start(lookup.bin_starts, systems, system, neighbor)
            end = _entry_start(lookup.bin_starts, systems, system, neighbor + 1)
            found = scan_tiles(job, row, begin, end, found)
        if row.active and job.out.action == COUNT:
            parts[STENCIL * sorted_index + part] = min(found, MAX_PAIRS_IN_A_ROW)


def sum_stencil_counts(job: CudaJob) -> None:
    """Turn the counts of each row's 27 parts into their starts."""
    batch, parts = job.batch, job.out.stencil_counts
    for sorted_index in range(thread_index(), batch.atoms, thread_count()):
        atom, total = int64(job.lookup.order[sorted_index]), 0
        searched = integer(job.systems, int64(batch.atom_systems[atom]), SEARCHED)
        if searched and first_row(batch, atom) < batch.rows:
            for k in range(STENCIL * sorted_index, STENCIL * (sorted_index + 1)):
                parts[k], total = total, min(total + parts[k], MAX_PAIRS_IN_A_ROW)
            job.out.atom_counts[atom] = total
