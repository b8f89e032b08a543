"""A million atoms, peak memory, and the time to the first result."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import vicinal

from . import contenders, workloads
from .timing import in_fresh_process, print_table, time_side_by_side

CUTOFF = 5.0
FIRST_CALL = """
import time
start = time.perf_counter()
import vicinal
imported = time.perf_counter()
import numpy as np
vicinal.neighbor_list(np.random.default_rng(0).random((3000, 3)) * 31, 5.0, 31 * np.eye(3))
print(imported - start, time.perf_counter() - imported)
"""


def liquid(atoms: int):
    return workloads.periodic(np.random.default_rng(0), atoms, 0.1)


def nanoseconds_per_pair(atoms: int) -> float:
    call = contenders.with_vicinal([liquid(atoms)], CUTOFF)
    pairs = len(call()[0][0])
    return time_side_by_side({"": call})[""] / pairs * 1e9


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def peak_over_result() -> float:
    """The whole process at its peak, Python and Numba included, over the size of the result."""
    positions, cell, _ = liquid(1_000_000)
    pairs = vicinal.neighbor_list(positions, CUTOFF, cell)
    return peak_bytes() / (pairs.i.nbytes + pairs.j.nbytes + pairs.shifts.nbytes)


def growth_for_tiny_systems() -> float:
    """What the call adds to the peak, over `i`, `j` and `shifts`. The process itself is larger."""
    positions, batch_ptr = np.random.default_rng(0).random((3 * 10**6, 3)), 3 * np.arange(10**6 + 1)
    vicinal.neighbor_list(positions[:3000], CUTOFF, batch_ptr=batch_ptr[:1001])  # loads the kernels
    before = peak_bytes()
    pairs = vicinal.neighbor_list(positions, CUTOFF, batch_ptr=batch_ptr)
    return (peak_bytes() - before) / (pairs.i.nbytes + pairs.j.nbytes + pairs.shifts.nbytes)


def first_call(cache: str) -> list[float]:
    time.sleep(0.2)
    env = os.environ | {"NUMBA_CACHE_DIR": cache}
    output = subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=env, text=True)
    return [float(word) for word in output.split()]


def report() -> None:
    runs = [
        [in_fresh_process(__name__, "nanoseconds_per_pair", atoms) for atoms in (10**5, 10**6)]
        for _ in range(3)
    ]
    small, large = map(statistics.median, zip(*runs, strict=True))
    peak = in_fresh_process(__name__, "peak_over_result")
    growth = in_fresh_process(__name__, "growth_for_tiny_systems")
    with tempfile.TemporaryDirectory() as cache:
        _, compiling = first_call(cache)
        importing, loading = map(
            statistics.median, zip(*(first_call(cache) for _ in range(5)), strict=True)
        )
    print_table(
        ["Scale and start-up", "measured"],
        [
            ["time per pair, 100,000 atoms", f"{small:.2f} ns"],
            ["time per pair, 1,000,000 atoms", f"{large:.2f} ns ({large / small:.2f}×)"],
            ["peak memory of the process over the result, 1,000,000 atoms", f"{peak:.2f}×"],
            ["peak memory of the call over the result, 1,000,000 systems of 3", f"{growth:.2f}×"],
            ["`import vicinal`", f"{importing:.2f} s"],
            ["first call ever (compiles)", f"{compiling:.1f} s"],
            ["first call of a later process", f"{loading:.2f} s"],
        ],
    )
