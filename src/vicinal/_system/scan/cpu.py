"""The value scan on the CPU: one kernel that reads the arrays in place, by their strides."""

from typing import Any

import numpy as np

from ..._arrays.device import reach
from ..._arrays.framework import Framework
from ..._arrays.host import is_foreign
from ..._neighbors.core.lattice import periodic_axes_first
from ..._neighbors.core.search_cell import choose_axes, is_independent
from ..._runtime.numba.compiler import accumulate, helper, kernel
from ..._runtime.numba.native import Span, address_of, struct
from .records import DTYPE_CODES, ScanInput, ScanResult, padded_strides
from .value_scan import FLOAT64, HAS_NON_FINITE_ATOM, STATUS_SIZE, is_finite, read_row, scan_system


@struct
class _CpuArrayView:
    """A strided array. All five spans cover its memory, and `dtype_code` says which to read."""

    as_float64: Span[np.float64]
    as_float32: Span[np.float32]
    as_bool: Span[np.uint8]
    as_int32: Span[np.int32]
    as_int64: Span[np.int64]
    dtype_code: int
    offset: int  # The index of the first element. It is not 0 if a stride is negative.
    strides: tuple[int, int, int]  # In elements.


@struct
class _CpuValueScan:
    positions: _CpuArrayView
    cells: _CpuArrayView
    pbc: _CpuArrayView
    offsets: _CpuArrayView
    output: Span[np.float64]
    num_atoms: int
    num_systems: int
    is_batch: int
    is_contiguous: int  # Whether the positions have no gaps, so that one flat loop reads them.
    to_angstrom: float


@helper
def _all_finite(values: Any) -> bool:
    """`0 * x` is NaN unless `x` is finite. A sum has no branch, so the loop can be vectorized."""
    total = 0.0
    for k in range(values.size):
        total = accumulate(total, 0.0 * values[k])
    return total == 0.0


@kernel
def _scan_values(scan: _CpuValueScan) -> None:
    positions, all_finite = scan.positions, True
    if not scan.is_contiguous:
        for atom in range(scan.num_atoms):
            all_finite &= is_finite(read_row(positions, atom))
    elif positions.dtype_code == FLOAT64:
        all_finite = _all_finite(positions.as_float64)
    else:
        all_finite = _all_finite(positions.as_float32)
    scan.output[HAS_NON_FINITE_ATOM] = 0.0 if all_finite else 1.0
    for system in range(scan.num_systems):
        scan_system(scan, system)


@kernel
def spans_a_lattice(cell: Span[np.float64], a: bool, b: bool, c: bool) -> bool:
    """Test a finite cell's periodic vectors for independence, exactly as a search does."""
    rows = (cell[0], cell[1], cell[2]), (cell[3], cell[4], cell[5]), (cell[6], cell[7], cell[8])
    periodic = int(a) + int(b) + int(c)
    return is_independent(choose_axes(periodic_axes_first(a, b, c), rows, periodic)[2])


def run_scan(framework: Framework, given: ScanInput) -> ScanResult:
    output, views = np.zeros(STATUS_SIZE + 2 * given.num_systems), {}
    arrays = []  # This keeps any copies alive while the kernel reads them.
    for name, array, rank in given.named_arrays():
        array = _as_readable(framework.to_host(name, array) if is_foreign(array) else array)
        strides = tuple([stride // array.itemsize for stride in array.strides])
        offset, size = reach(array.shape, strides)
        spans = [(array.ctypes.data - offset * array.itemsize, size)] * len(DTYPE_CODES)
        views[name] = (*spans, DTYPE_CODES[array.dtype], offset, padded_strides(strides, rank))
        arrays.append(array)
    make: Any = _CpuValueScan
    scan = make(
        **views,
        output=(output.ctypes.data, output.size),
        num_atoms=len(arrays[0]),
        num_systems=given.num_systems,
        is_batch=given.offsets is not None,
        is_contiguous=arrays[0].flags.forc,
        to_angstrom=given.to_angstrom,
    )
    _scan_values.run(address_of(scan))
    return ScanResult(output[:STATUS_SIZE].tolist(), lambda: output[STATUS_SIZE:].reshape(-1, 2))


def _as_readable(array: np.ndarray) -> np.ndarray:
    """Copy an array only if it is unaligned, byte-swapped, or of an unusual integer type."""
    if array.dtype in DTYPE_CODES and array.flags.aligned:
        return array
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)
