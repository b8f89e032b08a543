"""A potential on the CPU: each row's hits are added up as they are found, and then dropped."""

import numpy as np

from ..._arrays.host import FLOAT64
from ..._runtime import memory
from ..frame import SOUND
from ..request import Request
from ..sums import CELL_SLOPES, ENERGY, FORCE, VIRIAL, VIRIAL_PLACES, WITH_CELL_SLOPES
from . import pairwise
from .search import Search

# Rough nanoseconds, which only decide whether a phase is worth more threads.
_TABULATE_ATOM, _EVALUATE_PAIR = 4, 4


def sums(request: Request, search: Search, differentiated: int) -> dict[str, np.ndarray]:
    """The arrays of `sums.sum_shapes`, from a search that is ready to scan."""
    job, batch, pairing = search.job, request.batch, search.job.pairing
    atoms, with_cell, pair_fn = len(batch.positions), differentiated > 1, request.pair_fn
    ruled = request.rule is not None and pair_fn._takes_cutoff
    summer = pairwise.summing_kernel(pair_fn, pairing.columns, ruled, with_cell)
    width = pairing.width = WITH_CELL_SLOPES if with_cell else CELL_SLOPES
    by_atom, totals = memory.empty((atoms, width), FLOAT64), np.empty((batch.num_systems, width))
    search.attach(pairing, "sums", by_atom)
    search.attach(pairing, "wraps", memory.empty((3 * atoms * with_cell,), FLOAT64))
    search.reserve(pairing, (3 + pairing.columns) * atoms, "atoms")
    search.reserve(pairing, 3 * job.image_total, "offsets")
    search.run(pairwise.tabulate, search.share_out(atoms, _TABULATE_ATOM * atoms))
    pairing.summer = summer.address
    job.expected_cost += _EVALUATE_PAIR * job.expected_pairs
    search.scan(None, True)
    pairwise.add_up.run(search.address, totals)

    real = batch.positions.dtype
    own = by_atom[:, :VIRIAL] if batch.places is None else by_atom[batch.places, :VIRIAL]
    virial = totals[:, VIRIAL:].take(VIRIAL_PLACES, axis=1).reshape(-1, 3, 3)
    with np.errstate(over="ignore"):
        arrays = {
            "energy": (0.5 * totals[:, ENERGY]).astype(real),
            "atom_energies": (0.5 * own[:, ENERGY]).astype(real, copy=False),
            "forces": own[:, FORCE:].astype(real, order="C"),
            "virial": (0.0 - 0.5 * virial).astype(real),
            "ok": search.systems()["fault"] == SOUND,
        }
        if with_cell:
            arrays["cell_slopes"] = (0.5 * totals[:, CELL_SLOPES:]).reshape(-1, 3, 3).astype(real)
    if differentiated:
        systems = np.arange(batch.num_systems, dtype=np.int32).repeat(batch.sizes())
        arrays["atom_systems"] = systems if batch.places is None else systems[batch.places]
    search.release()
    return arrays
