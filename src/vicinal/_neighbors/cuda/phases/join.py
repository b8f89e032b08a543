"""With queries, the phase before the first: append their arrays to those of the atoms.

Query `q` becomes atom `N + q`, as `inputs/queries.py` describes. The later phases see a batch with
`batch_idx` and `targets`, and `index.py` keeps the queries out of the bins.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.cuda.intrinsics import Pointer, strided, thread_count, thread_index
from ..access import (
    exceeds_maximum,
    flag_bad_input,
    raise_maximum,
    read_integer,
    read_real,
    read_vector,
    write_integer,
    write_real,
    write_vector,
)
from ..records import (
    BAD_LABEL,
    BAD_QUERY_LABEL,
    BAD_TARGET,
    BATCH_PTR_ENDS,
    BATCH_PTR_FALLS,
    EXTREMES_SIZE,
    QUERY_PTR_ENDS,
    QUERY_PTR_FALLS,
    QUERY_RADIUS,
    Integers,
    Reals,
)
from .input_checks import offsets_fault, system_in_offsets


class Points(NamedTuple):
    """The arrays of the atoms, of the queries, or of both. A stride of 0 gives all one value."""

    size: int
    positions: Reals
    ptr: Integers
    idx: Integers
    radii: Reals
    radii_stride: int
    types: Integers
    types_stride: int
    groups: Integers
    groups_stride: int


class JoinJob(NamedTuple):
    status: Pointer[np.int64]
    extremes: Pointer[np.uint64]
    systems: int
    rows: int
    atoms: Points
    queries: Points
    joined: Points
    targets: Integers
    joined_targets: Integers


def _append(job: JoinJob, points: Points, are_queries: bool) -> None:
    joined, first = job.joined, job.atoms.size if are_queries else 0
    for system in strided(thread_index(), job.systems, thread_count()):
        fault = offsets_fault(points.ptr, job.systems, points.size, system)
        if fault == BATCH_PTR_ENDS:
            flag_bad_input(job.status, QUERY_PTR_ENDS if are_queries else fault, 0)
        elif fault == BATCH_PTR_FALLS:
            flag_bad_input(job.status, QUERY_PTR_FALLS if are_queries else fault, system)
    for k in strided(thread_index(), points.size, thread_count()):
        write_vector(joined.positions, first + k, read_vector(points.positions, k))
        if points.idx.width:
            system = read_integer(points.idx, k)
        else:
            system = system_in_offsets(points.ptr, 0, job.systems if points.ptr.width else 1, k)
        if not 0 <= system < job.systems:
            flag_bad_input(job.status, BAD_QUERY_LABEL if are_queries else BAD_LABEL, k)
            system = 0
        write_integer(joined.idx, first + k, system)
        if points.radii.width:
            radius = read_real(points.radii, k * points.radii_stride)
            write_real(joined.radii, first + k, radius)
            field = EXTREMES_SIZE * system + QUERY_RADIUS
            if are_queries and exceeds_maximum(job.extremes, field, radius):
                raise_maximum(job.extremes, field, radius)
        if points.types.width:
            kind = read_integer(points.types, k * points.types_stride)
            write_integer(joined.types, first + k, kind)
        if points.groups.width:
            group = read_integer(points.groups, k * points.groups_stride)
            write_integer(joined.groups, first + k, group)


def join_points(job: JoinJob) -> None:
    _append(job, job.atoms, False)
    _append(job, job.queries, True)
    for row in strided(thread_index(), job.rows, thread_count()):
        query = read_integer(job.targets, row) if job.targets.width else row
        if not 0 <= query < job.queries.size:
            flag_bad_input(job.status, BAD_TARGET, row)
            query = 0
        write_integer(job.joined_targets, row, job.atoms.size + query)
