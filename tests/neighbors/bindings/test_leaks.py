"""A long run of Verlet updates needs no more memory than a short one."""

import ctypes
import gc
import os
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import vicinal
from tests.helpers.support import liquid

UPDATES = int(os.environ.get("VICINAL_TEST_UPDATES", 2000))


class _MallocStatistics(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def allocated_bytes():
    """What malloc has handed out and not got back.

    The resident size would not do: it also jumps by megabytes when the system changes pages.
    """
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _MallocStatistics
    statistics = mallinfo2()
    return statistics.uordblks + statistics.hblkhd


@pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc"
)
@pytest.mark.parametrize(
    "convert", [np.asarray, torch.tensor, jnp.asarray], ids=["numpy", "torch", "jax"]
)
@pytest.mark.slow
def test_verlet_updates_leak_nothing(convert):
    positions, cell, _ = liquid(64)
    random = np.random.default_rng(0)
    verlet = vicinal.verlet_list(
        convert(positions), 3.0, cell, skin=0.6, capacity=2000, distances=True
    )

    def sizes_after(updates):
        nonlocal verlet, positions
        for step in range(updates):
            positions = (positions + random.normal(0, 0.03, positions.shape)) % cell[0, 0]
            verlet = verlet.update(convert(positions), inplace=step % 2 == 0)
        gc.collect()
        return np.array([sys.getallocatedblocks(), allocated_bytes()])

    before = sizes_after(500)
    blocks, allocated = sizes_after(UPDATES) - before
    print(f"{UPDATES} updates added {blocks} Python blocks and {allocated} bytes")
    assert blocks < 500 and allocated < 1e6
    fresh = vicinal.neighbor_list(convert(positions), 3.0, cell)
    assert int(verlet.neighbors.num_pairs) == int(fresh.num_pairs)
