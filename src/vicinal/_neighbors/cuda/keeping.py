"""Which systems of a Verlet list must be searched, and keeping what that search finds.

Nothing of the list is written before `save_entries`, so an error leaves it whole.
"""

from ..._runtime.cuda.intrinsics import (
    WARP,
    count_bits,
    int64,
    lane,
    thread_count,
    thread_index,
    warp_count,
    warp_index,
)
from ..drift import HOLDS, STALE, home_of, keep_lattice, keep_scales, place_systems, put_vector
from ..frame import bit_length
from ..kept import MOST_ENTRIES, UNORDERED
from ..searching import first_at_least
from .access import integer, matrix, read_flag, read_real, read_vector, real, set_integer
from .cluster_tile import cluster_count, cluster_slots, for_nearby_clusters
from .codes import Image, decode, frame_of, image_count, image_place
from .index import cells_from_home
from .listed import judge_atom, judge_cell, slot_system
from .records import (
    ANY_STALE,
    CLUSTER_TILE,
    CUTOFF,
    DIAMETER,
    ENTRIES,
    FAULT,
    FIRST_REFUSAL,
    IMAGES,
    SEARCHED,
    SLACK,
    TO_GIVEN,
    UNIT,
    Job,
)
from .rows import Row, first_row, open_row
from .survey import given_cell

_CLUSTER_BITS = 5  # a cluster is a warp


def _condemn(job: Job, system: int) -> None:
    job.kept.verdicts[system] = STALE
    job.status[ANY_STALE] = 1


def judge_cells(job: Job) -> None:
    systems, kept = job.systems, job.kept
    for system in range(thread_index(), job.batch.systems, thread_count()):
        kept.verdicts[system] = HOLDS
        faulty = job.status[FIRST_REFUSAL] or integer(systems, system, FAULT)
        if (
            faulty
            or read_flag(kept.force, system)
            or not kept.places.valid[system]
            or (integer(systems, system, SEARCHED) and judge_cell(job, system) != HOLDS)
        ):
            _condemn(job, system)


def judge_atoms(job: Job) -> None:
    for number in range(thread_index(), job.batch.atoms, thread_count()):
        system = slot_system(job, number)
        if job.kept.verdicts[system] == HOLDS and judge_atom(job, system, number)[0] != HOLDS:
            _condemn(job, system)


def leave_out_kept(job: Job) -> None:
    for system in range(thread_index(), job.batch.systems, thread_count()):
        if job.kept.verdicts[system] == HOLDS:
            set_integer(job.systems, system, SEARCHED, 0)


def _is_written(job: Job, system: int) -> bool:
    return integer(job.systems, system, SEARCHED) != 0 and job.kept.next.valid[system] != 0


def _first_entry(job: Job, system: int, slot: int) -> int:
    sums = job.kept.sums
    return job.kept.next.begins[system] + sums[slot] - sums[job.systems.offsets[system]]


def _entry(job: Job, system: int, cluster: int, image: Image) -> int:
    bits = bit_length(image_count(job.systems, system) - 1)
    return cluster << bits | image_place(job.systems, system, image)


def _note_clusters(job: Job, row: Row, image: Image, first: int, near: int, found: int) -> int:
    if job.kept.writes and near >> lane() & 1:
        begin = job.systems.offsets[row.system]
        start = _first_entry(job, row.system, begin + (row.slot - begin & -WARP))
        k = start + found + count_bits(near & (1 << lane()) - 1)
        job.kept.entries[k] = _entry(job, row.system, first + lane(), image)
    return found + count_bits(near)


def pair_clusters(job: Job) -> None:
    """In place of a scan. The first slot of a cluster counts all its entries."""
    batch = job.batch
    for cluster in range(warp_index(), cluster_count(batch.atoms, batch.systems), warp_count()):
        begin, end = cluster_slots(job.systems, batch.systems, cluster)
        if begin < end:
            row = open_row(job, min(begin + lane(), end - 1), begin + lane() < end, 1.0)
            if not job.kept.writes or _is_written(job, row.system):
                found = for_nearby_clusters(job, row, _note_clusters, 0)
                if begin + lane() < end and not job.kept.writes:
                    job.kept.sums[row.slot] = found if lane() == 0 else 0


def count_entries(job: Job) -> None:
    batch = job.batch
    for slot in range(thread_index(), batch.atoms, thread_count()):
        atom = int64(job.lookup.order[slot])
        if not integer(job.systems, int64(batch.atom_systems[atom]), SEARCHED):
            job.kept.sums[slot] = 0
        elif job.lookup.method != CLUSTER_TILE:
            has_row = first_row(batch, atom) < batch.rows
            job.kept.sums[slot] = job.out.atom_counts[atom] if has_row else 0


def measure_systems(job: Job) -> None:
    kept, offsets = job.kept, job.systems.offsets
    for system in range(thread_index(), job.batch.systems, thread_count()):
        needed = min(kept.sums[offsets[system + 1]] - kept.sums[offsets[system]], MOST_ENTRIES + 1)
        holds = kept.verdicts[system] == HOLDS
        kept.next.needed[system] = kept.places.needed[system] if holds else needed
        faulty = job.status[FIRST_REFUSAL] or integer(job.systems, system, FAULT)
        kept.next.valid[system] = not faulty


def find_room(job: Job) -> None:
    if thread_index() == 0 and job.status[ANY_STALE]:
        kept = job.kept
        job.status[ENTRIES] = place_systems(kept.next, kept.verdicts, job.batch.systems, kept.room)


def _move_entries(job: Job, saves: bool) -> None:
    """Of the systems that keep theirs but must make way, into the scratch memory or back."""
    kept, systems = job.kept, job.batch.systems if job.status[ANY_STALE] else 0
    shares = max(warp_count() // max(systems, 1), 1)
    for task in range(warp_index(), systems * shares, warp_count()):
        system = task // shares
        source, target = int64(kept.places.begins[system]), int64(kept.next.begins[system])
        if kept.verdicts[system] == HOLDS and source != target:
            for k in range(task % shares * WARP + lane(), kept.next.needed[system], shares * WARP):
                if saves:
                    kept.saved[target + k] = kept.entries[source + k]
                else:
                    kept.entries[target + k] = kept.saved[target + k]


def save_entries(job: Job) -> None:
    _move_entries(job, True)


def open_rows(job: Job) -> None:
    """Put the saved entries back, and tell the scan where the others go."""
    _move_entries(job, False)
    batch, out, sums = job.batch, job.out, job.kept.sums
    for slot in range(thread_index(), batch.atoms, thread_count()):
        atom = int64(job.lookup.order[slot])
        system, row = int64(batch.atom_systems[atom]), first_row(batch, atom)
        if row < batch.rows and integer(job.systems, system, SEARCHED):
            out.starts[row] = _first_entry(job, system, slot)
            out.counts[row] = sums[slot + 1] - sums[slot] if _is_written(job, system) else 0


def keep_systems(job: Job) -> None:
    systems, kept, batch = job.systems, job.kept, job.batch
    for system in range(thread_index(), batch.systems, thread_count()):
        kept.rebuilt[system] = kept.verdicts[system] != HOLDS
        for k in range(9):
            given = batch.cell.width != 0
            value = read_real(batch.cell, 3 * system * batch.cell_stride + k) if given else 0.0
            kept.cells[9 * system + k] = value
        if job.status[ANY_STALE]:
            kept.places.begins[system] = kept.next.begins[system]
            kept.places.needed[system] = kept.next.needed[system]
            kept.places.valid[system] = kept.next.valid[system]
        if _is_written(job, system):
            cell, _, periodic = given_cell(batch, system)
            images = (
                float(integer(systems, system, IMAGES)),
                float(integer(systems, system, IMAGES + 1)),
                float(integer(systems, system, IMAGES + 2)),
            )
            keep_lattice(
                kept.frames, system, cell, periodic, matrix(systems, system, TO_GIVEN), images
            )
            scales = (
                real(systems, system, UNIT),
                real(systems, system, SLACK),
                real(systems, system, DIAMETER),
            )
            layout = _CLUSTER_BITS * (job.lookup.method == CLUSTER_TILE), int64(UNORDERED)
            keep_scales(
                kept.frames, system, scales, real(systems, system, CUTOFF), job.rules.skin, layout
            )


def _number(job: Job, system: int, atom: int) -> int:
    """Of an atom, when they are counted system by system."""
    begin, end = job.systems.offsets[system], job.systems.offsets[system + 1]
    return (
        first_at_least(job.lookup.labels, begin, end, atom) if job.batch.batch_idx.width else atom
    )


def keep_rows(job: Job) -> None:
    """A warp turns the codes of a slot into entries."""
    kept, systems = job.kept, job.systems
    for slot in range(warp_index(), job.batch.atoms if job.status[ANY_STALE] else 0, warp_count()):
        atom = int64(job.lookup.order[slot])
        system = int64(job.batch.atom_systems[atom])
        if not _is_written(job, system):
            continue
        begin, end = _first_entry(job, system, slot), _first_entry(job, system, slot + 1)
        if lane() == 0:
            point = read_vector(job.batch.positions, atom)
            home = home_of(kept.frames, system, point, cells_from_home(systems, system, point)[0])
            number = _number(job, system, atom)
            put_vector(kept.homes, 3 * number, home)
            kept.order[slot], kept.slots[number] = number, slot
            kept.ends[slot] = end - kept.next.begins[system]
        frame = frame_of(systems, job.lookup, system)
        for k in range(begin + lane(), begin if job.lookup.method == CLUSTER_TILE else end, WARP):
            other, image = decode(frame, int64(kept.entries[k]))
            within = _number(job, system, other) - systems.offsets[system]
            kept.entries[k] = _entry(job, system, within, image)
