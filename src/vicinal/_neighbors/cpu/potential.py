"""A potential on the CPU: each row's hits are added up as they are found, and then dropped."""

import numpy as np

from ..._arrays.host import FLOAT64
from ..._runtime import memory
from ..._runtime.compiler import Kernel
from ..frame import SOUND
from ..request import Request
from ..sums import CELL_SLOPES, ENERGY, VIRIAL, VIRIAL_PLACES, WITH_CELL_SLOPES
from . import summing
from .search import Search

# Rough nanoseconds, which only decide whether a phase is worth more threads.
_PER_ATOM, _PER_PAIR = 8, 3


def kernel_of(request: Request, with_cell: bool) -> Kernel:
    assert request.params is not None
    (rows, columns), pair_fn = request.params.shape, request.pair_fn
    ruled = request.rule is not None and pair_fn._takes_cutoff
    return summing.summing_kernel(pair_fn, columns, rows == 1, ruled, with_cell)


def sums(request: Request, search: Search, differentiated: int) -> dict[str, np.ndarray]:
    """The arrays of `sums.sum_shapes`, from a search that is ready to scan."""
    job, batch, pairing = search.job, request.batch, search.job.pairing
    atoms, systems, with_cell = len(batch.positions), batch.num_systems, differentiated > 1
    summer, size = kernel_of(request, with_cell), summing.record_size(pairing.stride)
    width = pairing.width = WITH_CELL_SLOPES if with_cell else CELL_SLOPES
    search.reserve(pairing, width * atoms, "sums")
    search.attach(pairing, "wraps", memory.empty((3 * atoms * with_cell,), FLOAT64))
    search.reserve(pairing, size * atoms, "atoms")
    search.reserve(pairing, 4 * job.image_total, "offsets")
    search.run(summing.tabulate, search.share_out(atoms, _PER_ATOM * atoms), size)
    pairing.summer, pairing.scratch = summer.address, summing.scratch_size(size)
    job.expected_cost += _PER_PAIR * job.expected_pairs
    search.scan(None, True)

    blocks = -(-atoms // summing.BLOCK_ATOMS)
    energies, forces = memory.empty((atoms,), FLOAT64), memory.empty((atoms, 3), FLOAT64)
    parts, totals = np.zeros((blocks + systems, width)), np.empty((systems, width))
    threads = search.share_out(blocks, _PER_ATOM * atoms)
    search.run(summing.finish_atoms, threads, energies, forces, parts)
    summing.add_parts.run(search.address, parts, totals)
    in_order = slice(None) if batch.places is None else batch.places
    reals = {
        "energy": totals[:, ENERGY],
        "atom_energies": energies[in_order],
        "forces": forces[in_order],
        "virial": 0.0 - totals[:, VIRIAL:].take(VIRIAL_PLACES, axis=1).reshape(-1, 3, 3),
    }
    if with_cell:
        reals["cell_slopes"] = totals[:, CELL_SLOPES:].reshape(-1, 3, 3)
    with np.errstate(over="ignore"):
        arrays = {name: np.ascontiguousarray(a, batch.positions.dtype) for name, a in reals.items()}
    arrays["ok"] = search.systems()["fault"] == SOUND
    if differentiated:
        arrays["atom_systems"] = np.arange(systems, dtype=np.int32).repeat(batch.sizes())[in_order]
    search.release()
    return arrays
