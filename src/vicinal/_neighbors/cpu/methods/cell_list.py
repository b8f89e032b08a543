"""The cell list. Atoms are sorted into columns, so that any part of a column is one run.

The grid follows the search basis. Columns lie along its third axis, and have fine bins along it.
The table of bins has only O(N) entries. In a vacuum one entry covers many bins, and a binary search
of the sorted keys finds the bin.
"""

import math

from ...._runtime.numba.compiler import helper, kernel
from ...core.bisection import lower_bound
from ...core.geometry import Vector, scaled
from ...core.search_cell import bit_length
from ..access import atom_count
from ..grid import MAX_BINS, bin_of, set_bins, set_key_bits
from ..records import Axis, CpuJob, SystemRecord, Worker
from .candidates import GROUP_ROWS, begin_group, gather_image, volume_near_box

_ATOMS_PER_CUBE = 12.0  # in a cube that is as wide as a column
_BINS_PER_WIDTH = 4  # along a column
_GROUP_BINS = 6  # the most bins of a column that one group spans
_MAX_COLUMNS_PER_RADIUS = 4


@helper
def _column_width(system: SystemRecord) -> float:
    radius = 1.0 + system.error_bound
    side = (_ATOMS_PER_CUBE / system.density) ** (1.0 / 3.0)
    if side >= radius:
        return min(side, 4.0 * radius)
    # Slightly more than `radius / n`. Any less, and one more column would have to be visited.
    return 1.000001 * radius / min(int(radius / side + 0.35), _MAX_COLUMNS_PER_RADIUS)


@helper
def choose_grid(system: SystemRecord) -> None:
    total, width = 2 if system.queries_begin < system.end else 1, _column_width(system)
    for k in range(3):
        set_bins(system.axes[k], width / (_BINS_PER_WIDTH if k == 2 else 1))
        total *= system.axes[k].bins
    set_key_bits(system, bit_length(total - 1))


@helper
def _axis_work(axis: Axis, own_bins: float) -> tuple[float, float, float]:
    """Along one axis: the length of a group, and the number and length of the bins it visits."""
    width = 1.0 / (axis.bin_scale * axis.per_unit)
    visited = own_bins + 2.0 * math.ceil(1.0 / width)
    if not axis.images:
        visited = min(visited, float(axis.bins))
    return min(width * own_bins, axis.extent / axis.per_unit), visited, visited * width


@helper
def estimate_work(system: SystemRecord, rows_per_atom: float) -> tuple[float, float, float]:
    """The runs, sites and candidates that one row is expected to cost."""
    side_a, bins_a, length_a = _axis_work(system.axes[0], 1.0)
    side_b, bins_b, length_b = _axis_work(system.axes[1], 1.0)
    side_c, bins_c, length_c = _axis_work(system.axes[2], float(_GROUP_BINS - 1))
    runs = bins_a * bins_b * (1.0 + bins_c / system.axes[2].bins * (system.axes[2].images > 0))
    sites = length_a * length_b * length_c
    atoms = atom_count(system)
    in_column = side_a * side_b * side_c
    rows = max(1.0, min(min(in_column * system.density, atoms) * rows_per_atom, float(GROUP_ROWS)))
    near_box = volume_near_box(scaled((side_a, side_b, side_c), (rows - 1.0) / (rows + 1.0)))
    all_sites = atoms * system.image_count
    return (
        runs / rows,
        min(sites * system.density, all_sites) / rows,
        min(near_box * system.density, all_sites),
    )


@helper
def key(system: SystemRecord, fractions: Vector, is_query: bool) -> int:
    """The queries have a copy of the grid, behind that of the atoms."""
    a, b, c = system.axes[0], system.axes[1], system.axes[2]
    column = (bin_of(a, fractions[0]) + a.bins * is_query) * b.bins + bin_of(b, fractions[1])
    return column * c.bins + bin_of(c, fractions[2])


@helper
def _bin_range(axis: Axis, first: int, last: int, radius: float) -> tuple[int, int]:
    """The range of bins within the radius of `first` to `last`. It may extend into the images."""
    reach = math.ceil(radius * axis.per_unit * axis.bin_scale)
    if axis.images:
        return max(first - reach, -axis.images * axis.bins), min(
            last + reach + 1, (axis.images + 1) * axis.bins
        )
    if axis.bins == MAX_BINS:  # a folded axis: the range wraps around within the same image
        return first - reach, last + reach + 1
    return max(first - reach, 0), min(last + reach + 1, axis.bins)


@helper
def _image_and_bin(axis: Axis, unwrapped_bin: int) -> tuple[int, int]:
    """Split a bin number from `_bin_range` into an image and a bin of the home cell."""
    if 0 <= unwrapped_bin < axis.bins:
        return 0, unwrapped_bin
    cells = unwrapped_bin // axis.bins
    return cells * (axis.images > 0), unwrapped_bin - cells * axis.bins


@helper
def _first_sorted_index(job: CpuJob, system: SystemRecord, bin_key: int) -> int:
    """The first sorted index whose key is at least `bin_key`."""
    entry = system.table_begin + (bin_key >> system.key_shift)
    sorted_index = system.begin + job.table[entry]
    if system.key_shift:
        return lower_bound(
            job.sorted_keys, sorted_index, system.begin + job.table[entry + 1], bin_key
        )
    return sorted_index


@kernel
def gather(job: CpuJob, system: SystemRecord, worker: Worker, limit: int) -> int:
    """Collect the candidates of the next group of rows. Returns the group's end in the queue."""
    axis_a, axis_b, axis_c = system.axes[0], system.axes[1], system.axes[2]
    first_key = last_key = job.sorted_keys[job.queue[worker.next]]
    column = first_key // axis_c.bins
    bottom = column * axis_c.bins
    end_key = min(first_key + _GROUP_BINS, bottom + axis_c.bins)
    end, limit = worker.next + 1, min(limit, worker.next + GROUP_ROWS)
    while end < limit and job.sorted_keys[job.queue[end]] < end_key:
        last_key = job.sorted_keys[job.queue[end]]
        end += 1
    begin_group(job, system, worker, end)

    own_a = column // axis_b.bins
    own_b = column - own_a * axis_b.bins
    own_a -= axis_a.bins * (own_a >= axis_a.bins)
    begin_a, end_a = _bin_range(axis_a, own_a, own_a, worker.exact_radius)
    begin_b, end_b = _bin_range(axis_b, own_b, own_b, worker.exact_radius)
    begin_c, end_c = _bin_range(axis_c, first_key - bottom, last_key - bottom, worker.exact_radius)
    while begin_c < end_c:
        image_c, bin_c = _image_and_bin(axis_c, begin_c)
        height = min(end_c - begin_c, axis_c.bins - bin_c)
        for unwrapped_a in range(begin_a, end_a):
            image_a, bin_a = _image_and_bin(axis_a, unwrapped_a)
            for unwrapped_b in range(begin_b, end_b):
                image_b, bin_b = _image_and_bin(axis_b, unwrapped_b)
                run_key = (bin_a * axis_b.bins + bin_b) * axis_c.bins + bin_c
                first = _first_sorted_index(job, system, run_key)
                last = _first_sorted_index(job, system, run_key + height)
                if first < last:
                    gather_image(job, system, worker, first, last, (image_a, image_b, image_c))
        begin_c += height
    return end
