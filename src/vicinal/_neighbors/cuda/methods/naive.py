"""Brute force: each row tests every atom of its system."""

from ...._runtime.cuda.intrinsics import (
    BLOCK,
    int64,
    lane,
    thread_count,
    thread_in_block,
    thread_index,
)
from ..phases.row_filter import Row, for_each_image, no_pairs, scan_run, search_row
from ..records import CudaJob
from .tiles import scan_tiles


def _whole_system(job: CudaJob, row: Row) -> int:
    offsets, first_index = job.systems.offsets, int64(0)
    run = job.lookup.sites, first_index, offsets[row.system], offsets[row.system + 1]
    return for_each_image(job, row, scan_run, run, no_pairs(job, row))


def naive_scalar(job: CudaJob) -> None:
    for first in range(thread_index() - lane(), job.batch.atoms, thread_count()):
        search_row(job, first + lane(), first + lane() < job.batch.atoms, _whole_system)


def _systems_of_the_block(job: CudaJob, row: Row) -> int:
    first = row.sorted_index & -BLOCK
    last, systems = min(first + BLOCK, job.batch.atoms) - 1, job.batch.atom_systems
    begin = job.systems.offsets[systems[job.lookup.order[first]]]
    end = job.systems.offsets[systems[job.lookup.order[last]] + 1]
    return scan_tiles(job, row, begin, end, no_pairs(job, row))


def naive_tile(job: CudaJob) -> None:
    for first in range(thread_index() - thread_in_block(), job.batch.atoms, thread_count()):
        sorted_index = first + thread_in_block()
        search_row(job, sorted_index, sorted_index < job.batch.atoms, _systems_of_the_block)
