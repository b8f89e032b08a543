"""The cell list: atoms sorted into columns, so that a column's part is one run of slots.

The grid follows the search basis. Columns run along its third axis and are finely binned there.
Only a table of O(N) entries is stored: in a vacuum an entry covers many bins, and the sorted
keys are bisected.
"""

import math

from ..._runtime.compiler import helper, kernel
from ..geometry import Vector
from .access import bit_length, first_at_least
from .candidates import gather_image, open_group
from .density import BALL_VOLUME
from .state import Axis, Job, System, Worker

_ATOMS_PER_CUBE = 12.0  # as wide as a column
_GROUP_ROWS = 16
_BINS_PER_WIDTH = 4  # along a column
_GROUP_BINS = 6
_MOST_COLUMNS_PER_RADIUS = 4
# Three axes must fit one key. A longer periodic axis gets wider bins; an open one is folded.
_MOST_BINS = 2**20
_TABLE_PER_ATOM = 2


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
        axis = system.axes[k]
        axis.bin_scale = (_BINS_PER_WIDTH if k == 2 else 1) / (width * axis.per_unit)
        if k < system.periodic:
            axis.bins = max(1, int(min(axis.bin_scale, float(_MOST_BINS))))
            axis.bin_scale = axis.bins
        else:
            axis.bins = min(int(axis.extent * axis.bin_scale) + 1, _MOST_BINS)
        total *= axis.bins
    system.key_bits = bit_length(total - 1)
    table_bits = bit_length(_TABLE_PER_ATOM * (system.end - system.begin) + 64)
    system.key_shift = max(0, system.key_bits - table_bits)
    system.table_size = (1 << (system.key_bits - system.key_shift)) + 2


@helper
def effort(system: System) -> tuple[float, float, float]:
    """The runs, sites and candidates that one row is expected to cost."""
    runs = sites = 1.0
    sides = faces = 0.0
    box = 1.0
    for k in range(3):
        axis = system.axes[k]
        width = 1.0 / (axis.bin_scale * axis.per_unit)
        own = _BINS_PER_WIDTH if k == 2 else 1
        visited = own + 2.0 * math.ceil(1.0 / width)
        side = width * min(own, axis.bins)
        if k >= system.periodic:
            visited = min(visited, float(axis.bins))
            side = min(side, axis.extent)
        runs *= visited if k < 2 else 1.0 + visited / axis.bins * (k < system.periodic)
        sites *= visited * width
        faces += sides * side
        sides += side
        box *= side
    atoms = float(system.end - system.begin)
    rows = max(1.0, min(min(box * system.density, float(_GROUP_ROWS)), atoms))
    near_box = box + 2.0 * faces + math.pi * sides + BALL_VOLUME
    everything = atoms * system.image_count
    return (
        runs / rows,
        min(sites * system.density, everything) / rows,
        min(near_box * system.density, everything),
    )


@helper
def _bin(axis: Axis, fraction: float) -> int:
    # Rounding can wrap a coordinate to exactly 1, which belongs to the last bin.
    index = int(fraction * axis.bin_scale)
    return min(index, axis.bins - 1) if axis.images else index & (_MOST_BINS - 1)


@helper
def key(system: System, fractions: Vector) -> int:
    a, b, c = system.axes[0], system.axes[1], system.axes[2]
    column = _bin(a, fractions[0]) * b.bins + _bin(b, fractions[1])
    return column * c.bins + _bin(c, fractions[2])


@helper
def _window(axis: Axis, first: int, last: int, radius: float) -> tuple[int, int]:
    """The bins within the radius of some bins, counted on through the images."""
    reach = math.ceil(radius * axis.per_unit * axis.bin_scale)
    if axis.images:
        return max(first - reach, -axis.images * axis.bins), min(
            last + reach + 1, (axis.images + 1) * axis.bins
        )
    if axis.bins == _MOST_BINS:  # folded: the window wraps around, but to the same image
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
    end, limit = worker.next + 1, min(limit, worker.next + _GROUP_ROWS)
    while end < limit and job.slot_keys[job.queue[end]] < beyond:
        last_key = job.slot_keys[job.queue[end]]
        end += 1
    open_group(job, worker, end)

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
