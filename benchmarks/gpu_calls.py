"""The calls that `gpu.py` times. Each is checked against the CPU's pairs first."""

import functools
import sys
from typing import NamedTuple

import numpy as np
import torch

import vicinal
from vicinal._neighbors.cuda.planner import STRATEGIES

from . import contenders, workloads
from .timing import time_side_by_side

LARGER = {"131k-5Å": 5.0, "131k-15Å": 15.0}
WORKLOADS = (*workloads.WORKLOADS, *LARGER)
COLUMNS = ("fixed", "exact", "floor", "auto", *STRATEGIES, "vesin")
MAX_ATOMS_FOR_NAIVE = 20_000


class Case(NamedTuple):
    structures: list[workloads.Structure]
    arguments: dict  # of vicinal's call, with tensors on the GPU
    pair_counts: list[int]  # by system
    fingerprint: tuple[int, int]  # of the CPU's pairs

    def check(self, pairs):
        if not pairs.ok or _fingerprint(pairs.i, pairs.j, pairs.shifts) != self.fingerprint:
            raise AssertionError("its pairs are not the CPU's")


def _fingerprint(i, j, shifts):
    """The size and an order-free hash, made on the GPU: NumPy would take many seconds."""
    mixed = i.long()
    for column in (j, *shifts.T):
        mixed = mixed * 0x1E3779B97F4A7C15 + column
        mixed ^= mixed >> 29
    return len(mixed), int((mixed * 0x1E3779B97F4A7C15).sum())


def _on_gpu(*arrays):
    return [torch.from_numpy(array).cuda() for array in arrays]


@functools.lru_cache(maxsize=1)
def case_of(name):
    if name in LARGER:
        structure, cutoff = workloads.periodic(np.random.default_rng(0), 131_072, 0.1), LARGER[name]
        structures = [structure._replace(positions=structure.positions.astype(np.float32))]
    else:
        structures, cutoff = workloads.build(name, dtype=np.float32)
    arrays = contenders.batch_arguments(structures)
    pairs = vicinal.neighbor_list(cutoff=cutoff, **arrays)
    arguments = dict(zip(arrays, _on_gpu(*arrays.values()), strict=True)) | {"cutoff": cutoff}
    expected = _fingerprint(*_on_gpu(pairs.i, pairs.j, pairs.shifts))
    return Case(structures, arguments, pairs.segment_counts.tolist(), expected)


def _exact(case):
    case.check(vicinal.neighbor_list(**case.arguments))
    return lambda: vicinal.neighbor_list(**case.arguments)


def _fixed(case, method):
    options = case.arguments | {"method": method, "check": False}
    out = vicinal.neighbor_list(**options, capacity=sum(case.pair_counts))
    vicinal.neighbor_list(**options, out=out)
    case.check(out)
    return lambda: vicinal.neighbor_list(**options, out=out)


def _bare_write(case):
    result = case.arguments["positions"].new_empty(5 * sum(case.pair_counts), dtype=torch.int32)
    return lambda: result.fill_(7)


def _vesin(case):
    """vesin takes one system at a time, in float64, and is told how many pairs it will find."""
    import vesin

    work, cutoff = [], case.arguments["cutoff"]
    for (positions, cell, pbc), count in zip(case.structures, case.pair_counts, strict=True):
        search = vesin.NeighborList(cutoff=cutoff, full_list=True, fixed_n_pairs=max(count, 1))
        work.append((search, _on_gpu(positions.astype(float), cell, pbc)))

    def call(copy=False):
        return [search.compute(*arrays, "ijS", copy=copy) for search, arrays in work]

    offsets = np.cumsum([0, *(len(each.positions) for each in case.structures)]).tolist()
    parts = [(i + k, j + k, shifts) for (i, j, shifts), k in zip(call(True), offsets, strict=False)]
    if _fingerprint(*map(torch.cat, zip(*parts, strict=True))) != case.fingerprint:
        print(f"vesin finds other pairs than the CPU's {case.fingerprint[0]:,}", file=sys.stderr)
    return call


def _median_seconds(call):
    def awaited():
        call()
        torch.cuda.synchronize()

    return time_side_by_side({"": awaited}, rounds=3, block_seconds=0.03)[""]


def seconds(case, column):
    """Of one call until its work is done, or `None` for a column that does not apply."""
    largest = max(len(each.positions) for each in case.structures)
    if column.startswith("naive") and largest > MAX_ATOMS_FOR_NAIVE:
        return None
    eager = {"fixed": lambda case: _fixed(case, "auto"), "exact": _exact, "vesin": _vesin}
    if column in eager:
        return _median_seconds(eager[column](case))
    call = _bare_write(case) if column == "floor" else _fixed(case, column)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return _median_seconds(graph.replay)  # `call` keeps the graph's arrays alive
