"""A Verlet list's candidates as a method: follow the atoms, then test each row's entries."""

import numpy as np

from ..._runtime.cuda.intrinsics import int64, lane, thread_count, thread_index
from ..drift import (
    MOTION,
    NEW_FILTER_SLACK,
    NEW_SLACK,
    OFFSETS,
    STALE,
    entry_range,
    follow_atom,
    follow_cell,
    matrix_at,
    steady_motion,
    vector_at,
)
from ..frame import NOT_FINITE, TOO_MANY_IMAGES, bit_length
from ..geometry import Vector, combine, minus
from ..kept import CLUSTER_BITS, FRAME
from ..kept import IMAGES as KEPT_IMAGES
from ..kept import TO_GIVEN as KEPT_TO_GIVEN
from ..kept import UNIT as KEPT_UNIT
from ..refusals import CODE_BITS
from ..searching import first_at_least
from .access import integer, matrix, note_first, read_vector, set_integer, set_matrix, set_real
from .codes import image_at, image_count
from .records import (
    FAULT,
    FILTER_SLACK,
    FIRST_STALE,
    IMAGE_BITS,
    IMAGES,
    SEARCHED,
    SLACK,
    TO_GIVEN,
    UNIT,
    UNWRAPPED,
    UPRIGHT,
    Job,
)
from .rows import Row, no_pairs, scan_around, search_row
from .survey import given_cell


def slot_system(job: Job, slot: int) -> int:
    return first_at_least(job.systems.offsets, 1, job.batch.systems, slot + 1) - 1


def judge_cell(job: Job, system: int) -> int:
    """For a system that has atoms and valid candidates."""
    kept, (cell, _, periodic) = job.kept, given_cell(job.batch, system)
    first_home = vector_at(kept.homes, 3 * job.systems.offsets[system])
    return follow_cell(kept.frames, kept.motions, system, cell, periodic, first_home)


def grouped_atom(job: Job, number: int) -> int:
    """The atom that has this number when they are counted system by system."""
    return int64(job.lookup.labels[number]) if job.batch.batch_idx.width else number


def judge_atom(job: Job, system: int, number: int) -> tuple[int, Vector, Vector, float]:
    kept, point = job.kept, read_vector(job.batch.positions, grouped_atom(job, number))
    steady = steady_motion(kept.motions, system)
    return follow_atom(kept.motions, system, steady, point, vector_at(kept.homes, 3 * number))


def _spoil(job: Job, system: int) -> None:
    set_integer(job.systems, system, FAULT, NOT_FINITE)
    note_first(job.status, FIRST_STALE, system)


def adopt_frames(job: Job) -> None:
    """After the survey, put the frames of the candidates in place of its own."""
    systems, kept = job.systems, job.kept
    for system in range(thread_index(), job.batch.systems, thread_count()):
        if not kept.places.valid[system]:
            set_integer(systems, system, SEARCHED, 0)
            _spoil(job, system)
        if not integer(systems, system, SEARCHED):
            continue
        if judge_cell(job, system) == STALE:
            _spoil(job, system)
        k, m = FRAME * system, MOTION * system
        set_matrix(systems, system, TO_GIVEN, matrix_at(kept.frames, k + KEPT_TO_GIVEN))
        set_matrix(systems, system, UPRIGHT, matrix_at(kept.motions, m + OFFSETS))
        set_real(systems, system, UNIT, kept.frames[k + KEPT_UNIT])
        set_real(systems, system, SLACK, kept.motions[m + NEW_SLACK])
        set_real(systems, system, FILTER_SLACK, kept.motions[m + NEW_FILTER_SLACK])
        bits = bit_length(systems.offsets[system + 1] - systems.offsets[system])
        for axis in range(3):
            images = int64(kept.frames[k + KEPT_IMAGES + axis])
            set_integer(systems, system, IMAGES + axis, images)
            set_integer(systems, system, IMAGE_BITS + axis, bit_length(2 * images))
            bits += bit_length(2 * images)
        if bits > CODE_BITS:  # the host, which packs its codes tighter, has found them
            set_integer(systems, system, SEARCHED, 0)
            set_integer(systems, system, FAULT, TOO_MANY_IMAGES)
            note_first(job.status, FIRST_STALE, system)


def place_kept_sites(job: Job) -> None:
    lookup, systems = job.lookup, job.systems
    for number in range(thread_index(), job.batch.atoms, thread_count()):
        system, atom = slot_system(job, number), grouped_atom(job, number)
        if not integer(systems, system, SEARCHED):
            lookup.order[number] = atom
            continue
        slot, (verdict, cells, site, _) = (
            int64(job.kept.slots[number]),
            judge_atom(job, system, number),
        )
        if verdict == STALE:
            _spoil(job, system)
        shift = combine(cells, matrix(systems, system, TO_GIVEN))
        for k in range(3):
            lookup.wraps[3 * atom + k] = int64(shift[k])
        if cells[0] != 0.0 or cells[1] != 0.0 or cells[2] != 0.0:
            set_integer(systems, system, UNWRAPPED, 1)
        lookup.order[slot] = atom
        lookup.sites.x[slot], lookup.sites.y[slot], lookup.sites.z[slot] = site


def _entries(job: Job, row: Row) -> int:
    found = no_pairs(job, row)
    if not row.active:
        return found
    systems, system, kept, sites = job.systems, row.system, job.kept, job.lookup.sites
    slots = systems.offsets[system], systems.offsets[system + 1]
    cluster_bits = int64(kept.frames[FRAME * system + CLUSTER_BITS])
    bits = bit_length(image_count(systems, system) - 1)
    begin, end = entry_range(kept.ends, slots, row.slot, cluster_bits)
    own = (
        np.float64(sites.x[row.slot]),
        np.float64(sites.y[row.slot]),
        np.float64(sites.z[row.slot]),
    )
    for k in range(begin, end):
        entry = int64(kept.entries[kept.places.begins[system] + k]) & 0xFFFFFFFF
        a, b, c = image = image_at(systems, system, entry & (1 << bits) - 1)
        offset = combine((float(a), float(b), float(c)), matrix(systems, system, UPRIGHT))
        first = slots[0] + (entry >> bits << cluster_bits)
        first = first if cluster_bits else int64(kept.slots[first])
        run = sites, int64(0), first, min(first + (1 << cluster_bits), slots[1])
        found = scan_around(job, row, image, minus(own, offset), run, found)
    return found


def listed(job: Job) -> None:
    for first in range(thread_index() - lane(), job.batch.atoms, thread_count()):
        search_row(job, first + lane(), first + lane() < job.batch.atoms, _entries)
