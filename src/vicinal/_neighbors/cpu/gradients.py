"""Running the kernels of `vector_map/` on arrays, frame by frame."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays.host import FLOAT64
from ..._runtime import floats, pool
from ..._runtime.numba.compiler import Kernel
from ..._runtime.numba.native import address_of
from ..._runtime.numba.quads import QUAD
from ..._runtime.threads import NativeWork, get_num_threads, share_work
from ...errors import InputError
from ..results.pair_rows import CHANGED_INDICES, MapSizes, PairRows, checked_sizes
from .vector_map.chunks import CHUNK_SIZE, MAX_CHUNKS, PAIRS_PER_PARTIAL_SUM, MapJob, prepare
from .vector_map.forward import begin_map, map_chunks
from .vector_map.transpose import begin_transpose, bind_distances, sum_pairs, total_sums

_ITEMS_PER_THREAD = 20_000  # pairs, which take about as long as waking a thread


class _Runner:
    """Runs the phases of a job, and keeps alive the indices that it points to."""

    def __init__(self, rows: PairRows, sizes: MapSizes, real: np.dtype) -> None:
        self.job = job = MapJob()
        job.is_single = real != FLOAT64
        job.slots, job.width = sizes.slots, sizes.width
        job.atoms, job.cell_count = sizes.atoms, sizes.cells
        self.address, self._counters = address_of(job), np.zeros(2, np.int64)
        is_narrow = rows.neighbors.dtype == np.int32
        self._arrays = (
            _dense(rows.neighbors, np.int32) if is_narrow else None,
            None if is_narrow else _dense(rows.neighbors, np.int64),
            _dense(rows.shifts, np.int32),
            _dense(rows.counts, np.int32),
            *[_dense(a, np.int64) for a in (rows.ptr, rows.targets, rows.offsets, rows.labels)],
            _dense(rows.intact, np.bool_),
            self._counters,
            np.empty(sizes.atoms + 2 * sizes.systems + CHUNK_SIZE * MAX_CHUNKS, np.int64),
        )
        prepare.run(self.address, *self._arrays)

    def run(self, phase: Kernel, items: int) -> None:
        run, counters, threads = phase.run, self._counters, items // _ITEMS_PER_THREAD
        counters[0], chunks = 0, self.job.chunk_count
        before = floats.use_default()  # as the other threads do
        try:
            if threads > 1 and (threads := min(threads, chunks, get_num_threads())) > 1:
                native = NativeWork(phase.address, self.address, range(threads))
                share_work(lambda index: run(self.address, index), threads, self._stop, native)
            else:
                run(self.address, 0)
        finally:
            floats.restore(before)
        if counters[1]:
            raise InputError(CHANGED_INDICES)

    def _stop(self) -> None:
        self._counters[0] = 2**40


def _dense(array: np.ndarray | None, dtype: Any) -> Any:
    if array is None or (array.dtype == dtype and array.flags.c_contiguous):
        return array
    dense = pool.empty(array.shape, np.dtype(dtype))  # the gradient of a sum is one number
    dense[...] = array
    return dense


def _by_dtype(array: np.ndarray | None, dtype: np.dtype) -> tuple[Any, Any]:
    """The two arguments of a kernel that stand for one array."""
    return (None, _dense(array, dtype)) if dtype == FLOAT64 else (_dense(array, dtype), None)


def _frames(positions: np.ndarray, *others: np.ndarray | None) -> list[Any]:
    """The arrays of each frame."""
    if positions.ndim == 2:
        return [(positions, *others)]
    return [
        [None if array is None else array[index] for array in (positions, *others)]
        for index in np.ndindex(positions.shape[:-2])
    ]


def write_vectors(
    rows: PairRows, positions: np.ndarray, cells: np.ndarray | None, vectors: np.ndarray
) -> None:
    """Fill `vectors`, which is contiguous."""
    sizes, real = checked_sizes(rows, positions, cells, vectors), vectors.dtype
    runner = _Runner(rows, sizes, real)
    for points, frame_cells, written in _frames(positions, cells, vectors):
        given = *_by_dtype(points, real), _dense(frame_cells, FLOAT64)
        begin_map.run(runner.address, *given, *_by_dtype(written, real))
        runner.run(map_chunks, sizes.slots)


class DistanceGradient(NamedTuple):
    """With this, `write_transposed` adds `weights * D / distances` to each vector as it goes."""

    weights: np.ndarray
    distances: np.ndarray
    positions: np.ndarray
    cells: np.ndarray | None


def write_transposed(
    rows: PairRows,
    vectors: np.ndarray | None,
    positions: np.ndarray,
    cells: np.ndarray | None,
    of_distances: DistanceGradient | None = None,
) -> None:
    """Fill `positions` and any `cells`, which are contiguous and of one dtype."""
    sizes, real = checked_sizes(rows, positions, cells, vectors), positions.dtype
    runner = _Runner(rows, sizes, real)
    sums = pool.empty((runner.job.sum_count, QUAD), FLOAT64)
    if of_distances is not None:
        reals = [each for array in of_distances[:3] for each in _by_dtype(array, real)]
        reals.append(_dense(of_distances.cells, FLOAT64))
        bind_distances.run(runner.address, *reals)
    for by_atom, by_cell, frame_vectors in _frames(positions, cells, vectors):
        given = (
            *_by_dtype(frame_vectors, real),
            *_by_dtype(by_atom, real),
            *_by_dtype(by_cell, real),
        )
        begin_transpose.run(runner.address, *given, sums)
        runner.run(sum_pairs, sizes.slots)
        runner.run(total_sums, PAIRS_PER_PARTIAL_SUM * len(sums))
