"""The arrays of a result from which its reverse pairs and its triplets are found."""

import math
from typing import NamedTuple

from ..._arrays.framework import Array
from ..._arrays.host import BOOL, FLOAT32, FLOAT64, INT32, INT64
from ...errors import CapacityError, InputError

MAX_SLOTS = 2**31 - 1


class GraphRows(NamedTuple):
    """NumPy's arrays or `DeviceArray`s, as `results/fields.py` describes them."""

    counts: Array
    ptr: Array  # `None` for a matrix
    neighbors: Array  # a list's `j`, or a matrix's `indices`

    @property
    def slots(self) -> int:
        return int(math.prod(self.neighbors.shape))

    @property
    def width(self) -> int:
        return int(self.neighbors.shape[-1])


class ReverseRequest(NamedTuple):
    rows: GraphRows
    shifts: Array
    targets: Array
    atoms: int
    complete: Array  # whether the result is `ok`: one flag, or one for each row


class TripletRequest(NamedTuple):
    rows: GraphRows
    cutoff: float | None
    measures: Array  # the distances or the vectors, if there is a cutoff
    search_cutoff: Array  # `(1,)`, in their dtype
    ordered: bool
    capacity: int | None
    check: bool
    max_count: int  # the largest `required` that the framework can hold

    @property
    def has_vectors(self) -> bool:
        return bool(self.measures.ndim > self.rows.neighbors.ndim)

    def size_for(self, required: int) -> int:
        """The slots of the result. Raises if they are too few, and that is to be checked."""
        if self.capacity is None:
            return required
        if self.check and required > self.capacity:
            message = f"capacity is {self.capacity}, but {required} triplets are required"
            raise CapacityError(message, required)
        return self.capacity


def check_reverse(request: ReverseRequest) -> None:
    """The kernels check the values of the indices, but rely on the shapes and the dtypes."""
    rows = request.rows
    check_rows(rows)
    if request.shifts is None:
        raise changed_result()
    check_array(request.shifts, [(*rows.neighbors.shape, 3)], INT32)
    check_array(request.targets, [rows.counts.shape], INT32, INT64)
    check_array(request.complete, [rows.counts.shape, (1,)], BOOL)


def check_triplets(request: TripletRequest) -> None:
    slots = request.rows.neighbors.shape
    check_rows(request.rows)
    check_array(request.measures, [slots, (*slots, 3)], FLOAT32, FLOAT64)
    check_array(request.search_cutoff, [(1,)], FLOAT32, FLOAT64)


def check_rows(rows: GraphRows) -> None:
    count = len(rows.counts)
    slots = (count, rows.width) if rows.ptr is None else (rows.width,)
    check_array(rows.counts, [(count,)], INT32)
    check_array(rows.ptr, [(count + 1,)], INT32, INT64)
    check_array(rows.neighbors, [slots], INT32, INT64)
    if rows.slots > MAX_SLOTS:
        raise InputError(
            f"reverse pairs and triplets need a result of at most {MAX_SLOTS} slots",
            "split the batch",
        )


def check_array(array: Array, shapes: list[tuple[int, ...]], *dtypes: object) -> None:
    if array is not None and (array.shape not in shapes or array.dtype not in dtypes):
        raise changed_result()


def changed_result() -> InputError:
    return InputError(
        "an array of this result has a shape, a dtype or an index that no search returns",
        "do not change or replace its arrays; search again",
    )


def no_reverse(slot: int) -> InputError:
    return InputError(
        f"the pair (i, j, S) in slot {slot} has no reverse (j, i, -S) in this result",
        "search without half, nearest, targets and queries",
    )
