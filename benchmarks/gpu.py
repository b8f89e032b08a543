"""`make bench-gpu`: each strategy beside vesin's CUDA path and the time of a bare write."""

import importlib.util
import sys

import numpy as np
import torch

import vicinal

from . import contenders, gpu_substructures, workloads
from .timing import fingerprint, milliseconds, print_table, time_side_by_side

STRATEGIES = (
    "naive_scalar",
    "naive_tile",
    "cell_list_atom_centric",
    "cell_list_pair_centric",
    "cluster_tile",
)
MOST_ATOMS_FOR_NAIVE = 20_000
LARGER = {"131k-5Å": 5.0, "131k-15Å": 15.0}


def build(name):
    if name in LARGER:
        return [workloads.periodic(np.random.default_rng(0), 131_072, 0.1)], LARGER[name]
    return workloads.build(name)


def finished(call):
    def timed():
        call()
        torch.cuda.synchronize()

    return timed


def replayed(call):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def with_vesin(structures, cutoff, pairs):
    """It takes one system at a time, in float64, and is told how many pairs it will find."""
    import vesin

    calculators = [
        vesin.NeighborList(cutoff=cutoff, full_list=True, fixed_n_pairs=max(int(count), 1))
        for count in pairs.segment_counts
    ]
    moved = [[torch.tensor(array, device="cuda") for array in s] for s in structures]
    moved = [(positions.double(), *rest) for positions, *rest in moved]
    work = list(zip(calculators, moved, strict=True))
    return lambda copy=False: [each.compute(*s, "ijS", copy=copy) for each, s in work]


def measure(name):
    structures, cutoff = build(name)
    structures = [s._replace(positions=s.positions.astype(np.float32)) for s in structures]
    arrays = contenders.batch_arguments(structures)
    pairs = vicinal.neighbor_list(cutoff=cutoff, **arrays)
    expected = fingerprint(pairs.i, pairs.j, pairs.shifts)
    tensors = {key: torch.tensor(array, device="cuda") for key, array in arrays.items()}

    def fixed(method):
        options = tensors | {"cutoff": cutoff, "method": method, "check": False}
        out = vicinal.neighbor_list(**options, capacity=pairs.num_pairs)
        if not out.ok or fingerprint(*(a.cpu() for a in (out.i, out.j, out.shifts))) != expected:
            raise SystemExit(f"{name}: {method} and the CPU disagree")
        return lambda: vicinal.neighbor_list(**options, out=out)

    small = max(len(s.positions) for s in structures) <= MOST_ATOMS_FOR_NAIVE
    floor = torch.empty(5 * pairs.num_pairs, dtype=torch.int32, device="cuda")
    calls = {
        "fixed": fixed("auto"),
        "exact": lambda: vicinal.neighbor_list(cutoff=cutoff, **tensors),
    }
    searches = {method: fixed(method) for method in ("auto", *STRATEGIES[2 * (not small) :])}
    calls |= {method: replayed(search) for method, search in searches.items()}
    calls["floor"] = replayed(lambda: floor.fill_(7))
    if importlib.util.find_spec("vesin"):
        calls["vesin"] = with_vesin(structures, cutoff, pairs)
        parts = [[array.cpu().numpy() for array in part] for part in calls["vesin"](copy=True)]
        if fingerprint(*contenders.joined(parts, structures)) != expected:
            print(f"{name}: vesin finds other pairs", file=sys.stderr)
    return pairs.num_pairs, time_side_by_side(
        {who: finished(c) for who, c in calls.items()}, rounds=3
    )


def report() -> None:
    columns = ["fixed", "exact", "vesin", "floor", "auto", *STRATEGIES]

    def row(name):
        pairs, seconds = measure(name)
        times = [milliseconds(seconds[who]) if who in seconds else "" for who in columns]
        gain = f"{seconds['vesin'] / seconds['fixed']:.1f}×" if "vesin" in seconds else ""
        return [name, f"{pairs:,}", *times, gain]

    print(f"{torch.cuda.get_device_name()}, float32. From the floor on, replayed as a CUDA graph.")
    if not importlib.util.find_spec("vesin"):
        print("vesin is not installed, so its column is empty.")
    print_table(
        ["ms per call", "pairs", *columns, "gain"], map(row, [*workloads.WORKLOADS, *LARGER])
    )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs PyTorch with a CUDA device")
    report()
    gpu_substructures.report()
