"""The two calls beside the search, on host arrays. Their results have shapes known beforehand.

They take the arguments of a search, and some of their own:

- REFRESH renews a Verlet list's `candidates`; it takes `skin`, `clustered`, `grows` and `force`.
- SUMS adds up `pair_fn` as a potential; `differentiated` says which slopes it also returns.
"""

import collections
from typing import Any

import numpy as np

from .calls import Arguments, host_backend, read_call
from .kept import Shapes, kept_shapes
from .sums import sum_shapes

REFRESH, SUMS = "refresh", "sums"


def output_shapes(procedure: str, arguments: Arguments, atoms: Any, systems: Any) -> Shapes:
    if procedure == SUMS:
        return sum_shapes(atoms, systems, arguments.get("differentiated", 0))
    kept = arguments["candidates"]
    return kept_shapes(atoms, kept["valid"].shape[0], kept["entries"].shape[0])


def run_on_host(procedure: str, arguments: Arguments) -> dict[str, np.ndarray]:
    request, _ = read_call(False, arguments)
    backend = host_backend()
    run = backend.sums if procedure == SUMS else backend.refresh
    arrays: dict[str, np.ndarray] = run(request, arguments)
    return arrays


class Handover(collections.deque[Any]):
    """Where a refresh on the host may leave its work for the search that follows it at once."""
