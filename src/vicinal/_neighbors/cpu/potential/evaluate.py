"""A potential on the CPU. Each row's hits are summed as soon as they are found, and not stored."""

import numpy as np

from ...._arrays.host import FLOAT64
from ...._runtime import pool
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
from ..search import CpuSearch
from . import sums as summing

# Rough nanoseconds, which only decide whether a phase is worth more threads.
_PER_ATOM, _PER_PAIR = 8, 3


def kernel_of(request: Request, with_cell: bool) -> Kernel:
    """The summing kernel for a request's pair function and options, compiled if it is new."""
    assert request.params is not None
    (rows, columns), pair_fn = request.params.shape, request.pair_fn
    has_pair_cutoffs = request.pair_cutoffs is not None and pair_fn._takes_cutoff
    return summing.summing_kernel(pair_fn, columns, rows == 1, has_pair_cutoffs, with_cell)


def sums(request: Request, search: CpuSearch, differentiated: int) -> dict[str, np.ndarray]:
    """The arrays that `potential_sums.sum_shapes` lists, from a search that is ready to scan."""
    job, batch, pair_values = search.job, request.batch, search.job.pair_values
    atoms = len(batch.positions)
    systems = batch.num_systems
    with_cell = differentiated == IN_CELL_TOO
    sum_kernel, size = kernel_of(request, with_cell), summing.record_size(pair_values.stride)
    width = pair_values.width = WITH_CELL_GRADIENT if with_cell else CELL_GRADIENT
    search.reserve(pair_values, width * atoms, "sums")
    search.attach(pair_values, "wraps", pool.empty((3 * atoms * with_cell,), FLOAT64))
    search.reserve(pair_values, size * atoms, "atoms")
    search.reserve(pair_values, 4 * job.image_total, "offsets")
    search.run(summing.tabulate, search.split_into_tasks(atoms, _PER_ATOM * atoms), size)
    job.sum_kernel, pair_values.scratch = sum_kernel.address, summing.scratch_size(size)
    job.expected_cost += _PER_PAIR * job.expected_pairs
    search.scan(None, True)

    blocks = -(-atoms // summing.BLOCK_ATOMS)
    energies, forces = pool.empty((atoms,), FLOAT64), pool.empty((atoms, 3), FLOAT64)
    partial_sums, totals = np.zeros((blocks + systems, width)), np.empty((systems, width))
    threads = search.split_into_tasks(blocks, _PER_ATOM * atoms)
    search.run(summing.finish_atoms, threads, energies, forces, partial_sums)
    summing.add_partial_sums.run(search.address, partial_sums, totals)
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
