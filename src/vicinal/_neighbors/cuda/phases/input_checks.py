"""The first phase: check the arguments' values, and find each system's size and bounding box.

Sizes are counted, never taken from `batch_ptr`, so later kernels stay in bounds whatever it holds.
"""

import math

import numpy as np

from ...._runtime.cuda.intrinsics import (
    Pointer,
    atomic_add,
    atomic_exchange,
    atomic_max,
    ballot,
    bits_of,
    count_bits,
    lane,
    shuffle,
    thread_count,
    thread_index,
    warp_max,
)
from ...core.bisection import lower_bound
from ...core.geometry import Vector, absolute, norm
from ...inputs.cutoffs import INFINITE_CUTOFF
from ..access import (
    flag_bad_input,
    is_flag,
    is_rebuilt,
    raise_maximum,
    read_flag,
    read_integer,
    read_real,
    read_vector,
    record_first,
    row_atom,
)
from ..records import (
    BAD_ATOM,
    BAD_CUTOFF,
    BAD_EXCLUSION,
    BAD_LABEL,
    BAD_PBC,
    BAD_RADIUS,
    BAD_REBUILD,
    BAD_TARGET,
    BAD_TOLERANCE,
    BATCH_PTR_ENDS,
    BATCH_PTR_FALLS,
    EXTREMES_SIZE,
    GIVEN_CUTOFF,
    INTEGERS_SIZE,
    PBC_WITHOUT_CELL,
    Batch,
    CudaJob,
    SystemRecords,
)


def read_cutoff(job: CudaJob) -> None:
    """Check a cutoff that is on the device, and keep the largest."""
    if thread_index() == 0:
        cutoff = read_real(job.out.cutoff, 0)
        if job.rules.nearest and cutoff == math.inf:
            cutoff = INFINITE_CUTOFF
        if 0.0 < cutoff < math.inf:
            atomic_max(job.status, GIVEN_CUTOFF, bits_of(cutoff))
        else:
            flag_bad_input(job.status, BAD_CUTOFF, job.out.cutoff_index)


def read_inputs(job: CudaJob) -> None:
    """Check every array, give each atom its system, and link the exclusions of each atom."""
    for first in range(thread_index() - lane(), job.batch.atoms, thread_count()):
        _read_atom(job, first + lane())
    for system in range(thread_index(), job.batch.systems, thread_count()):
        _check_system(job.batch, job.status, system)
    if job.batch.targets.width:
        for row in range(thread_index(), job.batch.rows, thread_count()):
            atom = row_atom(job.batch, row)
            if atom != read_integer(job.batch.targets, row):
                flag_bad_input(job.status, BAD_TARGET, row)
            atomic_max(job.batch.first_rows, atom, job.batch.rows - row)
    rules = job.rules
    for link in range(thread_index(), 2 * rules.exclusions, thread_count()):
        atom = read_integer(rules.exclude, (link >> 1) * rules.exclusion_columns + (link & 1))
        if 0 <= atom < job.batch.atoms:
            rules.next_links[link] = atomic_exchange(rules.first_links, atom, link + 1)
        else:
            flag_bad_input(job.status, BAD_EXCLUSION, link)
    if rules.tolerance.width and not 0.0 <= read_real(rules.tolerance, 0) < math.inf:
        flag_bad_input(job.status, BAD_TOLERANCE, 0)


def _check_system(batch: Batch, status: Pointer[np.int64], system: int) -> None:
    for axis in range(3):
        k = system * batch.pbc_stride + axis * batch.pbc_axis_stride
        if not is_flag(batch.pbc, k):
            flag_bad_input(status, BAD_PBC, k)
        if read_flag(batch.pbc, k) and not batch.cell.width:
            flag_bad_input(status, PBC_WITHOUT_CELL, 0)
    if batch.rebuild.width and not is_flag(batch.rebuild, system * batch.rebuild_stride):
        flag_bad_input(status, BAD_REBUILD, system * batch.rebuild_stride)
    if batch.batch_ptr.width:
        begin, end = (
            read_integer(batch.batch_ptr, system),
            read_integer(batch.batch_ptr, system + 1),
        )
        if (system == 0 and begin != 0) or (system == batch.systems - 1 and end != batch.atoms):
            flag_bad_input(status, BATCH_PTR_ENDS, 0)
        if end < begin:
            flag_bad_input(status, BATCH_PTR_FALLS, system)


def _system_of(batch: Batch, status: Pointer[np.int64], atom: int) -> int:
    if batch.batch_idx.width:
        label = read_integer(batch.batch_idx, atom)
        if 0 <= label < batch.systems:
            return label
        flag_bad_input(status, BAD_LABEL, atom)
        return 0
    low, high = 0, batch.systems - 1
    while low < high:
        middle = (low + high) >> 1
        if read_integer(batch.batch_ptr, middle + 1) <= atom:
            low = middle + 1
        else:
            high = middle
    return low


def _read_atom(job: CudaJob, atom: int) -> None:
    """Lanes past the last atom write nothing, but the warp's reductions need them."""
    batch, rules, present = job.batch, job.rules, atom < job.batch.atoms
    atom = min(atom, batch.atoms - 1)
    system, point, radius = _system_of(batch, job.status, atom), (0.0, 0.0, 0.0), 0.0
    if present:
        batch.atom_systems[atom] = system
        job.lookup.unsorted_keys[atom] = system
    if is_rebuilt(batch, system):
        point = read_vector(batch.positions, atom)
        x, y, z = absolute(point)
        if not (x < math.inf and y < math.inf and z < math.inf):
            record_first(job.systems.integers, INTEGERS_SIZE * system + BAD_ATOM, atom)
    if rules.radii.width:
        radius = read_real(rules.radii, atom)
        if not 0.0 <= radius < math.inf:
            flag_bad_input(job.status, BAD_RADIUS, atom)
    if rules.types.width and present:
        kind, named = read_integer(rules.types, atom), rules.type_count - 1
        row = lower_bound(rules.type_names, 0, named, kind)
        row = row if row < named and rules.type_names[row] == kind else named
        rules.type_rows[atom], rules.types_present[row] = row, 1
    _accumulate(job.systems, system, present, point, radius)


def _accumulate(
    systems: SystemRecords, system: int, present: bool, point: Vector, radius: float
) -> None:
    """Count an atom, and add it to its system's extremes."""
    # A warp within one system reduces first, so that a large system's atomics do not queue up.
    same_system = ballot(system != shuffle(system, 0)) == 0
    count = count_bits(ballot(present))
    is_writer = lane() == 0 if same_system else present
    if is_writer:
        atomic_add(systems.offsets, system, count if same_system else 1)
    x, y, z = point
    values = x, y, z, -x, -y, -z, -norm(point), radius
    for k in range(EXTREMES_SIZE):
        value = warp_max(values[k]) if same_system else values[k]
        if is_writer:
            raise_maximum(systems.extremes, EXTREMES_SIZE * system + k, value)
