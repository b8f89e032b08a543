"""The third phase: test each group of rows against the candidates that its method gathers."""

import ctypes

from ..._runtime import simd
from ..._runtime.compiler import call, helper, kernel
from ..._runtime.simd import LANES
from ..methods import NAIVE
from ..searching import first_at_least
from .access import claim_task, system_index
from .candidates import row_atom
from .row_filter import close_candidates, doubtful_below, filter_row
from .state import SKIPPED, Hits, Job, Worker

DONE, PAUSED, NEEDS_CANDIDATES, NEEDS_BLOCK = range(4)
_TESTS_BETWEEN_PAUSES = 2**27  # a pause lets Python see Ctrl-C
_HITS_BYTES = ctypes.sizeof(Hits)  # type: ignore[arg-type]


@kernel
def scan(job: Job, worker: Worker) -> int:
    """Scan until no task is left, or until Python has to act; another call then goes on."""
    tests, index, worker.trail_slot = 0, -1, -1
    while True:
        index, limit = next_rows(job, worker, index)
        if index < 0:
            return DONE
        system = job.systems[index]
        while worker.next < limit:
            end = call(job.gatherers[system.method], (job, system, worker, limit))
            if worker.wanted:
                return NEEDS_CANDIDATES
            most_hits = (end - worker.next) * worker.candidate_count * job.channels + LANES
            if worker.used + most_hits > worker.block.size:
                worker.wanted = most_hits
                return NEEDS_BLOCK
            if job.sorts:
                call(job.sorter, (job, system, worker))
            _scan_group(job, index, worker, end)
            worker.next = end
            tests += most_hits
            if tests > _TESTS_BETWEEN_PAUSES:
                return PAUSED


@helper
def next_rows(job: Job, worker: Worker, index: int) -> tuple[int, int]:
    """The system of the next row, or -1, and where its rows in this thread's task end."""
    if worker.next >= worker.stop:
        worker.next, worker.stop = claim_task(job, worker)
        if worker.next >= worker.stop:
            return -1, 0
    index = system_index(job, job.queue[worker.next], index)
    system = job.systems[index]
    limit = min(worker.stop, worker.next + system.end - job.queue[worker.next])
    if job.queue[limit - 1] >= system.end:  # the queue leaves slots out
        limit = first_at_least(job.queue, worker.next, limit, system.end)
    if system.method == SKIPPED:
        for channel in range(job.channels if system.fault else 0):
            for row in range(worker.next, limit):
                job.hits[channel * job.atom_count + job.queue[row]].count = 0
        worker.next = limit
    return index, limit


@helper
def _scan_group(job: Job, index: int, worker: Worker, end: int) -> None:
    system, used = job.systems[index], worker.used
    unshifted = system.image_bits == 0 and not system.unwrapped
    close_candidates(worker)
    doubtful = doubtful_below(system, worker, worker.cutoff, 0.0)
    for channel in range(job.channels if system.method != NAIVE else 0):  # else they lie in order
        for row in range(worker.next, end):
            entry = channel * job.atom_count + row_atom(job, system, row)
            simd.prefetch(job.hits.address + _HITS_BYTES * entry)
    for row in range(worker.next, end):
        atom, first = row_atom(job, system, row), used
        used = last = filter_row(job, system, worker, job.queue[row], first, doubtful)
        if job.layerer:
            call(job.layerer, (job, worker, job.queue[row], first, last))
        # The smaller cutoffs come first, as recording may thin the hits that they are taken from.
        for channel in range(1, job.channels):
            begin = used
            used = call(
                job.narrower, (job, system, worker, atom, first, last, begin, job.cutoffs[channel])
            )
            used = record(job, index, worker, channel, atom, begin, used, unshifted)
        kept = record(job, index, worker, 0, atom, first, last, unshifted)
        if used == last:
            used = kept
    if not job.count_only:
        worker.found += used - worker.used
        worker.used = used


@helper
def record(
    job: Job,
    index: int,
    worker: Worker,
    channel: int,
    atom: int,
    first: int,
    end: int,
    unshifted: bool,
) -> int:
    """Thin a row's hits as the options ask, and note where they are; returns their end."""
    if job.refines:
        end = call(job.refiner, (job, job.systems[index], worker, atom, first, end))
    hits = job.hits[channel * job.atom_count + atom]
    hits.address, hits.count, hits.system = worker.block.address + 4 * first, end - first, index
    hits.unshifted = unshifted
    if job.pairing.summer:
        call(job.pairing.summer, (job, job.systems[index], worker, atom, hits))
    return end
