"""Running the kernels of an inclusive Verlet list on NumPy's arrays."""

from typing import Any

import numpy as np

from ...._arrays.host import BOOL, BYTE, FLOAT64, INT32, INT64
from ...._runtime import floats, pool
from ...._runtime.numba.native import address_of
from ...._runtime.threads import NativeWork, share_work
from ...core.inclusive_state import wrap_shapes
from ...core.verlet_criterion import MOTION_SIZE
from ...core.verlet_state import RebuildRule, as_float64
from ...inputs.batch import Batch, read_points
from ...inputs.graphs import changed_result
from ...inputs.inclusive import RefreshRequest
from ...inputs.request import Request
from .. import backend
from ..graphs.backend import RowRunner, threads_for
from . import refresh, spare_shifts, wraps
from .wraps import CHANGE_SIZE, CHANGES, CHECKED, CLAIMED, JUST_REBUILT, STALE

Arrays = dict[str, np.ndarray]
_WRAP_KEYS = frozenset(wrap_shapes(0))
# Each of these takes about as long as waking a thread.
_ATOMS_PER_THREAD, _PAIRS_PER_THREAD, _WORDS_PER_THREAD = 8_000, 30_000, 200_000


def update_state(request: Request, rule: RebuildRule) -> Arrays:
    """The old state is not changed. After a rebuild, the new shares no values with it."""
    batch, state = request.batch, request.verlet_state
    assert state is not None
    cells = np.zeros((batch.num_systems, 3, 3))
    if batch.cells is not None:
        cells[:] = batch.cells
    actions = np.array(rule.force | ~state["valid"], BYTE)  # CHECKED or STALE
    changes, rebuilt = _find_wraps(batch, cells, state, actions), actions != CHECKED
    if rebuilds := rebuilt.any():
        request.verlet_state = {name: a for name, a in state.items() if name not in _WRAP_KEYS}
        state = state | backend.update_verlet(request, rule._replace(force=rebuilt))
        rebuilt, systems = (
            state["rebuilt"],
            np.arange(len(cells), dtype=INT32).repeat(batch.sizes()),
        )
        in_order = slice(None) if batch.grouped_indices is None else batch.grouped_indices
        state["atom_systems"] = systems[in_order]
        actions = np.where(state["valid"], JUST_REBUILT * rebuilt, STALE).astype(BYTE)
        changes = _find_wraps(batch, cells, state, actions)
    state = state | {"cells": cells.view(INT32), "rebuilt": rebuilt, "jumped": np.zeros(1, BOOL)}
    if rebuilds or len(changes):
        _store_wraps(state, changes[:, 0], changes[:, 1:])
    return state


def _find_wraps(batch: Batch, cells: np.ndarray, state: Arrays, actions: np.ndarray) -> np.ndarray:
    """Returns a row for each atom whose wraps have changed, and flags the STALE systems."""
    job, positions = wraps.WrapJob(), batch.positions
    address, atoms = address_of(job), len(positions)
    changes = np.empty((atoms, CHANGE_SIZE), INT32)  # which takes no memory until it is written
    arrays = (
        *((positions, None) if positions.itemsize == 4 else (None, positions)),
        np.array([0, atoms], INT64) if batch.offsets is None else batch.offsets,
        batch.original_indices,
        cells,
        batch.pbc,
        as_float64(state["frames"]),
        as_float64(state["homes"]),
        np.empty(MOTION_SIZE * len(cells), FLOAT64),
        actions,
        np.ascontiguousarray(state["wraps"]),
        changes,
    )

    def stop() -> None:
        job.counters[CLAIMED] = atoms

    phase, threads = wraps.find_wraps, threads_for(atoms, _ATOMS_PER_THREAD)
    before = floats.use_default()  # as the other threads do
    try:
        wraps.begin_wraps.run(address, *arrays)
        if threads > 1:
            native = NativeWork(phase.address, address, range(threads))
            share_work(lambda index: phase.run(address, index), threads, stop, native)
        else:
            phase.run(address, 0)
    finally:
        floats.restore(before)
    return changes[: job.counters[CHANGES]]


def _store_wraps(state: Arrays, atoms: np.ndarray, new_wraps: np.ndarray) -> None:
    earlier, is_kept = state["wraps"], ~state["rebuilt"][state["atom_systems"][atoms]]
    state["wraps"], state["jumps"] = earlier.copy(), np.zeros(earlier.shape, INT32)
    state["wraps"][atoms] = new_wraps
    state["jumps"][atoms[is_kept]] = (new_wraps - earlier[atoms])[is_kept]
    state["jumped"][0] = is_kept.any()


def refresh_pairs(request: RefreshRequest, changed: Arrays, in_place: bool) -> Arrays:
    job = refresh.RefreshJob()
    runner, job.atoms = RowRunner(job, request.rows), len(request.positions)
    if in_place and not all(array.flags.carray for array in changed.values()):
        raise changed_result()
    indices = *runner.by_width(request.rows.neighbors), runner.dense(request.targets, INT64)
    refresh.bind_pairs.run(runner.address, *indices)
    arrays = dict(changed)
    if "shifts" in changed and request.jumped[0]:
        arrays["shifts"] = _corrected_shifts(runner, request, in_place)
    if "vectors" in changed or "distances" in changed:
        _measure(runner, request, arrays, in_place)
    if job.has_bad_index:
        raise changed_result()
    return arrays


def _copy(runner: RowRunner, array: np.ndarray) -> np.ndarray:
    source, target = runner.dense(array, array.dtype), pool.empty(array.shape, array.dtype)
    refresh.bind_copy.run(runner.address, source.ravel().view(INT32), target.ravel().view(INT32))
    runner.run(refresh.copy_words, threads_for(array.nbytes // 4, _WORDS_PER_THREAD))
    return target


def _corrected_shifts(runner: RowRunner, request: RefreshRequest, in_place: bool) -> np.ndarray:
    shifts, jumps = request.shifts, runner.dense(request.jumps, INT32)
    if not in_place:
        spare = spare_shifts.take_earlier(shifts)
        shifts, jumps = (spare[0], spare[1] + jumps) if spare else (_copy(runner, shifts), jumps)
        spare_shifts.note_origin(shifts, request.shifts, request.jumps)
    marks = np.empty(len(jumps), BYTE)
    pairs = refresh.mark_atoms.run(runner.address, shifts, jumps, marks, request.is_symmetric)
    runner.run(refresh.correct_shifts, threads_for(pairs, _PAIRS_PER_THREAD))
    return shifts


def _measure(runner: RowRunner, request: RefreshRequest, arrays: Arrays, in_place: bool) -> None:
    """Replace the measures in `arrays`, unless they are overwritten."""
    intact, rows = runner.dense(request.intact, BOOL), runner.rows
    writes_all = rows.pairs == rows.slots and (intact is None or intact.all())
    measures: list[Any] = []
    for name in ("vectors", "distances"):
        if name in arrays and not in_place:
            old = arrays[name]
            arrays[name] = pool.empty(old.shape, old.dtype) if writes_all else _copy(runner, old)
        measures += runner.by_width(arrays[name]) if name in arrays else (None, None)
    refresh.bind_measures.run(
        runner.address,
        runner.dense(arrays.get("shifts", request.shifts), INT32),
        runner.dense(request.atom_systems, INT32),
        intact,
        request.cells,
        *runner.by_width(read_points("positions", request.positions)),
        *measures,
    )
    before = floats.use_default()  # as the other threads do
    try:
        runner.run(refresh.measure_pairs, threads_for(rows.pairs, _PAIRS_PER_THREAD // 4))
    finally:
        floats.restore(before)
