"""Each library's best plain call for a workload: float64 in; fresh i, j and shifts out.

A contender returns one `(i, j, shifts)` per call that it had to make, followed by any vectors or
distances. Converting the input, and joining the results of libraries that take one system at a
time, is not timed.
"""

import contextlib
import importlib
import sys

import numpy as np

import vicinal

from .timing import time_side_by_side


def batch_arguments(structures) -> dict:
    if len(structures) == 1:
        return structures[0]._asdict()
    positions, cells, pbc = zip(*structures, strict=True)
    return {
        "positions": np.concatenate(positions),
        "cell": np.array(cells),
        "pbc": np.array(pbc),
        "batch_ptr": np.cumsum([0, *map(len, positions)]),
    }


def in_framework(framework: str, arrays: dict) -> dict:
    module = importlib.import_module(framework)
    if framework == "jax":
        module.config.update("jax_enable_x64", True)
        return module.device_put(arrays)
    return {name: module.from_numpy(array) for name, array in arrays.items()}


def joined(parts, structures):
    """One `(i, j, shifts)` for the batch."""
    offsets = np.cumsum([0, *(len(s.positions) for s in structures)])
    moved = [
        (np.asarray(i).astype(np.int64) + offset, np.asarray(j).astype(np.int64) + offset, shifts)
        for (i, j, shifts, *_), offset in zip(parts, offsets, strict=False)
    ]
    return [np.concatenate(column) for column in zip(*moved, strict=True)]


def with_vicinal(structures, cutoff, **options):
    arguments = batch_arguments(structures) | options

    def call():
        pairs = vicinal.neighbor_list(cutoff=cutoff, **arguments)
        measures = [each for each in (pairs.vectors, pairs.distances) if each is not None]
        return [(pairs.i, pairs.j, pairs.shifts, *measures)]

    return call


def with_vesin(structures, cutoff, copy=True, quantities="ijS"):
    import vesin

    calculator = vesin.NeighborList(cutoff=cutoff, full_list=True)
    return lambda: [calculator.compute(*s, quantities, copy=copy) for s in structures]


def with_matscipy(structures, cutoff, quantities="ijS"):
    from matscipy_neighbours import neighbour_list

    def arguments(s):
        if s.pbc.any():
            return s._asdict()
        low = s.positions.min(axis=0)  # it bins by the cell, so it gets the bounding box
        box = np.diag(s.positions.max(axis=0) - low + 1e-6)
        return {"positions": s.positions, "cell": box, "pbc": s.pbc, "cell_origin": low}

    prepared = [arguments(s) for s in structures]
    return lambda: [neighbour_list(quantities, cutoff=cutoff, **each) for each in prepared]


def with_nvalchemi(structures, cutoff, framework="torch"):
    """The faster of its methods, with the exact row width given so that it need not guess."""
    neighbor_list = importlib.import_module(f"nvalchemiops.{framework}.neighbors").neighbor_list
    arrays = batch_arguments(structures)
    width = int(vicinal.neighbor_list(cutoff=cutoff, **arrays).counts.max())
    if "batch_ptr" in arrays:
        arrays["batch_ptr"] = arrays["batch_ptr"].astype(np.int32)
        systems = np.arange(len(structures), dtype=np.int32)
        arrays["batch_idx"] = systems.repeat(np.diff(arrays["batch_ptr"]))
    if not arrays["pbc"].any():
        del arrays["cell"], arrays["pbc"]
    arrays = in_framework(framework, arrays)

    def using(method):
        def call():
            edges, _, *shifts = neighbor_list(
                cutoff=cutoff,
                method=method,
                max_neighbors=width,
                return_neighbor_list=True,
                **arrays,
            )
            if framework == "jax":
                sys.modules["jax"].block_until_ready((edges, shifts))
            shifts = shifts[0] if shifts else np.zeros((edges.shape[1], 3), np.int32)
            return [(*(np.asarray(edges) if framework == "jax" else edges), shifts)]

        call()
        return call

    small = max(len(s.positions) for s in structures) <= 5000
    calls = {}
    for method in ["cell_list", "naive"][: 1 + small]:
        # With JAX its batched cell list does not run on a CPU.
        with contextlib.suppress(*[ValueError][: framework == "jax"]):
            calls[method] = using(method)
    times = time_side_by_side(calls, rounds=1)
    return calls[min(times, key=times.get)]


def with_neighborlist_rs(structures, cutoff):
    import neighborlist_rs as rs

    def unpacked(result):
        return [(*result["edge_index"], result["shift"])]

    # Its cell vectors are columns.
    periodic = structures[0].pbc.any()
    if len(structures) == 1:
        positions, cell, pbc = structures[0]
        box = rs.PyCell(cell.T.tolist(), pbc.tolist()) if periodic else None
        return lambda: unpacked(rs.build_neighborlists(box, positions, cutoff))
    arrays = batch_arguments(structures)
    labels = np.repeat(np.arange(len(structures), dtype=np.int32), np.diff(arrays["batch_ptr"]))
    cells = np.ascontiguousarray(arrays["cell"].transpose(0, 2, 1)) if periodic else None
    return lambda: unpacked(
        rs.build_neighborlists_batch(arrays["positions"], labels, cells, cutoff)
    )
