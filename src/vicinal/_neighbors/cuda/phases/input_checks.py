"""The first phase: check the arguments' values, and find each system's size and bounding box.

After a bad value no system is searched. The offsets are then only known to lie among the atoms.
"""

import math

import numpy as np

from ...._runtime.cuda.intrinsics import (
    Pointer,
    any_lane,
    atomic_add,
    atomic_exchange,
    atomic_max,
    ballot,
    bits_of,
    count_bits,
    lane,
    shuffle,
    strided,
    sync_block,
    thread_in_block,
    thread_index,
    warp_max,
)
from ...core.bisection import lower_bound
from ...core.geometry import Vector, absolute, norm
from ...inputs.cutoffs import INFINITE_CUTOFF
from ..access import (
    exceeds_maximum,
    first_query,
    flag_bad_input,
    is_flag,
    is_query,
    is_rebuilt,
    raise_maximum,
    read_flag,
    read_integer,
    read_real,
    read_vector,
    record_first,
    row_atom,
)
from ..lanes import Share, whole_batch
from ..records import (
    BAD_ATOM,
    BAD_CUTOFF,
    BAD_EXCLUSION,
    BAD_LABEL,
    BAD_PBC,
    BAD_RADIUS,
    BAD_REBUILD,
    BAD_SYSTEM_CUTOFF,
    BAD_TARGET,
    BAD_TOLERANCE,
    BATCH_PTR_ENDS,
    BATCH_PTR_FALLS,
    DEVICE_CUTOFF,
    EXTREMES_SIZE,
    HAS_UNSORTED_LABELS,
    INTEGERS_SIZE,
    PBC_WITHOUT_CELL,
    Batch,
    CudaJob,
    Integers,
)


def read_cutoff(job: CudaJob) -> None:
    """Check a cutoff that is on the device, and keep the largest."""
    if thread_index() == 0:
        cutoff = read_real(job.out.cutoff, 0)
        if job.rules.nearest and cutoff == math.inf:
            cutoff = INFINITE_CUTOFF
        if 0.0 < cutoff < math.inf:
            atomic_max(job.status, DEVICE_CUTOFF, bits_of(cutoff))
        else:
            flag_bad_input(job.status, BAD_CUTOFF, job.out.cutoff_index)


def store_constants(job: CudaJob, thread: int) -> None:
    """Copy the host's arguments from the launch's parameters. Each block stores the same words."""
    if thread < job.constants.size:
        job.constants.target[thread] = job.constants.words[thread]
    sync_block()


def read_inputs(job: CudaJob) -> None:
    store_constants(job, thread_in_block())
    read_systems(job, whole_batch(job))
    check_options(job, whole_batch(job))


def read_systems(job: CudaJob, share: Share) -> None:
    """Check the arrays of some systems, give their atoms their system, and find their extremes."""
    for first in strided(share.first_atom + share.thread - lane(), share.end_atom, share.threads):
        _read_atom(job, share, first + lane())
    for system in strided(share.first_system + share.thread, share.end_system, share.threads):
        _check_system(job.batch, job.status, system)
        cutoffs = job.rules.system_cutoffs
        if cutoffs.width and not 0.0 < read_real(cutoffs, system) < math.inf:
            flag_bad_input(job.status, BAD_SYSTEM_CUTOFF, system)
        if not job.batch.batch_idx.width:
            # Two blocks store the offset between their systems, so that each sees its own store.
            job.systems.offsets[system] = _offset(job.batch, system)
            job.systems.offsets[system + 1] = _offset(job.batch, system + 1)


def check_options(job: CudaJob, share: Share) -> None:
    """Check the arrays that concern no single system, and link the exclusions of each atom."""
    if job.batch.targets.width:
        for row in strided(share.thread, job.batch.rows, share.threads):
            atom = row_atom(job.batch, row)
            if atom != read_integer(job.batch.targets, row):
                flag_bad_input(job.status, BAD_TARGET, row)
            atomic_max(job.batch.first_rows, atom, job.batch.rows - row)
    rules = job.rules
    for link in strided(share.thread, 2 * rules.exclusions, share.threads):
        atom = read_integer(rules.exclude, (link >> 1) * rules.exclusion_columns + (link & 1))
        first, end = first_query(job.batch), job.batch.atoms
        if link & 1:
            first, end = 0, job.batch.atoms - job.batch.queries
        if 0 <= atom < end - first:
            rules.next_links[link] = atomic_exchange(rules.first_links, first + atom, link + 1)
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
    fault = batch_ptr_fault(batch, system)
    if fault >= 0:
        flag_bad_input(status, fault, system if fault == BATCH_PTR_FALLS else 0)


def batch_ptr_fault(batch: Batch, system: int) -> int:
    return offsets_fault(batch.batch_ptr, batch.systems, batch.atoms, system)


def offsets_fault(offsets: Integers, systems: int, atoms: int, system: int) -> int:
    """The kind of bad input at this system, or -1."""
    if not offsets.width:
        return -1
    begin, end = read_integer(offsets, system), read_integer(offsets, system + 1)
    if (system == 0 and begin != 0) or (system == systems - 1 and end != atoms):
        return BATCH_PTR_ENDS
    return BATCH_PTR_FALLS if end < begin else -1


def _offset(batch: Batch, system: int) -> int:
    if not batch.batch_ptr.width:
        return system * batch.atoms
    return min(max(read_integer(batch.batch_ptr, system), 0), batch.atoms)


def _system_of(job: CudaJob, share: Share, atom: int) -> int:
    batch, status = job.batch, job.status
    if batch.batch_idx.width:
        label = read_integer(batch.batch_idx, atom)
        if 0 <= label < batch.systems:
            if atom > 0 and label < read_integer(batch.batch_idx, atom - 1):
                status[HAS_UNSORTED_LABELS] = 1
            return label
        status[HAS_UNSORTED_LABELS] = 1
        flag_bad_input(status, BAD_LABEL, atom)
        return 0
    return system_in_offsets(batch.batch_ptr, share.first_system, share.end_system, atom)


def system_in_offsets(offsets: Integers, first_system: int, end_system: int, atom: int) -> int:
    """Always one of these systems, whatever the offsets hold."""
    low, high = first_system, end_system - 1
    while low < high:
        middle = (low + high) >> 1
        if read_integer(offsets, middle + 1) <= atom:
            low = middle + 1
        else:
            high = middle
    return low


def _read_atom(job: CudaJob, share: Share, atom: int) -> None:
    """Lanes past the last atom write nothing, but the warp's reductions need them."""
    batch, rules, present = job.batch, job.rules, atom < share.end_atom
    atom = min(atom, share.end_atom - 1)
    system, point, radius = _system_of(job, share, atom), (0.0, 0.0, 0.0), 0.0
    if present:
        batch.atom_systems[atom] = system
    if present and batch.batch_idx.width:
        job.lookup.unsorted_keys[atom], job.lookup.labels[atom] = system, atom
    if is_rebuilt(batch, system):
        point = read_vector(batch.positions, atom)
        x, y, z = absolute(point)
        if not (x < math.inf and y < math.inf and z < math.inf):
            record_first(job.systems.integers, INTEGERS_SIZE * system + BAD_ATOM, atom)
    if rules.radii.width:
        radius = read_real(rules.radii, atom)
        if not 0.0 <= radius < math.inf:
            flag_bad_input(job.status, BAD_RADIUS, atom)
        radius = 0.0 if is_query(batch, atom) else radius  # `join_points` has taken their maximum
    if rules.types.width and present:
        kind, named = read_integer(rules.types, atom), rules.type_count - 1
        row = lower_bound(rules.type_names, 0, named, kind)
        row = row if row < named and rules.type_names[row] == kind else named
        rules.type_rows[atom], rules.types_present[row] = row, 1
    _accumulate(job, system, present, point, radius)


def _accumulate(job: CudaJob, system: int, present: bool, point: Vector, radius: float) -> None:
    """Add an atom to its system's extremes and, with `batch_idx`, to its size."""
    systems = job.systems
    # A warp within one system reduces first, so that a large system's atomics do not queue up.
    same_system = ballot(system != shuffle(system, 0)) == 0
    count = count_bits(ballot(present))
    is_writer = lane() == 0 if same_system else present
    if is_writer and job.batch.batch_idx.width:
        atomic_add(systems.offsets, system, count if same_system else 1)
    x, y, z = point
    values = x, y, z, -x, -y, -z, -norm(point), radius
    for k in range(len(values)):
        # Most values change nothing, and atomics on one address wait for each other.
        field = EXTREMES_SIZE * system + k
        if any_lane(exceeds_maximum(systems.extremes, field, values[k])):
            value = warp_max(values[k]) if same_system else values[k]
            if is_writer:
                raise_maximum(systems.extremes, field, value)
