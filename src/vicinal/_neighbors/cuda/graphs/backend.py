"""Planning and launching the kernels of reverse pairs and triplets."""

from typing import Any, NamedTuple

import numpy as np

from ...._arrays.device import Allocator, DeviceArray
from ...._arrays.host import FLOAT64, INT32
from ...._runtime.cuda.driver import Stream
from ...._runtime.cuda.intrinsics import WARP
from ...._runtime.cuda.parameters import Parameters
from ....errors import InputError
from ...core.graphs import as_single, key_bits
from ...inputs.graphs import GraphRows, ReverseRequest, TripletRequest, changed_result, no_reverse
from ..phases.cumsum import chunk_bits, chunk_threads
from ..scratch import ALIGNMENT
from .reverse import ReverseJob, hash_pairs, match_pairs
from .rows import BAD_INDEX, OUTCOME, STATUS_SIZE
from .triplets import TripletJob, count_triplets, sum_triplet_counts, write_triplets


class GraphPlan(NamedTuple):
    """What the bindings read of a `LaunchPlan`, and where the arrays lie in the scratch memory."""

    offsets: dict[str, int]
    cleared_bytes: int
    scratch_bytes: int
    # There is one output, with no real numbers and no `edge_index`.
    layouts: tuple[None] = (None,)
    out_fits: bool = True
    real: np.dtype = FLOAT64
    index_dtype: np.dtype = INT32


def _plan(offsets: dict[str, int], cleared_bytes: int, used_bytes: int) -> GraphPlan:
    return GraphPlan(offsets, cleared_bytes, -(-used_bytes // ALIGNMENT) * ALIGNMENT)


def plan_reverse(request: ReverseRequest) -> GraphPlan:
    heads = 2 * STATUS_SIZE + (0 if request.targets is None else request.atoms)
    links = heads + request.rows.slots
    offsets = {"atom_rows": 2 * STATUS_SIZE, "heads": heads, "links": links}
    return _plan(offsets, 4 * links, 4 * (links + request.rows.slots))


def plan_triplets(request: TripletRequest) -> GraphPlan:
    if request.capacity is None and not request.check:
        raise InputError(
            "check=False never reads from the GPU, so the result needs a fixed shape",
            "pass capacity=",
        )
    rows = len(request.rows.counts)
    sums = STATUS_SIZE + (rows >> chunk_bits(rows)) + 1
    member_counts = 2 * (sums + rows + 1)
    members = member_counts + rows
    offsets = {"sums": sums, "member_counts": member_counts, "members": members}
    end = members + (0 if request.cutoff is None else request.rows.slots)
    return _plan(offsets, 8 * sums, 4 * end)


def point_at(job: Parameters, arrays: dict[str, DeviceArray | None]) -> None:
    """For fields that are `Integers` or `Reals`."""
    for name, array in arrays.items():
        for pointer in ("words",) if f"{name}.words" in job else ("single", "double"):
            job[f"{name}.{pointer}"] = 0 if array is None else array.address
        job[f"{name}.width"] = 0 if array is None else array.dtype.itemsize


def point_at_rows(job: Parameters, rows: GraphRows, status: int) -> None:
    point_at(job, {"rows.counts": rows.counts, "rows.ptr": rows.ptr})
    job["rows.size"], job["rows.slots"], job["rows.width"] = (
        len(rows.counts),
        rows.slots,
        rows.width,
    )
    job["rows.status"] = status


def _start(kind: Any, rows: GraphRows, plan: GraphPlan, stream: Stream, scratch: int) -> Parameters:
    job = stream.parameters(kind).set(scratch=scratch, **plan.offsets)
    point_at_rows(job, rows, scratch)
    stream.clear(scratch, plan.cleared_bytes)
    return job


def _read_outcome(stream: Stream, scratch: int) -> int:
    status = stream.read(scratch, STATUS_SIZE, np.int64)
    if status[BAD_INDEX]:
        raise changed_result()
    return int(status[OUTCOME])


def reverse_pairs(
    request: ReverseRequest, plan: GraphPlan, stream: Stream, scratch: int, allocate: Allocator
) -> None:
    rows, complete = request.rows, request.complete
    job = _start(ReverseJob, rows, plan, stream, scratch)
    point_at(job, {"neighbors": rows.neighbors, "targets": request.targets})
    point_at(job, dict(allocate(0, 0).items()))
    job.set(shifts=request.shifts.address, atoms=request.atoms)
    job.set(complete=complete.address, complete_stride=int(len(complete) > 1))
    job["atom_bits"], job["shift_bits"] = key_bits(request.atoms)
    stream.launch(hash_pairs, max(WARP * len(rows.counts), rows.slots), job)
    stream.launch(match_pairs, WARP * len(rows.counts), job)
    if not stream.is_capturing and (from_end := _read_outcome(stream, scratch)):
        raise no_reverse(rows.slots - from_end)


def triplets(
    request: TripletRequest, plan: GraphPlan, stream: Stream, scratch: int, allocate: Allocator
) -> None:
    if request.check and stream.is_capturing:
        raise InputError(
            "a CUDA graph cannot wait for a check",
            "pass check=False, with capacity=, and read .ok after the replay",
        )
    rows, cutoff = len(request.rows.counts), request.cutoff or 0.0
    job, bits = _start(TripletJob, request.rows, plan, stream, scratch), chunk_bits(rows)
    point_at(job, {"measures": request.measures, "search_cutoff": request.search_cutoff})
    point_at(job, dict.fromkeys(("ij", "ik", "ptr", "required")))
    job.set(has_vectors=int(cutoff > 0 and request.has_vectors), ordered=int(request.ordered))
    job.set(cutoff=cutoff, rounded_cutoff=as_single(cutoff), chunk_bits=bits)
    stream.launch(count_triplets, WARP * rows, job)
    stream.launch(sum_triplet_counts, chunk_threads(rows, bits), job)

    size = request.size_for(_read_outcome(stream, scratch) if request.check else 0)
    point_at(job, {name.lstrip("_"): array for name, array in allocate(0, size).items()})
    job.set(capacity=size, max_count=request.max_count)
    stream.launch(write_triplets, max(WARP * (rows + 1), size // WARP), job)
