"""The package's cell lists: their sizes, and their bins.

vicinal's search bins the atoms itself, so a query reads none of this. The bins are filled all the
same, because callers read them in kernels of their own, and to learn when an atom leaves its bin.
"""

import math
from typing import Any

import vicinal

from ._batches import prepare_batch_idx_ptr
from ._framework import Arrays, Call, FrameworkAdapter

# In the order in which `allocate_cell_list` returns them.
BIN_ARRAYS = (
    *("cells_per_dimension", "neighbor_search_radius", "atom_periodic_shifts"),
    *("atom_to_cell_mapping", "atoms_per_cell_count", "cell_atom_start_indices", "cell_atom_list"),
)
_LEAST_BINS_PER_AXIS, _LEAST_CAPACITY = 4, 8
_MAX_INT32 = 2**31 - 1


class Cells:
    """The cell and the periodicity of each system."""

    def __init__(self, framework: FrameworkAdapter, cell: Any, pbc: Any, systems: int = 1) -> None:
        xp, vectors = framework.xp, framework.constant(cell).reshape(-1, 3, 3)
        self._framework, self.count = framework, systems if len(vectors) == 1 else len(vectors)
        vectors = xp.broadcast_to(vectors, (self.count, 3, 3))
        pbc = framework.full((3,), 1, xp.bool, vectors) if pbc is None else pbc != 0
        self.pbc = xp.broadcast_to(pbc.reshape(-1, 3), (self.count, 3))
        # Unlike `linalg.inv`, this never waits for a device.
        normals = xp.linalg.cross(xp.roll(vectors, -1, 1), xp.roll(vectors, -2, 1))
        signed_volumes = (vectors[:, 0] * normals[:, 0]).sum(-1)
        self.volumes, self.inverse_columns = (
            abs(signed_volumes),
            normals / signed_volumes[:, None, None],
        )
        self.heights = self.volumes[:, None] / xp.sqrt((normals * normals).sum(-1))

    def require_volume(self) -> None:
        if not ((self.volumes > 0) & (self.volumes < math.inf)).all():
            raise vicinal.InputError("a cell list needs cells with a finite, positive volume")

    def grid(self, cutoff: float, most_bins: int, least_per_axis: int) -> Any:
        """`(B, 3)` bins at least a cutoff wide, doubled or halved to meet the two limits."""
        framework, xp = self._framework, self._framework.xp
        most_bins = min(max(most_bins, 1), 2**30)
        bins = framework.int32(xp.clip(xp.nan_to_num(self.heights / cutoff), 1, most_bins))
        is_divided = self.pbc | (bins > 1)
        for _ in range(max(least_per_axis - 1, 0).bit_length()):
            bins = xp.where(is_divided & (bins < least_per_axis), 2 * bins, bins)
        halved = xp.clip(bins >> framework.arange(31, bins)[:, None, None], 1, None)
        halvings = (framework.cast(halved, xp.float32).prod(-1) > most_bins).sum(0)
        return xp.clip(bins >> framework.int32(halvings)[:, None], 1, None)

    def reach(self, cutoff: float, grid: Any) -> Any:
        """`(B, 3)` bins to search in each direction."""
        xp = self._framework.xp
        bins = xp.where(self.pbc | (grid > 1), xp.ceil(cutoff * grid / self.heights), 0)
        return self._framework.int32(bins)

    def locate(self, positions: Any, labels: Any, grid: Any) -> tuple[Any, Any]:
        """Each atom's bin along the three axes, and the periodic image that it lies in."""
        framework, xp = self._framework, self._framework.xp
        fractions = (framework.constant(positions)[:, None] * self.inverse_columns[labels]).sum(-1)
        bins, periodic = grid[labels], self.pbc[labels]
        unwrapped = framework.int32(xp.floor(fractions * bins))
        inside = xp.minimum(xp.clip(unwrapped, 0, None), bins - 1)
        return xp.where(periodic, unwrapped % bins, inside), xp.where(
            periodic, unwrapped // bins, 0
        )


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise vicinal.InputError(f"{name} must be positive, got {value}")


def compute_naive_num_shifts(
    framework: FrameworkAdapter, cell: Any, cutoff: float, pbc: Any
) -> tuple[Any, Any, int]:
    xp, cells = framework.xp, Cells(framework, cell, pbc)
    images = xp.where(cells.pbc, xp.ceil(cutoff / cells.heights), 0).tolist()
    # The package counts the cell itself, and one image of each opposite pair.
    counts = [(math.prod([2 * each + 1 for each in reach]) + 1) / 2 for reach in images]
    if not all(count <= _MAX_INT32 for count in counts):
        raise vicinal.InputError(
            "a cell has no volume, or more periodic images within the cutoff than int32 can count"
        )
    ranges = framework.from_host([[int(n) for n in reach] for reach in images], xp.int32, cell)
    whole = [int(count) for count in counts]
    return ranges.reshape(-1, 3), framework.from_host(whole, xp.int32, cell), max(whole, default=0)


def estimate_from_limit(
    framework: FrameworkAdapter,
    batched: bool,
    cell: Any,
    pbc: Any,
    cutoff: float,
    max_nbins: int,
    min_cells_per_dimension: int,
) -> tuple[int, Any]:
    """PyTorch's estimates: the bins of all systems, and the reach."""
    _require_positive(max_nbins=max_nbins)
    cells = Cells(framework, cell, pbc)
    cells.require_volume()
    if cutoff <= 0 or not cells.count:
        return 1, framework.full((cells.count, 3) if batched else (3,), 0, framework.xp.int32, cell)
    grid = cells.grid(cutoff, max_nbins, min_cells_per_dimension)
    reach = cells.reach(cutoff, grid)
    return int(grid.prod(-1).sum()), reach if batched else reach[0]


def _batch_of(framework: FrameworkAdapter, call: Call, batched: bool) -> tuple[Cells, Any, Any]:
    """The cells, the atoms' labels, and the sizes of the systems."""
    xp, positions = framework.xp, call["positions"]
    if batched:
        batch = call.get("batch_idx"), call.get("batch_ptr")
        labels, offsets = prepare_batch_idx_ptr(framework, len(positions), *batch)
    else:
        labels = framework.full((len(positions),), 0, xp.int32, positions)
        offsets = framework.arange(2, positions)
    cell = call["cell"] if "cell" in call else xp.eye(3, dtype=positions.dtype)
    return Cells(framework, cell, call.get("pbc"), len(offsets) - 1), labels, xp.diff(offsets)


def _capacity(cells: Cells, sizes: Any, call: Call) -> int:
    cutoff, spare = call["cutoff"], call.get("buffer_factor", 1.5)
    strategy = call.get("capacity_strategy", "volume")
    if strategy not in ("volume", "geometry"):
        raise vicinal.InputError(f"capacity_strategy is {strategy!r}; use 'volume' or 'geometry'")
    _require_positive(cutoff=cutoff)
    cells.require_volume()
    if strategy == "volume":
        bins = (cells.volumes / cutoff**3).tolist()
    else:
        bins = map(math.prod, cells.grid(cutoff, _MAX_INT32, _LEAST_BINS_PER_AXIS).tolist())
    each = [
        max(int(count * spare), _LEAST_CAPACITY)
        for count, size in zip(bins, sizes.tolist(), strict=True)
        if size
    ]
    total = sum(each) if strategy == "volume" else max(each, default=0) * cells.count
    return max(total, cells.count)


def estimate_from_volume(
    framework: FrameworkAdapter, batched: bool, **call: Any
) -> tuple[Any, ...]:
    """JAX's estimates: the bins to allocate, the grid, and the reach."""
    cells, _, sizes = _batch_of(framework, call, batched)
    capacity = _capacity(cells, sizes, call)
    grid = cells.grid(call["cutoff"], capacity // cells.count, _LEAST_BINS_PER_AXIS)
    reach = cells.reach(call["cutoff"], grid)
    if batched:
        return capacity, grid, reach
    return framework.full((), capacity, framework.xp.int32, grid), grid[0], reach[0]


def allocate_cell_list(
    framework: FrameworkAdapter,
    total_atoms: int,
    max_total_cells: int,
    neighbor_search_radius: Any,
    device: Any = None,
) -> tuple[Any, ...]:
    if max_total_cells < 0:
        raise vicinal.InputError(f"max_total_cells must not be negative, got {max_total_cells}")
    xp, atoms, bins = framework.xp, (total_atoms,), (int(max_total_cells),)
    shapes = tuple(neighbor_search_radius.shape), (*atoms, 3), (*atoms, 3), bins, bins, atoms
    grid, *rest = [xp.zeros(shape, dtype=xp.int32, device=device) for shape in shapes]
    return grid, neighbor_search_radius, *rest


def allocate_query_sort_scratch(
    framework: FrameworkAdapter, total_atoms: int, dtype: Any, device: Any
) -> tuple[Any, ...]:
    xp = framework.xp
    return tuple(
        xp.zeros((total_atoms, 3), dtype=each, device=device) for each in (dtype, xp.int32)
    )


def _binned(
    framework: FrameworkAdapter, call: Call, cells: Cells, labels: Any, capacity: int
) -> Arrays:
    _require_positive(cutoff=call["cutoff"])
    if capacity < cells.count:
        raise vicinal.InputError(f"there is room for {capacity} bins, but {cells.count} systems")
    least = call.get("min_cells_per_dimension", _LEAST_BINS_PER_AXIS)
    grid = cells.grid(call["cutoff"], capacity // cells.count, least)
    bins, images = cells.locate(call["positions"], labels, grid)
    firsts, own_grid = framework.offsets(grid.prod(-1))[:-1], grid[labels]
    keys = firsts[labels] + bins[:, 0] + own_grid[:, 0] * (bins[:, 1] + own_grid[:, 1] * bins[:, 2])
    counts = framework.by_label("sum", framework.xp.ones_like(keys), keys, capacity, 0)
    order = framework.int32(framework.xp.argsort(keys, stable=True))
    reach, starts = cells.reach(call["cutoff"], grid), framework.offsets(counts)[:-1]
    arrays = dict(zip(BIN_ARRAYS, (grid, reach, images, bins, counts, starts, order), strict=True))
    return {**arrays, "cell_offsets": firsts}


def build_in_place(framework: FrameworkAdapter, **call: Any) -> None:
    """PyTorch's builds. Like the package's, they leave the reach as it was estimated."""
    positions, xp = call["positions"], framework.xp
    cells = Cells(
        framework, call["cell"], call["pbc"], len(call["cells_per_dimension"].reshape(-1, 3))
    )
    lone = framework.full((len(positions),), 0, xp.int32, positions)
    capacity = len(call["atoms_per_cell_count"])
    for name, values in _binned(
        framework, call, cells, call.get("batch_idx", lone), capacity
    ).items():
        if name == "cells_per_dimension":
            framework.store(call[name], values.reshape(call[name].shape))
        elif name in call and name != "neighbor_search_radius":
            if len(call[name]) < len(values):
                raise vicinal.InputError(f"{name} has {len(call[name])} rows, not {len(values)}")
            framework.store(call[name][: len(values)], values)


def build_anew(framework: FrameworkAdapter, batched: bool, **call: Any) -> tuple[Any, ...]:
    """JAX's builds, which return the reach last, and for a batch also an origin."""
    cells, labels, sizes = _batch_of(framework, call, batched)
    if "atoms_per_cell_count" in call or "max_total_cells" in call:
        given = call.get("atoms_per_cell_count")
        capacity = int(call["max_total_cells"]) if given is None else len(given)
    elif framework.place(call["positions"]) == "recorded":
        raise vicinal.InputError("under jit, the bins need a fixed size", "pass max_total_cells")
    else:
        capacity = _capacity(cells, sizes, call)
    arrays = _binned(framework, call, cells, labels, capacity)
    grid, reach, *rest = [arrays[name] for name in BIN_ARRAYS]
    if not batched:
        return grid[0], *rest, reach[0]
    return grid, *rest, reach, framework.full((3,), 0, call["positions"].dtype, grid)


def synthesize_cells(
    framework: FrameworkAdapter,
    positions: Any,
    cutoff: float,
    padding_fraction: float,
    batch_idx: Any = None,
    batch_ptr: Any = None,
) -> tuple[Any, Any, Any]:
    """Each system moved to the origin, a box around it, and a `pbc` that is all false."""
    xp, systems = framework.xp, 1 if batch_ptr is None else len(batch_ptr) - 1
    lone = framework.full((len(positions),), 0, xp.int32, positions)
    labels = lone if batch_idx is None else batch_idx
    moved = positions - framework.by_label("min", positions, labels, systems, math.inf)[labels]
    extents = framework.by_label("max", moved, labels, systems, -math.inf)
    sides = xp.where(extents >= 0, extents + padding_fraction * cutoff, 1.0)
    axes = xp.eye(3, dtype=positions.dtype, device=framework.device(positions))
    pbc = framework.full((3,) if batch_ptr is None else (systems, 3), 0, xp.bool, positions)
    return moved, sides[:, None] * axes, pbc
