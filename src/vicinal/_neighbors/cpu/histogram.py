"""Counting the pairs of a search by their length. Each row is counted as soon as it is found."""

import math

import numpy as np

from ..._runtime import memory
from ..._runtime.numba.compiler import call, helper, kernel
from ..._runtime.numba.native import span_at, window
from ..._runtime.threads import get_num_threads
from ..core.bins import bin_of, bins_up_to
from ..inputs.cutoffs import padding_length
from ..inputs.histogram import Binning, count_overflow
from ..inputs.request import Request
from .access import tasks
from .phases.lengths import measure_row
from .records import CpuJob, Hits, SystemRecord, Worker
from .search import CpuSearch

_PER_PAIR = 3  # rough nanoseconds, which only decide whether a phase is worth more threads
_LINE = 16  # counts between those of two threads, so that they share no cache line


@helper
def _count_row(job: CpuJob, system: SystemRecord, worker: Worker, atom: int, hits: Hits) -> None:
    histogram, lengths = job.histogram, worker.lengths
    types, bins = histogram.types, histogram.bins
    codes, size = span_at(job.sites.codes, hits.address, hits.count), histogram.type_count * bins
    first = worker.thread_index * (histogram.type_count * size + _LINE)
    counts = window(histogram.counts, first + (types[atom] * size if types.size else 0), size)
    repeats = histogram.repeats[atom] if histogram.repeats.size else 1
    grid, begin, bits = bins_up_to(histogram.longest, bins), system.begin, system.image_bits
    call(job.lengths_kernel, (job, system, atom, codes, lengths))
    for k in range(codes.size):
        place = bin_of(grid, lengths[k])
        counts[place + (types[begin + (codes[k] >> bits)] * bins if types.size else 0)] += repeats


@kernel
def count_new_row(job: CpuJob, system: SystemRecord, worker: Worker, atom: int, hits: Hits) -> None:
    _count_row(job, system, worker, atom, hits)


@kernel
def count_stored_rows(job: CpuJob, worker: Worker) -> None:
    for begin, end in tasks(job, worker):
        for atom in range(begin, end):
            hits = job.hits[atom]
            if job.histogram.repeats[atom] and hits.count:
                _count_row(job, job.systems[hits.system], worker, atom, hits)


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
        search.job.sum_kernel, search.job.pair_values.scratch = count_new_row.address, 0
        search.job.expected_cost += _PER_PAIR * search.job.expected_pairs
        search.scan(atoms, True)

    def count_stored(self, search: CpuSearch, atoms: np.ndarray) -> None:
        """For a round of `nearest`, whose rows are known to be final only after the scan."""
        self._bind(search, atoms)
        counts = search.hit_counts()[0, atoms]
        threads = search.split_into_tasks(search.job.atom_count, _PER_PAIR * counts.sum())
        for worker in search.workers[:threads]:
            search.reserve(worker, int(counts.max(initial=0)), "lengths")
        search.run(count_stored_rows, threads)

    def arrays(self, is_mirrored: bool, is_intact: bool) -> dict[str, np.ndarray]:
        """Those of a `PairHistogram`. `is_mirrored` tells that only a half list was counted."""
        counts = self._counts[:, :-_LINE].sum(axis=0).reshape(self._shape)
        counts = counts + counts.transpose(1, 0, 2) if is_mirrored else counts
        if counts.max(initial=0) > self._binning.max_count:
            raise count_overflow()
        real = self._request.batch.positions.dtype
        ideal = self._ideal_gas() if is_intact else np.full(self._shape[:2], np.nan)
        edges = np.linspace(0, self._longest, self._binning.bins + 1)
        with np.errstate(over="ignore"):
            floats = {"edges": edges.astype(real), "_ideal": ideal.astype(real)}
        return floats | {"counts": counts, "_intact": np.array([is_intact])}

    def _ideal_gas(self) -> np.ndarray:
        """For each two types, the sum over the systems of `rows * atoms / volume`."""
        request, batch = self._request, self._request.batch
        _, type_count, types, _ = self._binning
        shape = batch.num_systems, type_count
        if types is None and request.targets is None:
            rows = atoms = batch.sizes()[:, None]
        else:
            keys = (type_count * np.arange(shape[0])).repeat(batch.sizes())
            keys += 0 if types is None else types
            of_rows = keys if request.row_atoms is None else keys[request.row_atoms]
            of_atoms = keys[batch.grouped(np.arange(batch.num_atoms))]
            rows = np.bincount(of_rows, minlength=math.prod(shape)).reshape(shape)
            atoms = np.bincount(of_atoms, minlength=math.prod(shape)).reshape(shape)
        cells = np.zeros((3, 3)) if batch.cells is None else batch.cells
        with np.errstate(all="ignore"):  # the cell of an empty or open system may be anything
            volumes = np.abs(np.linalg.det(cells))
            is_bulk = np.broadcast_to(batch.pbc.all(axis=-1) & (volumes > 0), shape[:1])
            densities = np.where(is_bulk[:, None], atoms / volumes.reshape(-1, 1), 0.0)
        has_open_pairs = rows[~is_bulk].T.astype(float) @ atoms[~is_bulk] > 0
        return np.where(has_open_pairs, np.nan, rows.T.astype(float) @ densities)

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
