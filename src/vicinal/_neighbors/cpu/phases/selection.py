"""The options that remove hits after the scan: pair cutoffs, exclusions and the k nearest."""

import math

import numpy as np

from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span
from ...core.bisection import lower_bound
from ...core.geometry import displacement, distance
from ...core.type_table import type_cutoff
from ..access import position
from ..codes import decode
from ..records import CpuJob, SelectionRules, SystemRecord, Worker


@helper
def pair_cutoff(rules: SelectionRules, atom: int, neighbor: int) -> float:
    """The cutoff of one pair, from the atoms' radii or from their types."""
    if rules.radii.size:
        return rules.radii[atom] + rules.radii[neighbor]
    key = rules.types[atom] * rules.type_count + rules.types[neighbor]
    return type_cutoff(rules.type_lengths, rules.type_keys, rules.type_keys.size, key)


@kernel
def select_row(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, first: int, end: int
) -> int:
    """Keep the hits of `worker.block[first:end]` that pass the rules. Returns their new end."""
    rules, block, lengths = job.rules, worker.block, worker.lengths
    keys = rules.exclusion_keys
    first_key = lower_bound(keys, 0, keys.size, atom << 32)
    end_key = lower_bound(keys, first_key, keys.size, (atom + 1) << 32)
    needs_lengths = rules.nearest + rules.radii.size + rules.types.size > 0
    new_end, origin = first, position(job, atom)
    for hit in range(first, end):
        code = block[hit]
        neighbor, shift = decode(job, system, atom, code)
        wanted = True
        if needs_lengths:
            length = distance(displacement(origin, position(job, neighbor), shift, system.cell))
            lengths[new_end - first] = length
            wanted = not rules.has_pair_cutoffs or length < pair_cutoff(rules, atom, neighbor)
        key = atom << 32 | neighbor
        match, shifts = lower_bound(keys, first_key, end_key, key), rules.exclusion_shifts
        while wanted and match < end_key and keys[match] == key:
            wanted = shifts.size > 0 and (
                (shifts[3 * match] != shift[0])
                | (shifts[3 * match + 1] != shift[1])
                | (shifts[3 * match + 2] != shift[2])
            )
            match += 1
        block[new_end] = code
        new_end += wanted
    if rules.nearest and new_end - first >= rules.nearest:
        return _keep_nearest(job, worker, atom, first, new_end)
    return new_end


@helper
def _keep_nearest(job: CpuJob, worker: Worker, atom: int, first: int, end: int) -> int:
    """Keep the k nearest hits in their order. With a tie tolerance, keep all ties as well."""
    rules, block, lengths = job.rules, worker.block, worker.lengths
    farthest = _kth_smallest(lengths, end - first, rules.nearest, worker.heap)
    ties = rules.nearest
    if rules.tie_tolerance >= 0.0:
        farthest, ties = farthest + rules.tie_tolerance, end - first
    else:
        for hit in range(end - first):
            ties -= lengths[hit] < farthest
    rules.kth_distances[atom] = farthest

    new_end = first
    for hit in range(end - first):  # the row is sorted, so ties go to the lower (j, S)
        tied = (lengths[hit] == farthest) & (ties > 0)
        ties -= tied
        block[new_end] = block[first + hit]
        new_end += tied | (lengths[hit] < farthest)
    return new_end


@helper
def _kth_smallest(values: Span[np.float64], count: int, k: int, heap: Span[np.float64]) -> float:
    """Uses a max-heap of the k smallest values so far."""
    for place in range(k + 1):
        heap[place] = math.inf if place < k else 0.0  # the last is a sentinel for a missing child
    for item in range(count):
        value, place, child = values[item], 0, 1
        if value < heap[0]:
            while child < k:
                child += heap[child + 1] > heap[child]
                if heap[child] <= value:
                    break
                heap[place] = heap[child]
                place, child = child, 2 * child + 1
            heap[place] = value
    return heap[0]
