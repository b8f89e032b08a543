"""The fast path for a plain search of a few atoms: all of it in two native calls.

For so few atoms, the Python between the phases would take ten times as long as the phases. These
kernels call the usual phases in order, with buffers of fixed size. A request that needs more, or
has a fault, is declined and takes the general path.
"""

import numpy as np

from ..._arrays.host import INT32, INT64
from ..._runtime.numba.compiler import call, helper, kernel
from ..._runtime.numba.native import Span, address_of, struct
from ..._runtime.numba.simd import LANES
from ..core.methods import CELL_LIST, NAIVE
from ..core.search_cell import LARGEST_SHIFT
from ..inputs.layout import Layout
from ..inputs.request import Request
from ..results.lists import NeighborList, NeighborMatrix
from .assemble import LIST_ARRAYS, allocate, call_record, empty_indices, with_call_record
from .density import SAMPLE_TABLE_SIZE
from .methods import cell_list, naive
from .phases import fill, index, measures, padding, scan, survey
from .records import NO_QUERIES, CpuJob, Worker
from .search import SITE_FIELDS, CpuSearch

_MAX_ATOMS, _LARGEST_SYSTEM, _MAX_BINS = 2**11, 2**9, 2**14
_MAX_SYSTEMS, _MAX_IMAGES, _MAX_CANDIDATES, _BLOCK = 2**8, 2**11, 2**12, 2**16
_MAX_SLOTS = 2**16
_DECLINED, _NEEDS_CELL_LIST = -1, -2
_METHODS = 1 << NAIVE | 1 << CELL_LIST


@struct
class _Phases:
    """The addresses of the kernels, and empty spans to pass for unused options."""

    bind_request: int
    survey: int
    assign_offsets: int
    assign_keys: int
    sort_atoms: int
    place_sites: int
    scan: int
    count_rows: int
    bind_output: int
    fill: int
    no_numbers: Span[np.int64]
    no_flags: Span[np.bool_]
    no_lengths: Span[np.float64]


@helper
def _run_on_one_thread(phase: int, job: CpuJob, worker: Worker, items: int) -> int:
    job.claimed[0], job.task_size, job.task_items = 0, items, items
    status: int = call(phase, (job, worker))
    return status


@kernel
def _search(
    job: CpuJob,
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
    """Survey, index and scan. Returns the number of pairs, or one of the two negative codes."""
    atoms = job.atom_count = (positions32.size + positions64.size) // 3
    job.system_count, job.cutoff, job.half, job.bytes_per_pair = (
        systems,
        cutoff,
        half,
        bytes_per_pair,
    )
    unused = phases.no_numbers, phases.no_flags, phases.no_numbers, phases.no_lengths
    call(phases.bind_request, (job, positions32, positions64, offsets, cells, pbc) + unused)  # noqa: RUF005
    _run_on_one_thread(phases.survey, job, worker, systems)
    if call(phases.assign_offsets, (job,)) >= 0 or job.methods_used & ~_METHODS:
        return _DECLINED
    if not job.methods_used or job.expected_pairs > _BLOCK // 4 or job.table_total > _MAX_BINS:
        return _DECLINED
    if job.any_reduced or job.largest_shift >= LARGEST_SHIFT or job.image_total > _MAX_IMAGES:
        return _DECLINED
    if job.sorted_atoms:
        if not phases.sort_atoms:
            return _NEEDS_CELL_LIST
        _run_on_one_thread(phases.assign_keys, job, worker, atoms)
        _run_on_one_thread(phases.sort_atoms, job, worker, systems)
    _run_on_one_thread(phases.place_sites, job, worker, atoms)
    worker.next = worker.stop = worker.found = worker.used = 0
    if _run_on_one_thread(phases.scan, job, worker, atoms) != scan.DONE:
        return _DECLINED
    return worker.found


@kernel
def _write(
    job: CpuJob,
    worker: Worker,
    phases: _Phases,
    ptr: Span[np.int64],
    counts: Span[np.int32],
    i: Span[np.int32],
    j: Span[np.int32],
    wide_i: Span[np.int64],
    wide_j: Span[np.int64],
    shifts: Span[np.int32],
    fill_kernel: int,
    padding_length: float,
    width: int,
    padding_index: int,
) -> bool:
    """Count the rows, fill the result, and pad the slots that remain. A list has a `width` of 0.

    Returns false, having written only `ptr` and `counts`, if a row is longer than the width.
    """
    none = phases.no_numbers
    call(phases.count_rows, (job, 0, none, counts, ptr, False))
    for row in range(counts.size if width else 0):
        if counts[row] > width:
            return False
        ptr[row] = row * width
    measured = fill_kernel != phases.fill
    call(
        phases.bind_output,
        (job, 0, none, none, ptr, counts, i, j, wide_i, wide_j, shifts, measured),
    )
    _run_on_one_thread(fill_kernel, job, worker, counts.size)
    for row in range(counts.size if width else 0):
        begin, end = ptr[row] + counts[row], ptr[row] + width
        padding.pad_slots(job.output, begin, end, padding_index, padding_length)
    if not width:
        padding.pad_slots(job.output, ptr[counts.size], i.size + wide_i.size, 0, padding_length)
    return True


class _SmallSearch(CpuSearch):
    def __init__(self) -> None:
        super().__init__()
        job, worker, self.phases = self.job, self.workers[0], _Phases()
        self.reserve(job, _MAX_SYSTEMS, "systems", "system_ends")
        self.reserve(job, _MAX_ATOMS, "queue", "hits")
        self.reserve(job, 4 * _MAX_ATOMS, "wraps")
        self.reserve(job, 4 * _MAX_IMAGES, "images")
        self.reserve(job.sites, _MAX_ATOMS + LANES, *SITE_FIELDS)
        self.reserve(worker.candidates, _MAX_CANDIDATES, *SITE_FIELDS)
        self.reserve(worker, _BLOCK, "block")
        self.reserve(worker, SAMPLE_TABLE_SIZE, "keys", "table")
        job.threads, job.cutoff_count, job.row_fraction, job.most_neighbors = 1, 1, 1.0, np.inf
        job.class_count, job.pair_fraction, job.output.first_query = 1, 1.0, NO_QUERIES
        job.gather_kernels[NAIVE] = naive.gather.address
        for phase in (
            *(
                survey.bind_request,
                survey.survey,
                survey.assign_offsets,
                index.place_sites,
                scan.scan,
            ),
            *(fill.count_rows, fill.bind_output, fill.fill),
        ):
            setattr(self.phases, phase.name, phase.address)
        self.addresses = self.address, self.worker_addresses[0], address_of(self.phases)

    def load_cell_list(self) -> None:
        """Only when it is needed, so that a molecule does not wait for its compilation."""
        self.reserve(self.job, _MAX_ATOMS, "keys", "order", "spare_order", "sorted_keys")
        self.reserve(self.job, _MAX_BINS, "table")
        self.job.gather_kernels[CELL_LIST] = cell_list.gather.address
        self.phases.assign_keys = index.assign_keys.address
        self.phases.sort_atoms = index.sort_atoms.address


_idle: list[_SmallSearch] = []


def neighbors(request: Request, layout: Layout) -> NeighborList | NeighborMatrix | None:
    """The result, or `None` if the request is declined. Not for segments or partial rebuilds."""
    batch = request.batch
    positions = batch.positions
    if len(positions) > _MAX_ATOMS or batch.num_systems > _MAX_SYSTEMS:
        return None
    if len(positions) > _LARGEST_SYSTEM and batch.sizes().max() > _LARGEST_SYSTEM:
        return None
    if layout.matrix and (
        layout.out is not None or not 0 < len(positions) * (layout.size or 0) <= _MAX_SLOTS
    ):
        return None
    try:
        search = _idle.pop()
    except IndexError:
        search = _SmallSearch()
    job, worker, phases = search.addresses
    single, double = (positions, None) if positions.itemsize == 4 else (None, positions)
    pairs = _search.run(
        job, worker, phases, single, double, batch.offsets, batch.cells, batch.pbc,
        batch.num_systems, request.cutoffs[0], request.half, request.bytes_per_pair,
    )  # fmt: skip
    if pairs == _NEEDS_CELL_LIST:
        search.load_cell_list()
        _idle.append(search)
        return neighbors(request, layout)
    result = None
    if pairs != _DECLINED:
        result = (
            _matrix(search, request, layout)
            if layout.matrix
            else _list(search, request, layout, pairs)
        )
    _idle.append(search)
    return result


def _matrix(search: _SmallSearch, request: Request, layout: Layout) -> NeighborMatrix | None:
    assert layout.size is not None
    (job, worker, phases), atoms, given = search.addresses, request.rows, layout.buffers
    if given is None:
        arrays = allocate(request, (atoms, layout.size), True)
    else:
        arrays = {name: given.get(name) for name in ("indices", *LIST_ARRAYS[2:])}
    ptr, counts = np.empty(atoms + 1, INT64), np.empty(atoms, INT32)
    fill_kernel = measures.bind(job, arrays["vectors"], arrays["distances"]).address
    indices = fill.by_width(arrays["indices"], arrays["indices"])
    record = call_record(request, request.cutoffs[0])
    if not _write.run(
        job, worker, phases, ptr, counts, *indices, arrays["shifts"], fill_kernel,
        record["_padding"], layout.size, layout.padding_index(atoms),
    ):  # fmt: skip
        return None
    record["_fill_value"], record["_written_counts"] = layout.fill_value, counts.copy()
    return NeighborMatrix(**arrays, counts=counts, **record)


def _list(
    search: _SmallSearch, request: Request, layout: Layout, pairs: int
) -> NeighborList | None:
    size = pairs if layout.size is None else layout.size
    if not pairs <= size <= _MAX_SLOTS:
        return None
    (job, worker, phases), atoms, dtype = (
        search.addresses,
        request.rows,
        request.batch.positions.dtype,
    )
    given = vars(layout.out) if layout.out is not None else layout.buffers
    if given is None:
        i, j = empty_indices(np.empty, size, request.index_dtype)
        shifts = np.empty((size, 3), INT32)
        vectors = np.empty((size, 3), dtype) if request.vectors else None
        distances = np.empty(size, dtype) if request.distances else None
    else:
        i, j, shifts, vectors, distances = map(given.get, LIST_ARRAYS)  # type: ignore[assignment]
    if layout.out is None:
        ptr, counts = np.empty(atoms + 1, INT64), np.empty(atoms, INT32)
    else:
        ptr, counts = layout.out.ptr, layout.out.counts
    fill_kernel = measures.bind(job, vectors, distances).address
    indices = fill.by_width(i, j)
    record = call_record(request, request.cutoffs[0])
    length = record["_padding"]
    _write.run(job, worker, phases, ptr, counts, *indices, shifts, fill_kernel, length, 0, 0)
    if layout.out is not None:
        return with_call_record(layout.out, record)
    return NeighborList(
        i=i, j=j, shifts=shifts, ptr=ptr, counts=counts, vectors=vectors, distances=distances,
        **record,
    )  # fmt: skip
