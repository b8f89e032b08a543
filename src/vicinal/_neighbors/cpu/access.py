"""Small lookups that several kernels share."""

from ..._runtime.compiler import fetch_add, helper
from ..._runtime.ranges import ranges
from ..frame import wrap
from ..geometry import Matrix, Vector, project
from ..searching import first_at_least
from .state import CLAIM_STRIDE, Job, System, Worker

Wrapping = tuple[Matrix, tuple[int, int, int], Vector]


@helper
def claim_task(job: Job, worker: Worker) -> tuple[int, int]:
    """The next range of items for this thread; empty when none is left.

    A thread works through its own part of the items before it helps with the others. So it meets
    the same systems in every phase, and finds their data in its own cache.
    """
    for turn in range(job.threads):
        part = (worker.share + turn) % job.threads
        begin = job.task_items * part // job.threads
        begin += fetch_add(job.claimed, CLAIM_STRIDE * part, job.task_size)
        end = job.task_items * (part + 1) // job.threads
        if begin < end:
            return begin, min(begin + job.task_size, end)
    return 0, 0


@helper
def system_index(job: Job, atom: int, previous: int) -> int:
    """The system of an atom, or of a slot; mostly it is the one after the `previous`."""
    index = previous + 1
    if index < job.system_count and job.systems[index].begin <= atom < job.systems[index].end:
        return index
    return first_at_least(job.system_ends, 0, job.system_count, atom + 1)


@ranges
def tasks(job: Job, worker: Worker, _last: tuple[int, int]) -> tuple[int, int]:
    """The ranges of items that this thread gets to claim."""
    return claim_task(job, worker)


@ranges
def system_parts(job: Job, worker: Worker, last: tuple[int, int, int]) -> tuple[int, int, int]:
    """The same for atoms or slots, cut where a system ends, and each with its system."""
    _, begin, index = last
    if begin == 0 or begin == worker.task_end:
        begin, worker.task_end = claim_task(job, worker)
        if begin == worker.task_end:
            return 0, 0, 0
    index = system_index(job, begin, index)
    return begin, min(worker.task_end, job.systems[index].end), index


@helper
def position(job: Job, atom: int) -> Vector:
    # A branch that never changes within a call is cheaper than compiling each dtype.
    single, double, k = job.positions32, job.positions64, 3 * atom
    if single.size:
        return single[k], single[k + 1], single[k + 2]
    return double[k], double[k + 1], double[k + 2]


@helper
def position_address(job: Job, atom: int) -> int:
    return (
        job.positions32.address + 12 * atom
        if job.positions32.size
        else job.positions64.address + 24 * atom
    )


@helper
def wrapping_of(system: System) -> Wrapping:
    a, b, c = system.axes[0], system.axes[1], system.axes[2]
    return system.dual, (a.images, b.images, c.images), (a.origin, b.origin, c.origin)


@helper
def located(point: Vector, wrapping: Wrapping) -> tuple[Vector, Vector]:
    """The whole cells between a point and the home cell, and its place within that."""
    dual, images, origins = wrapping
    a, b, c = project(point, dual)
    cells_a, a = wrap(a, images[0], origins[0])
    cells_b, b = wrap(b, images[1], origins[1])
    cells_c, c = wrap(c, images[2], origins[2])
    return (cells_a, cells_b, cells_c), (a, b, c)


@helper
def locate(job: Job, system: System, atom: int) -> tuple[Vector, Vector]:
    return located(position(job, atom), wrapping_of(system))
