"""The first three phases in one launch, in which a block takes whole systems.

It gives the same records as the separate launches, for systems of any size. But one block is slow
for a large system, so `planner.py` chooses this only where those are unlikely and of limited size.
"""

import numpy as np

from ...._runtime.cuda.intrinsics import (
    BLOCK,
    WARP,
    SharedArray,
    any_lane,
    ballot,
    block_count,
    block_index,
    count_bits,
    lane,
    strided,
    sync_block,
    thread_in_block,
)
from ..access import read_integer
from ..lanes import WARP_BITS, Share, whole_batch
from ..records import HAS_UNSORTED_LABELS, CudaJob
from .cumsum import total_of, write_sums
from .index import count_bins_of, place_sites_of
from .input_checks import batch_ptr_fault, check_options, read_systems, store_constants
from .survey import survey_of

_WARPS = BLOCK // WARP
_warp_totals = SharedArray("warp_totals", _WARPS, np.int64)


def _has_usable_batch_ptr(job: CudaJob) -> bool:
    is_faulty = False
    for system in strided(lane(), job.batch.systems, WARP):
        is_faulty |= batch_ptr_fault(job.batch, system) >= 0
    return not any_lane(is_faulty)


def _share_of(job: CudaJob, first_system: int, inputs_are_read: bool) -> Share:
    batch, thread = job.batch, thread_in_block()
    end_system = min(first_system + job.lookup.systems_per_block, batch.systems)
    if inputs_are_read:
        begin, end = job.systems.offsets[first_system], job.systems.offsets[end_system]
    elif batch.batch_ptr.width:
        begin = read_integer(batch.batch_ptr, first_system)
        end = read_integer(batch.batch_ptr, end_system)
    else:
        begin, end = 0, batch.atoms
    return Share(thread, BLOCK, begin, end, first_system, end_system)


def _group_atoms(job: CudaJob, share: Share) -> None:
    """Sort `labels`: for each system, a warp picks its atoms out of all."""
    for system in strided(
        share.first_system + (share.thread >> WARP_BITS), share.end_system, _WARPS
    ):
        place = job.systems.offsets[system]
        for first in strided(0, job.batch.atoms, WARP):
            atom = first + lane()
            is_own = atom < job.batch.atoms and job.batch.atom_systems[atom] == system
            own_lanes = ballot(is_own)
            if is_own:
                job.lookup.labels[place + count_bits(own_lanes & (1 << lane()) - 1)] = atom
            place += count_bits(own_lanes)


def _sum_bins(job: CudaJob, share: Share) -> None:
    """Each warp takes an equal part of the block's entries in the bin table."""
    starts, warp = job.lookup.bin_starts, share.thread >> WARP_BITS
    part = (share.end_atom - share.first_atom + _WARPS - 1) // _WARPS
    begin = share.first_atom + warp * part
    end = min(begin + part, share.end_atom)
    total = total_of(starts, begin, end)
    if lane() == 0:
        _warp_totals()[warp] = total
    sync_block()
    write_sums(starts, begin, end, share.first_atom + total_of(_warp_totals(), 0, warp))
    if share.thread == 0:
        starts[job.batch.atoms] = job.batch.atoms


def _prepare(job: CudaJob, share: Share, inputs_are_read: bool) -> None:
    if not inputs_are_read:
        read_systems(job, share)
    elif job.status[HAS_UNSORTED_LABELS]:
        _group_atoms(job, share)
    sync_block()
    survey_of(job, share)
    sync_block()
    count_bins_of(job, share)
    sync_block()
    _sum_bins(job, share)
    sync_block()
    place_sites_of(job, share)


def prepare_small_systems(job: CudaJob) -> None:
    batch, per_block = job.batch, job.lookup.systems_per_block
    inputs_are_read = job.lookup.inputs_are_read != 0
    if not inputs_are_read:
        store_constants(job, thread_in_block())
        check_options(job, whole_batch(job))
    # A bad `batch_ptr` could give two blocks the same atoms, so then the first block takes all.
    is_usable = _has_usable_batch_ptr(job)
    for first in strided(block_index() * per_block, batch.systems, block_count() * per_block):
        share = Share(thread_in_block(), BLOCK, 0, batch.atoms, 0, batch.systems)
        if is_usable:
            share = _share_of(job, first, inputs_are_read)
        if is_usable or first == 0:
            _prepare(job, share, inputs_are_read)
