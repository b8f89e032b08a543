"""Storing the new candidates of the systems that a Verlet list rebuilds.

`update.py` launches these kernels. The list is not written before `save_entries` has run, so an
error leaves it unchanged.
"""

from ...._runtime.cuda.intrinsics import (
    WARP,
    count_bits,
    int64,
    lane,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ...core.bisection import lower_bound
from ...core.search_cell import bit_length
from ...core.verlet_criterion import (
    VALID,
    place_systems,
    put_vector,
    reference_position,
    store_lattice,
    store_scales,
)
from ...core.verlet_state import MAX_ENTRIES, UNORDERED
from ..access import integer, matrix, read_real, read_vector, real
from ..codes import Image, codec_of, decode, image_count, image_place
from ..methods.cluster_tile import cluster_count, cluster_range, for_nearby_clusters
from ..phases.index import wrap_point
from ..phases.row_filter import Row, first_row, open_row
from ..phases.survey import given_cell
from ..records import (
    ANY_NEEDS_REBUILD,
    BASIS_TO_CELL,
    CLUSTER_TILE,
    CUTOFF,
    DIAMETER,
    ENTRIES,
    ERROR_BOUND,
    FAULT,
    FIRST_BAD_INPUT,
    IMAGES,
    SEARCHED,
    UNIT,
    CudaJob,
)

_CLUSTER_BITS = 5  # a cluster has one atom for each lane of a warp


def _is_written(job: CudaJob, system: int) -> bool:
    return integer(job.systems, system, SEARCHED) != 0 and job.verlet.next_ranges.valid[system] != 0


def _first_entry(job: CudaJob, system: int, sorted_index: int) -> int:
    sums = job.verlet.sums
    return (
        job.verlet.next_ranges.begins[system]
        + sums[sorted_index]
        - sums[job.systems.offsets[system]]
    )


def _entry(job: CudaJob, system: int, cluster: int, image: Image) -> int:
    bits = bit_length(image_count(job.systems, system) - 1)
    return cluster << bits | image_place(job.systems, system, image)


def _record_clusters(
    job: CudaJob, row: Row, image: Image, first: int, near: int, found: int
) -> int:
    if job.verlet.writes and near >> lane() & 1:
        begin = job.systems.offsets[row.system]
        start = _first_entry(job, row.system, begin + (row.sorted_index - begin & -WARP))
        k = start + found + count_bits(near & (1 << lane()) - 1)
        job.verlet.entries[k] = _entry(job, row.system, first + lane(), image)
    return found + count_bits(near)


def pair_clusters(job: CudaJob) -> None:
    """Replaces the scan for `cluster_tile`. All entries of a cluster count for its first atom."""
    batch = job.batch
    for cluster in range(warp_index(), cluster_count(batch.atoms, batch.systems), warp_count()):
        begin, end = cluster_range(job.systems, batch.systems, cluster)
        if begin < end:
            row = open_row(job, min(begin + lane(), end - 1), begin + lane() < end, 1.0)
            if not job.verlet.writes or _is_written(job, row.system):
                found = for_nearby_clusters(job, row, _record_clusters, 0)
                if begin + lane() < end and not job.verlet.writes:
                    job.verlet.sums[row.sorted_index] = found if lane() == 0 else 0


def count_entries(job: CudaJob) -> None:
    batch = job.batch
    for sorted_index in range(thread_index(), batch.atoms, thread_count()):
        atom = int64(job.lookup.order[sorted_index])
        if not integer(job.systems, int64(batch.atom_systems[atom]), SEARCHED):
            job.verlet.sums[sorted_index] = 0
        elif job.lookup.method != CLUSTER_TILE:
            has_row = first_row(batch, atom) < batch.rows
            job.verlet.sums[sorted_index] = job.out.atom_counts[atom] if has_row else 0


def count_system_entries(job: CudaJob) -> None:
    state, offsets = job.verlet, job.systems.offsets
    for system in range(thread_index(), job.batch.systems, thread_count()):
        needed = min(state.sums[offsets[system + 1]] - state.sums[offsets[system]], MAX_ENTRIES + 1)
        is_valid = state.statuses[system] == VALID
        state.next_ranges.needed[system] = state.ranges.needed[system] if is_valid else needed
        faulty = job.status[FIRST_BAD_INPUT] or integer(job.systems, system, FAULT)
        state.next_ranges.valid[system] = not faulty


def place_entries(job: CudaJob) -> None:
    """One thread decides where the entries of each system will begin."""
    if thread_index() == 0 and job.status[ANY_NEEDS_REBUILD]:
        state = job.verlet
        job.status[ENTRIES] = place_systems(
            state.next_ranges, state.statuses, job.batch.systems, state.capacity
        )


def _move_entries(job: CudaJob, saves: bool) -> None:
    """Copy the entries of valid systems that must move, into the scratch memory or back."""
    state, systems = job.verlet, job.batch.systems if job.status[ANY_NEEDS_REBUILD] else 0
    system_warps = max(warp_count() // max(systems, 1), 1)
    for task in range(warp_index(), systems * system_warps, warp_count()):
        system = task // system_warps
        source, target = int64(state.ranges.begins[system]), int64(state.next_ranges.begins[system])
        if state.statuses[system] == VALID and source != target:
            for k in range(
                task % system_warps * WARP + lane(),
                state.next_ranges.needed[system],
                system_warps * WARP,
            ):
                if saves:
                    state.saved[target + k] = state.entries[source + k]
                else:
                    state.entries[target + k] = state.saved[target + k]


def save_entries(job: CudaJob) -> None:
    _move_entries(job, True)


def prepare_rows(job: CudaJob) -> None:
    """Put the saved entries in their new place, and tell the scan where to write the others."""
    _move_entries(job, False)
    batch, out, sums = job.batch, job.out, job.verlet.sums
    for sorted_index in range(thread_index(), batch.atoms, thread_count()):
        atom = int64(job.lookup.order[sorted_index])
        system, row = int64(batch.atom_systems[atom]), first_row(batch, atom)
        if row < batch.rows and integer(job.systems, system, SEARCHED):
            out.starts[row] = _first_entry(job, system, sorted_index)
            out.counts[row] = (
                sums[sorted_index + 1] - sums[sorted_index] if _is_written(job, system) else 0
            )


def store_systems(job: CudaJob) -> None:
    """Store each system's cell and range of entries, and the search cells of those rebuilt."""
    systems, state, batch = job.systems, job.verlet, job.batch
    for system in range(thread_index(), batch.systems, thread_count()):
        state.rebuilt[system] = state.statuses[system] != VALID
        for k in range(9):
            given = batch.cell.width != 0
            value = read_real(batch.cell, 3 * system * batch.cell_stride + k) if given else 0.0
            state.cells[9 * system + k] = value
        if job.status[ANY_NEEDS_REBUILD]:
            state.ranges.begins[system] = state.next_ranges.begins[system]
            state.ranges.needed[system] = state.next_ranges.needed[system]
            state.ranges.valid[system] = state.next_ranges.valid[system]
        if _is_written(job, system):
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
            layout = _CLUSTER_BITS * (job.lookup.method == CLUSTER_TILE), int64(UNORDERED)
            store_scales(
                state.search_cells,
                system,
                scales,
                real(systems, system, CUTOFF),
                job.rules.skin,
                layout,
            )


def _grouped_index(job: CudaJob, system: int, atom: int) -> int:
    """An atom's index when the atoms are counted system by system."""
    begin, end = job.systems.offsets[system], job.systems.offsets[system + 1]
    return lower_bound(job.lookup.labels, begin, end, atom) if job.batch.batch_idx.width else atom


def store_rows(job: CudaJob) -> None:
    """A warp stores an atom's reference position, and turns the codes of its row into entries."""
    state, systems = job.verlet, job.systems
    for sorted_index in range(
        warp_index(), job.batch.atoms if job.status[ANY_NEEDS_REBUILD] else 0, warp_count()
    ):
        atom = int64(job.lookup.order[sorted_index])
        system = int64(job.batch.atom_systems[atom])
        if not _is_written(job, system):
            continue
        begin, end = (
            _first_entry(job, system, sorted_index),
            _first_entry(job, system, sorted_index + 1),
        )
        if lane() == 0:
            point = read_vector(job.batch.positions, atom)
            reference = reference_position(
                state.search_cells, system, point, wrap_point(systems, system, point)[0]
            )
            grouped_index = _grouped_index(job, system, atom)
            put_vector(state.reference_positions, 3 * grouped_index, reference)
            state.order[sorted_index], state.sorted_indices[grouped_index] = (
                grouped_index,
                sorted_index,
            )
            state.ends[sorted_index] = end - state.next_ranges.begins[system]
        codec = codec_of(systems, job.lookup, system)
        for k in range(begin + lane(), begin if job.lookup.method == CLUSTER_TILE else end, WARP):
            other, image = decode(codec, int64(state.entries[k]))
            within = _grouped_index(job, system, other) - systems.offsets[system]
            state.entries[k] = _entry(job, system, within, image)
