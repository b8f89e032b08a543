"""A stable radix sort, for atoms by bin and for candidates by code."""

import numpy as np

from ...._runtime.numba.compiler import helper, kernel
from ...._runtime.numba.native import Span, window
from ...core.search_cell import bit_length
from ..records import CpuJob, SystemRecord, Worker

CANDIDATE_DIGIT_BITS = 11


@helper
def sort_by_key(
    keys: Span[np.int64],
    order: Span[np.int32],
    spare: Span[np.int32],
    table: Span[np.int32],
    key_bits: int,
    digit_bits: int,
) -> None:
    """Fill `order` with the indices that sort `keys`.

    `table` needs `2**digit_bits + 2` entries. Afterwards it holds, for each value of the leading
    digit, the first position in `order` that has it.
    """
    digits = 1 << digit_bits
    passes = (key_bits + digit_bits - 1) // digit_bits if key_bits > digit_bits else 1
    source, target = (spare, order) if passes & 1 else (order, spare)
    for done in range(passes):
        shift = max(0, key_bits - (passes - done) * digit_bits)
        for digit in range(digits + 2):
            table[digit] = 0
        for item in range(keys.size):
            table[((keys[item] >> shift) & (digits - 1)) + 2] += 1
        total = 0
        for digit in range(2, digits + 2):
            total += table[digit]
            table[digit] = total
        for place in range(keys.size):
            item = source[place] if done else place
            entry = ((keys[item] >> shift) & (digits - 1)) + 1
            target[table[entry]] = item
            table[entry] += 1
        source, target = target, source


@helper
def sort_codes(system: SystemRecord, worker: Worker, codes: Span[np.uint32]) -> Span[np.int32]:
    """Copy the codes to `worker.keys`, and return the indices that sort those."""
    keys, order = window(worker.keys, 0, codes.size), worker.order
    for item in range(codes.size):
        keys[item] = codes[item]
    key_bits = bit_length(system.end - system.begin - 1) + system.image_bits
    widest = min(bit_length(codes.size | 16), CANDIDATE_DIGIT_BITS)
    passes = max(1, (key_bits + widest - 1) // widest)
    sort_by_key(
        keys, order, worker.spare_order, worker.table, key_bits, (key_bits + passes - 1) // passes
    )
    return order


@kernel
def sort_candidates(job: CpuJob, system: SystemRecord, worker: Worker) -> int:
    """Sort a group's candidates by code. The hits of all its rows then come out sorted."""
    count, candidates = worker.candidate_count, worker.candidates
    if count < 2:
        return 0
    keys, order = worker.keys, sort_codes(system, worker, window(candidates.codes, 0, count))
    for place in range(count):
        candidates.codes[place] = keys[order[place]]
    for values in (candidates.x, candidates.y, candidates.z):
        for place in range(count):
            worker.spare_values[place] = values[order[place]]
        for place in range(count):
            values[place] = worker.spare_values[place]
    return 0
