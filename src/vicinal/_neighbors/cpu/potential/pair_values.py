"""The kernel that evaluates a pair function and stores its values for each pair of a result."""

import functools
from typing import Any

import numpy as np

from ...._runtime.numba.compiler import Kernel, helper
from ...._runtime.numba.native import Span, point_at
from ...core.geometry import Vector, distance
from ...core.verlet_criterion import put_vector
from ...inputs.pair_compiler import explaining, for_host
from ...inputs.pair_functions import PairFunction, evaluator, named_for, row_reader
from ...inputs.request import Request
from ..codes import decode, pair_vector
from ..records import CpuJob, SystemRecord
from ..rules import pair_cutoff


def _read(row: tuple[Span[np.float64], int, int], column: int) -> float:
    """One parameter. `row` is a table, the index of the row's first value, and its stride."""
    return row[0][row[1] + row[2] * column]


@functools.cache
def host_reader(columns: int) -> Any:
    return for_host(row_reader(columns, _read))


def compiled_with(function: Any, pair_fn: PairFunction, columns: int, *variant: int) -> Kernel:
    """Compile a kernel now, so that an error in the pair function gets a clear message."""
    compiled = Kernel(named_for(function, pair_fn, columns, *variant))
    with explaining(pair_fn, columns, ""):
        _ = compiled.address
    return compiled


@helper
def _store(
    energies: Span[np.floating], forces: Span[np.floating], slot: int, energy: float, force: Vector
) -> None:
    if energies.size:
        energies[slot] = energy
        put_vector(forces, 3 * slot, force)


@functools.cache
def storing_kernel(pair_fn: PairFunction, columns: int, pair_columns: int) -> Kernel:
    evaluate, read_row = for_host(evaluator(pair_fn)), host_reader(columns)
    read_pair = host_reader(pair_columns)

    def store_row(
        job: CpuJob, system: SystemRecord, atom: int, codes: Span[np.uint32], start: int
    ) -> int:
        output, table, stride = job.output, job.pair_values.params, job.pair_values.stride
        types, type_count = job.pair_values.types, job.pair_values.type_count
        for k in range(codes.size):
            other, _ = decode(job, system, atom, codes[k])
            vector = pair_vector(job, system, atom, codes[k])
            cutoff = (
                pair_cutoff(job.rules, atom, other) if job.rules.has_pair_cutoffs else output.cutoff
            )
            rows = read_row((table, stride * atom, 1)), read_row((table, stride * other, 1))
            key = types[atom] * type_count + types[other] if pair_columns else 0
            pair = read_pair((job.pair_values.pair_rows, pair_columns * key, 1))
            energy, force = evaluate(
                vector, distance(vector), pair + rows[0], pair + rows[1], cutoff
            )
            _store(output.energies32, output.forces32, start + k, energy, force)
            _store(output.energies64, output.forces64, start + k, energy, force)
        return 0

    return compiled_with(store_row, pair_fn, columns + pair_columns, pair_columns)


def kernel_of(request: Request) -> Kernel:
    """The storing kernel for a request's pair function, compiled if it is new."""
    assert request.params is not None
    pair_columns = 0 if request.pair_params is None else request.pair_params.table.shape[2]
    return storing_kernel(request.pair_fn, request.params.shape[1], pair_columns)


def bind_values(job: CpuJob, request: Request, cutoff: float, energies: Any, forces: Any) -> None:
    """Set where the values of a request's pair function go."""
    output = job.output
    output.pair_values_kernel = kernel_of(request).address
    output.cutoff = cutoff
    for name, values in (("energies", energies), ("forces", forces)):
        for bits in (32, 64):
            point_at(output, f"{name}{bits}", values if 8 * values.itemsize == bits else values[:0])
