"""The options that remove hits after the scan: pair cutoffs, exclusions and the k nearest."""

import math

import numpy as np

from ...._runtime.numba.compiler import call, helper, kernel
from ...._runtime.numba.native import Span, window
from ..codes import decode
from ..records import CpuJob, SystemRecord, Worker
from ..rules import exclusions_of, is_excluded, pair_cutoff, replace_largest

_MASKED_ENTRIES = 64  # more would set most bits of the mask


@kernel
def select_row(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, first: int, end: int
) -> int:
    """Keep the hits of `worker.block[first:end]` that pass the rules. Returns their new end."""
    rules, block, lengths = job.rules, worker.block, worker.lengths
    if job.nearest or rules.has_pair_cutoffs:
        call(job.lengths_kernel, (job, system, atom, window(block, first, end - first), lengths))
    new_end = end
    if rules.has_pair_cutoffs:
        begin, bits, new_end = system.begin, system.image_bits, first
        for hit in range(first, end):
            code, length = block[hit], lengths[hit - first]
            block[new_end], lengths[new_end - first] = code, length
            new_end += length < pair_cutoff(rules, atom, begin + (code >> bits))
    if rules.groups.size:
        new_end = _drop_own_group(job, system, worker, atom, first, new_end)
    elif rules.exclusion_keys.size:
        new_end = _drop_listed(job, system, worker, atom, first, new_end)
    if job.nearest and new_end - first >= job.nearest:
        return _keep_nearest(job, worker, atom, first, new_end)
    return new_end


@helper
def _drop_own_group(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, first: int, end: int
) -> int:
    groups = window(job.rules.groups, system.begin, system.end - system.begin)
    block, lengths, bits, has_lengths = worker.block, worker.lengths, system.image_bits, job.nearest
    own, new_end = job.rules.groups[atom], first
    for hit in range(first, end):
        code = block[hit]
        block[new_end] = code
        if has_lengths:
            lengths[new_end - first] = lengths[hit - first]
        new_end += groups[code >> bits] != own
    return new_end


@helper
def _drop_listed(
    job: CpuJob, system: SystemRecord, worker: Worker, atom: int, first: int, end: int
) -> int:
    """Only the hits that pass a cheap test, as few do, are decoded and looked up."""
    rules, block, lengths, bits = job.rules, worker.block, worker.lengths, system.image_bits
    entries, has_lengths, new_end = exclusions_of(rules, atom), job.nearest, first
    if entries[0] == entries[1]:
        return end
    # The excluded neighbors lie in a range, which is narrow if molecules are stored together. For
    # when they are not, a mask holds a bit for the low digits of each.
    first_key, mask = (atom << 32) + system.begin, 0
    lowest = rules.exclusion_keys[entries[0]] - first_key
    width = np.uint64(rules.exclusion_keys[entries[1] - 1] - first_key - lowest)
    for entry in range(entries[0], min(entries[1], entries[0] + _MASKED_ENTRIES)):
        mask |= 1 << ((rules.exclusion_keys[entry] - first_key) & 63)
    mask = mask if entries[1] - entries[0] <= _MASKED_ENTRIES else -1
    for hit in range(first, end):
        code = block[hit]
        block[new_end], index = code, code >> bits
        if has_lengths:
            lengths[new_end - first] = lengths[hit - first]
        new_end += 1
        if (np.uint64(index - lowest) <= width) & (mask >> (index & 63)):
            neighbor, shift = decode(job, system, atom, code)
            new_end -= is_excluded(rules, entries, atom, neighbor, shift)
    return new_end


@helper
def _keep_nearest(job: CpuJob, worker: Worker, atom: int, first: int, end: int) -> int:
    """Keep the k nearest hits in their order. With a tie tolerance, keep all ties as well."""
    rules, block, lengths = job.rules, worker.block, worker.lengths
    farthest = _kth_smallest(lengths, end - first, job.nearest, worker.heap)
    ties = job.nearest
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
        if values[item] < heap[0]:
            replace_largest(heap, k, values[item])
    return heap[0]
