"""Adding up the forces in an order that does not depend on the threads.

A pair adds to both of its atoms, so two blocks of rows may add to one atom. Each block therefore
gets its own copy of every "page" of 32 sorted atoms that it adds to. At the end, the copies of a
page are added up in the order of the blocks. An atom has four sums: its force, and its energy.
"""

import math
from typing import Any

from ...._runtime.numba import doubles, quads
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import span_at, struct_at, window
from ...._runtime.numba.quads import QUAD
from ...._runtime.numba.simd import LANES
from ...core.verlet_criterion import put_vector, vector_at
from ..access import system_index, tasks
from ..records import CpuJob, SystemRecord, Worker

PAGE_BITS = 5
PAGE_ATOMS = 1 << PAGE_BITS
PAGE_SIZE = QUAD * PAGE_ATOMS
BLOCK_FIELDS = 3  # of `Tiles.block_pages`


@helper
def begin_block(worker: Worker, block: int) -> None:
    worker.block_number, worker.first_page = block, worker.page_count


@helper
def end_block(job: CpuJob, worker: Worker) -> None:
    if worker.block_number >= 0 and job.tiles.sum_kernel:
        entry = window(job.tiles.block_pages, BLOCK_FIELDS * worker.block_number, BLOCK_FIELDS)
        entry[0], entry[1], entry[2] = worker.own_address, worker.first_page, worker.page_count
    worker.block_number = -1


@helper
def has_room(system: SystemRecord, worker: Worker, atoms: int) -> bool:
    """Whether so many atoms of a system can get new pages. If not, it sets `needed_size`."""
    pages = min(atoms, (system.end - system.begin >> PAGE_BITS) + 2)
    worker.needed_size = worker.page_count + pages
    return worker.needed_size <= worker.page_numbers.size


@helper
def add_to_atom(worker: Worker, sorted_index: int, sums: Any) -> None:
    page, pages = sorted_index >> PAGE_BITS, worker.pages
    place = worker.page_table[page]
    if place < worker.first_page:
        place, worker.page_count = worker.page_count, worker.page_count + 1
        worker.page_table[page], worker.page_numbers[place] = place, page
        for k in range(0, PAGE_SIZE, LANES):
            doubles.store(pages, PAGE_SIZE * place + k, doubles.splat(0.0))
    k = PAGE_SIZE * place + QUAD * (sorted_index & PAGE_ATOMS - 1)
    quads.store(pages, k, quads.load(pages, k) + sums)


@kernel
def list_copies(job: CpuJob, like: Worker) -> None:
    """Sort the copies by their page, and then by their block. `page_starts` must be zero."""
    tiles, starts = job.tiles, job.tiles.page_starts
    for writes in range(2):
        for k in range(0, tiles.block_pages.size, BLOCK_FIELDS):
            worker = struct_at(like, tiles.block_pages[k])
            for place in range(tiles.block_pages[k + 1], tiles.block_pages[k + 2]):
                entry = worker.page_numbers[place] + 2 - writes
                if writes:
                    tiles.page_addresses[starts[entry]] = (
                        worker.pages.address + 8 * PAGE_SIZE * place
                    )
                starts[entry] += 1
        for entry in range(1, 0 if writes else starts.size):
            starts[entry] += starts[entry - 1]


@kernel
def write_atoms(job: CpuJob, worker: Worker) -> None:
    """Add up the copies of each page, and write the results of its atoms."""
    tiles, total, index = job.tiles, worker.points, -1
    for first_page, end_page in tasks(job, worker):
        for page in range(first_page, end_page):
            for k in range(0, PAGE_SIZE, LANES):
                doubles.store(total, k, doubles.splat(0.0))
            for entry in range(tiles.page_starts[page], tiles.page_starts[page + 1]):
                copy = span_at(total, tiles.page_addresses[entry], PAGE_SIZE)
                for k in range(0, PAGE_SIZE, LANES):
                    doubles.store(total, k, doubles.load(total, k) + doubles.load(copy, k))
            first = page << PAGE_BITS
            for sorted_index in range(first, min(first + PAGE_ATOMS, job.atom_count)):
                index = system_index(job, sorted_index, max(index, 0) - 1)
                atom, k = tiles.order[sorted_index], QUAD * (sorted_index - first)
                for field in range(QUAD if job.systems[index].fault else 0):
                    total[k + field] = math.nan
                put_vector(tiles.forces, 3 * atom, vector_at(total, k))
                tiles.energies[atom] = 0.5 * total[k + 3]
