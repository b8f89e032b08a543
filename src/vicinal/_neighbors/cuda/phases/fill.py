"""Turning codes into the pairs of a result."""

from typing import Any

import numpy as np

from ...._runtime.cuda.intrinsics import (
    BLOCK,
    WARP,
    SharedArray,
    int32,
    int64,
    lane,
    strided,
    sync_warp,
    warp_count,
    warp_index,
)
from ...core.geometry import distance
from ...core.verlet_criterion import put_vector
from ..access import (
    first_query,
    first_row,
    grouped_atom,
    grouped_index_of,
    is_rebuilt,
    read_integer,
    row_atom,
    row_system,
    write_integer,
    write_real,
)
from ..codes import Owner, neighbor_of, pair_vector, precedes
from ..lanes import WARP_BITS, Group, group_of_size
from ..records import CudaJob
from .placement import is_incomplete, row_start

# A lane has the three components of one pair. They pass through these, so that consecutive lanes
# store consecutive numbers.
_staged_shifts = SharedArray("staged_shifts", 3 * BLOCK, np.int32)
_staged_vectors = SharedArray("staged_vectors", 3 * BLOCK, np.float64)


def write_pairs(
    job: CudaJob, group: Group, owner: Owner, first_slot: int, count: int, place: int, code: int
) -> None:
    """A group writes `count` pairs of a row. All lanes of a warp must call this together.

    `place` tells which of the pairs this lane's code is, and is negative if it has none.
    """
    out, pairs, system = job.out, job.out.pairs, owner.system
    has_measures = pairs.vectors.width | pairs.distances.width != 0
    has_measures = has_measures and not is_incomplete(out, system)
    if place >= 0:
        slot, staged = first_slot + place, int32(3 * (group.first_thread + place))
        atom = grouped_atom(job, owner.grouped_index)
        neighbor, shift = neighbor_of(job, owner, code)
        write_integer(pairs.i, slot, atom - first_query(job.batch))
        write_integer(pairs.j, slot, neighbor)
        put_vector(_staged_shifts(), staged, shift)
        if has_measures:
            vector = pair_vector(job, system, atom, neighbor, shift)
            put_vector(_staged_vectors(), staged, vector)
            if pairs.distances.width:
                write_real(pairs.distances, slot, distance(vector))
    sync_warp()
    for step in range(3):
        k = int32(step * group.size + group.member)
        if k < int32(3 * count):
            staged = int32(3 * group.first_thread + k)
            pairs.shifts[3 * first_slot + k] = _staged_shifts()[staged]
            if has_measures:
                write_real(pairs.vectors, 3 * first_slot + k, _staged_vectors()[staged])
    sync_warp()


def copy_repeated_targets(job: CudaJob) -> None:
    """Copy a target's codes from its first row, which has at least as many slots as the others."""
    batch, out = job.batch, job.out
    for row in strided(warp_index(), batch.rows, warp_count()):
        first = first_row(batch, row_atom(batch, row))
        if first != row and is_rebuilt(batch, row_system(batch, row)):
            for k in strided(lane(), out.counts[row], WARP):
                code = read_integer(out.pairs.j, row_start(out, first) + k)
                write_integer(out.pairs.j, row_start(out, row) + k, code)


def _length_of(job: CudaJob, owner: Owner, code: int) -> float:
    atom, (neighbor, shift) = grouped_atom(job, owner.grouped_index), neighbor_of(job, owner, code)
    return distance(pair_vector(job, owner.system, atom, neighbor, shift))


def _by_index(job: CudaJob, owner: Owner, first: int, second: int) -> bool:
    return precedes(job.systems, owner.system, first, second)


def _by_distance(job: CudaJob, owner: Owner, first: int, second: int) -> bool:
    """Lengths are computed anew for each comparison, as a row has no room to keep them."""
    length, other = _length_of(job, owner, first), _length_of(job, owner, second)
    return length < other if length != other else _by_index(job, owner, first, second)


def _sort_codes(job: CudaJob, owner: Owner, start: int, count: int, is_before: Any) -> None:
    """A warp runs a bitonic network. All exchanges go one way, so any length works."""
    codes, run = job.out.pairs.j, 1
    while run < count:
        mask, step = 2 * run - 1, run
        while step:
            for k in strided(lane(), count, WARP):
                if k < k ^ mask < count:
                    low = int32(read_integer(codes, start + k))
                    high = int32(read_integer(codes, start + (k ^ mask)))
                    if is_before(job, owner, high, low):
                        write_integer(codes, start + k, high)
                        write_integer(codes, start + (k ^ mask), low)
            sync_warp()
            mask = step = step >> 1
        run *= 2


def _codes_of(job: CudaJob, row: int) -> tuple[Owner, int, int]:
    """A row's owner, its first slot, and the number of codes that the scan has written there."""
    atom, system = row_atom(job.batch, row), row_system(job.batch, row)
    count = int64(job.out.counts[row]) if is_rebuilt(job.batch, system) else 0
    owner = Owner(int32(system), int32(grouped_index_of(job, system, atom)))
    return owner, row_start(job.out, row), count


def sort_rows_by_distance(job: CudaJob) -> None:
    """A kernel of its own, as it would cost `decode_rows` many registers."""
    for row in strided(warp_index(), job.batch.rows, warp_count()):
        owner, start, count = _codes_of(job, row)
        _sort_codes(job, owner, start, count, _by_distance)


def decode_rows(job: CudaJob) -> None:
    """A warp sorts the codes of a row if that is asked for, and replaces them by their pairs."""
    batch, out, warp = job.batch, job.out, group_of_size(WARP_BITS)
    for row in strided(warp_index(), batch.rows, warp_count()):
        owner, start, count = _codes_of(job, row)
        if out.sorts:
            _sort_codes(job, owner, start, count, _by_index)
        for first in strided(start, start + count, WARP):
            taken = int32(min(start + count - first, WARP))
            place = warp.member if warp.member < taken else int32(-1)
            code = int32(read_integer(out.pairs.j, first + place)) if place >= 0 else int32(0)
            write_pairs(job, warp, owner, first, taken, place, code)
