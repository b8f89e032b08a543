"""One search on the CPU, phase by phase. Each phase handles a whole batch in native code."""

import numpy as np

from ..._arrays.host import FLOAT32, INT32, INT64
from ..._runtime import memory
from ..._runtime.simd import LANES
from ..._runtime.threads import share_work
from ..methods import METHODS, NAIVE, WEIGHTS
from ..request import Request
from ..results import NeighborList
from . import cell_list, faults, fill, index, naive, scan, sorting, survey
from .density import SAMPLE_FROM_ATOMS, SAMPLE_TABLE_SIZE
from .state import Worker
from .workspace import Workspace

_GATHERERS = (naive.gather, cell_list.gather)
_SITE_FIELDS = ("x", "y", "z", "codes")
_UINT32 = np.dtype(np.uint32)
_FEWEST_CANDIDATES = 2**11
_SMALLEST_BLOCK, _LARGEST_BLOCK = 2**15, 2**22
_SURELY_FITS = 2**22  # pairs; below this nobody asks how much memory is left

# Rough nanoseconds per item, which only decide whether a phase is worth more threads.
_SURVEY_SYSTEM, _SURVEY_ATOM = 500, 4
_KEY_ATOM, _SORT_ATOM, _PLACE_ATOM, _PLACE_IMAGE = 6, 5, 10, 3
_FILL_ROW, _FILL_BYTE = 15, 0.05

_idle: list["Search"] = []
_KEPT_SEARCHES = 16


def neighbor_list(request: Request) -> NeighborList:
    try:
        search = _idle.pop()
    except IndexError:
        search = Search()
    try:
        search.survey(request)
        search.build_index(request)
        pairs = search.scan(request)
        result = search.fill(request, pairs)
    except MemoryError:
        raise faults.too_many_pairs(request, search.job.expected_pairs) from None
    # After an error a search is dropped, as a thread may still be at work in it.
    if search.worth_keeping() and len(_idle) < _KEPT_SEARCHES:
        _idle.append(search)
    return result


class Search(Workspace):
    def __init__(self) -> None:
        super().__init__()
        self.job.weights[:] = [weight for method in METHODS for weight in WEIGHTS[method]]
        self._system_room = self._atom_room = self._image_room = self._methods_ready = 0
        self._blocks: list[np.ndarray] = []
        self._abandoned = False
        self._most_pairs = 0

    def systems(self) -> np.ndarray:
        """The survey's records, as a structured array."""
        return self.buffer(self.job, "systems")[: self.job.system_count]

    def survey(self, request: Request) -> None:
        job, batch = self.job, request.batch
        positions, count = batch.positions, batch.num_systems
        atoms = len(positions)
        if count > self._system_room:
            self.reserve(job, count, "systems", "system_ends")
            self._system_room = count
        job.system_count, job.cutoff, job.half = count, request.cutoff, request.half
        job.forced_method = request.method
        single, double = (positions, None) if positions.itemsize == 4 else (None, positions)
        survey.bind_request.run(self.address, single, double, batch.offsets, batch.cells, batch.pbc)

        threads = self.share_out(count, _SURVEY_SYSTEM * count + _SURVEY_ATOM * atoms)
        if atoms >= SAMPLE_FROM_ATOMS:
            for worker in self.workers[:threads]:
                self.reserve(worker, SAMPLE_TABLE_SIZE, "keys", "table")
        self.run(survey.survey, threads)
        faulty = survey.add_up.run(self.address)
        if faulty >= 0:
            raise faults.fault_error(request, self.systems(), faulty)
        if job.largest_shift >= 2**31 - 1:
            faults.check_shift_range(request, self.systems())
        if job.expected_pairs > _SURELY_FITS:
            faults.refuse_if_too_large(request, self.systems(), job.expected_pairs)

    def build_index(self, request: Request) -> None:
        job, atoms = self.job, len(request.batch.positions)
        images, methods = job.image_total, job.methods_used
        if atoms > self._atom_room:
            self.reserve(job.sites, atoms + LANES, *_SITE_FIELDS)
            self.reserve(job, atoms, "queue", "hits")
            self._atom_room = atoms
        if images > self._image_room:
            self.reserve(job, 4 * images, "images")
            self._image_room = images
        if job.any_unwrapped:
            self.reserve(job, 4 * atoms, "wraps")
        if methods & ~self._methods_ready:
            for method, gather in enumerate(_GATHERERS):
                if methods >> method & 1:
                    job.gatherers[method] = gather.address
            self._methods_ready |= methods

        if methods & ~(1 << NAIVE):
            self.reserve(job, atoms, "keys", "order", "spare_order", "slot_keys")
            self.reserve(job, job.table_total, "table")
            self.run(index.assign_keys, self.share_out(atoms, _KEY_ATOM * atoms))
            self.run(index.sort_atoms, self.share_out(job.system_count, _SORT_ATOM * atoms))
        self.run(index.place_sites, self.share_out(atoms, _PLACE_ATOM * atoms + _PLACE_IMAGE * images))
        if job.any_reduced and (request.half or request.sort):
            index.number_images_by_shift(self.systems(), self.buffer(job, "images"))

    def scan(self, request: Request) -> int:
        """Find every row's hits; returns how many there are."""
        job = self.job
        job.sorter = sorting.sort_candidates.address if request.sort else 0
        threads = self.share_out(len(request.batch.positions), job.expected_cost)
        self._most_pairs = 0
        if threads == 1:
            return self._scan_share(request, 0, 1)
        found = [0] * threads

        def work(share: int) -> None:
            try:
                found[share] = self._scan_share(request, share, threads)
            except BaseException:
                self._abandoned = True
                raise

        for worker in self.workers:
            worker.found = 0
        share_work(work, threads)
        return sum(found)

    def _scan_share(self, request: Request, share: int, threads: int) -> int:
        worker, address = self.workers[share], self.worker_addresses[share]
        worker.found = worker.used = 0
        if request.sort:
            self._reserve_candidates(worker, worker.candidates.x.size, True)
        while (status := scan.scan.run(self.address, address)) != scan.DONE and not self._abandoned:
            if status == scan.NEEDS_CANDIDATES:
                size = max(worker.wanted + worker.wanted // 4 + LANES, _FEWEST_CANDIDATES)
                self._reserve_candidates(worker, size, request.sort)
            elif status == scan.NEEDS_BLOCK:
                self._add_block(request, worker, threads)
        return worker.found

    def _reserve_candidates(self, worker: Worker, size: int, sort: bool) -> None:
        self.reserve(worker.candidates, size, *_SITE_FIELDS)
        if sort:
            self.reserve(worker, size, "keys", "order", "spare_order", "spare_values")
            self.reserve(worker, 2**sorting.CANDIDATE_DIGIT_BITS + 2, "table")

    def _add_block(self, request: Request, worker: Worker, threads: int) -> None:
        job = self.job
        found = sum(other.found for other in self.workers[:threads])
        if found > _SURELY_FITS:
            self._most_pairs = self._most_pairs or faults.most_pairs(request)
            if found > self._most_pairs:
                done = min(job.claimed[0] / job.task_items, 1.0)
                raise faults.too_many_pairs(request, found / done)
        if worker.used:
            self._blocks.append(self.buffer(worker, "block"))
        share = max(1.2 * job.expected_pairs / (1 + job.half), found) / threads
        # Powers of two, so that the pool can hand the same blocks to the next call.
        size = max(int(min(share, _LARGEST_BLOCK)), 2 * worker.wanted, _SMALLEST_BLOCK)
        self.attach(worker, "block", memory.empty((1 << (size - 1).bit_length(),), _UINT32))
        worker.used = 0

    def fill(self, request: Request, pairs: int) -> NeighborList:
        job, batch = self.job, request.batch
        rows, dtype = len(batch.positions), batch.positions.dtype
        empty = np.empty if 24 * (pairs + rows) < memory.SMALL_BYTES else memory.empty
        ptr, counts = empty((rows + 1,), INT64), empty((rows,), INT32)
        i, j, shifts = empty((pairs,), INT32), empty((pairs,), INT32), empty((pairs, 3), INT32)
        vectors = empty((pairs, 3), dtype) if request.vectors else None
        distances = empty((pairs,), dtype) if request.distances else None

        row_atoms = None
        if batch.labels is not None:
            row_atoms = np.empty(rows, INT64)
            row_atoms[batch.labels] = np.arange(rows)
        fill.bind_pair_list.run(self.address, batch.labels, row_atoms, ptr, counts, i, j, shifts)
        job.measurer = 0
        if request.vectors or request.distances:
            job.measurer = fill.measure_row.address
            spans = (vectors, distances, None, None) if dtype == FLOAT32 else (None, None, vectors, distances)
            fill.bind_measures.run(self.address, *spans)
        self.run(fill.fill, self.share_out(rows, _FILL_ROW * rows + _FILL_BYTE * pairs * request.bytes_per_pair))
        self._blocks.clear()
        return NeighborList(i, j, shifts, ptr, counts, vectors, distances)
