"""The screen of `screen.py` in plain array operations, for devices that have no kernel."""

from typing import Any

import numpy as np

from .._arrays.framework import Array, Framework
from .._arrays.host import is_foreign
from .._neighbors.structures import stacked
from . import screen as rules
from .tables import Screened, Subject


def screen(framework: Framework, subject: Subject) -> Screened:
    xp, count, positions = framework.xp, subject.systems, framework.constant(subject.positions)
    atoms, index = positions.shape[0], framework.index_dtype()
    cells = subject.cells
    if not is_foreign(cells):  # Metal has no float64
        cells = cells.astype(np.float32 if positions.dtype == xp.float32 else np.float64)
    cells = xp.astype(framework.constant(framework.asarray(cells, positions)), positions.dtype)
    cells = stacked(cells, (count, 3, 3))
    pbc = stacked(framework.asarray(subject.pbc, positions), (count, 3))
    offsets = np.array([0, atoms]) if subject.offsets is None else subject.offsets
    offsets = xp.astype(framework.asarray(offsets, positions), index)
    sizes = offsets[1:] - offsets[:-1]
    bad_offsets = (offsets[0] != 0) | (offsets[-1] != atoms) | xp.any(sizes < 0)

    doubtful, room = _judge_cells(xp, cells, pbc)
    density = xp.zeros_like(room)
    if subject.to_angstrom and atoms:
        scale = subject.to_angstrom
        density = _odd_densities(framework, positions, offsets[:-1], sizes, room, scale)
    found = ~xp.all(xp.isfinite(positions)), bad_offsets, xp.any(doubtful), xp.any(density > 0)
    notes = xp.stack([xp.astype(doubtful, density.dtype), density], axis=1)
    status = framework.to_host("the status", xp.stack(list(found))).tolist()
    return Screened(status, lambda: framework.to_host("the notes", notes))


def _cross(xp: Any, u: Array, v: Array) -> Array:
    turns = (1, 2), (2, 0), (0, 1)
    return xp.stack([u[:, a] * v[:, b] - u[:, b] * v[:, a] for a, b in turns], axis=1)


def _judge_cells(xp: Any, cells: Array, pbc: Array) -> tuple[Array, Array]:
    stray = xp.any(xp.any(cells != 0, axis=2) & ~pbc, axis=1)
    rows = cells / xp.max(xp.abs(cells), axis=2, keepdims=True)  # so that no square overflows
    rows = rows / xp.sqrt(xp.sum(rows * rows, axis=2))[..., None]
    spans = xp.all(xp.all(xp.isfinite(rows), axis=2) | ~pbc, axis=1)
    for first, second in ((0, 1), (1, 2), (2, 0)):
        normal = _cross(xp, rows[:, first, :], rows[:, second, :])
        is_wide = xp.sum(normal * normal, axis=1) > rules.DOUBTFUL_VOLUME**2
        spans = spans & (is_wide | ~(pbc[:, first] & pbc[:, second]))
    spans = spans & ((_volumes(xp, rows) > rules.DOUBTFUL_VOLUME) | ~xp.all(pbc, axis=1))
    doubtful, room = stray | ~spans, _volumes(xp, cells)
    return doubtful, xp.where(doubtful, xp.zeros_like(room), room)


def _volumes(xp: Any, rows: Array) -> Array:
    return xp.abs(xp.sum(rows[:, 0, :] * _cross(xp, rows[:, 1, :], rows[:, 2, :]), axis=1))


def _odd_densities(
    framework: Framework, positions: Array, begins: Array, sizes: Array, room: Array, scale: float
) -> Array:
    xp = framework.xp

    def points(within: Array) -> Array:
        atoms = xp.clip(xp.reshape(begins[:, None] + within, (-1,)), 0, positions.shape[0] - 1)
        return xp.reshape(xp.take(positions, atoms, axis=0), (*within.shape, 3)) * scale

    samples = rules.sampled(sizes[:, None], framework.arange(rules.SAMPLES, sizes)[None, :])
    here = points(samples)
    steps = points(samples + 1) - here
    is_bond = (xp.sum(steps * steps, axis=2) < rules.BONDED**2) & (samples + 1 < sizes[:, None])
    box = xp.prod(xp.max(here, axis=1) - xp.min(here, axis=1) + rules.MARGIN, axis=1)
    density = xp.astype(sizes, room.dtype) / xp.where(room > 0, room * scale**3, box)
    is_sparse = (density < rules.SPARSEST) & (sizes >= rules.FEWEST_SPARSE_ATOMS)
    is_odd = (density > rules.DENSEST) | (is_sparse & ~xp.any(is_bond, axis=1))
    is_odd = is_odd & xp.all(xp.isfinite(here), axis=(1, 2))
    return xp.where(is_odd, density, xp.zeros_like(density))
