"""A Verlet list's candidates as a method: each row is tested against its entries."""

from typing import Any

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span, window
from ..._runtime.simd import LANES, Lanes, splat
from ..drift import entry_range, vector_at
from ..geometry import Vector
from .candidates import gather_run, open_group
from .frame import exact_radius
from .layers import Bands, bands_for, doubtful_entries
from .row_filter import append, code_window, doubtful_below, settle
from .scan import DONE, NEEDS_BLOCK, NEEDS_CANDIDATES, next_rows, record
from .state import Job, System, Worker

Limits = tuple[Lanes, Lanes, Bands]
Range = tuple[int, int]


@helper
def entries_of(job: Job, system: System, slot: int) -> tuple[int, int]:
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
    begin, stop = entries_of(job, system, slot)
    for k in range(begin, stop):
        entry = job.kept.entries[k]
        first, image = system.begin + (entry >> bits) * size, entry & ((1 << bits) - 1)
        place = 4 * (system.images_begin + image)
        offset, number = vector_at(job.image_records, place), job.images[place + 3]
        gather_run(job.sites, first, min(first + size, system.end), offset, number, worker)
    return end


@helper
def limits_for(job: Job, index: int, worker: Worker, cutoff: float) -> Limits:
    """For `filter_row`: the excess of a site at the centre, that of a doubtful hit, and more."""
    system = job.systems[index]
    worker.cutoff, worker.radius = cutoff, exact_radius(system, cutoff) + system.filter_slack
    doubtful, bands = (
        doubtful_below(system, worker, cutoff, 0.0),
        bands_for(job, system, index, cutoff),
    )
    return splat(-worker.radius * worker.radius), doubtful, bands


@helper
def _readable(job: Job, worker: Worker, begin: int, count: int) -> Span[np.uint32]:
    """A row's entries, with room to read one vector past the last."""
    if begin + count + LANES <= job.kept.entries.size:
        return window(job.kept.entries, begin, count + LANES)
    for k in range(count):
        worker.candidates.codes[k] = job.kept.entries[begin + k]
    return worker.candidates.codes


@helper
def _unpack(
    job: Job, system: System, worker: Worker, entries: Span[np.uint32], doubtful: Range
) -> bool:
    """List the records of these entries, then some that are near nothing, up to a whole vector.

    Returns whether any may lie in another image.
    """
    sites, images, (begin, end) = worker.site_list, worker.image_list, doubtful
    bits, first, home = system.image_bits, splat(system.begin), splat(system.image_count >> 1)
    mask, away = splat((1 << bits) - 1), splat(0)
    for k in range(0, end - begin, LANES):
        packed = simd.load(entries, begin + k)
        site, image = (packed >> splat(bits)) + first, packed & mask
        away = away | (image - home)
        simd.store(sites, k, site + site)
        simd.store(images, k, image + image)
    simd.store(sites, end - begin, splat(2 * job.atom_count))
    simd.store(images, end - begin, home + home)
    return _any(away)


@helper
def _any(lanes: Lanes) -> bool:
    return simd.negative(lanes | (splat(0) - lanes)) != 0


@helper
def _test(tables: Any, k: int, away: bool, row: tuple[Vector, Lanes, Lanes, Lanes]) -> Any:
    """The excesses and the codes of eight entries."""
    (entries, records, sites, image_records, images), (centre, limit, atom_bits, image) = (
        tables,
        row,
    )
    x, y, z, _ = simd.load_records(records, sites, k)
    if away:
        dx, dy, dz, image = simd.load_records(image_records, images, k)
        x, y, z = x + dx, y + dy, z + dz
    excess = simd.add_square(limit, x - splat(centre[0]))
    excess = simd.add_square(excess, y - splat(centre[1]))
    excess = simd.add_square(excess, z - splat(centre[2]))
    return simd.bits(excess), (simd.load(entries, k) & atom_bits) + image


@helper
def _take_sure(
    job: Job, system: System, entries: Span[np.uint32], count: int, own: int, into: Any
) -> tuple[int, bool]:
    """Append entries that need no test. Also tells whether any may lie in another image."""
    (block, used), home, differences = into, splat(system.image_count >> 1), splat(0)
    wanted = code_window(job, own)
    for k in range(0, count, LANES):
        codes = simd.load(entries, k)
        differences = differences | (codes - home)
        if job.half:
            mask = simd.negative(simd.less(codes + wanted[0], wanted[1]))
            used = append(block, used, codes, mask & (1 << min(count - k, LANES)) - 1)
        else:
            simd.store(block, used + k, codes)
    return used if job.half else used + count, _any(
        differences & splat((1 << system.image_bits) - 1)
    )


@helper
def filter_row(
    job: Job, system: System, worker: Worker, slot: int, first: int, limits: Limits
) -> tuple[int, bool]:
    """As `row_filter.filter_row`. Also tells if the row is known to have no shifts."""
    atom, (begin, end), bits = (
        job.kept.order[slot],
        entries_of(job, system, slot),
        system.image_bits,
    )
    entries, block, home = (
        _readable(job, worker, begin, end - begin),
        worker.block,
        system.image_count >> 1,
    )
    own, (begin, end) = ((atom - system.begin) << bits) + home, (0, end - begin)
    if system.layered:
        begin, end = doubtful_entries(job, slot, end, job.records[4 * atom + 3], limits[2])
    first, shifted = _take_sure(job, system, entries, begin, own, (block, first))
    away = _unpack(job, system, worker, entries, (begin, end))

    image_records = window(job.image_records, 4 * system.images_begin, 4 * system.image_count)
    tested = window(entries, begin, end - begin + LANES)
    tables = tested, job.records, worker.site_list, image_records, worker.image_list
    row = vector_at(job.records, 4 * atom), limits[0], splat(-1 << bits), splat(home)
    wanted, used, lowest = code_window(job, own), first, splat(0)
    for k in range(0, end - begin, LANES):
        excess, codes = _test(tables, k, away, row)
        lowest = simd.minimum(lowest, excess)
        mask = simd.negative(excess & simd.less(codes + wanted[0], wanted[1]))
        used = append(block, used, codes, mask)
    if simd.negative(simd.less(lowest, limits[1])):
        used = first
        for k in range(0, end - begin, LANES):
            excess, codes = _test(tables, k, away, row)
            mask = simd.negative(excess & simd.less(codes + wanted[0], wanted[1]))
            unsure = mask & simd.negative(simd.less(excess, limits[1]))
            simd.store(block, used, codes)
            mask ^= settle(job, system, atom, block, used, unsure, worker.cutoff)
            used = append(block, used, codes, mask)
    wrapped = system.unwrapped and (job.kept.near_wraps[atom] or not system.marks_wraps)
    return used, not (shifted or away or wrapped)


@kernel
def scan(job: Job, worker: Worker) -> int:
    """As `scan.scan`, for candidates of one atom each."""
    index = -1
    while True:
        index, limit = next_rows(job, worker, index)
        if index < 0:
            return DONE
        system, limits = job.systems[index], limits_for(job, index, worker, job.cutoff)
        while worker.next < limit:
            slot = job.queue[worker.next]
            begin, end = entries_of(job, system, slot)
            worker.wanted = (end - begin) * job.channels + LANES
            if worker.used + worker.wanted > worker.block.size:
                return NEEDS_BLOCK
            if worker.wanted > worker.site_list.size:
                return NEEDS_CANDIDATES
            atom, used = job.kept.order[slot], worker.used
            for channel in range(job.channels):
                if job.channels > 1:
                    limits = limits_for(job, index, worker, job.cutoffs[channel])
                last, unshifted = filter_row(job, system, worker, slot, used, limits)
                used = record(job, index, worker, channel, atom, used, last, unshifted)
            if not job.count_only:
                worker.found += used - worker.used
                worker.used = used
            worker.next += 1
