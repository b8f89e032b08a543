"""The third phase: wrap the atoms, sort them by bin, and store their sites in that order.

The bins are counted and summed. Within a bin the atoms keep their order, so the sort is the same
on every run, though atomics build it.

Queries stay after the atoms of their system. They count for the entry of the table that follows
the last bin, so no row meets them.
"""

from ...._runtime.cuda.intrinsics import (
    atomic_add,
    atomic_exchange,
    int32,
    int64,
    single_bits,
    store_quad,
    strided,
    thread_count,
    thread_index,
)
from ...core.geometry import Vector, absolute, combine
from ...core.search_cell import TOO_FAR
from ...core.verlet_criterion import put_vector, vector_at
from ..access import (
    candidates_end,
    grouped_atom,
    integer,
    is_idle,
    is_query,
    matrix,
    read_vector,
    record_first,
    row_system,
    set_integer,
    system_at,
)
from ..codes import atom_code
from ..grid import AFTER_MORTON_CODES, sort_key, wrap_point
from ..lanes import Share, whole_batch
from ..records import (
    BAD_ATOM,
    BASIS_TO_CELL,
    FAULT,
    INTEGERS_SIZE,
    IS_BINNED,
    NEARBY_CLUSTERS,
    ROTATED_CELL,
    SEARCHED,
    UNWRAPPED,
    CudaJob,
    Lookup,
    SystemRecords,
)
from .cumsum import sum_in_chunks
from .survey import bounding_box, farthest_components


def store_wraps(job: CudaJob, system: int, grouped_index: int, cells: Vector) -> None:
    """Store the shift that undoes an atom's wrapping."""
    shift = combine(cells, matrix(job.systems, system, BASIS_TO_CELL))
    for k in range(3):
        job.lookup.wraps[3 * grouped_index + k] = int64(shift[k])
    if cells[0] != 0.0 or cells[1] != 0.0 or cells[2] != 0.0:
        set_integer(job.systems, system, UNWRAPPED, 1)


def store_site(
    job: CudaJob, system: int, grouped_index: int, sorted_index: int, site: Vector
) -> None:
    x, y, z = single_bits(site[0]), single_bits(site[1]), single_bits(site[2])
    code = atom_code(job.systems, system, grouped_index)
    store_quad(job.lookup.sites, sorted_index, (x, y, z, code))
    job.lookup.order[sorted_index] = grouped_index


def _is_binned(systems: SystemRecords, system: int) -> bool:
    return integer(systems, system, IS_BINNED) != 0 and integer(systems, system, SEARCHED) != 0


def _count_in_bin(lookup: Lookup, entry: int, atoms: int) -> None:
    atomic_add(lookup.bin_starts, entry, int32(atoms))
    if not lookup.systems_per_block:
        atomic_add(lookup.bin_totals, entry >> lookup.chunk_bits, atoms)


def _name_if_farthest(systems: SystemRecords, system: int, atom: int, point: Vector) -> None:
    own, farthest = absolute(point), farthest_components(bounding_box(systems, system))
    if max(own[0], own[1], own[2]) == max(farthest[0], farthest[1], farthest[2]):
        record_first(systems.integers, INTEGERS_SIZE * system + BAD_ATOM, atom)


def count_bins_of(job: CudaJob, share: Share) -> None:
    """Wrap each atom, and add it to its bin or give it the key of a merge sort."""
    lookup, systems = job.lookup, job.systems
    for grouped_index in strided(share.first_atom + share.thread, share.end_atom, share.threads):
        atom, system, key = grouped_atom(job, grouped_index), system_at(job, grouped_index), 0
        point = read_vector(job.batch.positions, atom)
        if integer(systems, system, SEARCHED):
            cells, fractions = wrap_point(systems, system, point)
            put_vector(lookup.fractions, 3 * grouped_index, fractions)
            store_wraps(job, system, grouped_index, cells)
            if _is_binned(systems, system):
                key = sort_key(systems, system, lookup.method, fractions)
        elif integer(systems, system, FAULT) == TOO_FAR:
            _name_if_farthest(systems, system, atom, point)
        if lookup.method == NEARBY_CLUSTERS:
            key += AFTER_MORTON_CODES * is_query(job.batch, atom)
            lookup.unsorted_keys[grouped_index] = int64(system) << 32 | key
        elif _is_binned(systems, system) and not is_query(job.batch, atom):
            lookup.atom_bins[grouped_index] = entry = systems.offsets[system] + key
            link = atomic_exchange(lookup.first_in_bin, entry, int32(grouped_index + 1))
            lookup.next_in_bin[grouped_index] = link
            _count_in_bin(lookup, entry, 1)
    if lookup.method != NEARBY_CLUSTERS:
        for system in strided(share.first_system + share.thread, share.end_system, share.threads):
            begin, end = systems.offsets[system], systems.offsets[system + 1]
            middle = candidates_end(systems, system)
            if begin < middle and not _is_binned(systems, system):
                _count_in_bin(lookup, begin, middle - begin)
            if middle < end:
                _count_in_bin(lookup, middle, end - middle)


def _place_in_bin(lookup: Lookup, grouped_index: int) -> int:
    entry = lookup.atom_bins[grouped_index]
    place, link = lookup.bin_starts[entry], lookup.first_in_bin[entry]
    while link:
        place, link = int32(place + (link <= grouped_index)), lookup.next_in_bin[link - 1]
    return int64(place)


def place_sites_of(job: CudaJob, share: Share) -> None:
    lookup, systems = job.lookup, job.systems
    for index in strided(share.first_atom + share.thread, share.end_atom, share.threads):
        system, grouped_index, sorted_index = system_at(job, index), index, index
        if not integer(systems, system, SEARCHED):
            lookup.order[index] = index
            continue
        if lookup.method == NEARBY_CLUSTERS:
            grouped_index = int64(lookup.order[index])
        elif _is_binned(systems, system) and index < candidates_end(systems, system):
            sorted_index = _place_in_bin(lookup, index)
        fractions = vector_at(lookup.fractions, 3 * grouped_index)
        site = combine(fractions, matrix(systems, system, ROTATED_CELL))
        store_site(job, system, grouped_index, sorted_index, site)


def count_bins(job: CudaJob) -> None:
    if not is_idle(job):
        count_bins_of(job, whole_batch(job))


def sum_bins(job: CudaJob) -> None:
    lookup = job.lookup
    if not is_idle(job):
        sum_in_chunks(lookup.bin_starts, job.batch.atoms, lookup.bin_totals, lookup.chunk_bits)


def place_sites(job: CudaJob) -> None:
    if not is_idle(job):
        place_sites_of(job, whole_batch(job))


def assign_row_keys(job: CudaJob) -> None:
    for row in strided(thread_index(), job.batch.rows, thread_count()):
        job.lookup.unsorted_keys[row] = row_system(job.batch, row)
