"""The third phase: test each group of rows against the candidates that its method gathers."""

from ..._runtime import simd
from ..._runtime.compiler import call, helper, kernel
from ..._runtime.native import Span, window
from ..._runtime.simd import LANES
from .access import claim_task, first_at_least, system_index
from .candidates import row_atom, set_cutoff
from .row_filter import close_candidates, doubtful_below, filter_row
from .state import SKIPPED, Hits, Job, Worker

DONE, PAUSED, NEEDS_CANDIDATES, NEEDS_BLOCK = range(4)
_TESTS_BETWEEN_PAUSES = 2**27  # a pause lets Python see Ctrl-C
_HITS_BYTES = 16


@kernel
def scan(job: Job, worker: Worker) -> int:
    """Scan until no task is left, or until Python has to act; another call then goes on."""
    tests, worker.trail_slot = 0, -1
    while True:
        if worker.next >= worker.stop:
            worker.next, worker.stop = claim_task(job)
            if worker.next >= worker.stop:
                return DONE
        index = system_index(job, job.queue[worker.next])
        system = job.systems[index]
        limit = first_at_least(job.queue, worker.next, worker.stop, system.end)
        if system.method == SKIPPED:
            for channel in range(job.channels if system.fault else 0):
                for row in range(worker.next, limit):
                    job.hits[channel * job.atom_count + job.queue[row]].count = 0
            worker.next = limit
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
            for channel in range(job.channels):
                if channel:
                    set_cutoff(system, worker, job.cutoffs[channel])
                    call(job.narrower, (job, system, worker))
                _scan_group(
                    job,
                    index,
                    worker,
                    end,
                    window(job.hits, channel * job.atom_count, job.atom_count),
                )
            worker.next = end
            tests += most_hits
            if tests > _TESTS_BETWEEN_PAUSES:
                return PAUSED


@helper
def _scan_group(job: Job, index: int, worker: Worker, end: int, all_hits: Span[Hits]) -> None:
    system, used = job.systems[index], worker.used
    close_candidates(worker)
    doubtful = doubtful_below(system, worker)
    for row in range(worker.next, end):
        simd.prefetch(all_hits.address + _HITS_BYTES * row_atom(job, system, row))
    for row in range(worker.next, end):
        atom, first = row_atom(job, system, row), used
        used = filter_row(job, system, worker, job.queue[row], first, doubtful)
        if job.refines:
            used = call(job.refiner, (job, system, worker, atom, first, used))
        hits = all_hits[atom]
        hits.address, hits.count, hits.system = (
            worker.block.address + 4 * first,
            used - first,
            index,
        )
    if not job.count_only:
        worker.found += used - worker.used
        worker.used = used
