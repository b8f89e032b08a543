"""What the host decides about a search. It knows only shapes, as reading values would wait.

No choice depends on the GPU. None has been fitted on one yet.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._runtime.cuda.intrinsics import WARP
from ..results.plan import Plan
from .grid import MAX_UNBINNED_ATOMS
from .lanes import WARP_BITS
from .records import ALL_ATOMS, BINS_IF_LARGE, NEARBY_BINS, NEARBY_CLUSTERS, VERLET_ENTRIES


class Strategy(NamedTuple):
    """A method, and the bounds within which the device chooses 2**bits lanes for each row."""

    method: int
    least_lane_bits: int = 1
    most_lane_bits: int = WARP_BITS


STRATEGIES = {
    "naive_scalar": Strategy(ALL_ATOMS, 0, 0),
    "naive_tile": Strategy(ALL_ATOMS),
    "cell_list_atom_centric": Strategy(NEARBY_BINS),
    "cell_list_pair_centric": Strategy(NEARBY_BINS, WARP_BITS),
    "cluster_tile": Strategy(NEARBY_CLUSTERS, 2),
}
_FAMILIES = {"naive": "naive_tile", "cell_list": "cell_list_atom_centric"}
AUTO, STORED_CANDIDATES = Strategy(BINS_IF_LARGE), Strategy(VERLET_ENTRIES)
_BUSY_THREAD_BITS = 17  # so many threads keep a large GPU busy
# For `prepare_small_systems`, in which one block takes a whole system. If the sizes are on the
# device, the limits on their mean and their sum make a large system unlikely, and bound its time.
_MOST_BLOCKS, _MOST_SYSTEMS, _LARGEST_SYSTEM = 256, 2**12, 1024
_MEAN_ATOMS, _MOST_ATOMS = 64, 2**14
_SECONDS_PER_LAUNCH, _SECONDS_PER_TEST = 4e-6, 4e-7  # a test is one distance, in one thread
_TESTS_PER_PAIR = 5.0


def name_of(method: Any) -> str:
    """A strategy's name, or "auto", which alone can give each system its own."""
    if isinstance(method, Plan):
        method = "auto" if len({*method.methods} - {None}) > 1 else method.method
    return _FAMILIES.get(method, method)


def least_lane_bits(strategy: Strategy, atoms: int) -> int:
    """Few rows get more lanes each, which would be idle otherwise."""
    wanted = max(_BUSY_THREAD_BITS + 1 - atoms.bit_length(), strategy.least_lane_bits)
    return min(wanted, strategy.most_lane_bits)


def systems_per_block(strategy: Strategy, atoms: int, systems: int, largest: int | None) -> int:
    """For `prepare_small_systems`, or 0 if the separate launches are likely to be faster.

    `largest` is the size of the largest system, if the host knows it.
    """
    if strategy.method not in (ALL_ATOMS, BINS_IF_LARGE) or systems > _MOST_SYSTEMS:
        return 0
    if largest is None:
        largest = atoms if atoms > _MOST_ATOMS else atoms - _MEAN_ATOMS * (systems - 1)
    if largest > _LARGEST_SYSTEM:
        return 0
    return systems // (_MOST_BLOCKS + 1) + 1


def methods_of(name: str, sizes: np.ndarray) -> tuple[str | None, ...]:
    """The strategy that each system runs, in effect, when the call asks for this one."""
    small, large = (name, name) if name in STRATEGIES else _FAMILIES.values()
    return tuple(
        None if size == 0 else small if size <= MAX_UNBINNED_ATOMS else large
        for size in sizes.tolist()
    )


def costs(sizes: np.ndarray, pairs: int) -> dict[str, float]:
    """The estimated seconds of each strategy, cheapest first, for systems of these sizes."""
    atoms = max(int(sizes.sum()), 1)
    nearby = _TESTS_PER_PAIR * pairs / atoms
    all_atoms = np.maximum(sizes, nearby)  # a small cell has many images
    in_bins = np.minimum(all_atoms, nearby + MAX_UNBINNED_ATOMS)
    launches_and_tests = {
        "naive_scalar": (8, all_atoms + 1),
        "naive_tile": (8, all_atoms),
        "cell_list_atom_centric": (8, in_bins + 1),
        "cell_list_pair_centric": (8, in_bins + 9 * WARP),
        "cluster_tile": (12, 3 * in_bins + sizes / WARP),
    }
    seconds = {}
    for name, strategy in STRATEGIES.items():
        launches, tests = launches_and_tests[name]
        threads = min(atoms << strategy.most_lane_bits, 2**_BUSY_THREAD_BITS)
        both_scans = 2.0 * float(sizes @ tests) * _SECONDS_PER_TEST / threads
        seconds[name] = launches * _SECONDS_PER_LAUNCH + both_scans
    return dict(sorted(seconds.items(), key=lambda item: item[1]))
