"""What most kernels need: their next task, and an atom's system and position."""

from ..._runtime.numba.compiler import fetch_add, helper
from ..._runtime.numba.ranges import ranges
from ..core.bisection import lower_bound
from ..core.geometry import Matrix, Vector, project
from ..core.search_cell import wrap
from .records import CLAIM_STRIDE, CpuJob, SystemRecord, Worker

Wrapping = tuple[Matrix, tuple[int, int, int], Vector]


@helper
def claim_task(job: CpuJob, worker: Worker) -> tuple[int, int]:
    """The next range of items for this thread. It is empty when no item is left.

    A thread finishes its own part of the items before it helps with the other parts. So it gets the
    same systems in every phase, and their data is still in its cache.
    """
    for turn in range(job.threads):
        part = (worker.thread_index + turn) % job.threads
        begin = job.task_items * part // job.threads
        begin += fetch_add(job.claimed, CLAIM_STRIDE * part, job.task_size)
        end = job.task_items * (part + 1) // job.threads
        if begin < end:
            return begin, min(begin + job.task_size, end)
    return 0, 0


@helper
def system_index(job: CpuJob, atom: int, previous: int) -> int:
    """The system of an atom or a sorted index. The one after `previous` is tried first."""
    index = previous + 1
    if index < job.system_count and job.systems[index].begin <= atom < job.systems[index].end:
        return index
    return lower_bound(job.system_ends, 0, job.system_count, atom + 1)


@ranges
def tasks(job: CpuJob, worker: Worker, _last: tuple[int, int]) -> tuple[int, int]:
    """Iterate over the ranges of items that this thread claims."""
    return claim_task(job, worker)


@ranges
def system_parts(job: CpuJob, worker: Worker, last: tuple[int, int, int]) -> tuple[int, int, int]:
    """Like `tasks` for atoms, but split where a system ends: `(begin, end, system index)`."""
    _, begin, index = last
    if begin == 0 or begin == worker.task_end:
        begin, worker.task_end = claim_task(job, worker)
        if begin == worker.task_end:
            return 0, 0, 0
    index = system_index(job, begin, index)
    return begin, min(worker.task_end, job.systems[index].end), index


@helper
def atom_count(system: SystemRecord) -> float:
    """The atoms without the queries, for estimates. It is at least 1."""
    return float(max(system.queries_begin - system.begin, 1))


@helper
def position(job: CpuJob, atom: int) -> Vector:
    # One kernel serves both dtypes. The branch is cheap, as it never changes within a call.
    single, double, k = job.positions32, job.positions64, 3 * atom
    if single.size:
        return single[k], single[k + 1], single[k + 2]
    return double[k], double[k + 1], double[k + 2]


@helper
def position_address(job: CpuJob, atom: int) -> int:
    return (
        job.positions32.address + 12 * atom
        if job.positions32.size
        else job.positions64.address + 24 * atom
    )


@helper
def wrapping_of(system: SystemRecord) -> Wrapping:
    """What `wrap_point` needs, so that a loop can keep it in registers."""
    a, b, c = system.axes[0], system.axes[1], system.axes[2]
    return system.inverse_cell, (a.images, b.images, c.images), (a.origin, b.origin, c.origin)


@helper
def wrap_point(point: Vector, wrapping: Wrapping) -> tuple[Vector, Vector]:
    """The whole cells between a point and the home cell, and its fractional position inside."""
    inverse_cell, images, origins = wrapping
    a, b, c = project(point, inverse_cell)
    cells_a, a = wrap(a, images[0], origins[0])
    cells_b, b = wrap(b, images[1], origins[1])
    cells_c, c = wrap(c, images[2], origins[2])
    return (cells_a, cells_b, cells_c), (a, b, c)


@helper
def wrap_atom(job: CpuJob, system: SystemRecord, atom: int) -> tuple[Vector, Vector]:
    return wrap_point(position(job, atom), wrapping_of(system))
