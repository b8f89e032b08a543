"""Cell lists: a row tests the atoms of nearby bins. Brute force is the same with one bin.

Consecutive bins along the last axis hold consecutive atoms, so they form one run. The lanes of a
group first look up one run each, and then scan those runs together.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.intrinsics import (
    BLOCK,
    SharedArray,
    any_lane,
    divide,
    int32,
    load_quad,
    single_bits,
    single_of,
    store_quad,
    sync_warp,
    unsigned,
)
from ..access import integer, narrow
from ..codes import image_code
from ..grid import bin_of, folded
from ..lanes import group_votes
from ..phases.rows import Row, centre_in, fraction_of, fraction_reach, image_range, reloaded
from ..phases.scan import Tally, scan_rows, scan_run, scans_of
from ..records import BINS, DIMENSIONS, CudaJob

# By thread: a run's first sorted index, its end and its image; and the centre of the search there.
_run_bounds = SharedArray("run_bounds", 4 * BLOCK, np.int32)
_run_centres = SharedArray("run_centres", 4 * BLOCK, np.int32)


class BinRange(NamedTuple):
    """The entries of the bin table that a row visits along one axis.

    They are consecutive, and begin again at 0 after the last. That is a step to the next image,
    unless there is only one and the table is folded.
    """

    first_entry: int
    entries: int
    first_image: int
    last_image: int


def _bins_along(job: CudaJob, row: Row, axis: int) -> BinRange:
    systems, system = job.systems, row.owner.system
    first_image, last_image = image_range(job, row, axis)
    dimension = narrow(systems, system, DIMENSIONS + axis)
    fraction, reach = fraction_of(job, row.owner, axis), fraction_reach(job, row, axis)
    low = bin_of(systems, system, axis, fraction - first_image - reach)
    high = bin_of(systems, system, axis, fraction - last_image + reach)
    first, entries = int32(folded(low, dimension)), int32(min(high - low + 1, dimension))
    if first_image != last_image:
        first = int32(max(dimension - (integer(systems, system, BINS + axis) - low), 0))
        entries = int32((last_image - first_image) * dimension - first + min(high + 1, dimension))
    return BinRange(first, entries, first_image, last_image)


def _step_along(bins: BinRange, dimension: int, step: int) -> tuple[int, int]:
    """An entry and its image. The dimension is 0 in a system that is not searched."""
    turns, entry = divide(int32(bins.first_entry + step), max(dimension, int32(1)))
    return entry, min(int32(bins.first_image + turns), bins.last_image)


def _pieces_along(job: CudaJob, system: int, bins: BinRange) -> int:
    """The runs in a column: a new one begins wherever the entries begin again."""
    end = unsigned(bins.first_entry + bins.entries)
    is_split = end > narrow(job.systems, system, DIMENSIONS + 2)
    return max(int32(bins.last_image - bins.first_image + 1), int32(1 + is_split))


def _list_runs(job: CudaJob, row: Row, number: int) -> tuple[int, bool]:
    """Each lane looks up the run of this number.

    Returns how many of the group's runs have atoms, and whether any row of the warp has more.
    """
    owner, systems, system = row.owner, job.systems, row.owner.system
    along_a = along_b = along_c = BinRange(int32(0), int32(1), int32(0), int32(0))
    if row.active:
        along_a, along_b = _bins_along(job, row, 0), _bins_along(job, row, 1)
        along_c = _bins_along(job, row, 2)
    pieces = _pieces_along(job, system, along_c)
    # This fits in 32 bits, since each run of the row has its own code.
    runs = unsigned(along_a.entries * along_b.entries * pieces if row.active else 0)
    column, piece = divide(number, pieces)
    step_a, step_b = divide(column, along_b.entries)
    size_b, size_c = (
        narrow(systems, system, DIMENSIONS + 1),
        narrow(systems, system, DIMENSIONS + 2),
    )
    a, image_a = _step_along(along_a, narrow(systems, system, DIMENSIONS), step_a)
    b, image_b = _step_along(along_b, size_b, step_b)
    image = image_a, image_b, min(int32(along_c.first_image + piece), along_c.last_image)
    first_c = along_c.first_entry if piece == 0 else int32(0)
    end_c = min(unsigned(along_c.first_entry + along_c.entries - piece * size_c), unsigned(size_c))
    column = int32(systems.offsets[system] + (a * size_b + b) * size_c)
    begin, end = int32(0), int32(0)
    if unsigned(number) < runs:
        starts = job.lookup.bin_starts
        begin, end = starts[int32(column + first_c)], starts[int32(column + end_c)]

    x, y, z = centre_in(job, owner, image)
    code = image_code(systems, system, image)
    before, listed = group_votes(row.group, begin < end)
    sync_warp()
    if begin < end:
        place, unused = int32(row.group.first_thread + before), int32(0)
        store_quad(_run_bounds(), place, (begin, end, code, unused))
        store_quad(_run_centres(), place, (single_bits(x), single_bits(y), single_bits(z), unused))
    sync_warp()
    return listed, any_lane(unsigned(number) + row.group.size < runs)


def _run_lane_bits(job: CudaJob, row: Row) -> int:
    """A system with far fewer atoms than the group has lanes scans several images at once."""
    atoms = int32(job.systems.offsets[row.owner.system + 1] - job.systems.offsets[row.owner.system])
    bits = row.group.bits
    while bits > 0 and atoms <= int32(1 << (bits - 1 & 7)):
        bits = int32(bits - 1)
    return bits


def _scan_runs(job: CudaJob, row: Row, tally: Tally, listed: int, bits: int) -> Tally:
    group = row.group
    run, offset = int32(group.member >> (bits & 7)), int32(group.member & (1 << (bits & 7)) - 1)
    while any_lane(run < listed):
        place = int32(group.first_thread + (run & group.size - 1))
        begin, end, image, _ = load_quad(_run_bounds(), place)
        x, y, z, _ = load_quad(_run_centres(), place)
        centre, end = (single_of(x), single_of(y), single_of(z)), end if run < listed else int32(0)
        tally = scan_run(job, row, tally, int32(begin + offset), end, centre, image)
        run = int32(run + (group.size >> (bits & 7)))
    return tally


def _nearby_bins(job: CudaJob, row: Row, tally: Tally) -> Tally:
    number = row.group.member
    while True:
        listed, has_more = _list_runs(job, reloaded(row), number)
        tally = _scan_runs(job, row, tally, listed, _run_lane_bits(job, reloaded(row)))
        if not has_more:
            return tally
        number = int32(number + row.group.size)


def _scan_bins(job: CudaJob) -> None:
    scan_rows(job, _nearby_bins)


SCANS = scans_of(_scan_bins, "scan_bins")
