"""One search on the CPU, phase by phase. Each phase handles a whole batch in native code."""

import functools
import math

import numpy as np

from ..._runtime import memory
from ..._runtime.compiler import Kernel
from ..._runtime.native import point_at
from ..._runtime.simd import LANES
from ..._runtime.threads import share_work
from ..frame import LARGEST_SHIFT, TOO_FAR
from ..methods import CLUSTER_TILE, NAIVE, cost_weights
from ..request import Request
from . import (
    candidates,
    cell_list,
    cluster_tile,
    faults,
    index,
    naive,
    refine,
    row_filter,
    scan,
    sorting,
    survey,
)
from .density import SAMPLE_FROM_ATOMS, SAMPLE_TABLE_SIZE
from .state import SKIPPED, Rules, Worker
from .workspace import Workspace

_GATHERERS = (naive.gather, cell_list.gather, cluster_tile.gather)
_HILBERT_STEPS = cluster_tile.hilbert_steps()
SITE_FIELDS = ("x", "y", "z", "codes")
_UINT32 = np.dtype(np.uint32)
_NO_BLOCK = np.empty(0, _UINT32)
_FEWEST_CANDIDATES = 2**11
_SMALLEST_BLOCK, _LARGEST_BLOCK = 2**15, 2**22
_KEPT_SEARCHES = 8

# Rough nanoseconds per item, which only decide whether a phase is worth more threads.
_SURVEY_SYSTEM, _SURVEY_ATOM = 500, 4
_KEY_ATOM, _SORT_ATOM, _PLACE_ATOM, _PLACE_IMAGE = 6, 5, 10, 3

_NO_REQUEST = Request([], 1.0, None, None)
_idle: list["Search"] = []
_weights = functools.cache(cost_weights)


class Search(Workspace):
    """Call `survey`, then `build_index`, then `scan` as often as needed."""

    request: Request
    scanner: Kernel
    cutoffs: list[float] | tuple[float, ...]  # falling; the hits of each are one "channel"

    def __init__(self) -> None:
        super().__init__()
        self.job.weights[:] = _weights()  # type: ignore[index, assignment]
        self.job.hilbert_steps[:] = _HILBERT_STEPS  # type: ignore[index, assignment]
        self.any_faulty = False
        self._system_room = self._atom_room = self._image_room = self._methods_ready = 0
        self._blocks: list[np.ndarray] = []

    @staticmethod
    def acquire() -> "Search":
        try:
            search = _idle.pop()
        except IndexError:
            search = Search()
        search.most_threads = 0
        search.job.explains, search.job.most_neighbors = False, math.inf
        search.scanner, search.job.pairing.summer, search.job.layerer = scan.scan, 0, 0
        return search

    @staticmethod
    def surveyed(request: Request) -> "Search":
        """At the whole cutoff. Raises for a faulty system, or for pairs that cannot fit."""
        search, radius = Search.acquire(), max(request.cutoffs)
        search.check_systems(search.survey(request, radius, request.searched_systems, request.rows))
        if search.job.expected_pairs > faults.SURELY_FITS:
            faults.refuse_if_too_large(request, search.systems(), search.job.expected_pairs)
        return search

    def release(self) -> None:
        """Offer it to later calls. After an error, drop it: a thread may still be at work in it."""
        self.request = _NO_REQUEST  # lets go of the caller's arrays
        self._blocks.clear()
        if not self.worth_keeping():  # the blocks of hits are most of it
            for worker in self.workers:
                self.attach(worker, "block", _NO_BLOCK)
        if self.worth_keeping() and len(_idle) < _KEPT_SEARCHES:
            _idle.append(self)

    def systems(self) -> np.ndarray:
        """The survey's records, as a structured array."""
        return self.buffer(self.job, "systems")[: self.job.system_count]

    def hit_counts(self) -> np.ndarray:
        """`(channels, atoms)`, as a view."""
        shape = len(self.cutoffs), len(self.request.batch.positions)
        return self.buffer(self.job, "hits")["count"][: shape[0] * shape[1]].reshape(shape)

    def survey(
        self, request: Request, radius: float, searched: np.ndarray | None, rows: int
    ) -> int:
        """Look at the flagged systems, for cutoffs of at most `radius` and so many rows.

        Returns the first faulty system, or -1.
        """
        self.describe(request, radius, searched, rows)
        atoms, count = len(request.batch.positions), request.batch.num_systems
        threads = self.share_out(count, _SURVEY_SYSTEM * count + _SURVEY_ATOM * atoms)
        if atoms >= SAMPLE_FROM_ATOMS:
            for worker in self.workers[:threads]:
                self.reserve(worker, SAMPLE_TABLE_SIZE, "keys", "table")
        self.run(survey.survey, threads)
        faulty: int = survey.add_up.run(self.address)
        return faulty

    def describe(
        self, request: Request, radius: float, searched: np.ndarray | None, rows: int
    ) -> None:
        """Tell the kernels of the request and its systems."""
        job, batch = self.job, request.batch
        positions, count = batch.positions, batch.num_systems
        atoms = len(positions)
        self._take_options(request, radius)
        if count > self._system_room:
            self.reserve(job, count, "systems", "system_ends")
            self._system_room = count
        job.system_count, job.atom_count = count, atoms
        job.row_share = rows / atoms if rows < atoms else 1.0
        single, double = (positions, None) if positions.itemsize == 4 else (None, positions)
        survey.bind_request.run(
            self.address,
            single,
            double,
            batch.offsets,
            batch.cells,
            batch.pbc,
            request.methods,
            searched,
        )

    def take_over(self, request: Request) -> None:
        """Go on with another request for the same systems."""
        self._take_options(request, max(request.cutoffs))
        # The earlier request may have held the only reference to a copy of the positions.
        positions = request.batch.positions
        point_at(self.job, f"positions{8 * positions.itemsize}", positions)

    def _take_options(self, request: Request, radius: float) -> None:
        job, self.request, self.cutoffs = self.job, request, (radius,)
        if request.several:
            self.cutoffs = sorted((min(cutoff, radius) for cutoff in request.cutoffs), reverse=True)
        job.cutoff, job.half, job.self_pairs = radius, request.half, request.self_pairs
        job.sorts = request.sort or request.nearest > 0
        job.refines = bool(request.nearest or request.rule or request.exclusions)
        job.bytes_per_pair = request.bytes_per_pair

    def check_systems(self, faulty: int) -> None:
        """Raise for the survey's first faulty system, or leave all such out if checks are off."""
        request, self.any_faulty = self.request, faulty >= 0
        if faulty >= 0 and request.check:
            raise faults.fault_error(request, self.systems(), faulty)
        if self.job.largest_shift >= LARGEST_SHIFT:
            for system, error in faults.shift_errors(request, self.systems(), self.cutoffs[0]):
                if request.check:
                    raise error
                self.systems()[["fault", "method"]][system] = TOO_FAR, SKIPPED
                self.any_faulty = True

    def build_index(self, for_subsets: bool) -> None:
        job, request = self.job, self.request
        atoms, images, methods = job.atom_count, job.image_total, job.methods_used
        if atoms > self._atom_room:
            self.reserve(job.sites, atoms + LANES, *SITE_FIELDS)
            self.reserve(job, atoms, "queue", "hits")
            self._atom_room = atoms
        if images > self._image_room:
            self.reserve(job, 4 * images, "images")
            self._image_room = images
        if job.any_unwrapped:
            self.reserve(job, 4 * atoms, "wraps")
        job.records_slots = for_subsets
        if for_subsets:
            self.reserve(job, atoms, "slots")

        sorted_atoms = job.sorted_atoms
        if methods & ~(1 << NAIVE):
            self.reserve(job, atoms, "keys", "order", "spare_order", "slot_keys")
            self.reserve(job, job.table_total, "table")
            self.run(index.assign_keys, self.share_out(atoms, _KEY_ATOM * sorted_atoms))
            self.run(index.sort_atoms, self.share_out(job.system_count, _SORT_ATOM * sorted_atoms))
        cost = _PLACE_ATOM * job.searched_atoms + _PLACE_IMAGE * images
        self.run(index.place_sites, self.share_out(atoms, cost))
        if methods >> CLUSTER_TILE & 1:
            self.reserve(job, job.box_total, "boxes")
            self.run(
                cluster_tile.build_boxes,
                self.share_out(job.system_count, _SORT_ATOM * sorted_atoms),
            )
        if job.any_reduced and (request.half or job.sorts):
            index.number_images_by_shift(self.systems(), self.buffer(job, "images"))
        self.link_options()

    def link_options(self) -> None:
        """Give the scan the kernels and tables of what this request uses, and no others."""
        job = self.job
        if job.methods_used & ~self._methods_ready:
            for method, gather in enumerate(_GATHERERS):
                if job.methods_used >> method & 1:
                    job.gatherers[method] = gather.address
            self._methods_ready |= job.methods_used
        job.channels = len(self.cutoffs)
        if len(self.cutoffs) > 1:
            job.narrower = row_filter.narrow_row.address
            self.attach(job, "cutoffs", np.array(self.cutoffs))
            self.reserve(job, len(self.cutoffs) * job.atom_count, "hits")
        if job.sorts:
            job.sorter = sorting.sort_candidates.address
        if job.refines:
            job.refiner = refine.refine_row.address
            self._bind_rules()
        job.rules.has_limits = self.request.rule is not None
        if (params := self.request.params) is not None:
            self.attach(job.pairing, "params", params)
            job.pairing.columns = params.shape[1]
            job.pairing.stride = params.shape[1] * (len(params) > 1)

    def _bind_rules(self) -> None:
        request = self.request
        self.job.rules = Rules()
        rules = self.job.rules
        tables = request.rule._asdict() if request.rule else {}
        if request.exclusions:
            tables["exclusion_keys"], tables["exclusion_shifts"] = request.exclusions
        for field, table in tables.items():
            if table is not None:
                self.attach(rules, field, np.ascontiguousarray(table))
        if request.rule and request.rule.table is not None:
            rules.type_count = len(request.rule.table)
        rules.nearest = request.nearest
        rules.tie_tolerance = -1.0 if request.tie_tolerance is None else request.tie_tolerance
        if request.nearest:
            self.reserve(rules, self.job.atom_count, "reach")

    def scan(self, atoms: np.ndarray | None, count_only: bool) -> None:
        """Find the hits of these atoms, dropping earlier ones. Only a first scan may be of all."""
        job = self.job
        rows, cost = job.atom_count, job.expected_cost
        if atoms is not None and rows:
            slots = np.sort(self.buffer(job, "slots")[atoms])
            slots = slots[np.diff(slots, prepend=-1) > 0]
            self.buffer(job, "queue")[: len(slots)] = slots
            rows, cost = len(slots), cost * len(slots) / max(rows * job.row_share, 1)
        job.count_only = count_only
        self._blocks.clear()
        threads = self.share_out(rows, cost)
        if threads == 1:
            self._scan_share(0, 1)
            return
        for worker in self.workers:
            worker.found = 0
        share_work(lambda share: self._scan_share(share, threads), threads, self.abandon)

    def _scan_share(self, share: int, threads: int) -> None:
        job, worker, address = self.job, self.workers[share], self.worker_addresses[share]
        worker.found = worker.used = 0
        if job.pairing.summer:
            self.reserve(worker, job.pairing.scratch, "columns")
        if job.sorts or job.refines or job.channels > 1 or job.layerer:
            self.reserve_candidates(worker, worker.candidates.x.size)
        while (
            status := self.scanner.run(self.address, address)
        ) != scan.DONE and not self.abandoned:
            if status == scan.NEEDS_CANDIDATES:
                size = max(worker.wanted + worker.wanted // 4 + candidates.STEP, _FEWEST_CANDIDATES)
                self.reserve_candidates(worker, size)
            elif status == scan.NEEDS_BLOCK:
                self._add_block(worker, threads)

    def reserve_candidates(self, worker: Worker, size: int) -> None:
        job = self.job
        faults.check_fits(self.request, size, size)
        self.reserve(worker.candidates, size, *SITE_FIELDS)
        if self.scanner is not scan.scan or job.layerer:
            self.reserve(worker, size, "site_list", "image_list")
        if job.methods_used >> CLUSTER_TILE & 1:
            self.reserve(worker, size, "trail")
        if job.sorts:
            self.reserve(worker, size, "keys", "order", "spare_order", "spare_values")
            self.reserve(worker, 2**sorting.CANDIDATE_DIGIT_BITS + 2, "table")
        if job.channels > 1 or job.layerer:
            self.reserve(worker, size, "excesses")
        if job.refines:
            self.reserve(worker, size, "lengths", "heap")

    def _add_block(self, worker: Worker, threads: int) -> None:
        job = self.job
        found = sum(other.found for other in self.workers[:threads])
        faults.check_fits(self.request, found, found / self.claimed_share())
        if worker.used:
            self._blocks.append(self.buffer(worker, "block"))
        share = 0 if job.count_only else max(1.2 * job.expected_pairs, found) / threads
        # Powers of two, so that the pool can hand the same blocks to the next call.
        size = max(int(min(share, _LARGEST_BLOCK)), 2 * worker.wanted, _SMALLEST_BLOCK)
        self.attach(worker, "block", memory.empty((1 << (size - 1).bit_length(),), _UINT32))
        worker.used = 0
