"""What the kernels of reverse pairs and of triplets share: a result's rows, and their tasks."""

from typing import Annotated

import numpy as np

from ...._runtime.numba.compiler import fetch_add, helper, kernel
from ...._runtime.numba.native import Span, struct
from ...._runtime.numba.ranges import ranges
from ...core.graphs import is_valid_row

_PAIRS_PER_TASK = 8192


@struct
class Rows:
    counts: Span[np.int32]
    ptr: Span[np.int64]
    slots: int
    width: int
    pairs: int
    longest: int
    task_rows: int  # how many rows make a task
    claimed: Annotated[Span[np.int64], 1]  # the items of this phase that threads have taken


@helper
def slots_of(rows: Rows, row: int) -> tuple[int, int]:
    begin = rows.ptr[row] if rows.ptr.size else row * rows.width
    return begin, begin + rows.counts[row]


@kernel
def read_rows(
    rows: Rows, counts: Span[np.int32], ptr: Span[np.int64], slots: int, width: int
) -> bool:
    """Returns whether the rows lie within the slots."""
    rows.counts, rows.ptr, rows.slots, rows.width = counts, ptr, slots, width
    pairs, longest = 0, 0
    for row in range(counts.size):
        if not is_valid_row(slots_of(rows, row)[0], counts[row], slots):
            return False
        pairs, longest = pairs + counts[row], max(longest, counts[row])
    rows.pairs, rows.longest = pairs, longest
    rows.task_rows = counts.size // (pairs // _PAIRS_PER_TASK + 1) + 1
    return pairs <= slots


@ranges
def tasks(rows: Rows, sizes: tuple[int, int], _last: tuple[int, int]) -> tuple[int, int]:
    """Iterate over the ranges that this thread claims. `sizes` are all items, and a task's."""
    items, step = sizes
    begin = fetch_add(rows.claimed, 0, step)
    return begin, min(begin + step, items)
