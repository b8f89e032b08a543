"""Arrays on the GPU, real or simulated."""

import contextlib
import os
from typing import NamedTuple

import ase
import jax
import numpy as np
import torch

import vicinal
from tests.helpers.support import as_batch, converted, on_host, to_numpy
from vicinal._cli import catalog
from vicinal._runtime.cuda import machine_code
from vicinal._runtime.cuda.driver import Stream
from vicinal._runtime.cuda.intrinsics import Pointer
from vicinal._runtime.cuda.parameters import Parameters

ON_HARDWARE = os.environ.get("VICINAL_TEST_GPU") == "1"
STRATEGIES = (
    "naive_scalar",
    "naive_tile",
    "cell_list_atom_centric",
    "cell_list_pair_centric",
    "cluster_tile",
)
# All that `vicinal warmup` compiles for a GPU, by their names in a profile less the prefix.
KERNELS = {
    kernel.__name__.lstrip("_"): kernel
    for part in ("neighbors", "validation", "mcs", "potentials")
    for kernel in catalog.cuda_kernels(part)
}


def tensor(values, **options):
    return torch.tensor(np.array(values), device="cuda" if ON_HARDWARE else "cpu", **options)


def cupy_array(values):
    import cupy

    return cupy.asarray(values)


FRAMEWORKS = {"torch": tensor, "jax": jax.numpy.asarray} | (
    {"cupy": cupy_array} if ON_HARDWARE else {}
)


def on_gpu(function=vicinal.neighbor_list, keep=(), move=tensor, **arguments):
    """Calls it with NumPy's arrays moved to the GPU."""
    return function(**converted(arguments, move, keep))


def launch(kernel, threads, **fields):
    """Runs one kernel. NumPy's arrays are copied to the GPU, and back."""
    (record, _) = kernel.__annotations__.values()
    parameters = Parameters(record)
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    with Stream(0, 0) as stream, contextlib.ExitStack() as memory:
        for name, array in arrays.items():
            fields[name] = memory.enter_context(stream.allocated(array.nbytes))
            stream.send(fields[name], array)
        stream.launch(kernel, threads, parameters.set(**fields))
        for name, array in arrays.items():
            array.flat = stream.read(fields[name], array.size, array.dtype)


class _Words(NamedTuple):
    words: Pointer[np.uint64]


_MODULE = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry vicinal_written(.param .u64 PARAMETER_0)
{{
    .reg .pred %p<4>;
    .reg .b32 %r<4>;
    .reg .b64 %rd<4>;
    {}
}}
"""


def kernel_from(ptx, patch):
    """A kernel with this body, whose one parameter is the array `words`."""

    def written(_: _Words) -> None: ...

    from vicinal._runtime.cuda import assembler

    module = _MODULE.format(ptx)
    assembler.to_cubin(module, (9, 0))  # which refuses what only the simulator would take
    patch.setattr(machine_code, "ptx_of", lambda *_: module)
    return written


def by_way_of_the_gpu(function, move, strategies):
    """A public function that takes and returns NumPy's arrays, for the host's tests."""
    names = ("positions", "cutoff", "cell", "pbc")

    def call(*values, **arguments):
        arguments |= dict(zip(names, values, strict=False))
        if isinstance(positions := arguments["positions"], list) and not positions:
            arguments["positions"] = np.empty((0, 3))
        elif isinstance(positions, list) and isinstance(positions[0], ase.Atoms):
            arguments |= as_batch([(a.positions, a.cell.array, a.pbc) for a in positions])
        for name in arguments.keys() & _ARRAY_NAMES:
            if isinstance(arguments[name], list | range) and np.size(arguments[name]):
                arguments[name] = np.array(arguments[name])
        if isinstance(rule := arguments["cutoff"], vicinal.Radii):
            arguments["cutoff"] = vicinal.Radii(np.array(rule.radii), rule.query_radii)
        if isinstance(arguments.get("method"), str):
            arguments["method"] = strategies.get(arguments["method"], arguments["method"])
        out = arguments.pop("out", None)
        arguments = converted(arguments, lambda a: move(a) if a.dtype.kind in "biuf" else a)
        if out is None:
            return _fetched(function(**arguments))
        moved = jax.tree.map(move, out)
        try:
            moved = function(**arguments, out=moved)
        finally:
            _overwrite(out, moved)
        return out

    return call


_ARRAY_NAMES = {
    "positions",
    "cell",
    "pbc",
    "batch_ptr",
    "batch_idx",
    "queries",
    "query_ptr",
    "query_idx",
    "targets",
    "exclude",
    "rebuild",
}


def _fetched(returned):
    if isinstance(returned, tuple):
        return tuple(map(_fetched, returned))
    return map(_fetched, returned) if hasattr(returned, "__next__") else on_host(returned)


def _overwrite(out, moved):
    for result, source in zip(
        *(x if isinstance(x, tuple) else [x] for x in (out, moved)), strict=True
    ):
        for name, value in vars(source).items():
            if name[0] == "_":
                vars(result)[name] = to_numpy(value)
            else:
                getattr(result, name)[...] = to_numpy(value)
