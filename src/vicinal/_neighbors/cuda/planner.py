"""Choosing a strategy from shapes alone, because reading values would wait for the device.

The weights are rough counts of each kernel's work. They have not been fitted on a GPU.
"""

from typing import Any

from ..results.fields import Extents
from ..results.plan import Plan

STRATEGIES = (
    "naive_scalar",
    "naive_tile",
    "cell_list_atom_centric",
    "cell_list_pair_centric",
    "cluster_tile",
)
_FAMILIES = {"naive": STRATEGIES[:2], "cell_list": STRATEGIES[2:4], "auto": STRATEGIES}
_SECONDS_PER_LAUNCH, _SECONDS_PER_TEST = 4e-6, 4e-9  # a test is one distance, in one thread
_THREADS_AT_ONCE = 2**15


def costs(extents: Extents, periodic: bool) -> dict[str, float]:
    """The estimated seconds of each strategy, cheapest first."""
    size = extents.atoms / max(extents.systems, 1)
    whole = size * (1.0 + periodic * 15.0 / (1.0 + size / 100.0))  # small cells have many images
    launches_and_tests = (
        (10, whole),
        (10, 100.0 + 0.8 * whole),
        (14, 400.0),
        (15, 2000.0),
        (15, 1200.0 + size / 100.0),
    )
    waves = max(extents.atoms / _THREADS_AT_ONCE, 1.0)
    seconds = {
        name: launches * _SECONDS_PER_LAUNCH + 2.0 * waves * tests * _SECONDS_PER_TEST
        for name, (launches, tests) in zip(STRATEGIES, launches_and_tests, strict=True)
    }
    return dict(sorted(seconds.items(), key=lambda item: item[1]))


def choose(method: Any, extents: Extents, periodic: bool) -> str:
    """The choice is the same on every GPU, so the order of the pairs is too."""
    name = method.method if isinstance(method, Plan) else method
    allowed = _FAMILIES.get(name, (name,))
    return next(each for each in costs(extents, periodic) if each in allowed)
