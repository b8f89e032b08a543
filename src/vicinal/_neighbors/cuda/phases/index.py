"""The third phase: wrap the atoms, give them sort keys, and store their sites in sorted order."""

from ...._runtime.cuda.intrinsics import BLOCK, atomic_add, int64, thread_count, thread_index
from ...core.bisection import lower_bound
from ...core.geometry import Vector, absolute, combine, project
from ...core.search_cell import TOO_FAR, wrap
from ..access import integer, matrix, read_vector, real, record_first, row_system, set_integer
from ..grid import sort_key
from ..records import (
    ANY_NEEDS_REBUILD,
    ATOM_CENTRIC,
    BAD_ATOM,
    BASIS_TO_CELL,
    CELL_TASKS,
    FAULT,
    IMAGES,
    INTEGERS_SIZE,
    INVERSE_CELL,
    ORIGIN,
    PAIR_CENTRIC,
    ROTATED_CELL,
    SEARCHED,
    UNWRAPPED,
    CudaJob,
    Lookup,
    SystemRecords,
)
from .survey import bounding_box, farthest_components


def assign_keys(job: CudaJob) -> None:
    lookup, systems = job.lookup, job.systems
    for atom in range(thread_index(), job.batch.atoms, thread_count()):
        system, key = int64(job.batch.atom_systems[atom]), 0
        if integer(systems, system, SEARCHED):
            fractions = _locate(
                lookup, systems, system, atom, read_vector(job.batch.positions, atom)
            )
            if lookup.method >= ATOM_CENTRIC:
                key = sort_key(systems, system, lookup.method, fractions)
        elif integer(systems, system, FAULT) == TOO_FAR:  # the error names the farthest atom
            own = absolute(read_vector(job.batch.positions, atom))
            farthest = farthest_components(bounding_box(systems, system))
            if max(own[0], own[1], own[2]) == max(farthest[0], farthest[1], farthest[2]):
                record_first(systems.integers, INTEGERS_SIZE * system + BAD_ATOM, atom)
        lookup.unsorted_keys[atom] = system << 32 | key
        if lookup.method < ATOM_CENTRIC and not job.batch.batch_idx.width:
            lookup.order[atom] = atom  # no sort follows


def _wrap(systems: SystemRecords, system: int, axis: int, fraction: float) -> tuple[float, float]:
    images = integer(systems, system, IMAGES + axis)
    return wrap(fraction, images, real(systems, system, ORIGIN + axis))


def wrap_point(systems: SystemRecords, system: int, point: Vector) -> tuple[Vector, Vector]:
    """The whole cells between a point and the home cell, and its fractional coordinates there."""
    a, b, c = project(point, matrix(systems, system, INVERSE_CELL))
    cells_a, a = _wrap(systems, system, 0, a)
    cells_b, b = _wrap(systems, system, 1, b)
    cells_c, c = _wrap(systems, system, 2, c)
    return (cells_a, cells_b, cells_c), (a, b, c)


def _locate(
    lookup: Lookup, systems: SystemRecords, system: int, atom: int, point: Vector
) -> Vector:
    """Store an atom's wrapped coordinates, and the shift that undoes the wrapping."""
    (cells_a, cells_b, cells_c), (a, b, c) = wrap_point(systems, system, point)
    shift = combine((cells_a, cells_b, cells_c), matrix(systems, system, BASIS_TO_CELL))
    for k in range(3):
        lookup.fractions[3 * atom + k], lookup.wraps[3 * atom + k] = (
            (a, b, c)[k],
            int64(shift[k]),
        )
    if cells_a != 0.0 or cells_b != 0.0 or cells_c != 0.0:
        set_integer(systems, system, UNWRAPPED, 1)
    return a, b, c


def place_sites(job: CudaJob) -> None:
    """After the sort: store the float32 sites, and the bin table and tasks of a cell list."""
    lookup, systems = job.lookup, job.systems
    for sorted_index in range(thread_index(), job.batch.atoms, thread_count()):
        if job.verlet.is_update and not job.status[ANY_NEEDS_REBUILD]:  # the sort was skipped
            lookup.order[sorted_index] = sorted_index
        atom = int64(lookup.order[sorted_index])
        system, site = int64(job.batch.atom_systems[atom]), (0.0, 0.0, 0.0)
        if integer(systems, system, SEARCHED):
            fractions, k = lookup.fractions, 3 * atom
            own = fractions[k], fractions[k + 1], fractions[k + 2]
            site = combine(own, matrix(systems, system, ROTATED_CELL))
            begin, end = systems.offsets[system], systems.offsets[system + 1]
            if lookup.method == ATOM_CENTRIC or lookup.method == PAIR_CENTRIC:
                entry = system << 32 | sorted_index - begin
                lookup.bin_starts[sorted_index] = lower_bound(lookup.keys, begin, end, entry)
            if lookup.method == PAIR_CENTRIC:
                before = sorted_index - lower_bound(
                    lookup.keys, begin, sorted_index, lookup.keys[sorted_index]
                )
                if before % BLOCK == 0:  # the order of these tasks has no effect on the result
                    lookup.cell_tasks[atomic_add(job.status, CELL_TASKS, 1)] = sorted_index
        lookup.sites.x[sorted_index], lookup.sites.y[sorted_index], lookup.sites.z[sorted_index] = (
            site
        )


def assign_row_keys(job: CudaJob) -> None:
    for row in range(thread_index(), job.batch.rows, thread_count()):
        job.lookup.unsorted_keys[row] = row_system(job.batch, row)
