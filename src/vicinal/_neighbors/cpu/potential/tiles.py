"""Finding a potential's pairs as tiles, in the search or in a Verlet list.

A group of up to 16 rows shares its candidates. A "tile" is those rows and up to 256 of the
candidates, with a bit for each row and candidate that may be a pair. Each pair has its bit
once, in the row with the lower sorted index, and an excluded pair has none. A tile is stored as the
candidates' codes, followed by each row's bits. Its codes hold sorted indices in place of atoms.

The sorted atoms are cut into "blocks", whose size depends only on their number. One thread takes a
whole block, so no tile and no sum depends on the number of threads.
"""

import numpy as np

from ...._runtime.numba import simd
from ...._runtime.numba.compiler import call, helper, kernel
from ...._runtime.numba.native import Span, as_bytes, window
from ...._runtime.numba.simd import LANES, Lanes, append, splat, widest
from ...core.geometry import distance
from ...core.methods import NAIVE
from ...core.verlet_state import GROUP_SIZE_WORDS
from ..access import claim_task, system_index
from ..codes import decode, pair_vector
from ..methods.candidates import GROUP_ROWS, site
from ..phases.row_filter import pad_candidates
from ..phases.scan import DONE, NEEDS_BLOCK, NEEDS_CANDIDATES, NEEDS_PAGES, PAUSED
from ..records import SKIPPED, CpuJob, SystemRecord, Worker
from ..rules import exclusions_of, is_excluded, pair_cutoff
from .pages import begin_block, end_block, has_room

TILE_CANDIDATES = 256
_SIGN = 2**31
_TESTS_BETWEEN_PAUSES = 2**24  # a pause lets Python see Ctrl-C
# The first row's sorted index, the number of rows, and that of the candidates.
Group = tuple[int, int, int]


@helper
def mask_bytes(candidates: int) -> int:
    """For one row of a tile."""
    return (candidates + 15 >> 4) * 2


@helper
def _tile_words(rows: int, candidates: int) -> int:
    return candidates + (rows * mask_bytes(candidates) + 3 >> 2)


@helper
def group_words(rows: int, candidates: int) -> int:
    whole, rest = candidates // TILE_CANDIDATES, candidates % TILE_CANDIDATES
    return whole * _tile_words(rows, TILE_CANDIDATES) + _tile_words(rows, rest)


@helper
def atom_code(job: CpuJob, system: SystemRecord, code: int) -> int:
    """The code that the other kernels know, for one of a tile."""
    bits = system.image_bits
    atom = job.tiles.order[system.begin + (code >> bits)]
    return atom - system.begin << bits | code & (1 << bits) - 1


@helper
def _next_rows(job: CpuJob, worker: Worker, index: int) -> tuple[int, int]:
    """The system of the next row, or -1 at the end, and the end of its rows in this block."""
    while True:
        if worker.next >= worker.stop:
            end_block(job, worker)
            block, after = claim_task(job, worker)
            if block >= after:
                return -1, 0
            worker.next = block * job.tiles.block_rows
            worker.stop = min(worker.next + job.tiles.block_rows, job.atom_count)
            begin_block(worker, block)
        index = system_index(job, worker.next, max(index, 0) - 1)
        system = job.systems[index]
        if system.method != SKIPPED:
            return index, min(worker.stop, system.end)
        worker.next = min(worker.stop, system.end)


@helper
def _sum_group(
    job: CpuJob, index: int, worker: Worker, group: Group, words: Span[np.uint32]
) -> None:
    (first, rows, candidates), start = group, 0
    for done in range(0, candidates, TILE_CANDIDATES):
        count = min(candidates - done, TILE_CANDIDATES)
        size = _tile_words(rows, count)
        codes, masks = window(words, start, count), window(words, start + count, size - count)
        call(job.tiles.sum_kernel, (job, index, worker, first, rows, codes, as_bytes(masks)))
        start += size


@kernel
def scan_stored(job: CpuJob, worker: Worker) -> int:
    """Sum a potential over a Verlet list's tiles. It returns and continues as `scan` does."""
    state, tests, index = job.verlet, 0, -1
    while tests < _TESTS_BETWEEN_PAUSES:
        index, _ = _next_rows(job, worker, index)
        if index < 0:
            return DONE
        first, sizes = worker.next, window(state.group_sizes, GROUP_SIZE_WORDS * worker.next, 2)
        rows, candidates = sizes[0], sizes[1]
        if not has_room(job.systems[index], worker, rows + candidates):
            return NEEDS_PAGES
        size = group_words(rows, candidates)
        words = window(state.entries, state.begins[index] + state.ends[first] - size, size)
        _sum_group(job, index, worker, (first, rows, candidates), words)
        worker.next, tests = first + max(rows, 1), tests + rows * candidates + 1
    return PAUSED


@kernel
def scan_new(job: CpuJob, worker: Worker) -> int:
    """Search for the tiles. Sum a potential over each at once, or else keep them in `job.hits`."""
    tests, index = 0, -1
    while tests < _TESTS_BETWEEN_PAUSES:
        index, limit = _next_rows(job, worker, index)
        if index < 0:
            return DONE
        system, first = job.systems[index], worker.next
        gather = job.gather_kernels[system.method]
        rows = call(gather, (job, system, worker, min(limit, first + GROUP_ROWS))) - first
        if worker.needed_size:
            return NEEDS_CANDIDATES
        tests += (system.end - system.begin) * (system.method == NAIVE) + 1
        _drop_needless_candidates(job, system, worker, rows)
        candidates = worker.candidate_count
        size = group_words(rows, candidates)
        if worker.used + size + LANES > worker.block.size:
            worker.needed_size = size + LANES
            return NEEDS_BLOCK
        if job.tiles.sum_kernel and not has_room(system, worker, rows + candidates):
            return NEEDS_PAGES
        words = window(worker.block, worker.used, size + LANES)
        _write_tiles(job, system, worker, rows, words)
        if job.tiles.sum_kernel:
            _sum_group(job, index, worker, (first, rows, candidates), words)
        else:
            sizes = window(job.verlet.group_sizes, GROUP_SIZE_WORDS * first, 2)
            sizes[0], sizes[1], job.hits[first].address = rows, candidates, words.address
            worker.used += size
        worker.next, tests = first + rows, tests + rows * candidates
    return PAUSED


@helper
def _own_code(system: SystemRecord, sorted_index: int) -> Lanes:
    """Moved so that signed comparisons work. A row's pairs are those with a higher code."""
    code = (sorted_index - system.begin << system.image_bits) + (system.image_count >> 1)
    return widest(splat(code - _SIGN))


@helper
def _excess(
    job: CpuJob, sorted_index: int, points: tuple[Lanes, Lanes, Lanes], limit: Lanes
) -> Lanes:
    """As in `row_filter.py`: negative for all that may be within the cutoff."""
    x, y, z = site(job.sites, sorted_index)
    square = simd.add_square(limit, points[0] - widest(splat(x)))
    square = simd.add_square(square, points[1] - widest(splat(y)))
    return simd.bits(simd.add_square(square, points[2] - widest(splat(z))))


@helper
def _candidates_at(worker: Worker, k: int, like: Lanes) -> tuple[tuple[Lanes, Lanes, Lanes], Lanes]:
    source = worker.candidates
    x, y = simd.load_like(source.x, k, like), simd.load_like(source.y, k, like)
    return (x, y, simd.load_like(source.z, k, like)), simd.load_like(source.codes, k, like)


@helper
def _drop_needless_candidates(job: CpuJob, system: SystemRecord, worker: Worker, rows: int) -> None:
    """Keep those that come after the group's first row, and are near any of its rows."""
    pad_candidates(worker)
    first, into, count = worker.next, worker.candidates, 0
    limit, own = widest(splat(-worker.radius * worker.radius)), _own_code(system, first)
    for k in range(0, worker.candidate_count, simd.width_of(limit)):
        points, codes = _candidates_at(worker, k, limit)
        is_later = simd.less(own, codes + widest(splat(_SIGN)))
        if simd.negative(is_later):
            excesses = _excess(job, first, points, limit)
            for sorted_index in range(first + 1, first + rows):
                excesses = excesses | _excess(job, sorted_index, points, limit)
            needed = simd.negative(excesses & is_later)
            append(into.x, count, points[0], needed)
            append(into.y, count, points[1], needed)
            append(into.z, count, points[2], needed)
            count = append(into.codes, count, codes, needed)
    worker.candidate_count = count
    pad_candidates(worker)


@helper
def _write_tiles(
    job: CpuJob, system: SystemRecord, worker: Worker, rows: int, words: Span[np.uint32]
) -> None:
    limit, first, start = widest(splat(-worker.radius * worker.radius)), worker.next, 0
    width = simd.width_of(limit)
    for done in range(0, worker.candidate_count, TILE_CANDIDATES):
        count = min(worker.candidate_count - done, TILE_CANDIDATES)
        size, stride = _tile_words(rows, count), mask_bytes(count)
        for k in range(0, count, LANES):
            simd.store(words, start + k, simd.load(worker.candidates.codes, done + k))
        words[start + size - 1] = 0  # the bytes after the last row's would go into pickles
        masks = as_bytes(window(words, start + count, size - count))
        for k in range(0, LANES * stride, width):
            points, codes = _candidates_at(worker, done + k, limit)
            codes = codes + widest(splat(_SIGN))
            for row in range(rows):
                is_later = simd.less(_own_code(system, first + row), codes)
                mask = simd.negative(_excess(job, first + row, points, limit) & is_later)
                for byte in range(width // LANES):
                    masks[row * stride + (k >> 3) + byte] = mask >> LANES * byte
        if job.rules.groups.size or job.rules.exclusion_keys.size:
            _clear_excluded(job, system, worker, rows, window(words, start, count), masks)
        start += size


@helper
def _clear_excluded(
    job: CpuJob,
    system: SystemRecord,
    worker: Worker,
    rows: int,
    codes: Span[np.uint32],
    masks: Span[np.uint8],
) -> None:
    """Only the candidates whose group or atom lies in a row's range of those are looked up."""
    rules, order, keys, stride = job.rules, job.tiles.order, worker.order, mask_bytes(codes.size)
    for k in range(codes.size):
        atom = order[system.begin + (codes[k] >> system.image_bits)]
        keys[k] = rules.groups[atom] if rules.groups.size else atom
    for row in range(rows):
        atom = order[worker.next + row]
        entries = exclusions_of(rules, atom)
        if rules.groups.size:
            lowest = highest = rules.groups[atom]
        elif entries[0] < entries[1]:  # only the low 32 bits, the neighbor, are compared
            lowest, highest = rules.exclusion_keys[entries[0]], rules.exclusion_keys[entries[1] - 1]
        else:
            continue
        for k in range(0, codes.size, LANES):
            found, place = simd.load(keys, k), row * stride + (k >> 3)
            outside = simd.less(found, splat(lowest)) | simd.less(splat(highest), found)
            suspects = masks[place] & ~simd.negative(outside)
            while suspects:
                lane, suspects = simd.first_lane(suspects), suspects & suspects - 1
                other, shift = decode(job, system, atom, atom_code(job, system, codes[k + lane]))
                if rules.groups.size:
                    masks[place] ^= (rules.groups[other] == rules.groups[atom]) << lane
                else:
                    masks[place] ^= is_excluded(rules, entries, atom, other, shift) << lane


@kernel
def settle(
    job: CpuJob,
    system: SystemRecord,
    first: int,
    codes: Span[np.uint32],
    masks: Span[np.uint8],
    settled: Span[np.uint8],
) -> None:
    """Copy a tile's masks, without the bits of those that are no pairs by the definition."""
    stride = mask_bytes(codes.size)
    for place in range(settled.size):
        atom, k = job.tiles.order[first + place // stride], LANES * (place % stride)
        lanes = settled[place] = masks[place]
        while lanes:
            lane, lanes = simd.first_lane(lanes), lanes & lanes - 1
            code, cutoff = atom_code(job, system, codes[k + lane]), job.cutoff
            if job.rules.has_pair_cutoffs:
                cutoff = pair_cutoff(job.rules, atom, system.begin + (code >> system.image_bits))
            settled[place] ^= (not distance(pair_vector(job, system, atom, code)) < cutoff) << lane
