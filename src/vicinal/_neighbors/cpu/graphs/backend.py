"""Running the kernels of reverse pairs and triplets on NumPy's arrays.

Both functions write to the `buffers` that compiled code offers, and else to new arrays.
"""

from typing import Any

import numpy as np

from ...._arrays.host import BOOL, FLOAT32, INT32, INT64
from ...._runtime import memory, pool
from ...._runtime.numba.compiler import Kernel
from ...._runtime.numba.native import address_of
from ...._runtime.threads import NativeWork, get_num_threads, share_work
from ...core.graphs import as_single, key_bits, length_limit
from ...inputs.graphs import GraphRows, ReverseRequest, TripletRequest, changed_result, no_reverse
from . import matching, transposition
from . import triplets as triplet_kernels
from .rows import read_rows
from .triplets import SPARE

HostArrays = dict[str, np.ndarray]
# Each of these takes about as long as waking a thread.
_REVERSES_PER_THREAD, _LENGTHS_PER_THREAD, _TRIPLETS_PER_THREAD = 8_000, 30_000, 80_000
_RECORDS_PER_BUCKET = 4  # with fewer, going through the buckets would outweigh the threads


class RowRunner:
    """Runs the phases of a job, and keeps alive the arrays that it points to."""

    def __init__(self, job: Any, rows: GraphRows) -> None:
        self.address, self.rows, self._arrays = address_of(job), job.rows, list[Any]()
        arrays = self.dense(rows.counts, INT32), self.dense(rows.ptr, INT64)
        if not read_rows.run(address_of(self.rows), *arrays, rows.slots, rows.width):
            raise changed_result()

    def dense(self, array: np.ndarray | None, dtype: np.dtype) -> Any:
        if array is not None and not (array.dtype == dtype and array.flags.c_contiguous):
            array = np.ascontiguousarray(array, dtype)
        self._arrays.append(array)
        return array

    def by_width(self, array: np.ndarray) -> tuple[Any, Any]:
        """The two arguments of a kernel that stand for one array, of 32 or of 64 bits."""
        array = self.dense(array, array.dtype)
        return (array, None) if array.itemsize == 4 else (None, array)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        is_small = len(shape) == 1 and 8 * shape[0] < pool.SMALL_BYTES
        self._arrays.append(np.empty(shape, dtype) if is_small else pool.empty(shape, dtype))
        return self._arrays[-1]

    def output(self, offered: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        is_usable = offered is not None and offered.dtype == dtype
        return offered if is_usable else self.empty(shape, dtype)

    def run(self, phase: Kernel, threads: int) -> None:
        run, self.rows.claimed[0] = phase.run, 0
        if threads > 1:
            native = NativeWork(phase.address, self.address, range(threads))
            share_work(lambda index: run(self.address, index), threads, self._stop, native)
        else:
            run(self.address, 0)

    def _stop(self) -> None:
        self.rows.claimed[0] = 2**62


def threads_for(items: int, per_thread: int) -> int:
    return min(items // per_thread, get_num_threads()) if items >= 2 * per_thread else 1


def reverse_pairs(request: ReverseRequest, buffers: HostArrays) -> HostArrays:
    job, neighbors, atoms = transposition.ReverseJob(), request.rows.neighbors, request.atoms
    runner = RowRunner(job, request.rows)
    pairs, slots = runner.rows.pairs, runner.rows.slots
    memory.require(neighbors.nbytes + 8 * pairs, "the reverse pairs")
    threads = threads_for(pairs, _REVERSES_PER_THREAD)
    parts = min(threads, transposition.MAX_PARTS, pairs // (_RECORDS_PER_BUCKET * atoms + 1) + 1)
    job.atoms, job.parts, (job.atom_bits, job.shift_bits) = atoms, parts, key_bits(atoms)
    job.direct_bits = bits = matching.direct_bits(pairs // max(len(request.rows.counts), 1))
    reverse = runner.output(buffers.get("reverse"), neighbors.shape, neighbors.dtype)
    transposition.begin_reverse.run(
        runner.address,
        *runner.by_width(neighbors),
        *runner.by_width(reverse),
        runner.dense(request.shifts, INT32),
        runner.dense(request.targets, INT64),
        runner.dense(request.complete, BOOL),
        runner.empty((parts * (atoms + 2),), INT32),
        runner.empty((pairs,), INT64),
        runner.empty((threads * matching.table_words(bits, runner.rows.longest),), INT64),
    )
    if pairs < slots:
        runner.run(transposition.map_slots_to_themselves, threads_for(slots, _TRIPLETS_PER_THREAD))
    runner.run(transposition.transpose, parts)
    if job.flags[transposition.BAD_NEIGHBOR]:
        raise changed_result()
    runner.run(matching.match, threads)
    if from_end := job.flags[transposition.FIRST_MISSING]:
        raise no_reverse(slots - from_end)
    return {"reverse": reverse}


def triplets(request: TripletRequest, buffers: HostArrays) -> HostArrays:
    job, dtype = triplet_kernels.TripletJob(), request.rows.neighbors.dtype
    runner, job.ordered = RowRunner(job, request.rows), request.ordered
    _select_members(runner, job, request)
    ptr = runner.empty((len(request.rows.counts) + 1,), INT64)
    required = triplet_kernels.count_triplets.run(runner.address, ptr)
    size = request.size_for(required)
    memory.require(2 * size * dtype.itemsize, f"{size} triplets")
    ij, ik = (runner.output(buffers.get(name), (size,), dtype) for name in ("ij", "ik"))
    triplet_kernels.bind_triplets.run(runner.address, *runner.by_width(ij), *runner.by_width(ik))
    runner.run(triplet_kernels.write_triplets, threads_for(size, _TRIPLETS_PER_THREAD))
    if required > size:
        np.minimum(ptr, size, out=ptr)
    return {
        "ij": ij,
        "ik": ik,
        "ptr": ptr,
        "_required": np.array([min(required, request.max_count)]),
    }


def _select_members(runner: RowRunner, job: Any, request: TripletRequest) -> None:
    cutoff, counts, bind = request.cutoff, request.rows.counts, triplet_kernels.bind_members.run
    columns = runner.dense(np.arange(runner.rows.longest + SPARE, dtype=INT32), INT32)
    if cutoff is None:  # every pair is a member
        bind(runner.address, None, None, None, runner.dense(counts, INT32), columns)
        return
    job.has_vectors, job.limit = request.has_vectors, cutoff
    if request.measures.dtype == FLOAT32:
        job.limit = length_limit(cutoff, as_single(cutoff), float(request.search_cutoff[0]))
    members = runner.empty((runner.rows.slots + SPARE,), INT32), runner.empty(counts.shape, INT32)
    bind(runner.address, *runner.by_width(request.measures), *members, columns)
    runner.run(triplet_kernels.select_members, threads_for(runner.rows.pairs, _LENGTHS_PER_THREAD))
