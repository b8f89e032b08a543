"""Counting the pairs of a search by their length. Each row is counted as soon as it is found."""

import numpy as np

from ..._runtime import memory
from ..._runtime.numba.compiler import call, helper, kernel
from ..._runtime.numba.native import span_at, window
from ..._runtime.threads import get_num_threads
from .access import tasks
from .phases.lengths import measure_row
from .records import CpuJob, Hits, SystemRecord, Worker
from .search import CpuSearch

_PER_PAIR = 3  # rough nanoseconds, which only decide whether a phase is worth more threads
_LINE = 16  # counts between those of two threads, so that they share no cache line


@helper
def _count_row(job: CpuJob, system: SystemRecord, worker: Worker, atom: int, hits: Hits) -> None:
    histogram, lengths = job.histogram, worker.lengths
    edges, types, bins = histogram.edges, histogram.types, histogram.edges.size - 1
    codes, size = span_at(job.sites.codes, hits.address, hits.count), histogram.type_count * bins
    first = worker.thread_index * (histogram.type_count * size + _LINE)
    counts = window(histogram.counts, first + (types[atom] * size if types.size else 0), size)
    repeats = histogram.repeats[atom] if histogram.repeats.size else 1
    scale, begin, bits = bins / edges[bins], system.begin, system.image_bits
    call(job.lengths_kernel, (job, system, atom, codes, lengths))
    for k in range(codes.size):
        length = lengths[k]
        place = min(int(length * scale), bins - 1)
        if not edges[place] <= length < edges[place + 1]:  # rounding has moved it across an edge
            place += 1 if length >= edges[place] else -1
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
    """Adds up the lengths of one request's pairs, in evenly spaced bins that begin at 0."""

    def __init__(self, edges: np.ndarray, types: np.ndarray | None, type_count: int) -> None:
        self._edges, self._type_count = edges, type_count
        self._types = np.empty(0, np.int64) if types is None else types
        self._shape = type_count, type_count, len(edges) - 1
        size, self._threads = type_count**2 * (len(edges) - 1), get_num_threads()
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

    def total(self) -> np.ndarray:
        """`(types, types, bins)`, by the type of the row and then of the neighbor."""
        total: np.ndarray = self._counts[:, :-_LINE].sum(axis=0).reshape(self._shape)
        return total

    def _bind(self, search: CpuSearch, atoms: np.ndarray | None) -> None:
        job, histogram = search.job, search.job.histogram
        repeats = (
            np.empty(0, np.int64) if atoms is None else np.bincount(atoms, None, job.atom_count)
        )
        arrays = {"edges": self._edges, "types": self._types, "counts": self._counts}
        for field, array in (arrays | {"repeats": repeats}).items():
            search.attach(histogram, field, array)
        histogram.type_count, search.most_threads = self._type_count, self._threads
        job.lengths_kernel = measure_row.address
