"""From the hits of a search at the cutoff plus the skin to the entries that a Verlet list keeps."""

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span, span_at, window
from ..._runtime.simd import LANES
from ..drift import HOLDS, home_of, keep_lattice, keep_scales, place_systems, put_vector
from ..frame import bit_length
from ..geometry import norm
from ..kept import LAYERED, MOST_ENTRIES, SORTED, UNORDERED
from .access import locate, position, system_parts
from .state import SKIPPED, Job, System, Worker

CLUSTER_BITS = 3  # a cluster is one vector
_GOLDEN = 0x9E3779B1


@helper
def _atom_at(job: Job, system: System, slot: int) -> int:
    return system.begin + (job.sites.codes[slot] >> system.image_bits)


@helper
def _codes(job: Job, atom: int) -> Span[np.uint32]:
    return span_at(job.sites.codes, job.hits[atom].address, job.hits[atom].count)


@kernel
def describe_systems(job: Job, skin: float, cluster_bits: int) -> None:
    """Keep the frames of the searched systems, and list the place of each image by its number."""
    for index in range(job.system_count):
        system = job.systems[index]
        if system.method != SKIPPED:
            a, b, c = system.axes[0], system.axes[1], system.axes[2]
            images, diameter = (float(a.images), float(b.images), float(c.images)), 0.0
            for axis in range(3):
                diameter += system.axes[axis].extent * norm(system.upright[axis])
            frames, scales = job.kept.frames, (system.unit, system.slack, diameter)
            keep_lattice(frames, index, system.cell, system.periodic, system.to_given, images)
            # Sure entries become codes as they are, but a reduced cell may renumber its images.
            layered = job.layerer != 0 and not system.reduced and system.unit == job.cutoff
            order = SORTED if job.sorts else LAYERED if layered else UNORDERED
            keep_scales(frames, index, scales, job.cutoff, skin, (cluster_bits, order))
            for place in range(system.image_count):
                number = job.images[4 * (system.images_begin + place) + 3]
                job.image_places[system.images_begin + number] = place


@kernel
def pair_clusters(job: Job, worker: Worker) -> None:
    """Turn each row's codes into the entries that no earlier row of its cluster has."""
    for begin, end, index in system_parts(job, worker):
        system, size = job.systems[index], 1 << CLUSTER_BITS
        if system.method != SKIPPED:
            for first in range(begin + (system.begin - begin) % size, end, size):
                _pair_cluster(job, system, worker, first, min(first + size, system.end))


@helper
def _pair_cluster(job: Job, system: System, worker: Worker, first: int, end: int) -> None:
    total, bits = 0, system.image_bits
    for slot in range(first, end):
        total += job.hits[_atom_at(job, system, slot)].count
    seen = window(worker.keys, 0, 1 << bit_length(total))
    for k in range(seen.size):
        seen[k] = -1
    for slot in range(first, end):
        atom, count = _atom_at(job, system, slot), 0
        codes = _codes(job, atom)
        for hit in range(codes.size):
            cluster = job.slots[system.begin + (codes[hit] >> bits)] - system.begin >> CLUSTER_BITS
            entry = cluster << bits | codes[hit] & (1 << bits) - 1
            k = entry * _GOLDEN >> 16 & (seen.size - 1)
            while seen[k] >= 0 and seen[k] != entry:
                k = k + 1 & (seen.size - 1)
            codes[count] = entry
            count += seen[k] < 0
            seen[k] = entry
        job.hits[atom].count = count


@kernel
def count_entries(job: Job) -> int:
    """Set how many each searched system has; returns the total of all systems."""
    kept, total = job.kept, 0
    for index in range(job.system_count):
        system, count = job.systems[index], kept.needed[index]
        if kept.verdicts[index] != HOLDS:
            count = 0
            for slot in range(system.begin, system.begin if system.fault else system.end):
                count += job.hits[_atom_at(job, system, slot)].count
                kept.ends[slot] = count
            kept.needed[index], kept.valid[index] = min(count, MOST_ENTRIES + 1), not system.fault
        total += count
    return total


@kernel
def place_entries(job: Job, slots: int, earlier: Span[np.uint32], begins: Span[np.int32]) -> None:
    """Find room for all, and move there the `earlier` entries of the systems that keep theirs."""
    kept = job.kept
    place_systems(kept, kept.verdicts, job.system_count, slots)
    for index in range(job.system_count):
        if kept.verdicts[index] == HOLDS:
            source = window(earlier, begins[index], kept.needed[index])
            target = window(kept.entries, kept.begins[index], source.size)
            for k in range(source.size):
                target[k] = source[k]


@kernel
def write_entries(job: Job, worker: Worker) -> None:
    kept = job.kept
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if system.method != SKIPPED and kept.valid[index]:
            for slot in range(begin, end):
                _write_row(job, system, index, slot)


@helper
def _write_row(job: Job, system: System, index: int, slot: int) -> None:
    kept, atom = job.kept, _atom_at(job, system, slot)
    kept.order[slot], kept.slots[atom], (cells, _) = atom, slot, locate(job, system, atom)
    put_vector(kept.homes, 3 * atom, home_of(kept.frames, index, position(job, atom), cells))
    codes, mask = _codes(job, atom), (1 << system.image_bits) - 1
    entries = window(kept.entries, kept.begins[index] + kept.ends[slot] - codes.size, codes.size)
    if system.reduced or codes.size < LANES:
        for k in range(codes.size):
            entries[k] = (
                codes[k] & ~mask | job.image_places[system.images_begin + (codes[k] & mask)]
            )
        return
    for k in range(0, codes.size, LANES):
        k = min(k, codes.size - LANES)
        simd.store(entries, k, simd.load(codes, k))
