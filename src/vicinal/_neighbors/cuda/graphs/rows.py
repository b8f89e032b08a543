"""A result's rows, as the kernels of reverse pairs and of triplets read them."""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.intrinsics import Pointer
from ...core.graphs import is_valid_row
from ..access import read_integer
from ..records import Integers

# Scratch memory begins with these words, which start as zeros, and which the host may read.
BAD_INDEX, OUTCOME, STATUS_SIZE = range(3)


class Rows(NamedTuple):
    counts: Integers
    ptr: Integers
    size: int
    slots: int
    width: int
    status: Pointer[np.int64]


def row_slots(rows: Rows, row: int) -> tuple[int, int]:
    """Its first slot and its number of pairs. A bad row has none."""
    count = read_integer(rows.counts, row)
    begin = read_integer(rows.ptr, row) if rows.ptr.width else row * rows.width
    if is_valid_row(begin, count, rows.slots):
        return begin, count
    rows.status[BAD_INDEX] = 1
    return 0, 0
