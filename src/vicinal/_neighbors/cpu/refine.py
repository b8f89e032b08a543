"""The options that thin a row after the scan: pair cutoffs, exclusions and the k nearest."""

import math

import numpy as np

from ..._runtime.compiler import helper, kernel
from ..._runtime.native import Span
from ..geometry import displacement, distance
from ..searching import first_at_least
from .access import position
from .pairs import decode
from .state import Job, Rules, System, Worker


@helper
def pair_cutoff(rules: Rules, atom: int, neighbor: int) -> float:
    """For radii or types."""
    if rules.radii.size:
        return rules.radii[atom] + rules.radii[neighbor]
    return rules.table[rules.types[atom] * rules.type_count + rules.types[neighbor]]


@kernel
def refine_row(job: Job, system: System, worker: Worker, atom: int, first: int, end: int) -> int:
    """Keep, in order, the wanted hits of `worker.block[first:end]`; returns their new end."""
    rules, block, lengths = job.rules, worker.block, worker.lengths
    keys = rules.exclusion_keys
    first_key = first_at_least(keys, 0, keys.size, atom << 32)
    end_key = first_at_least(keys, first_key, keys.size, (atom + 1) << 32)
    measured = rules.nearest + rules.radii.size + rules.types.size > 0
    kept, origin = first, position(job, atom)
    for hit in range(first, end):
        code = block[hit]
        neighbor, shift = decode(job, system, atom, code)
        wanted = True
        if measured:
            length = distance(displacement(origin, position(job, neighbor), shift, system.cell))
            lengths[kept - first] = length
            wanted = not rules.has_limits or length < pair_cutoff(rules, atom, neighbor)
        key = atom << 32 | neighbor
        match, shifts = first_at_least(keys, first_key, end_key, key), rules.exclusion_shifts
        while wanted and match < end_key and keys[match] == key:
            wanted = shifts.size > 0 and (
                (shifts[3 * match] != shift[0])
                | (shifts[3 * match + 1] != shift[1])
                | (shifts[3 * match + 2] != shift[2])
            )
            match += 1
        block[kept] = code
        kept += wanted
    if rules.nearest and kept - first >= rules.nearest:
        return _keep_nearest(job, worker, atom, first, kept)
    return kept


@helper
def _keep_nearest(job: Job, worker: Worker, atom: int, first: int, end: int) -> int:
    rules, block, lengths = job.rules, worker.block, worker.lengths
    farthest = _kth_smallest(lengths, end - first, rules.nearest, worker.heap)
    ties = rules.nearest
    if rules.tie_tolerance >= 0.0:
        farthest, ties = farthest + rules.tie_tolerance, end - first
    else:
        for hit in range(end - first):
            ties -= lengths[hit] < farthest
    rules.reach[atom] = farthest

    kept = first
    for hit in range(end - first):  # the row is sorted, so ties go to the lower (j, S)
        tied = (lengths[hit] == farthest) & (ties > 0)
        ties -= tied
        block[kept] = block[first + hit]
        kept += tied | (lengths[hit] < farthest)
    return kept


@helper
def _kth_smallest(values: Span[np.float64], count: int, k: int, heap: Span[np.float64]) -> float:
    for place in range(k + 1):
        heap[place] = math.inf if place < k else 0.0  # the last stands in for a missing sibling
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
