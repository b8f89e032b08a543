"""A plain list of a few atoms in two native calls, as Python would take ten times their work.

These kernels only run the usual phases one after the other, in buffers of fixed size. Whatever
needs more, a fault included, is declined and goes the usual way.
"""

import numpy as np

from ..._arrays.host import INT32, INT64
from ..._runtime.compiler import call, helper, kernel
from ..._runtime.native import Span, address_of, struct
from ..._runtime.simd import LANES
from ..frame import LARGEST_SHIFT
from ..layout import Layout
from ..methods import NAIVE
from ..request import Request
from ..results import NeighborList
from . import fill, index, naive, scan, survey
from .assemble import LIST_ARRAYS, call_record, renewed
from .density import SAMPLE_FROM_ATOMS
from .search import SITE_FIELDS, Search
from .state import Job, Worker

_MOST_ATOMS = SAMPLE_FROM_ATOMS - 1
_MOST_SYSTEMS, _MOST_IMAGES, _MOST_CANDIDATES, _BLOCK = 16, 2**11, 2**12, 2**16
_MOST_SLOTS = 2**16
_DECLINED = -1


@struct
class _Phases:
    """The addresses of the kernels, and empty spans for the options that a plain list lacks."""

    bind_request: int
    survey: int
    add_up: int
    place_sites: int
    scan: int
    count_rows: int
    bind_output: int
    fill: int
    no_numbers: Span[np.int64]
    no_flags: Span[np.bool_]


@helper
def _run_alone(phase: int, job: Job, worker: Worker, items: int) -> int:
    job.claimed[0], job.task_size, job.task_items = 0, items, items
    status: int = call(phase, (job, worker))
    return status


@kernel
def _search(
    job: Job,
    worker: Worker,
    phases: _Phases,
    positions32: Span[np.float32],
    positions64: Span[np.float64],
    offsets: Span[np.int64],
    cells: Span[np.float64],
    pbc: Span[np.bool_],
    systems: int,
    cutoff: float,
    half: bool,
    bytes_per_pair: int,
) -> int:
    """Survey, index and scan; returns the number of pairs."""
    atoms = job.atom_count = (positions32.size + positions64.size) // 3
    job.system_count, job.cutoff, job.half, job.bytes_per_pair = (
        systems,
        cutoff,
        half,
        bytes_per_pair,
    )
    request = job, positions32, positions64, offsets, cells, pbc, phases.no_numbers, phases.no_flags
    call(phases.bind_request, request)
    _run_alone(phases.survey, job, worker, systems)
    if call(phases.add_up, (job,)) >= 0 or job.methods_used != 1 << NAIVE:
        return _DECLINED
    if job.expected_pairs > _BLOCK // 4:
        return _DECLINED
    if job.any_reduced or job.largest_shift >= LARGEST_SHIFT or job.image_total > _MOST_IMAGES:
        return _DECLINED
    _run_alone(phases.place_sites, job, worker, atoms)
    worker.next = worker.stop = worker.found = worker.used = 0
    if _run_alone(phases.scan, job, worker, atoms) != scan.DONE:
        return _DECLINED
    return worker.found


@kernel
def _write(
    job: Job,
    worker: Worker,
    phases: _Phases,
    ptr: Span[np.int64],
    counts: Span[np.int32],
    i: Span[np.int32],
    j: Span[np.int32],
    shifts: Span[np.int32],
    measurer: int,
    padding_length: float,
) -> None:
    none = phases.no_numbers
    call(phases.count_rows, (job, 0, none, counts, ptr, False))
    call(phases.bind_output, (job, 0, none, none, ptr, counts, i, j, shifts, measurer))
    _run_alone(phases.fill, job, worker, counts.size)
    fill.pad_slots(job.output, ptr[counts.size], i.size, 0, padding_length)


class _SmallSearch(Search):
    def __init__(self) -> None:
        super().__init__()
        job, worker, self.phases = self.job, self.workers[0], _Phases()
        self.reserve(job, _MOST_SYSTEMS, "systems", "system_ends")
        self.reserve(job, _MOST_ATOMS, "queue", "hits")
        self.reserve(job, 4 * _MOST_ATOMS, "wraps")
        self.reserve(job, 4 * _MOST_IMAGES, "images")
        self.reserve(job.sites, _MOST_ATOMS + LANES, *SITE_FIELDS)
        self.reserve(worker.candidates, _MOST_CANDIDATES, *SITE_FIELDS)
        self.reserve(worker, _BLOCK, "block")
        job.threads, job.channels, job.row_share, job.most_neighbors = 1, 1, 1.0, np.inf
        job.gatherers[NAIVE] = naive.gather.address
        for phase in (
            *(survey.bind_request, survey.survey, survey.add_up, index.place_sites, scan.scan),
            *(fill.count_rows, fill.bind_output, fill.fill),
        ):
            setattr(self.phases, phase.name, phase.address)
        self.records = self.address, self.worker_addresses[0], address_of(self.phases)


_idle: list[_SmallSearch] = []


def neighbor_list(request: Request, layout: Layout) -> NeighborList | None:
    """The list of a plain request, with no segments and no rebuild, or `None` if it is declined."""
    batch = request.batch
    positions, cutoff = batch.positions, request.cutoffs[0]
    atoms, dtype = len(positions), positions.dtype
    if atoms > _MOST_ATOMS or batch.num_systems > _MOST_SYSTEMS:
        return None
    try:
        search = _idle.pop()
    except IndexError:
        search = _SmallSearch()
    job, worker, phases = search.records
    single, double = (positions, None) if dtype.itemsize == 4 else (None, positions)
    pairs = _search.run(
        job, worker, phases, single, double, batch.offsets, batch.cells, batch.pbc,
        batch.num_systems, cutoff, request.half, request.bytes_per_pair,
    )  # fmt: skip
    size = pairs if layout.size is None else layout.size
    if not 0 <= pairs <= size <= _MOST_SLOTS:
        _idle.append(search)
        return None

    given = vars(layout.out) if layout.out is not None else layout.buffers
    if given is None:
        i, j, shifts = np.empty(size, INT32), np.empty(size, INT32), np.empty((size, 3), INT32)
        vectors = np.empty((size, 3), dtype) if request.vectors else None
        distances = np.empty(size, dtype) if request.distances else None
    else:
        i, j, shifts, vectors, distances = map(given.get, LIST_ARRAYS)  # type: ignore[assignment]
    if layout.out is None:
        ptr, counts = np.empty(atoms + 1, INT64), np.empty(atoms, INT32)
    else:
        ptr, counts = layout.out.ptr, layout.out.counts
    measurer, record = fill.aim_measures(job, vectors, distances), call_record(request, cutoff)
    _write.run(job, worker, phases, ptr, counts, i, j, shifts, measurer, record["_padding"])
    _idle.append(search)
    if layout.out is not None:
        return renewed(layout.out, record)
    return NeighborList(
        i=i, j=j, shifts=shifts, ptr=ptr, counts=counts, vectors=vectors, distances=distances,
        **record,
    )  # fmt: skip
