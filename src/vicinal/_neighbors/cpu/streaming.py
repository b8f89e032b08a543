"""A Verlet list's plain pair list in one pass, so that testing entries hides the wait for memory.

Threads take chunks of rows in order. Each tests one chunk while it writes the one before, row by
row. A chunk's place is known once all earlier chunks have been counted, so those take turns.
"""

import time

import numpy as np

from ..._arrays.host import INT32, INT64
from ..._runtime import memory, simd
from ..._runtime.compiler import fetch_add, helper, kernel
from ..._runtime.native import Span
from ..._runtime.simd import LANES
from ..._runtime.threads import share_work
from ..kept import LAYERS
from ..layout import Layout
from ..request import Request
from ..results import NeighborList
from . import assemble, faults, fill
from .access import system_index
from .listed import Limits, entries_of, filter_row, limits_for
from .scan import DONE, PAUSED, record
from .search import Search
from .state import CLAIM_STRIDE, Job, Output, Worker

_CHUNK_ENTRIES, _MOST_CHUNK_ROWS = 2**14, 256
_MOST_ATOMS = 2**17  # in a system: rows come in the caller's order, so its sites must be in cache
_MOST_SPINS = 2**11
_ROWS_AHEAD, _LINES_AHEAD = 3, 6
_PER_ENTRY = 2  # rough nanoseconds
# Counters. The turn has the next row to be placed above 32 bits, which count the pairs before it.
_CLAIMED, _TURN = 0, CLAIM_STRIDE


@kernel
def _stream(job: Job, worker: Worker, counters: Span[np.int64], rows: int, slots: int) -> int:
    """The rows from `worker.next` to `worker.stop` have been tested, and await their turn."""
    output, index, half = job.output, -1, worker.block.size >> 1
    limits = simd.splat(0.0), simd.splat(0), (0.0, 0.0, 0.0, 0.0)
    while True:
        first, count = worker.next, worker.stop - worker.next
        if count and not _place(job, counters, first, count):
            return PAUSED
        if count and output.starts[first + count - 1] + output.counts[first + count - 1] > slots:
            count = 0  # the caller will find the list too short
        begin = min(fetch_add(counters, _CLAIMED, rows), job.atom_count)
        worker.next, worker.stop = begin, min(begin + rows, job.atom_count)
        used = worker.used = half - worker.used
        for k in range(max(count, worker.stop - begin)):
            if k < count:
                _prefetch_slots(output, output.starts[first + k], output.counts[first + k])
            if begin + k < worker.stop:
                if index < 0 or begin + k >= job.systems[index].end:
                    index = system_index(job, begin + k, index)
                    limits = limits_for(job, index, worker, job.cutoff)
                used = _test_row(job, index, worker, begin + k, used, limits)
            if k < count:
                fill.write_hits(job, first + k, output.counts[first + k], output.starts[first + k])
        if worker.next == worker.stop:
            return DONE


@helper
def _place(job: Job, counters: Span[np.int64], first: int, count: int) -> bool:
    for _ in range(_MOST_SPINS):
        turn = fetch_add(counters, _TURN, 0)
        if turn >> 32 == first:
            before = total = turn & 0xFFFFFFFF
            for row in range(first, first + count):
                job.output.starts[row] = total
                total += job.output.counts[row]
            fetch_add(counters, _TURN, (count << 32) + total - before)
            return True
    return False


@helper
def _test_row(job: Job, index: int, worker: Worker, atom: int, used: int, limits: Limits) -> int:
    system, kept = job.systems[index], job.kept
    later = job.slots[min(atom + 2 * _ROWS_AHEAD, system.end - 1)]
    simd.prefetch(kept.ends.address + 4 * later)
    simd.prefetch(kept.order.address + 4 * later)
    simd.prefetch(kept.layers.address + 2 * LAYERS * later)
    ahead, _ = entries_of(job, system, job.slots[min(atom + _ROWS_AHEAD, system.end - 1)])
    for line in range(_LINES_AHEAD):
        simd.prefetch(kept.entries.address + 4 * ahead + 64 * line)
    last, unshifted = filter_row(job, system, worker, job.slots[atom], used, limits)
    last = record(job, index, worker, 0, atom, used, last, unshifted)
    job.output.counts[atom] = last - used
    return last


@helper
def _prefetch_slots(output: Output, start: int, count: int) -> None:
    for slot in range(start, start + count, 16):
        simd.prefetch(output.i.address + 4 * slot)
        simd.prefetch(output.j.address + 4 * slot)
        for line in range(3):
            simd.prefetch(output.shifts.address + 12 * slot + 64 * line)


def neighbor_list(request: Request, layout: Layout, search: Search) -> NeighborList | None:
    """For a search among candidates of one atom each; `None` if it has to go the usual way."""
    job, batch, kept = search.job, request.batch, request.candidates
    atoms, entries = len(batch.positions), int(job.expected_pairs)
    slots = entries if layout.size is None else layout.size
    plain = not (layout.matrix or request.several or request.nearest or search.any_faulty)
    if not plain or layout.segment_ptr is not None or request.row_atoms is not None or not entries:
        return None
    spoils_out = layout.out is not None and request.check and slots < entries
    if spoils_out or batch.sizes().max() > _MOST_ATOMS or not faults.fits(request, slots):
        return None

    longest = int(np.diff(kept["ends"]).max(initial=kept["ends"][0]))
    if batch.offsets is not None:
        longest = max(longest, int(kept["ends"][batch.offsets[:-1][batch.sizes() > 0]].max()))
    rows = min(max(_CHUNK_ENTRIES // longest, 1), _MOST_CHUNK_ROWS)
    threads = search.share_out(atoms, _PER_ENTRY * entries)
    for worker in search.workers[:threads]:
        search.reserve_candidates(worker, longest + LANES)
        search.reserve(worker, 2 * (rows * longest + LANES), "block")
        worker.next = worker.stop = worker.used = 0
    arrays, cutoff = assemble.arrays_for(request, layout, slots), request.cutoffs[0]
    ptr, counts = memory.empty((atoms + 1,), INT64), memory.empty((atoms,), INT32)
    assemble.aim(request, search, 0, cutoff, ptr, counts, arrays)
    counters = np.zeros(2 * CLAIM_STRIDE, np.int64)

    def work(share: int) -> None:
        call = search.address, search.worker_addresses[share], counters, rows, slots
        while _stream.run(*call) != DONE and not search.abandoned:
            time.sleep(0)  # the thread whose turn it is may be waiting for this core

    def stop() -> None:
        search.abandoned, counters[_CLAIMED] = True, atoms

    share_work(work, threads, stop)
    total = ptr[atoms] = counters[_TURN] & 0xFFFFFFFF
    if total > slots:
        for worker in search.workers:
            worker.next = worker.stop = 0
        return None
    books = assemble.call_record(request, cutoff)
    if layout.size is None:
        arrays = {name: a if a is None else a[:total] for name, a in arrays.items()}
    else:
        assemble.pad(request, search, ptr[-1:], np.array([slots]), 0, books["_padding"])
    if layout.out is None:
        return NeighborList(**arrays, ptr=ptr, counts=counts, **books)
    layout.out.ptr[:], layout.out.counts[:] = ptr, counts
    return assemble.renewed(layout.out, books)  # type: ignore[no-any-return]
