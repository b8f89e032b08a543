"""Storing the new candidates of the systems that a Verlet list rebuilds.

`update.py` launches these kernels. The list is not written before `store_rebuilt` runs, so an error
leaves it unchanged. The scan then writes the entries.
"""

from ...._runtime.cuda.intrinsics import (
    BLOCK,
    WARP,
    block_index,
    count_bits,
    int64,
    lane,
    strided,
    sync_block,
    thread_count,
    thread_in_block,
    thread_index,
    warp_count,
    warp_index,
)
from ...core.geometry import Vector
from ...core.search_cell import basis_of
from ...core.verlet_criterion import (
    VALID,
    place_systems,
    put_vector,
    reference_position,
    store_lattice,
    store_scales,
)
from ...core.verlet_state import ATOM_ENTRIES, MAX_ENTRIES
from ..access import (
    first_row,
    grouped_atom,
    integer,
    is_idle,
    matrix,
    read_real,
    read_vector,
    real,
    system_at,
)
from ..codes import Image, entry_of
from ..grid import wrap_point
from ..lanes import WARP_BITS, group_of_size
from ..methods.cluster_tile import cluster_count, cluster_range, for_nearby_clusters
from ..phases.cumsum import next_sums, total_of
from ..phases.rows import Row, open_row
from ..phases.scan import record_count
from ..phases.survey import given_cell
from ..records import (
    ANY_NEEDS_REBUILD,
    BASIS_TO_CELL,
    CELL,
    CUTOFF,
    DIAMETER,
    ENTRIES,
    ERROR_BOUND,
    FAULT,
    FIRST_BAD_INPUT,
    IMAGES,
    NEARBY_CLUSTERS,
    SEARCHED,
    UNIT,
    CudaJob,
)


def _is_written(job: CudaJob, system: int) -> bool:
    return integer(job.systems, system, SEARCHED) != 0 and job.verlet.next_ranges.valid[system] != 0


def _entries_before(job: CudaJob, system: int, sorted_index: int) -> int:
    """Within the system."""
    return job.out.sums[sorted_index] - job.out.sums[job.systems.offsets[system]]


def _first_entry(job: CudaJob, system: int, sorted_index: int) -> int:
    return job.verlet.next_ranges.begins[system] + _entries_before(job, system, sorted_index)


def _record_clusters(
    job: CudaJob, row: Row, image: Image, first: int, near: int, found: int
) -> int:
    if job.verlet.writes and near >> lane() & 1:
        begin = job.systems.offsets[row.owner.system]
        start = _first_entry(job, row.owner.system, begin + (row.sorted_index - begin & -WARP))
        k = start + found + count_bits(near & (1 << lane()) - 1)
        job.verlet.entries[k] = entry_of(job.systems, row.owner.system, first + lane(), image)
    return found + count_bits(near)


def pair_clusters(job: CudaJob) -> None:
    """Replaces the scan for `cluster_tile`. All entries of a cluster count for its first atom."""
    batch = job.batch
    for cluster in strided(warp_index(), cluster_count(batch.atoms, batch.systems), warp_count()):
        begin, end = cluster_range(job.systems, batch.systems, cluster)
        if begin < end:
            present = begin + lane() < end
            row = open_row(job, group_of_size(0), min(begin + lane(), end - 1), present, 1.0)
            if not job.verlet.writes or _is_written(job, row.owner.system):
                found = for_nearby_clusters(job, row, _record_clusters, 0)
                if present and not job.verlet.writes:
                    record_count(job, row, found if lane() == 0 else 0)


def _new_entries(job: CudaJob, sorted_index: int) -> int:
    if not integer(job.systems, system_at(job, sorted_index), SEARCHED):
        return 0
    atom = grouped_atom(job, job.lookup.order[sorted_index])
    is_counted = job.lookup.method == NEARBY_CLUSTERS or first_row(job.batch, atom) < job.batch.rows
    return int64(job.out.atom_counts[atom]) if is_counted else 0


def _sum_entries(job: CudaJob) -> None:
    atoms, bits = job.batch.atoms, job.lookup.chunk_bits
    for chunk in strided(warp_index(), (atoms >> bits) + 1, warp_count()):
        before = total_of(job.out.totals, 0, chunk)
        for first in strided(chunk << bits, min(chunk + 1 << bits, atoms + 1), WARP):
            index = first + lane()
            own, before = next_sums(before, _new_entries(job, index) if index < atoms else 0)
            if index <= atoms:
                job.out.sums[index] = own


def _place_systems(job: CudaJob) -> None:
    """One block decides where the entries of each system will begin."""
    state = job.verlet
    for system in strided(thread_in_block(), job.batch.systems, BLOCK):
        needed = min(state.new_entries[system], MAX_ENTRIES + 1)
        is_valid = state.statuses[system] == VALID
        state.next_ranges.needed[system] = state.ranges.needed[system] if is_valid else needed
        faulty = job.status[FIRST_BAD_INPUT] or integer(job.systems, system, FAULT)
        state.next_ranges.valid[system] = not faulty
        state.saved_begins[system] = state.ranges.begins[system]
    sync_block()
    if thread_in_block() == 0:
        job.status[ENTRIES] = place_systems(
            state.next_ranges, state.statuses, job.batch.systems, state.capacity
        )


def _move_entries(job: CudaJob, saves: bool) -> None:
    """Copy the entries of the systems that stay valid: into the scratch memory, or back."""
    state, systems = job.verlet, job.batch.systems
    if systems < 2:  # a single system that stays valid is not rebuilt at all
        return
    system_warps = max(warp_count() // systems, 1)
    for task in strided(warp_index(), systems * system_warps, warp_count()):
        system = task // system_warps
        if state.statuses[system] != VALID:
            continue
        first, step = task % system_warps * WARP + lane(), system_warps * WARP
        if saves:
            begin = state.ranges.begins[system]
            for k in strided(begin + first, begin + state.ranges.needed[system], step):
                state.saved[k] = state.entries[k]
        elif state.saved_begins[system] != state.next_ranges.begins[system]:
            source, target = state.saved_begins[system], state.next_ranges.begins[system]
            for k in strided(first, state.next_ranges.needed[system], step):
                state.entries[target + k] = state.saved[source + k]


def place_entries(job: CudaJob) -> None:
    if not is_idle(job):
        _sum_entries(job)
        _move_entries(job, True)
        if block_index() == 0:
            _place_systems(job)


def store_rebuilt(job: CudaJob) -> None:
    """Write all of the list but the new entries, and tell the scan where those go."""
    _store_systems(job)
    if not is_idle(job):
        _move_entries(job, False)
        for sorted_index in strided(thread_index(), job.batch.atoms, thread_count()):
            _store_row(job, sorted_index)


def _store_systems(job: CudaJob) -> None:
    """Store each system's cell and range of entries, and the search cells of those rebuilt."""
    state = job.verlet
    for system in strided(thread_index(), job.batch.systems, thread_count()):
        store_last_update(job, system)
        if job.status[ANY_NEEDS_REBUILD]:
            state.ranges.begins[system] = state.next_ranges.begins[system]
            state.ranges.needed[system] = state.next_ranges.needed[system]
            state.ranges.valid[system] = state.next_ranges.valid[system]
        if _is_written(job, system):
            store_search_cell(job, system)


def store_last_update(job: CudaJob, system: int) -> None:
    state, batch = job.verlet, job.batch
    state.rebuilt[system] = state.statuses[system] != VALID
    for k in range(9):
        given = batch.cell.width != 0
        value = read_real(batch.cell, 3 * system * batch.cell_stride + k) if given else 0.0
        state.cells[9 * system + k] = value


def store_search_cell(job: CudaJob, system: int) -> None:
    systems, state, batch = job.systems, job.verlet, job.batch
    cell, _, periodic = given_cell(batch, system)
    images = (
        float(integer(systems, system, IMAGES)),
        float(integer(systems, system, IMAGES + 1)),
        float(integer(systems, system, IMAGES + 2)),
    )
    store_lattice(
        state.search_cells,
        system,
        cell,
        periodic,
        matrix(systems, system, BASIS_TO_CELL),
        images,
    )
    scales = (
        real(systems, system, UNIT),
        real(systems, system, ERROR_BOUND),
        real(systems, system, DIAMETER),
    )
    layout = WARP_BITS * (job.lookup.method == NEARBY_CLUSTERS), int64(ATOM_ENTRIES)
    store_scales(
        state.search_cells,
        system,
        scales,
        real(systems, system, CUTOFF),
        job.rules.skin,
        layout,
    )


def store_reference_position(job: CudaJob, system: int, grouped_index: int) -> Vector:
    """Returns the whole cells of the search basis between it and the atom."""
    systems, point = job.systems, read_vector(job.batch.positions, grouped_atom(job, grouped_index))
    basis = basis_of(matrix(systems, system, BASIS_TO_CELL), matrix(systems, system, CELL))
    cells = wrap_point(systems, system, point)[0]
    reference = reference_position(basis, point, cells)
    put_vector(job.verlet.reference_positions, 3 * grouped_index, reference)
    return cells


def _store_row(job: CudaJob, sorted_index: int) -> None:
    state, systems, system = job.verlet, job.systems, system_at(job, sorted_index)
    if not integer(systems, system, SEARCHED):
        return
    grouped_index = job.lookup.order[sorted_index]
    atom, is_written = grouped_atom(job, grouped_index), _is_written(job, system)
    row = first_row(job.batch, atom)
    if row < job.batch.rows:
        job.out.starts[row] = _first_entry(job, system, sorted_index)
        job.out.counts[row] = _new_entries(job, sorted_index) if is_written else 0
    if is_written:
        store_reference_position(job, system, grouped_index)
        state.order[sorted_index], state.sorted_indices[grouped_index] = grouped_index, sorted_index
        state.ends[sorted_index] = _entries_before(job, system, sorted_index + 1)
