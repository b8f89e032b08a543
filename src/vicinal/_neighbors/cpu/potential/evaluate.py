"""A potential on the CPU: the phases around its scan of tiles."""

from typing import Any

import numpy as np

from ...._arrays.host import FLOAT64, INT32, INT64
from ...._runtime import memory, pool
from ...._runtime.numba.compiler import Kernel
from ...core.potential_sums import (
    CELL_GRADIENT,
    ENERGY,
    IN_CELL_TOO,
    VIRIAL,
    VIRIAL_PLACES,
    WITH_CELL_GRADIENT,
)
from ...core.search_cell import NO_FAULT
from ...inputs.request import Request
from ..phases.scan import NEEDS_PAGES
from ..records import Worker
from ..search import CpuSearch
from . import atoms as atom_kernels
from . import pages
from .pages import BLOCK_FIELDS, PAGE_ATOMS, PAGE_SIZE
from .sums import STEP_WORDS, Variant, summing_kernel

# Rough nanoseconds, which only decide whether a phase is worth more threads.
_PER_ATOM, _PER_PAIR = 5, 2
# More blocks balance the threads better, but each has its own copy of the pages near it.
_FEWEST_BLOCKS, _MOST_BLOCKS, _USUAL_BLOCK_ROWS = 16, 256, 1024
_USUAL_COPIES = 3


def _variant(request: Request) -> Variant:
    assert request.params is not None
    rows, columns = request.params.shape
    pair_columns = 0 if request.pair_params is None else request.pair_params.table.shape[2]
    return Variant(
        columns, rows == 1 or not columns, pair_columns, request.pair_cutoffs is not None
    )


def kernel_of(request: Request) -> Kernel:
    """The summing kernel for a request's pair function and options, compiled if it is new."""
    return summing_kernel(request.pair_fn, _variant(request))


def number_by_sorted_index(search: CpuSearch) -> None:
    """Make an indexed search ready for `tiles.scan_new`. No other scan can follow."""
    job, atoms, rule = search.job, search.job.atom_count, search.request.pair_cutoffs
    order = pool.empty((atoms,), INT32)
    search.attach(job.tiles, "order", order)
    search.run(atom_kernels.renumber_sites, search.split_into_tasks(atoms, atoms))
    if rule is not None:  # the methods read these by the number in a row's code
        search.attach(job.rules, "limits", rule.limits[order])


def split_into_blocks(search: CpuSearch, nanoseconds: float) -> int:
    """Returns the number of threads."""
    job, atoms = search.job, search.job.atom_count
    rows = max(min(atoms // _FEWEST_BLOCKS, _USUAL_BLOCK_ROWS), atoms // _MOST_BLOCKS)
    job.tiles.block_rows = (rows // PAGE_ATOMS + 1) * PAGE_ATOMS
    threads = search.split_into_tasks(-(-atoms // job.tiles.block_rows), nanoseconds)
    job.task_size = 1
    for worker in search.workers[:threads]:
        worker.block_number = -1
        search.reserve(worker, STEP_WORDS, "order")
    return threads


def sums(
    request: Request, search: CpuSearch, scan: Kernel, differentiated: int
) -> dict[str, np.ndarray]:
    """The arrays that `potential_sums.sum_shapes` lists, from a search that is ready for `scan`."""
    job, batch, tiles = search.job, request.batch, search.job.tiles
    atoms, systems, with_cell = job.atom_count, batch.num_systems, differentiated == IN_CELL_TOO
    tiles.sum_kernel, variant = kernel_of(request).address, _variant(request)
    width = tiles.width = WITH_CELL_GRADIENT if with_cell else CELL_GRADIENT
    search.longest_phase = max(search.longest_phase, _PER_PAIR * job.expected_pairs)
    _tabulate(search, variant, with_cell)
    threads = _scan(search, scan, variant)

    page_count, energies = -(-atoms // PAGE_ATOMS), pool.empty((atoms,), FLOAT64)
    forces, totals = pool.empty((atoms, 3), FLOAT64), np.empty((systems, width))
    search.attach(tiles, "page_starts", np.zeros(page_count + 2, INT64))
    search.attach(tiles, "energies", energies)
    search.attach(tiles, "forces", forces)
    copies = sum(worker.page_count for worker in search.workers[:threads])
    search.reserve(tiles, copies, "page_addresses")
    pages.list_copies.run(search.address, search.worker_addresses[0])
    search.run(pages.write_atoms, search.split_into_tasks(page_count, _PER_ATOM * atoms))
    atom_kernels.add_partial_sums.run(search.address, totals)
    search.detach(tiles, "energies", "forces")
    search.detach(job.verlet, "entries")

    in_order = slice(None) if batch.grouped_indices is None else batch.grouped_indices
    floats = {
        "energy": totals[:, ENERGY],
        "atom_energies": energies[in_order],
        "forces": forces[in_order],
        "virial": 0.0 - totals[:, VIRIAL:].take(VIRIAL_PLACES, axis=1).reshape(-1, 3, 3),
    }
    if with_cell:
        floats["cell_gradients"] = totals[:, CELL_GRADIENT:].reshape(-1, 3, 3)
    with np.errstate(over="ignore"):
        arrays = {
            name: np.ascontiguousarray(a, batch.positions.dtype) for name, a in floats.items()
        }
    arrays["ok"] = search.systems()["fault"] == NO_FAULT
    if differentiated:
        arrays["atom_systems"] = np.arange(systems, dtype=np.int32).repeat(batch.sizes())[in_order]
    search.release()
    return arrays


def _tabulate(search: CpuSearch, variant: Variant, with_cell: bool) -> None:
    request, job, tiles = search.request, search.job, search.job.tiles
    parts: list[Any] = [] if variant.shared else [request.params]
    if (rule := request.pair_cutoffs) is not None:
        parts.append(rule.types if rule.radii is None else rule.radii)
    if request.pair_params is not None:
        types, table = request.pair_params
        parts.append(types)
        search.attach(tiles, "pair_params", np.ascontiguousarray(table))
        tiles.param_types = len(table)
    values = (
        np.empty((1, 0)) if not parts else parts[0] if len(parts) == 1 else np.column_stack(parts)
    )
    values = np.ascontiguousarray(values, FLOAT64)
    search.attach(tiles, "values", values)
    tiles.value_count = values.shape[1] if values.ndim == 2 else 1
    tiles.record_size, atoms = variant.record_size, job.atom_count
    search.attach(tiles, "wraps", pool.empty((3 * atoms * with_cell,), FLOAT64))
    search.reserve(tiles, variant.record_size * atoms, "records")
    search.reserve(tiles, 4 * job.image_total, "offsets")
    search.run(atom_kernels.tabulate, search.split_into_tasks(atoms, _PER_ATOM * atoms))


def _scan(search: CpuSearch, scan: Kernel, variant: Variant) -> int:
    """Returns the number of threads that it used."""

    def supply(thread_index: int, status: int) -> None:
        if status == NEEDS_PAGES:
            worker = search.workers[thread_index]
            _reserve_pages(search, worker, worker.needed_size * 3 // 2)
        else:
            search.supply(thread_index, status)

    job, tiles, page_count = search.job, search.job.tiles, search.job.atom_count // PAGE_ATOMS + 1
    threads = split_into_blocks(search, job.expected_cost + _PER_PAIR * job.expected_pairs)
    blocks, job.count_only = job.task_items, True
    search.attach(tiles, "block_pages", np.empty(BLOCK_FIELDS * blocks, INT64))
    search.attach(tiles, "partial_sums", np.zeros((blocks + job.system_count) * tiles.width))
    for worker in search.workers[:threads]:
        search.reserve(worker, variant.scratch_size, "columns")
        worker.page_count = 0
        search.attach(worker, "page_table", np.full(page_count, -1, INT32))
        _reserve_pages(search, worker, _USUAL_COPIES * page_count // threads)
    search.run_scan(scan, threads, supply)
    return threads


def _reserve_pages(search: CpuSearch, worker: Worker, count: int) -> None:
    """Unlike other buffers, these keep their content when they grow."""
    if count > worker.page_numbers.size:
        memory.require(8 * PAGE_SIZE * count, "the sums of this potential")
        for field, each, dtype in (("pages", PAGE_SIZE, FLOAT64), ("page_numbers", 1, INT32)):
            larger, used = pool.empty((count * each,), dtype), worker.page_count * each
            if used:
                larger[:used] = search.buffer(worker, field)[:used]
            search.attach(worker, field, larger)
