"""The package's guesses of sizes that need no array library."""

import math
import warnings
from typing import Any

import numpy as np

import vicinal

TILE_GROUP_SIZE = 32
DEFAULT_SINGLE_MAX_NBINS = 2**19
DEFAULT_BATCH_MAX_NBINS = 2**13
_WIDTH_STEP = 16


def estimate_max_neighbors(
    cutoff: float,
    atomic_density: float = 0.2,
    safety_factor: float | None = None,
    max_neighbors_lower_bound: int = 16,
) -> int:
    """The atoms within `cutoff` at this density, rounded up to a multiple of 16.

    It is only a guess: a dense solid such as LaH10 has more. `safety_factor` is deprecated, and
    multiplies the density.

    Examples:
        >>> from vicinal.integrations.alchemi import estimate_max_neighbors
        >>> estimate_max_neighbors(5.0), estimate_max_neighbors(5.0, atomic_density=0.35)
        (112, 192)
    """
    if safety_factor is not None:
        message = "safety_factor is deprecated; scale atomic_density instead"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        atomic_density *= safety_factor
    if cutoff <= 0:
        return 0
    if not cutoff < math.inf:
        raise vicinal.InputError(f"cutoff must be finite, got {cutoff}")
    atoms = max(max_neighbors_lower_bound, atomic_density * (4 / 3) * math.pi * cutoff**3)
    return _WIDTH_STEP * math.ceil(atoms / _WIDTH_STEP)


def compute_batch_pair_centric_n_outer(R_max: Any, half_fill: bool) -> int:
    """How many other bins lie within `R_max` bins along each axis, or half of them.

    It sizes a launch of the package. vicinal accepts the number, and does not need it.

    Examples:
        >>> from vicinal.integrations.alchemi import compute_batch_pair_centric_n_outer
        >>> compute_batch_pair_centric_n_outer((1, 1, 1), half_fill=False)
        26
    """
    others = math.prod(2 * int(radius) + 1 for radius in R_max) - 1
    return others // 2 if half_fill else others


def on_host(values: Any) -> np.ndarray:
    return np.array(values.tolist() if hasattr(values, "tolist") else values)


def system_sizes(batch_ptr: Any) -> np.ndarray:
    offsets = on_host(batch_ptr)
    if offsets.ndim != 1 or len(offsets) < 2:
        raise vicinal.InputError("batch_ptr must be 1-D, and have length at least 2")
    sizes = np.diff(offsets)
    if (sizes < 0).any():
        system = int((sizes < 0).argmax())
        raise vicinal.InputError(f"batch_ptr must be non-decreasing, but falls at system {system}")
    return sizes


def group_counts(atoms: Any) -> Any:
    return -(-atoms // TILE_GROUP_SIZE)


def tile_capacities(groups: Any, max_tiles_per_group: int) -> Any:
    if max_tiles_per_group < 0:
        raise vicinal.InputError(f"max_tiles_per_group must be >= 0, got {max_tiles_per_group}")
    return groups * np.minimum(groups, max_tiles_per_group)


def estimate_max_tiles_per_group(
    total_atoms: int,
    cutoff: float,
    cell_volume: float | None,
    *,
    safety: float = 2.0,
    floor: int = 256,
) -> int:
    """How many groups of 32 atoms may be within reach of one group."""
    groups = group_counts(int(total_atoms))
    if groups <= 1:
        return 1
    if cell_volume is None or min(cell_volume, cutoff) <= 0:
        return int(min(groups, floor))
    reach_in_sides = cutoff / (cell_volume / groups) ** (1 / 3) + 2
    return int(max(floor, math.ceil(safety * (4 / 3) * math.pi * reach_in_sides**3)))


def estimate_batch_max_tiles_per_group(
    batch_ptr: Any, cutoff: float, cell_volumes: Any, *, safety: float = 2.0, floor: int = 256
) -> int:
    """The largest `estimate_max_tiles_per_group` of the systems, and at least `floor`."""
    sizes, volumes = system_sizes(batch_ptr), on_host(cell_volumes)
    if volumes.shape != sizes.shape:
        raise vicinal.InputError(f"there are {volumes.size} cells for {len(sizes)} systems")
    each = [
        estimate_max_tiles_per_group(size, cutoff, volume, safety=safety, floor=floor)
        for size, volume in zip(sizes.tolist(), volumes.tolist(), strict=True)
    ]
    return max(floor, *each)


def estimate_batch_cluster_tile_segments(
    batch_ptr: Any, max_neighbors: int, max_tiles_per_group: int = 256
) -> tuple[list[int], ...]:
    """The sizes and the offsets of each system's tiles, and then those of its pairs."""
    sizes = system_sizes(batch_ptr)
    if max_neighbors < 0:
        raise vicinal.InputError(f"max_neighbors must be >= 0, got {max_neighbors}")
    tiles, pairs = tile_capacities(group_counts(sizes), max_tiles_per_group), sizes * max_neighbors
    parts = tiles, np.r_[0, tiles.cumsum()], pairs, np.r_[0, pairs.cumsum()]
    return tuple(part.tolist() for part in parts)
