"""The scan that all methods share. A group of lanes tests the candidates of one row.

Each lane filters one candidate in float32, and the exact test in float64 decides the few that this
cannot. Most candidates are misses, so the hits wait in a queue until they can keep all lanes busy.

A method is a function `(job, row, tally) -> tally` that passes each candidate to `filter_site`
once. All lanes of a warp must call the functions here together. A potential uses a copy of the
scan in which `no_sums`, `take_hits` and `close_row` are replaced.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._runtime.cuda.intrinsics import (
    BLOCK,
    SharedArray,
    any_lane,
    atomic_add,
    fused,
    int32,
    load_quad,
    single_of,
    sync_warp,
    unsigned,
)
from ...._runtime.cuda.variants import Kernel, Promises, variant
from ..access import grouped_atom, is_idle, write_integer
from ..codes import decode, entry_of
from ..lanes import Group, group_items, group_sum, group_votes, scanning_group
from ..records import AS_CODES, AS_RESULT, COUNT, SELECT, SUM, WRITE, CudaJob
from .fill import write_pairs
from .finish import finish_result
from .placement import row_start
from .rows import (
    Row,
    Site,
    is_in_reach,
    is_last_round,
    measure,
    open_row,
    passes_rules,
    reloaded,
    row_of,
)
from .selection import insert_nearest, is_among_nearest, kth_place

MAX_PAIRS_IN_A_ROW = 2**31 - 1
_GROWTH, _GROWTH_IF_ALONE = 1.5, 4.0
# A group's queue has this many places for each lane. An odd number spreads the groups over the
# banks of shared memory.
_QUEUE_DEPTH = 17
_queue = SharedArray("queue", _QUEUE_DEPTH * BLOCK, np.int32)


class Tally(NamedTuple):
    found: int  # while counting: by this lane; else by the group
    queued: int
    sums: Any  # this lane's, for a potential


def no_sums(_job: CudaJob, _row: Row) -> Any:
    return False


def _is_pair(job: CudaJob, row: Row, code: int) -> bool:
    return is_in_reach(job, row, measure(job, row, code))


def filter_site(
    job: CudaJob, row: Row, tally: Tally, sorted_index: int, centre: Site, image: int, present: bool
) -> Tally:
    """Test one candidate in each lane that has one. `image` is the lower part of its code."""
    x, y, z, atom_code = load_quad(job.lookup.sites, sorted_index if present else int32(0))
    x, y, z = single_of(x) - centre[0], single_of(y) - centre[1], single_of(z) - centre[2]
    square, code = fused(z, z, fused(y, y, x * x)), int32(atom_code | image)
    is_hit = present & (square < row.outer) & (code != row.skipped_code)
    if job.out.action != SUM:
        is_hit &= (job.rules.half == 0) | (unsigned(atom_code) >= unsigned(row.own_atom_code))
    if not (job.rules.has_rules or job.out.action == SUM):  # those test all their hits anyway
        if is_hit & ((square >= row.inner) | (atom_code == row.own_atom_code)):
            is_hit = _is_pair(job, reloaded(row), code)
        if job.out.action == COUNT:
            return Tally(int32(tally.found + is_hit), tally.queued, tally.sums)

    group = row.group
    before, hits = group_votes(group, is_hit)
    if is_hit:
        _queue()[int32(_QUEUE_DEPTH * group.first_thread + tally.queued + before)] = code
    tally = Tally(tally.found, int32(tally.queued + hits), tally.sums)
    if any_lane(tally.queued > int32((_QUEUE_DEPTH - 1) * group.size)):
        tally = _empty_queue(job, row, tally)
    return tally


def scan_run(
    job: CudaJob, row: Row, tally: Tally, first: int, end: int, centre: Site, image: int
) -> Tally:
    """Test consecutive sites in one image. `first` is the sorted index of this lane's first."""
    index = int32(first)
    while True:
        tally = filter_site(job, row, tally, index, centre, image, unsigned(index) < unsigned(end))
        index = int32(index + row.group.size)
        if not any_lane(unsigned(index) < unsigned(end)):
            return tally


def _empty_queue(job: CudaJob, row: Row, tally: Tally) -> Tally:
    taken = int32(0)
    sync_warp()
    while any_lane(taken < tally.queued):
        row = reloaded(row)
        place = int32(taken + row.group.member)
        code = _queue()[int32(_QUEUE_DEPTH * row.group.first_thread + place)]
        tally = take_hits(job, row, tally, code, place < tally.queued)
        taken = int32(taken + row.group.size)
    sync_warp()
    return Tally(tally.found, int32(0), tally.sums)


def _is_selected(job: CudaJob, row: Row, found: int, code: int) -> bool:
    candidate = measure(job, row, code)
    if not passes_rules(job, row, candidate):
        return False
    if job.out.action == SELECT:  # here a group is one lane
        insert_nearest(
            job, row.owner.system, row.sorted_index, unsigned(found), candidate.length, code
        )
    elif job.rules.nearest:
        return is_among_nearest(job, row.owner.system, row.sorted_index, candidate.length, code)
    return True


def take_hits(job: CudaJob, row: Row, tally: Tally, code: int, is_hit: bool) -> Tally:
    """Apply the rules to one hit in each lane that has one, and count or write those that pass."""
    out = job.out
    if job.rules.has_rules and is_hit:
        is_hit = _is_selected(job, row, tally.found, code)
    if out.action != WRITE:
        return Tally(int32(tally.found + is_hit), tally.queued, tally.sums)
    before, hits = group_votes(row.group, is_hit)
    slot = 0
    if hits:
        hits = min(hits, int32(out.counts[row_of(job, row.owner)] - tally.found))
        slot = row_start(out, row_of(job, row.owner)) + tally.found
    is_written = is_hit & (before < hits)
    if out.form == AS_RESULT:
        place = before if is_written else int32(-1)
        write_pairs(job, row.group, row.owner, slot, hits, place, code)
    elif is_written and out.form == AS_CODES:
        write_integer(out.pairs.j, slot + before, code)
    elif is_written:
        neighbor, image = decode(job.systems, row.owner.system, code)
        within = neighbor - job.systems.offsets[row.owner.system]
        job.verlet.entries[slot + before] = entry_of(job.systems, row.owner.system, within, image)
    return Tally(int32(tally.found + hits), tally.queued, tally.sums)


def record_count(job: CudaJob, row: Row, count: int) -> None:
    """One lane of the row calls this."""
    out, count = job.out, min(count, MAX_PAIRS_IN_A_ROW)
    atom = grouped_atom(job, row.owner.grouped_index)
    out.atom_counts[atom] = count
    if job.verlet.is_update:
        atomic_add(out.totals, row.sorted_index >> job.lookup.chunk_bits, count)
        atomic_add(job.verlet.new_entries, row.owner.system, count)
    elif out.totals_in_scan:
        atomic_add(out.totals, atom >> job.lookup.chunk_bits, count)


def close_row(job: CudaJob, row: Row, tally: Tally) -> float:
    """Returns the factor by which the radius of the next round grows, or 0 if the row is done."""
    found = unsigned(tally.found)
    if job.out.action == COUNT:
        found = group_sum(row.group, found)
        if row.active and row.group.member == 0:
            record_count(job, row, found)
    elif job.out.action == SELECT and row.active and found < job.rules.nearest:
        job.rules.nearest_lengths[kth_place(job, row.sorted_index)] = math.inf
        if not is_last_round(job, row):
            return _GROWTH if found > 1 else _GROWTH_IF_ALONE
    return 0.0


def search_row(job: CudaJob, group: Group, sorted_index: int, end: int, method: Any) -> None:
    """There is no row from `end` on. With `nearest`, it repeats until each row has k pairs."""
    active, scale = sorted_index < end, 1.0
    while True:
        row = open_row(job, group, min(sorted_index, end - 1), active, scale)
        if not any_lane(row.active):
            return
        tally = method(job, row, Tally(int32(0), int32(0), no_sums(job, row)))
        if job.out.action != COUNT or job.rules.has_rules:
            tally = _empty_queue(job, row, tally)
        growth = close_row(job, reloaded(row), tally)
        if job.out.action != SELECT:
            return
        active, scale = growth > 0.0, scale * growth


def begin_scan(job: CudaJob) -> Group:
    """The slots that no row fills are written in the same launch."""
    group = scanning_group(job)
    if job.out.action == WRITE and not job.verlet.is_update:
        finish_result(job, group)
    return group


def scan_rows(job: CudaJob, method: Any) -> None:
    if is_idle(job):
        return
    group = begin_scan(job)
    first, step, offset = group_items(group)
    sorted_index = int32(first + offset)
    while any_lane(unsigned(sorted_index) < job.batch.atoms):
        search_row(job, group, unsigned(sorted_index), job.batch.atoms, method)
        sorted_index = int32(sorted_index + step)


# No scan writes these.
READ_ONLY = (
    *("status", "batch", "systems", "lookup", "out.cutoff", "out.status", "out.system_status"),
    *("out.starts", "out.counts", "pair_values.params"),
)
# The lean scans serve the jobs that have these values, which no rare option leaves as they are.
PLAIN = dict.fromkeys(
    (
        *("rules.has_rules", "rules.radii.width", "rules.nearest", "batch.targets.width"),
        *("batch.queries", "batch.rebuild.width", "verlet.is_update"),
    ),
    0,
)


class Scans(NamedTuple):
    """The builds of one method's kernel. The lean ones serve only calls with no rare option."""

    general: Kernel
    lean_count: Kernel
    lean_write: Kernel


def scans_of(kernel: Kernel, name: str, has_lean_builds: bool = True) -> Scans:
    general = variant(kernel, name, Promises(read_only=READ_ONLY))
    if not has_lean_builds:
        return Scans(general, general, general)
    counts = PLAIN | {"out.action": COUNT}
    writes = PLAIN | {"out.action": WRITE, "out.form": AS_RESULT}
    return Scans(
        general,
        variant(kernel, f"{name}_count", Promises(counts, READ_ONLY)),
        variant(kernel, f"{name}_write", Promises(writes, READ_ONLY)),
    )
