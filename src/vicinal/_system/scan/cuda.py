"""The value scan on a GPU: one kernel on the caller's stream, which reads the arrays in place."""

from typing import NamedTuple

import numpy as np

from ..._arrays.framework import Array, Framework
from ..._runtime.cuda.driver import Stream
from ..._runtime.cuda.intrinsics import Pointer, thread_count, thread_index
from ...errors import InputError
from .records import DTYPE_CODES, ScanInput, ScanResult, padded_strides
from .value_scan import HAS_NON_FINITE_ATOM, STATUS_SIZE, is_finite, read_row, scan_system


class CudaArrayView(NamedTuple):
    """A strided array. The fields mean the same as those of the CPU's view."""

    as_float64: Pointer[np.float64]
    as_float32: Pointer[np.float32]
    as_bool: Pointer[np.uint8]
    as_int32: Pointer[np.int32]
    as_int64: Pointer[np.int64]
    dtype_code: int
    offset: int
    strides: tuple[int, int, int]


class CudaValueScan(NamedTuple):
    positions: CudaArrayView
    cells: CudaArrayView
    pbc: CudaArrayView
    offsets: CudaArrayView
    output: Pointer[np.float64]
    num_atoms: int
    num_systems: int
    is_batch: int
    to_angstrom: float


def scan_values(scan: CudaValueScan) -> None:
    for atom in range(thread_index(), scan.num_atoms, thread_count()):
        if not is_finite(read_row(scan.positions, atom)):
            scan.output[HAS_NON_FINITE_ATOM] = 1.0
    for system in range(thread_index(), scan.num_systems, thread_count()):
        scan_system(scan, system)


def run_scan(framework: Framework, given: ScanInput) -> ScanResult:
    like, num_atoms = given.positions, given.positions.shape[0]
    with framework.gpu_scope(like), Stream(*framework.gpu_stream(like)) as stream:
        if stream.is_capturing:
            raise InputError(
                "a CUDA graph cannot wait for a check",
                "make the System before the capture, or with check=False",
            )
        scan = stream.parameters(CudaValueScan)
        arrays = []  # This keeps any copies alive while the kernel reads them.
        for name, array, rank in given.named_arrays():
            array = _as_readable(framework, name, array, like)
            memory, offset, strides = framework.gpu_strided(array)
            words = *[memory.address] * len(DTYPE_CODES), DTYPE_CODES[memory.dtype], offset
            scan.set_record(name, (*words, *padded_strides(strides, rank)))
            arrays.append(memory)
        size = STATUS_SIZE + 2 * given.num_systems
        # It is allocated as bytes, because JAX may have float64 turned off.
        output = framework.gpu_empty((8 * size,), np.dtype(np.uint8), like)
        scan.set(output=output.address, num_atoms=num_atoms, num_systems=given.num_systems)
        scan.set(is_batch=given.offsets is not None, to_angstrom=given.to_angstrom)
        stream.clear(output.address, 8 * STATUS_SIZE)
        stream.launch(scan_values, max(num_atoms, given.num_systems), scan)
        status = stream.read(output.address, STATUS_SIZE, np.float64).tolist()

    def fetch_per_system() -> np.ndarray:
        numbers = framework.to_host("the scan's output", output.owner).view(np.float64)
        return numbers[STATUS_SIZE:].reshape(-1, 2)

    return ScanResult(status, fetch_per_system)


def _as_readable(framework: Framework, name: str, array: Array, like: Array) -> Array:
    """Put an array on the device of `like`, in a dtype that the kernel can read."""
    xp, array = framework.xp, framework.to_device(framework.asarray(array, like), like)
    if name == "offsets" and array.dtype not in (xp.int32, xp.int64):
        return xp.astype(array, framework.index_dtype())
    return array
