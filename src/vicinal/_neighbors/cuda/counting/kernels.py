"""The kernels that write each row's count, and those of a histogram.

A histogram's scan is a copy of the counting scan that adds each pair to its bin.
"""

import math

from ...._runtime.cuda.intrinsics import (
    WARP,
    atomic_add,
    int64,
    lane,
    strided,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
    warp_sum,
)
from ...._runtime.cuda.variants import Kernel, Promises, variant
from ...._runtime.functions import substituted
from ...core.bins import bin_of, bins_up_to
from ...core.lattice import volume
from ..access import (
    flag_bad_input,
    has_fault,
    is_query,
    longest_cutoff,
    matrix,
    read_integer,
    row_atom,
    row_system,
    write_integer,
    write_real,
)
from ..lanes import WARP_BITS, group_of_size, group_sum
from ..methods import cell_list, cluster_tile
from ..phases import scan
from ..phases.placement import pairs_of
from ..phases.rows import Row, measure, passes_rules
from ..phases.scan import READ_ONLY, Tally
from ..phases.selection import is_among_nearest
from ..records import BAD_TYPE, BIN_OVERFLOW, CELL, COUNT, FIRST_BAD_INPUT, FIRST_FAULTY, CudaJob


def write_counts(job: CudaJob) -> None:
    for row in strided(thread_index(), job.batch.rows, thread_count()):
        count = -1 if has_fault(job, row_system(job.batch, row)) else pairs_of(job, row)[0]
        write_integer(job.out.row_metadata.counts, row, count)


def _type_of(job: CudaJob, atom: int) -> int:
    batch, histogram = job.batch, job.histogram
    if not histogram.types.width:
        return 0
    if not is_query(batch, atom):
        return read_integer(histogram.types, atom)
    query = atom - (batch.atoms - batch.queries)
    return read_integer(histogram.query_types, query * histogram.query_types_stride)


def count_types(job: CudaJob) -> None:
    """Check the types, and count the atoms and the rows that each system has of each."""
    batch, histogram, types = job.batch, job.histogram, job.histogram.type_count
    for atom in strided(thread_index(), batch.atoms, thread_count()):
        kind = _type_of(job, atom)
        if not 0 <= kind < types:
            flag_bad_input(job.status, BAD_TYPE, atom)
        elif not is_query(batch, atom):
            atomic_add(histogram.atoms_by_type, batch.atom_systems[atom] * types + kind, 1)
    for row in strided(thread_index(), batch.rows, thread_count()):
        atom = row_atom(batch, row)
        kind = _type_of(job, atom)
        atomic_add(histogram.repeats, atom, 1)
        if 0 <= kind < types:
            atomic_add(histogram.rows_by_type, batch.atom_systems[atom] * types + kind, 1)


def _add_hits(job: CudaJob, row: Row, tally: Tally, code: int, is_hit: bool) -> Tally:
    if is_hit:
        pair, histogram = measure(job, row, code), job.histogram
        is_pair = passes_rules(job, row, pair)
        if is_pair and job.rules.nearest:
            is_pair = is_among_nearest(job, row.owner.system, row.sorted_index, pair.length, code)
        if is_pair:
            types, copy = histogram.type_count, warp_index() & histogram.copies - 1
            curve = (copy * types + _type_of(job, pair.atom)) * types + _type_of(job, pair.neighbor)
            place = bin_of(bins_up_to(longest_cutoff(job), histogram.bins), pair.length)
            repeats = int64(histogram.repeats[pair.atom])
            atomic_add(histogram.partial_counts, curve * histogram.bins + place, repeats)
    return tally


def _close_row(_job: CudaJob, _row: Row, _tally: Tally) -> float:
    return 0.0


def _binning(general: Kernel) -> Kernel:
    # With `has_rules`, every hit is queued and then measured.
    constants = {"out.action": COUNT, "rules.has_rules": 1, "verlet.is_update": 0}
    steps = {scan.take_hits: _add_hits, scan.close_row: _close_row}
    name = f"{general.__name__}_histogram"
    return variant(substituted(general, steps), name, Promises(constants, READ_ONLY))


HISTOGRAM_SCANS = {
    method.SCANS.general: _binning(method.SCANS.general) for method in (cell_list, cluster_tile)
}


def sum_copies(job: CudaJob) -> None:
    histogram = job.histogram
    size = histogram.type_count * histogram.type_count * histogram.bins
    for place in strided(warp_index(), size, warp_count()):
        total = 0
        for copy in strided(lane(), histogram.copies, WARP):
            total += histogram.partial_counts[copy * size + place]
        total = warp_sum(total)
        if lane() == 0:
            write_integer(histogram.counts, place, total)
            if total > histogram.max_count:
                flag_bad_input(job.status, BIN_OVERFLOW, 0)


def finish_histogram(job: CudaJob) -> None:
    """Write the edges, and add up the ideal gas of each pair of types in a fixed order."""
    histogram, types, bins = job.histogram, job.histogram.type_count, job.histogram.bins
    is_intact = not (job.status[FIRST_BAD_INPUT] or job.status[FIRST_FAULTY])
    longest = math.nan if job.status[FIRST_BAD_INPUT] else longest_cutoff(job)
    if thread_index() == 0:
        histogram.intact.bytes[0] = is_intact
    for k in strided(thread_index(), bins + 1, thread_count()):
        write_real(histogram.edges, k, longest if k == bins else k * (longest / bins))
    for curve in strided(warp_index(), types * types, warp_count()):
        ideal = 0.0 if is_intact else math.nan
        for system in strided(lane(), job.batch.systems, WARP):
            rows = int64(histogram.rows_by_type[system * types + curve // types])
            pairs = rows * histogram.atoms_by_type[system * types + curve % types]
            if pairs:
                size = abs(volume(matrix(job.systems, system, CELL)))
                ideal += pairs / size if size > 0.0 else math.nan
        ideal = group_sum(group_of_size(WARP_BITS), ideal)
        if lane() == 0:
            write_real(histogram.ideal, curve, ideal)
