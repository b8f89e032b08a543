"""Scanning a Verlet list: each row is tested against its stored entries."""

from typing import Any

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, window
from ...._runtime.numba.simd import LANES, Lanes, append, splat
from ...core.geometry import Vector
from ...core.verlet_criterion import entry_range, vector_at
from ..methods.candidates import begin_group, gather_run, set_cutoff
from ..phases.row_filter import borderline_excess, code_limits_for, rejected_by_exact_test
from ..phases.scan import DONE, NEEDS_BLOCK, NEEDS_CANDIDATES, next_rows, record_hits
from ..records import CpuJob, SystemRecord, Worker
from .shells import ShellLimits, entries_to_test, shell_limits_for

FilterLimits = tuple[Lanes, Lanes, ShellLimits]
Range = tuple[int, int]


@helper
def entries_of(job: CpuJob, system: SystemRecord, sorted_index: int) -> tuple[int, int]:
    begin, end = entry_range(
        job.verlet.ends, (system.begin, system.end), sorted_index, system.cluster_bits
    )
    return system.entries_begin + begin, system.entries_begin + end


@kernel
def gather(job: CpuJob, system: SystemRecord, worker: Worker, limit: int) -> int:
    """The method for entries that name clusters, called by the general scan.

    A group is the rows of one cluster, and its runs are the clusters that are paired with it.
    """
    sorted_index, bits, size = job.queue[worker.next], system.image_bits, 1 << system.cluster_bits
    group_end = system.begin + ((sorted_index - system.begin) | (size - 1)) + 1
    end = worker.next + 1
    while end < limit and job.queue[end] < group_end:
        end += 1
    begin_group(job, system, worker, end)
    begin, stop = entries_of(job, system, sorted_index)
    for k in range(begin, stop):
        entry = job.verlet.entries[k]
        first, image = system.begin + (entry >> bits) * size, entry & ((1 << bits) - 1)
        place = 4 * (system.images_begin + image)
        offset, number = vector_at(job.image_records, place), job.images[place + 3]
        gather_run(job.sites, first, min(first + size, system.end), offset, number, worker)
    return end


@helper
def filter_limits_for(job: CpuJob, index: int, worker: Worker, cutoff: float) -> FilterLimits:
    """For `filter_row`: minus the squared radius, the borderline excess, and the shell limits."""
    system = job.systems[index]
    set_cutoff(system, worker, cutoff)
    borderline = borderline_excess(system, worker, cutoff, 0.0)
    shell_limits = shell_limits_for(job, system, index, cutoff)
    return splat(-worker.radius * worker.radius), borderline, shell_limits


@helper
def _padded_entries(job: CpuJob, worker: Worker, begin: int, count: int) -> Span[np.uint32]:
    """A row's entries, in a buffer that allows reading one vector past the last."""
    if begin + count + LANES <= job.verlet.entries.size:
        return window(job.verlet.entries, begin, count + LANES)
    for k in range(count):
        worker.candidates.codes[k] = job.verlet.entries[begin + k]
    return worker.candidates.codes


@helper
def _unpack(
    job: CpuJob, system: SystemRecord, worker: Worker, entries: Span[np.uint32], to_test: Range
) -> bool:
    """List the site and image of each entry to test, padded to a whole vector by a far-away site.

    Returns whether any entry may lie outside the home image.
    """
    sites, images, (begin, end) = worker.site_list, worker.image_list, to_test
    bits, first, home_image = system.image_bits, splat(system.begin), splat(system.image_count >> 1)
    mask, other_images = splat((1 << bits) - 1), splat(0)
    for k in range(0, end - begin, LANES):
        packed = simd.load(entries, begin + k)
        site, image = (packed >> splat(bits)) + first, packed & mask
        other_images = other_images | (image - home_image)
        simd.store(sites, k, site + site)
        simd.store(images, k, image + image)
    simd.store(sites, end - begin, splat(2 * job.atom_count))
    simd.store(images, end - begin, home_image + home_image)
    return _any(other_images)


@helper
def _any(lanes: Lanes) -> bool:
    return simd.negative(lanes | (splat(0) - lanes)) != 0


@helper
def _test_entries(
    tables: Any, k: int, other_images: bool, row: tuple[Vector, Lanes, Lanes, Lanes]
) -> Any:
    """The excesses and the codes of eight entries."""
    entries, records, sites, image_records, images = tables
    centre, limit, atom_bits, image = row
    x, y, z, _ = simd.load_records(records, sites, k)
    if other_images:
        dx, dy, dz, image = simd.load_records(image_records, images, k)
        x, y, z = x + dx, y + dy, z + dz
    excess = simd.add_square(limit, x - splat(centre[0]))
    excess = simd.add_square(excess, y - splat(centre[1]))
    excess = simd.add_square(excess, z - splat(centre[2]))
    return simd.bits(excess), (simd.load(entries, k) & atom_bits) + image


@helper
def _append_untested(
    job: CpuJob, system: SystemRecord, entries: Span[np.uint32], count: int, own: int, into: Any
) -> tuple[int, bool]:
    """Append the entries that need no test.

    Returns their end, and whether any may lie outside the home image.
    """
    (block, used), home_image, differences = into, splat(system.image_count >> 1), splat(0)
    code_limits = code_limits_for(job, own)
    for k in range(0, count, LANES):
        codes = simd.load(entries, k)
        differences = differences | (codes - home_image)
        if job.half:
            mask = simd.negative(simd.less(codes + code_limits[0], code_limits[1]))
            used = append(block, used, codes, mask & (1 << min(count - k, LANES)) - 1)
        else:
            simd.store(block, used + k, codes)
    return used if job.half else used + count, _any(
        differences & splat((1 << system.image_bits) - 1)
    )


@helper
def filter_row(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    sorted_index: int,
    first: int,
    limits: FilterLimits,
) -> tuple[int, bool]:
    """Like `row_filter.filter_row`. Also returns whether all shifts are known to be zero."""
    atom = job.verlet.order[sorted_index]
    begin, end = entries_of(job, system, sorted_index)
    bits = system.image_bits
    entries = _padded_entries(job, worker, begin, end - begin)
    block = worker.block
    home_image = system.image_count >> 1
    own, (begin, end) = ((atom - system.begin) << bits) + home_image, (0, end - begin)
    if system.by_shell:
        begin, end = entries_to_test(
            job, sorted_index, end, job.site_records[4 * atom + 3], limits[2]
        )
    first, shifted = _append_untested(job, system, entries, begin, own, (block, first))
    other_images = _unpack(job, system, worker, entries, (begin, end))

    image_records = window(job.image_records, 4 * system.images_begin, 4 * system.image_count)
    tested = window(entries, begin, end - begin + LANES)
    tables = tested, job.site_records, worker.site_list, image_records, worker.image_list
    row = vector_at(job.site_records, 4 * atom), limits[0], splat(-1 << bits), splat(home_image)
    code_limits, used, lowest = code_limits_for(job, own), first, splat(0)
    for k in range(0, end - begin, LANES):
        excess, codes = _test_entries(tables, k, other_images, row)
        lowest = simd.minimum(lowest, excess)
        mask = simd.negative(excess & simd.less(codes + code_limits[0], code_limits[1]))
        used = append(block, used, codes, mask)
    if simd.negative(simd.less(lowest, limits[1])):
        used = first
        for k in range(0, end - begin, LANES):
            excess, codes = _test_entries(tables, k, other_images, row)
            mask = simd.negative(excess & simd.less(codes + code_limits[0], code_limits[1]))
            undecided = mask & simd.negative(simd.less(excess, limits[1]))
            simd.store(block, used, codes)
            mask ^= rejected_by_exact_test(job, system, atom, block, used, undecided, worker.cutoff)
            used = append(block, used, codes, mask)
    wrapped = system.unwrapped and (job.verlet.row_has_wraps[atom] or not system.tracks_row_wraps)
    return used, not (shifted or other_images or wrapped)


@kernel
def scan(job: CpuJob, worker: Worker) -> int:
    """Like the scan of `phases/scan.py`, for entries that name single atoms."""
    index = -1
    while True:
        index, limit = next_rows(job, worker, index)
        if index < 0:
            return DONE
        system, limits = job.systems[index], filter_limits_for(job, index, worker, job.cutoff)
        while worker.next < limit:
            sorted_index = job.queue[worker.next]
            begin, end = entries_of(job, system, sorted_index)
            worker.needed_size = (end - begin) * job.cutoff_count + LANES
            if worker.used + worker.needed_size > worker.block.size:
                return NEEDS_BLOCK
            if worker.needed_size > worker.site_list.size:
                return NEEDS_CANDIDATES
            atom, used = job.verlet.order[sorted_index], worker.used
            for cutoff_index in range(job.cutoff_count):
                if job.cutoff_count > 1:
                    limits = filter_limits_for(job, index, worker, job.cutoffs[cutoff_index])
                last, unshifted = filter_row(job, system, worker, sorted_index, used, limits)
                used = record_hits(job, index, worker, cutoff_index, atom, used, last, unshifted)
            if not job.count_only:
                worker.found += used - worker.used
                worker.used = used
            worker.next += 1
