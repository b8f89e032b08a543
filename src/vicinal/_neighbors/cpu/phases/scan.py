"""The third phase: test each group of rows against the candidates that its method gathers."""

import ctypes

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import call, helper, kernel
from ...._runtime.numba.simd import LANES
from ...core.bisection import lower_bound
from ...core.methods import NAIVE
from ..access import claim_task, system_index
from ..methods.candidates import row_atom
from ..records import NEAREST_WALK, SKIPPED, CpuJob, Hits, Worker
from .row_filter import borderline_excess, filter_row, pad_candidates

DONE, PAUSED, NEEDS_CANDIDATES, NEEDS_BLOCK, NEEDS_PAGES = range(5)
_TESTS_BETWEEN_PAUSES = 2**27  # a pause lets Python see Ctrl-C
_HITS_BYTES = ctypes.sizeof(Hits)  # type: ignore[arg-type]


@kernel
def scan(job: CpuJob, worker: Worker) -> int:
    """Scan until no task is left, or until Python must act. The next call continues from there."""
    tests, index = 0, -1
    while True:
        index, limit = next_rows(job, worker, index)
        if index < 0:
            return DONE
        system = job.systems[index]
        while worker.next < limit:
            gather = job.gather_kernels[NEAREST_WALK if system.walks else system.method]
            end = call(gather, (job, system, worker, limit))
            if worker.needed_size:
                return NEEDS_CANDIDATES
            most_hits = (end - worker.next) * worker.candidate_count * job.cutoff_count + 2 * LANES
            if worker.used + most_hits > worker.block.size:
                worker.needed_size = most_hits
                return NEEDS_BLOCK
            if job.sort_kernel:
                call(job.sort_kernel, (job, system, worker))
            _scan_group(job, index, worker, end)
            worker.next = end
            tests += most_hits + (system.queries_begin - system.begin) * (system.method == NAIVE)
            if tests > _TESTS_BETWEEN_PAUSES:
                return PAUSED


@helper
def next_rows(job: CpuJob, worker: Worker, index: int) -> tuple[int, int]:
    """The system of the next row, and the end of that system's rows in this thread's task.

    The system is -1 if no task is left.
    """
    if worker.next >= worker.stop:
        worker.next, worker.stop = claim_task(job, worker)
        if worker.next >= worker.stop:
            return -1, 0
    index = system_index(job, job.queue[worker.next], index)
    system = job.systems[index]
    limit = min(worker.stop, worker.next + system.end - job.queue[worker.next])
    if job.queue[limit - 1] >= system.end:  # the queue holds only some of the atoms
        limit = lower_bound(job.queue, worker.next, limit, system.end)
    if system.method == SKIPPED:
        for cutoff_index in range(job.cutoff_count if system.fault else 0):
            for row in range(worker.next, limit):
                job.hits[cutoff_index * job.atom_count + job.queue[row]].count = 0
        worker.next = limit
    return index, limit


@helper
def _scan_group(job: CpuJob, index: int, worker: Worker, end: int) -> None:
    """Filter each row of the current group, and record its hits for every cutoff."""
    system, used = job.systems[index], worker.used
    unshifted = system.image_bits == 0 and not system.unwrapped
    pad_candidates(worker)
    borderline = borderline_excess(system, worker, worker.cutoff, 0.0)
    # The naive method writes `job.hits` in order, so it needs no prefetch.
    for cutoff_index in range(job.cutoff_count if system.method != NAIVE else 0):
        for row in range(worker.next, end):
            entry = cutoff_index * job.atom_count + row_atom(job, system, row)
            simd.prefetch(job.hits.address + _HITS_BYTES * entry)
    for row in range(worker.next, end if job.selects and system.method != NAIVE else 0):
        _prefetch_for_rules(job, row_atom(job, system, row))
    for row in range(worker.next, end):
        atom, first = row_atom(job, system, row), used
        used = last = filter_row(job, system, worker, job.queue[row], first, borderline)
        # The smaller cutoffs come first. They filter the hits of the largest, and `record_hits` may
        # remove some of those.
        for cutoff_index in range(1, job.cutoff_count):
            begin = used
            used = call(
                job.smaller_cutoff_kernel,
                (job, system, worker, atom, first, last, begin, job.cutoffs[cutoff_index]),
            )
            used = record_hits(job, index, worker, cutoff_index, atom, begin, used, unshifted)
        selected_end = record_hits(job, index, worker, 0, atom, first, last, unshifted)
        if used == last:
            used = selected_end
    if not job.count_only:
        worker.found += used - worker.used
        worker.used = used


@helper
def _prefetch_for_rules(job: CpuJob, atom: int) -> None:
    """The rules read a row's own values by its atom, so in no order. Any address may be fetched."""
    simd.prefetch(job.positions32.address + 12 * atom)
    simd.prefetch(job.positions64.address + 24 * atom)
    simd.prefetch(job.rules.types.address + 8 * atom)
    simd.prefetch(job.rules.radii.address + 8 * atom)


@helper
def record_hits(
    job: CpuJob,
    index: int,
    worker: Worker,
    cutoff_index: int,
    atom: int,
    first: int,
    end: int,
    unshifted: bool,
) -> int:
    """Select and order a row's hits, and store where they are. Returns their end."""
    if job.selects:
        end = call(job.select_kernel, (job, job.systems[index], worker, atom, first, end))
    if job.distance_sorter and end - first > 1:
        has_excesses = job.stores_excesses and not (job.selects or cutoff_index)
        call(job.distance_sorter, (job, job.systems[index], worker, atom, first, end, has_excesses))
    hits = job.hits[cutoff_index * job.atom_count + atom]
    hits.address, hits.count, hits.system = worker.block.address + 4 * first, end - first, index
    hits.unshifted = unshifted
    if job.histogram_kernel:
        call(job.histogram_kernel, (job, job.systems[index], worker, atom, hits))
    return end
