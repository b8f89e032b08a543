"""Correcting a result's shifts for the atoms' jumps, and computing its measures anew."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._arrays.device import DeviceArray
from ...._runtime.cuda.driver import Stream
from ...._runtime.cuda.intrinsics import WARP, Pointer, int64, lane, strided, warp_count, warp_index
from ...core.geometry import displacement, distance
from ...core.wraps import correct_shift, finite_cell, is_nonzero, shift_at
from ...inputs.inclusive import RefreshRequest
from ..access import read_integer, read_vector, write_real, write_vector
from ..graphs.backend import GraphPlan, point_at, point_at_rows
from ..graphs.rows import Rows, row_slots
from ..records import Integers, Reals
from ..scratch import ALIGNMENT


class RefreshJob(NamedTuple):
    rows: Rows
    neighbors: Integers
    targets: Integers
    shifts: Pointer[np.int32]
    intact: Pointer[np.uint8]
    positions: Reals
    cells: Pointer[np.float64]
    atom_systems: Pointer[np.int32]
    jumps: Pointer[np.int32]
    jumped: Pointer[np.uint8]
    vectors: Reals
    distances: Reals
    atoms: int
    writes_shifts: int


def _refresh_row(job: RefreshJob, row: int, atom: int, corrects: bool, measures: bool) -> None:
    """This kernel cannot raise, so a neighbor that is out of range gets NaN."""
    begin, count = row_slots(job.rows, row)
    for slot in strided(begin + lane(), begin + count, WARP):
        neighbor, vector = read_integer(job.neighbors, slot), (math.nan, math.nan, math.nan)
        if 0 <= neighbor < job.atoms:
            if corrects and (is_nonzero(job.jumps, atom) or is_nonzero(job.jumps, neighbor)):
                correct_shift(job.shifts, slot, job.jumps, atom, neighbor)
            if measures:
                vector = displacement(
                    read_vector(job.positions, atom),
                    read_vector(job.positions, neighbor),
                    shift_at(job.shifts, slot),
                    finite_cell(job.cells, int64(job.atom_systems[atom])),
                )
        if measures:
            write_vector(job.vectors, slot, vector)
            write_real(job.distances, slot, distance(vector))


def refresh_rows(job: RefreshJob) -> None:
    corrects = job.writes_shifts != 0 and job.jumped[0] != 0
    measures = job.vectors.width | job.distances.width != 0
    for row in strided(warp_index(), job.rows.size if corrects or measures else 0, warp_count()):
        atom = read_integer(job.targets, row) if job.targets.width else row
        # In a system that is not intact, the search has written NaN.
        if 0 <= atom < job.atoms and job.intact[job.atom_systems[atom]]:
            _refresh_row(job, row, atom, corrects, measures)


def plan_refresh(request: RefreshRequest) -> GraphPlan:
    return GraphPlan({}, 0, ALIGNMENT, real=request.positions.dtype)


def refresh_pairs(
    request: RefreshRequest,
    earlier: dict[str, DeviceArray],
    arrays: dict[str, DeviceArray],
    stream: Stream,
    scratch: int,
) -> None:
    """Write to `arrays`. The earlier ones are first copied there, unless they are the same."""
    for name, array in arrays.items():
        if earlier[name].address != array.address:
            stream.copy(array.address, earlier[name].address, array.nbytes)
    job, rows = stream.parameters(RefreshJob), request.rows
    point_at_rows(job, rows, scratch)
    point_at(job, {"neighbors": rows.neighbors, "targets": request.targets})
    point_at(job, {name: arrays.get(name) for name in ("vectors", "distances")})
    point_at(job, {"positions": request.positions})
    for name in ("intact", "cells", "atom_systems", "jumps", "jumped"):
        job[name] = getattr(request, name).address
    shifts: Any = arrays.get("shifts", request.shifts)
    job.set(shifts=shifts.address, atoms=len(request.positions))
    job["writes_shifts"] = int("shifts" in arrays)
    stream.launch(refresh_rows, WARP * len(rows.counts), job)
