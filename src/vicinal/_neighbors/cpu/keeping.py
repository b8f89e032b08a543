"""From the hits of a search at the cutoff plus the skin to the entries that a Verlet list keeps."""

import numpy as np

from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span, span_at, window
from ..drift import HOLDS, home_of, keep_lattice, keep_scales, place_systems, put_vector
from ..frame import bit_length
from ..geometry import norm
from ..kept import MOST_ENTRIES
from .access import claim_task, locate, position, system_index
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
            keep_scales(frames, index, scales, job.cutoff, skin, (cluster_bits, int(job.sorts)))
            for place in range(system.image_count):
                number = job.images[4 * (system.images_begin + place) + 3]
                job.image_places[system.images_begin + number] = place


@helper
def _entry(job: Job, system: System, code: int, cluster_bits: int) -> int:
    bits = system.image_bits
    slot = job.slots[system.begin + (code >> bits)] - system.begin
    image = job.image_places[system.images_begin + (code & ((1 << bits) - 1))]
    return slot >> cluster_bits << bits | image


@kernel
def pair_clusters(job: Job, worker: Worker) -> None:
    """Turn each row's codes into the entries that no earlier row of its cluster has."""
    while True:
        begin, end = claim_task(job, worker)
        if begin >= end:
            return
        index = -1
        while begin < end:
            index = system_index(job, begin, index)
            system, size = job.systems[index], 1 << CLUSTER_BITS
            stop = min(end, system.end)
            if system.method != SKIPPED:
                for first in range(begin + (system.begin - begin) % size, stop, size):
                    _pair_cluster(job, system, worker, first, min(first + size, system.end))
            begin = stop


@helper
def _pair_cluster(job: Job, system: System, worker: Worker, first: int, end: int) -> None:
    total = 0
    for slot in range(first, end):
        total += job.hits[_atom_at(job, system, slot)].count
    seen = window(worker.keys, 0, 1 << bit_length(total))
    for k in range(seen.size):
        seen[k] = -1
    for slot in range(first, end):
        atom, count = _atom_at(job, system, slot), 0
        codes = _codes(job, atom)
        for hit in range(codes.size):
            entry = _entry(job, system, codes[hit], CLUSTER_BITS)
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
def write_entries(job: Job, worker: Worker, are_entries: bool) -> None:
    kept = job.kept
    while True:
        begin, end = claim_task(job, worker)
        if begin >= end:
            return
        index = -1
        while begin < end:
            index = system_index(job, begin, index)
            system = job.systems[index]
            stop = min(end, system.end)
            for slot in range(
                begin, stop if system.method != SKIPPED and kept.valid[index] else begin
            ):
                atom = kept.order[slot] = _atom_at(job, system, slot)
                home = home_of(
                    kept.frames, index, position(job, atom), locate(job, system, atom)[0]
                )
                put_vector(kept.homes, 3 * slot, home)
                codes = _codes(job, atom)
                entries = window(
                    kept.entries, kept.begins[index] + kept.ends[slot] - codes.size, codes.size
                )
                for k in range(codes.size):
                    entries[k] = codes[k] if are_entries else _entry(job, system, codes[k], 0)
            begin = stop
