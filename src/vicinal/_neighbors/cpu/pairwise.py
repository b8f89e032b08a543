"""The kernel that holds a pair function and stores its values beside a result's pairs."""

import functools
from typing import Any

import numpy as np

from ..._runtime.compiler import Kernel, helper
from ..._runtime.native import Span, point_at
from ..drift import put_vector
from ..geometry import Vector, distance
from ..pair_compiler import explaining, for_host
from ..pair_functions import PairFunction, evaluator, named_for, row_reader
from ..request import Request
from .pairs import decode, pair_vector
from .refine import pair_cutoff
from .state import Job, System


def _read(row: tuple[Span[np.float64], int, int], column: int) -> float:
    """A row is a table, its first place there, and the step to the next."""
    return row[0][row[1] + row[2] * column]


@functools.cache
def host_reader(columns: int) -> Any:
    return for_host(row_reader(columns, _read))


def compiled_with(function: Any, pair_fn: PairFunction, columns: int, *variant: int) -> Kernel:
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
def storing_kernel(pair_fn: PairFunction, columns: int) -> Kernel:
    evaluate, read_row = for_host(evaluator(pair_fn)), host_reader(columns)

    def store_row(job: Job, system: System, atom: int, codes: Span[np.uint32], start: int) -> int:
        output, table, stride = job.output, job.pairing.params, job.pairing.stride
        for k in range(codes.size):
            other, _ = decode(job, system, atom, codes[k])
            vector = pair_vector(job, system, atom, codes[k])
            cutoff = pair_cutoff(job.rules, atom, other) if job.rules.has_limits else output.cutoff
            rows = read_row((table, stride * atom, 1)), read_row((table, stride * other, 1))
            energy, force = evaluate(vector, distance(vector), rows[0], rows[1], cutoff)
            _store(output.energies32, output.forces32, start + k, energy, force)
            _store(output.energies64, output.forces64, start + k, energy, force)
        return 0

    return compiled_with(store_row, pair_fn, columns)


def aim_values(job: Job, request: Request, cutoff: float, energies: Any, forces: Any) -> None:
    """Say where the values of a request's pair function go."""
    assert request.params is not None
    output = job.output
    output.evaluator = storing_kernel(request.pair_fn, request.params.shape[1]).address
    output.cutoff = cutoff
    for name, values in (("energies", energies), ("forces", forces)):
        for bits in (32, 64):
            point_at(output, f"{name}{bits}", values if 8 * values.itemsize == bits else values[:0])
