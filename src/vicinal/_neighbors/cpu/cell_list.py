"""The cell list: atoms sorted into columns, so that a column's part is one run of slots.

The grid follows the search basis. Columns run along its third axis and are finely binned there.
Only a table of O(N) entries is stored: in a vacuum an entry covers many bins, and the sorted
keys are bisected.
"""

import math

from ..._runtime.compiler import helper, kernel
from ..frame import bit_length
from ..geometry import Vector, scaled
from ..searching import first_at_least
from .candidates import GROUP_ROWS, gather_image, open_group, volume_near_box
from .grid import MOST_BINS, bin_of, set_bins, set_key_bits
from .state import Axis, Job, System, Worker

_ATOMS_PER_CUBE = 12.0  # as wide as a column
_BINS_PER_WIDTH = 4  # along a column
_GROUP_BINS = 6
_MOST_COLUMNS_PER_RADIUS = 4


@helper
def _column_width(system: System) -> float:
    radius = 1.0 + system.slack
    side = (_ATOMS_PER_CUBE / system.density) ** (1.0 / 3.0)
    if side >= radius:
        return min(side, 4.0 * radius)
    # Just over a whole fraction of the radius, or one more column would have to be visited.
    return 1.000001 * radius / min(int(radius / side + 0.35), _MOST_COLUMNS_PER_RADIUS)


@helper
def choose_grid(system: System) -> None:
    total, width = 1, _column_width(system)
    for k in range(3):
        set_bins(system.axes[k], width / (_BINS_PER_WIDTH if k == 2 else 1))
        total *= system.axes[k].bins
    set_key_bits(system, bit_length(total - 1))


@helper
def _axis_effort(axis: Axis, own_bins: float) -> tuple[float, float, float]:
    """Along one axis: a group's length, and the bins and the length that it visits."""
    width = 1.0 / (axis.bin_scale * axis.per_unit)
    visited = own_bins + 2.0 * math.ceil(1.0 / width)
    if not axis.images:
        visited = min(visited, float(axis.bins))
    return min(width * own_bins, axis.extent / axis.per_unit), visited, visited * width


@helper
def effort(system: System, row_share: float) -> tuple[float, float, float]:
    """The runs, sites and candidates that one row is expected to cost."""
    side_a, bins_a, length_a = _axis_effort(system.axes[0], 1.0)
    side_b, bins_b, length_b = _axis_effort(system.axes[1], 1.0)
    side_c, bins_c, length_c = _axis_effort(system.axes[2], float(_GROUP_BINS - 1))
    runs = bins_a * bins_b * (1.0 + bins_c / system.axes[2].bins * (system.axes[2].images > 0))
    sites = length_a * length_b * length_c
    atoms = float(system.end - system.begin)
    in_column = side_a * side_b * side_c
    rows = max(1.0, min(min(in_column * system.density, atoms) * row_share, float(GROUP_ROWS)))
    near_box = volume_near_box(scaled((side_a, side_b, side_c), (rows - 1.0) / (rows + 1.0)))
    everything = atoms * system.image_count
    return (
        runs / rows,
        min(sites * system.density, everything) / rows,
        min(near_box * system.density, everything),
    )


@helper
def key(system: System, fractions: Vector) -> int:
    a, b, c = system.axes[0], system.axes[1], system.axes[2]
    column = bin_of(a, fractions[0]) * b.bins + bin_of(b, fractions[1])
    return column * c.bins + bin_of(c, fractions[2])


@helper
def _window(axis: Axis, first: int, last: int, radius: float) -> tuple[int, int]:
    """The bins within the radius of some bins, counted on through the images."""
    reach = math.ceil(radius * axis.per_unit * axis.bin_scale)
    if axis.images:
        return max(first - reach, -axis.images * axis.bins), min(
            last + reach + 1, (axis.images + 1) * axis.bins
        )
    if axis.bins == MOST_BINS:  # folded: the window wraps around, but to the same image
        return first - reach, last + reach + 1
    return max(first - reach, 0), min(last + reach + 1, axis.bins)


@helper
def _split(axis: Axis, counted: int) -> tuple[int, int]:
    """The image and the bin that a window's bin stands for."""
    if 0 <= counted < axis.bins:
        return 0, counted
    turns = counted // axis.bins
    return turns * (axis.images > 0), counted - turns * axis.bins


@helper
def _first_slot(job: Job, system: System, bin_key: int) -> int:
    entry = system.table_begin + (bin_key >> system.key_shift)
    slot = system.begin + job.table[entry]
    if system.key_shift:
        return first_at_least(job.slot_keys, slot, system.begin + job.table[entry + 1], bin_key)
    return slot


@kernel
def gather(job: Job, system: System, worker: Worker, limit: int) -> int:
    """Collect the candidates of the next group of rows, which ends where this returns."""
    axis_a, axis_b, axis_c = system.axes[0], system.axes[1], system.axes[2]
    first_key = last_key = job.slot_keys[job.queue[worker.next]]
    column = first_key // axis_c.bins
    bottom = column * axis_c.bins
    beyond = min(first_key + _GROUP_BINS, bottom + axis_c.bins)
    end, limit = worker.next + 1, min(limit, worker.next + GROUP_ROWS)
    while end < limit and job.slot_keys[job.queue[end]] < beyond:
        last_key = job.slot_keys[job.queue[end]]
        end += 1
    open_group(job, system, worker, end)

    own_a = column // axis_b.bins
    own_b = column - own_a * axis_b.bins
    begin_a, end_a = _window(axis_a, own_a, own_a, worker.exact_radius)
    begin_b, end_b = _window(axis_b, own_b, own_b, worker.exact_radius)
    begin_c, end_c = _window(axis_c, first_key - bottom, last_key - bottom, worker.exact_radius)
    while begin_c < end_c:
        image_c, bin_c = _split(axis_c, begin_c)
        height = min(end_c - begin_c, axis_c.bins - bin_c)
        for counted_a in range(begin_a, end_a):
            image_a, bin_a = _split(axis_a, counted_a)
            for counted_b in range(begin_b, end_b):
                image_b, bin_b = _split(axis_b, counted_b)
                run_key = (bin_a * axis_b.bins + bin_b) * axis_c.bins + bin_c
                first = _first_slot(job, system, run_key)
                last = _first_slot(job, system, run_key + height)
                if first < last:
                    gather_image(job, system, worker, first, last, (image_a, image_b, image_c))
        begin_c += height
    return end
