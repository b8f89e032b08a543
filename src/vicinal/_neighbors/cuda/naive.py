"""Each row against every atom of its system."""

from ..._runtime.cuda.intrinsics import (
    BLOCK,
    int64,
    lane,
    thread_count,
    thread_in_block,
    thread_index,
)
from .records import Job
from .rows import Row, for_each_image, no_pairs, scan_run, search_row
from .tiles import scan_tiles


def _whole_system(job: Job, row: Row) -> int:
    offsets, first_slot = job.systems.offsets, int64(0)
    run = job.lookup.sites, first_slot, offsets[row.system], offsets[row.system + 1]
    return for_each_image(job, row, scan_run, run, no_pairs(job, row))


def naive_scalar(job: Job) -> None:
    for first in range(thread_index() - lane(), job.batch.atoms, thread_count()):
        search_row(job, first + lane(), first + lane() < job.batch.atoms, _whole_system)


def _systems_of_the_block(job: Job, row: Row) -> int:
    first = row.slot & -BLOCK
    last, systems = min(first + BLOCK, job.batch.atoms) - 1, job.batch.atom_systems
    begin = job.systems.offsets[systems[job.lookup.order[first]]]
    end = job.systems.offsets[systems[job.lookup.order[last]] + 1]
    return scan_tiles(job, row, begin, end, no_pairs(job, row))


def naive_tile(job: Job) -> None:
    for first in range(thread_index() - thread_in_block(), job.batch.atoms, thread_count()):
        slot = first + thread_in_block()
        search_row(job, slot, slot < job.batch.atoms, _systems_of_the_block)
