"""One search on the CPU, phase by phase. Each phase handles a whole batch in native code."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..._runtime import pool
from ..._runtime.numba.compiler import Kernel
from ..._runtime.numba.simd import LANES
from ..._runtime.threads import NativeWork, share_work
from ..core.methods import CELL_LIST, CLUSTER_TILE, NAIVE, cost_weights
from ..core.search_cell import LARGEST_SHIFT, NOT_FINITE, TOO_FAR
from ..inputs.request import Request
from . import faults
from .cutoff_classes import classify
from .density import SAMPLE_FROM_ATOMS, SAMPLE_TABLE_SIZE
from .indexing import index_atoms
from .methods import cell_list, cluster_tile, naive, nearest_walk
from .methods.candidates import STEP
from .phases import (
    distance_order,
    index,
    lengths,
    nearest_filter,
    row_filter,
    scan,
    selection,
    sorting,
    survey,
)
from .records import NEAREST_WALK, SKIPPED, SelectionRules, Worker
from .workspace import Workspace

_GATHER_KERNELS = {
    NAIVE: naive.gather,
    CELL_LIST: cell_list.gather,
    CLUSTER_TILE: cluster_tile.gather,
    NEAREST_WALK: nearest_walk.gather,
}
SITE_FIELDS = ("x", "y", "z", "codes")
_UINT32 = np.dtype(np.uint32)
_NO_BLOCK = np.empty(0, _UINT32)
_FEWEST_CANDIDATES = 2**11
_SMALLEST_BLOCK, _LARGEST_BLOCK = 2**15, 2**22
_MAX_IDLE_SEARCHES = 8

# Rough nanoseconds per item, which only decide whether a phase is worth more threads.
_SURVEY_SYSTEM, _SURVEY_ATOM = 500, 4

_NO_REQUEST = Request({"positions": [], "cutoff": 1.0})
_idle: list["CpuSearch"] = []
_weights = functools.cache(cost_weights)


class CpuSearch(Workspace):
    """Call `survey`, then `build_index`, then `scan` as often as needed."""

    request: Request
    cutoffs: list[float] | tuple[float, ...]  # in descending order; a cutoff index refers to this
    listed_fraction: float  # the `pair_fraction` of the request's `CutoffClasses`
    least_radius: float  # of the searched systems, if the rounds of `nearest` give each its own

    def __init__(self) -> None:
        super().__init__()
        self.job.weights[:] = _weights()  # type: ignore[index, assignment]
        self.request, self.any_faulty = _NO_REQUEST, False
        self._system_capacity = self._atom_capacity = self._image_capacity = self._methods_ready = 0
        self._blocks: list[np.ndarray] = []
        self._has_rules = False  # whether `job.rules` has tables, which a later search must not see

    @staticmethod
    def acquire() -> "CpuSearch":
        """An idle search if there is one, or else a new one."""
        try:
            search = _idle.pop()
        except IndexError:
            search = CpuSearch()
        search.most_threads, search.longest_phase = 0, 0.0
        search.job.wants_all_costs, search.job.most_neighbors = False, math.inf
        search.job.histogram_kernel = 0
        return search

    @staticmethod
    def surveyed(request: Request) -> "CpuSearch":
        """A search surveyed at the largest cutoff. Raises for a fault, or for too many pairs."""
        search, radius = CpuSearch.acquire(), max(request.cutoffs)
        search.check_systems(search.survey(request, radius, request.searched_systems, request.rows))
        if search.job.expected_pairs > faults.SURELY_FITS:
            faults.refuse_if_too_large(request, search.systems(), search.job.expected_pairs)
        return search

    def release(self) -> None:
        """Let later calls reuse this search. Not after an error: a thread may still be using it."""
        self.request = _NO_REQUEST  # drops the references to the caller's arrays
        self._blocks.clear()
        if not self.is_reusable():  # it may become so without its largest buffers
            for worker in self.workers:
                self.attach(worker, "block", _NO_BLOCK)
        if self.is_reusable() and len(_idle) < _MAX_IDLE_SEARCHES:
            _idle.append(self)

    def systems(self) -> np.ndarray:
        """The survey's records, as a structured array."""
        return self.buffer(self.job, "systems")[: self.job.system_count]

    def hit_counts(self) -> np.ndarray:
        """A view of the number of hits, with shape `(cutoffs, atoms)`."""
        shape = len(self.cutoffs), len(self.request.batch.positions)
        return self.buffer(self.job, "hits")["count"][: shape[0] * shape[1]].reshape(shape)

    def survey(
        self,
        request: Request,
        radius: float,
        searched: np.ndarray | None,
        rows: int,
        radii: np.ndarray | None = None,
        methods: np.ndarray | None = None,
    ) -> int:
        """Survey the systems flagged in `searched`, for `rows` rows and cutoffs up to `radius`.

        `radii` and `methods` replace the radius and the request's method for each system. Returns
        the first system with a fault, or -1.
        """
        rule, is_new = request.pair_cutoffs, request is not self.request
        by_system = None if rule is None else rule.by_system
        radii = by_system if radii is None else radii
        self.set_request(request, radius, searched, rows, radii, methods)
        atoms, count = len(request.batch.positions), request.batch.num_systems
        if by_system is not None:  # each system's own cutoff leaves nothing for the rule to remove
            self.job.selects = bool(request.nearest or request.exclusions)
        if is_new:
            self._set_classes(rule is not None and by_system is None and atoms >= SAMPLE_FROM_ATOMS)
        threads = self.split_into_tasks(count, _SURVEY_SYSTEM * count + _SURVEY_ATOM * atoms)
        if atoms >= SAMPLE_FROM_ATOMS:
            for worker in self.workers[:threads]:
                self.reserve(worker, SAMPLE_TABLE_SIZE, "keys", "table")
        self.run(survey.survey, threads)
        faulty: int = survey.assign_offsets.run(self.address)
        return faulty

    def _set_classes(self, is_worthwhile: bool) -> None:
        job, request = self.job, self.request
        job.class_count, job.pair_fraction, self.listed_fraction = 1, 1.0, 1.0
        if is_worthwhile and request.batch.sizes().max() >= SAMPLE_FROM_ATOMS:
            classes, cutoffs, self.listed_fraction = classify(request)
            self.attach(job, "classes", classes)
            self.attach(job, "class_cutoffs", cutoffs)
            job.class_count = len(cutoffs)
            if not request.nearest:  # whose rounds have radii of their own
                job.pair_fraction = self.listed_fraction

    def set_request(
        self,
        request: Request,
        radius: float,
        searched: np.ndarray | None,
        rows: int,
        radii: np.ndarray | None = None,
        methods: np.ndarray | None = None,
    ) -> None:
        """Copy the request's options and systems into the records."""
        job, batch = self.job, request.batch
        positions, count = batch.positions, batch.num_systems
        atoms = len(positions)
        self._set_options(request, radius)
        if count > self._system_capacity:
            self.reserve(job, count, "systems", "system_ends")
            self._system_capacity = count
        job.system_count, job.atom_count = count, atoms
        job.row_fraction = rows / atoms if rows < atoms else 1.0
        single, double = (positions, None) if positions.itemsize == 4 else (None, positions)
        survey.bind_request.run(
            self.address,
            single,
            double,
            batch.offsets,
            batch.cells,
            batch.pbc,
            request.methods if methods is None else methods,
            searched,
            batch.query_begins,
            radii,
        )

    def _set_options(self, request: Request, radius: float) -> None:
        job, self.request, self.cutoffs, self.least_radius = self.job, request, (radius,), radius
        if request.has_many_cutoffs:
            self.cutoffs = sorted((min(cutoff, radius) for cutoff in request.cutoffs), reverse=True)
        job.cutoff, job.half, job.self_pairs = radius, request.half, request.self_pairs
        job.nearest, job.sorts = request.nearest, request.sort or request.nearest > 0
        job.selects = bool(request.nearest or request.pair_cutoffs or request.exclusions)
        job.bytes_per_pair = request.bytes_per_pair

    def check_systems(self, faulty: int) -> None:
        """Raise for the first system with a fault. With `check=False`, skip all such systems."""
        request, self.any_faulty = self.request, faulty >= 0
        if faulty >= 0 and request.check:
            raise faults.fault_error(request, self.systems(), faulty)
        if self.job.largest_shift >= LARGEST_SHIFT:
            for system, error in faults.shift_errors(request, self.systems(), self.cutoffs[0]):
                if request.check:
                    raise error
                self.systems()[["fault", "method"]][system] = TOO_FAR, SKIPPED
                self.any_faulty = True

    def skip_systems(self, flags: np.ndarray | None) -> None:
        """Treat the flagged systems as if the survey had found a fault in them."""
        if flags is not None:
            self.systems()["fault"][flags], self.systems()["method"][flags] = NOT_FINITE, SKIPPED
            self.any_faulty = True

    def build_index(self, for_subsets: bool) -> None:
        """Sort the atoms and make their sites. `for_subsets` allows scans of only some atoms."""
        job = self.job
        atoms, images = job.atom_count, job.image_total
        self.longest_phase = max(self.longest_phase, job.expected_cost)
        if atoms > self._atom_capacity:
            self.reserve(job.sites, atoms + LANES, *SITE_FIELDS)
            self.reserve(job, atoms, "queue", "hits")
            self._atom_capacity = atoms
        if images > self._image_capacity:
            self.reserve(job, 4 * images, "images")
            self._image_capacity = images
        if job.any_unwrapped:
            self.reserve(job, 4 * atoms, "wraps")
        job.stores_sorted_indices = for_subsets
        if for_subsets:
            self.reserve(job, atoms, "sorted_indices")
        index_atoms(self)
        self.order_images()
        self.bind_options()

    def order_images(self) -> None:
        """Make codes compare as `(j, S)` does, if this request relies on that."""
        request, job = self.request, self.job
        if job.any_reduced and (request.half or job.sorts or request.sort_by_distance):
            index.number_images_by_shift(self.systems(), self.buffer(job, "images"))

    def bind_options(self) -> None:
        """Give the scan the kernels and tables that this request uses. No others are compiled."""
        job = self.job
        if job.methods_used & ~self._methods_ready:
            for method, gather in _GATHER_KERNELS.items():
                if job.methods_used >> method & 1:
                    job.gather_kernels[method] = gather.address
            self._methods_ready |= job.methods_used
        job.cutoff_count = len(self.cutoffs)
        if len(self.cutoffs) > 1:
            job.smaller_cutoff_kernel = row_filter.filter_smaller_cutoff.address
            self.attach(job, "cutoffs", np.array(self.cutoffs))
            self.reserve(job, len(self.cutoffs) * job.atom_count, "hits")
        job.sort_kernel = job.exact_select_kernel = job.distance_sorter = 0
        if self.request.sort_by_distance:
            job.distance_sorter = distance_order.sort_by_distance.address
        if job.selects or job.distance_sorter:
            job.lengths_kernel = lengths.measure_row.address
        if job.selects:
            job.select_kernel = selection.select_row.address
        if job.selects or self.request.pair_cutoffs or self._has_rules:
            self._bind_rules()
        if job.selects and self._only_selects_nearest():
            job.exact_select_kernel = job.select_kernel
            job.select_kernel = nearest_filter.select_nearest.address
        elif job.sorts:
            job.sort_kernel = sorting.sort_candidates.address
        job.rules.has_pair_cutoffs = self.request.pair_cutoffs is not None
        if (params := self.request.params) is not None:
            self.attach(job.pair_values, "params", params)
            job.pair_values.columns = params.shape[1]
            job.pair_values.stride = params.shape[1] * (len(params) > 1)

    def _only_selects_nearest(self) -> bool:
        """Whether `nearest_filter.py` applies."""
        request = self.request
        if request.pair_cutoffs or request.exclusions or request.tie_tolerance is not None:
            return False
        return len(self.cutoffs) == 1 and request.nearest <= nearest_filter.MAX_NEAREST

    def _bind_rules(self) -> None:
        request = self.request
        self._has_rules = bool(request.pair_cutoffs or request.exclusions)
        self.job.rules = SelectionRules()
        rules = self.job.rules
        tables = request.pair_cutoffs._asdict() if request.pair_cutoffs else {}
        tables.pop("by_system", None)
        if (by_type := tables.pop("table", None)) is not None:
            rules.type_count, tables["type_keys"], tables["type_lengths"] = by_type
        if request.exclusions:
            tables["exclusion_keys"], tables["exclusion_shifts"] = request.exclusions
        for field, table in tables.items():
            if table is not None:
                self.attach(rules, field, np.ascontiguousarray(table))
        rules.tie_tolerance = -1.0 if request.tie_tolerance is None else request.tie_tolerance
        if request.nearest:
            self.reserve(rules, self.job.atom_count, "kth_distances")

    def scan(self, atoms: np.ndarray | None, count_only: bool) -> None:
        """Find the hits of these atoms, and drop earlier hits.

        `None` means all atoms. It is not allowed after a scan of a subset, which overwrites the
        queue.
        """
        job = self.job
        rows, cost = job.atom_count, job.expected_cost
        if atoms is not None and rows:
            sorted_indices = _distinct(self.buffer(job, "sorted_indices")[atoms], rows)
            self.buffer(job, "queue")[: len(sorted_indices)] = sorted_indices
            rows, cost = (
                len(sorted_indices),
                cost * len(sorted_indices) / max(rows * job.row_fraction, 1),
            )
        job.count_only = count_only
        needs_excesses = job.exact_select_kernel or job.distance_sorter or job.histogram_kernel
        job.stores_excesses = bool(needs_excesses or job.cutoff_count > 1)
        threads = self.split_into_tasks(rows, cost)
        if self._measures_rows() or job.sorts or job.stores_excesses:
            for worker in self.workers[:threads]:
                self.reserve_candidates(worker, worker.candidates.x.size)
        self.run_scan(scan.scan, threads, self.supply)

    def run_scan(self, kernel: Kernel, threads: int, supply: Callable[[int, int], None]) -> None:
        """Run a kernel until it is done. `supply(thread, status)` gives it more memory."""

        def on_thread(thread_index: int) -> None:
            run, address = kernel.run, self.worker_addresses[thread_index]
            while (status := run(self.address, address)) != scan.DONE and not self.abandoned:
                supply(thread_index, status)

        self._blocks.clear()
        for worker in self.workers[:threads]:
            worker.found = worker.used = 0
        if threads == 1:
            on_thread(0)
        else:
            native = NativeWork(kernel.address, self.address, self.worker_addresses, supply)
            share_work(on_thread, threads, self.abandon, native)

    def supply(self, thread_index: int, status: int) -> None:
        worker = self.workers[thread_index]
        if status == scan.NEEDS_CANDIDATES:
            size = worker.needed_size + worker.needed_size // 4 + STEP
            self.reserve_candidates(worker, max(size, _FEWEST_CANDIDATES))
        elif status == scan.NEEDS_BLOCK:
            self._add_block(worker)

    def reserve_candidates(self, worker: Worker, size: int) -> None:
        job = self.job
        faults.check_fits(self.request, size, size)
        self.reserve(worker.candidates, size, *SITE_FIELDS)
        size += STEP  # whole vectors are read and written past a row's hits
        if job.sorts or job.distance_sorter:
            self.reserve(worker, size, "keys", "order", "spare_order", "spare_values")
            self.reserve(worker, 2**sorting.CANDIDATE_DIGIT_BITS + 2, "table")
        if job.histogram_kernel:
            self.reserve(worker, size, "order")
        if job.stores_excesses:
            self.reserve(worker, size, "excesses")
        if self._measures_rows():
            self.reserve(worker, size, "lengths", "heap")

    def _measures_rows(self) -> bool:
        job = self.job
        return bool(job.selects or job.distance_sorter or job.histogram_kernel)

    def _add_block(self, worker: Worker) -> None:
        """Give a worker a new block for hits. The old one is kept for the hits that it holds."""
        job, threads = self.job, self.job.threads
        found = sum(other.found for other in self.workers[:threads])
        faults.check_fits(self.request, found, found / self.claimed_fraction())
        if worker.used:
            self._blocks.append(self.buffer(worker, "block"))
        pairs_per_thread = 0 if job.count_only else max(1.2 * job.expected_pairs, found) / threads
        # Powers of two, so that the pool can hand the same blocks to the next call.
        size = max(
            int(min(pairs_per_thread, _LARGEST_BLOCK)), 2 * worker.needed_size, _SMALLEST_BLOCK
        )
        self.attach(worker, "block", pool.empty((1 << (size - 1).bit_length(),), _UINT32))
        worker.used = 0


def _distinct(values: np.ndarray, limit: int) -> np.ndarray:
    """The distinct values in ascending order. All are below the limit."""
    if 16 * len(values) > limit:  # then flags are faster than sorting
        is_present = np.zeros(limit, bool)
        is_present[values] = True
        return is_present.nonzero()[0]
    values = np.sort(values)
    return values[np.diff(values, prepend=-1) > 0]
