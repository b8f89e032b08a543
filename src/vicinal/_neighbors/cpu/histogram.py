"""Counting the pairs of a search by their length. Each row is counted as soon as it is found."""

import math
from typing import Any

import numpy as np

from ..._runtime import memory
from ..._runtime.numba import simd
from ..._runtime.numba.compiler import call, helper, kernel
from ..._runtime.numba.native import Span, span_at, window
from ..._runtime.numba.simd import LANES, splat
from ..._runtime.threads import get_num_threads
from ..core.bins import bin_of, bins_up_to
from ..core.geometry import distance
from ..inputs.cutoffs import padding_length
from ..inputs.histogram import Binning, count_overflow
from ..inputs.request import Request
from .access import tasks
from .codes import pair_vector
from .phases.lengths import measure_row
from .phases.row_filter import excess_margin
from .records import CpuJob, Hits, SystemRecord, Worker
from .search import CpuSearch

_MAX_ESTIMATED_BINS = 2.0**16  # float32 would decide few hits among more
_PER_PAIR = 2  # rough nanoseconds, which only decide whether a phase is worth more threads
_LINE = 16  # counts between those of two threads, so that they share no cache line


@helper
def _estimate_bins(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, codes: Span[np.uint32]
) -> None:
    """Write each hit's bin to `worker.order`. Its excess tells that, unless it is near an edge."""
    bins, places, outer = job.histogram.bins, worker.order, worker.radius * worker.radius
    excesses = span_at(worker.spare_values, worker.excesses.address, worker.excesses.size)
    scale = _bins_per_unit(job, system) ** 2
    # The margin is more than twice an excess's error, which also covers the roundings here.
    low, high = (outer - excess_margin(worker)) * scale, (outer + excess_margin(worker)) * scale
    zero, top = splat(0.0), splat(_MAX_ESTIMATED_BINS**2)
    for k in range(0, codes.size, LANES):
        squares = simd.load(excesses, k) * splat(scale)
        first = simd.whole_roots(simd.minimum(simd.maximum(squares + splat(low), zero), top))
        last = simd.whole_roots(simd.minimum(simd.maximum(squares + splat(high), zero), top))
        simd.store(places, k, first)
        undecided = simd.negative((first - last) | (splat(bins - 1) - last))
        undecided &= (1 << min(codes.size - k, LANES)) - 1
        while undecided:
            place = k + simd.first_lane(undecided)
            length = distance(pair_vector(job, system, atom, codes[place]))
            places[place] = bin_of(bins_up_to(job.histogram.longest, bins), length)
            undecided &= undecided - 1


@helper
def _bins_per_unit(job: CpuJob, system: SystemRecord) -> float:
    return job.histogram.bins * (system.unit / job.histogram.longest)


@helper
def _measure_bins(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, codes: Span[np.uint32]
) -> None:
    bins, lengths = bins_up_to(job.histogram.longest, job.histogram.bins), worker.lengths
    call(job.lengths_kernel, (job, system, atom, codes, lengths))
    for k in range(codes.size):
        worker.order[k] = bin_of(bins, lengths[k])


@helper
def _add_row(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, codes: Span[np.uint32]
) -> None:
    histogram, places = job.histogram, worker.order
    types, bins, size = histogram.types, histogram.bins, histogram.type_count * histogram.bins
    first = worker.thread_index * (histogram.type_count * size + _LINE)
    counts = window(histogram.counts, first + (types[atom] * size if types.size else 0), size)
    repeats = histogram.repeats[atom] if histogram.repeats.size else 1
    if types.size:
        begin, bits = system.begin, system.image_bits
        for k in range(codes.size):
            counts[types[begin + (codes[k] >> bits)] * bins + places[k]] += repeats
    else:
        for k in range(codes.size):
            counts[places[k]] += repeats


@kernel
def count_new_row(job: CpuJob, system: SystemRecord, worker: Worker, atom: int, hits: Hits) -> None:
    codes = span_at(job.sites.codes, hits.address, hits.count)
    if job.selects or not worker.radius * _bins_per_unit(job, system) < _MAX_ESTIMATED_BINS:
        _measure_bins(job, system, worker, atom, codes)
    else:
        _estimate_bins(job, system, worker, atom, codes)
    _add_row(job, system, worker, atom, codes)


@kernel
def count_stored_rows(job: CpuJob, worker: Worker) -> None:
    for begin, end in tasks(job, worker):
        for atom in range(begin, end):
            hits = job.hits[atom]
            if job.histogram.repeats[atom] and hits.count:
                system = job.systems[hits.system]
                codes = span_at(job.sites.codes, hits.address, hits.count)
                _measure_bins(job, system, worker, atom, codes)
                _add_row(job, system, worker, atom, codes)


class LengthCounter:
    """Adds up the lengths of one request's pairs."""

    def __init__(self, request: Request, binning: Binning) -> None:
        self._request, self._binning = request, binning
        self._longest = padding_length(request.cutoffs[0], 8)
        self._shape = binning.type_count, binning.type_count, binning.bins
        size, self._threads = math.prod(self._shape), get_num_threads()
        memory.require(8 * size * (self._threads + 1), f"a histogram of shape {self._shape}")
        self._counts = np.zeros((self._threads, size + _LINE), np.int64)

    def count_during_scan(self, search: CpuSearch, atoms: np.ndarray | None) -> None:
        self._bind(search, atoms)
        search.job.histogram_kernel = count_new_row.address
        search.job.expected_cost += _PER_PAIR * search.job.expected_pairs
        search.scan(atoms, True)

    def count_stored(self, search: CpuSearch, atoms: np.ndarray) -> None:
        """For a round of `nearest`, whose rows are known to be final only after the scan."""
        self._bind(search, atoms)
        counts = search.hit_counts()[0, atoms]
        threads = search.split_into_tasks(search.job.atom_count, _PER_PAIR * counts.sum())
        for worker in search.workers[:threads]:
            search.reserve(worker, int(counts.max(initial=0)), "lengths", "order")
        search.run(count_stored_rows, threads)

    def arrays(self, is_mirrored: bool, is_intact: bool) -> dict[str, np.ndarray]:
        """Those of a `PairHistogram`. `is_mirrored` tells that only a half list was counted."""
        counts = self._counts[:, :-_LINE].sum(axis=0).reshape(self._shape)
        counts = counts + counts.transpose(1, 0, 2) if is_mirrored else counts
        if counts.max(initial=0) > self._binning.max_count:
            raise count_overflow()
        real, bins = self._request.batch.positions.dtype, self._binning.bins
        edges = np.arange(bins + 1) * (self._longest / bins)
        edges[-1] = self._longest
        # The cell of an empty or an open system may be anything.
        with np.errstate(all="ignore"):
            ideal = self._ideal_gas() if is_intact else np.full(self._shape[:2], np.nan)
            floats = {"edges": edges.astype(real), "_ideal": ideal.astype(real)}
        return floats | {"counts": counts, "_intact": np.array([is_intact])}

    def _ideal_gas(self) -> np.ndarray:
        """For each two types, the sum over the systems of `rows * atoms / volume`."""
        batch, (rows, atoms) = self._request.batch, self._rows_and_atoms()
        volumes: Any = np.zeros(1)
        if batch.cells is not None and batch.pbc.any():
            # This is ten times as fast as `numpy.linalg.det` on many cells.
            a, b, c = batch.cells.reshape(-1, 3, 3).transpose(1, 2, 0)
            volumes = a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2])
            volumes = abs(volumes + a[2] * (b[0] * c[1] - b[1] * c[0])) * batch.pbc.all(axis=-1)
        is_bulk = (volumes > 0)[:, None]
        ideal: np.ndarray = rows.T @ np.where(is_bulk, atoms / volumes[:, None], 0.0)
        ideal[rows.T @ (atoms * ~is_bulk) > 0] = np.nan
        return ideal

    def _rows_and_atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """How many of each type each system has."""
        request, batch = self._request, self._request.batch
        _, type_count, types, _ = self._binning
        if types is None and request.targets is None:
            sizes = batch.sizes()[:, None].astype(float)
            return sizes, sizes
        keys = (type_count * np.arange(batch.num_systems)).repeat(batch.sizes())
        keys += 0 if types is None else types

        def table(chosen: np.ndarray) -> np.ndarray:
            counts = np.bincount(chosen, minlength=batch.num_systems * type_count)
            return counts.reshape(batch.num_systems, type_count).astype(float)

        if request.targets is None:
            return table(keys), table(keys)
        return table(keys[request.row_atoms]), table(
            keys[batch.grouped(np.arange(batch.num_atoms))]
        )

    def _bind(self, search: CpuSearch, atoms: np.ndarray | None) -> None:
        job, histogram = search.job, search.job.histogram
        repeats = (
            np.empty(0, np.int64) if atoms is None else np.bincount(atoms, None, job.atom_count)
        )
        histogram.bins, histogram.type_count, types, _ = self._binning
        types = np.empty(0, np.int64) if types is None else types
        for field, array in (("types", types), ("counts", self._counts), ("repeats", repeats)):
            search.attach(histogram, field, array)
        histogram.longest, search.most_threads = self._longest, self._threads
        job.lengths_kernel = measure_row.address
