"""The value scan in array operations, for devices that have no kernel, such as Apple's Metal.

It applies the rules of `value_scan.py` to all systems at once.
"""

from typing import Any

import numpy as np

from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from ..._neighbors.inputs.structures import stacked
from .records import ScanInput, ScanResult
from .value_scan import (
    BOND_DISTANCE,
    BOX_MARGIN,
    MAX_DENSITY,
    MIN_ATOMS_FOR_LOW_DENSITY,
    MIN_DENSITY,
    NUM_SAMPLES,
    SUSPECT_VOLUME,
    sampled_atom,
)


def run_scan(framework: Framework, given: ScanInput) -> ScanResult:
    xp, num_systems = framework.xp, given.num_systems
    positions, cells = framework.stop_gradient(given.positions), given.cells
    num_atoms, index_dtype = positions.shape[0], framework.index_dtype()
    if not is_foreign(cells):  # Metal has no float64, so the cell is converted before it moves.
        cells = cells.astype(np.float32 if positions.dtype == xp.float32 else np.float64)
    cells = xp.astype(framework.stop_gradient(framework.asarray(cells, positions)), positions.dtype)
    cells = stacked(cells, (num_systems, 3, 3))
    pbc = stacked(framework.asarray(given.pbc, positions), (num_systems, 3))
    offsets = np.array([0, num_atoms]) if given.offsets is None else given.offsets
    offsets = xp.astype(framework.asarray(offsets, positions), index_dtype)
    sizes = offsets[1:] - offsets[:-1]
    bad_offsets = (offsets[0] != 0) | (offsets[-1] != num_atoms) | xp.any(sizes < 0)

    is_suspect, volumes = _scan_cells(xp, cells, pbc)
    density = xp.zeros_like(volumes)
    if given.to_angstrom and num_atoms:
        scale = given.to_angstrom
        density = _odd_densities(framework, positions, offsets[:-1], sizes, volumes, scale)
    flags = [~xp.all(xp.isfinite(positions)), bad_offsets, xp.any(is_suspect), xp.any(density > 0)]
    per_system = xp.stack([xp.astype(is_suspect, density.dtype), density], axis=1)
    status = framework.to_host("the status", xp.stack(flags)).tolist()
    return ScanResult(status, lambda: framework.to_host("the scan's output", per_system))


def _cross(xp: Any, u: Array, v: Array) -> Array:
    cyclic = (1, 2), (2, 0), (0, 1)
    return xp.stack([u[:, a] * v[:, b] - u[:, b] * v[:, a] for a, b in cyclic], axis=1)


def _scan_cells(xp: Any, cells: Array, pbc: Array) -> tuple[Array, Array]:
    """Return which cells are suspect, and the volume of each. A suspect cell's volume is 0."""
    on_open_axis = xp.any(xp.any(cells != 0, axis=2) & ~pbc, axis=1)
    # The rows are scaled before they are normalized, so that no square overflows.
    rows = cells / xp.max(xp.abs(cells), axis=2, keepdims=True)
    rows = rows / xp.sqrt(xp.sum(rows * rows, axis=2))[..., None]
    independent = xp.all(xp.all(xp.isfinite(rows), axis=2) | ~pbc, axis=1)
    for first, second in ((0, 1), (1, 2), (2, 0)):
        normal = _cross(xp, rows[:, first, :], rows[:, second, :])
        has_area = xp.sum(normal * normal, axis=1) > SUSPECT_VOLUME**2
        independent = independent & (has_area | ~(pbc[:, first] & pbc[:, second]))
    independent = independent & ((_volumes(xp, rows) > SUSPECT_VOLUME) | ~xp.all(pbc, axis=1))
    is_suspect, volumes = on_open_axis | ~independent, _volumes(xp, cells)
    return is_suspect, xp.where(is_suspect, xp.zeros_like(volumes), volumes)


def _volumes(xp: Any, rows: Array) -> Array:
    return xp.abs(xp.sum(rows[:, 0, :] * _cross(xp, rows[:, 1, :], rows[:, 2, :]), axis=1))


def _odd_densities(
    framework: Framework,
    positions: Array,
    begins: Array,
    sizes: Array,
    volumes: Array,
    scale: float,
) -> Array:
    """Return each system's atoms per Å³ if that suggests a wrong unit, and 0 if it does not."""
    xp = framework.xp

    def positions_at(within: Array) -> Array:
        atoms = xp.clip(xp.reshape(begins[:, None] + within, (-1,)), 0, positions.shape[0] - 1)
        return xp.reshape(xp.take(positions, atoms, axis=0), (*within.shape, 3)) * scale

    samples = sampled_atom(sizes[:, None], framework.arange(NUM_SAMPLES, sizes)[None, :])
    points = positions_at(samples)
    steps = positions_at(samples + 1) - points
    is_bond = (xp.sum(steps * steps, axis=2) < BOND_DISTANCE**2) & (samples + 1 < sizes[:, None])
    box = xp.prod(xp.max(points, axis=1) - xp.min(points, axis=1) + BOX_MARGIN, axis=1)
    density = xp.astype(sizes, volumes.dtype) / xp.where(volumes > 0, volumes * scale**3, box)
    is_low = (density < MIN_DENSITY) & (sizes >= MIN_ATOMS_FOR_LOW_DENSITY)
    is_odd = (density > MAX_DENSITY) | (is_low & ~xp.any(is_bond, axis=1))
    is_odd = is_odd & xp.all(xp.isfinite(points), axis=(1, 2))
    return xp.where(is_odd, density, xp.zeros_like(density))
