"""The third phase: test each group of rows against the candidates that its method gathers.

A float32 filter keeps what is within the cutoff plus its error bound. If one of a row's hits
is within that bound of the cutoff, the float64 predicate settles the row.
"""

from ..._runtime import simd
from ..._runtime.compiler import call, helper, kernel
from ..._runtime.native import Span, window
from ..._runtime.simd import LANES, splat
from ..geometry import distance
from .access import claim_task, first_at_least, system_index
from .candidates import site
from .frame import LONGEST_SAFE, searched_length
from .pairs import pair_vector
from .state import SKIPPED, Hits, Job, System, Worker

DONE, PAUSED, NEEDS_CANDIDATES, NEEDS_BLOCK = range(4)
_TESTS_BETWEEN_PAUSES = 2**27  # a pause lets Python see Ctrl-C
_NOWHERE = 1e18
_SIGN = 2**31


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
            for channel in range(job.channels):
                for row in range(worker.next, limit):
                    job.hits[channel * job.atom_count + job.queue[row]].count = 0
            worker.next = limit
        while worker.next < limit:
            _set_cutoff(system, worker, job.cutoff)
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
                    _set_cutoff(system, worker, job.cutoffs[channel])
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
def _set_cutoff(system: System, worker: Worker, cutoff: float) -> None:
    worker.cutoff = cutoff
    worker.exact_radius = searched_length(cutoff) / system.unit + system.slack
    worker.radius = worker.exact_radius + system.filter_slack


@helper
def _scan_group(job: Job, index: int, worker: Worker, end: int, all_hits: Span[Hits]) -> None:
    system, candidates, count = job.systems[index], worker.candidates, worker.candidate_count
    xs, ys, zs, codes, block = (
        candidates.x,
        candidates.y,
        candidates.z,
        candidates.codes,
        worker.block,
    )
    simd.store(xs, count, splat(_NOWHERE))
    simd.store(ys, count, splat(0.0))
    simd.store(zs, count, splat(0.0))
    sure = min(worker.cutoff, LONGEST_SAFE) / system.unit - system.slack - system.filter_slack
    outer = worker.radius * worker.radius
    limit = splat(-outer)
    # As integers, negative floats fall as they near zero, and they are below all positive ones.
    doubtful = simd.bits(splat(sure * sure - outer if sure > 0.0 else -2.0 * outer))
    home_image = system.image_count >> 1

    for row in range(worker.next, end):
        code = job.sites.codes[job.queue[row]]
        simd.prefetch(all_hits.address + 16 * (system.begin + (code >> system.image_bits)))
    used = worker.used
    for row in range(worker.next, end):
        slot = job.queue[row]
        x, y, z = site(job.sites, slot)
        own = job.sites.codes[slot] + home_image
        # Counting on from the pivot, modulo 2**32, the pivot comes last and lower codes just
        # before it. So one comparison drops the atom itself, or half of the list. No code is -1.
        pivot = (own - 1 if job.half else -1) if job.self_pairs else own
        rebase = splat(_SIGN - pivot - 1)
        first_dropped = splat(_SIGN - 1 - max(pivot, 0) * job.half)
        nearest_to_limit = splat(0)
        first, k = used, 0
        while k < count:
            excess = simd.add_square(limit, simd.load(xs, k) - splat(x))
            excess = simd.add_square(excess, simd.load(ys, k) - splat(y))
            excess = simd.bits(simd.add_square(excess, simd.load(zs, k) - splat(z)))
            found = simd.load(codes, k)
            nearest_to_limit = simd.minimum(nearest_to_limit, excess)
            kept = simd.negative(excess & simd.less(found + rebase, first_dropped))
            simd.store(block, used, simd.compress(found, kept))
            used += simd.count_lanes(kept)
            k += LANES
        atom = system.begin + (own >> system.image_bits)
        if simd.negative(simd.less(nearest_to_limit, doubtful)):
            used = _settle(job, system, worker, atom, first, used)
        if job.refines:
            used = call(job.refiner, (job, system, worker, atom, first, used))
        hits = all_hits[atom]
        hits.address, hits.count, hits.system = block.address + 4 * first, used - first, index
    if not job.count_only:
        worker.found += used - worker.used
        worker.used = used


@helper
def _settle(job: Job, system: System, worker: Worker, atom: int, first: int, end: int) -> int:
    """Keep the hits that the predicate accepts; returns their new end."""
    block, kept = worker.block, first
    for hit in range(first, end):
        code = block[hit]
        block[kept] = code
        kept += distance(pair_vector(job, system, atom, code)) < worker.cutoff
    return kept
