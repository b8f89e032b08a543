"""All pairs of stored molecules, on a GPU and on all cores. It needs no RDKit."""

import argparse
import gzip
import json
import statistics
import time
from pathlib import Path

import numpy as np

import vicinal
from vicinal import mcs

from .gpu_rehearsal import add_simulate_option, simulate
from .timing import print_table


def stored_graphs(name):
    path = Path(__file__).parents[1] / f"tests/data/{name}_graphs.json.gz"
    stored = json.loads(gzip.decompress(path.read_bytes()))
    return [mcs.Graph(**columns) for columns in stored["graphs"]]


def rate(graphs, device, method, repeats):
    """Pairs per second, from graphs to sizes and maps on the host."""
    mcs.pairwise(graphs[:20], device=device, method=method)  # loads the kernels
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        table = mcs.pairwise(graphs, device=device, method=method)
        seconds.append(time.perf_counter() - start)
    return len(table) / statistics.median(seconds), table


def row(label, graphs, method, repeats):
    on_gpu, table = rate(graphs, "cuda", method, repeats)
    on_cpu, expected = rate(graphs, "cpu", method, repeats)
    for name in ("num_atoms", "num_bonds", "optimal"):
        if not np.array_equal(getattr(table, name), getattr(expected, name)):
            raise SystemExit(f"{label}, {method}: the GPU and the CPU disagree on {name}")
    rates = (f"{each:,.0f}" for each in (len(table), on_gpu, on_cpu))
    left = np.mean(table.device == "cpu")
    return [f"{label}, {method}", *rates, f"{on_gpu / on_cpu:.1f}×", f"{left:.3%}"]


def report(repeats, chosen=slice(None)) -> None:
    drugs, peptides = stored_graphs("nci"), stored_graphs("peptide")
    # Growth is left out for the peptides, where it takes a hundred times as long as mapping.
    cases = [
        ("peptides", peptides * 4, "mapping"),
        ("drug-like", drugs * 2, "mapping"),
        ("drug-like", drugs[::2], "grow"),
    ]
    cores = f"{vicinal.get_num_threads()} cores"
    print_table(
        ["pairs per second", "pairs", "GPU", cores, "gain", "left to the CPU"],
        (row(label, graphs[chosen], method, repeats) for label, graphs, method in cases),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="half of the molecules, once")
    add_simulate_option(parser)
    given = parser.parse_args()
    if given.simulate:
        simulate()
    report(1 if given.quick else 3, slice(6) if given.simulate else slice(0, None, 1 + given.quick))
