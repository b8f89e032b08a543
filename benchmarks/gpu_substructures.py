"""All pairs of stored molecules, on a GPU and on all cores. It needs no RDKit."""

import gzip
import json
import statistics
import time
from pathlib import Path

import numpy as np

import vicinal
from vicinal import mcs

from .timing import print_table

STORED = Path(__file__).parents[1] / "tests/nci_graphs.json.gz"


def rate(graphs, device, method):
    """Pairs per second, from graphs to sizes and maps on the host."""
    seconds = []
    for _ in range(4):  # the first compiles
        start = time.perf_counter()
        table = mcs.pairwise(graphs, device=device, method=method)
        seconds.append(time.perf_counter() - start)
    return len(table) / statistics.median(seconds[1:]), table


def row(graphs, method):
    (on_gpu, table), (on_cpu, expected) = (rate(graphs, each, method) for each in ("cuda", "cpu"))
    for name in ("num_atoms", "num_bonds", "optimal"):
        if not np.array_equal(getattr(table, name), getattr(expected, name)):
            raise SystemExit(f"{method}: the GPU and the CPU disagree on {name}")
    rates = (f"{each:,.0f}" for each in (len(table), on_gpu, on_cpu))
    return [method, *rates, f"{on_gpu / on_cpu:.1f}×", f"{np.mean(table.device == 'cpu'):.3%}"]


def report(count=None) -> None:
    stored = json.loads(gzip.decompress(STORED.read_bytes()))["graphs"][:count]
    graphs = [mcs.Graph(**columns) for columns in stored]
    cores = f"{vicinal.get_num_threads()} cores"
    print_table(
        ["pairs per second", "pairs", "GPU", cores, "gain", "left to the CPU"],
        [row(graphs * 2, "mapping"), row(graphs[::2], "grow")],
    )
