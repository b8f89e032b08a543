"""For a Verlet list, in place of the survey and the index: follow the cells and the atoms."""

import math

from ..._runtime import simd
from ..._runtime.compiler import bits_of, fetch_add, fetch_max, helper, kernel
from ..drift import (
    HOLDS,
    MOTION,
    NEW_FILTER_SLACK,
    NEW_SLACK,
    OFFSETS,
    STALE,
    follow_atom,
    follow_cell,
    matrix_at,
    put_vector,
    steady_motion,
    vector_at,
)
from ..frame import NOT_FINITE, SOUND, bit_length
from ..geometry import combine
from ..kept import CLUSTER_BITS, FRAME, IMAGES, LAYERED, ROW_ORDER, SLACK, SORTED, TO_GIVEN, UNIT
from .access import position, system_parts
from .index import list_images
from .listed import entries_of
from .row_filter import NOWHERE
from .state import LISTED, SKIPPED, Job, System, Worker

_ATOMS_PER_MARKED = 12  # with more wraps than that, nearly every row has some


@kernel
def adopt_frames(job: Job, keeps_order: bool, all_rows: bool) -> None:
    """In place of the survey. A system with no valid candidates counts as faulty."""
    kept = job.kept
    job.image_total = job.searched_atoms = 0
    job.expected_pairs, job.any_reduced = 0.0, False
    for index in range(job.system_count):
        system, k = job.systems[index], FRAME * index
        system.fault, verdict = SOUND if kept.valid[index] else NOT_FINITE, HOLDS
        if system.fault:
            system.method, verdict = SKIPPED, STALE
        if system.method != SKIPPED:
            first_home = vector_at(kept.homes, 3 * system.begin)
            verdict = follow_cell(
                kept.frames, kept.motions, index, system.cell, system.periodic, first_home
            )
            if keeps_order and kept.frames[k + ROW_ORDER] != SORTED:
                verdict = STALE
            _adopt(job, system, index)
            system.marks_wraps = all_rows and not system.cluster_bits
            system.images_begin = job.image_total
            job.image_total += system.image_count
            job.searched_atoms += system.end - system.begin
            job.expected_pairs += kept.needed[index] << system.cluster_bits
            job.any_reduced |= system.reduced
        kept.verdicts[index] = verdict


@helper
def _adopt(job: Job, system: System, index: int) -> None:
    frames, motions, k, m = job.kept.frames, job.kept.motions, FRAME * index, MOTION * index
    picked, system.to_given = system.to_given, matrix_at(frames, k + TO_GIVEN)
    system.method, system.reduced, system.unwrapped = LISTED, picked != system.to_given, False
    system.unit, system.upright = frames[k + UNIT], matrix_at(motions, m + OFFSETS)
    system.slack, system.filter_slack = motions[m + NEW_SLACK], motions[m + NEW_FILTER_SLACK]
    system.largest_shift = 0.0 if frames[k + SLACK] < 1.0 else frames[k + SLACK]
    system.cluster_bits, system.entries_begin = (
        int(frames[k + CLUSTER_BITS]),
        job.kept.begins[index],
    )
    system.image_count, system.layered = (
        1,
        frames[k + ROW_ORDER] == LAYERED and frames[k + SLACK] < 1.0,
    )
    for axis in range(3):
        system.axes[axis].images = int(frames[k + IMAGES + axis])
        system.image_count *= 2 * system.axes[axis].images + 1
    system.image_bits = bit_length(system.image_count - 1)


@kernel
def follow_atoms(job: Job, worker: Worker, places: bool) -> None:
    """Judge the candidates of each system, and if it `places`, lay out the sites."""
    for begin, end, index in system_parts(job, worker):
        system = job.systems[index]
        if places:
            _list_rows(job, system, begin, end)
        if system.method != SKIPPED:
            if places and begin == system.begin:
                list_images(job, system)
            _follow(job, system, index, begin, end, places)


@helper
def _list_rows(job: Job, system: System, begin: int, end: int) -> None:
    queue = job.queue
    for slot in range(begin, end):
        queue[slot] = slot
    for atom in range(begin, end if job.records_slots else begin):
        job.slots[atom] = atom if system.method == SKIPPED else job.kept.slots[atom]


@helper
def _follow(job: Job, system: System, index: int, begin: int, end: int, places: bool) -> None:
    kept, sites, worst, farthest = job.kept, job.sites, HOLDS, 0.0
    homes, motions, steady = kept.homes, kept.motions, steady_motion(kept.motions, index)
    records, wraps, clustered = job.records, job.wraps, system.cluster_bits > 0
    for atom in range(begin, end):
        point, home = position(job, atom), vector_at(homes, 3 * atom)
        verdict, cells, point, square = follow_atom(motions, index, steady, point, home)
        worst = max(worst, verdict)
        if places and verdict != STALE:
            farthest = max(farthest, square)
            simd.store_first(wraps, 4 * atom, simd.splat(0), 4)
            if cells[0] != 0.0 or cells[1] != 0.0 or cells[2] != 0.0:
                x, y, z = combine(cells, system.to_given)
                wraps[4 * atom], wraps[4 * atom + 1], wraps[4 * atom + 2] = int(x), int(y), int(z)
                _note_wraps(job, system, index, kept.slots[atom])
            if clustered:
                slot = kept.slots[atom]
                sites.x[slot], sites.y[slot], sites.z[slot] = point
                sites.codes[slot] = (atom - system.begin) << system.image_bits
            else:
                put_vector(records, 4 * atom, point)
                records[4 * atom + 3] = math.sqrt(square)
    fetch_max(kept.verdicts, index, worst)
    fetch_max(kept.drift_bits, index, bits_of(math.sqrt(farthest)))


@helper
def _note_wraps(job: Job, system: System, index: int, slot: int) -> None:
    """Candidates are mutual, so this atom's row names all the rows that its wraps concern."""
    if not system.unwrapped:
        system.unwrapped = True
    if system.marks_wraps:
        kept, (begin, end) = job.kept, entries_of(job, system, slot)
        if _ATOMS_PER_MARKED * fetch_add(kept.wrapped, index, 1) > system.end - system.begin:
            system.marks_wraps = False
        kept.near_wraps[kept.order[slot]] = True
        for k in range(begin, end):
            kept.near_wraps[system.begin + (kept.entries[k] >> system.image_bits)] = True


@kernel
def place_images(job: Job) -> None:
    """Give each image a record like a site's, with its offset and its number."""
    put_vector(job.records, 4 * job.atom_count, (NOWHERE, 0.0, 0.0))
    for index in range(job.system_count):
        system = job.systems[index]
        if system.method != SKIPPED:
            sides, place = system.axes, 4 * system.images_begin
            for a in range(-sides[0].images, sides[0].images + 1):
                for b in range(-sides[1].images, sides[1].images + 1):
                    for c in range(-sides[2].images, sides[2].images + 1):
                        offset = combine((float(a), float(b), float(c)), system.upright)
                        put_vector(job.image_records, place, offset)
                        job.image_numbers[place + 3] = job.images[place + 3]
                        place += 4
