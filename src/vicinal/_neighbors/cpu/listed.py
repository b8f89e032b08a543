"""A Verlet list's candidates as a method: follow the atoms, then test each row's entries."""

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span, window
from ..._runtime.simd import LANES, Lanes, splat
from ..drift import (
    HOLDS,
    MOTION,
    NEW_FILTER_SLACK,
    NEW_SLACK,
    OFFSETS,
    STALE,
    entry_range,
    follow_atom,
    follow_cell,
    matrix_at,
    put_vector,
    vector_at,
)
from ..frame import NOT_FINITE, SOUND, bit_length
from ..geometry import Vector, absolute, combine, dot
from ..kept import CLUSTER_BITS, FRAME, IMAGES, SLACK, SORTED, TO_GIVEN, UNIT
from .access import claim_task, position, position_address, system_index
from .candidates import gather_run, open_group, site
from .frame import exact_radius
from .index import list_images
from .row_filter import append, code_window, doubtful_below, settle
from .scan import DONE, NEEDS_BLOCK, NEEDS_CANDIDATES, next_rows, record
from .state import LISTED, SKIPPED, Job, System, Worker

_PREFETCH_AHEAD = 16
_ONES = (1.0, 1.0, 1.0)


@kernel
def adopt_frames(job: Job, keeps_order: bool) -> None:
    """In place of the survey. A system with no valid candidates counts as faulty."""
    kept = job.kept
    job.image_total = job.searched_atoms = 0
    job.expected_pairs, job.any_reduced = 0.0, False
    for index in range(job.system_count):
        system, k = job.systems[index], FRAME * index
        system.fault, verdict = SOUND if kept.valid[index] else NOT_FINITE, HOLDS
        if system.fault:
            system.method, verdict = SKIPPED, STALE
        if system.method != SKIPPED:
            first_home = vector_at(kept.homes, 3 * system.begin)
            verdict = follow_cell(
                kept.frames, kept.motions, index, system.cell, system.periodic, first_home
            )
            if keeps_order and not kept.frames[k + SORTED]:
                verdict = STALE
            _adopt(job, system, index)
            system.images_begin = job.image_total
            job.image_total += system.image_count
            job.searched_atoms += system.end - system.begin
            job.expected_pairs += kept.needed[index] << system.cluster_bits
            job.any_reduced |= system.reduced
        kept.verdicts[index] = verdict


@helper
def _adopt(job: Job, system: System, index: int) -> None:
    frames, motions, k, m = job.kept.frames, job.kept.motions, FRAME * index, MOTION * index
    picked, system.to_given = system.to_given, matrix_at(frames, k + TO_GIVEN)
    system.method, system.reduced, system.unwrapped = LISTED, picked != system.to_given, False
    system.unit, system.upright = frames[k + UNIT], matrix_at(motions, m + OFFSETS)
    system.slack, system.filter_slack = motions[m + NEW_SLACK], motions[m + NEW_FILTER_SLACK]
    system.largest_shift = 0.0 if frames[k + SLACK] < 1.0 else frames[k + SLACK]
    system.cluster_bits, system.entries_begin = (
        int(frames[k + CLUSTER_BITS]),
        job.kept.begins[index],
    )
    system.image_count = 1
    for axis in range(3):
        system.axes[axis].images = int(frames[k + IMAGES + axis])
        system.image_count *= 2 * system.axes[axis].images + 1
    system.image_bits = bit_length(system.image_count - 1)


@kernel
def follow_atoms(job: Job, worker: Worker, places: bool) -> None:
    """Judge the candidates of each system, and if it `places`, lay out the sites."""
    while True:
        begin, end = claim_task(job, worker)
        if begin >= end:
            return
        index = -1
        while begin < end:
            index = system_index(job, begin, index)
            system = job.systems[index]
            stop = min(end, system.end)
            for slot in range(begin, stop if places else begin):
                job.queue[slot] = slot
                if job.records_slots:
                    job.slots[slot if system.method == SKIPPED else job.kept.order[slot]] = slot
            if system.method != SKIPPED:
                if places and begin == system.begin:
                    list_images(job, system)
                _follow(job, system, index, begin, stop, places)
            begin = stop


@helper
def _follow(job: Job, system: System, index: int, begin: int, end: int, places: bool) -> None:
    kept, sites, worst, unwrapped = job.kept, job.sites, HOLDS, False
    order, homes, motions, records = kept.order, kept.homes, kept.motions, job.records
    for slot in range(begin, end):
        atom = order[slot]
        simd.prefetch(position_address(job, order[min(slot + _PREFETCH_AHEAD, end - 1)]))
        verdict, cells, point = follow_atom(
            motions, index, position(job, atom), vector_at(homes, 3 * slot)
        )
        worst = max(worst, verdict)
        if places:
            code = (atom - system.begin) << system.image_bits
            sites.x[slot], sites.y[slot], sites.z[slot] = point
            put_vector(records, 4 * slot, point)
            sites.codes[slot] = job.record_codes[4 * slot + 3] = code
            a, b, c = 0, 0, 0
            if dot(absolute(cells), _ONES) > 0.0 and verdict != STALE:
                x, y, z = combine(cells, system.to_given)
                a, b, c, unwrapped = int(x), int(y), int(z), True
            job.wraps[4 * atom], job.wraps[4 * atom + 1], job.wraps[4 * atom + 2] = a, b, c
    if unwrapped:
        system.unwrapped = True
    if worst != HOLDS:  # threads may differ, so each verdict has a place of its own
        kept.verdicts[worst * job.system_count + index] = worst


@kernel
def place_images(job: Job) -> None:
    """Give each image a record like a site's, with its offset and its number."""
    for index in range(job.system_count):
        system = job.systems[index]
        if system.method != SKIPPED:
            sides, place = system.axes, 4 * system.images_begin
            for a in range(-sides[0].images, sides[0].images + 1):
                for b in range(-sides[1].images, sides[1].images + 1):
                    for c in range(-sides[2].images, sides[2].images + 1):
                        offset = combine((float(a), float(b), float(c)), system.upright)
                        put_vector(job.image_records, place, offset)
                        job.image_numbers[place + 3] = job.images[place + 3]
                        place += 4


@helper
def _entries(job: Job, system: System, slot: int) -> tuple[int, int]:
    begin, end = entry_range(job.kept.ends, (system.begin, system.end), slot, system.cluster_bits)
    return system.entries_begin + begin, system.entries_begin + end


@kernel
def gather(job: Job, system: System, worker: Worker, limit: int) -> int:
    """For the usual scan: the rows of one cluster, and the sites of the clusters paired with it."""
    slot, bits, size = job.queue[worker.next], system.image_bits, 1 << system.cluster_bits
    beyond, end = system.begin + ((slot - system.begin) | (size - 1)) + 1, worker.next + 1
    while end < limit and job.queue[end] < beyond:
        end += 1
    open_group(job, system, worker, end)
    begin, stop = _entries(job, system, slot)
    for k in range(begin, stop):
        entry = job.kept.entries[k]
        first, image = system.begin + (entry >> bits) * size, entry & ((1 << bits) - 1)
        place = 4 * (system.images_begin + image)
        offset, number = vector_at(job.image_records, place), job.images[place + 3]
        gather_run(job.sites, first, min(first + size, system.end), offset, number, worker)
    return end


@helper
def _test(
    tables: tuple[Span[np.float32], Span[np.float32]],
    entries: Span[np.uint32],
    k: int,
    bits: int,
    home: int,
    centre: Vector,
    limit: Lanes,
) -> tuple[Lanes, Lanes, int]:
    """The excesses and the codes of eight entries, and which of them lie in another image."""
    x, y, z, codes = simd.load_records(tables[0], entries, k, bits, -1)
    mask = (1 << bits) - 1
    images = simd.load(entries, k) & splat(mask)
    away = simd.negative((images - splat(home)) | (splat(home) - images))
    if away:
        dx, dy, dz, images = simd.load_records(tables[1], entries, k, 0, mask)
        x, y, z = x + dx, y + dy, z + dz
    excess = simd.add_square(limit, x - splat(centre[0]))
    excess = simd.add_square(excess, y - splat(centre[1]))
    return simd.bits(simd.add_square(excess, z - splat(centre[2]))), codes + images, away


@helper
def _filter_row(
    job: Job,
    system: System,
    worker: Worker,
    slot: int,
    row: tuple[Span[np.uint32], int],
    first: int,
) -> int:
    """As `row_filter.filter_row`, for candidates of one atom each."""
    block, (entries, end), bits, home = (
        worker.block,
        row,
        system.image_bits,
        system.image_count >> 1,
    )
    tables = (
        window(job.records, 4 * system.begin, job.records.size - 4 * system.begin),
        window(job.image_records, 4 * system.images_begin, 4 * system.image_count),
    )
    centre, own = site(job.sites, slot), job.sites.codes[slot] + home
    limit, wanted = splat(-worker.radius * worker.radius), code_window(job, own)
    doubtful, used = doubtful_below(system, worker, worker.cutoff, 0.0), first
    for k in range(0, end, LANES):
        excess, codes, _ = _test(tables, entries, k, bits, home, centre, limit)
        mask = simd.negative(excess & simd.less(codes + wanted[0], wanted[1]))
        mask &= (1 << min(end - k, LANES)) - 1
        unsure = mask & simd.negative(simd.less(excess, doubtful))
        if unsure:
            simd.store(block, used, codes)
            atom = system.begin + (own >> bits)
            mask ^= settle(job, system, atom, block, used, unsure, worker.cutoff)
        used = append(block, used, codes, mask)
    return used


@helper
def _whole_vectors(job: Job, index: int, worker: Worker, begin: int, end: int) -> Span[np.uint32]:
    """A row's entries, followed by others that name sites of its system."""
    kept, size = job.kept, (end - begin + LANES - 1) & -LANES
    if begin + size <= kept.begins[index] + kept.needed[index]:
        return window(kept.entries, begin, size)
    copy = window(worker.block, worker.block.size - size, size)
    for k in range(size):
        copy[k] = kept.entries[min(begin + k, end - 1)]
    return copy


@kernel
def scan(job: Job, worker: Worker) -> int:
    """As `scan.scan`, for candidates of one atom each."""
    index = -1
    while True:
        index, limit = next_rows(job, worker, index)
        if index < 0:
            return DONE
        system = job.systems[index]
        while worker.next < limit:
            slot = job.queue[worker.next]
            begin, end = _entries(job, system, slot)
            worker.wanted = (end - begin + LANES) * (job.channels + 1)
            if worker.used + worker.wanted > worker.block.size:
                return NEEDS_BLOCK
            if job.refines and worker.wanted > worker.lengths.size:
                return NEEDS_CANDIDATES
            atom, used = system.begin + (job.sites.codes[slot] >> system.image_bits), worker.used
            row = _whole_vectors(job, index, worker, begin, end), end - begin
            for channel in range(job.channels):
                worker.cutoff = job.cutoffs[channel] if channel else job.cutoff
                worker.radius = exact_radius(system, worker.cutoff) + system.filter_slack
                last = _filter_row(job, system, worker, slot, row, used)
                used = record(job, index, worker, channel, atom, used, last)
            if not job.count_only:
                worker.found += used - worker.used
                worker.used = used
            worker.next += 1
