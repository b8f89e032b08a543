"""The third phase: wrap the atoms and give them keys, and after the sort lay them out as sites."""

from ..._runtime.cuda.intrinsics import BLOCK, atomic_add, int64, thread_count, thread_index
from ..frame import TOO_FAR, wrap
from ..geometry import Vector, absolute, combine, project
from ..searching import first_at_least
from .access import integer, matrix, note_first, read_vector, real, row_system, set_integer
from .grid import sort_key
from .records import (
    ANY_STALE,
    ATOM_CENTRIC,
    BAD_ATOM,
    CELL_TASKS,
    DUAL,
    FAULT,
    IMAGES,
    INTEGERS,
    ORIGIN,
    PAIR_CENTRIC,
    SEARCHED,
    TO_GIVEN,
    UNWRAPPED,
    UPRIGHT,
    Job,
    Lookup,
    Systems,
)
from .survey import bounding_box, farthest_components


def assign_keys(job: Job) -> None:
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
                note_first(systems.integers, INTEGERS * system + BAD_ATOM, atom)
        lookup.unsorted_keys[atom] = system << 32 | key
        if lookup.method < ATOM_CENTRIC and not job.batch.batch_idx.width:
            lookup.order[atom] = atom  # no sort follows


def _wrap(systems: Systems, system: int, axis: int, fraction: float) -> tuple[float, float]:
    images = integer(systems, system, IMAGES + axis)
    return wrap(fraction, images, real(systems, system, ORIGIN + axis))


def cells_from_home(systems: Systems, system: int, point: Vector) -> tuple[Vector, Vector]:
    """The whole cells between a point and the home cell, and its place within that."""
    a, b, c = project(point, matrix(systems, system, DUAL))
    cells_a, a = _wrap(systems, system, 0, a)
    cells_b, b = _wrap(systems, system, 1, b)
    cells_c, c = _wrap(systems, system, 2, c)
    return (cells_a, cells_b, cells_c), (a, b, c)


def _locate(lookup: Lookup, systems: Systems, system: int, atom: int, point: Vector) -> Vector:
    (cells_a, cells_b, cells_c), (a, b, c) = cells_from_home(systems, system, point)
    shift = combine((cells_a, cells_b, cells_c), matrix(systems, system, TO_GIVEN))
    for k in range(3):
        lookup.fractions[3 * atom + k], lookup.wraps[3 * atom + k] = (
            (a, b, c)[k],
            int64(shift[k]),
        )
    if cells_a != 0.0 or cells_b != 0.0 or cells_c != 0.0:
        set_integer(systems, system, UNWRAPPED, 1)
    return a, b, c


def place_sites(job: Job) -> None:
    lookup, systems = job.lookup, job.systems
    for slot in range(thread_index(), job.batch.atoms, thread_count()):
        if job.kept.renews and not job.status[ANY_STALE]:  # the sort was left out
            lookup.order[slot] = slot
        atom = int64(lookup.order[slot])
        system, site = int64(job.batch.atom_systems[atom]), (0.0, 0.0, 0.0)
        if integer(systems, system, SEARCHED):
            fractions, k = lookup.fractions, 3 * atom
            own = fractions[k], fractions[k + 1], fractions[k + 2]
            site = combine(own, matrix(systems, system, UPRIGHT))
            begin, end = systems.offsets[system], systems.offsets[system + 1]
            if lookup.method == ATOM_CENTRIC or lookup.method == PAIR_CENTRIC:
                entry = system << 32 | slot - begin
                lookup.bin_starts[slot] = first_at_least(lookup.keys, begin, end, entry)
            if lookup.method == PAIR_CENTRIC:
                before = slot - first_at_least(lookup.keys, begin, slot, lookup.keys[slot])
                if before % BLOCK == 0:  # the order of these tasks has no effect on the result
                    lookup.cell_tasks[atomic_add(job.status, CELL_TASKS, 1)] = slot
        lookup.sites.x[slot], lookup.sites.y[slot], lookup.sites.z[slot] = site


def assign_row_keys(job: Job) -> None:
    for row in range(thread_index(), job.batch.rows, thread_count()):
        job.lookup.unsorted_keys[row] = row_system(job.batch, row)
