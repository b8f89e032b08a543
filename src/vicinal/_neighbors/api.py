"""The public neighbor-list functions."""

import functools
from types import ModuleType
from typing import Any

from numpy.typing import ArrayLike

from .._arrays.scalars import as_length, as_switch
from .batch import make_batch
from .request import Request, method_number
from .results import NeighborList


def neighbor_list(
    positions: Any,
    cutoff: float,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    batch_ptr: ArrayLike | None = None,
    batch_idx: ArrayLike | None = None,
    num_systems: int | None = None,
    half: bool = False,
    sort: bool = False,
    vectors: bool = False,
    distances: bool = False,
    method: str = "auto",
) -> NeighborList:
    """Find every `(i, j, S)` with `|positions[j] - positions[i] + S @ cell| < cutoff`."""
    request = Request(
        make_batch(positions, cell, pbc, batch_ptr, batch_idx, num_systems),
        as_length("cutoff", cutoff),
        as_switch("half", half),
        as_switch("sort", sort),
        as_switch("vectors", vectors),
        as_switch("distances", distances),
        method_number(method),
    )
    result: NeighborList = _cpu().neighbor_list(request)
    return result


@functools.cache
def _cpu() -> ModuleType:
    from .cpu import search  # importing Numba takes longer than all else

    return search
